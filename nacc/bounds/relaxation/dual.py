"""Lower bounds with lines and multipliers that can be tuned, one bound to a lane.

One reverse sweep replaces each unit by a line, as in substitute.py and with its rounding terms.
A free unit has one parameter. If the lane holds its argument to one side of 0, as a branch or a
constraint does, that is the multiplier. Otherwise it picks the lower line of a kink or a square.
Any parameters give a true bound.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from nacc.backend import jit
from nacc.bounds.relaxation.envelope import substitute_plane
from nacc.bounds.relaxation.lanes import (
    LANES,
    clamped,
    if_positive,
    load,
    magnitude,
    new_rows,
    repeat,
    store,
    times,
)
from nacc.bounds.relaxation.network import FIRST_KINDS, SQUARE, Indices, Kind, NetworkArrays
from nacc.ir.arrays import AnyArray
from nacc.ir.node import Array
from nacc.rigorous.rounding import TINY

SQUARE_KIND = int(FIRST_KINDS[SQUARE])
_UNIT_WORK = 12


class Dual(NamedTuple):
    """Arrays with a row of lanes for each unit, and work space.

    Lane k bounds `signs[k]` times the argument of unit `aims[k]`, wherever each argument has the
    sign in `sides`. `bounds` has three rows: the bound, the constant of the plane whose slopes are
    the inputs' `coefficients`, and the best bound of the steps so far. `values` holds the point
    where that plane is least. `cone` lists the units that matter, last first. A square of one input
    in a constraint, as in a ball, is that input's partner: its best line has a closed form.
    An unstable kink whose entries have `shares` gets a plane of envelope.py in place of its chord.
    """

    aims: Indices
    signs: Array
    is_free: AnyArray
    sides: Array
    parameters: Array
    bounds: Array
    coefficients: Array
    values: Array
    best: Array
    means: Array
    squares: Array
    is_read: AnyArray
    cone: Indices
    partners: Indices
    shares: Array


def new_dual(units: int, inputs: int) -> Dual:
    def rows() -> Array:
        return new_rows(units)

    return Dual(
        aims=np.zeros(LANES, dtype=np.int64),
        signs=np.zeros(LANES),
        is_free=np.zeros(units, dtype=np.bool_),
        sides=rows(),
        parameters=rows(),
        bounds=new_rows(3),
        coefficients=rows(),
        values=rows(),
        best=rows(),
        means=rows(),
        squares=rows(),
        is_read=np.zeros(units, dtype=np.bool_),
        cone=np.zeros(units + 1, dtype=np.int64),
        partners=np.zeros(inputs, dtype=np.int64),
        shares=new_rows(0),
    )


@jit.inner
def is_unstable(kind: int, unit: Any) -> bool:
    return bool((kind == Kind.RELU or kind == Kind.ABS) and unit.low < 0 < unit.high)


@jit.entry
def reset(table: NetworkArrays, units: AnyArray, dual: Dual, held: Indices) -> None:
    """Frees the unstable kinks and the squares at their usual lines, and holds `held` below 0."""
    for index in range(len(units)):
        kind, unit = table.kinds[index], units[index]
        is_square = kind == SQUARE_KIND and unit.high - unit.low < math.inf
        dual.is_free[index] = is_square or is_unstable(kind, unit)
        if dual.is_free[index]:
            store(dual.parameters, index, 0.5 if is_square else 1.0 * (unit.high > -unit.low))
            store(dual.coefficients, index, 0.0)
            store(dual.sides, index, 0.0)
    for index in range(len(dual.partners)):
        dual.partners[index] = 0
    for index in held:
        for square in table.columns[table.starts[index] : table.starts[index + 1]]:
            if table.kinds[square] == SQUARE_KIND and dual.is_free[square]:
                entry = _only_input(table, square, len(dual.partners))
                if entry >= 0:
                    dual.partners[table.columns[entry]] = square
        dual.is_free[index] = True
        store(dual.parameters, index, 0.0)
        store(dual.sides, index, -1.0)


@jit.inner
def _only_input(table: NetworkArrays, index: int, inputs: int) -> int:
    """The entry of an argument that reads one input and otherwise constants, or else -1."""
    found = -1
    for entry in range(table.starts[index], table.starts[index + 1]):
        if table.columns[entry] > inputs or (table.columns[entry] < inputs and found >= 0):
            return -1
        if table.columns[entry] < inputs:
            found = entry
    return found


@jit.inner
def partner_entry(table: NetworkArrays, dual: Dual, index: int) -> int:
    """The entry of the input whose partner this unit is, or else -1."""
    if table.kinds[index] != SQUARE_KIND:
        return -1
    entry = _only_input(table, index, len(dual.partners))
    return entry if entry >= 0 and dual.partners[table.columns[entry]] == index else -1


@jit.inner
def has_plane(table: NetworkArrays, unit: Any, dual: Dual, index: int) -> bool:
    return table.starts[index + 1] <= len(dual.shares) and is_unstable(table.kinds[index], unit)


@jit.inner
def is_level(unit: Any) -> bool:
    return bool(unit.upper_slope == 0 and unit.lower_slope == 0)


@jit.inner
def find_cone(table: NetworkArrays, units: AnyArray, dual: Dual) -> tuple[int, int]:
    """How many units the aims and the constraints read, and the work of a sweep over them."""
    count = work = 0
    for lane in range(LANES):
        if dual.signs[lane] != 0:
            aim = dual.aims[lane]
            for entry in range(table.starts[aim], table.starts[aim + 1]):
                dual.is_read[table.columns[entry]] = True
    for index in range(len(units) - 1, -1, -1):
        if index == len(dual.partners):
            # Partners wait until their inputs have heard from all other readers.
            for partner in dual.partners:
                dual.cone[count] = partner
                count += partner > 0
        is_free = dual.is_free[index]
        if dual.is_read[index] or (is_free and table.kinds[index] == Kind.RESULT):
            dual.is_read[index], dual.cone[count] = False, index
            count += partner_entry(table, dual, index) < 0
            if is_free or not is_level(units[index]):
                for entry in range(table.starts[index], table.starts[index + 1]):
                    dual.is_read[np.uint64(table.columns[np.uint64(entry)])] = True
                work += table.starts[index + 1] - table.starts[index]
    return count, work + _UNIT_WORK * count


@jit.inner
def line_of(kind: int, unit: Any, dual: Dual, index: int) -> tuple[Any, Any]:
    """The slope and the offset that stand for a unit: below it if its coefficient is positive."""
    coefficient = load(dual.coefficients, index)
    slope, offset = repeat(unit.lower_slope), repeat(unit.lower_offset)
    left = 0.0 if kind == Kind.RELU else -1.0
    is_kink = dual.is_free[index] and kind != Kind.RESULT and kind != SQUARE_KIND
    if is_kink:
        slope = left + (1 - left) * load(dual.parameters, index)
    elif dual.is_free[index] and kind == SQUARE_KIND:
        touch = unit.low + (unit.high - unit.low) * load(dual.parameters, index)
        slope, offset = 2.0 * touch, 0.0 - touch * touch
    slope = if_positive(coefficient, slope, unit.upper_slope)
    offset = if_positive(coefficient, offset, unit.upper_offset)
    if is_kink:
        side = load(dual.sides, index)
        slope = if_positive(magnitude(side), if_positive(side, 1.0, left), slope)
        offset = if_positive(magnitude(side), 0.0, offset)
    return slope, offset


@jit.inner
def sweep_back(
    table: NetworkArrays, units: AnyArray, dual: Dual, cone: Indices, inputs: int
) -> None:
    coefficients, error = dual.coefficients, table.error
    for index in range(inputs):
        store(coefficients, index, 0.0)
    for index in cone:
        store(coefficients, index, 0.0)
    for lane in range(LANES):
        aim, sign = dual.aims[lane], dual.signs[lane]
        dual.bounds[1, lane] = -error * units[aim].size
        if sign != 0:
            for entry in range(table.starts[aim], table.starts[aim + 1]):
                coefficients[table.columns[entry], lane] += sign * table.weights[entry]
    constant, least = load(dual.bounds, 1), repeat(0.0)
    for index in cone:
        unit, coefficient = units[index], load(coefficients, index)
        largest = max(-unit.value_low, unit.value_high)
        if index < inputs:
            # The plane's constant pays for the input's rounding, and for underflows.
            constant -= times(magnitude(coefficient), error * largest) + TINY * (largest + 1)
            least += coefficient * if_positive(coefficient, unit.low, unit.high)
            continue
        is_sloped = dual.is_free[index] or not is_level(unit)
        if not is_sloped and largest == 0:
            continue
        entry = partner_entry(table, dual, index)
        if entry >= 0:
            pull = load(coefficients, table.columns[entry]) / (
                2 * table.weights[entry] * coefficient
            )
            share = (0.0 - pull - unit.low) / (unit.high - unit.low)
            store(dual.parameters, index, clamped(share))
        if has_plane(table, unit, dual, index):
            above = if_positive(coefficient, 0.0, coefficient)
            constant += substitute_plane(table, units, dual.shares, index, above, coefficients)
            coefficient = if_positive(coefficient, coefficient, 0.0)
        slope, offset = line_of(table.kinds[index], unit, dual, index)
        passed, size = coefficient * slope, unit.size if is_sloped else 0.0
        steepness = magnitude(passed)
        if dual.is_free[index]:
            multiplier = load(dual.sides, index) * load(dual.parameters, index)
            passed, steepness = passed - multiplier, steepness + magnitude(multiplier)
        term = times(coefficient, offset)
        slack = error * (magnitude(term) + times(steepness, size))
        constant += term - (slack + TINY * (1.0 + magnitude(coefficient)))
        constant -= TINY * (largest + size) if largest + size < math.inf else 0.0
        if is_sloped:
            for entry in range(table.starts[index], table.starts[index + 1]):
                source, weight = table.columns[np.uint64(entry)], table.weights[np.uint64(entry)]
                store(coefficients, source, load(coefficients, source) + weight * passed)
    bound = constant + least
    bound -= error * magnitude(bound)
    # Neither NaN nor an overflow is a bound.
    is_finite = math.inf - magnitude(bound)
    store(dual.bounds, 0, if_positive(is_finite, bound, -math.inf))
    store(dual.bounds, 1, if_positive(is_finite, constant, -math.inf))
