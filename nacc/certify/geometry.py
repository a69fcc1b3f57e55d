"""Exact decisions about distances and the box."""

from typing import Any

import numpy as np

from nacc.ir.arrays import AnyArray
from nacc.ir.node import Array
from nacc.program.program import Region
from nacc.rigorous.intervals import Interval
from nacc.rigorous.rounding import deflate, inflate

_BLOCK = 1 << 16


def inside_box(region: Region, points: Array) -> Any:
    """One answer for each point along the last axis."""
    return ((region.lower <= points) & (points <= region.upper)).all(axis=-1)


def within(x: Array, points: Array, delta: float) -> AnyArray:
    """A mask of the points at a distance of at most `delta` from x."""
    rows = max(1, _BLOCK // max(x.size, 1))
    steps = (points[start : start + rows] - x for start in range(0, len(points), rows))
    squares = np.concatenate([np.einsum("ij,ij->i", step, step) for step in steps])
    near: AnyArray = inflate(squares, x.size + 2) <= deflate(delta * delta)
    far = deflate(squares, x.size + 2) > inflate(delta * delta)
    for at in np.flatnonzero(~near & ~far):
        moved = points[at] != x
        numbers = _whole_multiples(np.concatenate([[delta], x[moved], points[at][moved]]))
        step = np.subtract(*numbers[1:].reshape(2, -1))
        near[at] = (step * step).sum() <= numbers[0] ** 2
    return near


def _whole_multiples(numbers: Array) -> AnyArray:
    """Python integers in exactly the same proportions."""
    fractions, exponents = np.frexp(numbers)
    mantissas = (fractions * 2.0**53).astype(np.int64).astype(object)
    return np.asarray(mantissas << (exponents - exponents.min()).astype(object))


class Faces:
    """The faces of the box within delta of x, which push back on the gradient."""

    def __init__(self, region: Region, x: Array, delta: float) -> None:
        self.lower = _at_most(x, region.lower, delta)
        self.upper = _at_most(region.upper, x, delta)

    def residual(self, gradient: Interval) -> Interval:
        """The rule is monotonic in each component, so it applies to the two ends."""
        floor, ceiling = np.where(self.upper, 0.0, -np.inf), np.where(self.lower, 0.0, np.inf)
        return Interval(*(np.clip(end, floor, ceiling) for end in gradient))


def _at_most(high: Array, low: Array, delta: float) -> AnyArray:
    """Whether high - low <= delta. Rounding is monotonic, so only equality needs a second look."""
    gap = high - low
    answer: AnyArray = gap <= delta
    equal = gap == delta
    numbers = _whole_multiples(np.concatenate([[delta], high[equal], low[equal]]))
    answer[equal] = np.subtract(*numbers[1:].reshape(2, -1)) <= numbers[0]
    return answer
