"""Rewrites a node into an equal one whose convexity shows, or that the tape has a slot for.

Each rewrite holds exactly, in real numbers, wherever the written form is defined. The order of a
certificate's slopes depends on those that make or remove a kink.
"""

from nacc.ir import build
from nacc.ir.node import Map, Named, Node, Reduce
from nacc.ops import gates
from nacc.tape.curves import ENTROPY, HUBER, RECIPROCAL
from nacc.tape.forms.logarithms import logarithm, softplus
from nacc.tape.forms.patterns import MOST_PARTS, Values, filled, is_gate, negated, over
from nacc.tape.forms.products import product
from nacc.tape.forms.roots import pseudo_huber, square_root

_XLOGX_SHIFT = 2.0**-1000


def rewritten(node: Node, values: Values) -> Node | None:
    if isinstance(node, Named) and node.function == "huber":
        return Map(HUBER, tuple(build.broadcast(each, node.shape) for each in node.arguments))
    if isinstance(node, Named) and node.function == "xlogx":
        return Map(ENTROPY, (node.arguments[0], filled(_XLOGX_SHIFT, node)))
    if isinstance(node, Reduce):
        operand = node.operands[0]
        if node.name == "min":
            return negated(Reduce("max", negated(operand), node.axes))
        if node.name == "max" and len(parts := branches(operand)) > 1:
            return over("max", parts, node.axes)
    if not isinstance(node, Map):
        return None
    first, last = node.operands[0], node.operands[-1]
    if node.gate is gates.MIN:
        return negated(Map(gates.MAX, (negated(first), negated(last))))
    if node.gate is gates.DIVIDE and not first.varies:
        return Map(gates.MULTIPLY, (first, Map(RECIPROCAL, (last,))))
    if node.gate is gates.DIVIDE:
        return pseudo_huber(first, last, values)
    if node.gate is gates.LOG1P and is_gate(first, gates.EXP):
        return softplus(first.operands[0])
    if node.gate is gates.LOG:
        return logarithm(first, values)
    if node.gate is gates.SQRT:
        return square_root(first, values)
    if node.is_product and first is not last:
        return product(node, values)
    return None


def branches(node: Node, depth: int = MOST_PARTS) -> list[Node]:
    """The arrays whose elementwise maximum the node is."""
    if is_gate(node, gates.ABS):
        return [node.operands[0], negated(node.operands[0])]
    if is_gate(node, gates.RELU):
        return [node.operands[0], filled(0.0, node)]
    if depth > 1 and is_gate(node, gates.MAX):
        return [part for operand in node.operands for part in branches(operand, depth // 2)]
    return [node]
