"""Rewrites a node into an equal one whose convexity shows, or that the tape has a slot for.

Each rewrite holds exactly, in real numbers, wherever the written form is defined. The order of a
certificate's slopes depends on those that make or remove a kink.
"""

import math
from collections.abc import Callable
from fractions import Fraction

import numpy as np

from nacc.ir import build
from nacc.ir.node import Array, Concat, Map, Named, Node, Reduce, View
from nacc.ops import gates
from nacc.ops.gates import Gate
from nacc.tape.curves import ENTROPY, HUBER, RECIPROCAL, odd_power

_XLOGX_SHIFT = 2.0**-1000
Values = Callable[[Node], Array]
# Longer chains of maxima, sums and products are left as they are written.
_MOST_PARTS, _HIGHEST_DEGREE = 8, 31


def rewritten(node: Node, values: Values) -> Node | None:
    """`values` gives that of a fixed node."""
    if isinstance(node, Named) and node.function == "huber":
        return Map(HUBER, tuple(build.broadcast(each, node.shape) for each in node.arguments))
    if isinstance(node, Named) and node.function == "xlogx":
        return Map(ENTROPY, (node.arguments[0], _filled(_XLOGX_SHIFT, node)))
    if isinstance(node, Reduce):
        operand = node.operands[0]
        if node.name == "min":
            return _negated(Reduce("max", _negated(operand), node.axes))
        if node.name == "max" and len(parts := branches(operand)) > 1:
            return _over("max", parts, node.axes)
    if not isinstance(node, Map):
        return None
    first, last = node.operands[0], node.operands[-1]
    if node.gate is gates.MIN:
        return _negated(Map(gates.MAX, (_negated(first), _negated(last))))
    if node.gate is gates.DIVIDE and not first.varies:
        return Map(gates.MULTIPLY, (first, Map(RECIPROCAL, (last,))))
    if node.gate is gates.LOG1P and _is(first, gates.EXP):
        return _softplus(first.operands[0])
    if node.gate is gates.LOG:
        return _logarithm(first, values)
    if node.gate is gates.SQRT:
        return _aggregate("norm", first, lambda term: _root(term, values))
    if node.is_product and first is not last:
        return _product(node, first, last)
    return None


def branches(node: Node, depth: int = _MOST_PARTS) -> list[Node]:
    """The arrays whose elementwise maximum the node is."""
    if _is(node, gates.ABS):
        return [node.operands[0], _negated(node.operands[0])]
    if _is(node, gates.RELU):
        return [node.operands[0], _filled(0.0, node)]
    if depth > 1 and _is(node, gates.MAX):
        return [part for operand in node.operands for part in branches(operand, depth // 2)]
    return [node]


def _is(node: Node, gate: Gate) -> bool:
    return isinstance(node, Map) and node.varies and node.gate is gate


def _negated(node: Node) -> Node:
    return Map(gates.NEGATE, (node,))


def _filled(value: float, like: Node) -> Node:
    return View(build.constant(value), like.shape, 0, (0,) * len(like.shape))


def _over(name: str, parts: list[Node], axes: tuple[int, ...] = ()) -> Node:
    """Reduces the parts together, along with their own `axes`."""
    rank = len(parts[0].shape)
    columns = tuple(build.reshape(part, (*part.shape, 1)) for part in parts)
    return Reduce(name, Concat(columns, rank), (*axes, rank))


def _softplus(z: Node) -> Node:
    return _over("logsumexp", [z, _filled(0.0, z)])


def _equals(node: Node, number: float, values: Values) -> bool:
    return not node.varies and bool((values(node) == number).all())


def _logarithm(z: Node, values: Values) -> Node | None:
    if _is(z, gates.SIGMOID):
        return _negated(_softplus(_negated(z.operands[0])))
    if _is(z, gates.SUBTRACT):
        one, chance = z.operands
        if _equals(one, 1, values) and _is(chance, gates.SIGMOID):
            return _negated(_softplus(chance.operands[0]))

    def exponent(term: Node) -> Node | None:
        if _is(term, gates.EXP):
            return term.operands[0]
        return _filled(0.0, term) if _equals(term, 1, values) else None

    return _aggregate("logsumexp", z, exponent)


def _root(term: Node, values: Values) -> Node | None:
    """What the term is exactly the square of."""
    if _is(term, gates.MULTIPLY) and term.operands[0] is term.operands[1]:
        return term.operands[0]
    if term.varies or not term.size or (square := float(np.max(values(term)))) < 0:
        return None
    root = math.sqrt(square)
    is_exact = Fraction(root) ** 2 == square and _equals(term, square, values)
    return _filled(root, term) if is_exact else None


def _aggregate(name: str, total: Node, inverse: Callable[[Node], Node | None]) -> Node | None:
    """The reduction `name`, if each term of the total is of its form."""
    terms, axes = [total], ()
    if isinstance(total, Reduce) and total.name == "sum" and total.count:
        terms, axes = [total.operands[0]], total.axes  # type: ignore[assignment]
    for _ in range(_MOST_PARTS):
        sums = [at for at, term in enumerate(terms) if _is(term, gates.ADD)]
        if sums:
            terms[sums[0] : sums[0] + 1] = terms[sums[0]].operands
    parts = [part for term in terms if (part := inverse(term))]
    return _over(name, parts, axes) if len(parts) == len(terms) else None


def _product(node: Node, first: Node, last: Node) -> Node | None:
    for z, other in ((first, last), (last, first)):
        if _is(other, gates.LOG) and other.operands[0] is z:
            return Map(ENTROPY, (z, _filled(0.0, z)))
        # As in 0.5 * z * z, and in -p * log(p).
        if isinstance(z, Map) and z.is_linear and z.gate in (gates.MULTIPLY, gates.NEGATE):
            inner = next(each for each in z.operands if each.varies)
            if other is inner or (_is(other, gates.LOG) and other.operands[0] is inner):
                product = Map(gates.MULTIPLY, (inner, other))
                return Map(z.gate, tuple(product if each.varies else each for each in z.operands))
    degree = _degree(node, last, _HIGHEST_DEGREE)
    return Map(odd_power(degree), (last,)) if degree % 2 and degree <= _HIGHEST_DEGREE else None


def _degree(node: Node, base: Node, depth: int) -> int:
    """The power of the base that repeated squaring has made the node, or 0."""
    if node is base:
        return 1
    if not (depth and _is(node, gates.MULTIPLY)):
        return 0
    left, right = node.operands
    degree = _degree(left, base, depth - 1)
    return 2 * degree if left is right else degree + 1 if degree and right is base else 0
