"""The instructions for each gate. A NaN in any operand of a written gate reaches its result."""

from __future__ import annotations

import operator
from collections.abc import Callable

from nacc.codegen import algebra, elementary
from nacc.codegen.elementary import at_least, at_most
from nacc.codegen.ir import Value
from nacc.graph import gates
from nacc.graph.gates import Gate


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


EMITTERS: dict[Gate, Callable[..., Value]] = {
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
    gates.SQRT: lambda z: z.intrinsic("sqrt"),
    gates.EXP: elementary.exp,
    gates.LOG: elementary.log,
    gates.TANH: elementary.tanh,
    gates.SIGMOID: elementary.sigmoid,
    gates.SIN: elementary.sin,
    gates.COS: elementary.cos,
    algebra.ROOT: lambda z: z.intrinsic("sqrt"),
    algebra.RATIO: lambda top, bottom: (top / bottom).where(bottom.compare("une", 0.0), 0.0),
    algebra.HOLD: lambda z: z,
    algebra.STEP: lambda z: z.like(1.0).where(z > 0.0, _indicator(z.equals(0.0), z, 0.5)),
    algebra.SIGN: lambda z: _indicator(z > 0.0, z) - _indicator(z < 0.0, z),
    algebra.SOFT_STEP: _soft_step,
    algebra.SOFT_SIGN: lambda z, bend: at_most(at_least(z * bend * 2.0, -1.0), 1.0),
    algebra.SOFT_RELU: _soft_relu,
    algebra.SOFT_ABS: lambda z, width, bend: _rounded_corner(z.intrinsic("fabs"), z, width, bend),
    # A NaN reaches the result through the difference.
    algebra.SOFT_MAX: lambda left, right, width, bend: _rounded_corner(
        at_least(left, right), left - right, width, bend * 0.5
    ),
    algebra.SOFT_MIN: lambda left, right, width, bend: _rounded_corner(
        at_most(left, right), left - right, width, bend * -0.5
    ),
}
