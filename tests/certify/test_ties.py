"""Points where a gate's argument is exactly 0, or too near it for float64."""

from pathlib import Path

import numpy as np
import pytest

from nacc.certify import budget, check_certificate
from nacc.language import load_program, parse_program
from tests.oracles import reference

EXAMPLES = Path(__file__).parents[2] / "examples"
HEAD = "input x\ninput y\ninput c in [0, 0]\n"

# Each has its gradient's norm at x = 0 and y = 1.
BY_ARRAYS = {
    "relu(relu(x - 1)) + y": 1,
    "max(relu(-y), relu(x - y), 0) + x": 1,
    "sum(abs([[0, 0], [0, 3]] @ [x, y]))": 3,
    "abs(x - x) + y": 1,
    "abs(c) + relu(c * y) + sqrt(c) + y": 1,
    "max(sin([1, 1, -1] * y) + 2 * x) - sin(y)": 2,
    "max(abs([x, x, y]))": 1,
    "min(abs(x) + 2, y)": 1,
    "relu(abs(x) - y) + x": 1,
    "sum([0, 2] * abs([x, y]))": 2,
    "[0, 2] @ abs([x, y])": 2,
    "abs([x, y])[1]": 1,
    "relu(-y) * abs(x) + y": 1,
    "norm(relu([-y, x - y])) + sqrt(relu(-y)) + x": 1,
    "sum(norm([[x], [y]][:, None] - [[x], [y]][[0, 0]], axis=2)[0]) + y": 1,
    "abs(min(y, 0.5) - 0.5) + x": 1,
    "max(relu([x - 1, y - 2]) + y)": 1,
}
BY_EXACT_ARITHMETIC = {
    "relu(x * x) + y": 1,
    "norm([x * x, x * x * y]) + y": 1,
    "abs((x + y) - (y + x)) + x": 1,
    "max([x, x + x * x, x - 1])": 1,
    "min(x + (y - 1) ** 2, x)": 1,
    "abs(exp(y) - exp(y)) + x": 1,
    "abs(x) - abs(x) + y": 1,
    "relu((x + 1e-30 + 1) - 1)": 1,
    "relu((x - 1e-30 + 1) - 1)": 0,
    "min([2 * x + 1e-30 + 1, 3 * x + 1])": 3,
    "norm([x + 1e-200, 0])": 1,
    "1e-30 * log((x + 1e-30 + 1) - 1)": 1,
}
KINKS = [
    "relu(x) - relu(-x)",
    "relu(-relu(x))",
    "relu(relu(x)) - relu(relu(-x))",
    "abs(x)",
    "max(x, -x)",
    "min([x + 1, y, 2])",
    "max(relu(-y), x)",
    "max(abs(x), 0)",
    "max([abs(x), abs(x)])",
    "norm([x, y - 1])",
    "norm([relu(-y), x])",
    "relu(abs(x) - 1 + y)",
    "(y - 1) * abs(x) + abs(y - 1)",
    "sum([1e-300, 1] * abs([x, y]))",
    "abs(0.1 * y + 0.2 * y - 0.1 - 0.2)",
    "abs(x + 1e-300 * (y - 1) - x)",
    "abs(exp(relu(-y)) * x)",
    "max(concat([relu([x - 1, y - 2]), [x]]) + y)",
    "max(relu([x + 1, y]) + 1)",
    "max([[1, 2], [2, 1]] @ relu([x + 1, y]))",
    "abs(logsumexp([c, c]) * x)",
]
DOMAINS = ["sqrt(x * x)", "sqrt(relu(x))", "log(x)", "y / x", "relu(sqrt(x) - y)", "0 * log(-y)"]


def check_at_start(program):
    x = program.region.start
    return check_certificate(program, x, [x], [1.0], 1.0, 1e6)


def check(expression):
    point = [0.0, 1.0, 0.0]
    program = parse_program(f"{HEAD}output {expression}")
    return check_certificate(program, point, [point], [1.0], 1.0, 1e6)


@pytest.fixture
def _no_exact_arithmetic(monkeypatch):
    monkeypatch.setattr(budget, "WORK_LIMIT", 0)


@pytest.mark.usefixtures("_no_exact_arithmetic")
@pytest.mark.parametrize(("expression", "norm"), BY_ARRAYS.items())
def test_common_ties_are_proven_harmless_by_arrays_alone(expression, norm):
    assert norm <= check(expression).gradient_norm < norm + 1e-9


@pytest.mark.parametrize(("expression", "norm"), BY_EXACT_ARITHMETIC.items())
def test_exact_arithmetic_decides_the_rest(expression, norm):
    assert norm <= check(expression).gradient_norm < norm + 1e-9


@pytest.mark.parametrize("expression", KINKS + DOMAINS)
def test_kinks_and_domain_edges_are_refused(expression):
    verdict = check(expression)
    assert verdict.refused == (0,)
    assert ("kink" if expression in KINKS else "domain") in verdict.reason


def test_the_stationary_point_that_smoothing_a_shared_bias_invents_is_rejected():
    program = parse_program(
        "input x\nbias b\nu = x + b\noutput u - 4 * (relu(2 * u) - 2 * relu(u))"
    )
    point = np.array([0.25, 0.0])
    assert not reference.value_and_grad(program, point, smoothing=1.0)[1].any()
    verdict = check_certificate(program, point, [point], [1.0], 0.1, 0.1)
    assert verdict.gradient_norm == pytest.approx(2**0.5)


def test_only_the_points_at_fault_are_refused():
    program = parse_program("input x\noutput abs(x - 1) + log(x)")
    points = [[0.5], [1.0], [1.5], [-1.0], [0.0], [2.0]]
    assert check_certificate(program, [1.0], points, np.ones(6), 2.0, 1.0).refused == (1, 3, 4)


def test_exact_arithmetic_reads_only_the_row_in_doubt(monkeypatch):
    monkeypatch.setattr(budget, "WORK_LIMIT", 50)
    text = "input w[2] = [1, 1e-30]\noutput mean(abs(ones((9000, 2)) @ w - arange(9000)))"
    assert check_at_start(parse_program(text)).gradient_norm == pytest.approx(8996 / 9000 * 2**0.5)


@pytest.mark.usefixtures("_no_exact_arithmetic")
def test_pooling_blank_patches_of_real_digits():
    program = load_program(EXAMPLES / "digits_convnet.nac")
    x = program.region.start + np.random.default_rng(0).normal(0, 0.1, program.dimension)
    expected = np.linalg.norm(reference.value_and_grad(program, x)[1])
    verdict = check_certificate(program, x, [x], [1.0], 1.0, 1e6)
    assert verdict.gradient_norm == pytest.approx(expected, rel=1e-8)


@pytest.mark.usefixtures("_no_exact_arithmetic")
@pytest.mark.parametrize("padding", [0, 1])
def test_pooling_patches_that_differ_only_behind_dead_relus(padding):
    program = parse_program(
        "const p = 0\n"
        "data X = sin(reshape(arange(3200) ** 2, (50, 1, 8, 8)))\n"
        "input K[1, 1, 2, 2] = normal(0, 0.5)\n"
        "input L[2, 1, 2, 2] = normal(0, 1)\n"
        "bias b = 0.3\n"
        "output sum(maxpool2d(relu(conv2d(relu(conv2d(X, K) - 1), L, padding=p) + b), 2))",
        set={"p": padding},
    )
    expected = np.linalg.norm(reference.value_and_grad(program, program.region.start)[1])
    assert check_at_start(program).gradient_norm == pytest.approx(expected, rel=1e-9)
