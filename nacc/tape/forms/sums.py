"""Recognises a cumulative sum, which is written as rounds that each double its reach.

As a chain it keeps Newton's equations banded, where the rounds would fill them. The kernels
recognise it by other means, so that the checker shares no mistake with them.
"""

import numpy as np

from nacc.ir.arrays import rearrange
from nacc.ir.node import Concat, Node, View
from nacc.ops import gates
from nacc.tape.forms.patterns import is_gate

# The rounds of a shorter one fill little.
_SHORTEST = 32


def summed(node: Node) -> Node | None:
    """The array of which a concatenation is the cumulative sum along its own axis, if any."""
    if not isinstance(node, Concat) or node.shape[node.axis] < _SHORTEST:
        return None
    axis = node.axis
    reach = 1 << (node.shape[axis] - 1).bit_length() - 1
    while isinstance(node, Concat) and node.axis == axis and (found := _round(node, reach)):
        head, later, is_whole = found
        if reach == 1:
            return Concat((head, later), axis)
        if not is_whole:
            break
        node, reach = head.operands[0], reach // 2
    return None


def _round(node: Concat, reach: int) -> tuple[Node, Node, bool] | None:
    """If it joins z[:reach] and z[reach:] + z[:-reach]: the first two, and whether they view z."""
    head, tail, axis = node.operands[0], node.operands[-1], node.axis
    if len(node.operands) != 2 or head.shape[axis] != reach or not is_gate(tail, gates.ADD):
        return None
    views = [each for each in (head, *tail.operands) if isinstance(each, View)]
    if len(views) != 3 or any(each.operands[0] is not head.operands[0] for each in views):
        return None
    elements = np.arange(head.operands[0].size).reshape(head.operands[0].shape)
    first, later, earlier = (rearrange(each, [elements]) for each in views)
    z = np.concatenate([first, later], axis)
    if not np.array_equal(earlier, np.split(z, [-reach], axis)[0]):
        return None
    return head, tail.operands[0], np.array_equal(z, elements)
