"""Float arrays with proven error radii, in two grades that share their formulas.

The first axis of every array counts points, and has length 1 where all points agree.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from nacc.certify.refusal import UndecidedError
from nacc.ir.arrays import AnyArray
from nacc.ir.node import Array, Shape
from nacc.rigorous import linear
from nacc.rigorous.intervals import Interval, outward
from nacc.rigorous.rounding import UNIT, inflate, relative_error

_OVERFLOW = "overflows float64"


@dataclass(slots=True)
class Ball:
    """The true value is within `radius` of `middle`, and `size` is at least |middle|.

    An exact array that serves many groups of points has `sums`, a cache of its largest 1-norms.
    """

    middle: Array
    radius: Any
    size: Any
    sums: dict[Shape, float] | None = None

    def interval(self) -> Interval:
        return outward(self.middle - self.radius, self.middle + self.radius)


def unrepeated(array: AnyArray) -> AnyArray:
    """`array` with each broadcast axis cut to length 1."""
    return array[(..., *(slice(None if stride else 1) for stride in array.strides))]


class Arithmetic(ABC):
    """Operations on balls. Each raises UndecidedError, now or at `finite`, on an overflow."""

    @abstractmethod
    def ball(self, middle: Array, radius: Any = 0.0) -> Ball:
        """From radii that broadcast to `middle`."""

    @abstractmethod
    def finite(self, z: Ball) -> Ball:
        """`z`, once it is sure that comparisons with it mean something."""

    @abstractmethod
    def moved(self, move: Callable[..., Array], *operands: Ball) -> Ball:
        """Applies a function that only copies elements, or replaces them by 0."""

    @abstractmethod
    def summed(self, total: Callable[..., Array], terms: int, *operands: Ball) -> Ball:
        """Applies a function that adds up at most `terms` elements into each of its own."""

    @abstractmethod
    def contract(self, labels: linear.Labels, terms: int, left: Ball, right: Ball) -> Ball:
        """An einsum with `terms` products in each sum."""

    @abstractmethod
    def either(self, middle: Array, options: Sequence[tuple[Ball, AnyArray]]) -> Ball:
        """A max or min, whose middle is given. Each mask says where its operand may win."""

    @abstractmethod
    def largest(self, z: Ball, axes: Shape) -> tuple[Ball, AnyArray]:
        """The maximum, with its axes kept, and a mask of the entries that may attain it."""

    @abstractmethod
    def _rounded(self, middle: Array, inherited: Any, size: Callable[[], Any]) -> Ball:
        """The result of one rounded operation. `size` repeats it on the operands' sizes."""

    def add(self, left: Ball, right: Ball, operation: np.ufunc = np.add) -> Ball:
        middle = operation(left.middle, right.middle)
        return self._rounded(middle, left.radius + right.radius, lambda: left.size + right.size)

    def subtract(self, left: Ball, right: Ball) -> Ball:
        return self.add(left, right, np.subtract)

    def multiply(self, left: Ball, right: Ball) -> Ball:
        inherited = left.radius * (right.size + right.radius) + left.size * right.radius
        return self._rounded(left.middle * right.middle, inherited, lambda: left.size * right.size)

    def negate(self, z: Ball) -> Ball:
        return Ball(-z.middle, z.radius, z.size)

    def masked(self, z: Ball, mask: AnyArray) -> Ball:
        return self.moved(lambda array: array * mask, z)

    def sum(self, z: Ball, axes: Shape) -> Ball:
        """Keeps the axes, at length 1."""
        terms = math.prod(z.middle.shape[axis] for axis in axes)
        return self.summed(lambda array: array.sum(axes, keepdims=True), terms, z)

    def around(self, z: Interval) -> Ball:
        middle = 0.5 * z.lower + 0.5 * z.upper
        radius = inflate(np.maximum(z.upper - middle, middle - z.lower))
        return self.finite(self.ball(middle, radius))


class Coarse(Arithmetic):
    """One radius and one size for a whole array, so that the bounds cost no pass over memory."""

    def ball(self, middle: Array, radius: Any = 0.0) -> Ball:
        size = np.abs(unrepeated(middle)).max(initial=0.0)
        return self.finite(Ball(middle, float(np.max(radius, initial=0.0)), float(size)))

    def finite(self, z: Ball) -> Ball:
        # Every operation that can overflow ends here, so that `max` below never meets a NaN.
        if not math.isfinite(z.radius + z.size):
            raise UndecidedError(_OVERFLOW)
        return z

    def moved(self, move: Callable[..., Array], *operands: Ball) -> Ball:
        if len(operands) == 1:
            return Ball(move(operands[0].middle), operands[0].radius, operands[0].size)
        return Ball(move(*(z.middle for z in operands)), *self._widest(operands))

    def summed(self, total: Callable[..., Array], terms: int, *operands: Ball) -> Ball:
        radius, size = self._widest(operands)
        middle = total(*(z.middle for z in operands))
        return self._accumulated(middle, terms, terms * radius, terms * size)

    def contract(self, labels: linear.Labels, terms: int, left: Ball, right: Ball) -> Ball:
        middle = linear.contract(labels, left.middle, right.middle)
        names = labels[0]
        if (left.sums is None, left.middle.size) > (right.sums is None, right.middle.size):
            left, right, names = right, left, labels[1]
        reach = inflate(terms * left.size)
        if left.sums is not None or 4 * left.middle.size <= max(right.middle.size, middle.size):
            axes = tuple(1 + axis for axis, label in enumerate(names) if label not in labels[2])
            sums = {} if left.sums is None else left.sums
            if axes not in sums:
                sums[axes] = inflate(float(np.abs(left.middle).sum(axes).max()), terms)
            reach = sums[axes]
        inherited = reach * right.radius + terms * left.radius * (right.size + right.radius)
        return self._accumulated(middle, terms, inherited, reach * right.size)

    def either(self, middle: Array, options: Sequence[tuple[Ball, AnyArray]]) -> Ball:
        return Ball(middle, *self._widest([z for z, _ in options]))

    def largest(self, z: Ball, axes: Shape) -> tuple[Ball, AnyArray]:
        top = z.middle.max(axes, keepdims=True)
        return Ball(top, z.radius, z.size), z.middle >= top - 2 * z.radius

    def _rounded(self, middle: Array, inherited: Any, size: Callable[[], Any]) -> Ball:
        # Rounding is monotonic, so the rounded bound holds for the rounded result.
        bound = size()
        return self.finite(Ball(middle, inflate(inherited + UNIT * bound, 4), bound))

    def _accumulated(self, middle: Array, terms: int, inherited: float, magnitude: float) -> Ball:
        radius = inflate(inherited + relative_error(terms) * magnitude, 5)
        return self.finite(Ball(middle, radius, inflate(magnitude, terms + 1)))

    def _widest(self, operands: Sequence[Ball]) -> tuple[float, float]:
        return max(z.radius for z in operands), max(z.size for z in operands)


class Fine(Arithmetic):
    """A radius for each element. An overflow leaves the radius infinite or NaN."""

    def ball(self, middle: Array, radius: Any = 0.0) -> Ball:
        size = np.broadcast_to(np.abs(unrepeated(middle)), middle.shape)
        return Ball(middle, np.broadcast_to(radius, middle.shape), size)

    def finite(self, z: Ball) -> Ball:
        if not math.isfinite(z.radius.max(initial=0.0)):
            raise UndecidedError(_OVERFLOW)
        return z

    def moved(self, move: Callable[..., Array], *operands: Ball) -> Ball:
        return self.ball(move(*(z.middle for z in operands)), move(*(z.radius for z in operands)))

    def summed(self, total: Callable[..., Array], terms: int, *operands: Ball) -> Ball:
        middle = total(*(z.middle for z in operands))
        errors = total(*(z.radius + relative_error(terms) * z.size for z in operands))
        return self._accumulated(middle, terms, errors)

    def contract(self, labels: linear.Labels, terms: int, left: Ball, right: Ball) -> Ball:
        middle = linear.contract(labels, left.middle, right.middle)
        if right.sums is not None:
            left, right, labels = right, left, (labels[1], labels[0], labels[2])
        blur = inflate(right.radius + relative_error(terms) * right.size, 2)
        errors = linear.contract(labels, left.size, blur)
        if left.sums is None:
            errors += linear.contract(labels, left.radius, right.size + right.radius)
        return self._accumulated(middle, terms, errors)

    def either(self, middle: Array, options: Sequence[tuple[Ball, AnyArray]]) -> Ball:
        radii = [z.radius * may_win for z, may_win in options]
        return self.ball(middle, np.maximum(radii[0], radii[-1]))

    def largest(self, z: Ball, axes: Shape) -> tuple[Ball, AnyArray]:
        self.finite(z)
        may_win = z.middle + z.radius >= (z.middle - z.radius).max(axes, keepdims=True)
        radius = (z.radius * may_win).max(axes, keepdims=True)
        return self.ball(z.middle.max(axes, keepdims=True), radius), may_win

    def _rounded(self, middle: Array, inherited: Any, size: Callable[[], Any]) -> Ball:
        magnitude = np.abs(middle)
        return Ball(middle, inflate(inherited + UNIT * magnitude, 4), magnitude)

    def _accumulated(self, middle: Array, terms: int, errors: Array) -> Ball:
        magnitude = np.abs(middle)
        # The product with 0 carries an overflow of the middle into the radius.
        return Ball(middle, inflate(errors + 0.0 * magnitude, terms + 2), magnitude)


COARSE, FINE = Coarse(), Fine()
