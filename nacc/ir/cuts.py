"""Cuts a node along one axis, so that a pass can take a huge array a block at a time."""

import math
from collections.abc import Callable
from typing import NamedTuple

from nacc.ir.node import (
    Array,
    Concat,
    Node,
    Shape,
    View,
)
from nacc.ir.strides import Affine, dense_strides, substitute, unflatten


class Piece(NamedTuple):
    """The elements of a node with `start <= index < stop` on `axis`, or all if that is None.

    Axes count as in `work_shape`, so a piece may also be some of the terms of a reduction.
    """

    node: Node
    axis: int | None = None
    start: int = 0
    stop: int = 0

    @property
    def shape(self) -> Shape:
        length = self.stop - self.start
        return tuple(length if at == self.axis else n for at, n in enumerate(self.node.shape))

    def of(self, value: Array) -> Array:
        """This piece of the node's value."""
        if self.axis is None:
            return value
        return value[(*[slice(None)] * self.axis, slice(self.start, self.stop))]


# A small node that computes a piece, and the pieces of the operands that it reads.
Cut = tuple[Node, list[Piece]]


def stand_in(shape: Shape) -> Node:
    """An operand of which only the shape is known."""
    return Node((), shape)


def carved(
    whole: Piece, cutter: Callable[[Piece], Cut | None], leaf: Callable[[Piece], Node]
) -> Node:
    """A graph that computes the piece. Where `cutter` gives None, `leaf` supplies the node."""
    steps: dict[Piece, Cut] = {}
    made: dict[Piece, Node] = {}
    pending = [whole]
    while pending:
        if (piece := pending.pop()) in steps or piece in made:
            continue
        if step := cutter(piece):
            steps[piece] = step
            pending += step[1]
        else:
            made[piece] = leaf(piece)
    # Operands come first, and a piece may be taken from a wider one of its own node.
    for piece in sorted(steps, key=lambda piece: (piece.node.serial, piece.start - piece.stop)):
        small, needed = steps[piece]
        made[piece] = small.rebuilt([made[operand] for operand in needed])
    return made[whole]


def cut(piece: Piece, *, thinnest: bool = False) -> Cut:
    """With `thinnest`, a view never asks for all of its operand where a part would do."""
    node, axis, start, stop = piece
    if isinstance(node, View) and (thinnest or axis is not None):
        return _cut_view(node, piece, thinnest)
    if axis is None:
        return node, [Piece(operand) for operand in node.operands]
    if isinstance(node, Concat) and axis == node.axis:
        needed = _overlaps(node, start, stop)
    else:
        pairs = zip(node.operands, node.operand_axes(axis), strict=True)
        needed = [Piece(part) if at is None else Piece(part, at, start, stop) for part, at in pairs]
    return node.rebuilt([stand_in(part.shape) for part in needed]), needed


def from_pair(piece: Piece) -> Cut:
    """A piece of one index, as a view of the piece that has a neighbouring index too."""
    node, axis, start, _ = piece
    assert axis is not None
    first = max(0, start - 1)
    pair = Piece(node, axis, first, first + 2)
    strides = dense_strides(pair.shape)
    return View(stand_in(pair.shape), piece.shape, (start - first) * strides[axis], strides), [pair]


def _overlaps(node: Concat, start: int, stop: int) -> list[Piece]:
    pieces = []
    for operand in node.operands:
        length = operand.shape[node.axis]
        if start < length and stop > 0:
            pieces.append(Piece(operand, node.axis, max(start, 0), min(stop, length)))
        start, stop = start - length, stop - length
    return pieces


def _cut_view(node: View, piece: Piece, thinnest: bool) -> Cut:
    (operand,), shape = node.operands, piece.shape
    step = 0 if piece.axis is None else node.strides[piece.axis]
    flat = Affine(node.offset + piece.start * step, node.strides)
    needed = Piece(operand)
    if step or (thinnest and operand.size > 1):
        along = None if shape == node.shape else piece.axis
        narrow, within = _narrowed(operand, flat, shape, along)
        # Reading most of the operand for every block would repeat its work many times over.
        if thinnest or 2 * math.prod(narrow.shape) <= operand.size:
            needed, flat = narrow, within
    return View(stand_in(needed.shape), shape, *flat), [needed]


def _narrowed(operand: Node, flat: Affine, shape: Shape, along: int | None) -> tuple[Piece, Affine]:
    """A thin piece of the operand that holds these positions, and the positions within it.

    It moves with the axis `along`, so that the blocks of that axis do not all ask for one piece.
    """
    indices = unflatten(flat, shape, operand.shape)
    if indices is None:
        axis = next(at for at, length in enumerate(operand.shape) if length > 1)
        step = dense_strides(operand.shape)[axis]
        first, last = (end // step for end in flat.span(shape))
        return Piece(operand, axis, first, last + 1), Affine(
            flat.offset - first * step, flat.strides
        )
    spans = [index.span(shape) for index in indices]
    moving = [at for at, index in enumerate(indices) if along is not None and index.strides[along]]
    axis = min(
        moving or range(len(spans)),
        key=lambda at: (spans[at][1] + 1 - spans[at][0]) / operand.shape[at],
    )
    piece = Piece(operand, axis, spans[axis][0], spans[axis][1] + 1)
    strides = dense_strides(piece.shape)
    return piece, substitute(Affine(-piece.start * strides[axis], strides), indices, len(shape))
