"""What the rewrites share: tests of a node's form, and small constructions."""

from collections.abc import Callable

from nacc.ir import build
from nacc.ir.node import Array, Concat, Contract, Map, Node, Reduce, View
from nacc.ops import gates
from nacc.ops.gates import Gate

# Gives the value of a fixed node.
Values = Callable[[Node], Array]
# Longer chains of maxima and sums are left as they are written.
MOST_PARTS = 8


def is_gate(node: Node, gate: Gate) -> bool:
    return isinstance(node, Map) and node.varies and node.gate is gate


def equals(node: Node, number: float, values: Values) -> bool:
    return not node.varies and bool((values(node) == number).all())


def scaled(node: Node, values: Values) -> tuple[Node, Node] | None:
    """z and c, if the node is z times a fixed c above 0."""
    if is_gate(node, gates.MULTIPLY) and not node.is_product:
        factor, z = sorted(node.operands, key=lambda each: each.varies)
        return (z, factor) if (values(factor) > 0).all() else None
    return None


def added_to_one(node: Node, values: Values) -> Node | None:
    """z, if the node is 1 + z."""
    if is_gate(node, gates.ADD):
        one, z = sorted(node.operands, key=lambda each: each.varies)
        return z if equals(one, 1, values) else None
    return None


def squared(node: Node) -> Node | None:
    """z, if the node is z * z."""
    is_square = is_gate(node, gates.MULTIPLY) and node.operands[0] is node.operands[1]
    return node.operands[0] if is_square else None


def negated(node: Node) -> Node:
    return Map(gates.NEGATE, (node,))


def filled(value: float, like: Node) -> Node:
    return View(build.constant(value), like.shape, 0, (0,) * len(like.shape))


def over(name: str, parts: list[Node], axes: tuple[int, ...] = ()) -> Node:
    """Reduces the parts together, along with their own `axes`."""
    rank = len(parts[0].shape)
    columns = tuple(build.reshape(part, (*part.shape, 1)) for part in parts)
    return Reduce(name, Concat(columns, rank), (*axes, rank))


def aggregate(name: str, total: Node, inverse: Callable[[Node], Node | None]) -> Node | None:
    """The reduction `name` of the inverses of the total's terms, if each has one."""
    terms: list[Node] = [total]
    axes: tuple[int, ...] = ()
    if isinstance(total, Reduce) and total.name == "sum" and total.count:
        terms, axes = [total.operands[0]], total.axes
    elif isinstance(total, Contract) and len({*total.labels[:2]}) == 1 and not total.shape:
        terms, axes = [Map(gates.MULTIPLY, total.operands)], total.summed_axes(0)
    for _ in range(MOST_PARTS):
        sums = [at for at, term in enumerate(terms) if is_gate(term, gates.ADD)]
        if sums:
            terms[sums[0] : sums[0] + 1] = terms[sums[0]].operands
    parts = [part for term in terms if (part := inverse(term))]
    return over(name, parts, axes) if len(parts) == len(terms) and parts[0].size else None
