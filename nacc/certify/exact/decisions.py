"""The last tier for a norm or a violation that float64 cannot tell from its tolerance."""

import math
from typing import Any

from flint import arb

from nacc.certify.budget import ExactBudget
from nacc.certify.exact.tape import ExactTape, exactly
from nacc.certify.floats.circuit import Subcircuit
from nacc.certify.geometry import Faces
from nacc.ir.node import Array
from nacc.rigorous.intervals import Interval


def float_ends(ball: Any) -> Interval:
    """The nearest floats on either side of an Arb ball, which are equal if it is a float."""
    if not ball.is_finite():
        return Interval(-math.inf, math.inf)
    with exactly():
        lower, upper = float(ball.lower()), float(ball.upper())
    while not (lower == -math.inf or ball >= lower):
        lower = math.nextafter(lower, -math.inf)
    while not (upper == math.inf or ball <= upper):
        upper = math.nextafter(upper, math.inf)
    return Interval(lower, upper)


def value_at(circuit: Subcircuit, point: Array, budget: ExactBudget) -> Interval:
    return float_ends(ExactTape(circuit, point, budget).value())


def residual_norm(
    circuit: Subcircuit, points: Array, weights: Array, faces: Faces, budget: ExactBudget
) -> Interval:
    """Divides by the weights' sum last, so that a norm which is a float comes out exactly."""
    sums: dict[int, Any] = {}
    zero = total = squares = arb(0)
    with exactly():
        for point, weight in zip(points[weights > 0], weights[weights > 0].tolist(), strict=True):
            total += weight
            for coordinate, slope in ExactTape(circuit, point, budget).gradient().items():
                sums[coordinate] = sums.get(coordinate, zero) + slope * weight
        for coordinate, component in sums.items():
            if faces.lower[coordinate]:
                component = zero if component >= 0 else component.min(zero)
            if faces.upper[coordinate]:
                component = zero if component <= 0 else component.max(zero)
            squares += component * component
        ends = (squares.lower().max(zero), squares.upper())
        lower, upper = (float_ends(end.sqrt() / total) for end in ends)
    return Interval(lower.lower, upper.upper)
