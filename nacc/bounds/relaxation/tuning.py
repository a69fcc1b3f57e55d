"""Chooses the parameters of dual.py. A forward sweep along its lines gives their gradient."""

import math
from typing import Any

import numpy as np

from nacc.backend import jit
from nacc.bounds.relaxation.dual import (
    SQUARE_KIND,
    Dual,
    find_cone,
    has_plane,
    is_level,
    line_of,
    partner_entry,
    sweep_back,
)
from nacc.bounds.relaxation.envelope import tilt_plane
from nacc.bounds.relaxation.lanes import (
    LANES,
    clamped,
    if_positive,
    load,
    magnitude,
    repeat,
    root,
    store,
)
from nacc.bounds.relaxation.network import Indices, Kind, NetworkArrays
from nacc.ir.arrays import AnyArray
from nacc.ir.node import Array

# The shares of a plane move at this fraction of the rate.
_TILT = 0.5


@jit.entry
def tune(
    table: NetworkArrays,
    units: AnyArray,
    dual: Dual,
    steps: int,
    rate: float,
    enough: float,
) -> int:
    """Takes `steps` of Adam's, or fewer once every bound is `enough`, and returns the work done.

    The bounds and the coefficients that it leaves are those of each lane's best parameters.
    """
    count, work = find_cone(table, units, dual)
    cone, sweeps, inputs = dual.cone[:count], 1, len(dual.partners)
    sweep_back(table, units, dual, cone, inputs)
    if steps == 0:
        return work
    spread = repeat(0.0)
    for index in cone:
        if index < inputs:
            reach = load(dual.coefficients, index) * (units[index].high - units[index].low)
            spread += reach * reach
    spread = root(spread)
    spread = if_positive(spread, spread, magnitude(load(dual.bounds, 0)))
    store(dual.bounds, 2, -math.inf)
    for step in range(steps + 1):
        gain = load(dual.bounds, 0) - load(dual.bounds, 2) if step else repeat(1.0)
        store(dual.bounds, 2, if_positive(gain, load(dual.bounds, 0), load(dual.bounds, 2)))
        for index in cone:
            if dual.is_free[index]:
                kept = if_positive(gain, load(dual.parameters, index), load(dual.best, index))
                store(dual.best, index, kept)
        is_done = True
        for lane in range(LANES):
            is_done &= dual.signs[lane] == 0 or dual.bounds[2, lane] >= enough
        if is_done or step == steps:
            break
        _ascend(table, units, dual, cone, step, rate * (1 - 0.9 * step / steps), spread)
        sweep_back(table, units, dual, cone, inputs)
        sweeps += 2
    for index in cone:
        if dual.is_free[index]:
            store(dual.parameters, index, load(dual.best, index))
    sweep_back(table, units, dual, cone, inputs)
    return work * (sweeps + 1)


@jit.inner
def touch(table: NetworkArrays, units: AnyArray, dual: Dual, point: Array) -> None:
    """As `tune`, but takes the lower lines that are highest at `point`. No unit may be held."""
    cone = dual.cone[: find_cone(table, units, dual)[0]]
    for index in cone[::-1]:
        kind, unit = table.kinds[index], units[index]
        if kind == Kind.SOURCE:
            store(dual.values, index, point[index] if index < len(point) else 1.0)
            continue
        z = weighted_sum(table, dual.values, index)
        if dual.is_free[index]:
            place = clamped((z - unit.low) / (unit.high - unit.low))
            store(
                dual.parameters, index, place if kind == SQUARE_KIND else if_positive(z, 1.0, 0.0)
            )
        slope, offset = line_of(kind, unit, dual, index)
        store(dual.values, index, slope * z + offset)
    sweep_back(table, units, dual, cone, len(point))


@jit.inner
def weighted_sum(table: NetworkArrays, values: Array, index: int) -> Any:
    """A unit's argument. Two partial sums hide the latency of an addition."""
    first, last = table.starts[index], table.starts[index + 1]
    even = odd = repeat(0.0)
    for entry in range(first, last - 1, 2):
        at, after = np.uint64(entry), np.uint64(entry + 1)
        even += table.weights[at] * load(values, table.columns[at])
        odd += table.weights[after] * load(values, table.columns[after])
    if (last - first) % 2:
        even += table.weights[last - 1] * load(values, table.columns[last - 1])
    return even + odd


@jit.inner
def _ascend(
    table: NetworkArrays,
    units: AnyArray,
    dual: Dual,
    cone: Indices,
    step: int,
    rate: float,
    spread: Any,
) -> None:
    """`spread` is how much the plane varies over the box, which gives multipliers their scale."""
    # Running means, which need no correction for their start.
    recent, lasting = max(0.3, 1 / (step + 1)), 1 / (step + 1)
    for index in cone[::-1]:
        kind, unit, coefficient = table.kinds[index], units[index], load(dual.coefficients, index)
        if kind == Kind.SOURCE:
            middle = if_positive(0.0 - coefficient, unit.high, unit.low / 2 + unit.high / 2)
            store(dual.values, index, if_positive(coefficient, unit.low, middle))
            continue
        slope, offset = line_of(kind, unit, dual, index)
        if not dual.is_free[index] and is_level(unit):
            store(dual.values, index, offset)
            continue
        z = weighted_sum(table, dual.values, index)
        entry = partner_entry(table, dual, index)
        if entry >= 0:
            # The plane is level along the input, whose best value is where the line touches.
            shift, source = if_positive(coefficient, 0.5 * slope - z, 0.0), table.columns[entry]
            store(dual.values, source, load(dual.values, source) + shift / table.weights[entry])
            z += shift
        value = slope * z + offset
        if has_plane(table, unit, dual, index):
            tilt = if_positive(0.0 - coefficient, _TILT * rate, 0.0)
            height = tilt_plane(table, units, dual.shares, index, dual.values, tilt)
            value = if_positive(coefficient, value, height)
        store(dual.values, index, value)
        if entry >= 0 or not dual.is_free[index]:
            continue
        side, parameter = load(dual.sides, index), load(dual.parameters, index)
        is_held, width = magnitude(side), unit.high - unit.low
        away = z - 0.5 * slope if kind == SQUARE_KIND else z
        gradient = if_positive(coefficient, coefficient * away, 0.0)
        gradient = if_positive(is_held, 0.0 - side * z, gradient)
        scale = spread / width
        if kind == Kind.RESULT:
            # A constraint's multiplier may be of any size, and its first excess is huge.
            reach = max(-unit.low, width / 1000)
            gradient = gradient / (magnitude(gradient) + reach / 5)
            scale = 1.5 * parameter + spread / (30 * reach)
        mean, square = gradient, gradient * gradient
        if step:
            mean = recent * mean + (1 - recent) * load(dual.means, index)
            square = lasting * square + (1 - lasting) * load(dual.squares, index)
        store(dual.means, index, mean)
        store(dual.squares, index, square)
        move = rate * if_positive(square, mean / root(square), 0.0)
        moved = parameter + move * if_positive(is_held, scale, 1.0)
        moved = if_positive(moved, moved, 0.0)
        store(
            dual.parameters,
            index,
            if_positive(is_held + (1.0 - moved) * (1.0 - is_held), moved, 1.0),
        )
