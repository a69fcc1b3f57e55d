"""Outward rounding and error bounds, for IEEE float64 arithmetic that rounds to nearest.

Every function takes arrays or Python floats. NaN stays NaN, and warnings are the caller's to mute.
"""

import sys
from typing import Any

import numpy as np

UNIT = 2.0**-53
LARGEST = sys.float_info.max
# More than 2^70 underflows can lose, and itself normal, since subnormal numbers are slow.
TINY = 2.0**-1000


def round_up(value: Any) -> Any:
    """At least the exact result of the one operation that rounded to `value`."""
    # An overflow to -inf stands for a finite number.
    value = np.maximum(value, -LARGEST)
    return value + (np.abs(value) * (2 * UNIT) + TINY)


def round_down(value: Any) -> Any:
    """At most the exact result of the one operation that rounded to `value`."""
    value = np.minimum(value, LARGEST)
    return value - (np.abs(value) * (2 * UNIT) + TINY)


def relative_error(roundings: int) -> float:
    """At least |(1 + e_1) ... (1 + e_n) - 1| for n < 2^45 factors, or their inverses, |e| <= UNIT.

    So a sum of n products, in any order and with or without fused operations, is within
    `relative_error(n)` times the sum of their magnitudes, plus TINY.
    """
    return roundings * UNIT * 1.01


def inflate(value: Any, roundings: int = 1) -> Any:
    """At least the exact value of a formula of sums and products of nonnegative numbers.

    `value` is its float result, in which each term met at most `roundings` roundings. A product
    that may have underflowed must not have been multiplied by more than 2^20 afterwards.
    """
    return value * (1.0 + relative_error(roundings + 4)) + TINY


def deflate(value: Any, roundings: int = 1) -> Any:
    """The lower bound that matches `inflate`."""
    shrunk = np.minimum(value, LARGEST) * (1.0 - relative_error(roundings + 4))
    return np.maximum(shrunk - TINY, 0.0)


def sum_error(magnitude: Any, terms: int) -> Any:
    """The most that a float sum of `terms` numbers or products is off.

    `magnitude` is the float sum of their absolute values.
    """
    return inflate(magnitude * relative_error(terms), terms + 1)


def norm_up(array: Any, axis: Any = None) -> Any:
    """At least the Euclidean norm. Scaling keeps the squares from overflow and underflow."""
    length, terms = _scaled_norm(array, axis)
    return inflate(length, terms + 5)


def norm_down(array: Any, axis: Any = None) -> Any:
    """At most the Euclidean norm."""
    length, terms = _scaled_norm(array, axis)
    return deflate(length, terms + 5)


def _scaled_norm(array: Any, axis: Any) -> tuple[Any, int]:
    top = np.abs(array).max(axis, keepdims=True, initial=0.0)
    scale = np.where((top > 0) & (top < np.inf), top, 1.0)
    length = np.sqrt(np.square(array / scale).sum(axis, keepdims=True)) * scale
    return length.squeeze(axis), np.size(array) // max(length.size, 1)
