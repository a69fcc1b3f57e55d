"""The instructions for each gate. A NaN in any operand of a written gate reaches its result."""

import operator
from collections.abc import Callable

from nacc.backend.llvm import elementary
from nacc.backend.llvm.builder import Value
from nacc.backend.llvm.elementary import at_least, at_most
from nacc.ops import gates
from nacc.ops.dispatch import Rules


def maximum(left: Value, right: Value) -> Value:
    return right.where(right.compare("uno", right), at_least(left, right))


def _minimum(left: Value, right: Value) -> Value:
    return right.where(right.compare("uno", right), at_most(left, right))


def _indicator(condition: Value, model: Value, number: float = 1.0) -> Value:
    return model.like(number).where(condition, 0.0)


def _soft_step(z: Value, curvature: Value) -> Value:
    return at_most(at_least(z.intrinsic("fma", curvature, 0.5), 0.0), 1.0)


def _soft_relu(z: Value, width: Value, curvature: Value) -> Value:
    """The parabola a slope^2 lies above z up to the width, and below it from there on."""
    slope = _soft_step(z, curvature)
    return at_least(z, slope * slope * width)


def _rounded_corner(corner: Value, lead: Value, width: Value, curvature: Value) -> Value:
    """Adds curvature relu(width - |lead|)^2."""
    depth = at_least(width - lead.intrinsic("fabs"), 0.0)
    return (depth * curvature).intrinsic("fma", depth, corner)


EMITTERS: Rules[Callable[..., Value]] = Rules(
    {
        gates.ADD: operator.add,
        gates.SUBTRACT: operator.sub,
        gates.MULTIPLY: operator.mul,
        gates.DIVIDE: operator.truediv,
        gates.NEGATE: operator.neg,
        gates.RELU: lambda z: at_least(z, 0.0),
        gates.ABS: lambda z: z.intrinsic("fabs"),
        gates.MAX: maximum,
        gates.MIN: _minimum,
        gates.EQUAL: lambda left, right: _indicator(left.equals(right), left),
        **elementary.EMITTERS,
        gates.SQRT: lambda z: z.intrinsic("sqrt"),
        gates.ROOT: lambda z: z.intrinsic("sqrt"),
        gates.RATIO: lambda top, bottom: (top / bottom).where(bottom.compare("une", 0.0), 0.0),
        gates.HOLD: lambda z: z,
        gates.STEP: lambda z: z.like(1.0).where(z > 0.0, _indicator(z.equals(0.0), z, 0.5)),
        gates.SIGN: lambda z: (
            z.like(1.0).intrinsic("copysign", z).where(z.compare("one", 0.0), 0.0)
        ),
        gates.SOFT_STEP: _soft_step,
        gates.SOFT_SIGN: lambda z, bend: at_most(at_least(z * bend * 2.0, -1.0), 1.0),
        gates.SOFT[gates.RELU]: _soft_relu,
        gates.SOFT[gates.ABS]: lambda z, width, bend: _rounded_corner(
            z.intrinsic("fabs"), z, width, bend
        ),
        # A NaN reaches the result through the difference.
        gates.SOFT[gates.MAX]: lambda left, right, width, bend: _rounded_corner(
            at_least(left, right), left - right, width, bend * 0.5
        ),
        gates.SOFT[gates.MIN]: lambda left, right, width, bend: _rounded_corner(
            at_most(left, right), left - right, width, bend * -0.5
        ),
    }
)
