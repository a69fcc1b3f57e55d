"""Which elements of its operands one element of a node reads. Elements count in C order."""

import math
from typing import Any

import numpy as np

from nacc.ir.arrays import AnyArray
from nacc.ir.node import Concat, Contract, Gather, Map, Node, Reduce, Shape, View
from nacc.ir.strides import dense_strides
from nacc.ops.dispatch import MissingRuleError

# A node, and one position in it or an array of them.
Element = tuple[Node, Any]


def sources(node: Node, element: Any, positions: AnyArray | None = None) -> list[Element]:
    """A contraction lists all its left factors, then all its right ones.

    `element` may be an array, except in a concatenation. A gather needs its `positions`.
    """
    if isinstance(node, Map):
        return [(operand, element) for operand in node.operands]
    first = node.operands[0]
    if isinstance(node, View):
        return [(first, node.offset + strided(element, node.shape, node.strides))]
    if isinstance(node, Gather):
        width = math.prod(first.shape[1:])
        row = np.asarray(positions).flat[element // width].astype(np.intp)
        return [(first, row * width + element % width)]
    if isinstance(node, Concat):
        at, position = concat_sources(node, element)
        return [(node.operands[at], position)]
    if isinstance(node, Reduce):
        return [(first, entry) for entry in np.moveaxis(reduced_entries(node, element), -1, 0)]
    if isinstance(node, Contract):
        return _factors(node, 0, element) + _factors(node, 1, element)
    raise MissingRuleError(node)


def reduced_entries(node: Reduce, element: Any, which: AnyArray | None = None) -> AnyArray:
    """The operand's elements that each element reduces, or just `which` of them, on last axes."""
    shape = node.operands[0].shape
    strides = dense_strides(shape)
    kept = tuple(stride for axis, stride in enumerate(strides) if axis not in node.axes)
    lengths, steps = (tuple(each[axis] for axis in node.axes) for each in (shape, strides))
    within = strided(np.arange(node.count) if which is None else which, lengths, steps)
    return np.asarray(np.add.outer(strided(element, node.shape, kept), within))


def strided(element: Any, shape: Shape, strides: Shape) -> Any:
    """`index . strides`, for the index that each element has in `shape`."""
    position = 0 * element
    for length, stride in zip(reversed(shape), reversed(strides), strict=True):
        element, index = divmod(element, length)
        position = position + index * stride
    return position


def _factors(node: Contract, at: int, element: Any) -> list[Element]:
    operand, kept = node.operands[at], node.labels[2]
    strides = dict(zip(node.labels[at], dense_strides(operand.shape), strict=True))
    positions = [strided(element, node.shape, tuple(strides.get(label, 0) for label in kept))]
    for label in node.labels[0]:
        if label not in kept:
            steps = [step * strides[label] for step in range(node.lengths[label])]
            positions = [position + step for position in positions for step in steps]
    return [(operand, position) for position in positions]


def concat_sources(node: Concat, element: Any) -> tuple[Any, Any]:
    """The number of the operand that holds each element, and the position there."""
    starts = _concat_starts(node)
    row, column = divmod(element, starts[-1])
    at = np.searchsorted(starts, column, side="right") - 1
    return at, row * (starts[at + 1] - starts[at]) + column - starts[at]


def _concat_starts(node: Concat) -> AnyArray:
    """Where each operand begins within a row."""
    return np.cumsum([0, *(math.prod(part.shape[node.axis :]) for part in node.operands)])
