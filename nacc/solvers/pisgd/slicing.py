"""Rewrites a graph over all the rows into a graph over one, whose data are parameters."""

import math
from collections.abc import Iterable

import numpy as np

from nacc.ir import build, cuts
from nacc.ir.node import (
    Concat,
    Gather,
    Node,
    Shape,
    Variable,
    View,
    ordered,
)
from nacc.ir.strides import Affine, dense_strides
from nacc.ops import gates

# A node and its row axis. The node's row is its slice there, and keeps the axis at length 1.
Cut = tuple[Node, int]
# For each operand, the axis to cut it on, or None if the row needs all of it.
Sources = tuple[int | None, ...]


def data_cuts(roots: Iterable[Node]) -> list[Cut]:
    """The cuts under the roots whose rows can each be computed alone, and from a row of data."""
    reads_data: dict[Cut, bool] = {}
    for node in ordered(roots, stop=lambda node: not (node.varies or isinstance(node, View))):
        for axis in (axis for axis, length in enumerate(node.shape) if length > 1):
            sources = _sources(node, axis)
            if sources is None:
                if not node.varies:
                    reads_data[node, axis] = True
            elif all(cut in reads_data for cut in _cuts(node, sources)):
                reads_data[node, axis] = any(reads_data[cut] for cut in _cuts(node, sources))
    return [cut for cut, reads in reads_data.items() if reads]


def one_row(losses: Node) -> tuple[Node, dict[Cut, Variable]]:
    """One element of a vector whose rows separate, and the parameters that stand for its data."""
    trace: dict[Cut, Sources | None] = {}
    pending = [(losses, 0)]
    while pending:
        if (cut := pending.pop()) not in trace:
            sources = trace[cut] = _sources(*cut)
            pending += _cuts(cut[0], sources) if sources else []
    rows: dict[Cut, Node] = {}
    parameters: dict[Cut, Variable] = {}
    for node, axis in sorted(trace, key=lambda cut: (cut[0].serial, cut[1])):
        sources = trace[node, axis]
        if sources is None:
            box = (build.constant(-math.inf), build.constant(math.inf))
            parameter = Variable("row", "input", _row_shape(node, axis), box, None)
            rows[node, axis] = parameters[node, axis] = parameter
        else:
            pairs = zip(node.operands, sources, strict=True)
            operands = [each if source is None else rows[each, source] for each, source in pairs]
            rows[node, axis] = _rebuilt(node, axis, sources, operands)
    return build.reshape(rows[losses, 0], ()), parameters


def _cuts(node: Node, sources: Sources) -> list[Cut]:
    pairs = zip(node.operands, sources, strict=True)
    return [(operand, axis) for operand, axis in pairs if axis is not None]


def _row_shape(node: Node, axis: int) -> Shape:
    return (*node.shape[:axis], 1, *node.shape[axis + 1 :])


def _sources(node: Node, axis: int) -> Sources | None:
    """None for data, and for a varying node whose rows do not separate."""
    if isinstance(node, View):
        return _view_sources(node, axis)
    if not node.varies or not node.operands or (isinstance(node, Concat) and axis == node.axis):
        return None
    _, pieces = cuts.cut(cuts.Piece(node, axis, 0, 1))
    return tuple(piece.axis for piece in pieces)


def _view_sources(node: View, axis: int) -> Sources | None:
    if node.strides[axis] == 0:
        return (None,)
    shape = node.operands[0].shape
    for source, steps in enumerate(zip(shape, dense_strides(shape), strict=True)):
        if steps == (node.shape[axis], node.strides[axis]) and _within_row(node, axis):
            return (source,)
    return None


def _within_row(node: View, axis: int) -> Affine | None:
    """The view's positions in one row of its operand, unless its other axes stray between rows."""
    inner = node.strides[axis]
    period = inner * node.shape[axis]
    strides = [0 if each == axis else stride for each, stride in enumerate(node.strides)]
    near = Affine(node.offset % period, tuple(each if each % period else 0 for each in strides))
    lowest, highest = near.span(node.shape)
    if lowest < 0 or highest >= inner:
        return None
    return Affine(
        node.offset // period * inner + near.offset,
        tuple(stride if stride % period else stride // period * inner for stride in strides),
    )


def _rebuilt(node: Node, axis: int, sources: Sources, operands: list[Node]) -> Node:
    if isinstance(node, View):
        whole = Affine(node.offset, node.strides)
        position = whole if sources[0] is None else _within_row(node, axis)
        assert position is not None
        return build.view(operands[0], _row_shape(node, axis), *position)
    if isinstance(node, Gather) and operands[1].varies:
        return _picked(*operands)
    return node.rebuilt(tuple(operands))


def _picked(table: Node, positions: Node) -> Node:
    """A gather at positions that are parameters, as a product with relu(1 - |position - k|)."""
    choices = build.constant(np.arange(table.shape[0]))
    offsets = build.apply(gates.SUBTRACT, build.reshape(positions, (-1, 1)), choices)
    nearness = build.apply(gates.SUBTRACT, build.constant(1.0), build.apply(gates.ABS, offsets))
    rows = build.reshape(table, (table.shape[0], -1))
    picked = build.contract(build.apply(gates.RELU, nearness), rows, "ik,kj->ij")
    return build.reshape(picked, positions.shape + table.shape[1:])
