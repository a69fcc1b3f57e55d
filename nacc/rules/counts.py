"""Counts the gates of the gate view from shapes alone."""

import functools
import math
from collections import Counter
from collections.abc import Sequence

import numpy as np

from nacc.ir.node import Contract, Gather, Map, Node, Reduce, viewed
from nacc.ops import gates
from nacc.ops.dispatch import MissingRuleError
from nacc.ops.gates import Gate
from nacc.program.program import Program
from nacc.rules.lowering import doublings
from nacc.transform.relus import KINDS, lower_gate

CORE_KINDS = ("input", "bias", "const", "+", "*", "relu", "output")


def count_gates(program: Program, nodes: Sequence[Node]) -> dict[str, int]:
    """The size of the gate view by kind, given the `circuit_nodes` of the output."""
    written: Counter[Gate] = Counter()
    for node in nodes:
        if node.varies:
            for gate, count in written_gates(node):
                written[gate] += count
    lowered: Counter[Gate] = Counter()
    for gate, count in written.items():
        for part in parts(gate):
            lowered[part] += count
    negations = lowered.pop(gates.NEGATE, 0)
    constants = program.values(_constant_leaves(program, nodes))
    numbers = [array for array in constants if array.ndim]
    numbers.append(np.array([array for array in constants if not array.ndim]))

    counts = Counter(dict.fromkeys(CORE_KINDS, 0))
    counts.update({KINDS[gate]: count for gate, count in lowered.items() if count})
    for variable in program.variables:
        counts[variable.role] += variable.size
    counts["const"] = sum(array.size for array in numbers) + bool(negations)
    counts["+"] += sum(int(doublings(array).sum()) for array in numbers)
    counts["*"] += negations
    counts["output"] = 1
    return dict(counts)


def written_gates(node: Node) -> list[tuple[Gate, int]]:
    """The scalar gates of a varying node before they are lowered, and how many of each."""
    if isinstance(node, Map):
        return [(node.gate, node.size)]
    if isinstance(node, Contract):
        products = math.prod(node.lengths.values())
        return [(gates.MULTIPLY, products), (gates.ADD, products - node.size)]
    if isinstance(node, Reduce):
        entries, (_, _, pairing, before, after, _) = node.operands[0].size, node.reduction
        counts = [(before, entries), (pairing, entries - node.size), (after, node.size)]
        return [(gate, count) for gate, count in counts if gate]
    if node.kind in ("leaf", "move"):
        return []
    raise MissingRuleError(node)


@functools.cache
def parts(gate: Gate) -> tuple[Gate, ...]:
    """The gates that one `gate` is lowered to."""
    made: list[Gate] = []
    lower_gate(gate, [None] * gate.arity, lambda part, *_: made.append(part))
    return tuple(made)


def _constant_leaves(program: Program, nodes: Sequence[Node]) -> list[Node]:
    """The fixed arrays that become const gates. A view adds none, and positions are only wiring."""
    read = [node.operands for node in nodes if node.varies and not isinstance(node, Gather)]
    leaves: dict[Node, None] = {}
    for operands in [(program.output,), *read]:
        for leaf in operands:
            if not leaf.varies:
                leaves[viewed(leaf)] = None
    return list(leaves)
