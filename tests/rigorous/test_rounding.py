import itertools
import operator
from fractions import Fraction

import numpy as np
import pytest

from nacc.rigorous import intervals, rounding
from nacc.rigorous.intervals import Interval

SIZES = [0.0, 5e-324, 3e-310, 2.0**-1000, 1e-170, 0.1, 1 - 2.0**-53, 1.0, 3.0, 1e170, 1.7e308]
NUMBERS = SIZES + [-size for size in SIZES]


@pytest.fixture(autouse=True)
def _quiet():
    with np.errstate(all="ignore"):
        yield


@pytest.mark.parametrize("operation", [operator.add, operator.mul, operator.truediv])
def test_outward_rounding_holds_through_underflow_and_overflow(operation):
    for left, right in itertools.product(NUMBERS, filter(None, NUMBERS)):
        lower, upper = intervals.outward(*[operation(np.float64(left), right)] * 2)
        assert float(lower) <= operation(Fraction(left), Fraction(right)) <= float(upper)


@pytest.mark.parametrize("scale", [1e-165, 1e-20, 1.0, 1e150])
def test_dot_products_lie_within_their_error_bound(scale):
    left, right = np.random.default_rng(0).normal(size=(2, 300)) * scale
    exact = [Fraction(a) * Fraction(b) for a, b in zip(left, right, strict=True)]
    magnitude = float(np.abs(left) @ np.abs(right))
    assert abs(Fraction(left @ right) - sum(exact)) <= rounding.sum_error(magnitude, 300)
    lower, upper = float(rounding.deflate(magnitude, 300)), rounding.inflate(magnitude, 300)
    assert lower <= sum(map(abs, exact)) <= upper


@pytest.mark.parametrize("scale", [1e-200, 1.0, 1e200])
def test_norms_are_tight_where_squares_leave_the_range(scale):
    rows = np.random.default_rng(1).normal(size=(20, 9)) * scale
    ends = zip(rows, rounding.norm_down(rows, 1), rounding.norm_up(rows, 1), strict=True)
    for row, lower, upper in ends:
        assert Fraction(lower) ** 2 <= sum(Fraction(z) ** 2 for z in row) <= Fraction(upper) ** 2
        assert upper <= lower * (1 + 1e-14)


def test_infinite_ends_stand_for_finite_numbers():
    product = intervals.multiply(Interval(0.0, 2.0), Interval(1.0, np.inf))
    assert -1e-300 < product.lower <= 0
    assert product.upper == np.inf
    assert intervals.reciprocal(Interval(-1.0, 0.0)) == (-np.inf, np.inf)
