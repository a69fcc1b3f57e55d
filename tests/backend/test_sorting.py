"""Long sorts leave their networks for a real sort, which must order any values as NumPy does."""

import numpy as np
import pytest
from scipy import sparse

import nacc
from nacc.backend.kernel import compile_program, compile_values
from nacc.backend.loops.tiling import Processor
from nacc.backend.planning.plan import Request, plan_loops
from nacc.backend.source.module import numba_module
from nacc.ir import build
from nacc.transform.calculus import Pullback, Pushforward
from tests.backend.test_source import assert_agrees, interpreted
from tests.oracles import reference

LENGTH = 3001
RANDOM = np.random.default_rng(0)
NORMAL = RANDOM.normal(size=LENGTH)
SAMPLES = {
    "normal": NORMAL,
    "falling": -np.arange(LENGTH, dtype=float),
    "equal": np.ones(LENGTH),
    "few values": NORMAL.round(),
    "both zeros": 0.0 * NORMAL,
    "an outlier": np.append(NORMAL[1:], 1e200),
    "all sizes": NORMAL * 10.0 ** RANDOM.uniform(-320, 300, LENGTH),
    "subnormal": NORMAL * 1e-320,
    "a range that overflows": np.tanh(NORMAL) * 1.7e308,
    "clusters": NORMAL.round() + RANDOM.normal(0, 1e-7, LENGTH).round(7) + NORMAL * 1e-14,
}


@pytest.fixture(scope="module")
def ranker():
    """The gradient is each element's rank."""
    return nacc.Circuit(nacc.sort(nacc.input("x", LENGTH)) @ np.arange(LENGTH)).compile()


@pytest.mark.parametrize("name", SAMPLES)
def test_the_order_is_stable_whatever_the_values(ranker, name):
    ranks = np.argsort(np.argsort(SAMPLES[name], kind="stable"))
    np.testing.assert_array_equal(ranker.value_and_grad(SAMPLES[name])[1], ranks)


def test_numba_compiles_the_routines_and_orders_ties_alike():
    x = nacc.input("x", 37)
    program = nacc.Circuit(nacc.cumsum(nacc.sort(sparse.eye_array(37) @ x)).sum()).program
    exec(numba_module(program).text, module := {})
    for point in (NORMAL[:37].round(), np.append(NORMAL[:36], np.nan)):
        found, expected = (
            module["value_and_grad"](point),
            compile_program(program).value_and_grad(point),
        )
        np.testing.assert_array_equal(np.hstack(found), np.hstack(expected))


def test_infinities_are_ordered_and_a_nan_reaches_the_median():
    kernel = nacc.parse("input x[41]\noutput median(log(x))").compile()
    point = np.arange(41.0)
    assert kernel.value(point) == pytest.approx(np.log(20))
    assert np.isnan(kernel.value(point - 1))


@pytest.mark.parametrize(
    ("shape", "total"),
    [
        ("9", "sort(x[::-1]) @ arange(9)"),
        ("7, 30", "sum(sort(x.T, axis=0)[::3] ** 3)"),
        ("40, 5", "sum(quantile(abs(x), [0.1, 0.5], axis=0) ** 2)"),
        ("20, 3", "median(x) + sum(sum_largest(x, 4, axis=0) ** 2) - sum_smallest(x, 50)"),
        ("21", "sum(cumsum(x))"),
        ("33", "median(where(abs(x) < 1, x * x, abs(x)))"),
        ("30", "sum_largest(where(arange(30) > 4, exp(x), 0)[::-1], 3)"),
        ("300", "sum(abs(cumsum(sort(cumsum(x))))) + sum(cumsum(x))"),
    ],
)
def test_kernels_and_numba_code_agree_with_the_network(shape, total):
    program = nacc.parse(f"input x[{shape}]\noutput {total}").program
    point = np.random.default_rng(1).normal(size=program.dimension)
    found = compile_program(program).value_and_grad(point)
    expected = reference.value_and_grad(program, point)
    np.testing.assert_allclose(np.hstack(found), np.hstack(expected), 1e-11, 1e-11)
    if program.dimension < 100:
        assert_agrees(interpreted(program), program, point)


@pytest.mark.parametrize(
    "total",
    [
        "median(x)",
        "sum_largest(where(abs(x) < 1, x * x, abs(x)), 9)",
        "median(where(m, log(x), 0))",
    ],
)
def test_a_long_vector_is_sorted_once(total):
    circuit = nacc.parse(f"input x[1100000]\nconst m = arange(1100000) > 9\noutput {total}")
    request = Request(circuit.program.output, circuit.program.variables, (), soft=False)
    steps = plan_loops(circuit.program, request, Processor(4, 16)).steps
    assert [step.routine for step in steps].count("sorting_order") == 1


def test_threads_share_the_rows():
    x = nacc.input("x", (37, 1000))
    circuit, point = (
        nacc.Circuit((nacc.sort(x) @ np.arange(1000)).sum()),
        RANDOM.normal(size=x.shape),
    )
    ranks = np.argsort(np.argsort(point)).ravel()
    np.testing.assert_array_equal(
        circuit.compile(threads=3).value_and_grad(point.ravel())[1], ranks
    )


def test_second_derivatives_pass_through_sorts_and_scans():
    circuit = nacc.parse("input x[20]\noutput sum(cumsum(sort(x)) ** 2) / 2")
    (x,), point, direction = circuit.program.variables, NORMAL[:20], NORMAL[20:40]
    moves = {x: build.constant(direction)}
    kernel = compile_values(
        circuit.program, [Pushforward(Pullback(circuit.program.output, x), moves)]
    )
    matrix = np.cumsum(np.eye(20)[np.argsort(point)], axis=0)
    np.testing.assert_allclose(kernel.values(point), matrix.T @ matrix @ direction)
