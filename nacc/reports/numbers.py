"""Numbers as text that stays true: bounds round outward, and attained values inward."""

import math
from decimal import ROUND_CEILING, ROUND_FLOOR, ROUND_HALF_EVEN, Context, Decimal

DIGITS = 4
_ALL_DIGITS = 17


def at_least(value: float, digits: int = DIGITS) -> str:
    """Text for a number that is `value` or more: use it for an upper bound."""
    return _text(value, digits, ROUND_CEILING)


def at_most(value: float, digits: int = DIGITS) -> str:
    """Text for a number that is `value` or less: a lower bound, or a slope that was attained."""
    return _text(value, digits, ROUND_FLOOR)


def nearest(value: float, digits: int = DIGITS) -> str:
    """Text for a number that bounds nothing, such as a setting or an objective's value."""
    return _text(value, digits, ROUND_HALF_EVEN)


def outward(lower: float, upper: float) -> str:
    """An interval that holds [lower, upper]."""
    digits = _digits_for(lower, upper)
    return f"[{at_most(lower, digits)}, {at_least(upper, digits)}]"


def inward(lower: float, upper: float) -> str:
    """An interval inside [lower, upper]. A single value has none, and is marked as rounded."""
    if lower == upper:
        return f"about {nearest(lower, 2 * DIGITS)}"
    digits = _digits_for(lower, upper)
    return f"[{at_least(lower, digits)}, {at_most(upper, digits)}]"


def _digits_for(lower: float, upper: float) -> int:
    """Enough to show the leading digits of a narrow interval's width."""
    if not 0 < upper - lower < math.inf:
        return DIGITS
    shared = math.floor(math.log10(max(abs(lower), abs(upper)) / (upper - lower)))
    return min(DIGITS + max(0, shared - 1), _ALL_DIGITS + 1)


def _text(value: float, digits: int, rounding: str) -> str:
    if not math.isfinite(value):
        return str(float(value))
    context = Context(prec=digits, rounding=rounding)
    rounded = context.normalize(Decimal(float(value) or 0))
    return f"{rounded:f}" if -4 <= rounded.adjusted() < max(digits, 6) else f"{rounded:e}"
