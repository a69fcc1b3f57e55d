import dataclasses

import numpy as np
import pytest
from scipy import optimize, sparse

import nacc
from benchmarks.solvers.problems import EXAMPLES
from nacc.solvers.newton.model import Model

DRAWS = np.random.default_rng(0)
X, Y = DRAWS.normal(size=(60, 4)), DRAWS.normal(size=60)
PROGRAM = """input x[2] in [0, inf]
require x[0] + 2 * x[1] <= 4
require x[0] <= 3
output -2 * x[0] - x[1]"""


@pytest.mark.parametrize(
    ("text", "minimum"),
    [
        ("input x[2]; output x @ ([[2, 1], [1, 2]] @ x) - 6 * sum(x)", -6),
        ("input x; output log(1 + exp(x)) + log(1 + exp(-x))", 2 * np.log(2)),
        ("input x; output -log(sigmoid(x)) - log(1 - sigmoid(x))", 2 * np.log(2)),
        ("input p[4] in [0, inf] = 1; require sum(p) == 1; output sum(p * log(p))", -np.log(4)),
        ("input x in [0, inf] = 3; output x**3 - 3 * x", -2),
        ("input x = 3; output abs(x)**1.5 - 1.5 * x", -0.5),
        ("input x in [0, inf] = 3; output x + 4 / x", 4),
        ("input x = 9; output huber(1, x) + huber(1, x - 1)", 0.25),
        ("input x[2]; output sqrt(sum((x - 1)**2)) + norm(x + 1)", 8**0.5),
        ("input x[3]; require norm(x) <= 2; output sum(x)", -(12**0.5)),
        ("input x[3]; require sum(x) == 3; output logsumexp(x)", 1 + np.log(3)),
        (PROGRAM, -6.5),
    ],
)
def test_convex_forms_end_with_a_proven_gap(text, minimum, tmp_path):
    circuit = nacc.parse(text)
    result = circuit.solve()
    assert result.certified
    assert minimum - 1e-6 <= result.lower_bound <= minimum + 1e-15
    assert result.gap <= 1e-6
    assert "is lower than" in result.message.split(";")[0]
    result.save(tmp_path / "r.npz")
    verdict = circuit.verify(tmp_path / "r.npz")
    assert (verdict.valid, verdict.lower_bound) == (True, result.lower_bound)


def test_multipliers_are_shadow_prices():
    assert np.ravel(nacc.parse(PROGRAM).solve().multipliers) == pytest.approx([0.5, 1.5])


@pytest.mark.parametrize(
    "forge",
    [
        lambda r: {"lower_bound": r.fun + 1e-6},
        lambda r: {"lower_bound": np.nan},
        lambda r: {"local_bound": r.fun + 1e-6},
        lambda r: {"local_radius": 1.0},
        lambda r: {"multipliers": -r.multipliers},
        lambda r: {"multipliers": 0.9 * r.multipliers},
        lambda r: {"multipliers": None},
        lambda r: {"slopes": np.ones(3)},
        lambda r: {"anchor": -np.ones(2)},
        lambda r: {"fun": r.fun - 1e-3},
        lambda r: {"x": r.x + 0.1, "variables": {}},
    ],
)
def test_a_forgery_is_rejected(forge):
    circuit = nacc.parse(PROGRAM)
    record = circuit.solve().record()
    assert not circuit.verify(dataclasses.replace(record, **forge(record))).valid


def test_infeasibility_is_proven_only_where_it_is_so():
    proven = nacc.parse(
        "input x[2]; require norm(x) <= 1; require sum(x) >= 2; output x[0]"
    ).solve()
    assert proven.status == "infeasible"
    assert proven.message.startswith("Proven: no point meets the constraints")
    unproven = nacc.parse("input x; require sin(x) + cos(x) >= 1.5; output x**2").solve()
    assert unproven.status == "infeasible"
    assert "Proven" not in unproven.message


def test_the_line_that_is_not_convex_is_named():
    result = nacc.parse("input x = 1\nwave = sin(3 * x)\noutput wave + x**2").solve()
    assert (result.certified, result.lower_bound, result.gap) == (True, None, None)
    assert result.local_bound <= result.fun
    assert "line 2" in result.message


def test_a_gap_on_a_finite_box_is_closed_by_search():
    circuit = nacc.parse("input x in [-4, 4] = 3; output sin(3 * x) + 0.1 * x**2")
    result = circuit.solve(gap=1e-6)
    grid = np.linspace(-4, 4, 100_001)
    least = (np.sin(3 * grid) + 0.1 * grid**2).min()
    assert result.certified
    assert least - 1e-5 <= result.lower_bound <= least
    assert circuit.verify(result).valid
    assert not circuit.verify(dataclasses.replace(result.record(), lower_bound=least + 1e-3)).valid
    assert nacc.parse("input x = 3; output sin(x) + 0.1 * x**2").solve(gap=1e-6).status == "stalled"


def deviations(columns=1.0, objective=1.0, constraint=1.0):
    w = nacc.input("w", 4)
    scaled = w * columns
    loss = objective * nacc.mean(nacc.abs(nacc.data("X", X) @ scaled - Y))
    return nacc.Circuit(loss, [constraint * (nacc.sum(scaled) + 1) <= 0]).solve()


@pytest.mark.parametrize("seed", range(12))
def test_units_do_not_matter(seed):
    draws = np.random.default_rng(seed)
    columns, objective = 10 ** draws.uniform(-15, 15, 4), 10 ** draws.uniform(-15, 15)
    plain, scaled = deviations(), deviations(columns, objective, 10 ** draws.uniform(-15, 6))
    assert scaled.certified
    assert scaled.fun / objective == pytest.approx(plain.fun, rel=1e-7)
    assert scaled.x * columns == pytest.approx(plain.x, abs=1e-5)


def test_a_cubic_in_the_calendar_year_reaches_its_minimum():
    years = np.arange(1990.0, 2020.0)
    heights = np.sin(years / 5)
    centred = np.vander((years - 2005) / 10, 4)
    sides = np.block([[centred, -np.eye(30)], [-centred, -np.eye(30)]])
    costs = np.append(np.zeros(4), np.full(30, 1 / 30))
    least = optimize.linprog(costs, sides, np.append(heights, -heights), bounds=(None, None)).fun
    errors = nacc.data("powers", np.vander(years, 4)) @ nacc.input("w", 4) - heights
    result = nacc.Circuit(abs(errors).mean()).solve()
    assert result.fun == pytest.approx(least, abs=1e-6)
    assert least - 1e-6 <= result.lower_bound <= least + 1e-9


def lasso(matrix, targets):
    w = nacc.input("w", matrix.shape[1], upper=0.1)
    errors = nacc.data("X", matrix) @ w - nacc.data("y", targets)
    return nacc.Circuit(nacc.mean(errors**2) + 0.2 * nacc.sum(nacc.abs(w)))


@pytest.mark.parametrize("shape", [(60, 8), (30, 600)])
@pytest.mark.parametrize("kind", [np.asarray, sparse.csr_array])
def test_zeros_and_bounds_are_exact(shape, kind):
    matrix = np.random.default_rng(1).normal(size=shape)
    x = lasso(kind(matrix), matrix[:, 0]).solve().x
    assert x[0] == 0.1
    assert 0 < np.count_nonzero(x) == np.count_nonzero(np.abs(x) > 1e-6) < x.size


def test_a_solve_from_the_last_result_takes_fewer_steps():
    circuit = lasso(X, Y)
    first = circuit.solve()
    again = circuit.with_data(y=Y * 1.001).solve(start=first)
    assert again.certified
    assert again.nit <= first.nit / 2


def test_a_long_chain_is_bounded_with_the_same_bits_on_any_threads():
    x, noisy = nacc.input("x", 3000), np.random.default_rng(2).normal(size=3000)
    circuit = nacc.Circuit(nacc.sum(nacc.abs(x - noisy)), [x[:-1] <= x[1:]])
    one, two = (circuit.solve(threads=threads) for threads in (1, 2))
    assert one.gap <= 1e-8 * one.fun
    assert (one.x.tobytes(), one.lower_bound) == (two.x.tobytes(), two.lower_bound)


@pytest.mark.parametrize("method", ["auto", "newton"])
def test_a_box_of_one_point_is_its_own_answer(method):
    result = nacc.parse("input x in [3, 3]; output x**2").solve(method=method)
    assert (result.certified, result.fun) == (True, 9)


@pytest.mark.parametrize(
    ("text", "minimum"),
    [
        ("input x = 3; output abs(abs(x) - 1) + 1", 1),
        ("input x[2] = [-1, 2]; output abs(x[0] - 1) / 4 + abs(x[1] - 2 * abs(x[0]) + 1)", 0),
        ("input x[3] = [1, 2, -3]; output (max(x) - 1)**2 + sum((x - 2)**2)", 0.75),
        ("input x = 0.5; output x**2 - 2 * abs(x)", -1),
    ],
)
def test_kinks_that_count_either_way_are_minimised(text, minimum):
    result = nacc.parse(text).solve(method="newton")
    assert result.certified
    assert result.fun == pytest.approx(minimum, abs=1e-8)


def test_a_minimum_too_sharp_for_any_float_is_proven():
    doses, p = np.linspace(0, 5e16, 12), nacc.input("p", 3, start=[1e-16, 2.5, 1.2])
    errors = p[1] * nacc.exp(-p[0] * doses) + p[2] - 3 * np.exp(-8e-17 * doses) - 1
    result = nacc.Circuit(nacc.sum(errors**2) + 1).solve(method="newton")
    assert result.certified
    assert result.x == pytest.approx([8e-17, 3, 1], rel=1e-6, abs=0)


def group_lasso():
    w = nacc.input("w", (2, 2))
    errors = nacc.data("X", X) @ w.reshape(4) - nacc.data("y", Y + X[:, 0])
    return nacc.Circuit(nacc.norm(errors) + 2.5 * nacc.sum(nacc.norm(w, axis=1)))


def test_cones_agree_with_smoothed_norms_and_give_exact_zeros(monkeypatch):
    cones = group_lasso().solve(method="newton")
    monkeypatch.setattr(Model, "_is_conic", lambda *_: False)
    smoothed = group_lasso().solve(method="newton")
    assert cones.certified
    assert cones.nit < smoothed.nit
    assert smoothed.lower_bound <= cones.fun <= smoothed.fun + 1e-7
    assert list(cones.x != 0) == [True, True, False, False]


def test_norms_resume_from_the_last_result():
    first = (circuit := group_lasso()).solve()
    again = circuit.with_data(y=circuit.value("y") * 1.001).solve(start=first)
    assert again.certified
    assert again.nit <= 0.6 * first.nit


def test_long_equalities_leave_convergence_quick():
    features = np.random.default_rng(3).normal(size=(20, 1500))
    p = nacc.input("p", 1500, lower=0, start=1)
    moments = [features @ p == features.mean(1), nacc.sum(p) == 1]
    result = nacc.Circuit(nacc.sum(p * nacc.log(p)), moments).solve(method="newton")
    assert result.fun == pytest.approx(-np.log(1500), abs=1e-6)
    assert result.nit < 25


def test_a_low_rank_fit_does_not_zigzag():
    draws = np.random.default_rng(4)
    target = draws.normal(size=(30, 2)) @ draws.normal(size=(2, 30))
    u = nacc.input("u", (30, 2), start=draws.normal(size=(30, 2)))
    v = nacc.input("v", (2, 30), start=draws.normal(size=(2, 30)))
    loss = nacc.sum((u @ v - target) ** 2) + 0.1 * (nacc.sum(u**2) + nacc.sum(v**2))
    result = nacc.Circuit(loss).solve(method="newton")
    gains = np.linalg.svd(target, compute_uv=False)[:2]
    assert result.fun == pytest.approx((0.2 * gains - 0.01).sum(), rel=1e-8)
    assert result.nit < 60


def test_auto_does_not_settle_for_a_valley_that_descent_passes():
    circuit = nacc.load(EXAMPLES / "standard" / "crescent2.nac", set={"n": 1000})
    result = circuit.solve()
    assert result.certified
    assert result.fun < 1e-6
