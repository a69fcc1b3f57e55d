"""Sums and products of nonnegative bounds, never rounded down.

A magnitude is an array, or one Python float that stands for every element. Floats and small arrays
are rounded up only where the operation was inexact, so that hand-checkable answers come out whole.
Large arrays are scaled by the worst rounding error, which is much quicker. inf stands for a finite
number of unknown size, so 0 times it is 0. NumPy's warnings are the caller's to mute.
"""

import math
from typing import Any

import numpy as np

from nacc.ir.arrays import pair_off, product_axes
from nacc.ir.node import Array, Contract, Shape
from nacc.rigorous import linear
from nacc.rigorous.rounding import TINY, UNIT, relative_error

type Magnitude = Any

_SMALL = 4096
# Below this, underflow can spoil both the test for exactness and a relative error bound.
_SAFE = 2.0**-900


def repeated(value: Magnitude, shape: Shape) -> Array:
    return np.broadcast_to(value, shape) if isinstance(value, float) else value


def largest(value: Magnitude) -> float:
    return value if isinstance(value, float) else float(value.max(initial=0.0))


def add(left: Magnitude, right: Magnitude) -> Magnitude:
    if isinstance(left, float) and left == 0:
        return right
    if isinstance(right, float) and right == 0:
        return left
    total = left + right
    if isinstance(total, float) or total.size <= _SMALL:
        # Taking away the larger operand is exact, and shows whether the sum fell short.
        return _raised(total, (total - left < right) | (total - right < left))
    total *= 1 + 2 * UNIT
    return total


def multiply(left: Magnitude, right: Magnitude) -> Magnitude:
    if isinstance(left, float) and left in (0, 1):
        return right if left else 0.0
    if isinstance(right, float) and right in (0, 1):
        return left if right else 0.0
    product = left * right
    if isinstance(product, float):
        return _raised(product, _may_fall_short(left, right, product))
    if product.size <= _SMALL:
        product = _raised(product, _may_fall_short(left, right, product))
    elif product.min() >= _SAFE:
        product *= 1 + 2 * UNIT
        return product
    else:
        product = product * (1 + 2 * UNIT) + TINY
    return np.where((left == 0) | (right == 0), 0.0, product)


def root(value: Magnitude) -> Magnitude:
    result = np.sqrt(value)
    return _raised(result, (value > 0) & (result * result <= value))


def total(value: Magnitude, shape: Shape, axes: Shape) -> Magnitude:
    """The sum over `axes` of a magnitude of `shape`."""
    count = math.prod(shape[axis] for axis in axes)
    if isinstance(value, float):
        return multiply(value, float(count))
    if value.size <= _SMALL:
        return pair_off(value, axes, add)
    return value.sum(axes) * (1 + relative_error(count + 4))


def contract(node: Contract, left: Magnitude, right: Magnitude) -> Magnitude:
    if any(isinstance(factor, float) and factor == 0 for factor in (left, right)):
        return 0.0
    count = linear.summed_terms(node)
    if isinstance(left, float) and isinstance(right, float):
        return multiply(multiply(left, right), float(count))
    factors = [repeated(left, node.operands[0].shape), repeated(right, node.operands[1].shape)]
    if node.size * count <= _SMALL:
        labels, summed = product_axes(node)
        every = [node.lengths[label] for label in labels]
        aligned = (
            np.einsum(f"{own},{labels}->{labels}", factor, np.ones(every))
            for own, factor in zip(node.labels, factors, strict=False)
        )
        return total(multiply(*aligned), tuple(every), summed)
    result = linear.contract(node.labels, *factors)
    if not result.min() >= _SAFE:
        result = _contract_extremes(node, *factors)
    return result * (1 + relative_error(count + 4))


def _contract_extremes(node: Contract, left: Array, right: Array) -> Array:
    """Allows for products that underflow, and for 0 times inf."""

    def meet(first: Any, second: Any) -> Any:
        return linear.contract(node.labels, first.astype(np.float32), second.astype(np.float32)) > 0

    endless = [np.isinf(left), np.isinf(right)]
    finite = np.where(endless[0], 0.0, left), np.where(endless[1], 0.0, right)
    result: Array = linear.contract(node.labels, *finite) + TINY * meet(left > 0, right > 0)
    if endless[0].any() or endless[1].any():
        return np.where(meet(endless[0], right > 0) | meet(left > 0, endless[1]), np.inf, result)
    return result


def _raised(value: Magnitude, where: Any) -> Magnitude:
    if isinstance(value, float):
        return math.nextafter(value, math.inf) if where else float(value)
    return np.where(where, np.nextafter(value, np.inf), value)


def _may_fall_short(left: Magnitude, right: Magnitude, product: Magnitude) -> Any:
    """Dekker's exact rounding error of a product. It is NaN where a part overflows."""
    (a, a_rest), (b, b_rest) = _halves(left), _halves(right)
    error = ((a * b - product) + a * b_rest + a_rest * b) + a_rest * b_rest
    return (error > 0) | (error != error) | (product < _SAFE)


def _halves(value: Magnitude) -> tuple[Magnitude, Magnitude]:
    scaled = value * (2.0**27 + 1)
    high = scaled - (scaled - value)
    return high, value - high
