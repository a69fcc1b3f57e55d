"""Stationarity through a nearby point that lies exactly on the kinks and constraints in use.

Floats miss each of those by a rounding, and the bound within a ball pays for that times the
curvature, which may be too much. But if their gradients are independent, a fixed point argument
gives a point within a few roundings that lies on all of them. There the remainders cost nothing as
the ball shrinks, and only the gradient is left.
"""

import math
from typing import Any

import numpy as np

from nacc.certify.multipliers.closure import is_solvable, row_jacobian
from nacc.certify.multipliers.expansion import Expansion
from nacc.ir.node import Array
from nacc.rigorous.intervals import Interval, add, multiply, negate, outward, reciprocal
from nacc.rigorous.rounding import inflate, norm_down, norm_up
from nacc.tape.curves import Curve
from nacc.tape.jacobian import NO_LIMIT
from nacc.tape.table import Family, Indices, Tape, taken

# How far the point may be, as shares of each variable's size.
_REACHES = (1e-13, 1e-11, 1e-9)


def nearby_norm(expansion: Expansion, delta: float) -> float:
    """At least the length of some generalised gradient within delta of x, or inf."""
    x = expansion.x
    sizes = np.abs(x) + (np.abs(x).mean() * 1e-3 or delta)
    is_moving = (expansion.tape.lower < x) & (x < expansion.tape.upper)
    for reach in _REACHES:
        radii = np.where(is_moving, reach * sizes, 0.0)
        if 2 * norm_up(radii) < delta and (norm := _within(expansion, radii)) < math.inf:
            return norm
    return math.inf


def _within(expansion: Expansion, radii: Any) -> float:
    tape, x, moving = expansion.tape, expansion.x, np.flatnonzero(radii)
    box = Interval(*(np.where(radii > 0, end, x) for end in outward(x - radii, x + radii)))
    if (box.lower < tape.lower).any() or (box.upper > tape.upper).any():
        return math.inf
    ranges = tape.enclose(box)
    true, given = tape.slopes(ranges), Interval(*(end.copy() for end in expansion.slopes))
    used = tape.constraints[expansion.multipliers != 0]
    rows = [(used, np.full(len(used), tape.zero))]
    for family in tape.families:
        rule, operands = family.rule, taken(ranges, family.operands)
        if isinstance(rule, Curve) and not rule.is_defined(operands).all():
            return math.inf
        if rule == "norm":
            _set_smooth_norms(family, operands, true, given)
        elif rule != "max":
            given.lower[family.edges], given.upper[family.edges] = taken(true, family.edges)
    adjoints = tape.adjoints(given, expansion.seeds())
    for family in (each for each in tape.families if each.is_kink):
        if not (held := _held(family, ranges, given, adjoints, tape.zero)):
            return math.inf
        rows.append(held)
    plus, minus = map(np.concatenate, zip(*rows, strict=True))
    if plus.size:
        found = row_jacobian(tape, true, plus, minus, moving, NO_LIMIT)
        misses = add(taken(expansion.values, plus), negate(taken(expansion.values, minus)))
        if not (
            found
            and is_solvable(found[0].T.tocsr(), found[1].T.tocsr(), radii[moving], misses, 1.0)
        ):
            return math.inf
    return residual_norm(tape, x, taken(adjoints, slice(tape.dimension)))


def residual_norm(tape: Tape, x: Array, gradient: Interval) -> float:
    """A face that x lies on holds the part of the gradient that points out of the box."""
    lower, upper = gradient
    pushes = np.where(x == tape.upper, 0.0, -lower), np.where(x == tape.lower, 0.0, upper)
    return float(np.fmin(inflate(norm_up(np.maximum(np.maximum(*pushes), 0.0))), np.inf))


def _set_smooth_norms(family: Family, operands: Interval, true: Interval, given: Interval) -> None:
    lengths = Interval(norm_down(operands.clearance, 1), norm_up(operands.magnitude, 1))
    is_smooth = lengths.lower > 0
    slopes = multiply(operands, reciprocal(taken(lengths, (slice(None), None))))
    for each in (true, given):
        for end, values in zip(each, slopes, strict=True):
            end[family.edges[is_smooth]] = values[is_smooth]


def _held(
    family: Family, ranges: Interval, given: Interval, adjoints: Interval, zero: int
) -> tuple[Indices, Indices] | None:
    """The rows that must be 0 for the given slopes to be subgradients, if that is enough."""
    adjoint, operands = taken(adjoints, family.slots), taken(ranges, family.operands)
    is_read = adjoint.magnitude > 0
    if family.rule == "norm":
        is_tip = is_read & ~(norm_down(operands.clearance, 1) > 0)
        is_inside = norm_up(taken(given, family.edges).magnitude, 1) <= 1
        tips = family.operands[is_tip].ravel()
        holds = (is_inside & (adjoint.lower >= 0))[is_tip].all()
        return (tips, np.full(len(tips), zero)) if holds else None
    is_shared = given.upper[family.edges] > 0
    top = np.arange(len(family.slots))[:, None], is_shared.argmax(1)[:, None]
    is_below = is_shared | (operands.upper < operands.lower[top])
    is_shared[top] = False
    if not (is_below.all(1) & ((adjoint.lower >= 0) | ~is_shared.any(1)))[is_read].all():
        return None
    is_shared &= is_read[:, None]
    return family.operands[is_shared], np.broadcast_to(family.operands[top], is_shared.shape)[
        is_shared
    ]
