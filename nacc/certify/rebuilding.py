"""Copies a node onto other operands, for the rewrites that prepare a circuit."""

from __future__ import annotations

from collections.abc import Sequence

from nacc.graph.node import Concat, Contract, Gather, Map, Node, Reduce, View


def rebuilt(node: Node, operands: Sequence[Node]) -> Node:
    """The same operation at the same place. A view's operand must keep its shape."""
    made: Node
    if isinstance(node, Map):
        made = Map(node.gate, tuple(operands))
    elif isinstance(node, Reduce):
        made = Reduce(node.kind, operands[0], node.axes)
    elif isinstance(node, Contract):
        made = Contract(operands[0], operands[1], node.labels)
    elif isinstance(node, Concat):
        made = Concat(tuple(operands), node.axis)
    elif isinstance(node, View):
        made = View(operands[0], node.shape, node.offset, node.strides)
    else:
        made = Gather(*operands)
    made.place = node.place
    return made
