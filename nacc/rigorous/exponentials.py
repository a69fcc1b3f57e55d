"""Proven enclosures of exp and log, from which those of the other smooth gates are made."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from nacc.rigorous.intervals import Interval, add
from nacc.rigorous.rounding import LARGEST, TINY, UNIT, inflate, round_down

# Each polynomial here is within 60 UNIT, relatively. The rest pays for applying the bound.
ERROR = 64 * UNIT
# The first part has 32 bits, so its product with an exponent is exact. Their sum is within 2^-85.
_LOG_TWO_HIGH = float.fromhex("0x1.62e42fee00000p-1")
_LOG_TWO_LOW = float.fromhex("0x1.a39ef35793c76p-33")
_EXP_SERIES = [1 / math.factorial(power) for power in range(14)]
_LOG_SERIES = [2 / (2 * power + 1) for power in range(11)]


def horner(coefficients: Sequence[float], z: Any) -> Any:
    total = z * coefficients[-1]
    for coefficient in coefficients[-2:0:-1]:
        total += coefficient
        total *= z
    return total + coefficients[0]


def _near_exp(z: Any) -> Any:
    """exp(z) = 2^k exp(r) with |r| < 0.347, where the series' tail is below UNIT / 10.

    Horner's rule rounds 27 times, on terms whose magnitudes sum to at most 2.002 exp(r), and r is
    within UNIT / 2: in all, less than 57 UNIT.
    """
    z = np.clip(z, -750.0, 710.0)
    doublings = np.rint(z * (1 / _LOG_TWO_HIGH))
    rest = (z - doublings * _LOG_TWO_HIGH) - doublings * _LOG_TWO_LOW
    return np.ldexp(horner(_EXP_SERIES, rest), doublings.astype(np.int32))


def exp(z: Interval) -> Interval:
    lower = np.minimum(_near_exp(z.lower), LARGEST) * (1 - ERROR) - TINY
    return Interval(np.maximum(lower, 0.0), _near_exp(z.upper) * (1 + ERROR) + TINY)


def _near_log(z: Any) -> Any:
    """log(2^k m) = k log 2 + 2 artanh(s), with s = (m - 1) / (m + 1) and |s| < 0.172.

    The series has terms of one sign, and is within 26 UNIT. Its magnitude is at most 1.001 times
    the result's, and k log 2 at most 2.001 times: in all, less than 32 UNIT.
    """
    fraction, exponent = np.frexp(z)
    small = fraction < 0.7071
    fraction = np.where(small, 2 * fraction, fraction)
    ratio = (fraction - 1) / (fraction + 1)
    series = ratio * horner(_LOG_SERIES, ratio * ratio)
    value = (exponent - small) * (_LOG_TWO_HIGH + _LOG_TWO_LOW) + series
    return np.where(z <= 0, -np.inf, np.where(z == np.inf, np.inf, value))


def log(z: Interval) -> Interval:
    lower, upper = np.minimum(_near_log(z.lower), LARGEST), np.maximum(_near_log(z.upper), -LARGEST)
    return Interval(lower - np.abs(lower) * ERROR, upper + np.abs(upper) * ERROR)


def log1p(z: Interval) -> Interval:
    """Near 0, z - z^2 <= log(1 + z) <= z keeps the digits that 1 + z loses."""
    lower, upper = log(one_plus(z))
    near = np.where(np.abs(z.lower) < 0.5, round_down(z.lower - inflate(z.lower**2)), -np.inf)
    return Interval(np.maximum(lower, near), np.minimum(upper, z.upper))


def one_plus(z: Interval) -> Interval:
    return add(Interval(1.0, 1.0), z)
