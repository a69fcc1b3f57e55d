"""Encloses the network's curved units, and fits lines above and below them."""

from __future__ import annotations

from typing import Any

import numpy as np

from nacc.analysis.network import Indices, Kind
from nacc.graph import gates
from nacc.graph.arrays import AnyArray
from nacc.rigorous.elementary import enclose
from nacc.rigorous.intervals import Interval, add, multiply, negate, outward, reciprocal
from nacc.rigorous.rounding import deflate, inflate, round_down, round_up


def square(z: Interval) -> Interval:
    return Interval(deflate(np.square(z.clearance)), inflate(np.square(z.magnitude)))


def curve(kind: Kind, z: Interval, order: int = 0) -> Interval:
    """Holds a unit of one argument over `z`, or its derivative of `order` 1 or 2."""
    if kind == Kind.SQUARE:
        two = np.full(np.shape(z.lower), 2.0)
        return square(z) if order == 0 else add(z, z) if order == 1 else Interval(two, two)
    if kind == Kind.RECIPROCAL:
        inverse = reciprocal(z)
        if order == 2:
            return multiply(square(inverse), add(inverse, inverse))
        return negate(square(inverse)) if order else inverse
    if kind == Kind.SOFTPLUS:
        if order:
            return enclose(gates.SIGMOID, z, order - 1)
        return Interval(np.maximum(_softplus(z.lower).lower, 0.0), _softplus(z.upper).upper)
    return enclose(getattr(gates, kind.name), z, order)


def _softplus(z: Any) -> Interval:
    decay = enclose(gates.EXP, point(-np.abs(z)))
    return add(point(np.maximum(z, 0.0)), enclose(gates.LOG, add(point(1.0), decay)))


def point(value: Any) -> Interval:
    return Interval(value, value)


def centred(z: Interval) -> tuple[Any, Any]:
    """A middle and a radius that cover the interval."""
    middle = np.clip(z.lower / 2 + z.upper / 2, z.lower, z.upper)
    return middle, round_up(np.maximum(z.upper - middle, middle - z.lower))


def relax_curves(boxes: AnyArray, groups: dict[Kind, Indices]) -> None:
    """Sets the values, slopes and lines of one level's curved units from their arguments."""
    for kind, members in groups.items():
        units = boxes[:, members]
        if kind == Kind.LEFT:
            partners = boxes[:, groups[Kind.RIGHT]]
            _relax_product(units, partners)
            boxes[:, groups[Kind.RIGHT]] = partners
        elif kind != Kind.RIGHT:
            _relax_curve(kind, units)
        boxes[:, members] = units


def argument(units: AnyArray) -> Interval:
    return Interval(units["low"], units["high"])


def _relax_curve(kind: Kind, units: AnyArray) -> None:
    z = argument(units)
    value = curve(kind, z)
    middle, radius = centred(z)
    samples = curve(kind, point(np.stack([z.lower, middle, z.upper])))
    local = (samples, curve(kind, point(middle), 1), curve(kind, z, 2), value)
    units["value_low"], units["value_high"] = value
    units["slope_low"], units["slope_high"] = curve(kind, z, 1)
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
    finite = np.isfinite(offset.lower) & np.isfinite(offset.upper)
    left["value_low"], left["value_high"] = value
    left["lower_offset"], left["upper_offset"] = np.where(finite, offset, value)
    for units, other, middle in ((left, b, q), (right, a, p)):
        units["slope_low"], units["slope_high"] = other
        units["lower_slope"] = units["upper_slope"] = np.where(finite, middle, 0.0)
