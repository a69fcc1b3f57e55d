"""Takes the magnitudes of one node's operands to its own, as the node's gates would."""

import functools
from collections.abc import Callable, Sequence
from typing import ClassVar, Protocol

import numpy as np

from nacc.ir.arrays import merge_last
from nacc.ir.node import Concat, Contract, Gather, Map, Node, Reduce, View
from nacc.ops import gates
from nacc.ops.dispatch import MissingRuleError
from nacc.ops.gates import Gate
from nacc.rigorous import linear, magnitudes
from nacc.rigorous.magnitudes import Magnitude, add, multiply, repeated
from nacc.transform.relus import KINDS, lower_gate

# The first magnitude always bounds the absolute value.
Constants = tuple[Magnitude, ...]


class MagnitudeRules(Protocol):
    """Every magnitude adds at a + gate, and none changes under negation."""

    # For each magnitude of a product, the pairs (of the left, of the right) whose products it sums.
    PRODUCT: ClassVar[Sequence[Sequence[tuple[int, int]]]]

    def leaf(self, node: Node, bound: Magnitude) -> Constants: ...

    def gate(self, gate: Gate, count: int, *operands: Constants) -> Constants:
        """`count` relus or smooth gates."""

    def smooth_reduction(self, node: Reduce, operand: Constants) -> Constants: ...


def is_uniform(constants: Constants) -> bool:
    return all(isinstance(magnitude, float) for magnitude in constants)


def apply_rules(node: Node, operands: Sequence[Constants], rules: MagnitudeRules) -> Constants:
    if isinstance(node, Map):
        result = _gates(node.gate, *operands, count=node.size, rules=rules)
    elif isinstance(node, Contract):
        result = _product(functools.partial(magnitudes.contract, node), rules, *operands)
    elif isinstance(node, Reduce):
        result = _reduction(node, operands[0], rules)
    elif isinstance(node, Gather):
        # Positions are never negative, so they are their own bound.
        positions = repeated(operands[1][0], node.operands[1].shape)
        result = tuple(
            m if isinstance(m, float) else linear.select(node, [m, positions]) for m in operands[0]
        )
    elif isinstance(node, View | Concat):
        result = tuple(_moved(node, parts) for parts in zip(*operands, strict=True))
    else:
        raise MissingRuleError(node)
    return result if node.shape else tuple(map(float, result))


def _gates(gate: Gate, *operands: Constants, count: int, rules: MagnitudeRules) -> Constants:
    if gate is gates.ADD:
        return tuple(map(add, *operands, strict=True))
    if gate is gates.MULTIPLY:
        return _product(multiply, rules, *operands)
    if gate is gates.NEGATE:
        return operands[0]
    if gate in KINDS:
        return rules.gate(gate, count, *operands)
    return lower_gate(gate, operands, functools.partial(_gates, count=count, rules=rules))


def _product(
    times: Callable[..., Magnitude], rules: MagnitudeRules, *factors: Constants
) -> Constants:
    left, right = factors
    sums = [[times(left[i], right[j]) for i, j in pairs] for pairs in rules.PRODUCT[: len(left)]]
    return tuple([functools.reduce(add, terms) for terms in sums])


def _moved(node: View | Concat, parts: Sequence[Magnitude]) -> Magnitude:
    if is_uniform(tuple(parts)) and len(set(parts)) == 1:
        return parts[0]
    shapes = (operand.shape for operand in node.operands)
    return linear.select(node, list(map(repeated, parts, shapes, strict=True)))


def _reduction(node: Reduce, operand: Constants, rules: MagnitudeRules) -> Constants:
    shape = node.operands[0].shape
    if node.name == "sum":
        return tuple(magnitudes.total(magnitude, shape, node.axes) for magnitude in operand)
    if node.kind == "smooth":
        return rules.smooth_reduction(node, operand)

    def pair(left: Constants, right: Constants, pairs: int) -> Constants:
        return _gates(node.reduction.pairing, left, right, count=pairs * node.size, rules=rules)

    count = node.count
    if is_uniform(operand):
        # All entries stay alike, except the last, which waits whenever their number is odd.
        last = operand
        while count > 1:
            last = last if count % 2 else pair(operand, last, 1)
            count = (count + 1) // 2
            operand = pair(operand, operand, count - 1)
        return last
    entries = np.stack([merge_last(repeated(magnitude, shape), node.axes) for magnitude in operand])
    while (count := entries.shape[-1]) > 1:
        winners = pair(tuple(entries[..., : count - 1 : 2]), tuple(entries[..., 1::2]), count // 2)
        filled = np.stack([repeated(winner, (*node.shape, count // 2)) for winner in winners])
        entries = np.concatenate([filled, entries[..., count - count % 2 :]], axis=-1)
    return tuple(entries[..., 0])
