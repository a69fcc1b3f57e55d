"""Settles the kinks that a sweep left in doubt, by the cheapest argument that works.

A doubt is harmless if the candidates are identical, if the gate is constant near the point, or if f
does not read the gate there. Those that remain go to exact arithmetic, one element at a time.
"""

from typing import TYPE_CHECKING, Any

import numpy as np

from nacc.certify.floats.circuit import Subcircuit
from nacc.certify.floats.sweep import Sweep, broadcast, several
from nacc.certify.refusal import UndecidedError, on_kink, outside_domain
from nacc.certify.ties.flatness import UNKNOWN, ZERO, Flatness, reaches
from nacc.certify.ties.local_equality import are_equal_nearby
from nacc.certify.ties.value_numbering import ValueNumbering
from nacc.ir.arrays import AnyArray
from nacc.ir.elements import reduced_entries
from nacc.ir.node import Concat, Contract, Gather, Map, Node, Reduce, View
from nacc.ops import gates
from nacc.rigorous import linear

if TYPE_CHECKING:
    from nacc.certify.exact.tape import ExactTape

# Value numbers cost a sort for each node, which pays only in circuits of arrays.
_MOST_NUMBERED_NODES = 2000


class TieCache:
    """What all the sweeps of one circuit share."""

    def __init__(self, circuit: Subcircuit) -> None:
        self.numbering = (
            ValueNumbering(circuit) if len(circuit.steps) <= _MOST_NUMBERED_NODES else None
        )
        self.levels: dict[Node, AnyArray] = {}


class Ties:
    """`pending` masks the doubts that array operations could not settle."""

    def __init__(self, sweep: Sweep, memory: TieCache) -> None:
        self._sweep = sweep
        self._flatness = Flatness(sweep, memory.numbering, memory.levels)
        self.pending: dict[Node, AnyArray] = {
            node: branch.doubt
            for node, branch in sweep.branches.items()
            if branch.doubt is not None
        }
        for node in list(self.pending):
            level = self._flatness.level(node)
            self._keep(node, level < ZERO if is_root(node) else level == UNKNOWN)
        if memory.numbering:
            self._drop_identical(memory.numbering)
        if self.pending:
            self._drop_unread()

    def doubtful_points(self) -> AnyArray:
        """A mask of the points that have a pending doubt."""
        doubtful = np.zeros(len(self._sweep.points), np.bool_)
        for mask in self.pending.values():
            doubtful |= mask.any(axis=tuple(range(1, mask.ndim)))
        return doubtful

    def check_domains(self) -> None:
        """Raises UndecidedError unless each sqrt has an argument that is positive or stays 0."""
        for node in filter(is_root, self.pending):
            raise outside_domain(node)

    def settle(self, point: int, tape: ExactTape) -> None:
        """Decides a point's pending doubts exactly, or raises UndecidedError."""
        for node, mask in self.pending.items():
            for element in np.flatnonzero(mask[point]).tolist():
                self._choose(node, point, element, tape.winner(node, element))

    def _choose(self, node: Node, point: int, element: int, winner: int | None) -> None:
        chosen = self._sweep.branches[node].chosen
        index: Any = (point, *np.unravel_index(element, node.shape))
        if winner is None:
            raise on_kink(node)
        if is_root(node) or (isinstance(node, Reduce) and node.name == "norm"):
            if winner:
                raise UndecidedError("is too near a kink or a domain's edge for float64")
        elif isinstance(node, Reduce):
            entries = reduced_entries(node, np.array([element]))[0]
            index = (point, *np.unravel_index(entries, node.operands[0].shape))
            # Only the entries that were chosen have had their own doubts followed up.
            if not chosen[index][winner]:
                raise on_kink(node)
            chosen[index] = np.arange(len(entries)) == winner
        else:
            chosen[index] = winner == 0

    def _keep(self, node: Node, mask: AnyArray) -> None:
        self.pending[node] = self.pending[node] & mask
        if not self.pending[node].any():
            del self.pending[node]

    def _drop_identical(self, numbering: ValueNumbering) -> None:
        """The earliest of the true winners is never struck out, since it repeats no earlier one."""
        for node in list(self.pending):
            chosen = self._sweep.branches[node].chosen
            if isinstance(node, Reduce) and node.name in ("max", "min"):
                chosen &= ~numbering.repeats(node)
                self._keep(node, several(node, chosen))
                if node in self.pending:
                    self._strike_equal_nearby(node, numbering)
                    self._keep(node, several(node, chosen))
            elif isinstance(node, Map) and node.gate in (gates.MAX, gates.MIN):
                self._keep(node, ~numbering.repeats(node))

    def _strike_equal_nearby(self, node: Reduce, numbering: ValueNumbering) -> None:
        """Compares each possible winner of a doubtful reduction with the first."""
        circuit, (source,) = self._sweep.circuit, node.operands
        chosen = self._sweep.branches[node].chosen
        points, elements = np.divmod(np.flatnonzero(self.pending[node]), node.size)
        entries = reduced_entries(node, elements)
        may_win = chosen[(points[:, None], *np.unravel_index(entries, source.shape))]
        first = may_win.argmax(axis=1)
        may_win[np.arange(len(first)), first] = False
        rows, later = np.nonzero(may_win)
        pairs = np.array([points[rows], entries[rows, first[rows]], entries[rows, later]])
        struck = pairs[:, are_equal_nearby(circuit, numbering, self._flatness, source, pairs)]
        chosen[(struck[0], *np.unravel_index(struck[2], source.shape))] = False

    def _drop_unread(self) -> None:
        """Follows f back along every path that no sure loser and no factor of 0 cuts."""
        circuit = self._sweep.circuit
        above = set(self.pending)
        for node in circuit.steps:
            if not above.isdisjoint(node.operands):
                above.add(node)
        read = {circuit.output: np.ones(len(self._sweep.points), np.bool_)}
        for node in filter(above.__contains__, reversed(circuit.steps)):
            mask = read.pop(node)
            # A square root must be defined even where f does not read it.
            if node in self.pending and not is_root(node):
                self._keep(node, mask)
            for at, operand in enumerate(node.operands):
                if operand in above:
                    part = self._read_of(node, at, mask)
                    read[operand] = read[operand] | part if operand in read else part

    def _read_of(self, node: Node, at: int, mask: AnyArray) -> Any:
        """The elements of operand `at` that the elements in `mask` read."""
        if isinstance(node, View | Concat | Gather):
            return linear.transpose(node, mask, at, self._sweep.circuit.positions(node))
        if isinstance(node, Reduce):
            entries = broadcast(node, mask)
            is_choice = node.name in ("max", "min")
            return entries & self._sweep.branches[node].chosen if is_choice else entries
        if isinstance(node, Contract):
            counts = self._flatness.level(node.operands[1 - at]) < ZERO
            return reaches(linear.pullback_labels(node, at), mask, counts)
        assert isinstance(node, Map)
        if node.gate is gates.MULTIPLY:
            return mask & (self._flatness.level(node.operands[1 - at]) < ZERO)
        if node.gate not in (gates.RELU, gates.MAX, gates.MIN):
            return mask
        branch = self._sweep.branches[node]
        if at == 0:
            return mask & branch.chosen
        return mask & (~branch.chosen if branch.doubt is None else ~branch.chosen | branch.doubt)


def is_root(node: Node) -> bool:
    return isinstance(node, Map) and node.gate is gates.SQRT
