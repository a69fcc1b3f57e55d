"""Quicker forms of some `Named` functions than the gates that they were written with."""

from collections.abc import Callable
from typing import Protocol

from nacc.ir.evaluate import evaluate
from nacc.ir.node import Named, Node
from nacc.ir.strides import Affine, dense_strides
from nacc.transform.algebra import Algebra, Scatter, SparseProduct

# Many short lines are quickest side by side in vector lanes, through the written network.
SHORTEST_SORT, SHORTEST_LONE_SORT, FEWEST_NETWORKS = 17, 5, 16


class Lowerer(Protocol):
    algebra: Algebra
    soft: bool

    def argument(self, node: Node) -> Node: ...

    def positions(self, node: Node) -> Node: ...


def shortcut(lowerer: Lowerer, node: Named) -> Node | None:
    """The lowered node, unless the written gates are best."""
    rule = _SHORTCUTS.get(node.function)
    made = rule(lowerer, node, *node.arguments) if rule else None
    return made and lowerer.algebra.reshape(made, node.shape)


def _sort(lowerer: Lowerer, node: Named, lines: Node) -> Node | None:
    """Only the network has a soft variant."""
    length = lines.shape[-1]
    count = lines.size // length
    shortest = SHORTEST_SORT if count >= FEWEST_NETWORKS else SHORTEST_LONE_SORT
    if lowerer.soft or length < shortest:
        return None
    return lowerer.algebra.sort(lowerer.algebra.reshape(lowerer.argument(lines), (count, length)))


def _sum_largest(lowerer: Lowerer, node: Named, lines: Node, k: Node) -> Node | None:
    if not (rows := _sort(lowerer, node, lines)):
        return None
    (count, length), taken = rows.shape, int(evaluate([k])[0])
    last = Affine(length - taken, dense_strides(rows.shape))
    return lowerer.algebra.reduce("sum", lowerer.algebra.view(rows, (count, taken), last), (1,))


def _bincount(lowerer: Lowerer, node: Named, weights: Node, groups: Node) -> Node:
    return Scatter(lowerer.argument(weights), lowerer.positions(groups), node.shape)


def _sparse_product(
    lowerer: Lowerer, node: Named, dense: Node, values: Node, *places: Node
) -> Node | None:
    if 1 in (node.size, dense.size):  # Such a product is a plain sum, or a plain scaling.
        return None
    operands = (lowerer.argument(dense), lowerer.argument(values), *map(lowerer.positions, places))
    return SparseProduct(operands, node.shape)


_SHORTCUTS: dict[str, Callable[..., Node | None]] = {
    "sort": _sort,
    "sum_largest": _sum_largest,
    "bincount": _bincount,
    "sparse_product": _sparse_product,
}
