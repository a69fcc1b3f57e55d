"""The compiled passes over a tape, in floats and in intervals.

Slot s reads `sources[starts[s]:starts[s + 1]]`, and each such edge has a weight. Intervals keep a
0 exact and a sign certain, since convexity is read off signs.
"""

import math
from typing import Any

import numpy as np

from nacc.backend.jit import entry, inner
from nacc.rigorous.rounding import LARGEST, TINY, UNIT

# The value of an OUTSIDE slot is set by the caller.
LINEAR, PRODUCT, SQUARE, MAXIMUM, OUTSIDE = range(5)


@entry
def forward(table: Any, weights: Any, values: Any, begin: int, end: int) -> None:
    """Computes values, and sets the weights of nonlinear slots to their derivatives."""
    kinds, starts, sources = table
    for slot in range(begin, end):
        kind, first, last = kinds[slot], starts[slot], starts[slot + 1]
        if kind == LINEAR:
            total = 0.0
            # Unsigned indices need no test for wrapping around, which saves a third of the time.
            for edge in range(np.uint64(first), np.uint64(last)):
                total += weights[edge] * values[np.uint64(sources[edge])]
            values[slot] = total
        elif kind == MAXIMUM:
            winner = first
            for edge in range(first, last):
                weights[edge] = 0.0
                if values[sources[edge]] > values[sources[winner]]:
                    winner = edge
            weights[winner], values[slot] = 1.0, values[sources[winner]]
        elif kind != OUTSIDE:
            left, right = values[sources[first]], values[sources[last - 1]]
            values[slot], weights[first] = left * right, right
            weights[last - 1] = left if kind == PRODUCT else 2 * left


@entry
def reverse(table: Any, weights: Any, adjoints: Any) -> None:
    """Carries the seeds in `adjoints` back to every slot."""
    _, starts, sources = table
    for slot in range(len(adjoints) - 1, -1, -1):
        adjoint = adjoints[slot]
        if adjoint != 0:
            for edge in range(np.uint64(starts[slot]), np.uint64(starts[slot + 1])):
                adjoints[np.uint64(sources[edge])] += weights[edge] * adjoint


@inner
def _below(value: float) -> float:
    """At most the sum that rounded to `value`. Sums are exact where this step underflows."""
    value = min(value, LARGEST)
    return value - abs(value) * (2 * UNIT)


@inner
def _times(left: float, right: float) -> float:
    """At most the product. An infinite end stands for finite numbers, so 0 times it is 0."""
    if left == 0 or right == 0:
        return 0.0
    product = left * right
    if abs(left) == 1 or abs(right) == 1:
        return product
    lower: float = _below(product) - TINY
    return max(lower, 0.0) if (left > 0) == (right > 0) else lower


@inner
def _least(a: float, b: float, lower: float, upper: float) -> float:
    """At most any product of a number in [a, b] and one in [lower, upper]."""
    least: float = _times(a, lower if a >= 0 else upper)
    return least if a == b else min(least, _times(b, lower if b >= 0 else upper))


@inner
def _add(total: float, lost: float, term: float) -> tuple[float, float]:
    """Knuth's two-sum, so that a long sum loses one rounding and not one for each term."""
    new = total + term
    part = new - total
    error = (total - (new - part)) + (term - part)
    if not math.isfinite(error):
        return -math.inf, 0.0
    return new, _below(lost + error)


@inner
def _settled(total: float, lost: float) -> float:
    return total if lost == 0 else _below(total + lost)


@entry
def enclose_forward(table: Any, weights: Any, lower: Any, upper: Any, begin: int, end: int) -> None:
    kinds, starts, sources = table
    for slot in range(begin, end):
        kind, first, last = kinds[slot], starts[slot], starts[slot + 1]
        if kind == LINEAR:
            low = high = low_lost = high_lost = 0.0
            for edge in range(first, last):
                weight, a, b = weights[edge], lower[sources[edge]], upper[sources[edge]]
                low, low_lost = _add(low, low_lost, _least(weight, weight, a, b))
                high, high_lost = _add(high, high_lost, _least(weight, weight, -b, -a))
                if max(low, high) == -math.inf:  # As over an open box.
                    break
            lower[slot], upper[slot] = _settled(low, low_lost), -_settled(high, high_lost)
        elif kind == MAXIMUM:
            low = high = -math.inf
            for edge in range(first, last):
                source = sources[edge]
                low, high = max(low, lower[source]), max(high, upper[source])
                own = starts[source]
                is_copy = edge > first and kinds[source] == LINEAR and starts[source + 1] == own + 1
                if is_copy and weights[own] == -1 and sources[own] == sources[edge - 1]:
                    low = max(low, 0.0)  # The larger of z and -z.
            lower[slot], upper[slot] = low, high
        elif kind != OUTSIDE:
            a, b = lower[sources[first]], upper[sources[first]]
            c, d = lower[sources[last - 1]], upper[sources[last - 1]]
            low, upper[slot] = _least(a, b, c, d), -_least(a, b, -d, -c)
            lower[slot] = max(low, 0.0) if kind == SQUARE else low


@entry
def enclose_reverse(table: Any, least: Any, most: Any, lower: Any, upper: Any, lost: Any) -> None:
    """`reverse`, with each weight in [least, most]. `lost` is two zeros for each slot."""
    _, starts, sources = table
    for slot in range(len(lower) - 1, -1, -1):
        low = lower[slot] = _settled(lower[slot], lost[slot, 0])
        high = upper[slot] = -_settled(-upper[slot], lost[slot, 1])
        if low != 0 or high != 0:
            for edge in range(starts[slot], starts[slot + 1]):
                a, b, to = least[edge], most[edge], sources[edge]
                lower[to], lost[to, 0] = _add(lower[to], lost[to, 0], _least(a, b, low, high))
                top, lost[to, 1] = _add(-upper[to], lost[to, 1], _least(a, b, -high, -low))
                upper[to] = -top
