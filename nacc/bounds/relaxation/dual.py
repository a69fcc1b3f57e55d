"""Lower bounds whose lines and multipliers are tuned by gradient ascent, one bound to a lane.

One reverse sweep replaces each unit by a line, as in substitute.py and with its rounding terms.
A free unit has one parameter. If the lane holds its argument to one side of 0, as a branch or a
constraint does, that is the multiplier. Otherwise it picks the lower line of a kink or a square.
Any parameters give a true bound. A forward sweep along the same lines gives their gradient.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from nacc.backend import jit
from nacc.bounds.relaxation.envelope import substitute_plane, tilt_plane
from nacc.bounds.relaxation.lanes import (
    LANES,
    clamped,
    if_positive,
    load,
    magnitude,
    new_rows,
    repeat,
    root,
    store,
    times,
)
from nacc.bounds.relaxation.network import FIRST_KINDS, SQUARE, Indices, Kind, NetworkArrays
from nacc.ir.arrays import AnyArray
from nacc.ir.node import Array
from nacc.rigorous.rounding import TINY

_SQUARE = int(FIRST_KINDS[SQUARE])
_UNIT_WORK = 12
_TILT = 0.5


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
        is_square = kind == _SQUARE and unit.high - unit.low < math.inf
        dual.is_free[index] = is_square or is_unstable(kind, unit)
        if dual.is_free[index]:
            store(dual.parameters, index, 0.5 if is_square else 1.0 * (unit.high > -unit.low))
            store(dual.coefficients, index, 0.0)
            store(dual.sides, index, 0.0)
    for index in range(len(dual.partners)):
        dual.partners[index] = 0
    for index in held:
        for square in table.columns[table.starts[index] : table.starts[index + 1]]:
            if table.kinds[square] == _SQUARE and dual.is_free[square]:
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
def _partner_entry(table: NetworkArrays, dual: Dual, index: int) -> int:
    """The entry of the input whose partner this unit is, or else -1."""
    if table.kinds[index] != _SQUARE:
        return -1
    entry = _only_input(table, index, len(dual.partners))
    return entry if entry >= 0 and dual.partners[table.columns[entry]] == index else -1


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
    count, work = _find_cone(table, units, dual)
    cone, sweeps, inputs = dual.cone[:count], 1, len(dual.partners)
    _backward(table, units, dual, cone, inputs)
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
        _backward(table, units, dual, cone, inputs)
        sweeps += 2
    for index in cone:
        if dual.is_free[index]:
            store(dual.parameters, index, load(dual.best, index))
    _backward(table, units, dual, cone, inputs)
    return work * (sweeps + 1)


@jit.inner
def touch(table: NetworkArrays, units: AnyArray, dual: Dual, point: Array) -> int:
    """As `tune`, but takes the lower lines that are highest at `point`. No unit may be held."""
    count, work = _find_cone(table, units, dual)
    cone = dual.cone[:count]
    for index in cone[::-1]:
        kind, unit = table.kinds[index], units[index]
        if kind == Kind.SOURCE:
            store(dual.values, index, point[index] if index < len(point) else 1.0)
            continue
        z = weighted_sum(table, dual.values, index)
        if dual.is_free[index]:
            place = clamped((z - unit.low) / (unit.high - unit.low))
            store(dual.parameters, index, place if kind == _SQUARE else if_positive(z, 1.0, 0.0))
        slope, offset = _line(kind, unit, dual, index)
        store(dual.values, index, slope * z + offset)
    _backward(table, units, dual, cone, len(point))
    return 2 * work


@jit.inner
def _has_plane(table: NetworkArrays, unit: Any, dual: Dual, index: int) -> bool:
    return table.starts[index + 1] <= len(dual.shares) and is_unstable(table.kinds[index], unit)


@jit.inner
def _is_level(unit: Any) -> bool:
    return bool(unit.upper_slope == 0 and unit.lower_slope == 0)


@jit.inner
def _find_cone(table: NetworkArrays, units: AnyArray, dual: Dual) -> tuple[int, int]:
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
            count += _partner_entry(table, dual, index) < 0
            if is_free or not _is_level(units[index]):
                for entry in range(table.starts[index], table.starts[index + 1]):
                    dual.is_read[np.uint64(table.columns[np.uint64(entry)])] = True
                work += table.starts[index + 1] - table.starts[index]
    return count, work + _UNIT_WORK * count


@jit.inner
def _line(kind: int, unit: Any, dual: Dual, index: int) -> tuple[Any, Any]:
    """The slope and the offset that stand for a unit: below it if its coefficient is positive."""
    coefficient = load(dual.coefficients, index)
    slope, offset = repeat(unit.lower_slope), repeat(unit.lower_offset)
    left = 0.0 if kind == Kind.RELU else -1.0
    is_kink = dual.is_free[index] and kind != Kind.RESULT and kind != _SQUARE
    if is_kink:
        slope = left + (1 - left) * load(dual.parameters, index)
    elif dual.is_free[index] and kind == _SQUARE:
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
def _backward(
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
        is_sloped = dual.is_free[index] or not _is_level(unit)
        if not is_sloped and largest == 0:
            continue
        entry = _partner_entry(table, dual, index)
        if entry >= 0:
            pull = load(coefficients, table.columns[entry]) / (
                2 * table.weights[entry] * coefficient
            )
            share = (0.0 - pull - unit.low) / (unit.high - unit.low)
            store(dual.parameters, index, clamped(share))
        if _has_plane(table, unit, dual, index):
            above = if_positive(coefficient, 0.0, coefficient)
            constant += substitute_plane(table, units, dual.shares, index, above, coefficients)
            coefficient = if_positive(coefficient, coefficient, 0.0)
        slope, offset = _line(table.kinds[index], unit, dual, index)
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
        slope, offset = _line(kind, unit, dual, index)
        if not dual.is_free[index] and _is_level(unit):
            store(dual.values, index, offset)
            continue
        z = weighted_sum(table, dual.values, index)
        entry = _partner_entry(table, dual, index)
        if entry >= 0:
            # The plane is level along the input, whose best value is where the line touches.
            shift, source = if_positive(coefficient, 0.5 * slope - z, 0.0), table.columns[entry]
            store(dual.values, source, load(dual.values, source) + shift / table.weights[entry])
            z += shift
        value = slope * z + offset
        if _has_plane(table, unit, dual, index):
            tilt = if_positive(0.0 - coefficient, _TILT * rate, 0.0)
            height = tilt_plane(table, units, dual.shares, index, dual.values, tilt)
            value = if_positive(coefficient, value, height)
        store(dual.values, index, value)
        if entry >= 0 or not dual.is_free[index]:
            continue
        side, parameter = load(dual.sides, index), load(dual.parameters, index)
        is_held, width = magnitude(side), unit.high - unit.low
        away = z - 0.5 * slope if kind == _SQUARE else z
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
