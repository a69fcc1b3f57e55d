"""Cumulative sums in linear work.

`cumsum` is written in log n rounds of n additions, and stored results fix that form. Lowering
recognises the rounds, and puts Brent and Kung's 2n additions in their place.
"""

from typing import NamedTuple

from nacc.ir.build import simple_view
from nacc.ir.node import Concat, Map, Node, View
from nacc.ir.strides import Affine, dense_strides
from nacc.ops import gates
from nacc.transform.algebra import Algebra, Part

# Below this length the written rounds are as quick.
SHORTEST = 256


class _Sums(NamedTuple):
    """Along the axis, each element is the sum of the last `reach` of the source's."""

    source: Node
    axis: int
    reach: int


class Scans:
    def __init__(self, algebra: Algebra) -> None:
        self._algebra = algebra
        self._rounds: dict[Node, _Sums] = {}

    def concat(self, node: Concat, operands: list[Node]) -> Node:
        """The lowered concatenation, or its equal if it ends a cumulative sum."""
        joined, axis = self._algebra.concat(operands, node.axis), node.axis
        if node.shape[axis] < SHORTEST or not (before := _doubled(node, operands)):
            return joined
        reach = operands[0].shape[axis]
        earlier = _Sums(before, axis, 1) if reach == 1 else self._rounds.get(before)
        if not earlier or earlier[1:] != (axis, reach):
            return joined
        self._rounds[joined] = earlier._replace(reach=2 * reach)
        return joined if 2 * reach < node.shape[axis] else self._scan(earlier.source, axis)

    def _scan(self, array: Node, axis: int) -> Node:
        make, levels = self._algebra, [array]

        def every(array: Node, first: int, count: int, step: int = 2) -> Node:
            shape = (*array.shape[:axis], count, *array.shape[axis + 1 :])
            return make.view(array, shape, _positions(array, axis, first, count, step))

        while (half := levels[-1].shape[axis] // 2) > 0:
            levels.append(make.apply(gates.ADD, *(every(levels[-1], at, half) for at in (0, 1))))
        totals = levels.pop()
        for level in reversed(levels):
            # The totals of the pairs are those at the odd places.
            pieces = {0: every(level, 0, 1), 1: totals}
            if evens := (level.shape[axis] - 1) // 2:
                before, own = every(totals, 0, evens, 1), every(level, 2, evens)
                pieces[2] = make.apply(gates.ADD, before, own)
            parts = [
                Part(piece, _positions(level, axis, first, piece.shape[axis], 2))
                for first, piece in pieces.items()
            ]
            totals = make.assemble(level.shape, parts, tile=True)
        return totals


def _positions(array: Node, axis: int, first: int, count: int, step: int) -> Affine:
    strides = list(dense_strides(array.shape))
    offset, strides[axis] = first * strides[axis], step * strides[axis] * (count > 1)
    return Affine(offset, tuple(strides))


def _doubled(node: Concat, operands: list[Node]) -> Node | None:
    """The array z for which the operands are z[:k] and z[k:] + z[:-k] along the axis, if any."""
    head, tail = operands[0], operands[-1]
    if len(operands) != 2 or not isinstance(tail, Map) or tail.gate is not gates.ADD:
        return None
    later, earlier = tail.operands
    if not (isinstance(head, View) and isinstance(later, View) and isinstance(earlier, View)):
        return None
    axis, strides = node.axis, list(earlier.strides)
    strides[axis] = strides[axis] or head.strides[axis]
    (held,), reach = earlier.operands, head.shape[axis]
    for view, first in ((head, 0), (later, reach), (earlier, 0)):
        own = tuple(stride * (n > 1) for stride, n in zip(strides, view.shape, strict=True))
        expected = (held, earlier.offset + first * strides[axis], own)
        if (view.operands[0], view.offset, view.strides) != expected:
            return None
    return simple_view(held, node.shape, earlier.offset, tuple(strides))
