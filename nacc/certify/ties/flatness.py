"""Finds the elements that are constant near each point, such as those behind dead relus."""

from functools import reduce
from typing import Any

import numpy as np

from nacc.certify.floats.balls import unrepeated
from nacc.certify.floats.sweep import Sweep, joined, reduced_axes
from nacc.certify.ties.value_numbering import ValueNumbering
from nacc.ir.arrays import AnyArray
from nacc.ir.node import Concat, Contract, Gather, Map, Node, Reduce, Variable, View, ordered
from nacc.ops import gates
from nacc.rigorous import linear

# What is proven of an element throughout some neighbourhood of the point. Each implies the last.
UNKNOWN, CONSTANT, ZERO = np.int8(0), np.int8(1), np.int8(2)


def reaches(labels: linear.Labels, left: AnyArray, right: AnyArray) -> AnyArray:
    """A contraction of masks: where some product has both its factors marked."""
    return linear.contract(labels, left.astype(np.float32), right.astype(np.float32)) > 0


def _is_unknown(level: AnyArray) -> bool:
    return not unrepeated(level).max(initial=UNKNOWN)


def _unknown(node: Node) -> AnyArray:
    return np.broadcast_to(UNKNOWN, (1, *node.shape))


class Flatness:
    """Levels for one sweep. `lasting` keeps those that hold at every point, for later sweeps."""

    def __init__(
        self, sweep: Sweep, numbering: ValueNumbering | None, lasting: dict[Node, AnyArray]
    ) -> None:
        self._sweep = sweep
        self._numbering = numbering
        self._lasting = lasting
        self._levels: dict[Node, AnyArray] = {}

    def level(self, root: Node) -> AnyArray:
        """UNKNOWN, CONSTANT or ZERO for each element, after an axis of points."""
        levels, lasting = self._levels, self._lasting
        for node in ordered([root], lambda n: n in levels or n in lasting or not n.varies):
            if node in lasting:
                levels[node] = lasting[node]
            elif node not in levels:
                level = self._level(node)
                levels[node] = _unknown(node) if _is_unknown(level) else level
                if node in self._sweep.circuit.affine or not node.varies:
                    lasting[node] = levels[node]
        return levels[root]

    def _level(self, node: Node) -> Any:
        circuit = self._sweep.circuit
        if not node.varies:
            value = circuit.leaves(self._sweep.arithmetic)[node].middle
            return np.broadcast_to(CONSTANT + (unrepeated(value) == 0), value.shape)
        if isinstance(node, Variable):
            pinned, value = circuit.pinned(node)
            return np.asarray(pinned * (CONSTANT + (value == 0)))[None]
        operands: list[Any] = [self._levels[operand] for operand in node.operands]
        if isinstance(node, Map):
            return self._gate(node, operands)
        if all(map(_is_unknown, operands)):
            return _unknown(node)
        if isinstance(node, Reduce):
            return self._reduction(node, operands[0])
        if isinstance(node, Contract):
            return _contraction(node, *operands)
        if isinstance(node, Concat):
            return joined(node, tuple(operands))
        assert isinstance(node, View | Gather)
        positions: Any = circuit.positions(node)
        return linear.select(node, [operands[0], positions])

    def _gate(self, node: Map, operands: list[AnyArray]) -> Any:
        gate, left, right = node.gate, operands[0], operands[-1]
        if gate is gates.RELU:
            dead = ZERO * ~self._sweep.branches[node].chosen
            return dead if _is_unknown(left) else np.maximum(left, dead)
        both = reduce(np.minimum, operands)
        if gate in (gates.MAX, gates.MIN):
            branch = self._sweep.branches[node]
            winner = np.where(branch.chosen, left, right)
            return winner if branch.doubt is None else np.where(branch.doubt, both, winner)
        if gate is gates.MULTIPLY:
            return np.maximum(both, ZERO * ((left == ZERO) | (right == ZERO)))
        if gate is gates.DIVIDE:
            return np.maximum(both, ZERO * (left == ZERO))
        if gate is gates.SUBTRACT and self._numbering and all(o.varies for o in node.operands):
            return np.maximum(both, ZERO * self._numbering.repeats(node))
        return both if gate.keeps_zero else np.minimum(both, CONSTANT)

    def _reduction(self, node: Reduce, entries: AnyArray) -> Any:
        if node.kind == "kink":
            # An entry that surely loses takes the highest level, so that it does not count.
            entries = np.maximum(entries, ZERO * ~self._sweep.branches[node].chosen)
        before = node.reduction.before
        highest = ZERO if before is None or before.keeps_zero else CONSTANT
        return entries.min(reduced_axes(node), initial=highest)


def _contraction(node: Contract, left: AnyArray, right: AnyArray) -> AnyArray:
    for at, (own, other) in enumerate([(left, right), (right, left)]):
        if _is_unknown(other):
            # Only a whole row of zeros can help, and finding one takes no product.
            names, kept = node.labels[at], node.labels[2]
            summed = tuple(1 + axis for axis, label in enumerate(names) if label not in kept)
            free = "".join(label for label in names if label in kept)
            rest = "".join(label for label in kept if label not in names)
            rows = ZERO * (own.min(summed) == ZERO)
            ones = np.ones([node.lengths[label] for label in rest], np.int8)
            return linear.contract((free, rest, kept), rows, ones)
    left_counts, right_counts = left < ZERO, right < ZERO
    moves = reaches(node.labels, left == UNKNOWN, right_counts)
    moves = moves | reaches(node.labels, left_counts, right == UNKNOWN)
    return np.asarray(ZERO - reaches(node.labels, left_counts, right_counts) - moves)
