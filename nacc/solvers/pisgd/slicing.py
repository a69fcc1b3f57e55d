"""Rewrites a graph over all the rows into a graph over one, whose data are parameters."""

from __future__ import annotations

import math

import numpy as np

from nacc.graph import build, gates
from nacc.graph.node import Concat, Contract, Gather, Map, Node, Reduce, Shape, Variable, View
from nacc.graph.strides import Affine, dense_strides

# A node and its row axis. The node's row is its slice there, and keeps the axis at length 1.
Cut = tuple[Node, int]
# For each operand, the axis to cut it on, or None if the row needs all of it.
Sources = tuple[int | None, ...]


def trace_row(root: Cut) -> dict[Cut, Sources | None] | None:
    """Every cut that the root's row needs, with None for data. None if the rows do not separate."""
    trace: dict[Cut, Sources | None] = {}
    pending = [root]
    while pending:
        node, axis = cut = pending.pop()
        if cut in trace:
            continue
        sources = trace[cut] = _sources(node, axis)
        if sources is None and node.varies:
            return None
        pairs = zip(node.operands, sources or (), strict=False)
        pending += [(operand, source) for operand, source in pairs if source is not None]
    return trace


def one_row(losses: Node) -> tuple[Node, dict[Cut, Variable]]:
    """One element of a vector whose rows separate, and the parameters that stand for its data."""
    trace = trace_row((losses, 0))
    assert trace is not None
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


def _row_shape(node: Node, axis: int) -> Shape:
    return (*node.shape[:axis], 1, *node.shape[axis + 1 :])


def _sources(node: Node, axis: int) -> Sources | None:
    if isinstance(node, View):
        return _view_sources(node, axis)
    if not node.varies:
        return None
    if isinstance(node, Map) or (isinstance(node, Concat) and axis != node.axis):
        return (axis,) * len(node.operands)
    if isinstance(node, Reduce):
        return (
            [each for each in range(len(node.operands[0].shape)) if each not in node.axes][axis],
        )
    if isinstance(node, Contract):
        label = node.labels[2][axis]
        return tuple(labels.index(label) if label in labels else None for labels in node.labels[:2])
    if isinstance(node, Gather):
        picked = len(node.operands[1].shape)
        return (None, axis) if axis < picked else (axis - picked + 1, None)
    return None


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
    if isinstance(node, Map):
        return build.apply(node.gate, *operands)
    if isinstance(node, Concat):
        return build.concat(operands, node.axis)
    if isinstance(node, Reduce):
        return build.reduce(node.kind, operands[0], node.axes)
    if isinstance(node, Contract):
        return build.contract(operands[0], operands[1], "{},{}->{}".format(*node.labels))
    return _picked(*operands) if operands[1].varies else build.gather(*operands)


def _picked(table: Node, positions: Node) -> Node:
    """A gather at positions that are parameters, as a product with relu(1 - |position - k|)."""
    choices = build.constant(np.arange(table.shape[0]))
    offsets = build.apply(gates.SUBTRACT, build.reshape(positions, (-1, 1)), choices)
    nearness = build.apply(gates.SUBTRACT, build.constant(1.0), build.apply(gates.ABS, offsets))
    rows = build.reshape(table, (table.shape[0], -1))
    picked = build.contract(build.apply(gates.RELU, nearness), rows, "ik,kj->ij")
    return build.reshape(picked, positions.shape + table.shape[1:])
