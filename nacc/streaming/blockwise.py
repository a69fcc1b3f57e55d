"""Computes with long data a block of rows at a time, here or on the workers that hold them.

A *statistic* is a value for which all the rows must be seen, such as a column's mean. Those are
found first. Any piece of any other value then needs just a few rows, and has the same bits wherever
it is computed.
"""

import weakref
from collections.abc import Mapping, Sequence
from functools import cached_property, partial
from typing import Any

import numpy as np

from nacc.errors import NaccError
from nacc.ir import cuts
from nacc.ir.build import check_size
from nacc.ir.cuts import Piece
from nacc.ir.evaluate import SHORTEST_BLOCK, blocks_along, combine, evaluate, reduced_blocks
from nacc.ir.node import (
    Array,
    Constant,
    Contract,
    Data,
    Gather,
    Map,
    Node,
    Nonzero,
    Reduce,
    View,
    ordered,
    viewed,
)
from nacc.streaming.remote import RemoteData, is_long_data, long_nodes, workers_under
from nacc.streaming.workers import Share, Subject

# An array of which each block needs this many times its own share is computed once, whole.
_MOST_OVERLAP = 8
# Blocks repeat a node's work for each statistic and each view above it. With more nodes than this,
# one machine does better to compute each once, whole.
_MOST_NODES = 64
# The last value of each statistic of data, with the arrays that were given for nodes under it.
_statistics: weakref.WeakKeyDictionary[Node, tuple[dict[Node, Array], Array]]
_statistics = weakref.WeakKeyDictionary()


def _is_statistic(node: Node) -> bool:
    if not (blocks := reduced_blocks(node)):
        return isinstance(node, Nonzero)
    if max(node.shape, default=0) <= SHORTEST_BLOCK:
        return True
    # A sum along each row of a wide table has blocks too, but needs no other rows.
    tables = (each for each in ordered([node]) if is_long_data(each))
    return blocks[-1].stop == max(table.shape[0] for table in tables)


def row_readers(roots: Sequence[Node]) -> set[Node]:
    """Those of the fixed roots that need remote rows even when the statistics are known."""
    readers: set[Node] = set()
    for node in long_nodes(roots):
        follows = not readers.isdisjoint(node.operands) and not _is_statistic(node)
        if follows or isinstance(node, RemoteData):
            readers.add(node)
    return readers.intersection(roots)


def gather(roots: Sequence[Node], given: Mapping[Node, Array] | None = None) -> list[Array]:
    """As `evaluate`, but rows stay with their workers unless a root is made of them."""
    if not long_nodes([root for root in roots if type(root) is not Constant]):
        return evaluate(roots, given)
    values = Values.with_statistics(roots, given or {})
    if workers_under(roots, values):
        return [values.gathered(root) for root in roots]
    return evaluate(roots, values)


class Values(dict[Node, Array]):
    """Known values, from which others follow on demand."""

    @classmethod
    def with_statistics(cls, roots: Sequence[Node], given: Mapping[Node, Array]) -> Values:
        values, nodes = cls(given), long_nodes(roots, given)
        if len(nodes) > _MOST_NODES and not workers_under(roots, given):
            bases = list(map(viewed, roots))
            values.update(zip(bases, evaluate(bases, given), strict=True))
            return values
        for node in filter(_is_statistic, nodes):
            inputs = {each: given[each] for each in ordered([node]) if each in given}
            earlier, value = _statistics.get(node, ({}, None))
            if value is None or _identities(earlier) != _identities(inputs):
                value = values._statistic(node)
                if not node.varies:
                    _statistics[node] = inputs, value
            values[node] = value
        return values

    def __reduce__(self) -> tuple[Any, ...]:
        return Values, (dict(self),)

    @cached_property
    def _lengths(self) -> dict[Node, bool]:
        return {}

    def _is_long(self, root: Node) -> bool:
        known = self._lengths
        for node in () if root in known else ordered([root], stop=known.__contains__):
            known.setdefault(node, is_long_data(node) or any(map(known.get, node.operands)))
        return known[root]

    def _statistic(self, node: Node) -> Array:
        if isinstance(node, Nonzero):
            mask = node.operands[0]
            return evaluate([node], {mask: self.gathered(mask)})[0]
        return combine(node, self._each(reduced_blocks(node)))

    def __missing__(self, node: Node) -> Array:
        """Not kept, since a broadcast would be sent to the workers with all its repeats."""
        return self.piece(Piece(node)) if self._is_long(node) else evaluate([node], self)[0]

    def gathered(self, node: Node) -> Array:
        """The whole of a value, for which this process reads no remote rows."""
        if not workers_under([node], self):
            return evaluate([node], self)[0]
        check_size(node.shape)
        axis = int(np.argmax(node.shape or (0,)))
        if blocks := blocks_along(node, axis) if node.shape else []:
            return np.concatenate(self._each(blocks), axis)
        return self._each([Piece(node)])[0]

    def _each(self, pieces: list[Piece]) -> list[Array]:
        """The values of neighbouring pieces of one node, each found where its rows are."""
        if workers := workers_under([pieces[0].node], self):
            answers = workers.map_shares(_piece_values, Subject((self, pieces)), len(pieces))
            return [value for _, values in answers for value in values]
        return _piece_values((Values(self), pieces), Share(0, len(pieces), 1))

    def piece(self, piece: Piece) -> Array:
        """Computed in this process, which reads the rows that it needs."""
        node = cuts.carved(piece, partial(self._cut, _fraction(piece)), self._leaf)
        try:
            return evaluate([node])[0]
        except NaccError as error:
            where = f", in the block from row {piece.start:,}" * bool(piece.start)
            raise NaccError(error.message + where, error.advice, error.place) from None

    def read_ahead(self, piece: Piece) -> None:
        """Reads a long piece's rows at once, which is cheaper than for each of its blocks."""

        def hold(leaf: Piece) -> Node:
            if isinstance(leaf.node, RemoteData) and leaf.axis == 0 and leaf.node not in self:
                leaf.node.rows.hold(leaf.start, leaf.stop)
            return cuts.stand_in(leaf.shape)

        if any(isinstance(node, RemoteData) for node in ordered([piece.node])):
            cuts.carved(piece, partial(self._cut, _fraction(piece)), hold)

    def _cut(self, fraction: float, piece: Piece) -> cuts.Cut | None:
        node = piece.node
        if node in self or not (node.operands and self._is_long(node)):
            return None
        if not isinstance(node, View) and _fraction(piece) > _MOST_OVERLAP * fraction:
            return None
        # NumPy drops an axis of length 1, and then picks other loops, which round differently.
        if isinstance(node, Map | Reduce | Contract) and _is_single_index(piece):
            return cuts.from_pair(piece)
        small, needed = cuts.cut(piece, thinnest=True)
        if isinstance(node, Gather) and needed[0].axis is None:
            # The rows that a mask picks lie together, though only their values can show it.
            positions = self.piece(needed[1])
            table = Piece(node.operands[0], 0, int(positions.min()), int(positions.max()) + 1)
            needed = [table, Piece(Constant(positions - table.start))]
        return small, needed

    def _leaf(self, piece: Piece) -> Node:
        node = piece.node
        if isinstance(node, RemoteData) and piece.axis == 0 and node not in self:
            return Constant(node.rows.read(piece.start, piece.stop))
        value = self[node] if node in self else evaluate([node], self)[0]
        if not isinstance(node, View | Constant | Data):
            self[node] = value
        return Constant(piece.of(value))


def _fraction(piece: Piece) -> float:
    node, axis, start, stop = piece
    return 1.0 if axis is None else (stop - start) / node.work_shape[axis]


def _is_single_index(piece: Piece) -> bool:
    """Whether it has just one index of a longer axis of the node's value."""
    node, axis, start, stop = piece
    return axis is not None and axis < len(node.shape) and stop - start == 1 < node.shape[axis]


def _identities(arrays: Mapping[Node, Array]) -> dict[Node, int]:
    return {node: id(array) for node, array in arrays.items()}


def _piece_values(subject: tuple[Values, list[Piece]], share: Share) -> list[Array]:
    values, pieces = subject
    ours = pieces[share.start : share.stop]
    values.read_ahead(ours[0]._replace(stop=ours[-1].stop))
    return [values.piece(piece) for piece in ours]
