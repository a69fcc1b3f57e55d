"""Arrays of intervals, rounded outward. Ends may be infinite."""

from typing import Any, NamedTuple

import numpy as np

from nacc.rigorous.rounding import deflate, inflate, round_down, round_up


class Interval(NamedTuple):
    lower: Any
    upper: Any

    @property
    def magnitude(self) -> Any:
        """The greatest absolute value."""
        return np.maximum(-self.lower, self.upper)

    @property
    def clearance(self) -> Any:
        """The least absolute value."""
        return np.maximum(np.maximum(self.lower, -self.upper), 0.0)


def outward(lower: Any, upper: Any) -> Interval:
    """Widens two ends that each come from one rounded operation."""
    return Interval(round_down(lower), round_up(upper))


def negate(z: Interval) -> Interval:
    return Interval(-z.upper, -z.lower)


def add(left: Interval, right: Interval) -> Interval:
    return outward(left.lower + right.lower, left.upper + right.upper)


def multiply(left: Interval, right: Interval) -> Interval:
    # An infinite end stands for finite numbers, so 0 times it is 0.
    corners = np.array(
        [np.where((a == 0) | (b == 0), 0.0, np.multiply(a, b)) for a in left for b in right]
    )
    return outward(corners.min(0), corners.max(0))


def reciprocal(z: Interval) -> Interval:
    """The whole line where `z` holds 0."""
    lower, upper = outward(np.divide(1.0, z.upper), np.divide(1.0, z.lower))
    clear = (z.lower > 0) | (z.upper < 0)
    return Interval(np.where(clear, lower, -np.inf), np.where(clear, upper, np.inf))


def square(z: Interval) -> Interval:
    return Interval(deflate(np.square(z.clearance)), inflate(np.square(z.magnitude)))


def point(value: Any) -> Interval:
    return Interval(value, value)


def centred(z: Interval) -> tuple[Any, Any]:
    """A middle and a radius that cover the interval."""
    middle = np.clip(z.lower / 2 + z.upper / 2, z.lower, z.upper)
    return middle, round_up(np.maximum(z.upper - middle, middle - z.lower))
