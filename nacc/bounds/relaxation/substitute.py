"""Bounds one level of a network over many boxes, by intervals and by linear relaxation.

Each unit lies between two lines in its argument. Substituting those lines back to the inputs
bounds an argument far better than intervals do.

Rounding: a sum of n products errs by at most n epsilon times the sum of their magnitudes. Each
unit keeps that sum for its argument as `size`, and every line is moved outward by `error` times
what it contributes. TINY stands for all underflows. A bound that overflowed is never used.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from nacc.backend import jit
from nacc.bounds.relaxation.lanes import LANES, if_positive, load, new_rows, store
from nacc.bounds.relaxation.network import Indices, Kind, NetworkArrays
from nacc.ir.arrays import AnyArray
from nacc.ir.node import Array
from nacc.rigorous.rounding import TINY

# What is known of one unit over one box. `low`, `high` and `size` are about its argument.
UNIT = np.dtype(
    [
        (name, np.float64)
        for name in (
            *("low", "high", "size", "value_low", "value_high", "slope_low", "slope_high"),
            *("upper_slope", "upper_offset", "lower_slope", "lower_offset"),
        )
    ]
)


class Scratch(NamedTuple):
    """Work space for substitution, whose sums and marks are left all zero.

    `shortened` counts the substitutions that stopped before they reached the inputs.
    """

    coefficients: Array
    totals: Array
    touched: AnyArray
    reach: Array
    pending: Indices
    shortened: Indices


def new_scratch(units: int, inputs: int) -> Scratch:
    rows = new_rows(units + 1)
    touched, reach = np.zeros(units, dtype=np.bool_), np.zeros((LANES // 2, inputs))
    counts = np.zeros(units + 1, dtype=np.int64)
    return Scratch(rows[1:], rows[:1], touched, reach, counts[1:], counts[:1])


@jit.entry
def bound_level(
    table: NetworkArrays,
    first: int,
    last: int,
    boxes: AnyArray,
    width: float,
    wanted: AnyArray,
    allowance: int,
    scratch: Scratch,
    branching_score: Array,
) -> int:
    """Tightens the units from `first` to `last` in each row of `boxes`, and returns the work done.

    Unless it is `wanted`, a unit that is linear over its box keeps the bounds that it has.
    Substitutions share a box's `allowance` evenly. Relus stand for every softrelu up to
    `width`. `branching_score` adds up, for each input, its share in the arguments that remain open.
    """
    pending, total = scratch.pending, 0
    for box in range(len(boxes)):
        units, count, work = boxes[box], 0, 0
        for index in range(first, last):
            kind = table.kinds[index]
            if kind != Kind.SOURCE and (wanted[index] or _is_open(kind, units[index], width)):
                work += _add_intervals(table, units, index)
                if wanted[index] or _is_open(kind, units[index], width):
                    pending[count] = index
                    count += 1
        groups = -(-count // (LANES // 2))
        for done in range(groups):
            group = pending[done * LANES // 2 : min(count, (done + 1) * LANES // 2)]
            most = (allowance - work) // (groups - done)
            if most <= first // 2:
                scratch.shortened[0] += allowance > 0
                continue
            work += _substitute(table, first, units, group, scratch, most)
            _share_branching_score(table, units, group, width, scratch.reach, branching_score[box])
        for index in range(first, last):
            if Kind.SOURCE < table.kinds[index] < Kind.CURVED:
                _relax(table.kinds[index], units[index], width)
        total += work + 8 * (last - first)
    return total


@jit.inner
def _share_branching_score(
    table: NetworkArrays,
    units: AnyArray,
    group: Indices,
    width: float,
    reach: Array,
    branching_score: Array,
) -> None:
    for slot, index in enumerate(group):
        kind, whole = table.kinds[index], 0.0
        for axis in range(len(branching_score)):
            whole += reach[slot, axis]
        is_scored = 0 < whole < math.inf and _is_open(kind, units[index], width)
        for axis in range(len(branching_score)):
            if is_scored:
                branching_score[axis] += (
                    reach[slot, axis] / whole * (1 / 64 if kind == Kind.RESULT else 1)
                )
            reach[slot, axis] = 0.0


@jit.inner
def _is_open(kind: int, unit: Any, width: float) -> bool:
    """Whether tighter bounds on the unit's argument would gain anything."""
    if not unit.size < math.inf:
        return True
    if kind == Kind.SCALE:
        return bool(unit.slope_low != unit.slope_high)
    if kind in (Kind.RELU, Kind.ABS):
        return _side(unit, width) == 0
    return kind != Kind.LINK


@jit.inner
def _side(unit: Any, width: float) -> int:
    """1 or -1 where the argument stays on that side of a kink, else 0."""
    return int(unit.low >= width) - int(unit.high <= -width)


@jit.inner
def _add_intervals(table: NetworkArrays, units: AnyArray, index: int) -> int:
    low = high = size = 0.0
    for entry in range(table.starts[index], table.starts[index + 1]):
        source = units[np.uint64(table.columns[np.uint64(entry)])]
        weight = table.weights[np.uint64(entry)]
        one, other = weight * source.value_low, weight * source.value_high
        low += min(one, other)
        high += max(one, other)
        size += max(abs(one), abs(other))
    unit = units[index]
    unit.size = size + TINY
    slack = table.error * size + TINY
    _narrow(unit, low - slack, high + slack)
    return int(table.starts[index + 1] - table.starts[index])


@jit.inner
def _narrow(unit: Any, low: float, high: float) -> None:
    if unit.low < low < math.inf:
        unit.low = low
    if -math.inf < high < unit.high:
        unit.high = high


@jit.inner
def _substitute(
    table: NetworkArrays, first: int, units: AnyArray, group: Indices, scratch: Scratch, most: int
) -> int:
    """Bounds each argument of `group` in one lane, and its negation in the next.

    After the `most` work, the units that it has come to are replaced by their ranges.
    """
    coefficients, totals, touched, reach, _, shortened = scratch
    work, underflow, is_short = first // 2 + reach.size, 0.0, False
    for slot, index in enumerate(group):
        for entry in range(table.starts[index], table.starts[index + 1]):
            column = table.columns[entry]
            coefficients[column, 2 * slot] += table.weights[entry]
            coefficients[column, 2 * slot + 1] -= table.weights[entry]
            touched[column] = True
        totals[0, 2 * slot] = totals[0, 2 * slot + 1] = table.error * units[index].size
        work += table.starts[index + 1] - table.starts[index]
    for index in range(first - 1, -1, -1):
        if not touched[index]:
            continue
        unit, touched[index] = units[index], False
        magnitude = max(-unit.value_low, unit.value_high)
        size = unit.size if unit.upper_slope != 0 or unit.lower_slope != 0 else 0.0
        if index < reach.shape[1]:
            for slot in range(len(group)):
                pair = abs(coefficients[index, 2 * slot]) + abs(coefficients[index, 2 * slot + 1])
                reach[slot, index] = pair * (unit.high - unit.low)
        if size != 0 and work > most:
            coefficient, is_short = load(coefficients, index), True
            slack = table.error * magnitude + TINY
            ends = if_positive(coefficient, unit.value_high + slack, unit.value_low - slack)
            store(totals, 0, load(totals, 0) + coefficient * ends)
            underflow += TINY * (magnitude + 1)
        elif magnitude != 0 or size != 0:
            underflow += TINY * (magnitude + size + 1)
            passed = _take_lines(unit, size, table.error, load(coefficients, index), totals)
            work += LANES
            if size != 0:
                for entry in range(table.starts[index], table.starts[index + 1]):
                    source, weight = (
                        table.columns[np.uint64(entry)],
                        table.weights[np.uint64(entry)],
                    )
                    store(coefficients, source, load(coefficients, source) + weight * passed)
                    touched[np.uint64(source)] = True
                work += table.starts[index + 1] - table.starts[index]
        store(coefficients, index, 0.0)
    for slot, index in enumerate(group):
        high, low = totals[0, 2 * slot], -totals[0, 2 * slot + 1]
        _narrow(units[index], low - underflow, high + underflow)
    store(totals, 0, 0.0)
    shortened[0] += is_short
    return work


@jit.inner
def _take_lines(unit: Any, size: float, error: float, coefficient: Any, totals: Array) -> Any:
    """Replaces the unit by its upper line where its coefficient is positive, else by the lower."""
    up, down = unit.upper_slope, unit.lower_slope
    above = unit.upper_offset + (error * (abs(unit.upper_offset) + abs(up) * size) + TINY)
    below = unit.lower_offset - (error * (abs(unit.lower_offset) + abs(down) * size) + TINY)
    store(totals, 0, load(totals, 0) + coefficient * if_positive(coefficient, above, below))
    return coefficient * if_positive(coefficient, up, down)


@jit.inner
def _relax(kind: int, unit: Any, width: float) -> None:
    """Sets the lines, values and slopes of a unit that lies between two multiples of its input."""
    low, high, lift = unit.low, unit.high, 0.0
    least = most = 1.0
    if kind == Kind.SCALE:
        least, most = unit.slope_low, unit.slope_high
    elif kind in (Kind.RELU, Kind.ABS):
        side, left = _side(unit, width), 0.0 if kind == Kind.RELU else -1.0
        least, most = 1.0 if side > 0 else left, left if side < 0 else 1.0
        lift = (most - least) * (width / 4 + TINY) if width else 0.0
    unit.slope_low, unit.slope_high = least, most
    unit.upper_slope, unit.upper_offset, unit.value_high = _chord(least, most, low, high)
    unit.upper_offset += lift
    unit.value_high += lift
    if kind == Kind.SCALE or least == most:
        slope, offset, top = _chord(-most, -least, low, high)
        unit.lower_slope, unit.lower_offset, unit.value_low = -slope, -offset, -top
    else:
        unit.lower_slope, unit.lower_offset = most if high > -low else least, 0.0
        unit.value_low = max(0.0, low, _times(least, high))


@jit.inner
def _chord(least: float, most: float, low: float, high: float) -> tuple[float, float, float]:
    """A line above max(least z, most z) on [low, high], and that function's greatest value."""
    if least == 0 and most == 0:
        return 0.0, 0.0, 0.0
    at_low = max(_times(least, low), _times(most, low))
    top = max(at_low, _times(least, high), _times(most, high)) + TINY
    if least == most or low >= 0:
        slope, offset = most, 0.0
    elif high <= 0:
        slope, offset = least, 0.0
    else:
        slope = least + (most - least) * (high / (high - low))
        offset = max((least - slope) * low, (most - slope) * high, 0.0)
    if abs(slope) < math.inf and offset < math.inf:
        return slope, offset, top
    return 0.0, top, top


@jit.inner
def _times(left: float, right: float) -> float:
    return left * right if left != 0 and right != 0 else 0.0
