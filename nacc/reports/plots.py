"""Line plots, worked out to pixels for the SVG template."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from nacc.ir.node import Array
from nacc.reports.numbers import nearest

WIDTH, HEIGHT = 470, 220
LEFT, RIGHT, TOP, BOTTOM = 68, WIDTH - 22, 10, HEIGHT - 38
MOST_POINTS = 400
_TICKS = 5
# Larger numbers are left out like infinite ones, so that no span overflows.
_LARGEST = 1e307


class Series(NamedTuple):
    """`style` is a class of the style sheet, and `hints` describe the points, if there are any."""

    name: str
    style: str
    values: ArrayLike
    hints: Sequence[str] = ()


class Polyline(NamedTuple):
    name: str
    style: str
    points: list[tuple[float, float, str]]


class Plot(NamedTuple):
    title: str
    x_label: str
    x_ticks: list[tuple[float, str]]
    y_ticks: list[tuple[float, str]]
    curves: list[Polyline]


def line_plot(
    title: str, x_label: str, counts: ArrayLike, series: Sequence[Series], *, logarithmic: bool
) -> Plot | None:
    """Values against whole `counts`, or None if none of them can be drawn."""
    x = np.asarray(counts, dtype=np.float64)
    with np.errstate(all="ignore"):
        heights = [np.asarray(each.values, dtype=np.float64) for each in series]
        heights = [np.log10(values) for values in heights] if logarithmic else heights
    drawn = [_drawable(values) for values in heights]
    every = np.concatenate([values[kept] for values, kept in zip(heights, drawn, strict=True)])
    if not every.size:
        return None
    x_ticks, y_ticks = _ticks(x, whole=True), _ticks(every, whole=logarithmic)
    curves = []
    for (name, style, _, hints), values, kept in zip(series, heights, drawn, strict=True):
        across = _pixels(x[kept], x_ticks, LEFT, RIGHT)
        down = _pixels(values[kept], y_ticks, BOTTOM, TOP)
        described = [hints[at] if hints else "" for at in kept]
        curves.append(Polyline(name, style, list(zip(across, down, described, strict=True))))
    y_texts = [_power_of_ten(int(t)) if logarithmic else nearest(t, 12) for t in y_ticks]
    return Plot(
        title,
        x_label,
        list(
            zip(_pixels(x_ticks, x_ticks, LEFT, RIGHT), map("{:,.0f}".format, x_ticks), strict=True)
        ),
        list(zip(_pixels(y_ticks, y_ticks, BOTTOM, TOP), y_texts, strict=True)),
        curves,
    )


def _drawable(values: Array) -> list[int]:
    """The positions of the finite values, thinned evenly but for the first and the last."""
    positions = np.flatnonzero(np.abs(values) < _LARGEST)
    chosen = np.linspace(0, len(positions) - 1, min(len(positions), MOST_POINTS))
    return [int(positions[round(at)]) for at in chosen]


def _ticks(values: Array, *, whole: bool) -> Array:
    """Round numbers that cover the values: at least two, and no more digits than fit an axis."""
    lowest, highest = float(values.min()), float(values.max())
    least = 1.0 if whole else max(abs(lowest) * 1e-4, 1e-300) if lowest or highest else 1.0
    rough = max((highest - lowest) / _TICKS, least)
    decade = 10.0 ** math.floor(math.log10(rough))
    step = next(decade * factor for factor in (1, 2, 5, 10) if decade * factor >= rough)
    first = math.floor(lowest / step)
    return np.arange(first, max(math.ceil(highest / step), first + 1) + 1, dtype=np.float64) * step


def _pixels(values: Array, ticks: Array, first: int, last: int) -> list[float]:
    share = (values - ticks[0]) / (ticks[-1] - ticks[0])
    return list(map(float, np.round(first + share * (last - first), 1)))


def _power_of_ten(exponent: int) -> str:
    return f"{10.0**exponent:g}" if abs(exponent) <= 3 else f"1e{exponent:+}"
