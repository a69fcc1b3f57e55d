"""A traced function is held against the same function on plain arrays."""

import math

import numpy as np
import pytest

import nacc

A = np.arange(12.0).reshape(3, 4) - 5
X = np.array([0.5, -1.25, 2.0, 0.75])


def worst(*parts, scale=2):
    return np.max(parts) * scale


FUNCTIONS = [
    lambda x: worst(x[0] ** 2, abs(x[1]), 1.0) + np.min([1.0, 2.0]),
    lambda x: np.min([x, -x], axis=0) + np.maximum(np.array([x[0], 1, x[1], 0]), 0),
    lambda x: np.asarray(x, dtype=float) * np.array([1, 2, 3, 4], dtype=int),
    lambda x: np.abs(A @ x - 1).sum() + np.linalg.norm(x, 1),
    lambda x: sum(100 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2),
    lambda x: np.max([x[0] * x[1], abs(x[2]), -x[3]][0] - x),
    lambda x: np.sum(np.array([x[0], x[1] ** 2]) * A[0, :2]),
    lambda x: np.diff(x, 2),
    lambda x: np.diff(A * x, axis=0),
    lambda x: np.cumsum(A * x),
    lambda x: np.cumsum(A * x, axis=0),
    lambda x: np.prod(x) + np.var(x) + np.ptp(x) + np.size(x),
    lambda x: np.where(A > 0, x, -2 * x),
    lambda x: np.hypot(x, A) + np.logaddexp(0, x),
    lambda x: np.hstack([x, x[0], 1.0]),
    lambda x: np.hstack([A * x, A]),
    lambda x: np.vstack([x, A]),
    lambda x: np.column_stack([x, A.T]),
    lambda x: np.append(x, 3.0),
    lambda x: np.take(x, np.array([3, 0])) * np.delete(x, X < 0.6),
    lambda x: np.repeat(x, repeats=np.array([1, 0, 2, 1])) + x.copy(),
    lambda x: np.roll(x, 1) * np.flip(x) + np.tile(x[:2], 2) - np.repeat(x[2:], 2),
    lambda x: np.squeeze(np.expand_dims(x, 1) * x[:1]),
    lambda x: np.trace(np.outer(x, A[0])) + np.inner(x, x) + np.vdot(A, A * x),
    lambda x: np.polyval(x, A) + np.polyval([1, 2, 3], x),
    lambda x: np.log1p(x**2) + np.reciprocal(x) + np.zeros_like(x) + np.ones_like(np.copy(x)),
]


@pytest.mark.parametrize("function", FUNCTIONS)
def test_a_trace_computes_what_numpy_does(function):
    expected = function(X)
    weights = np.random.default_rng(0).normal(size=np.shape(expected))
    circuit = nacc.trace(lambda x: np.sum(function(x) * weights), np.ones(4))
    value = circuit.program.values([circuit.program.output], X)[0]
    assert value == pytest.approx(np.sum(expected * weights), rel=1e-12)


def test_a_trace_keeps_its_start_box_arguments_and_constraints():
    circuit = nacc.trace(
        lambda x, scale: scale * x.sum(), A, [2], lower=-9, constraints=lambda x: x[0] <= 1
    )
    assert np.array_equal(circuit.unpack(circuit.start)["x"], A)
    assert circuit.lower.tolist() == [-9] * 12
    assert len(circuit.program.constraints) == 1


def assigning(x):
    parts = np.zeros(2)
    parts[0] = x[0]


@pytest.mark.parametrize(
    ("function", "line"),
    [
        (lambda x: x[0] if x[0] > 0 else 0, "x[0] if x[0] > 0"),
        (lambda x: x[0] if x[0] >= 0 else 0, "x[0] if x[0] >= 0"),
        (lambda x: max(x[0], x[1]), "max(x[0], x[1])"),
        (lambda x: np.where(x >= 0, x, 0).sum(), "np.where(x >= 0"),
        (lambda x: math.exp(x[0]), "math.exp"),
        (lambda x: np.sort(x)[0], "np.sort"),
        (assigning, "parts[0] = x[0]"),
    ],
)
def test_a_branch_is_located_and_shown_what_to_write(function, line):
    with pytest.raises(nacc.NaccError, match=r"np.maximum\(a, b\).*relu") as caught:
        nacc.trace(function, X)
    assert line in caught.value.place.text
