"""Expands the array-level DAG into single gates, for the gate view and the gate tables."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Protocol

import numpy as np

from nacc.ir.arrays import AnyArray, pair_off, product_axes, rearrange
from nacc.ir.node import (
    Array,
    Concat,
    Contract,
    Gather,
    Map,
    Node,
    Reduce,
    Variable,
    View,
    circuit_nodes,
)
from nacc.ops import gates
from nacc.ops.dispatch import MissingRuleError
from nacc.ops.gates import Gate
from nacc.ops.reductions import expanded
from nacc.program.program import Program


class GateMaker(Protocol):
    """Makes arrays of gates, and returns a whole number that stands for each gate."""

    def variable(self, node: Variable) -> AnyArray: ...

    def constant(self, node: Node, value: Array) -> AnyArray: ...

    def gate(self, gate: Gate, node: Node, *operands: AnyArray) -> AnyArray: ...


def scalarize(
    program: Program,
    roots: Sequence[Node],
    maker: GateMaker,
    reductions: Mapping[str, Callable[[Reduce, AnyArray], AnyArray]] | None = None,
) -> list[AnyArray]:
    """The gates that hold the roots' elements. `node` tells the maker whose gates it is making.

    `reductions` names those that the caller expands in its own way.
    """
    fixed = program.fixed_values(roots)
    made: dict[Node, AnyArray] = {node: maker.variable(node) for node in program.variables}

    def gates_of(node: Node) -> AnyArray:
        if node not in made:
            if isinstance(node, View):
                repeated = node.operands[0]
                fixed[repeated] = program.values([repeated])[0]
                made[node] = rearrange(node, [gates_of(repeated)])
            else:
                made[node] = maker.constant(node, fixed[node])
        return made[node]

    for node in circuit_nodes(roots):
        if isinstance(node, Variable) or not node.varies:
            continue
        if isinstance(node, Gather):
            made[node] = rearrange(node, [made[node.operands[0]], fixed[node.operands[1]]])
        elif isinstance(node, View) and not node.shape:
            made[node] = made[node.operands[0]].flat[node.offset]
        elif isinstance(node, Reduce) and reductions and node.name in reductions:
            made[node] = reductions[node.name](node, made[node.operands[0]])
        else:
            made[node] = _expand(node, [gates_of(operand) for operand in node.operands], maker)
    return [gates_of(root) for root in roots]


def _expand(node: Node, operands: list[AnyArray], maker: GateMaker) -> AnyArray:
    def paired(gate: Gate, array: AnyArray, axes: tuple[int, ...]) -> AnyArray:
        return pair_off(array, axes, lambda left, right: maker.gate(gate, node, left, right))

    if isinstance(node, Map):
        return maker.gate(node.gate, node, *operands)
    if isinstance(node, View | Concat):
        return rearrange(node, operands)
    if isinstance(node, Contract):
        labels, summed = product_axes(node)
        factors = [
            np.expand_dims(
                operand.transpose([own.index(label) for label in labels if label in own]),
                tuple(axis for axis, label in enumerate(labels) if label not in own),
            )
            for operand, own in zip(operands, node.labels, strict=False)
        ]
        return paired(
            gates.ADD, maker.gate(gates.MULTIPLY, node, *np.broadcast_arrays(*factors)), summed
        )
    if isinstance(node, Reduce):
        pairing = partial(paired, axes=node.axes)
        return expanded(
            node.reduction, operands[0], lambda gate, *z: maker.gate(gate, node, *z), pairing
        )
    raise MissingRuleError(node)
