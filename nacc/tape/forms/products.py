"""Products of a value with itself or with its logarithm: powers and entropies."""

from nacc.ir.node import Map, Node
from nacc.ops import gates
from nacc.tape.curves import ENTROPY, OVER, odd_power
from nacc.tape.forms.patterns import Values, filled, is_gate, scaled

_HIGHEST_DEGREE = 31


def product(node: Node, values: Values) -> Node | None:
    first, last = node.operands
    for z, other in ((first, last), (last, first)):
        if entropy := _entropy(z, other, values):
            return entropy
        if not (isinstance(z, Map) and z.is_linear and sum(e.varies for e in z.operands) == 1):
            continue
        # As in 0.5 * z * z, in -p * log(p), and in p * (log(p) - log(q)).
        inner = next(each for each in z.operands if each.varies)
        is_scaling = z.gate in (gates.MULTIPLY, gates.NEGATE)
        whole = _entropy(inner, other, values) or _entropy(other, inner, values)
        if whole or (is_scaling and other is inner):
            whole = whole or Map(gates.MULTIPLY, (inner, other))
            fixed = (e if is_scaling else Map(gates.MULTIPLY, (e, other)) for e in z.operands)
            pairs = zip(z.operands, fixed, strict=True)
            return Map(z.gate, tuple(whole if each.varies else part for each, part in pairs))
    degree = _degree(node, last, _HIGHEST_DEGREE)
    return Map(odd_power(degree), (last,)) if degree % 2 and degree <= _HIGHEST_DEGREE else None


def _entropy(z: Node, other: Node, values: Values) -> Node | None:
    """z times the other, if that is log(z) or log(c z)."""
    if not is_gate(other, gates.LOG):
        return None
    (argument,) = other.operands
    entropy = Map(ENTROPY, (argument, filled(0.0, z)))
    if argument is z:
        return entropy
    pair = scaled(argument, values)
    return Map(OVER, (entropy, pair[1])) if pair and pair[0] is z else None


def _degree(node: Node, base: Node, depth: int) -> int:
    """The power of the base that repeated squaring has made the node, or 0."""
    if node is base:
        return 1
    if not (depth and is_gate(node, gates.MULTIPLY)):
        return 0
    left, right = node.operands
    degree = _degree(left, base, depth - 1)
    return 2 * degree if left is right else degree + 1 if degree and right is base else 0
