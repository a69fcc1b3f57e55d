"""Bounds on arrays of any size, in bounded memory.

A collapsed array has length 1 along some axes of its node, where one number bounds every element.
"""

import math
from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any

import numpy as np

from nacc.ir.arrays import rearrange
from nacc.ir.node import Array, Concat, Contract, Gather, Node, Shape, View
from nacc.ir.strides import Affine, unflatten
from nacc.rigorous import linear, magnitudes
from nacc.rigorous.rounding import inflate, norm_up

# np.max for an upper bound, np.min for a lower one.
Keep = Callable[..., Any]
MOST_ELEMENTS = 4_000_000
# A view costs no arithmetic and a product in BLAS very little, so they may exceed the cap.
_VIEW_FACTOR, _PRODUCT_FACTOR = 8, 256


def element_cap(nodes: Sequence[Node]) -> int:
    """The most elements that one node may hold, so that all together stay in MOST_ELEMENTS."""
    sizes = sorted(node.size for node in nodes if node.varies and not isinstance(node, View))
    left = MOST_ELEMENTS
    for at, size in enumerate(sizes):
        if size * (len(sizes) - at) > left:
            return max(1, left // (len(sizes) - at))
        left -= size
    return MOST_ELEMENTS


def without_repeats(array: Any) -> Array:
    """Collapses the axes along which a broadcast repeats."""
    held: Array = np.asarray(array)
    return held[(*(slice(None if stride else 1) for stride in held.strides), ...)]


def fitted(shape: Shape, cap: int) -> Shape:
    """`shape` with its longest axes collapsed until it fits."""
    lengths = list(shape)
    while math.prod(lengths) > max(cap, 1):
        lengths[lengths.index(max(lengths))] = 1
    return tuple(lengths)


def collapse(array: Array, shape: Shape, keep: Keep) -> Array:
    axes = tuple(axis for axis, length in enumerate(shape) if length == 1 < array.shape[axis])
    return keep(array, axes, keepdims=True) if axes else array


def move(node: View | Concat | Gather, operands: Sequence[Array], cap: int, keep: Keep) -> Array:
    """`rearrange` for collapsed operands. A gather's positions are whole."""
    if isinstance(node, View):
        return _view(node, operands[0], _VIEW_FACTOR * cap, keep)
    if isinstance(node, Gather):
        table, positions = operands
        if len(table) > 1 and positions.size * table[0].size <= cap:
            return np.asarray(rearrange(node, operands))
        return np.reshape(keep(table, 0), (1,) * positions.ndim + table.shape[1:])
    common = [max(lengths) for lengths in zip(*(part.shape for part in operands), strict=True)]
    common[node.axis] = node.shape[node.axis]
    shape = fitted(tuple(common), cap)
    parts = []
    for operand, part in zip(node.operands, operands, strict=True):
        length = min(operand.shape[node.axis], shape[node.axis])
        own = (*shape[: node.axis], length, *shape[node.axis + 1 :])
        parts.append(np.broadcast_to(collapse(part, own, keep), own))
    return collapse(np.concatenate(parts, node.axis), shape, keep)


def _view(node: View, array: Array, cap: int, keep: Keep) -> Array:
    source = node.operands[0].shape
    while math.prod(shape := _view_shape(node, array.shape)) > cap:
        array = collapse(array, fitted(array.shape, array.size - 1), keep)
    if array.size == 1:
        return array.reshape(shape)
    if array.shape == source:
        return without_repeats(rearrange(node, [array]))
    steps = zip(np.indices(shape, sparse=True), node.strides, strict=True)
    flat = node.offset + sum(index * stride for index, stride in steps)
    return np.asarray(np.broadcast_to(array, source)[np.unravel_index(flat, source)])


def _view_shape(node: View, held: Shape) -> Shape:
    """The view's shape, collapsed where it moves only along collapsed axes of the operand."""
    source = node.operands[0].shape
    whole = [axis for axis, length in enumerate(held) if length > 1]
    period = math.prod(source[whole[0] :]) if whole else 1
    moves = [stride % period != 0 for stride in node.strides]
    if indices := unflatten(Affine(node.offset, node.strides), node.shape, source):
        moves = [any(indices[axis].strides[at] for axis in whole) for at in range(len(moves))]
    return tuple(length if moving else 1 for length, moving in zip(node.shape, moves, strict=True))


def repeats(shape: Shape, array: Array, axes: Sequence[int] | None = None) -> int:
    """How many elements each number of `array` stands for along `axes`."""
    chosen = range(len(shape)) if axes is None else axes
    return math.prod(shape[axis] for axis in chosen if array.shape[axis] == 1)


def times(left: Any, right: Any) -> Array:
    return _on_arrays(magnitudes.multiply, left, right)


def plus(*terms: Any) -> Array:
    return _on_arrays(magnitudes.add, *terms)


def _on_arrays(operation: Callable[..., Any], *operands: Any) -> Array:
    """`magnitudes` lets one float stand for any shape, where these arrays must keep their axes."""
    found = reduce(operation, map(np.atleast_1d, operands))
    return np.reshape(found, np.broadcast_shapes(*map(np.shape, operands)))


def total(shape: Shape, array: Array, axes: Shape | None = None) -> Array:
    """At least the sum of a nonnegative collapsed array."""
    return times(inflate(array.sum(axes), array.size), float(repeats(shape, array, axes)))


def length(shape: Shape, array: Array, axes: Shape | None = None) -> Array:
    """At least the Euclidean norm of a collapsed array."""
    return times(norm_up(array, axes), magnitudes.root(float(repeats(shape, array, axes))))


def product_shapes(node: Contract, left: Shape, right: Shape, cap: int) -> tuple[Shape, Shape]:
    """The shapes to which a contraction's operands must be collapsed to fit the cap."""
    first, second, kept = node.labels
    held = dict.fromkeys(node.lengths, 1)
    for label, size in zip(first + second, left + right, strict=True):
        held[label] = max(held[label], size)
    held.update(zip(kept, fitted(tuple(held[label] for label in kept), cap), strict=True))
    held.update(zip(held, fitted(tuple(held.values()), _PRODUCT_FACTOR * cap), strict=True))
    return tuple(held[label] for label in first), tuple(held[label] for label in second)


def product(
    node: Contract, left: Array, right: Array, labels: linear.Labels | None = None
) -> Array:
    """The contraction of collapsed operands, within `summed_terms` roundings."""
    first, second, kept = labels or node.labels
    held = dict(zip(first, left.shape, strict=True))
    for label, size in zip(second, right.shape, strict=True):
        held[label] = max(held.get(label, 1), size)
    left = np.broadcast_to(left, [held[label] for label in first])
    right = np.broadcast_to(right, [held[label] for label in second])
    copies = math.prod(node.lengths[label] // held[label] for label in held if label not in kept)
    return np.asarray(linear.contract((first, second, kept), left, right) * float(copies))


def product_above(
    node: Contract, left: Array, right: Array, labels: linear.Labels | None = None
) -> Array:
    """At least the contraction of nonnegative operands, which may be infinite."""
    terms = math.prod(n for k, n in node.lengths.items() if k not in (labels or node.labels)[2])
    if np.isfinite(left).all() and np.isfinite(right).all():
        return np.asarray(inflate(product(node, left, right, labels), terms + 1))
    is_left, is_right = (~(each < np.inf) for each in (left, right))
    finite = product_above(node, np.where(is_left, 0, left), np.where(is_right, 0, right), labels)
    unbounded = product(node, is_left.astype(float), np.sign(right), labels)
    unbounded += product(node, np.sign(left), is_right.astype(float), labels)
    return np.where(unbounded == 0, finite, np.inf)
