"""Proves that slopes and multipliers near the given ones leave no gradient in an open direction.

Rounding alone leaves some, and over an open side any at all would make the bound -inf. The proof
finds loads, one for each row, that are sure to be enough to cancel it.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from nacc.certify.multipliers.expansion import Expansion, total
from nacc.certify.multipliers.remainders import LoadedRows
from nacc.ir.node import Array
from nacc.rigorous.intervals import Interval, add, centred, point
from nacc.rigorous.rounding import TINY, UNIT, deflate, inflate
from nacc.rigorous.sparse import exceeds, gram, least_solution, unit_scales
from nacc.tape.jacobian import NO_LIMIT, Jacobian
from nacc.tape.table import Indices, Tape, taken

# A load stays within this share of its row's margin.
_SHARE = 0.25
# The margins of one problem span many decades, which squaring cannot bear. So they are capped at a
# multiple of the gradient that they must cancel: of its mean size, or else of each variable's own.
_MEAN_CAPS, _OWN_CAPS = (1e4, 1e8), (1e5, 1e12)
_DENSE_ENTRIES, _SMALL_WORK, _BLAS_GAIN, _MOST_PRODUCTS, _LONGEST_ROW = 3e7, 1e8, 50, 3e8, 32


class Closure(NamedTuple):
    """With loads of at most these sizes, the gradient is one within `gradient`."""

    loads: Array
    gradient: Interval


def closures(expansion: Expansion, rows: LoadedRows, budget: float) -> Iterator[Closure]:
    """The cheaper proof first."""
    usable = np.flatnonzero((rows.margins > 0) & (rows.margins < np.inf))
    chosen = LoadedRows(rows.plus[usable], rows.minus[usable], rows.margins[usable])
    for found in (_one_by_one, _together):
        if closure := found(expansion, chosen, budget):
            loads = np.zeros(len(rows.margins))
            loads[usable] = closure.loads
            yield closure._replace(loads=loads)


def row_jacobian(
    tape: Tape, slopes: Interval, plus: Indices, minus: Indices, columns: Indices, longest: int
) -> Any:
    """The rows and their errors. One that reads a slot of over `longest` entries is left empty."""
    jacobian = Jacobian(tape.table, plus, minus, columns, longest)
    if not jacobian.enclose(slopes):
        return None
    matrix, errors = jacobian.rows(), jacobian.errors()
    if jacobian.kept.size:
        is_short = errors @ (np.arange(jacobian.width) >= len(columns)) == 0
        entries = np.repeat(is_short, np.diff(matrix.indptr))
        ends = np.append(0, np.cumsum(np.diff(matrix.indptr) * is_short))
        shape = len(is_short), len(columns)
        return tuple(
            sparse.csr_array((each.data[entries], each.indices[entries], ends), shape)
            for each in (matrix, errors)
        )
    return matrix, errors


def _one_by_one(expansion: Expansion, rows: LoadedRows, budget: float) -> Closure | None:
    """Each variable that the box would not hold cheaply is held by a row that reads it alone."""
    tape, gradient = expansion.tape, expansion.gradient
    costs = expansion.box_costs(gradient)
    free = np.flatnonzero(tape.lower < tape.upper)
    if not (found := row_jacobian(tape, expansion.slopes, rows.plus, rows.minus, free, 1)):
        return None
    matrix, errors = found
    single = np.flatnonzero(np.diff(matrix.indptr) == 1)
    entries = matrix.indptr[single]
    columns = free[matrix.indices[entries]]
    slopes = deflate(np.abs(matrix.data[entries]) - errors.data[entries])
    strengths = np.zeros(tape.dimension)
    np.maximum.at(strengths, columns, rows.margins[single] * slopes)
    best = np.full(tape.dimension, -1)
    is_best = (rows.margins[single] * slopes == strengths[columns]) & (slopes > 0)
    best[columns[is_best]] = np.flatnonzero(is_best)
    is_held = (best >= 0) & ~(costs <= budget * gradient.magnitude / strengths)
    if not np.isfinite(costs[~is_held]).all():
        return None
    loads = np.zeros(len(rows.margins))
    loads[single[best[is_held]]] = inflate(gradient.magnitude[is_held] / slopes[best[is_held]])
    return Closure(loads, Interval(*(np.where(is_held, 0.0, end) for end in gradient)))


def _together(expansion: Expansion, rows: LoadedRows, budget: float) -> Closure | None:
    """Shows that some z with |z| <= _SHARE solves (margins * rows)' z = gradient."""
    tape, gradient = expansion.tape, expansion.gradient
    free = np.flatnonzero(tape.lower < tape.upper)
    found = row_jacobian(tape, expansion.slopes, rows.plus, rows.minus, free, NO_LIMIT)
    if not found or np.square(np.diff(found[0].indptr), dtype=float).sum() > (
        _MOST_PRODUCTS * (_BLAS_GAIN if _is_dense(found[0]) else 1)
    ):
        found = row_jacobian(tape, expansion.slopes, rows.plus, rows.minus, free, _LONGEST_ROW)
    if not found:
        return None
    # A face of the box is one more row, whose multiplier is the part of the gradient that it holds.
    middle = centred(gradient)[0]
    held = np.where(np.isfinite(expansion.box_costs(point(middle))), middle, 0.0)
    room = np.maximum(np.abs(held), budget / (tape.upper - tape.lower))[free]
    faces = sparse.eye_array(len(free), format="csr")[room > 0]
    matrix = sparse.vstack([found[0], faces], format="csr")
    errors = sparse.vstack([found[1], TINY * faces], format="csr")
    is_read = np.bincount(matrix.indices, minlength=len(free)) > 0
    if gradient.magnitude[free[~is_read]].any():
        return None
    if not is_read.all():
        matrix, errors = matrix[:, is_read], errors[:, is_read]
    target = taken(add(gradient, point(-held)), free[is_read])
    margins = np.append(rows.margins, room[room > 0])
    sizes = target.magnitude + UNIT * np.abs(held[free[is_read]])
    capped = _capped(matrix, margins, target.magnitude, sizes)
    if not any(is_solvable(matrix, errors, each, target, _SHARE) for each in capped):
        return None
    spread = np.zeros(tape.dimension)
    spread[free] = _SHARE * room
    ends = (
        held - inflate(spread, 2) - 2 * UNIT * np.abs(held),
        held + inflate(spread, 2) + 2 * UNIT * np.abs(held),
    )
    return Closure(
        _SHARE * rows.margins, Interval(*(np.where(spread > 0, end, 0.0) for end in ends))
    )


def _capped(matrix: Any, margins: Array, needed: Array, sizes: Array) -> Iterator[Array]:
    """The margins to try, the likeliest first, and none if they could not cancel one variable's."""
    entries = abs(matrix)
    if (needed > _SHARE * (margins @ entries)).any():
        return
    units = entries.sum(0)
    # Rounding leaves some variables far less than others, by chance alone.
    means = sizes + units * np.mean(sizes / units) if len(units) else sizes
    tries = [(means, cap) for cap in _MEAN_CAPS] + [(sizes, cap) for cap in _OWN_CAPS]
    for typical, cap in reversed(tries) if _is_dense(matrix) else tries:
        yield np.fmin(margins, cap / (entries @ np.where(typical > 1e-200, 1 / typical, 0.0)))


def _is_dense(matrix: Any) -> bool:
    count, width = matrix.shape
    products = np.square(np.diff(matrix.indptr), dtype=float).sum()
    is_quick = count * width**2 <= max(_SMALL_WORK, _BLAS_GAIN * min(products, _MOST_PRODUCTS))
    return bool(count * width <= _DENSE_ENTRIES and is_quick)


def is_solvable(matrix: Any, errors: Any, margins: Array, target: Interval, length: float) -> bool:
    """Whether some z within `length` solves (margins * matrix)' z = target, whatever the errors."""
    if not matrix.shape[1]:
        return True
    weights = np.repeat(margins, np.diff(matrix.indptr))
    matrix, errors = matrix.copy(), errors.copy()
    matrix.data *= weights
    sizes = np.zeros(matrix.shape[1])
    np.maximum.at(sizes, matrix.indices, np.abs(matrix.data))
    scales = unit_scales(sizes)
    errors.data = inflate(errors.data * weights + UNIT * np.abs(matrix.data), 3)
    matrix.data *= scales[matrix.indices]
    errors.data = inflate(errors.data * scales[errors.indices])
    target = Interval(target.lower * scales - TINY, target.upper * scales + TINY)
    if _is_dense(matrix):
        return least_solution(matrix.toarray(), errors.toarray(), target) <= length
    needed = total(np.square(target.magnitude / length))
    return needed < 1 and exceeds(*gram(matrix, errors, matrix, errors), needed)
