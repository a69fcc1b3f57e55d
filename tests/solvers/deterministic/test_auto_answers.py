"""`auto` finds the minima that formulas and convex solvers give, and proves them stationary."""

import numpy as np
import pytest

from benchmarks.solvers import problems
from nacc.backend.kernel import compile_program
from nacc.certify import check_certificate
from nacc.language import load_program, parse_program
from nacc.solvers.contract import Monitor, Options
from nacc.solvers.deterministic import minimize_program
from nacc.solvers.deterministic.descents import Descents
from nacc.solvers.deterministic.loops.problem import STUCK
from nacc.solvers.deterministic.search import HullSearch


def certified(program, **options):
    """A solution whose certificate and value hold up when looked at afresh."""
    solution = minimize_program(program, Options(**options), Monitor())
    assert solution.status == "certified", solution.message
    certificate = (solution.x, solution.points, solution.weights)
    assert check_certificate(program, *certificate, solution.delta, solution.epsilon).valid
    assert solution.fun == compile_program(program).value(solution.x)
    return solution


@pytest.mark.parametrize("name", problems.SUITES["small"])
def test_standard_problems(name):
    program, minimum, _ = problems.PROBLEMS[name]()
    assert certified(program).fun == pytest.approx(minimum, abs=1e-6 * (1 + abs(minimum)))


@pytest.mark.parametrize("name", ["maxq", "crescent2", "chained_lq", "mifflin2"])
def test_a_thousand_variables(name):
    program, minimum, _ = problems.standard(name, 1000)
    assert certified(program).fun == pytest.approx(minimum, abs=1e-6 * (1 + abs(minimum)))


FITS = {
    "quantile": lambda: problems.quantile(11, rows=300, columns=12),
    "twelve decades of units": lambda: problems.quantile(12, rows=300, columns=12, decades=12),
    "box": lambda: problems.quantile(13, rows=200, columns=20, bounds=(-0.5, 0.5)),
    "minimax": lambda: problems.minimax(4, degree=10),
    "hinge": lambda: problems.hinge(14, rows=200, columns=20, weight=2.0),
    "lasso": lambda: problems.lasso(15, rows=60, columns=100),
    "logistic lasso": lambda: problems.lasso(16, rows=100, columns=20, logistic=True),
    "phase retrieval from a maximum": lambda: problems.phase_retrieval(17, size=20),
    "factorisation from a saddle": lambda: problems.factorisation(18, size=20, rank=2),
    "chained CB3": problems.chained_cb3,
    "Fermat-Weber at a site": problems.fermat_weber,
}


@pytest.mark.parametrize("name", FITS)
def test_fits(name):
    program, minimum, _ = FITS[name]()
    assert certified(program).fun == pytest.approx(minimum, rel=1e-7)


def test_total_variation_lowers_a_step_by_its_weight_over_its_length():
    program = parse_program(
        "input u[8, 2]\nconst step = 1.0 * (arange(8) >= 4)[:, None] * (0.6 + 0.2 * arange(2))\n"
        "output 0.5 * sum((u - step) ** 2) + 0.4 * sum(norm(u[1:] - u[:-1], axis=1))"
    )
    expected = np.outer(np.repeat([0.1, 0.9], 4), [0.6, 0.8])
    np.testing.assert_allclose(certified(program).x, expected.ravel(), atol=1e-6)


def test_a_network():
    assert certified(load_program(problems.EXAMPLES / "diabetes_net.nac")).fun < 0.36


@pytest.mark.parametrize("scale", [1e-8, 1e8])
def test_scaling_f_keeps_the_minimiser(scale):
    program = parse_program(
        "input x[6]\nconst scale = 1\nr = x - arange(6)\n"
        "output scale * (max(abs(r)) + sum(abs(r[1:] - 2 * r[:-1])))",
        set={"scale": scale},
    )
    np.testing.assert_allclose(certified(program).x, np.arange(6), atol=1e-7)


@pytest.mark.parametrize(
    ("text", "minimum"),
    [
        ("input x in [-1, 1]\noutput relu(x) - relu(-x)", -1),
        ("input x[3] in [-1, 1]\noutput -sum(x ** 2)", -3),
        ("input x[5]\noutput abs(x[0] * x[1] * x[2] * x[3] * x[4] + 1)", 0),
        ("input x in [0, 0]\ninput y = 2\noutput abs(x) + abs(y - 1)", 0),
        ("input x[3] = 2\noutput sum(x * log(x))", -3 / np.e),
        ("input x in [0, 1]\noutput x - sqrt(x)", -0.25),
        ("input x = 600\noutput exp(x) + exp(-x)", 2),
        ("input x = 1\ninput y = 1\noutput abs(x) + abs(y) - y * y * relu(-abs(x) - 1e-3)", 0),
    ],
    ids=["kink", "maximum", "saddle", "fixed", "domain", "steep start", "overflow", "soft runaway"],
)
def test_awkward_starts(text, minimum):
    assert certified(parse_program(text)).fun == pytest.approx(minimum, abs=1e-9)


def test_many_faces_of_a_box():
    program = parse_program(
        "input x[400] in [0, inf]\noutput sum((x - sin(arange(400))) ** 2) + 0.2 * sum(abs(x))"
    )
    expected = np.maximum(np.sin(np.arange(400)) - 0.1, 0)
    np.testing.assert_allclose(certified(program).x, expected, atol=1e-6)


def test_goldstein_steps_alone_reach_a_certificate(monkeypatch):
    monkeypatch.setattr(Descents, "from_point", lambda self, x, effort: None)
    program = load_program(problems.EXAMPLES / "boxed.nac")
    assert certified(program, delta=1e-2).fun == pytest.approx(0.3, abs=2e-2)


def test_failed_bisections_lead_to_the_softrelu_variant(monkeypatch):
    monkeypatch.setattr(HullSearch, "attempt", lambda self, effort, hasty: STUCK)
    program = load_program(problems.EXAMPLES / "boxed.nac")
    assert certified(program, delta=1e-2, epsilon=1e-2).fun == pytest.approx(0.3, abs=1e-2)


def test_a_hundred_times_fewer_calls_than_the_plain_algorithm():
    program = problems.standard("chained_lq", 50).program
    options = Options(method="goldstein", max_calls=100 * certified(program).nfev)
    assert minimize_program(program, options, Monitor()).status == "budget"
