"""Computes the values that depend on no unknown, in float64 and with sums in a fixed order."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from nacc.errors import NaccError
from nacc.floating import ieee_mode
from nacc.ir.arrays import rearrange
from nacc.ir.cuts import Piece, cut, stand_in
from nacc.ir.node import (
    Array,
    Concat,
    Constant,
    Contract,
    Data,
    Gather,
    Map,
    Node,
    Nonzero,
    Positions,
    Reduce,
    View,
    ordered,
)
from nacc.ops.dispatch import MissingRuleError

# A longer axis is reduced in blocks, which can be taken in any order and give the same bits.
SHORTEST_BLOCK = 1 << 12
_LONGEST_BLOCK, _USUAL_BLOCKS = 1 << 18, 256


def evaluate(roots: Sequence[Node], given: Mapping[Node, Array] | None = None) -> list[Array]:
    """The value of each root. `given` replaces data, and must hold every variable that is read.

    Raises NaccError, at the node's place, where a value stops being finite.
    """
    given = given or {}
    # A circuit of scalars may ask for a million constants, which need no walk.
    values: dict[Node, Array] = {
        root: root.value for root in roots if type(root) is Constant and root not in given
    }
    nodes = ordered((root for root in roots if root not in values), stop=given.__contains__)
    readers = Counter(operand for node in nodes if node not in given for operand in node.operands)
    readers.update(roots)
    with ieee_mode(), np.errstate(all="ignore"):
        for node in nodes:
            if node in given:
                values[node] = given[node]
                continue
            operands = [values[operand] for operand in node.operands]
            value = _one_number(node, operands)
            values[node] = compute(node, operands) if value is None else value
            for operand in node.operands:
                readers[operand] -= 1
                if not readers[operand]:
                    del values[operand]
    return [values[root] for root in roots]


def _one_number(node: Node, operands: Sequence[Array]) -> Array | None:
    """The quick way for a gate on scalars, if its value is finite."""
    if node.shape or not (isinstance(node, Map) and node.gate.evaluate):
        return None
    number = node.gate.evaluate(*operands)
    return np.array(number, np.float64) if math.isfinite(number) else None


def compute(node: Node, operands: Sequence[Array]) -> Array:
    """One node's value from those of its operands."""
    if isinstance(node, Constant | Data):
        return node.value
    if isinstance(node, View | Concat | Gather):
        return rearrange(node, operands)
    if isinstance(node, Positions):
        return _checked_positions(node, operands[0])
    if isinstance(node, Nonzero):
        return _nonzero(node, operands[0])
    if blocks := reduced_blocks(node):
        return combine(node, [_block_value(block, operands) for block in blocks])
    with ieee_mode(), np.errstate(all="ignore"):
        value = np.asarray(_arithmetic(node, operands), dtype=np.float64)
    # What the user wrote may pass, since a box can use infinities and `where` can drop them.
    if not np.isfinite(value).all() and (
        (np.isnan(value).any() and not any(np.isnan(operand).any() for operand in operands))
        or all(np.isfinite(operand).all() for operand in operands)
    ):
        position = np.argwhere(~np.isfinite(value))[0].tolist()
        raise NaccError(
            f"this value is not finite{f' at index {position}' if position else ''}",
            "Look for a division by zero (such as the std of a constant column), an overflow, "
            "or a log or sqrt outside its domain.",
            node.place,
        )
    return value


def blocks_along(node: Node, axis: int) -> list[Piece]:
    """The blocks of one axis of `work_shape`, or none if it is short."""
    length = node.work_shape[axis]
    step = min(max(SHORTEST_BLOCK, -(-length // _USUAL_BLOCKS)), _LONGEST_BLOCK)
    starts = range(0, length, step) if length > step else ()
    return [Piece(node, axis, start, min(start + step, length)) for start in starts]


def reduced_blocks(node: Node) -> list[Piece]:
    """The blocks of the longest axis that the node reduces, if it has a long one."""
    if not isinstance(node, Reduce | Contract):
        return []
    lengths = node.work_shape
    reduced = range(len(node.shape), len(lengths))
    return blocks_along(node, max(reduced, key=lengths.__getitem__)) if reduced else []


def combine(node: Node, parts: Sequence[Array]) -> Array:
    """The node's value from those of its `reduced_blocks`."""
    stacked = np.stack(parts)
    last = Reduce(node.name if isinstance(node, Reduce) else "sum", stand_in(stacked.shape), (0,))
    last.place = node.place
    return compute(last, [stacked])


def _block_value(block: Piece, operands: Sequence[Array]) -> Array:
    small, needed = cut(block)
    return compute(small, [piece.of(value) for piece, value in zip(needed, operands, strict=True)])


def _arithmetic(node: Node, operands: Sequence[Array]) -> Any:
    if isinstance(node, Map) and node.gate.evaluate:
        # NumPy's exp and log take another routine for an array that runs backwards in memory.
        return node.gate.evaluate(
            *(each.copy() if min(each.strides, default=0) < 0 else each for each in operands)
        )
    # NumPy's order of summing follows the layout in memory, which a block need not share.
    operands = [np.asarray(operand, order="C") for operand in operands]
    if isinstance(node, Contract):
        # Unlike BLAS, einsum sums in the same order at any thread count.
        return np.einsum("{},{}->{}".format(*node.labels), *operands)
    if isinstance(node, Reduce):
        return node.reduction.evaluate(operands[0], node.axes)
    raise MissingRuleError(node)


def _checked_positions(node: Positions, numbers: Array) -> Array:
    valid = (numbers == np.floor(numbers)) & (numbers >= node.lowest) & (numbers < node.length)
    if not valid.all():
        raise NaccError(
            f"{numbers[~valid].flat[0]:.15g} is not a position among {node.length}",
            f"Use whole numbers from 0 to {node.length - 1}.",
            node.place,
        )
    return np.where(numbers < 0, numbers + node.length, numbers)


def _nonzero(node: Nonzero, mask: Array) -> Array:
    positions = np.flatnonzero(mask)
    if positions.shape != node.shape:
        raise NaccError(
            f"this mask selects {positions.size} elements of the new data, not {node.size}",
            "Build the circuit again with these data, or multiply by the mask.",
            node.place,
        )
    return positions.astype(np.float64)
