"""Cumulative sums in linear work.

`cumsum` is written in log n rounds of n additions, and stored results fix that form. Lowering
recognises the rounds, and puts one pass in their place.
"""

from typing import NamedTuple

from nacc.ir.build import simple_view
from nacc.ir.node import Concat, Map, Node, View
from nacc.ops import gates
from nacc.transform.algebra import Algebra

# Below these lengths the written rounds are as quick. Over many rows they fuse with their readers.
SHORTEST, SHORTEST_VECTOR = 256, 16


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
        length = node.shape[axis]
        is_short = length < (SHORTEST_VECTOR if node.size == length else SHORTEST)
        if is_short or not (before := _doubled(node, operands)):
            return joined
        reach = operands[0].shape[axis]
        earlier = _Sums(before, axis, 1) if reach == 1 else self._rounds.get(before)
        if not earlier or earlier[1:] != (axis, reach):
            return joined
        self._rounds[joined] = earlier._replace(reach=2 * reach)
        return joined if 2 * reach < length else self._algebra.scan(earlier.source, axis)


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
