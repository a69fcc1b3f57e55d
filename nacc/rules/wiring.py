"""Follows single edges of the gate view back to the biases, without expanding any gate.

Only the nodes that can hold a bias, or a + gate beside one, are ever looked at element by element.
"""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from nacc.ir.arrays import AnyArray
from nacc.ir.elements import concat_sources, reduced_entries, sources, strided
from nacc.ir.node import Concat, Contract, Gather, Map, Node, Reduce, Shape, Variable, View
from nacc.ir.strides import Affine, dense_strides, injective
from nacc.ops import gates
from nacc.program.program import Program

NO_BIAS = -1

# The operands that the gate's last + reads directly, once it is lowered.
_SUMMANDS = {gates.ADD: (0, 1), gates.SUBTRACT: (0,), gates.MAX: (0,), gates.MIN: (0,)}
# Lowered, these gates read their first operand twice.
_READS_TWICE = (gates.ABS, gates.MAX, gates.MIN)


class Wiring:
    """An element is named by its flat position in its node, and a bias by its own in the point."""

    def __init__(self, program: Program, nodes: Sequence[Node]) -> None:
        self.program = program
        self.nodes = [node for node in nodes if node.varies]
        self.holds_bias: set[Node] = {node for node in program.variables if node.role == "bias"}
        self.holds_sum: set[Node] = set()
        self._tables: dict[Node, AnyArray] = {}
        for node in self.nodes if self.holds_bias else ():
            if _only_moves(node):
                for carriers in (self.holds_bias, self.holds_sum):
                    if not carriers.isdisjoint(node.operands):
                        carriers.add(node)
            elif isinstance(node, Map | Reduce) and not self.holds_bias.isdisjoint(node.operands):
                self.holds_sum.add(node)

    def biases_at(self, node: Node, positions: AnyArray) -> AnyArray:
        """The bias that each of these elements is, or NO_BIAS."""
        found = np.full(positions.size, NO_BIAS)
        for source, which, inner in self._sources(node, positions, self.holds_bias):
            assert isinstance(source, Variable)
            found[which] = self.program.offsets[source] + inner
        return found

    def biases_added_at(self, node: Node, positions: AnyArray) -> AnyArray:
        """Two rows, for the operands of each element that is a + gate: a bias, or NO_BIAS."""
        found = np.full((2, positions.size), NO_BIAS)
        for source, which, inner in self._sources(node, positions, self.holds_sum):
            for side, (operand, at) in enumerate(_summands(source, inner)):
                found[side, which] = self.biases_at(operand, at)
        return found

    def outgoing_edges(self) -> dict[Variable, Any]:
        """For each bias variable, one count for all its elements or a flat array of counts."""
        edges: dict[Node, Any] = dict.fromkeys(self.holds_bias, 0)
        if self.program.output in edges:
            edges[self.program.output] = 1
        for node in reversed(self.nodes) if edges else ():
            if not _only_moves(node):
                for at, operand in enumerate(node.operands):
                    if operand in edges:
                        edges[operand] += _reads(node, at)
            elif node in edges:
                self._pass_edges_back(node, edges)
        return {node: edges[node] for node in self.program.variables if node in edges}

    def _pass_edges_back(self, node: Node, edges: dict[Node, Any]) -> None:
        counts = edges.pop(node)
        if not isinstance(counts, int):
            positions = np.arange(node.size)
        elif _keeps_each_element(node):
            for operand in node.operands:
                if operand in edges:
                    edges[operand] += counts
            return
        else:
            positions, repeats = self._distinct_elements(node)
            counts = np.full(positions.size, counts) * repeats
        for operand, which, inner in self._step(node, positions):
            if operand in edges:
                if isinstance(edges[operand], int):
                    edges[operand] = np.full(operand.size, edges[operand])
                np.add.at(edges[operand], inner, counts[which])

    def _distinct_elements(self, node: Node) -> tuple[AnyArray, Any]:
        """Elements that stand for all of a view or a gather, and for how many each stands."""
        if isinstance(node, View):
            shape = tuple(n if s else 1 for n, s in zip(node.shape, node.strides, strict=True))
            distinct = strided(np.arange(math.prod(shape)), shape, dense_strides(node.shape))
            return distinct, node.size // math.prod(shape)
        _, rows, repeats = np.unique(self._table(node), return_index=True, return_counts=True)
        width = math.prod(node.operands[0].shape[1:])
        return (rows[:, None] * width + np.arange(width)).ravel(), np.repeat(repeats, width)

    def _sources(
        self, node: Node, positions: AnyArray, carriers: set[Node]
    ) -> Iterator[tuple[Node, AnyArray, AnyArray]]:
        """The carriers that made these elements: each with which ones, and where in it."""
        pending = [(node, np.arange(positions.size), positions)]
        while pending:
            node, which, positions = pending.pop()
            if node in carriers and _only_moves(node):
                steps = self._step(node, positions)
                pending += [(operand, which[part], inner) for operand, part, inner in steps]
            elif node in carriers:
                yield node, which, positions

    def _step(self, node: Node, positions: AnyArray) -> Iterator[tuple[Node, Any, AnyArray]]:
        """Each operand that the node takes some of these elements from, which ones, and where."""
        if isinstance(node, Concat):
            owners, inner = concat_sources(node, positions)
            order = np.argsort(owners, kind="stable")
            for which in np.split(order, np.flatnonzero(np.diff(owners[order])) + 1):
                yield node.operands[owners[which[0]]], which, inner[which]
        else:
            table = self._table(node) if isinstance(node, Gather) else None
            yield node.operands[0], ..., sources(node, positions, table)[0][1]

    def _table(self, node: Node) -> AnyArray:
        if node not in self._tables:
            self._tables[node] = self.program.values([node.operands[1]])[0].astype(int).ravel()
        return self._tables[node]


def _only_moves(node: Node) -> bool:
    """A sum, max or min of one element makes no gate."""
    if isinstance(node, Reduce):
        return node.kind != "smooth" and node.count == 1
    return node.kind == "move"


def _keeps_each_element(node: Node) -> bool:
    if isinstance(node, View):
        same_size = node.size == node.operands[0].size
        return same_size and injective(Affine(0, node.strides), node.shape)
    return not isinstance(node, Gather)


def _summands(node: Node, positions: AnyArray) -> list[tuple[Node, AnyArray]]:
    """The elements of its operands that the node's last gate adds, if that gate is a +."""
    if isinstance(node, Map):
        return [(node.operands[at], positions) for at in _SUMMANDS.get(node.gate, ())]
    assert isinstance(node, Reduce)
    count = node.count
    if count == 2:
        places: Shape = _SUMMANDS[node.reduction.pairing] if node.kind != "smooth" else ()
    else:
        # Among 2^k + 1 entries, the last waits until the final round.
        places = (count - 1,) if node.name == "sum" and (count - 1).bit_count() == 1 else ()
    return [
        (node.operands[0], reduced_entries(node, positions, np.array(place))) for place in places
    ]


def _reads(node: Node, at: int) -> Any:
    """How many edges go from each element of operand `at` to the node's gates."""
    if isinstance(node, Map):
        return 2 if at == 0 and node.gate in _READS_TWICE else 1
    if isinstance(node, Contract):
        return math.prod(node.lengths.values()) // node.operands[at].size
    assert isinstance(node, Reduce)
    if node.reduction.pairing not in _READS_TWICE:
        return 2 if node.name == "norm" else 1
    # Entries in even places come first in their pair, except a last one, which waits.
    reads = 2 - np.arange(node.count) % 2
    reads[-1] = 1
    shape = node.operands[0].shape
    places = reads.reshape(
        [length if axis in node.axes else 1 for axis, length in enumerate(shape)]
    )
    return np.broadcast_to(places, shape).flatten()
