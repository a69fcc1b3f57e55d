"""The BFGS approximation of the inverse Hessian: dense, or from the last few steps."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from nacc.backend.jit import Record, inner, outlined, record
from nacc.backend.references import by_reference
from nacc.ir.node import Array
from nacc.solvers.deterministic.loops.vectors import add_scaled, dot, fill, set_scaled

# A dense metric covers at most this many variables.
LARGEST_DENSE = 2500


@by_reference
class Metric(NamedTuple):
    """Row `state.pairs % len(steps)` of `steps` and `changes` receives the next pair.

    The dense form is `triangle`, packed by rows, plus the rank-two term of `pending`, which the
    next product folds in: a step then takes one pass over the matrix. The limited form has an
    empty triangle, and starts each product from `diagonal`.

    The dense form covers the first `state.count` of `members`, which is a permutation of the
    variables, and its vectors are in that order.
    """

    state: Record
    diagonal: Array
    steps: Array
    changes: Array
    curvatures: Array
    shares: Array
    triangle: Array
    pending: Array
    members: NDArray[np.int64]


def new_metric(diagonal: Array, memory: int | None = None, *, empty: bool = False) -> Metric:
    """Starts as the diagonal matrix. With no `memory` it is dense, and may start `empty`."""
    size, rows = diagonal.size, (memory or 0) + 1
    room = 0 if memory else min(size, LARGEST_DENSE)
    triangle, state = np.zeros(room * (room + 1) // 2), record("pairs count", "")
    if not (memory or empty):
        triangle[np.cumsum(np.arange(1, size + 1)) - 1], state.count = diagonal, size
    pairs, numbers = np.zeros((2, rows, size)), np.zeros((2, rows))
    return Metric(
        state,
        diagonal.copy(),
        pairs[0],
        pairs[1],
        numbers[0],
        numbers[1],
        triangle,
        np.zeros((3, size)),
        np.arange(size, dtype=np.int64),
    )


@outlined
def dense_direction(metric: Metric, gradient: Array, direction: Array) -> None:
    """Sets `direction` to -H gradient."""
    left, right = metric.pending[0], metric.pending[1]
    start = 0
    for i in range(metric.state.count):
        row = metric.triangle[start : start + i + 1]
        left_i, right_i, gradient_i = left[i], right[i], gradient[i]
        for j in range(row.size):
            element = row[j] + (left_i * right[j] + right_i * left[j])
            row[j] = element
            direction[j] -= gradient_i * element
        direction[i] = -dot(row, gradient)
        start += i + 1
    fill(left, 0.0)


@inner
def dense_update(metric: Metric, gradient: Array, direction: Array) -> None:
    """Learns from the newest pair, and turns the last direction into that for `gradient`."""
    step, change = metric.steps[0], metric.changes[0]
    left, right, image = metric.pending[0], metric.pending[1], metric.pending[2]
    set_scaled(image, 1.0, direction)
    dense_direction(metric, gradient, direction)
    curvature = dot(step, change)
    if curvature > 0:
        add_scaled(image, -1.0, direction)  # H change, as the difference of two directions.
        set_scaled(right, 1.0 / curvature, step)
        set_scaled(left, 0.5 * (1.0 + dot(change, image) / curvature), step)
        add_scaled(left, -1.0, image)
        add_scaled(direction, -dot(right, gradient), left)
        add_scaled(direction, -dot(left, gradient), right)


@inner
def limited_update(metric: Metric) -> None:
    """Keeps the newest pair, and fits the diagonal to it as Gilbert and Lemarechal do."""
    row = metric.state.pairs % len(metric.steps)
    step, change, diagonal = metric.steps[row], metric.changes[row], metric.diagonal
    curvature = dot(step, change)
    if not curvature > 0:
        return
    metric.curvatures[row] = curvature
    metric.state.pairs += 1
    image = metric.pending[0]
    for i in range(step.size):
        image[i] = diagonal[i] * change[i]
    set_scaled(diagonal, curvature / dot(image, change), diagonal)
    for i in range(step.size):
        image[i] = step[i] / diagonal[i]
    gain, loss = 1.0 / curvature, 1.0 / dot(image, step)
    for i in range(step.size):
        kept = max(1.0 - loss * image[i] * step[i], 1e-3)
        diagonal[i] /= kept + gain * change[i] * change[i] * diagonal[i]


@inner
def limited_direction(metric: Metric, direction: Array) -> None:
    """Multiplies `direction` by H, in the two-loop recursion."""
    rows, pairs = len(metric.steps), metric.state.pairs
    oldest = max(0, pairs - rows + 1)
    for pair in range(pairs - 1, oldest - 1, -1):
        row = pair % rows
        metric.shares[row] = dot(metric.steps[row], direction) / metric.curvatures[row]
        add_scaled(direction, -metric.shares[row], metric.changes[row])
    for i in range(direction.size):
        direction[i] *= metric.diagonal[i]
    for pair in range(oldest, pairs):
        row = pair % rows
        excess = dot(metric.changes[row], direction) / metric.curvatures[row]
        add_scaled(direction, metric.shares[row] - excess, metric.steps[row])
