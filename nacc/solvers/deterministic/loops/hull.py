"""The shortest vector in the convex hull of some gradients plus the cone of some face normals.

This is Wolfe's method in the form of nonnegative least squares. A gradient g is the column
(g, lift), a normal n is (n, 0), and the target is (0, lift): dividing the best nonnegative weights
by the gradients' total gives the shortest vector. The columns in use are kept as Q R, which is
updated as they come and go.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from nacc.graph.node import Array
from nacc.solvers.deterministic.loops.compiler import Record, inner, record
from nacc.solvers.deterministic.loops.vectors import add_scaled, dot, fill, set_scaled


class Hull(NamedTuple):
    """Column j has `basis[j]` of Q and `factor[slots[j]]` of R, so R's columns never move.

    `slots` is a permutation, whose entries from `state.count` on are free. `residual` is the
    weighted sum of the columns less the target. The caller writes a new column to `column`.
    """

    state: Record
    slots: NDArray[np.int64]
    basis: Array
    factor: Array
    weights: Array
    solution: Array
    residual: Array
    column: Array


def new_hull(dimension: int, capacity: int) -> Hull:
    return Hull(
        record("count", "lift"),
        np.arange(capacity, dtype=np.int64),
        np.empty((capacity, dimension + 1)),
        np.empty((capacity, capacity)),
        np.zeros(capacity),
        np.zeros(capacity),
        np.zeros(dimension + 1),
        np.zeros(dimension + 1),
    )


@inner
def clear(hull: Hull, lift: float) -> None:
    hull.state.count, hull.state.lift = 0, lift
    fill(hull.residual, 0.0)
    hull.residual[-1] = -lift


@inner
def insert(hull: Hull) -> bool:
    """Takes in `column`, in the first free slot. False if rounding leaves nothing to gain by it."""
    count, column = hull.state.count, hull.column
    slot = hull.slots[count]
    coefficients = hull.factor[slot][:count]
    fill(coefficients, 0.0)
    length = original = math.sqrt(dot(column, column))
    for _ in range(3):
        _project_out(hull, column, coefficients)
        before, length = length, math.sqrt(dot(column, column))
        if length > 0.1 * before:
            break
    if not (length > 1e-15 * original and dot(column, hull.residual) < 0):
        return False
    hull.factor[slot, count], hull.weights[count] = length, 0.0
    unit = hull.basis[count]
    set_scaled(unit, 1.0 / length, column)
    add_scaled(hull.residual, -dot(unit, hull.residual), unit)
    hull.state.count += 1
    settle(hull)
    return True


@inner
def settle(hull: Hull) -> None:
    """Moves the weights to the least-squares ones, dropping each column that reaches 0 first."""
    weights, solution = hull.weights, hull.solution
    while True:
        _solve(hull)
        share, blocking = 1.0, -1
        for j in range(hull.state.count):
            if solution[j] < 0 and weights[j] <= share * (weights[j] - solution[j]):
                share, blocking = weights[j] / (weights[j] - solution[j]), j
        for j in range(hull.state.count):
            weights[j] = max(0.0, (1.0 - share) * weights[j] + share * solution[j])
        if blocking < 0:
            break
        remove(hull, blocking)
    # A short residual has lost digits, and its direction is what the next sample follows.
    if dot(hull.residual, hull.residual) < 1e-12 * hull.state.lift**2:
        _project_out(hull, hull.residual, solution)


@inner
def remove(hull: Hull, position: int) -> None:
    """Drops a column, and restores R by rotations. `settle` must follow."""
    last, freed = hull.state.count - 1, hull.slots[position]
    cosines, sines = hull.solution, hull.column
    for j in range(position, last):
        hull.slots[j], hull.weights[j] = hull.slots[j + 1], hull.weights[j + 1]
        entries = hull.factor[hull.slots[j]]
        carried = entries[position]
        for i in range(position, j):
            below = entries[i + 1]
            entries[i] = cosines[i] * carried + sines[i] * below
            carried = cosines[i] * below - sines[i] * carried
        entries[j] = math.sqrt(carried * carried + entries[j + 1] * entries[j + 1])
        cosines[j], sines[j] = carried / entries[j], entries[j + 1] / entries[j]
        _rotate(hull.basis[j], hull.basis[j + 1], cosines[j], sines[j])
    hull.slots[last], hull.state.count = freed, last
    add_scaled(hull.residual, -hull.state.lift * hull.basis[last, -1], hull.basis[last])


@inner
def _rotate(first: Array, second: Array, cosine: float, sine: float) -> None:
    for i in range(first.size):
        upper, lower = first[i], second[i]
        first[i], second[i] = cosine * upper + sine * lower, cosine * lower - sine * upper


@inner
def _project_out(hull: Hull, vector: Array, coefficients: Array) -> None:
    """Modified Gram-Schmidt, which reads each row of the basis from memory once."""
    for j in range(hull.state.count):
        coefficient = dot(hull.basis[j], vector)
        add_scaled(vector, -coefficient, hull.basis[j])
        coefficients[j] += coefficient


@inner
def _solve(hull: Hull) -> None:
    solution = hull.solution
    for j in range(hull.state.count):
        solution[j] = hull.state.lift * hull.basis[j, -1]
    for j in range(hull.state.count - 1, -1, -1):
        entries = hull.factor[hull.slots[j]]
        solution[j] /= entries[j]
        add_scaled(solution[:j], -solution[j], entries)
