"""The linear nodes and their transposes, on arrays that may have extra leading axes.

These round as NumPy does: `nacc.rigorous.rounding.sum_error` bounds what their sums lose.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import as_strided
from numpy.typing import DTypeLike

from nacc.ir.arrays import AnyArray, rearrange
from nacc.ir.node import Concat, Contract, Gather, Shape, View
from nacc.ir.strides import Affine, dense_strides, injective, substitute, unflatten

Labels = tuple[str, str, str]


def contract(labels: Labels, left: AnyArray, right: AnyArray) -> AnyArray:
    """A Contract through matmul. Extra leading axes broadcast, and stay in front.

    The operand with the result's longest axis goes innermost, where NumPy's loops are fastest.
    """
    first, second, kept = labels
    lengths = {
        label: length
        for names, array in ((first, left), (second, right))
        for label, length in zip(names[::-1], array.shape[::-1], strict=False)
    }
    if kept and max(reversed(kept), key=lengths.__getitem__) not in second:
        first, second, left, right = second, first, right, left
    # Axes that are grouped in the order of their memory merge without a copy.
    left_order, right_order = _memory_order(left, first), _memory_order(right, second)
    shared = left_order if left.size > right.size else right_order
    stacked = [label for label in shared if label in first and label in second and label in kept]
    inner = [label for label in shared if label not in kept]
    rows = [label for label in left_order if label not in second]
    columns = [label for label in right_order if label not in first]
    product = _matmul(
        _grouped(left, first, (stacked, rows, inner), lengths),
        _grouped(right, second, (stacked, inner, columns), lengths),
    )
    made, extra = stacked + rows + columns, product.ndim - 3
    product = product.reshape([*product.shape[:extra], *(lengths[label] for label in made)])
    return product.transpose([*range(extra), *(extra + made.index(label) for label in kept)])


def _memory_order(array: AnyArray, names: str) -> list[str]:
    strides = dict(zip(names[::-1], array.strides[::-1], strict=False))
    return sorted(names, key=lambda label: -abs(strides[label]))


def _grouped(
    array: AnyArray, names: str, groups: Sequence[list[str]], lengths: dict[str, int]
) -> AnyArray:
    extra = array.ndim - len(names)
    axes = [extra + names.index(label) for group in groups for label in group]
    merged = [math.prod(lengths[label] for label in group) for group in groups]
    return array.transpose([*range(extra), *axes]).reshape(*array.shape[:extra], *merged)


def _matmul(left: AnyArray, right: AnyArray) -> AnyArray:
    """Makes one product of many where a whole stack meets the same matrix."""
    (rows, inner), columns = left.shape[-2:], right.shape[-1]
    if inner == 1:
        return np.asarray(left * right)
    shape = (*np.broadcast_shapes(left.shape[:-2], right.shape[:-2]), rows, columns)
    if right.size == inner * columns:
        return np.reshape(np.dot(left.reshape(-1, inner), right.reshape(inner, columns)), shape)
    if left.size == rows * inner and columns == 1:
        return np.reshape(np.dot(right.reshape(-1, inner), left.reshape(rows, inner).T), shape)
    return np.asarray(left @ right)


def pullback_labels(node: Contract, at: int) -> Labels:
    """Contracts the node's adjoint with the other operand into the adjoint of operand `at`."""
    return node.labels[2], node.labels[1 - at], node.labels[at]


def summed_terms(node: Contract, at: int = 2) -> int:
    """How many products make one element of the node, or of the adjoint of operand `at`."""
    return math.prod(size for label, size in node.lengths.items() if label not in node.labels[at])


def zeros(batch: Shape, shape: Shape, dtype: DTypeLike, outermost: Shape = ()) -> AnyArray:
    """Zeros of `batch + shape`. In memory, the `outermost` axes lead and the longest other ends."""
    others = [axis for axis in range(len(shape)) if axis not in outermost]
    others.sort(key=lambda axis: shape[axis] == max(shape))
    order = [*range(len(batch)), *(len(batch) + axis for axis in (*outermost, *others))]
    stored = np.zeros([(batch + shape)[axis] for axis in order], dtype)
    return stored.transpose([order.index(axis) for axis in range(len(order))])


def select(node: View | Concat | Gather, operands: Sequence[AnyArray]) -> AnyArray:
    """Like `rearrange`, but a view copies nothing even if its operand is not in C order."""
    first = operands[0]
    if isinstance(node, View):
        if not node.shape and len(node.operands[0].shape) == 1:
            return first[..., node.offset]
        if is_reshape(node):
            return first.reshape(_batch(first, node.operands[0].shape) + node.shape)
        if (window := _window(node, first, node.shape)) is not None:
            return window
    return rearrange(node, operands)


def transpose(
    node: View | Concat | Gather, adjoint: AnyArray, at: int = 0, positions: AnyArray | None = None
) -> AnyArray:
    """Sums each element of `adjoint` into the element of operand `at` that it came from.

    A gather needs the value of its `positions`. The result may share memory with `adjoint`.
    """
    batch, shape = _batch(adjoint, node.shape), node.operands[at].shape
    if isinstance(node, Concat):
        start = sum(operand.shape[node.axis] for operand in node.operands[:at])
        leading = (slice(None),) * (len(batch) + node.axis)
        return adjoint[(*leading, slice(start, start + shape[node.axis]))]
    if isinstance(node, View) and is_reshape(node):
        return adjoint.reshape(batch + shape)
    total = zeros(batch, shape, adjoint.dtype)
    add_transpose(node, adjoint, total, positions)
    return total


def add_transpose(
    node: View | Gather, adjoint: AnyArray, total: AnyArray, positions: AnyArray | None = None
) -> None:
    """Adds the transpose to `total` in place, at a cost that follows the node's own size."""
    extra = adjoint.ndim - len(node.shape)
    if isinstance(node, Gather):
        rows = np.asarray(positions, dtype=np.intp).ravel()
        length, width = total.shape[extra], math.prod(total.shape[extra + 1 :])
        starts = np.arange(math.prod(total.shape[:extra]))[:, None] * length + rows
        targets = starts if width == 1 else (starts * width)[..., None] + np.arange(width)
        # On more than one axis, np.add.at takes a far slower path than bincount.
        sums = np.bincount(targets.ravel(), adjoint.ravel(), total.size)
        total += sums.reshape(total.shape).astype(total.dtype, copy=False)
        return
    if not node.shape and total.ndim == extra + 1:
        total[..., node.offset] += adjoint
        return
    repeated = tuple(extra + axis for axis, stride in enumerate(node.strides) if stride == 0)
    if repeated:
        adjoint = adjoint.sum(repeated, dtype=adjoint.dtype, keepdims=True)
    shape = adjoint.shape[extra:]
    window = _window(node, total, shape)
    if window is not None:
        _add_through(window, adjoint, node.strides)
        return
    flat = np.zeros((*total.shape[:extra], node.operands[0].size), total.dtype)
    strides = flat.strides[:-1] + tuple(flat.itemsize * stride for stride in node.strides)
    _add_through(
        as_strided(flat[..., node.offset :], adjoint.shape, strides), adjoint, node.strides
    )
    total += flat.reshape(total.shape)


def most_copies(node: View | Concat | Gather, positions: AnyArray | None = None) -> int:
    """At least the number of terms in any one sum of the transpose."""
    if isinstance(node, Concat):
        return 1
    if isinstance(node, Gather):
        return int(np.bincount(np.asarray(positions, dtype=np.intp).ravel()).max())
    return math.prod(node.shape[axis] for axis in _overlapping(node.strides, node.shape))


def _batch(array: AnyArray, shape: Shape) -> Shape:
    return array.shape[: array.ndim - len(shape)]


def is_reshape(node: View) -> bool:
    return node.size == node.operands[0].size and node.strides == dense_strides(node.shape)


def _window(node: View, array: AnyArray, shape: Shape) -> AnyArray | None:
    """The view on the memory of `array`, if each of the operand's indices is affine in its own."""
    source = node.operands[0].shape
    indices = unflatten(Affine(node.offset, node.strides), node.shape, source)
    if indices is None:
        return None
    extra = array.ndim - len(source)
    corner: Any = (..., *(slice(index.offset, None) for index in indices))
    steps = substitute(Affine(0, array.strides[extra:]), indices, len(shape)).strides
    return as_strided(array[corner], array.shape[:extra] + shape, array.strides[:extra] + steps)


def _overlapping(strides: Shape, shape: Shape) -> list[int]:
    """Axes that, once fixed, leave no two indices on one element. Short ones are preferred."""
    free, fixed = [1] * len(shape), []
    for axis in sorted(range(len(shape)), key=lambda axis: -shape[axis]):
        free[axis] = shape[axis]
        if not injective(Affine(0, strides), tuple(free)):
            free[axis] = 1
            fixed.append(axis)
    return fixed


def _add_through(window: AnyArray, adjoint: AnyArray, strides: Shape) -> None:
    extra = adjoint.ndim - len(strides)
    axes = [extra + axis for axis in _overlapping(strides, adjoint.shape[extra:])]
    window, adjoint = (np.moveaxis(each, axes, range(len(axes))) for each in (window, adjoint))
    for index in np.ndindex(adjoint.shape[: len(axes)]):
        part = window[(*index, ...)]
        part += adjoint[index]
