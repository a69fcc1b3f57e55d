"""The shortest vector in the convex hull of some gradients, with the near faces pushing back.

This is Wolfe's method in the form of nonnegative least squares. A gradient g is the column
(g, lift), and the target is (0, lift): dividing the best nonnegative weights by their total gives
the shortest vector. A face that absorbs its component of that vector holds the coordinate, whose
row then drops out of the least squares. So the more faces bind, the less the hull costs.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from nacc.backend.jit import Record, inner
from nacc.backend.references import by_reference
from nacc.ir.node import Array
from nacc.solvers.deterministic.loops.factors import (
    Factors,
    add_column,
    add_row,
    drop_row,
    exchange_rows,
    new_factors,
    rebuild,
    refine_residual,
    remove_column,
    remove_row,
    reset,
    solve,
    squared_distance,
)
from nacc.solvers.deterministic.loops.vectors import add_scaled, dot, fill, set_scaled

_MOST_NEWTON_STEPS = 30


@by_reference
class Hull(NamedTuple):
    """`state` and `slots` are those of `factors`. The caller marks the faces that are near.

    `pushes` and `next_pushes` are the sums of the columns under `weights` and under `solution`,
    and are kept for held coordinates only. A coordinate is `touched` once a column is not 0 there.
    """

    state: Record
    slots: NDArray[np.int64]
    factors: Factors
    weights: Array
    solution: Array
    pushes: Array
    next_pushes: Array
    near_lower: NDArray[np.bool_]
    near_upper: NDArray[np.bool_]
    touched: NDArray[np.bool_]


def new_hull(dimension: int, capacity: int) -> Hull:
    factors = new_factors(dimension + 1, capacity)
    vectors = (*np.zeros((2, capacity)), *np.zeros((2, dimension + 1)))
    masks = np.zeros((3, dimension + 1), np.bool_)
    return Hull(factors.state, factors.slots, factors, *vectors, *masks)


@inner
def clear(hull: Hull, lift: float) -> None:
    reset(hull.factors, lift)
    for i in range(hull.touched.size):
        hull.touched[i] = False


@inner
def insert(hull: Hull, gradient: Array) -> bool:
    """Takes the gradient into the first unused slot. False if rounding leaves nothing to gain."""
    state, factors = hull.state, hull.factors
    column = factors.columns[hull.slots[state.count]]
    set_scaled(column[:-1], 1.0, gradient)
    column[-1] = state.lift
    # A row of zeros costs nothing to drop, which serves every face that plainly binds.
    for row in range(state.rows - 1, -1, -1):
        i = factors.coordinates[row]
        if not hull.touched[i] and column[i] != 0:
            hull.touched[i], hull.pushes[i] = True, 0.0
            if absorbs(hull, i, column[i]):
                drop_row(factors, row)
    hull.weights[state.count] = 0.0
    if not add_column(factors):
        return False
    _settle(hull)
    return True


@inner
def remove(hull: Hull, position: int) -> None:
    """Drops a gradient. `reweigh` must follow."""
    remove_column(hull.factors, position)
    for j in range(position, hull.state.count):
        hull.weights[j] = hull.weights[j + 1]


@inner
def reweigh(hull: Hull) -> None:
    _sum_columns(hull, hull.weights, hull.pushes)
    _release(hull)
    _settle(hull)


@inner
def hold(hull: Hull) -> bool:
    """Lets faces take the components of the residual that they absorb. False if that is no gain."""
    state, factors, residual = hull.state, hull.factors, hull.factors.residual
    rows, wanted = state.rows, 0
    before = dot(residual[:rows], residual)
    least = max(1e-9 * math.sqrt(before), 1e-15 * state.lift)
    for row in range(rows):
        i = factors.coordinates[row]
        hull.pushes[i] = residual[row] if abs(residual[row]) > least else 0.0
        wanted += absorbs(hull, i, hull.pushes[i])
    if not wanted:
        return False
    if not (_is_cheaper_afresh(hull, wanted) and _hold_all(hull)):
        for row in range(rows - 1, -1, -1):
            i = factors.coordinates[row]
            # Each removal changes the residual, which often spares the next.
            still = abs(residual[row]) > least and absorbs(hull, i, residual[row])
            if still and absorbs(hull, i, hull.pushes[i]):
                remove_row(factors, row)
    _settle(hull)
    return dot(residual[: state.rows], residual) < before


@inner
def shortest(hull: Hull, direction: Array) -> float:
    """The length of the shortest vector. Its direction is written to `direction`."""
    state, factors, total = hull.state, hull.factors, 0.0
    fill(direction, 0.0)
    for row in range(state.rows):
        if row != state.lift_row:
            direction[factors.coordinates[row]] = factors.residual[row]
    length = math.sqrt(dot(direction, direction))
    set_scaled(direction, 1.0 / length, direction)
    for j in range(state.count):
        total += hull.weights[j]
    return length / total


@inner
def absorbs(hull: Hull, i: int, component: float) -> bool:
    return bool(hull.near_lower[i] if component > 0 else component < 0 and hull.near_upper[i])


@inner
def _escapes(hull: Hull, i: int, component: float) -> bool:
    return component != 0 and not absorbs(hull, i, component)


@inner
def _is_cheaper_afresh(hull: Hull, changed_rows: int) -> bool:
    return bool(changed_rows > hull.state.count)


@inner
def _hold_all(hull: Hull) -> bool:
    """Holds none if that would leave the columns dependent."""
    state, factors, rows = hull.state, hull.factors, hull.state.rows
    for row in range(rows - 1, -1, -1):
        i = factors.coordinates[row]
        if absorbs(hull, i, hull.pushes[i]):
            drop_row(factors, row)
    if rebuild(factors):
        return True
    state.rows = rows
    rebuild(factors)
    return False


@inner
def _release(hull: Hull) -> int:
    """Gives back the rows whose faces would have to pull, and counts them."""
    state, factors = hull.state, hull.factors
    first = end = state.rows
    for row in range(first, factors.coordinates.size):
        i = factors.coordinates[row]
        if _escapes(hull, i, hull.pushes[i]):
            exchange_rows(factors, row, end)
            end += 1
    if _is_cheaper_afresh(hull, end - first):
        state.rows = end
        rebuild(factors)
    while state.rows < end:
        add_row(factors)
    return int(end - first)


@inner
def _settle(hull: Hull) -> None:
    """Moves the weights to the least-squares ones, and never lengthens the residual on the way.

    Each pass but the last drops a column whose weight reaches 0, or releases rows.
    """
    state, weights, solution = hull.state, hull.weights, hull.solution
    while True:
        solve(hull.factors, solution)
        share, blocking = 1.0, -1
        for j in range(state.count):
            if solution[j] < 0 and weights[j] <= share * (weights[j] - solution[j]):
                share, blocking = weights[j] / (weights[j] - solution[j]), j
        if state.rows < hull.pushes.size:
            _sum_columns(hull, solution, hull.next_pushes)
            shorter = _best_share(hull, share)
            if shorter < share:
                share, blocking = shorter, -1
            for i in range(hull.pushes.size):
                hull.pushes[i] += share * (hull.next_pushes[i] - hull.pushes[i])
        for j in range(state.count):
            weights[j] = max(0.0, (1.0 - share) * weights[j] + share * solution[j])
        if blocking >= 0:
            remove(hull, blocking)
        if not _release(hull) and blocking < 0:
            break
    refine_residual(hull.factors)


@inner
def _best_share(hull: Hull, share: float) -> float:
    """How far to go towards `solution`, when held components count again once they change sign.

    The squared residual's slope is convex and piecewise linear in the share, so Newton's method
    comes down to its root. Some component escapes at any share returned but the one given.
    """
    trial, curvature = share, -1.0
    for _ in range(_MOST_NEWTON_STEPS):
        offset = steepness = 0.0
        for i in hull.factors.coordinates[hull.state.rows :]:
            change = hull.next_pushes[i] - hull.pushes[i]
            if _escapes(hull, i, hull.pushes[i] + trial * change):
                offset += hull.pushes[i] * change
                steepness += change * change
        if steepness == 0:
            break
        if curvature < 0:
            curvature = squared_distance(hull.factors, hull.solution, hull.weights)
        share, trial = trial, (curvature - offset) / (curvature + steepness)
        if not 0 <= trial < share:
            break
    return share


@inner
def _sum_columns(hull: Hull, weights: Array, total: Array) -> None:
    fill(total, 0.0)
    for j in range(hull.state.count):
        add_scaled(total, weights[j], hull.factors.columns[hull.slots[j]])
