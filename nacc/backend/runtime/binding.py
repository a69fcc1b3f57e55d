"""Copies data into a kernel's data area, in the layout that its routines read."""

from collections.abc import Hashable

import numpy as np

from nacc.backend.loops.layout import Blocking, Placement
from nacc.ir.arrays import AnyArray
from nacc.ir.build import simple_view
from nacc.ir.cuts import Piece
from nacc.ir.node import Array, Node, View
from nacc.ir.strides import dense_strides
from nacc.streaming.blockwise import Values
from nacc.transform.algebra import Argument

# Long data are computed this many elements at a time, so that temporary arrays stay in cache.
_AT_ONCE = 1 << 17


def written(source: Argument) -> Node:
    assert source.written
    return source.written


def source_identity(source: Argument) -> Hashable:
    """Equal for sources with the same elements, though each lowering makes views of its own."""
    node = written(source)
    if isinstance(node, View):
        return node.operands, node.shape, node.offset, node.strides, source.whole
    return node, source.whole


def lay_out(
    source: Argument, value: Array, area: AnyArray, placement: Placement, skipped: int = 0
) -> None:
    """`skipped` blocks come before those of the value. Positions fill only half their room."""
    room = area[placement.offset :].view(np.uint32 if source.whole else np.float64)
    room = room[skipped * placement.block_stride :][: placement.extent(value.size)]
    if placement.blocking is None:
        room.reshape(value.shape)[...] = value
        return
    rows, length = placement.blocking
    panels = value.reshape(-1, rows, placement.inner)
    outer, whole = len(panels), rows // length
    blocks = room.reshape(-1, outer, placement.inner, length)
    full = panels[:, : whole * length].reshape(outer, whole, length, placement.inner)
    blocks[:whole] = full.transpose(1, 0, 3, 2)
    blocks[whole:, :, :, : rows % length] = panels[:, whole * length :].transpose(0, 2, 1)


def lay_out_blocks(
    source: Argument, values: Values, area: Array, placement: Placement, blocks: range | None = None
) -> None:
    """Computes these blocks of long data, or all, straight into their places."""
    node = written(source)
    if placement.blocking is None:
        lay_out(source, values[node], area, placement)
        return
    rows, length = placement.blocking
    shape = (node.size // (rows * placement.inner), rows, placement.inner)
    node = simple_view(node, shape, 0, dense_strides(shape))
    first, end = (
        (0, rows) if blocks is None else (blocks.start * length, min(blocks.stop * length, rows))
    )
    values.read_ahead(Piece(node, 1, first, end))
    step = max(1, _AT_ONCE // placement.block_stride) * length
    for start in range(first, end, step):
        piece = Piece(node, 1, start, min(start + step, end))
        place = placement._replace(blocking=Blocking(piece.stop - start, length))
        lay_out(source, values.piece(piece), area, place, start // length)
