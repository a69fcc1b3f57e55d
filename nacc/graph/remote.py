"""Computes with data whose rows lie with workers, to the bits that one machine would get.

A *statistic* is a value for which all the rows must be seen, such as a column's mean. Those are
found first, block by block. Any piece of any other value then needs just a few rows.
"""

from __future__ import annotations

from collections.abc import Container, Iterable, Mapping, Sequence

import numpy as np

from nacc.errors import NaccError
from nacc.graph import cuts
from nacc.graph.build import check_size
from nacc.graph.cuts import Piece
from nacc.graph.evaluate import blocks_along, combine, evaluate, reduced_blocks
from nacc.graph.node import Array, Constant, Gather, Node, Nonzero, RemoteData, ordered
from nacc.graph.workers import Share, Subject, Workers


def holders(roots: Iterable[Node], given: Container[Node] = ()) -> Workers | None:
    """The workers that hold rows under the roots, if there are any."""
    for node in _remote_nodes(roots, given):
        if isinstance(node, RemoteData) and node.rows.workers:
            return node.rows.workers
    return None


def _remote_nodes(roots: Iterable[Node], given: Container[Node]) -> list[Node]:
    def is_end(node: Node) -> bool:
        return not node.remote or node in given

    nodes = ordered([root for root in roots if root.remote], stop=is_end)
    return [node for node in nodes if not is_end(node)]


def _is_statistic(node: Node) -> bool:
    return isinstance(node, Nonzero) or bool(reduced_blocks(node))


def row_readers(roots: Sequence[Node]) -> set[Node]:
    """Those of the fixed roots that need rows even when the statistics are known."""
    readers: set[Node] = set()
    for node in _remote_nodes(roots, ()):
        follows = not readers.isdisjoint(node.operands) and not _is_statistic(node)
        if follows or isinstance(node, RemoteData):
            readers.add(node)
    return readers.intersection(roots)


def gather(roots: Sequence[Node], given: Mapping[Node, Array] | None = None) -> list[Array]:
    """As `evaluate`, but rows stay with their workers unless a root is made of them."""
    given = given or {}
    if not holders(roots, given):
        return evaluate(roots, given)
    values = Values.with_statistics(roots, given)
    return [values.gathered(root) for root in roots]


class Values(dict[Node, Array]):
    """Known values, from which others follow on demand, here or on the workers."""

    @classmethod
    def with_statistics(cls, roots: Iterable[Node], given: Mapping[Node, Array]) -> Values:
        values = cls(given)
        for node in filter(_is_statistic, _remote_nodes(roots, given)):
            if isinstance(node, Nonzero):
                mask = node.operands[0]
                values[node] = evaluate([node], {mask: values.gathered(mask)})[0]
            elif workers := holders([node], values):
                values[node] = combine(node, values._spread(workers, reduced_blocks(node)))
            else:
                values[node] = evaluate([node], values)[0]
        return values

    def __missing__(self, node: Node) -> Array:
        """Not kept, since a broadcast would be sent to the workers with all its repeats."""
        return self.piece(Piece(node))

    def gathered(self, node: Node) -> Array:
        """The whole of a value, for which this process reads no rows."""
        if not (workers := holders([node], self)):
            return evaluate([node], self)[0]
        check_size(node.shape)
        axis = int(np.argmax(node.shape or (0,)))
        if blocks := blocks_along(node, axis) if node.shape else []:
            return np.concatenate(self._spread(workers, blocks), axis)
        return self._spread(workers, [Piece(node)])[0]

    def _spread(self, workers: Workers, pieces: list[Piece]) -> list[Array]:
        answers = workers.spread(_piece_values, Subject((self, pieces)), len(pieces))
        return [value for _, values in answers for value in values]

    def piece(self, piece: Piece) -> Array:
        """Computed in this process, which reads the rows that it needs."""
        node = cuts.carved(piece, self._cut, self._leaf)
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

        cuts.carved(piece, self._cut, hold)

    def _cut(self, piece: Piece) -> cuts.Cut | None:
        node = piece.node
        if node in self or not (node.remote and node.operands):
            return None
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
        return Constant(piece.of(evaluate([node], self)[0]))


def _piece_values(subject: tuple[Values, list[Piece]], share: Share) -> list[Array]:
    values, pieces = subject
    ours = pieces[share.start : share.stop]
    values.read_ahead(ours[0]._replace(stop=ours[-1].stop))
    return [values.piece(piece) for piece in ours]
