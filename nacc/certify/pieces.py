"""Splits a sum over many rows into pieces of bounded size, whose exact sum is the function."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Mapping

from nacc.certify.packing import packed
from nacc.graph import build, cuts, gates
from nacc.graph.node import (
    Array,
    Concat,
    Constant,
    Contract,
    Map,
    Node,
    Reduce,
    View,
    circuit_nodes,
)
from nacc.graph.strides import dense_strides

# The most elements that one array of a piece should hold.
PIECE_ELEMENTS = 1 << 19
_MOST_TERMS = 256


def pieces(output: Node, fixed: Mapping[Node, Array]) -> Iterator[Node]:
    """Scalar nodes that add up to `output`. They are made as they are needed."""
    peaks = _peaks(output)
    for term, factors in _terms(output, peaks):
        for piece in _blocks(term, peaks[term], fixed):
            for factor in factors:
                piece = Map(gates.MULTIPLY, (piece, factor))
            yield packed(piece, fixed)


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
    minus = (build.constant(-1.0),)
    while pending:
        node, factors = pending.pop()
        opens = peaks[node] > PIECE_ELEMENTS and len(terms) + len(pending) < _MOST_TERMS
        gate = node.gate if opens and isinstance(node, Map) else None
        if gate in (gates.ADD, gates.SUBTRACT):
            left, right = node.operands
            pending += [(left, factors), (right, factors + minus * (gate is gates.SUBTRACT))]
        elif gate is gates.NEGATE:
            pending.append((node.operands[0], factors + minus))
        elif gate is gates.MULTIPLY and not all(operand.varies for operand in node.operands):
            factor, rest = sorted(node.operands, key=lambda operand: operand.varies)
            pending.append((rest, (*factors, factor)))
        elif node.varies:
            terms.append((node, factors))
    return terms


def _blocks(term: Node, peak: int, fixed: Mapping[Node, Array]) -> Iterator[Node]:
    """A sum or an inner product in blocks of its longest axis, if that makes its arrays smaller."""
    is_sum = isinstance(term, Contract) or (isinstance(term, Reduce) and term.kind == "sum")
    shape = term.operands[0].shape if is_sum else ()
    if peak > PIECE_ELEMENTS and shape:
        length = max(shape)
        count = min(-(-peak // PIECE_ELEMENTS), length)
        axis = shape.index(length)
        while count > 1:
            ends = [length * block // count for block in range(count + 1)]
            blocks = [cuts.Piece(term, axis, *span) for span in itertools.pairwise(ends)]
            trial = _block(blocks[-1], fixed)
            # An array that the cut does not reach would be computed again for each block.
            if _peaks(trial)[trial] * count <= 2 * peak:
                yield from (_block(block, fixed) for block in blocks)
                return
            count //= 2
    yield term


def _block(terms: cuts.Piece, fixed: Mapping[Node, Array]) -> Node:
    """Pushes a slice of one summed axis down toward the data."""
    plan: dict[cuts.Piece, tuple[Node, list[cuts.Piece]] | None] = {}
    pending = [terms]
    while pending:
        if (piece := pending.pop()) not in plan:
            step = plan[piece] = cuts.cut(piece) if _goes_on(piece) else None
            pending += step[1] if step else []
    made: dict[cuts.Piece, Node] = {}
    for piece in sorted(plan, key=lambda piece: piece.node.serial):
        node, axis, start, stop = piece
        if step := plan[piece]:
            made[piece] = cuts.rebuilt(step[0], [made[operand] for operand in step[1]])
        elif axis is None:
            made[piece] = node
        elif node.varies:
            strides = dense_strides(node.shape)
            made[piece] = build.view(node, piece.shape, start * strides[axis], strides)
        else:
            made[piece] = Constant(fixed[node][(*[slice(None)] * axis, slice(start, stop))])
    return made[terms]


def _goes_on(piece: cuts.Piece) -> bool:
    """A cut stops at a joint, where a block could hold only the fixed parts of a varying node."""
    node, axis = piece.node, piece.axis
    is_joint = isinstance(node, Concat) and node.axis == axis
    return axis is not None and node.varies and bool(node.operands) and not is_joint
