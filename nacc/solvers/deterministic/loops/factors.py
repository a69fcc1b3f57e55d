"""The hull's columns as Q R, which is updated as columns and rows come and go.

Every update also keeps `residual`, which is the target's projection on the columns less the target.
The target is `state.lift` in the last coordinate, and 0 elsewhere.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from nacc.backend.jit import Record, inner, outlined, record
from nacc.backend.references import by_reference
from nacc.ir.node import Array
from nacc.solvers.deterministic.loops.vectors import add_scaled, dot, fill, set_scaled


@by_reference
class Factors(NamedTuple):
    """Column j has `basis[j]` of Q and `triangle[slots[j]]` of R, so R's columns never move.

    `slots` is a permutation, whose entries from `state.count` on are unused. So is `coordinates`,
    from `state.rows` on: it says which coordinate each row of Q and of `residual` stands for, and
    `state.lift_row` is the last one's row. `columns` go by slot and coordinate, and stay whole.
    """

    state: Record
    slots: NDArray[np.int64]
    coordinates: NDArray[np.int64]
    columns: Array
    basis: Array
    triangle: Array
    residual: Array
    spare: Array
    cosines: Array
    sines: Array


def new_factors(size: int, capacity: int) -> Factors:
    return Factors(
        record("count rows lift_row", "lift"),
        np.arange(capacity, dtype=np.int64),
        np.arange(size, dtype=np.int64),
        np.empty((capacity, size)),
        np.empty((capacity, size)),
        np.empty((capacity, capacity)),
        np.zeros(size),
        np.zeros(size),
        np.zeros(capacity),
        np.zeros(capacity),
    )


@inner
def reset(factors: Factors, lift: float) -> None:
    """No columns, and all the rows."""
    state, size = factors.state, factors.coordinates.size
    state.count, state.rows, state.lift_row, state.lift = 0, size, size - 1, lift
    for row in range(size):
        factors.coordinates[row], factors.residual[row] = row, 0.0
    factors.residual[-1] = -lift


@inner
def add_column(factors: Factors) -> bool:
    """Takes in the first unused slot. False if rounding leaves nothing to gain by it."""
    independent = _orthogonalize_column(factors, 1e-15)
    if not (independent and dot(factors.spare[: factors.state.rows], factors.residual) < 0):
        return False
    _extend_basis(factors)
    return True


@inner
def rebuild(factors: Factors) -> bool:
    """Factorises afresh, after a change of rows. False if the columns are nearly dependent."""
    state, count, independent = factors.state, factors.state.count, True
    fill(factors.residual, 0.0)
    state.count, factors.residual[state.lift_row] = 0, -state.lift
    for _ in range(count):
        independent &= _orthogonalize_column(factors, 1e-12)
        _extend_basis(factors)
    return independent


@inner
def remove_column(factors: Factors, position: int) -> None:
    state, slots, cosines, sines = factors.state, factors.slots, factors.cosines, factors.sines
    last, freed = state.count - 1, slots[position]
    for j in range(position, last):
        slots[j] = slots[j + 1]
        entries = factors.triangle[slots[j]]
        carried = entries[position]
        for i in range(position, j):
            below = entries[i + 1]
            entries[i] = cosines[i] * carried + sines[i] * below
            carried = cosines[i] * below - sines[i] * carried
        entries[j] = math.sqrt(carried * carried + entries[j + 1] * entries[j + 1])
        cosines[j], sines[j] = carried / entries[j], entries[j + 1] / entries[j]
        _rotate(factors.basis[j][: state.rows], factors.basis[j + 1], cosines[j], sines[j])
    slots[last], state.count = freed, last
    _give_up(factors, factors.basis[last])


@inner
def add_row(factors: Factors) -> None:
    """Takes in the first unused row."""
    state, cosines, sines = factors.state, factors.cosines, factors.sines
    new, coordinate = state.rows, factors.coordinates[state.rows]
    state.rows += 1
    unit = factors.spare[: state.rows]
    fill(unit, 0.0)
    unit[new], factors.residual[new] = 1.0, 0.0
    for j in range(state.count):
        entries = factors.triangle[factors.slots[j]]
        carried = factors.columns[factors.slots[j], coordinate]
        for i in range(j):
            entry = entries[i]
            entries[i] = cosines[i] * entry + sines[i] * carried
            carried = cosines[i] * carried - sines[i] * entry
        length = math.sqrt(entries[j] * entries[j] + carried * carried)
        cosines[j], sines[j], entries[j] = entries[j] / length, carried / length, length
        factors.basis[j, new] = 0.0
        _rotate(factors.basis[j][: state.rows], unit, cosines[j], sines[j])
    _give_up(factors, unit)


@inner
def remove_row(factors: Factors, row: int) -> None:
    """Does nothing if the columns would be dependent without the row."""
    state, cosines, sines = factors.state, factors.cosines, factors.sines
    unit = factors.spare[: state.rows]
    fill(unit, 0.0)
    unit[row] = 1.0
    length = _orthogonalize(factors, unit, cosines, 1.0)
    if not length > 1e-15:
        return
    set_scaled(unit, 1.0 / length, unit)
    add_scaled(factors.residual[: state.rows], -dot(unit, factors.residual), unit)
    # Rotations gather the row into `unit`, which leaves Q with zeros there.
    for j in range(state.count - 1, -1, -1):
        entry = factors.basis[j, row]
        length = math.sqrt(unit[row] * unit[row] + entry * entry)
        cosines[j], sines[j] = unit[row] / length, entry / length
        _rotate(unit, factors.basis[j], cosines[j], sines[j])
    for j in range(state.count):
        entries, carried = factors.triangle[factors.slots[j]], 0.0
        for i in range(j, -1, -1):
            entry = entries[i]
            entries[i] = cosines[i] * entry - sines[i] * carried
            carried = cosines[i] * carried + sines[i] * entry
    drop_row(factors, row)


@inner
def drop_row(factors: Factors, row: int) -> None:
    """The last row in use takes its place. Unless the row is all zeros, `rebuild` must follow."""
    last = factors.state.rows = factors.state.rows - 1
    for j in range(factors.state.count):
        factors.basis[j, row] = factors.basis[j, last]
    factors.residual[row] = factors.residual[last]
    exchange_rows(factors, row, last)


@inner
def exchange_rows(factors: Factors, first: int, second: int) -> None:
    """Changes only what the two rows stand for."""
    coordinates = factors.coordinates
    coordinates[first], coordinates[second] = coordinates[second], coordinates[first]
    if factors.state.lift_row in (first, second):
        factors.state.lift_row = first + second - factors.state.lift_row


@inner
def solve(factors: Factors, solution: Array) -> None:
    """The weights of least squares."""
    state = factors.state
    for j in range(state.count):
        solution[j] = state.lift * factors.basis[j, state.lift_row]
    for j in range(state.count - 1, -1, -1):
        entries = factors.triangle[factors.slots[j]]
        solution[j] /= entries[j]
        add_scaled(solution[:j], -solution[j], entries)


@inner
def squared_distance(factors: Factors, first: Array, second: Array) -> float:
    """Between the sums of the columns under two sets of weights."""
    image = factors.cosines[: factors.state.count]
    fill(image, 0.0)
    for j in range(image.size):
        add_scaled(image[: j + 1], first[j] - second[j], factors.triangle[factors.slots[j]])
    return dot(image, image)


@inner
def refine_residual(factors: Factors) -> None:
    """A short residual has lost digits, and its direction is what the next sample follows."""
    residual, lift = factors.residual[: factors.state.rows], factors.state.lift
    if dot(residual, residual) < 1e-12 * (lift * lift):
        _project_out(factors, residual, factors.cosines)


@inner
def _orthogonalize_column(factors: Factors, tolerance: float) -> bool:
    """Leaves what is new in the next column in `spare`, and says whether that is enough."""
    count, column = factors.state.count, factors.spare[: factors.state.rows]
    whole, entries = factors.columns[factors.slots[count]], factors.triangle[factors.slots[count]]
    for row in range(column.size):
        column[row] = whole[factors.coordinates[row]]
    original = math.sqrt(dot(column, column))
    entries[count] = _orthogonalize(factors, column, entries, original)
    return bool(entries[count] > tolerance * original)


@inner
def _extend_basis(factors: Factors) -> None:
    count, rows = factors.state.count, factors.state.rows
    unit = factors.basis[count][:rows]
    set_scaled(unit, 1.0 / factors.triangle[factors.slots[count], count], factors.spare)
    add_scaled(factors.residual[:rows], -dot(unit, factors.residual), unit)
    factors.state.count += 1


@inner
def _give_up(factors: Factors, unit: Array) -> None:
    """Takes a direction that has left the columns' span out of the projection."""
    state = factors.state
    add_scaled(factors.residual[: state.rows], -state.lift * unit[state.lift_row], unit)


@inner
def _orthogonalize(factors: Factors, vector: Array, coefficients: Array, length: float) -> float:
    """Takes the vector's length and gives that of what is left."""
    fill(coefficients[: factors.state.count], 0.0)
    for _ in range(3):
        _project_out(factors, vector, coefficients)
        before, length = length, math.sqrt(dot(vector, vector))
        if length > 0.1 * before:
            break
    return length


@inner
def _project_out(factors: Factors, vector: Array, coefficients: Array) -> None:
    """Modified Gram-Schmidt, which reads each row of the basis from memory once."""
    for j in range(factors.state.count):
        coefficient = dot(vector, factors.basis[j])
        add_scaled(vector, -coefficient, factors.basis[j])
        coefficients[j] += coefficient


@outlined
def _rotate(first: Array, second: Array, cosine: float, sine: float) -> None:
    for i in range(first.size):
        upper, lower = first[i], second[i]
        first[i], second[i] = cosine * upper + sine * lower, cosine * lower - sine * upper
