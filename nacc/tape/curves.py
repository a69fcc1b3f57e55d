"""The smooth operations of a tape. Operands come as an array with one row for each element."""

from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np

from nacc.ir.node import Array
from nacc.ops import gates
from nacc.ops.gates import Gate
from nacc.rigorous import elementary
from nacc.rigorous.intervals import Interval, add, multiply, negate, point, reciprocal
from nacc.rigorous.rounding import deflate, inflate

# Forms whose convexity no sign of their parts would show. They exist on tapes only.
# The entropy is z log(z + shift), for a shift of 0 or more.
ENTROPY = Gate(
    "entropy", 2, "smooth", lambda z, shift: z * np.log(z + shift), domain=lambda z, _: z.lower > 0
)
HUBER = Gate("huber", 2, "smooth", lambda r, k: (m := np.minimum(abs(r), k)) * (abs(r) - m / 2))
RECIPROCAL = Gate(
    "reciprocal", 1, "smooth", np.reciprocal, domain=lambda z: (z.lower > 0) | (z.upper < 0)
)
# Affine in z, by a number that no float holds. c is fixed and above 0.
TIMES_ROOT = Gate("times root", 2, "smooth", lambda z, c: z * np.sqrt(c))
OVER = Gate("over", 2, "smooth", np.divide)
PLUS_LOG = Gate("plus log", 2, "smooth", lambda z, c: z + np.log(c))
# The sign of the second derivative, which an enclosure loses where that tends to 0.
_BENDS = {
    **dict.fromkeys(("exp", "expm1", "entropy", "power", "huber"), 1),
    **dict.fromkeys(("times root", "over", "plus log"), 1),
    **dict.fromkeys(("log", "log1p", "sqrt", "log_ndtr"), -1),
}


@dataclass(frozen=True)
class Curve:
    """`fixed` are the operands that do not vary, whose derivatives count as 0."""

    gate: Gate
    fixed: tuple[bool, ...]

    @property
    def name(self) -> str:
        return self.gate.name

    def value(self, operands: Array) -> Any:
        assert self.gate.evaluate
        return self.gate.evaluate(*operands.T)

    def enclose(self, operands: Interval, order: int) -> Interval:
        """The value, the gradient, or the Hessian row by row, as the columns of an array."""
        found = self._enclosures(_columns(operands), order)
        ends = np.empty((2, len(operands.lower), len(found)))
        for at, each in enumerate(found):
            ends[0, :, at], ends[1, :, at] = each
        if order == 1 and self.gate is gates.POWER:  # Rounding outward would hide that it rises.
            is_rising = (operands.lower >= 0).all(1)
            ends[0, is_rising, 0] = np.fmax(ends[0, is_rising, 0], 0.0)
        if order and any(self.fixed):
            is_fixed = np.logical_or.outer(self.fixed, self.fixed) if order == 2 else self.fixed
            ends[:, :, np.ravel(is_fixed)] = 0.0
        return Interval(np.fmax(ends[0], -np.inf), np.fmin(ends[1], np.inf))

    def derivative(self, operands: Array, order: int) -> Any:
        lower, upper = self.enclose(point(operands), order)
        return lower / 2 + upper / 2

    def is_defined(self, operands: Interval) -> Any:
        """Whether it is defined throughout the ranges."""
        return self.gate.domain(*_columns(operands)) if self.gate.domain else np.True_

    def bends(self, operands: Interval) -> Any:
        """1 where it is convex on the part of a range in its domain, -1 where concave, else 0."""
        if self.gate is gates.POWER and self.fixed == (False, True):
            least, most = operands.lower[:, 1], operands.upper[:, 1]
            bends = 1 * ((least >= 1) | (most <= 0)) - ((least > 0) & (most < 1))
            # A whole exponent from data may be defined at a negative base too.
            return bends * ((operands.lower[:, 0] >= 0) | (least == most) & (least % 1 != 0))
        if self.fixed.count(False) > 1:
            return np.zeros(len(operands.lower))
        if self.gate.arity > 1 or self.name in _BENDS:
            return np.full(len(operands.lower), _BENDS.get(self.name, 0))
        lower, upper = operands if self.gate is RECIPROCAL else self.enclose(operands, 2)
        return np.where(lower >= 0, 1, np.where(upper <= 0, -1, 0))[:, 0]

    def _enclosures(self, operands: list[Interval], order: int) -> list[Interval]:
        z = operands[0]
        if self.gate is RECIPROCAL:
            return elementary.derivatives(gates.DIVIDE, [point(1.0), z], order)[-1:]
        if self.gate is ENTROPY:
            return [_entropy(z, operands[1], order)] * 2**order
        if self.gate is HUBER:
            return [_huber(z, operands[1], order)] * 2**order
        if self.gate in (TIMES_ROOT, OVER, PLUS_LOG):
            return [_affine(self.gate, z, operands[1], order)] * 2**order
        return elementary.derivatives(self.gate, operands, order)


@dataclass(frozen=True)
class Monomial(Curve):
    """An odd whole power, which is convex where its base is not negative."""

    degree: int

    def bends(self, operands: Interval) -> Any:
        return np.where(operands.lower >= 0, 1, np.where(operands.upper <= 0, -1, 0))[:, 0]

    def _enclosures(self, operands: list[Interval], order: int) -> list[Interval]:
        z, degree = operands[0], self.degree - order
        ends = z if degree % 2 else (z.clearance, z.magnitude)
        lower, upper = (_power(end, degree) for end in ends)
        factor = float(np.prod(range(degree + 1, self.degree + 1)))
        least, most = multiply(point(factor), Interval(lower.lower, upper.upper))
        return [Interval(np.where(ends[0] >= 0, np.maximum(least, 0.0), least), most)]


def _entropy(z: Interval, shift: Interval, order: int) -> Interval:
    """With q = shift / (z + shift), the derivatives are log + 1 - q and (1 + q) / (z + shift)."""
    total = add(z, shift)
    total = Interval(np.maximum(total.lower, shift.lower), total.upper)
    log, inverse = elementary.enclose(gates.LOG, total), reciprocal(total)
    share = Interval(0.0, np.fmin(multiply(shift, inverse).upper, 1.0))
    if order == 2:
        return multiply(add(point(1.0), share), inverse)
    return add(add(log, point(1.0)), negate(share)) if order else multiply(z, log)


def _huber(r: Interval, k: Interval, order: int) -> Interval:
    """Its slope has corners, where the second derivative may be anything from 0 to 1."""
    if order == 2:
        return Interval(1.0 * (r.magnitude <= k.lower), 1.0 * (r.clearance < k.upper))
    if order == 1:
        least = np.maximum(np.minimum(r.lower, k.lower), -k.upper)
        return Interval(least, np.minimum(np.maximum(r.upper, -k.lower), k.upper))
    lower, upper = map(HUBER.evaluate, (r.clearance, r.magnitude), k, strict=True)  # type: ignore[arg-type]
    return Interval(deflate(lower, 4), inflate(upper, 4))


def _affine(gate: Gate, z: Interval, c: Interval, order: int) -> Interval:
    if order == 2:
        return point(0.0)
    if gate is PLUS_LOG:
        return point(1.0) if order else add(z, elementary.enclose(gates.LOG, c))
    factor = reciprocal(c) if gate is OVER else elementary.enclose(gates.SQRT, c)
    lower, upper = multiply(z, factor)
    return factor if order else Interval(np.where(z.lower >= 0, np.fmax(lower, 0.0), lower), upper)


def _power(z: Array, degree: int) -> Interval:
    size = np.abs(z)
    for _ in range(degree - 1):
        size = size * np.abs(z)
    low, high = deflate(size, degree), inflate(size, degree)
    return Interval(np.where(z < 0, -high, low), np.where(z < 0, -low, high))


@dataclass(frozen=True, eq=False)
class _OddPower(Gate):
    degree: int = 1


@cache
def odd_power(degree: int) -> Gate:
    return _OddPower(f"power {degree}", 1, "smooth", lambda z: z**degree, degree=degree)


def curve(gate: Gate, fixed: tuple[bool, ...]) -> Curve:
    return Monomial(gate, fixed, gate.degree) if isinstance(gate, _OddPower) else Curve(gate, fixed)


def _columns(operands: Interval) -> list[Interval]:
    return list(map(Interval, operands.lower.T, operands.upper.T, strict=True))
