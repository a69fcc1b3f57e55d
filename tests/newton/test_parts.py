import numpy as np
import pytest
from scipy import sparse

import nacc
from nacc.certify.multipliers.expansion import Expansion
from nacc.certify.multipliers.root import root_norm
from nacc.factoring import frontal, ldl, symbolic
from nacc.rigorous.intervals import point
from nacc.rigorous.sparse import exceeds
from nacc.solvers.newton import smooth
from nacc.solvers.newton.model import Model
from nacc.solvers.newton.schur import IterativeSchur
from nacc.solvers.newton.signs import Signs
from nacc.tape.building import make_tape


def mesh(side):
    line = sparse.diags_array([-1.0, 2.0, -1.0], offsets=[-1, 0, 1], shape=(side, side))
    return sparse.kronsum(sparse.kronsum(line, line), line, "csc")


@pytest.mark.parametrize(("size", "density"), [(1, 1), (40, 0.01), (300, 0.01), (150, 0.9)])
def test_fronts_factor_a_quasidefinite_matrix(size, density):
    draws = np.random.default_rng(size)
    half = sparse.triu(sparse.random_array((size, size), density=density, rng=draws), 1)
    signs = draws.choice([-1.0, 1.0], size)
    diagonal = sparse.diags_array(signs * (1 + (half + half.T).sum(0)))
    upper, right = sparse.csc_matrix(half + diagonal), draws.normal(size=size)
    tree = symbolic.eliminate(upper)
    solver, whole = frontal.Multifrontal(upper, tree, 0), (half + half.T + diagonal).toarray()
    assert solver.factor(upper)
    assert whole @ solver.solve(right) == pytest.approx(right)
    lower = solver.lower().toarray() + np.eye(size)
    assert np.allclose(lower * solver.pivots() @ lower.T, whole[tree.order][:, tree.order])
    upper.data[:] = 0
    assert not solver.factor(upper)


def test_a_heavy_factor_proves_its_least_eigenvalue_and_no_more():
    matrix = mesh(14)
    assert isinstance(ldl.plan(sparse.triu(matrix, format="csc")), frontal.Multifrontal)
    least, doubt = 6 - 6 * np.cos(np.pi / 15), np.zeros(14**3)
    assert exceeds(matrix, doubt, least - 1e-9)
    assert not exceeds(matrix, doubt, least + 1e-14)


@pytest.mark.parametrize(
    "term",
    ["x / (x + 2)", "x**1.7", "x**5", "1 / x", "exp(x)", "log(x)", "sqrt(x)", "sin(x)", "cos(x)"]
    + [f"{name}(x - 1)" for name in ("tanh", "sigmoid")],
)
def test_compiled_derivatives_agree_with_the_enclosures(term):
    tape = make_tape(nacc.parse(f"input x[3] = 1; output sum({term})").program)
    with np.errstate(all="ignore"):
        reached = Model(Signs(tape)).evaluate(np.array([0.3, 1.1, 4.0]))
    (family,) = tape.stages
    rule, operands = family.rule, reached.values[family.operands]
    bends = smooth.bends(smooth.code(rule), family, reached.values, np.ones(tape.size))
    assert reached.values[family.slots] == pytest.approx(rule.value(operands), rel=1e-12)
    assert reached.slopes[family.edges] == pytest.approx(rule.derivative(operands, 1), rel=1e-10)
    assert bends == pytest.approx(rule.derivative(operands, 2).ravel(), rel=1e-10)


@pytest.mark.parametrize(
    ("text", "x", "slopes", "multipliers", "is_stationary"),
    [
        ("input x; output 1e15 * (x * x - 2)**2", [2**0.5], [], [], True),
        ("input x; output 1e15 * (x * x - 2)**2", [2**0.5 + 2e-4], [], [], False),
        ("input x; output x**3 + 1e-10 * x", [1e-5], [], [], False),
        ("input x; output abs(x * x - 2) + x", [2**0.5], [0.4, 0.6], [], True),
        ("input x; output abs(x * x - 2) + 3 * x", [2**0.5], [0.4, 0.6], [], False),
        ("input x; output abs(x * x - 2) - 3 * x", [2**0.5], [0.4, 0.6], [], False),
        ("input x; output abs(x - 1) + x * x", [-0.5], [1, 0], [], False),
        ("input x; require x * x <= 1; output x", [-1], [], [0.6], True),
        ("input x; require x * x <= 1; output x", [-1], [], [0.4], False),
        ("input x; require x * x <= 1; output x", [1], [], [0.6], False),
        ("input x[2] in [0, 9]; output (x[0] - 1)**2 - x[1]", [1, 0], [], [], False),
    ],
)
def test_a_root_is_proven_only_where_it_is_stationary(text, x, slopes, multipliers, is_stationary):
    arrays = (np.array(each, float) for each in (x, slopes, multipliers))
    with np.errstate(all="ignore"):
        norm = root_norm(Expansion(make_tape(nacc.parse(text).program), *arrays), 1e-4)
    assert (norm < 1e-12) == is_stationary


@pytest.mark.parametrize(("shape", "axis"), [((32,), 0), ((100,), 0), ((33, 3), 0), ((2, 65), 1)])
@pytest.mark.parametrize("prepare", [lambda z: z, lambda z: 2 * z[::-1]])
def test_a_cumulative_sum_is_a_chain(shape, axis, prepare):
    x, weights = np.random.default_rng(0).normal(size=(2, *shape))
    sums = nacc.cumsum(prepare(nacc.input("x", shape)), axis=axis)
    tape = make_tape(nacc.Circuit(nacc.sum(weights * sums)).program)
    lower, upper = tape.enclose(point(x.ravel()))
    exact = (weights * np.cumsum(prepare(x), axis)).sum()
    assert [lower[tape.objective], upper[tape.objective]] == pytest.approx([exact] * 2)
    assert tape.size < 5 * x.size


def test_rounds_that_skip_a_reach_are_no_cumulative_sum():
    def rounds(z, join):
        for reach in (1, 2, 8, 16):
            z = join([z[:reach], z[reach:] + z[:-reach]])
        return z[-1]

    tape = make_tape(nacc.Circuit(rounds(nacc.input("x", 32), nacc.concat)).program)
    value = tape.enclose(point(np.ones(32))).upper[tape.objective]
    assert value == pytest.approx(rounds(np.ones(32), np.concatenate))


def test_conjugate_gradients_solve_the_complement():
    draws = np.random.default_rng(0)
    border = sparse.random_array((80, 30), density=0.1, rng=draws)
    pivots, corner = (sparse.diags_array(draws.uniform(1, 2, size)) for size in border.shape)
    whole = sparse.block_array([[pivots, border], [border.T, -corner]])
    upper, right = sparse.triu(whole, format="csc"), draws.normal(size=110)
    solver = IterativeSchur(upper, 80, 0)
    assert solver.factor(upper)
    assert whole @ solver.solve(right) == pytest.approx(right, abs=1e-4)
