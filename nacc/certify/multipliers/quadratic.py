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
from nacc.tape.table import Family, Mask, Tape, taken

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
    if not slots.size or not jacobian.compute(tape.weights, 0 * tape.weights):
        return None
    rows, errors, count = jacobian.rows(), jacobian.errors(), len(slots)
    lengths = np.diff(rows.indptr).astype(float)
    if lengths[:count] @ lengths[count:] > _MOST_PRODUCTS:
        return None
    middle, radius = centred(taken(adjoints, slots))
    is_used = sparse.diags_array(1.0 * (adjoints.magnitude[slots] > 0))
    left, right = sparse.diags_array(middle) @ rows[:count], is_used @ rows[count:]
    left_error = sparse.diags_array(np.abs(middle) + radius) @ errors[:count]
    left_error += sparse.diags_array(radius + 2 * UNIT * np.abs(middle)) @ abs(rows[:count])
    left_error.data = inflate(left_error.data, 6)
    is_nonzero = sparse.diags_array(is_used.diagonal() * (lengths[:count] * lengths[count:] > 0))
    blocks = [is_nonzero @ each for each in (left, left_error, right, errors[count:])]
    support = np.unique(np.concatenate([blocks[1].indices, blocks[3].indices]))
    curvatures = np.zeros(tape.dimension)
    if not support.size:
        return Quadratic(curvatures, 0.0)
    scales = unit_scales(np.sqrt(np.abs(left.multiply(right).sum(0)))[support])
    matrix, doubt = gram(*(_scaled(block, support, scales) for block in blocks))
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


def _scaled(block: Any, support: Any, scales: Array) -> Any:
    return (block[:, support] @ sparse.diags_array(scales)).tocsr()
