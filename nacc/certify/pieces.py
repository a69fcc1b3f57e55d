"""Splits a sum over many rows into pieces of bounded size, whose exact sum is the function."""

import itertools
from collections.abc import Callable, Iterator
from functools import cached_property, partial
from typing import NamedTuple

from nacc.certify.floats.circuit import Subcircuit, work_of
from nacc.certify.floats.packing import packed
from nacc.ir import build, cuts
from nacc.ir.cuts import Piece
from nacc.ir.node import Concat, Constant, Contract, Map, Node, Reduce, View, circuit_nodes
from nacc.ir.strides import dense_strides
from nacc.ir.terms import summands
from nacc.ops import gates
from nacc.program.program import Program
from nacc.rigorous.environment import proof_environment
from nacc.streaming.blockwise import Values, row_readers
from nacc.streaming.workers import Share, Subject

# The most elements that one array of a piece should hold.
PIECE_ELEMENTS = 1 << 19
_MOST_TERMS = 256


class _Summand(NamedTuple):
    """Some of the terms of a sum, or all of a scalar, times fixed factors."""

    terms: Piece
    factors: tuple[Node, ...]

    @property
    def position(self) -> float:
        """How far through the rows it lies."""
        node, axis, start, _ = self.terms
        return 0.0 if axis is None else start / node.work_shape[axis]

    @property
    def reads_rows(self) -> bool:
        return bool(row_readers(_leaves([self.terms.node, *self.factors])))


class Pieces:
    """A scalar node in pieces. Each is worked on by itself, and so wherever its rows are."""

    def __init__(self, program: Program, output: Node) -> None:
        self._program, self._output = program, output
        if program.reads_long_data([output]):
            self._fixed = Values.with_statistics(_leaves([output]), program.given)
        else:
            self._fixed = Values(program.fixed_values([output]))
        peaks = _peaks(output)
        parts = [
            _Summand(block, factors)
            for term, factors in _terms(output, peaks)
            for block in _blocks(term, peaks[term])
        ]
        self._parts = sorted(parts, key=lambda part: part.position)

    def __len__(self) -> int:
        return len(self._parts)

    @cached_property
    def work(self) -> int:
        return work_of(circuit_nodes([self._output]))

    def each[Answer](self, function: Callable[[Subcircuit], Answer]) -> Iterator[Answer]:
        """The answers for the pieces, in an order that depends on shapes alone."""
        workers = self._program.row_workers([self._output])
        far = [part for part in self._parts if workers and part.reads_rows]
        answers = {}
        if workers and far:
            shares = workers.map_shares(_answers, Subject((self, function, far)), len(far))
            answers = dict(zip(far, (each for _, some in shares for each in some), strict=True))
        for part in self._parts:
            yield answers[part] if part in answers else function(self._circuit(part))

    def whole[Answer](self, function: Callable[[Subcircuit], Answer]) -> Answer:
        """The answer for the node as it was written, which needs all the rows in one place."""
        return self._program.with_all_rows(partial(_whole_answer, function, self._output))

    def _circuit(self, part: _Summand) -> Subcircuit:
        node = cuts.carved(part.terms, _cut, partial(_leaf, self._fixed))
        for factor in part.factors:
            node = Map(gates.MULTIPLY, (node, factor))
        return Subcircuit(self._program, packed(node, self._fixed), self._fixed)


def _leaves(roots: list[Node]) -> list[Node]:
    return [node for node in circuit_nodes(roots) if not node.varies]


def _answers[Answer](
    subject: tuple[Pieces, Callable[[Subcircuit], Answer], list[_Summand]], share: Share
) -> list[Answer]:
    pieces, function, parts = subject
    with proof_environment():
        return [function(pieces._circuit(part)) for part in parts[share.start : share.stop]]


def _whole_answer[Answer](
    function: Callable[[Subcircuit], Answer], output: Node, program: Program
) -> Answer:
    with proof_environment():
        return function(Subcircuit(program, output, program.fixed_values([output])))


def _peaks(root: Node) -> dict[Node, int]:
    """For each node, the size of the largest array that is computed on the way to it."""
    peaks: dict[Node, int] = {}
    for node in circuit_nodes([root]):
        # Fixed arrays exist already, and are copied once where computed ones are at every point.
        peaks[node] = 0 if node.varies else node.size // 4
        if node.varies and node.operands:
            own = 0 if isinstance(node, View) else node.size
            peaks[node] = max(own, *map(peaks.__getitem__, node.operands))
    return peaks


def _terms(output: Node, peaks: dict[Node, int]) -> list[tuple[Node, tuple[Node, ...]]]:
    """Opens sums and fixed multiples of large scalars, into terms with their fixed factors."""
    terms: list[tuple[Node, tuple[Node, ...]]] = []
    pending: list[tuple[Node, tuple[Node, ...]]] = [(output, ())]
    while pending:
        node, factors = pending.pop()
        opens = peaks[node] > PIECE_ELEMENTS and len(terms) + len(pending) < _MOST_TERMS
        if opens and (parts := summands(node)):
            pending += [(part, (*factors, factor) if factor else factors) for part, factor in parts]
        elif node.varies:
            terms.append((node, factors))
    return terms


def _blocks(term: Node, peak: int) -> list[Piece]:
    """A sum or an inner product in blocks of its longest axis, if that makes its arrays smaller."""
    is_sum = isinstance(term, Contract) or (isinstance(term, Reduce) and term.name == "sum")
    shape = term.operands[0].shape if is_sum else ()
    if peak > PIECE_ELEMENTS and shape:
        length = max(shape)
        count = min(-(-peak // PIECE_ELEMENTS), length)
        axis = shape.index(length)
        while count > 1:
            ends = [length * block // count for block in range(count + 1)]
            blocks = [Piece(term, axis, *span) for span in itertools.pairwise(ends)]
            trial = cuts.carved(blocks[-1], _cut, partial(_leaf, None))
            # An array that the cut does not reach would be computed again for each block.
            if _peaks(trial)[trial] * count <= 2 * peak:
                return blocks
            count //= 2
    return [Piece(term)]


def _cut(piece: Piece) -> cuts.Cut | None:
    """A cut stops at a joint, where a block could hold only the fixed parts of a varying node."""
    node, axis = piece.node, piece.axis
    is_joint = isinstance(node, Concat) and node.axis == axis
    goes_on = axis is not None and node.varies and node.operands and not is_joint
    return cuts.cut(piece) if goes_on else None


def _leaf(fixed: Values | None, piece: Piece) -> Node:
    """Without `fixed`, only the shapes are right."""
    node, axis, start, _ = piece
    if axis is None:
        return node
    if node.varies:
        strides = dense_strides(node.shape)
        return build.view(node, piece.shape, start * strides[axis], strides)
    return cuts.stand_in(piece.shape) if fixed is None else Constant(fixed.piece(piece))
