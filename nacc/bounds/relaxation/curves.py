"""Encloses the network's curved units, and fits lines above and below them."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from nacc.bounds.relaxation.network import RECIPROCAL, SOFTPLUS, SQUARE, Indices
from nacc.ir.arrays import AnyArray
from nacc.ops import gates
from nacc.ops.gates import Gate
from nacc.rigorous.elementary import derivatives, enclose
from nacc.rigorous.intervals import (
    Interval,
    add,
    centred,
    multiply,
    negate,
    outward,
    point,
    square,
)
from nacc.rigorous.rounding import inflate, round_down, round_up


def curve(gate: Gate, z: Interval, order: int = 0) -> Interval:
    """Holds a curve of one operand over `z`, or its derivative of `order` 1 or 2."""
    if gate is SQUARE:
        two = np.full(np.shape(z.lower), 2.0)
        return square(z) if order == 0 else add(z, z) if order == 1 else Interval(two, two)
    if gate is RECIPROCAL:
        return derivatives(gates.DIVIDE, [point(np.ones(np.shape(z.lower))), z], order)[-1]
    if gate is SOFTPLUS:
        if order:
            return enclose(gates.SIGMOID, z, order - 1)
        return Interval(np.maximum(_softplus(z.lower).lower, 0.0), _softplus(z.upper).upper)
    return enclose(gate, z, order)


def bends(gate: Gate, operands: Sequence[Interval]) -> list[Any]:
    """The sizes of a curve's second derivatives, row by row."""
    if gate is gates.MULTIPLY:
        return [0.0, 1.0, 1.0, 0.0]
    found = [curve(gate, operands[0], 2)] if gate.arity == 1 else derivatives(gate, operands, 2)
    return [z.magnitude for z in found]


def curves_at(gate: Gate, operands: Sequence[Any]) -> tuple[Any, list[Any]]:
    """About a curve's value and its partial derivatives, at points."""
    if gate is gates.MULTIPLY:
        return operands[0] * operands[1], [operands[1], operands[0]]
    if gate is SQUARE:
        return operands[0] * operands[0], [2 * operands[0]]
    points = list(map(point, operands))
    if gate.arity == 1:
        found = [curve(gate, points[0], order) for order in (0, 1)]
    else:
        found = [*derivatives(gate, points, 0), *derivatives(gate, points, 1)]
    value, *partials = (z.lower / 2 + z.upper / 2 for z in found)
    return np.where(gate.domain(*points), value, np.nan) if gate.domain else value, partials


def _softplus(z: Any) -> Interval:
    decay = enclose(gates.EXP, point(-np.abs(z)))
    return add(point(np.maximum(z, 0.0)), enclose(gates.LOG, add(point(1.0), decay)))


def relax_curves(boxes: AnyArray, groups: dict[Gate, list[Indices]]) -> None:
    """Sets the values, slopes and lines of one level's curved units from their arguments."""
    for gate, members in groups.items():
        units = [boxes[:, each] for each in members]
        if gate is gates.MULTIPLY:
            _relax_product(*units)
        elif gate.arity == 1:
            _relax_curve(gate, *units)
        else:
            _relax_surface(gate, units)
        for each, relaxed in zip(members, units, strict=True):
            boxes[:, each] = relaxed


def argument(units: AnyArray) -> Interval:
    return Interval(units["low"], units["high"])


def _relax_curve(gate: Gate, units: AnyArray) -> None:
    z = argument(units)
    value = curve(gate, z)
    middle, radius = centred(z)
    samples = curve(gate, point(np.stack([z.lower, middle, z.upper])))
    local = (samples, curve(gate, point(middle), 1), curve(gate, z, 2), value)
    units["value_low"], units["value_high"] = value
    units["slope_low"], units["slope_high"] = curve(gate, z, 1)
    units["lower_slope"], units["lower_offset"] = _line_below(z, middle, radius, *local)
    slope, offset = _line_below(z, middle, radius, *map(negate, local))
    units["upper_slope"], units["upper_offset"] = -slope, -offset


def _line_below(
    z: Interval,
    middle: Any,
    radius: Any,
    samples: Interval,
    tangent: Interval,
    bend: Interval,
    value: Interval,
) -> tuple[Any, Any]:
    """Of a level line, the chord and the tangent, each lowered enough, the highest at the middle.

    `samples` holds the function at the two ends and the middle, and `bend` its second derivative.
    """
    half_square = inflate(radius * radius / 2, 2)

    def intercept(slope: Any, at: int, place: Any) -> Any:
        return round_down(samples.lower[at] - round_up(slope * place))

    chord = (samples.lower[2] - samples.lower[0]) / (z.upper - z.lower)
    ends = np.minimum(intercept(chord, 0, z.lower), intercept(chord, 2, z.upper))
    sag = inflate(np.maximum(bend.upper, 0.0) * half_square)
    drop = np.maximum(-bend.lower, 0.0) * half_square + (tangent.upper - tangent.lower) * radius
    slope, offset = np.zeros_like(middle), value.lower
    for other, shifted in (
        (chord, round_down(ends - sag)),
        (tangent.lower, round_down(intercept(tangent.lower, 1, middle) - inflate(drop, 3))),
    ):
        height = other * middle + shifted
        better = np.isfinite(height) & (height > slope * middle + offset)
        slope, offset = np.where(better, other, slope), np.where(better, shifted, offset)
    return slope, offset


def _relax_product(left: AnyArray, right: AnyArray) -> None:
    """With middles p and q: a b = q a + p b - p q + (a - p) (b - q)."""
    a, b = argument(left), argument(right)
    (p, a_radius), (q, b_radius) = centred(a), centred(b)
    value, twist = multiply(a, b), inflate(a_radius * b_radius)
    offset = add(outward(-p * q, -p * q), Interval(-twist, twist))
    _set_plane([left, right], value, [b, a], [q, p], offset)


def _relax_surface(gate: Gate, units: list[AnyArray]) -> None:
    """The mean value theorem, around the middle of the operands' box."""
    ranges = list(map(argument, units))
    middles, radii = zip(*map(centred, ranges), strict=True)
    partials = derivatives(gate, ranges, 1)
    slopes, doubts = zip(*map(centred, partials), strict=True)
    (offset,) = derivatives(gate, list(map(point, middles)), 0)
    for slope, doubt, middle, radius in zip(slopes, doubts, middles, radii, strict=True):
        twist = inflate(doubt * radius)
        offset = add(
            add(offset, outward(-slope * middle, -slope * middle)), Interval(-twist, twist)
        )
    _set_plane(units, derivatives(gate, ranges, 0)[0], partials, slopes, offset)


def _set_plane(
    units: list[AnyArray],
    value: Interval,
    partials: list[Interval],
    slopes: Sequence[Any],
    offset: Interval,
) -> None:
    """Where the offset has overflowed, a level plane takes its place."""
    finite = np.isfinite(offset.lower) & np.isfinite(offset.upper)
    units[0]["value_low"], units[0]["value_high"] = value
    units[0]["lower_offset"], units[0]["upper_offset"] = np.where(finite, offset, value)
    for each, partial, slope in zip(units, partials, slopes, strict=True):
        each["slope_low"], each["slope_high"] = partial
        each["lower_slope"] = each["upper_slope"] = np.where(finite, slope, 0.0)
