"""Proven enclosures of the smooth gates and their first two derivatives, over intervals.

A platform's exp, log and sin promise no error bound, so these use only the operations that IEEE 754
rounds correctly. Each covers the part of its interval that lies in the gate's domain: the caller
checks the domain.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from nacc.ops import gates
from nacc.ops.dispatch import Rules
from nacc.ops.gates import Gate
from nacc.rigorous import special
from nacc.rigorous.exponentials import ERROR, exp, horner, log, log1p, one_plus
from nacc.rigorous.intervals import Interval, add, multiply, negate, outward, reciprocal, square
from nacc.rigorous.rounding import UNIT, deflate, inflate, round_down, round_up

_ATAN_SERIES = [(-1) ** power / (2 * power + 1) for power in range(12)]
_ERF_SLOPE, _ERF_TERMS = 2 / math.sqrt(math.pi), 110
_SINE_SERIES = [(-1) ** power / math.factorial(2 * power + 1) for power in range(12)]


def enclose(gate: Gate, z: Interval, order: int = 0) -> Interval:
    """Holds a smooth gate of one operand over `z`, or its derivative of `order` 1 or 2."""
    return derivatives(gate, [z], order)[0]


def derivatives(gate: Gate, operands: Sequence[Interval], order: int) -> list[Interval]:
    """Holds the value, the gradient, or the Hessian row by row, for the `order` 0, 1 or 2."""
    ranges = (Interval(*(np.asarray(end, dtype=np.float64) for end in z)) for z in operands)
    with np.errstate(all="ignore"):
        found = _RULES[gate][order](*ranges)
    return [found] if isinstance(found, Interval) else found


def _sqrt(z: Interval) -> Interval:
    lower, upper = (np.sqrt(np.maximum(end, 0.0)) for end in z)
    return Interval(deflate(lower), inflate(upper))


def _inverse(z: Interval) -> Interval:
    """1 / z over the positive part of z."""
    lower, upper = (1.0 / np.where(end <= 0, 0.0, end) for end in reversed(z))
    return Interval(deflate(lower), inflate(upper))


def _scaled(z: Interval, factor: float) -> Interval:
    return outward(factor * z.lower, factor * z.upper)


def _sigmoid(z: Interval) -> Interval:
    lower, upper = _inverse(add(Interval(1.0, 1.0), exp(negate(z))))
    return Interval(lower, np.minimum(upper, 1.0))


def _sigmoid_slope(z: Interval) -> Interval:
    """d / (1 + d)^2, which rises with d = exp(-|z|)."""
    decays = (np.minimum(end, 1.0) for end in exp(Interval(-z.magnitude, -z.clearance)))
    lower, upper = (decay / ((1 + decay) * (1 + decay)) for decay in decays)
    return Interval(deflate(lower, 4), np.minimum(inflate(upper, 4), 0.25))


def _tanh(z: Interval) -> Interval:
    lower, upper = add(_scaled(_sigmoid(_scaled(z, 2.0)), 2.0), Interval(-1.0, -1.0))
    return Interval(
        np.maximum(lower, _under_tanh(z.lower)), np.minimum(upper, -_under_tanh(-z.upper))
    )


def _under_tanh(z: Any) -> Any:
    """z - z^3 / 3 <= tanh(z) <= z for z >= 0. This keeps the digits that 2 sigmoid - 1 loses."""
    small = np.minimum(z, 1.0)
    cubic = np.maximum(round_down(small - inflate(small * small * small / 3, 3)), 0.0)
    return np.where(z < 0, np.maximum(z, -1.0), cubic)


def _tanh_slope(z: Interval) -> Interval:
    lower, upper = _sigmoid_slope(_scaled(z, 2.0))
    return Interval(4 * lower, 4 * upper)


def _wave_at(z: Any, phase: float) -> Interval:
    """sin(z + phase pi) = +-sin(r), with r = z - (k - phase) pi and |r| < 1.58.

    r is within 2 UNIT |z - r| + UNIT |r|. Each term of the series meets at most 35 roundings, and
    their magnitudes sum to sinh|r| < 1.48 |r|: less than 53 UNIT |r|.
    """
    moderate = np.abs(z) < 2.0**40
    z = np.where(moderate, z, 0.0)
    half_turns = np.rint(z / math.pi + phase)
    shift = (half_turns - phase) * math.pi
    rest = z - shift
    value = (1 - 2 * (half_turns % 2)) * rest * horner(_SINE_SERIES, rest * rest)
    error = np.where(moderate, ERROR * np.abs(rest) + 4 * UNIT * np.abs(shift), 2.0)
    return outward(value - error, value + error)


def _wave(z: Interval, phase: float) -> Interval:
    ends = _wave_at(np.array(np.broadcast_arrays(*z)), phase)
    # Widening twice covers the division and the error of math.pi.
    turns = outward(*outward(z.lower / math.tau, z.upper / math.tau))

    def may_reach(turn: float) -> Any:
        return np.floor(round_up(turns.upper - turn)) >= round_down(turns.lower - turn)

    lower = np.where(may_reach(0.75 - phase / 2), -1.0, np.minimum(*ends.lower))
    upper = np.where(may_reach(0.25 - phase / 2), 1.0, np.maximum(*ends.upper))
    return Interval(np.maximum(lower, -1.0), np.minimum(upper, 1.0))


def _sin(z: Interval) -> Interval:
    return _wave(z, 0.0)


def _cos(z: Interval) -> Interval:
    return _wave(z, 0.5)


def _gaussian(z: Interval) -> Interval:
    """The slope of erf. Its constant is within two roundings."""
    lower, upper = exp(negate(square(z)))
    return Interval(deflate(_ERF_SLOPE * lower, 3), inflate(_ERF_SLOPE * upper, 3))


def _erf_at(z: Any) -> Interval:
    """erf(z) = erf'(z) z (1 + 2 z^2 / 3 (1 + 2 z^2 / 5 (1 + ...))), for |z| up to 6.

    The terms are positive, each meets 4 roundings a level, and those left out are below UNIT of
    the sum. Beyond 6, erf is within 3e-17 of 1.
    """
    size, total = np.minimum(np.abs(z), 6.0), 1.0
    for odd in range(2 * _ERF_TERMS + 1, 1, -2):
        total = 1 + total * (2 * size * size) / odd
    slope, roundings = _gaussian(Interval(size, size)), 4 * _ERF_TERMS + 3
    lower = deflate(slope.lower * size * total, roundings)
    upper = np.minimum(inflate(slope.upper * size * total, roundings), 1.0)
    return Interval(np.where(z < 0, -upper, lower), np.where(z < 0, -lower, upper))


def _angle_at(y: Any, x: Any) -> Interval:
    """atan(t) = 2 atan(t / (1 + sqrt(1 + t^2))), twice over, leaves a tangent under 0.2.

    That tangent meets 9 roundings, the series 26 more, and the reflections 4: under 64 UNIT.
    """
    rise, run = np.abs(y), np.abs(x)
    tangent = np.where(rise == run, 1.0, np.minimum(rise, run) / np.maximum(rise, run))
    for _ in range(2):
        tangent = tangent / (1 + np.sqrt(1 + tangent * tangent))
    angle = 4 * tangent * horner(_ATAN_SERIES, tangent * tangent)
    angle = np.where(rise > run, math.pi / 2 - angle, angle)
    angle = np.where(x < 0, math.pi - angle, angle)
    value = np.where(y < 0, -angle, angle)
    return outward(value - ERROR * angle, value + ERROR * angle)


def _off_the_cut(y: Interval, x: Interval, ranges: list[Interval], bound: float) -> list[Interval]:
    """No slope holds across the jump of atan2."""
    assert gates.ATAN2.domain
    is_clear = gates.ATAN2.domain(y, x)
    return [
        Interval(np.where(is_clear, a, -bound), np.where(is_clear, b, bound)) for a, b in ranges
    ]


def _angle(y: Interval, x: Interval) -> list[Interval]:
    """A box that misses the origin and the cut has its extreme angles at corners."""
    corners = np.array([_angle_at(rise, run) for rise in y for run in x])
    ends = Interval(corners[:, 0].min(0), corners[:, 1].max(0))
    return _off_the_cut(y, x, [ends], round_up(math.pi))


def _angle_slopes(y: Interval, x: Interval) -> list[Interval]:
    inverse = _inverse(add(square(y), square(x)))
    return _off_the_cut(y, x, [multiply(x, inverse), negate(multiply(y, inverse))], np.inf)


def _angle_bends(y: Interval, x: Interval) -> list[Interval]:
    by_y, by_x = _angle_slopes(y, x)
    twice, mixed = _scaled(multiply(by_y, by_x), 2.0), add(square(by_x), negate(square(by_y)))
    return [twice, mixed, mixed, negate(twice)]


def _quotient_bends(top: Interval, bottom: Interval) -> list[Interval]:
    inverse = reciprocal(bottom)
    mixed, twice = negate(square(inverse)), _scaled(multiply(top, inverse), 2.0)
    return [Interval(0.0, 0.0), mixed, mixed, multiply(twice, square(inverse))]


def _expm1(z: Interval) -> Interval:
    """Near 0, z <= exp(z) - 1 <= z + z^2 keeps the digits that the subtraction loses."""
    lower, upper = add(exp(z), Interval(-1.0, -1.0))
    near = np.where(np.abs(z.upper) < 0.5, round_up(z.upper + inflate(z.upper**2)), np.inf)
    return Interval(np.maximum(np.maximum(lower, z.lower), -1.0), np.minimum(upper, near))


def _asinh_at(z: Any) -> Interval:
    """log1p(a + a^2 / (1 + sqrt(1 + a^2))), in 6 roundings, or for a huge a nearly log(2 a)."""
    size = np.abs(z)
    is_huge = size > 1e17
    growth = size + size * size / (1 + np.sqrt(1 + size * size))
    near = log1p(Interval(deflate(growth, 7), inflate(growth, 7)))
    far = add(log(Interval(size, size)), Interval(0.693147180559945, 0.693147180559946))
    lower, upper = (np.where(is_huge, *ends) for ends in zip(far, near, strict=True))
    return Interval(np.where(z < 0, -upper, lower), np.where(z < 0, -lower, upper))


def _asinh_slope(z: Interval) -> Interval:
    return _inverse(_sqrt(one_plus(square(z))))


def _power(z: Interval, p: Interval, lowered: float = 0.0) -> Interval:
    """z^(p - lowered)."""
    return exp(multiply(add(p, Interval(-lowered, -lowered)) if lowered else p, log(z)))


def _power_slopes(z: Interval, p: Interval) -> list[Interval]:
    """z^p log z is v log v / p at v = z^p, which is bounded near 0, though log z is not."""
    value = _power(z, p)
    lower, upper = multiply(value, log(z))
    # v log v falls from 0 until v = 1 / e, where it is least.
    top = Interval(value.upper, value.upper)
    dip = np.where(value.upper < 0.36, multiply(top, log(top)).lower, -0.37)
    floor = np.where(p.lower > 0, round_down(dip / p.lower), -np.inf)
    return [multiply(p, _power(z, p, 1.0)), Interval(np.maximum(lower, floor), upper)]


def _power_bends(z: Interval, p: Interval) -> list[Interval]:
    mixed = multiply(_power(z, p, 1.0), one_plus(multiply(p, log(z))))
    by_base = multiply(multiply(p, add(p, Interval(-1.0, -1.0))), _power(z, p, 2.0))
    return [by_base, mixed, mixed, multiply(_power(z, p), square(log(z)))]


# The value, the first derivatives and the second.
_RULES: Rules[tuple[Callable[..., Interval | list[Interval]], ...]] = Rules(
    {
        gates.DIVIDE: (
            lambda a, b: multiply(a, reciprocal(b)),
            lambda a, b: [reciprocal(b), negate(multiply(a, square(reciprocal(b))))],
            _quotient_bends,
        ),
        gates.LOG1P: (
            log1p,
            lambda z: _inverse(one_plus(z)),
            lambda z: negate(square(_inverse(one_plus(z)))),
        ),
        gates.ERF: (
            lambda z: Interval(_erf_at(z.lower).lower, _erf_at(z.upper).upper),
            _gaussian,
            lambda z: multiply(_scaled(z, -2.0), _gaussian(z)),
        ),
        gates.ATAN2: (_angle, _angle_slopes, _angle_bends),
        gates.POWER: (_power, _power_slopes, _power_bends),
        gates.EXPM1: (_expm1, exp, exp),
        gates.ASINH: (
            lambda z: Interval(_asinh_at(z.lower).lower, _asinh_at(z.upper).upper),
            _asinh_slope,
            lambda z: negate(multiply(multiply(z, _asinh_slope(z)), square(_asinh_slope(z)))),
        ),
        gates.GAMMALN: special.GAMMALN,
        gates.LOG_NDTR: special.LOG_NDTR,
        gates.EXP: (exp, exp, exp),
        gates.LOG: (log, _inverse, lambda z: negate(multiply(_inverse(z), _inverse(z)))),
        gates.SQRT: (
            _sqrt,
            lambda z: _scaled(_inverse(_sqrt(z)), 0.5),
            lambda z: negate(_scaled(multiply(_inverse(z), _inverse(_sqrt(z))), 0.25)),
        ),
        gates.SIGMOID: (
            _sigmoid,
            _sigmoid_slope,
            lambda z: negate(multiply(_sigmoid_slope(z), _tanh(_scaled(z, 0.5)))),
        ),
        gates.TANH: (
            _tanh,
            _tanh_slope,
            lambda z: negate(_scaled(multiply(_tanh_slope(z), _tanh(z)), 2.0)),
        ),
        gates.SIN: (_sin, _cos, lambda z: negate(_sin(z))),
        gates.COS: (_cos, lambda z: negate(_sin(z)), lambda z: negate(_cos(z))),
    }
)
