"""Which elements of its operands one element of a node reads. Elements count in C order."""

from __future__ import annotations

import bisect
import itertools
import math

from nacc.certify.circuit import Circuit
from nacc.graph.node import Concat, Contract, Gather, Map, Node, Reduce, Shape, View
from nacc.graph.strides import dense_strides

Element = tuple[Node, int]


def sources(circuit: Circuit, node: Node, element: int) -> list[Element]:
    """A contraction lists all its left factors, then all its right ones."""
    if isinstance(node, Map):
        return [(operand, element) for operand in node.operands]
    first = node.operands[0]
    if isinstance(node, View):
        return [(first, node.offset + _position(element, node.shape, node.strides))]
    if isinstance(node, Gather):
        width = math.prod(first.shape[1:])
        row = int(circuit.fixed[node.operands[1]].flat[element // width])
        return [(first, row * width + element % width)]
    if isinstance(node, Concat):
        return [_joined(node, element)]
    if isinstance(node, Reduce):
        kept = [axis for axis in range(len(first.shape)) if axis not in node.axes]
        strides = dense_strides(first.shape)
        start = _position(element, node.shape, tuple(strides[axis] for axis in kept))
        return _walk(first, start, [(first.shape[axis], strides[axis]) for axis in node.axes])
    assert isinstance(node, Contract)
    return _factors(node, 0, element) + _factors(node, 1, element)


def _position(element: int, shape: Shape, strides: Shape) -> int:
    position = 0
    for length, stride in zip(reversed(shape), reversed(strides), strict=True):
        element, index = divmod(element, length)
        position += index * stride
    return position


def _walk(node: Node, start: int, axes: list[tuple[int, int]]) -> list[Element]:
    positions = [start]
    for length, stride in axes:
        positions = [position + step * stride for position in positions for step in range(length)]
    return [(node, position) for position in positions]


def _factors(node: Contract, at: int, element: int) -> list[Element]:
    operand, kept = node.operands[at], node.labels[2]
    strides = dict(zip(node.labels[at], dense_strides(operand.shape), strict=True))
    start = _position(element, node.shape, tuple(strides.get(label, 0) for label in kept))
    summed = [label for label in node.labels[0] if label not in kept]
    return _walk(operand, start, [(node.lengths[label], strides[label]) for label in summed])


def _joined(node: Concat, element: int) -> Element:
    width = math.prod(node.shape[node.axis + 1 :])
    starts = [0, *itertools.accumulate(part.shape[node.axis] * width for part in node.operands)]
    row, column = divmod(element, starts[-1])
    at = bisect.bisect_right(starts, column) - 1
    return node.operands[at], row * (starts[at + 1] - starts[at]) + column - starts[at]
