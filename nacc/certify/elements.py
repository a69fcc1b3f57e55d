"""Which elements of its operands one element of a node reads. Elements count in C order."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from nacc.certify.circuit import Circuit
from nacc.graph.arrays import AnyArray
from nacc.graph.node import Concat, Contract, Gather, Map, Node, Reduce, Shape, View
from nacc.graph.strides import dense_strides

# A node, and one position in it or an array of them.
Element = tuple[Node, Any]


def sources(circuit: Circuit, node: Node, element: Any) -> list[Element]:
    """A contraction lists all its left factors, then all its right ones.

    `element` may be an array, except in a concatenation.
    """
    if isinstance(node, Map):
        return [(operand, element) for operand in node.operands]
    first = node.operands[0]
    if isinstance(node, View):
        return [(first, node.offset + _position(element, node.shape, node.strides))]
    if isinstance(node, Gather):
        width = math.prod(first.shape[1:])
        row = circuit.fixed[node.operands[1]].flat[element // width].astype(np.intp)
        return [(first, row * width + element % width)]
    if isinstance(node, Concat):
        at, position = concat_sources(node, element)
        return [(node.operands[at], position)]
    if isinstance(node, Reduce):
        return [(first, entry) for entry in np.moveaxis(reduced_entries(node, element), -1, 0)]
    assert isinstance(node, Contract)
    return _factors(node, 0, element) + _factors(node, 1, element)


def reduced_entries(node: Reduce, element: Any) -> AnyArray:
    """The operand's elements that each element reduces, along a new last axis."""
    shape = node.operands[0].shape
    strides = dense_strides(shape)
    kept = tuple(stride for axis, stride in enumerate(strides) if axis not in node.axes)
    lengths, steps = (tuple(each[axis] for axis in node.axes) for each in (shape, strides))
    within = _position(np.arange(math.prod(lengths)), lengths, steps)
    return np.asarray(np.add.outer(_position(element, node.shape, kept), within))


def _position(element: Any, shape: Shape, strides: Shape) -> Any:
    position = 0 * element
    for length, stride in zip(reversed(shape), reversed(strides), strict=True):
        element, index = divmod(element, length)
        position = position + index * stride
    return position


def _factors(node: Contract, at: int, element: Any) -> list[Element]:
    operand, kept = node.operands[at], node.labels[2]
    strides = dict(zip(node.labels[at], dense_strides(operand.shape), strict=True))
    positions = [_position(element, node.shape, tuple(strides.get(label, 0) for label in kept))]
    for label in node.labels[0]:
        if label not in kept:
            steps = [step * strides[label] for step in range(node.lengths[label])]
            positions = [position + step for position in positions for step in steps]
    return [(operand, position) for position in positions]


def concat_sources(node: Concat, element: Any) -> tuple[Any, Any]:
    """The number of the operand that holds each element, and the position there."""
    width = math.prod(node.shape[node.axis + 1 :])
    starts = np.cumsum([0, *(part.shape[node.axis] * width for part in node.operands)])
    row, column = divmod(element, starts[-1])
    at = np.searchsorted(starts, column, side="right") - 1
    return at, row * (starts[at + 1] - starts[at]) + column - starts[at]
