"""exp, log and their kin on vectors, to a few units in the last place.

They use only IEEE operations, so that unlike a platform's own they give the same bits everywhere.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

from nacc.codegen.ir import DOUBLE, WORD, Value, Variable, float_bits

# Adding this rounds to a whole number, which then stands in the low bits.
_ROUNDER = 1.5 * 2.0**52
# Each constant as a sum of doubles, each the rounding error of those before.
_LOG_TWO = (math.log(2), 2.3190468138462996e-17)
_HALF_PI = (math.pi / 2, 6.123233995736766e-17, -1.4973849048591698e-33)
_LARGEST_REDUCED_ANGLE = 1e9


def at_least(value: Value, floor: Value | float) -> Value:
    """One instruction, which keeps a NaN in `value`."""
    floor = value.like(floor)
    return floor.where(floor > value, value)


def at_most(value: Value, ceiling: Value | float) -> Value:
    ceiling = value.like(ceiling)
    return ceiling.where(ceiling < value, value)


def _polynomial(z: Value, coefficients: Sequence[float]) -> Value:
    """The lowest coefficient comes first. Even and odd powers make two chains, which overlap."""
    square = z * z
    halves = []
    for chain in (coefficients[::2], coefficients[1::2]):
        total = z.like(chain[-1])
        for coefficient in chain[-2::-1]:
            total = total.intrinsic("fma", square, coefficient)
        halves.append(total)
    return halves[1].intrinsic("fma", z, halves[0])


def _reduce(z: Value, period: Sequence[float]) -> tuple[Value, Value]:
    """The nearest multiple of the period, with the rounder added, and what is left of z."""
    rounded = z.intrinsic("fma", 1 / period[0], _ROUNDER)
    multiple = rounded - _ROUNDER
    for piece in period:
        z = multiple.intrinsic("fma", -piece, z)
    return rounded, z


def _power_of_two(rounded: Value) -> Value:
    return ((rounded.reinterpret(WORD) + 1023) << 52).reinterpret(DOUBLE)


def _split_exp(z: Value) -> tuple[Value, Value]:
    """k, with the rounder added, and p, such that exp(z) = 2^k (1 + p)."""
    rounded, rest = _reduce(z, _LOG_TWO)
    tail = _polynomial(rest, [1 / math.factorial(power) for power in range(2, 14)])
    return rounded, (rest * rest).intrinsic("fma", tail, rest)


def exp(z: Value) -> Value:
    rounded, excess = _split_exp(at_most(at_least(z, -746.0), 710.0))
    # 2^k may be out of range where the result is not, so it is applied in two halves.
    half = (rounded - _ROUNDER).intrinsic("fma", 0.5, _ROUNDER)
    return (excess + 1.0) * _power_of_two(half) * _power_of_two(rounded - (half - _ROUNDER))


def tanh(z: Value) -> Value:
    rounded, excess = _split_exp(at_most(z.intrinsic("fabs"), 20.0) * 2.0)
    scale = _power_of_two(rounded)
    growth = scale.intrinsic("fma", excess, scale - 1.0)
    return (growth / (growth + 2.0)).intrinsic("copysign", z)


def sigmoid(z: Value) -> Value:
    decay = exp(-z.intrinsic("fabs"))
    return decay.where(z < 0.0, 1.0) / (decay + 1.0)


def log(z: Value) -> Value:
    subnormal = z < 2.0**-1022
    bits = (z * 2.0**54).where(subnormal, z).reinterpret(WORD)
    # z = 2^exponent (1 + excess), with 1 + excess between the root of 1/2 and the root of 2.
    lowest = float_bits(math.sqrt(0.5))
    bits = bits + (float_bits(1.0) - lowest)
    excess = ((bits & (2**52 - 1)) + lowest).reinterpret(DOUBLE) - 1.0
    biased = ((bits >> 52) | float_bits(2.0**52)).reinterpret(DOUBLE)
    exponent = biased - z.like(2.0**52 + 1023 + 54).where(subnormal, 2.0**52 + 1023)
    # log(1 + excess) = 2 atanh(ratio), and 2 ratio = excess - ratio excess.
    ratio = excess / (excess + 2.0)
    square = ratio * ratio
    tail = square * _polynomial(square, [2 / odd for odd in range(3, 25, 2)])
    small = exponent.intrinsic("fma", _LOG_TWO[1], ratio.intrinsic("fma", tail - excess, excess))
    result = exponent.intrinsic("fma", _LOG_TWO[0], small).where(z < math.inf, z)
    return result.where(z > 0.0, z.like(-math.inf).where(z.equals(0.0), math.nan))


def _wave(z: Value, name: str, quarter_turns: int) -> Value:
    function = z.function
    rounded, rest = _reduce(z, _HALF_PI)
    square = rest * rest
    signed = [(-1) ** (power // 2) / math.factorial(power) for power in range(18)]
    sine = (rest * square).intrinsic("fma", _polynomial(square, signed[3::2]), rest)
    cosine = square.intrinsic("fma", _polynomial(square, signed[2::2]), 1.0)
    quadrant = rounded.reinterpret(WORD) + quarter_turns
    unsigned = sine.where((quadrant & 1).equals(0), cosine)
    result = Variable(unsigned.where((quadrant & 2).equals(0), -unsigned))
    # Huge angles need hundreds of digits of pi, which the platform's library has.
    huge = z.intrinsic("fabs") > _LARGEST_REDUCED_ANGLE
    with function.when(huge.convert("bitcast", f"i{z.lanes}").compare("ne", 0)):
        exact = function.pack([function.call(DOUBLE, name, z.lane(at)) for at in range(z.lanes)])
        result.set(exact.where(huge, result.get()))
    return result.get()


def sin(z: Value) -> Value:
    return _wave(z, "sin", 0)


def cos(z: Value) -> Value:
    return _wave(z, "cos", 1)
