"""What the structural nodes do to NumPy arrays of any dtype, for passes that work on arrays."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import as_strided
from numpy.typing import NDArray

from nacc.ir.node import Concat, Contract, Gather, Shape, View

AnyArray = NDArray[Any]


def rearrange(node: View | Concat | Gather, operands: Sequence[AnyArray]) -> AnyArray:
    """Moves elements as `node` does. Arrays may have extra leading axes, which stay in front.

    A gather's second operand is the plain value of its positions.
    """
    first = np.asarray(operands[0])
    batch = first.shape[: first.ndim - len(node.operands[0].shape)]
    if isinstance(node, Concat):
        return np.concatenate(operands, axis=len(batch) + node.axis)
    if isinstance(node, Gather):
        taken = np.take(first, np.asarray(operands[1], dtype=np.intp), axis=len(batch))
        return np.asarray(taken, dtype=first.dtype)
    if not (node.shape or batch):
        return np.array(first.flat[node.offset], first.dtype)
    flat = np.ascontiguousarray(first).reshape(*batch, node.operands[0].size)
    strides = flat.strides[:-1] + tuple(flat.itemsize * stride for stride in node.strides)
    return as_strided(flat[..., node.offset :], batch + node.shape, strides, writeable=False)


def merge_last(array: AnyArray, axes: Shape) -> AnyArray:
    """`array` with `axes` moved to the end and merged into one, in C order."""
    moved = np.moveaxis(array, axes, range(-len(axes), 0))
    kept = array.ndim - len(axes)
    return moved.reshape(*moved.shape[:kept], math.prod(moved.shape[kept:]))


def pair_off(array: AnyArray, axes: Shape, gate: Callable[[Any, Any], Any]) -> AnyArray:
    """Reduces `axes` in the order that defines the gate view and the softrelu variant."""
    entries = merge_last(array, axes)
    while (count := entries.shape[-1]) > 1:
        winners = gate(entries[..., : count - 1 : 2], entries[..., 1::2])
        entries = np.concatenate([winners, entries[..., count - count % 2 :]], axis=-1)
    return entries[..., 0]


def product_axes(node: Contract) -> tuple[str, Shape]:
    """The labels of a contraction's array of products, and the axes of it that are summed."""
    labels = node.product_labels
    return labels, tuple(range(len(node.shape), len(labels)))
