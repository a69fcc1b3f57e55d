"""Proven enclosures of log-gamma and of the log of the normal distribution, with two derivatives.

All but log-gamma itself are monotonic, so their ends decide. For the second derivative of
log Phi, that is the convexity of the inverse Mills ratio (Sampford, 1953).
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from nacc.rigorous.exponentials import exp, horner, log, log1p
from nacc.rigorous.intervals import Interval, add, multiply, negate, point, reciprocal, square
from nacc.rigorous.rounding import LARGEST, deflate, inflate

# The place of the least value of log-gamma lies between these, and that value above the third.
_VALLEY, _FLOOR = (1.46163214496836, 1.46163214496837), -0.12148629053585
# Stirling's series are used from 8. Their remainders are less than the first term that is left
# out, which is under 9 roundings of the sum. With the arithmetic, that is fewer than 64.
_BERNOULLI = (1 / 6, -1 / 30, 1 / 42, -1 / 30, 5 / 66, -691 / 2730, 7 / 6, -3617 / 510, 43867 / 798)
_STIRLING, _ROUNDINGS = 8, 64
_LOG_ROOT_TAU = Interval(0.918938533204672, 0.918938533204673)
_ROOT_HALF_PI = Interval(1.2533141373155, 1.2533141373155005)
_FRACTION_LEVELS, _SERIES_LEVELS = 90, 26


def _around(value: Any, roundings: int) -> Interval:
    return Interval(deflate(value, roundings), inflate(value, roundings))


def _either(condition: Any, chosen: Interval, otherwise: Interval) -> Interval:
    return Interval(*(np.where(condition, *ends) for ends in zip(chosen, otherwise, strict=True)))


def _minus(left: Interval, right: Interval) -> Interval:
    return add(left, negate(right))


def _raised(z: Any) -> tuple[Any, list[Any], Any]:
    """z raised into the range of Stirling's series, the numbers stepped over, and where it was."""
    z = np.clip(z, 0.0, LARGEST)
    is_small = z < _STIRLING
    return np.where(is_small, z + _STIRLING, z), [z + step for step in range(_STIRLING)], is_small


def _gammaln_at(z: Any) -> Interval:
    raised, steps, is_small = _raised(z)
    terms = [number / ((2 * k + 2) * (2 * k + 1)) for k, number in enumerate(_BERNOULLI)]
    series = _around(horner(terms, (1 / raised) ** 2) / raised, _ROUNDINGS)
    top = _around(raised, 1)
    leading = multiply(add(top, point(-0.5)), add(log(top), point(-1.0)))
    value = add(leading, add(series, add(_LOG_ROOT_TAU, point(-0.5))))
    # The first factor may be so small that a product with it would lose digits.
    skipped = add(log(point(steps[0])), log(_around(math.prod(steps[1:]), 2 * _STIRLING)))
    return _either(is_small, _minus(value, skipped), value)


def _digamma_at(z: Any) -> Interval:
    raised, steps, is_small = _raised(z)
    terms = [number / (2 * k + 2) for k, number in enumerate(_BERNOULLI)]
    series = (0.5 + horner(terms, (1 / raised) ** 2) / raised) / raised
    skipped = np.where(is_small, sum(1 / step for step in steps), 0.0)
    return _minus(log(_around(raised, 1)), _around(series + skipped, _ROUNDINGS))


def _trigamma_at(z: Any) -> Interval:
    raised, steps, is_small = _raised(z)
    series = (1 + (0.5 + horner(_BERNOULLI, (1 / raised) ** 2) / raised) / raised) / raised
    skipped = np.where(is_small, sum((1 / step) ** 2 for step in steps), 0.0)
    return _around(series + skipped, _ROUNDINGS)


def _gammaln(z: Interval) -> Interval:
    lower, upper = _at_ends(_gammaln_at, z)
    least = np.where(z.upper < _VALLEY[0], lower[1], np.where(z.lower > _VALLEY[1], lower[0], -1))
    return Interval(np.maximum(least, _FLOOR), upper.max(0))


def _tail(z: Any) -> tuple[Interval, Interval, Interval]:
    """With a = |z|: the log of the density, h = density / (1 - Phi(a)), and h - a.

    From 2 on, h - a is 1 / (a + 2 / (a + 3 / ...)), which lies between any two neighbouring
    truncations, and meets 2 roundings a level. Below, 1 / h is sqrt(pi / 2) exp(a^2 / 2) less
    a (1 + a^2 / 3 (1 + a^2 / 5 ...)), which meets 4 a level and leaves out less than one.
    """
    size = np.minimum(np.abs(z), LARGEST)
    half_square = multiply(square(point(z)), point(0.5))
    far, near = np.maximum(size, 2.0), np.minimum(size, 2.0)
    cuts, total = np.stack([np.zeros_like(far), np.full_like(far, np.inf)]), 1.0
    for level in range(_FRACTION_LEVELS, 0, -1):
        cuts = level / (far + cuts)
    roundings = 2 * _FRACTION_LEVELS
    excess = Interval(deflate(cuts.min(0), roundings), inflate(cuts.max(0), roundings))
    for odd in range(2 * _SERIES_LEVELS + 1, 1, -2):
        total = 1 + total * (near * near) / odd
    series = _around(near * total, 4 * _SERIES_LEVELS + 2)
    ratio = reciprocal(_minus(multiply(_ROOT_HALF_PI, exp(half_square)), series))
    return (
        negate(add(half_square, _LOG_ROOT_TAU)),
        _either(size < 2, ratio, add(point(np.abs(z)), excess)),
        _either(size < 2, _minus(ratio, point(size)), excess),
    )


def _log_ndtr_at(z: Any) -> Interval:
    log_density, ratio, _ = _tail(z)
    beyond = _minus(log_density, log(ratio))
    return _either(z < 0, beyond, log1p(negate(exp(beyond))))


def _hazards(z: Any) -> tuple[Interval, Interval]:
    """The slope h of log Phi, and z + h."""
    log_density, ratio, excess = _tail(z)
    density = exp(log_density)
    high = multiply(density, reciprocal(_minus(point(1.0), multiply(density, reciprocal(ratio)))))
    return _either(z < 0, ratio, high), _either(z < 0, excess, add(point(z), high))


def _at_ends(function: Callable[[Any], Interval], z: Interval) -> Interval:
    """A NaN, which only an infinite end can give, becomes an infinite bound."""
    lower, upper = function(np.stack(np.broadcast_arrays(*z)))
    return Interval(np.fmax(lower, -np.inf), np.fmin(upper, np.inf))


def _monotonic(
    function: Callable[[Any], Interval], least: float, most: float, *, rises: bool
) -> Callable[[Interval], Interval]:
    def enclosure(z: Interval) -> Interval:
        lower, upper = _at_ends(function, z)
        first, last = (0, 1) if rises else (1, 0)
        # The functions above stop at the largest float, so an infinite end takes the limit.
        low = np.where(np.isinf(z[first]), least, np.maximum(lower[first], least))
        return Interval(low, np.where(np.isinf(z[last]), most, np.minimum(upper[last], most)))

    return enclosure


GAMMALN = (
    _gammaln,
    _monotonic(_digamma_at, -math.inf, math.inf, rises=True),
    _monotonic(_trigamma_at, 0.0, math.inf, rises=False),
)
LOG_NDTR = (
    _monotonic(_log_ndtr_at, -math.inf, 0.0, rises=True),
    _monotonic(lambda z: _hazards(z)[0], 0.0, math.inf, rises=False),
    _monotonic(lambda z: negate(multiply(*_hazards(z))), -1.0, 0.0, rises=True),
)
