"""Sparse products and sums by group leave their written buckets, and must give the same sums."""

import numpy as np
import pytest
from scipy import sparse

import nacc
from tests.backend.test_source import assert_agrees, interpreted


def whole_matrix(height, width):
    """It has empty rows at both ends and among the others, and one that is full."""
    random = np.random.default_rng(height)
    matrix = random.integers(-3, 4, (height, width)) * (random.random((height, width)) < 0.2)
    matrix[[0, 2, -1]], matrix[3] = 0, 1
    return matrix.astype(float)


@pytest.mark.parametrize("shape", [(5, 40), (30, 9), (6, 70_001), (3001, 300)])
@pytest.mark.parametrize("turned", [False, True])
def test_products_are_exact_on_whole_numbers(shape, turned):
    matrix = whole_matrix(*shape)
    x = nacc.input("x", shape[1])
    product = x @ sparse.csr_array(matrix.T) if turned else sparse.csr_array(matrix) @ x
    circuit = nacc.Circuit(((product - 1) ** 2).sum())
    point = np.random.default_rng(0).integers(-5, 5, shape[1]).astype(float)
    misfit = matrix @ point - 1
    for threads in (1, 3):
        found = circuit.compile(threads=threads).value_and_grad(point)
        np.testing.assert_array_equal(np.hstack(found), [misfit @ misfit, *(2 * misfit @ matrix)])
    if matrix.size < 1000:
        assert_agrees(interpreted(circuit.program), circuit.program, point)


@pytest.mark.parametrize("shape", [(1, 20), (20, 1)])
def test_one_row_or_column_and_one_group(shape):
    x = nacc.input("x", shape[1])
    product = sparse.csr_array(np.arange(1.0, 21).reshape(shape)) @ x
    circuit = nacc.Circuit(nacc.bincount([0] * shape[0], product).sum() ** 2)
    point = np.ones(shape[1])
    assert circuit.compile().value(point) == 210**2
    assert_agrees(interpreted(circuit.program), circuit.program, point)


def test_an_infinite_row_stays_out_of_the_next():
    x = nacc.input("x", 20)
    kernel = nacc.Circuit(nacc.exp(sparse.eye_array(20) @ nacc.log(x)).sum()).compile()
    assert kernel.value(np.arange(20.0)) == pytest.approx(190)


def test_a_stored_plan_finds_the_lists_of_entries():
    matrix, groups = whole_matrix(30, 30) / 9, np.arange(30) % 7
    point = expected = np.linspace(-1, 1, 30)
    for _ in range(12):
        expected = np.tanh(matrix @ expected)
    for _ in range(2):
        state = nacc.input("x", 30)
        for _ in range(12):
            state = nacc.tanh(sparse.csr_array(matrix) @ state)
        kernel = nacc.Circuit(abs(nacc.bincount(groups, state)).sum()).compile()
        assert kernel.value(point) == pytest.approx(abs(np.bincount(groups, expected)).sum())
