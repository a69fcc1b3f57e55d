"""Each operation alone, so that no other's slack can hide a missing term of its error bound."""

from fractions import Fraction

import numpy as np
import pytest

from nacc.certify.floats.balls import COARSE, FINE

LABELS = ("ik", "jk", "ij")
OPERATIONS = {
    "add": (lambda a, x, y: a.add(x, y), np.add),
    "subtract": (lambda a, x, y: a.subtract(x, a.negate(y)), np.add),
    "multiply": (lambda a, x, y: a.multiply(x, y), np.multiply),
    "sum": (lambda a, x, y: a.sum(x, (2,)), lambda x, y: x.sum(2, keepdims=True)),
    "contract": (lambda a, x, y: a.contract(LABELS, 5, x, y), lambda x, y: x @ y[0].T),
    "largest": (lambda a, x, y: a.largest(x, (2,))[0], lambda x, y: x.max(2, keepdims=True)),
}
fractions = np.frompyfunc(Fraction, 1, 1)


@pytest.mark.parametrize("arithmetic", [COARSE, FINE], ids=["coarse", "fine"])
@pytest.mark.parametrize("name", OPERATIONS)
@pytest.mark.parametrize("blurs", [(0, 0), (0.5, 0), (0, 0.5), (0.5, 0.5)], ids=str)
@pytest.mark.parametrize("scale", [1.0, 1e-170])
def test_the_farthest_corner_stays_in_the_ball(arithmetic, name, blurs, scale):
    # Positive and nearly equal entries make every bound nearly sharp.
    middles = np.random.default_rng(0).uniform(1, 1.001, (2, 1, 12, 5)) * scale
    radii = [blur * scale for blur in blurs]
    rounded, exact = OPERATIONS[name]
    result = rounded(arithmetic, *map(arithmetic.ball, middles, radii, strict=True))
    true = exact(*(fractions(m) + Fraction(r) for m, r in zip(middles, radii, strict=True)))
    assert np.all(abs(true - fractions(result.middle)) <= fractions(result.radius))
    assert np.all(abs(result.middle) <= result.size)
    assert np.all(result.radius < (7 * scale if any(blurs) else 1e-14))
