"""Takes all the products of affine slots as one quadratic form, and proves that semidefinite."""

from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from nacc.certify.multipliers.expansion import total
from nacc.ir.node import Array
from nacc.rigorous.intervals import Interval, centred
from nacc.rigorous.rounding import UNIT, deflate, inflate, round_up
from nacc.rigorous.sparse import exceeds, gram, unit_scales
from nacc.tape.jacobian import NO_LIMIT, Jacobian
from nacc.tape.table import Family, Indices, Mask, Tape, taken

# With the diagonal near 1: curvatures to try to prove, and the lack of it that a box can pay for.
_CURVATURES, _DEFICIT = (1e-4, 1e-10), 1e-11
_MOST_PRODUCTS = 3e8


class Quadratic(NamedTuple):
    """The form is at least sum(curvatures * D^2) - cost over the box."""

    curvatures: Array
    cost: float


def is_in_form(tape: Tape, family: Family) -> Mask:
    is_product = family.rule in ("square", "product")
    return np.asarray(is_product & tape.is_affine[family.operands].all(1))


def prove_quadratic(tape: Tape, adjoints: Interval, x: Array) -> Quadratic | None:
    parts = [family.where(is_in_form(tape, family)) for family in tape.families]
    slots = np.concatenate([part.slots for part in parts])
    factors = np.concatenate([part.operands[:, at] for at in (0, -1) for part in parts])
    free = np.flatnonzero(tape.lower < tape.upper)
    jacobian = Jacobian(tape.table, factors, np.full(len(factors), tape.zero), free, NO_LIMIT)
    if not slots.size or not jacobian.enclose(Interval(tape.weights, tape.weights)):
        return None
    rows, errors, count = jacobian.rows(), jacobian.errors(), len(slots)
    lengths = np.diff(rows.indptr).astype(float)
    if lengths[:count] @ lengths[count:] > _MOST_PRODUCTS:
        return None
    weights = taken(adjoints, slots)
    is_used = (weights.magnitude > 0) & (lengths[:count] * lengths[count:] > 0)
    curvatures = np.zeros(tape.dimension)
    if not is_used.any():
        return Quadratic(curvatures, 0.0)
    support, blocks = _factors(rows, errors.data, weights, is_used)
    scales = unit_scales(np.sqrt(np.abs(blocks[0].multiply(blocks[2]).sum(0))))
    for block in blocks:
        block.data *= scales[block.indices]
    matrix, doubt = gram(*blocks)
    support = free[support]
    for curvature in _CURVATURES:
        if exceeds(matrix, doubt, curvature):
            curvatures[support] = deflate(curvature / scales / scales)
            return Quadratic(curvatures, 0.0)
    x, widths = x[support], tape.upper[support] - tape.lower[support]
    reach = round_up(np.maximum(tape.upper[support] - x, x - tape.lower[support])) / scales
    deficits = np.where(np.isfinite(widths), _DEFICIT, 0.0)
    if deficits.any() and exceeds(matrix, doubt, -deficits):
        return Quadratic(curvatures, total((_DEFICIT * reach * reach)[deficits > 0], 4))
    return None


def _factors(
    rows: Any, errors: Array, weights: Interval, is_used: Mask
) -> tuple[Indices, list[Any]]:
    """The columns that are read, and on those the weighted left rows and the right rows.

    Each of the two is followed by its errors.
    """
    lengths, are_used = np.diff(rows.indptr), np.tile(is_used, 2)
    kept = np.repeat(are_used, lengths)
    support, columns = np.unique(rows.indices[kept], return_inverse=True)
    left_lengths, right_lengths = np.split(lengths[are_used], 2)
    (left, right), (left_error, right_error), (left_columns, right_columns) = (
        np.split(each, [left_lengths.sum()]) for each in (rows.data[kept], errors[kept], columns)
    )
    middle, radius = (np.repeat(each[is_used], left_lengths) for each in centred(weights))
    size = np.abs(middle)
    left_error = (size + radius) * left_error + (radius + 2 * UNIT * size) * np.abs(left)
    sides = (
        ((middle * left, inflate(left_error, 6)), left_columns, left_lengths),
        ((right, right_error), right_columns, right_lengths),
    )
    # SciPy sorts a matrix's indices in place, so no two may share them.
    return support, [
        sparse.csr_array(
            (entries, indices.copy(), np.append(0, np.cumsum(counts))), (len(counts), len(support))
        )
        for pair, indices, counts in sides
        for entries in pair
    ]
