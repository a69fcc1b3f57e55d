"""What planes under the rows and the constraints prove about a box.

A plane is an array of slopes with its constant last. The dual simplex method finds the best
multipliers, and only the sum that they weight is trusted.
"""

import math
from typing import NamedTuple

import numpy as np

from nacc.backend import jit
from nacc.bounds.relaxation.network import Indices
from nacc.ir.node import Array
from nacc.rigorous.rounding import TINY, UNIT

_MOST_PIVOTS = 200


class Simplex(NamedTuple):
    """Work space. Row i of `tableau` gives the variable `basic[i]` in terms of those in `resting`.

    Its first row is the cost, and its last column the constants. With n inputs, j < n stands for
    input j's share of the way from its lower end, n + j for that from its upper end, and 2 n + k
    for the slack of plane k.
    """

    tableau: Array
    basic: Indices
    resting: Indices
    multipliers: Array
    combined: Array


def new_simplex(planes: int, inputs: int) -> Simplex:
    basic, resting = (np.zeros(count, dtype=np.int64) for count in (planes, inputs + 1))
    tableau = np.zeros((planes, inputs + 2))
    return Simplex(tableau, basic, resting, np.zeros(planes), np.zeros(inputs + 1))


@jit.inner
def least(plane: Array, lower: Array, upper: Array) -> float:
    """At most the plane's least value over the box."""
    total, size = plane[-1], abs(plane[-1])
    for axis in range(len(lower)):
        term = plane[axis] * (lower[axis] if plane[axis] > 0 else upper[axis])
        total, size = total + term, size + abs(term)
    total -= 2 * (len(plane) + 2) * UNIT * size + TINY
    return float(total) if total < math.inf else -math.inf


@jit.inner
def clip(plane: Array, level: float, lower: Array, upper: Array) -> bool:
    """Shrinks the box around its points where the plane is at most `level`. False for none."""
    room = level - least(plane, lower, upper)
    if room < 0:
        return False
    for axis in range(len(lower)):
        reach = room * (1 + 8 * UNIT) / abs(plane[axis]) + TINY
        if reach < upper[axis] - lower[axis]:
            reach += 4 * UNIT * (reach + abs(lower[axis]) + abs(upper[axis]))
            if plane[axis] > 0:
                upper[axis] = min(upper[axis], lower[axis] + reach)
            else:
                lower[axis] = max(lower[axis], upper[axis] - reach)
    return True


@jit.inner
def bound_planes(
    planes: Array, rows: int, lower: Array, upper: Array, simplex: Simplex, point: Array
) -> tuple[float, float]:
    """Bounds the greatest of the first `rows` planes, where none of the others exceeds 0.

    Leaves the best `point`, and a `combined` plane that is at most that greatest one times the
    weight which is returned beside the bound.
    """
    count, inputs, combined = len(planes), len(lower), simplex.combined
    _solve(planes, rows, lower, upper, simplex, point)
    weight = size = 0.0
    for axis in range(inputs + 1):
        combined[axis] = 0.0
    for at in range(count):
        multiplier = simplex.multipliers[at]
        if multiplier > 0:
            weight += multiplier if at < rows else 0.0
            for axis in range(inputs + 1):
                term = multiplier * planes[at, axis]
                combined[axis] += term
                far = max(abs(lower[axis]), abs(upper[axis])) if axis < inputs else 1.0
                size += (abs(term) + 2.0**-900) * far
    # Twice the error of the sums, which also covers that of the weight.
    combined[inputs] -= 8 * (count + 2) * UNIT * size
    total = least(combined, lower, upper)
    if weight == 0:
        return math.inf if total > 0 else -math.inf, weight
    bound = total / weight
    bound -= 4 * UNIT * abs(bound) + TINY
    return bound if bound < math.inf else -math.inf, weight


@jit.inner
def _solve(
    planes: Array, rows: int, lower: Array, upper: Array, simplex: Simplex, point: Array
) -> None:
    tableau, basic, resting, multipliers, _ = simplex
    count, inputs = len(planes), len(lower)
    _fill(planes, rows, lower, upper, simplex)
    proof = 0
    for _ in range(_MOST_PIVOTS):
        row, worst = 0, 1e-11
        for at in range(1, count):
            if basic[at] < 2 * inputs and tableau[at, -1] > 1:
                basic[at] = (basic[at] + inputs) % (2 * inputs)
                for column in range(inputs + 2):
                    tableau[at, column] = -tableau[at, column]
                tableau[at, -1] += 1
            size = 0.0
            for column in range(inputs + 1):
                size += abs(tableau[at, column])
            if -tableau[at, -1] > worst * size:
                row, worst = at, -tableau[at, -1] / size
        if row == 0:
            break
        entering, ratio, size = -1, math.inf, 0.0
        for column in range(inputs + 1):
            size = max(size, abs(tableau[row, column]))
        for column in range(inputs + 1):
            entry = tableau[row, column]
            if entry > 1e-11 * size and tableau[0, column] < ratio * entry:
                entering, ratio = column, tableau[0, column] / entry
        if entering < 0:
            proof = row
            break
        _pivot(tableau[:count], row, entering)
        basic[row], resting[entering] = resting[entering], basic[row]
    for at in range(count):
        multipliers[at] = 0.0
    if proof and basic[proof] >= 2 * inputs:
        multipliers[basic[proof] - 2 * inputs] = 1.0
    for column, variable in enumerate(resting):
        if variable >= 2 * inputs:
            multipliers[variable - 2 * inputs] = tableau[proof, column] * (-1 if proof else 1)
        else:
            point[variable % inputs] = (lower if variable < inputs else upper)[variable % inputs]
    for at in range(1, count):
        if basic[at] < 2 * inputs:
            axis, share = basic[at] % inputs, tableau[at, -1]
            share = share if basic[at] < inputs else 1 - share
            point[axis] = lower[axis] + share * (upper[axis] - lower[axis])


@jit.inner
def _fill(planes: Array, rows: int, lower: Array, upper: Array, simplex: Simplex) -> None:
    """Starts at the corner where the first plane is least, with its slack resting at 0."""
    tableau, basic, resting, _, _ = simplex
    inputs = len(lower)
    for axis in range(inputs):
        resting[axis] = axis if planes[0, axis] >= 0 else inputs + axis
    resting[inputs] = 2 * inputs
    for at in range(len(planes)):
        basic[at], tableau[at, -1], tableau[at, -2] = 2 * inputs + at, planes[at, -1], at == 0
        for axis in range(inputs):
            start, end = lower[axis], upper[axis]
            if resting[axis] >= inputs:
                start, end = end, start
            tableau[at, axis] = planes[at, axis] * (end - start)
            tableau[at, -1] += planes[at, axis] * start
        if at:
            for column in range(inputs + 2):
                tableau[at, column] = (tableau[0, column] if at < rows else 0) - tableau[at, column]


@jit.inner
def _pivot(tableau: Array, row: int, entering: int) -> None:
    scale = 1 / tableau[row, entering]
    for column in range(tableau.shape[1]):
        tableau[row, column] *= -scale
    tableau[row, entering] = scale
    for at in range(len(tableau)):
        factor = tableau[at, entering]
        if at != row and factor != 0:
            tableau[at, entering] = 0.0
            for column in range(tableau.shape[1]):
                tableau[at, column] += factor * tableau[row, column]
