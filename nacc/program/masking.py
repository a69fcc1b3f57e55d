"""Makes `where` select: what a mask drops may be undefined, and an infinity may be absorbed.

`where` is written as products with its mask, which every pass knows. Those select exactly if all
that they drop is finite, value and slope, and this pass makes it so.
"""

from collections.abc import Sequence
from functools import partial, reduce

import numpy as np

from nacc.errors import NaccError
from nacc.ir import build
from nacc.ir.arrays import rearrange
from nacc.ir.evaluate import evaluate
from nacc.ir.node import (
    Array,
    Concat,
    Constant,
    Contract,
    Data,
    Gather,
    Guarded,
    Map,
    Masked,
    Node,
    Reduce,
    View,
    ordered,
)
from nacc.ops import gates

# Stands for infinity under an exp, a max or a min. Its square is finite too.
_HUGE = 1e100
# At _HUGE these have their value at infinity, or are huge themselves.
_FOLLOWED = (
    *gates.SOFT,
    gates.ADD,
    gates.SUBTRACT,
    gates.NEGATE,
    gates.EXP,
    gates.SIGMOID,
    gates.TANH,
)


def guarded(roots: Sequence[Node]) -> list[Node]:
    """The same values from finite numbers alone. Raises if one of them is not finite."""
    nodes = ordered(roots)
    made: dict[Node, Node] = {
        node: Constant(np.nan_to_num(node.value, nan=1.0, posinf=_HUGE, neginf=-_HUGE))
        for node in nodes
        if isinstance(node, Constant) and not np.isfinite(node.value).all()
    }
    if made:
        _check_absorbed(nodes, roots, list(made))
    live = _live_elements(nodes, roots) if Masked in set(map(type, nodes)) else {}
    for node in nodes if made or live else ():
        operands = [made.get(operand, operand) for operand in node.operands]
        if _is_risky(node) and (mask := live.get(node)):
            rest = build.apply(gates.SUBTRACT, build.constant(1.0), mask)
            operands = [
                Guarded(gates.ADD, (Map(gates.MULTIPLY, (mask, z)), rest)) for z in operands
            ]
        if tuple(operands) != node.operands:
            made[node] = build.following(node, operands, made)
    return [made.get(root, root) for root in roots]


def _is_risky(node: Node) -> bool:
    """Whether finite operands can leave its value or its slope undefined. Ones never do."""
    return isinstance(node, Map) and bool(node.gate.domain or node.gate.overflows)


def _live_elements(nodes: list[Node], roots: Sequence[Node]) -> dict[Node, Node | None]:
    """For each node above a risky gate, a mask of the elements that are read, or None for all."""
    risky: set[Node] = set()
    for node in nodes:
        if _is_risky(node) or not risky.isdisjoint(node.operands):
            risky.add(node)
    masks: dict[Node, list[Node | None]] = {root: [None] for root in roots}
    live: dict[Node, Node | None] = {}
    for node in filter(risky.__contains__, reversed(nodes)):
        parts = masks.pop(node)
        mask = (
            None if None in parts else reduce(partial(build.apply, gates.MAX), filter(None, parts))
        )
        value = build.constant_value(mask) if mask else None
        live[node] = None if value is not None and value.all() else mask
        for at, operand in enumerate(node.operands):
            if operand in risky:
                masks.setdefault(operand, []).append(_read_of(node, at, live[node]))
    return live


def _read_of(node: Node, at: int, mask: Node | None) -> Node | None:
    """Which elements of operand `at` the elements in `mask` read."""
    shape = node.operands[at].shape
    if isinstance(node, Masked) and at:
        return build.apply(gates.MULTIPLY, mask, node.operands[0]) if mask else node.operands[0]
    if mask is None or isinstance(node, Map):
        return mask
    if isinstance(node, Reduce):
        kept = tuple(1 if axis in node.axes else length for axis, length in enumerate(shape))
        return build.broadcast(build.reshape(mask, kept), shape)
    if isinstance(node, Contract):
        ones = build.broadcast(build.constant(1.0), node.operands[1 - at].shape)
        subscripts = f"{node.labels[2]},{node.labels[1 - at]}->{node.labels[at]}"
        return build.apply(gates.LESS, build.constant(0.0), build.contract(mask, ones, subscripts))
    if isinstance(node, View | Concat) or (
        isinstance(node, Gather) and _is_known(node.operands[1])
    ):
        return _moved_back(node, at, mask)
    return None


def _is_known(node: Node) -> bool:
    return not node.varies and not any(isinstance(each, Data) for each in ordered([node]))


def _moved_back(node: View | Concat | Gather, at: int, mask: Node) -> Node:
    """Gathers the mask at all the copies of each element of the operand."""
    operand = node.operands[at]
    numbers = [np.full(each.shape, operand.size) for each in node.operands]
    numbers[at] = np.arange(operand.size).reshape(operand.shape)
    if isinstance(node, Gather):
        numbers[1] = evaluate([node.operands[1]])[0]
    sources = rearrange(node, numbers).ravel()
    copies = np.argsort(sources, kind="stable")[: np.count_nonzero(sources < operand.size)]
    ranks = np.arange(len(copies)) - np.searchsorted(sources[copies], sources[copies])
    table = np.full((operand.size, ranks.max(initial=0) + 1), node.size)
    table[sources[copies], ranks] = copies
    padded = build.concat([build.reshape(mask, (-1,)), build.constant([0.0])], 0)
    read = build.reduce("max", build.gather(padded, build.constant(table)), (1,))
    return build.reshape(read, operand.shape)


def _check_absorbed(nodes: list[Node], roots: Sequence[Node], constants: list[Node]) -> None:
    """Follows the elements that are not finite, each with its sign. 0 stands for the others."""
    values = dict(zip(constants, evaluate(constants), strict=True))
    marks = {node: np.where(np.isfinite(value), 0.0, value) for node, value in values.items()}
    causes = {node: node for node in constants}
    for node in nodes:
        if marked := [operand for operand in node.operands if operand in marks]:
            operands = [marks.get(each, np.zeros(each.shape)) for each in node.operands]
            with np.errstate(all="ignore"):
                mark = _marks(node, operands)
            if not np.isfinite(mark).all():
                marks[node], causes[node] = (
                    np.where(np.isfinite(mark), 0.0, mark),
                    causes[marked[0]],
                )
    for cause in (causes[root] for root in roots if root in marks):
        if np.isnan(values[cause]).any():
            raise NaccError("a constant is NaN or missing", "Give it a finite value.", cause.place)
        raise NaccError(
            "this inf would make the function infinite", "Use a finite number here.", cause.place
        )


def _marks(node: Node, operands: list[Array]) -> Array:
    if isinstance(node, Map) and node.gate is gates.MULTIPLY:
        for factor, mark in zip(node.operands, operands[::-1], strict=True):
            if _is_known(factor) and np.isfinite(value := evaluate([factor])[0]).all():
                return np.where(value, value * mark, 0.0 if isinstance(node, Masked) else mark * 0)
    if isinstance(node, Map) and node.gate.evaluate and node.gate in _FOLLOWED:
        return np.asarray(node.gate.evaluate(*operands))
    if isinstance(node, Reduce) and node.name in ("max", "min", "logsumexp"):
        return np.asarray((np.min if node.name == "min" else np.max)(operands[0], node.axes))
    if isinstance(node, View | Concat):
        return rearrange(node, operands)
    if isinstance(node, Gather) and _is_known(node.operands[1]):
        return rearrange(node, [operands[0], evaluate([node.operands[1]])[0]])
    undefined = [0 * each for each in operands]
    if isinstance(node, Reduce):
        return np.asarray(undefined[0].sum(node.axes))
    if isinstance(node, Contract):
        return np.asarray(np.einsum("{},{}->{}".format(*node.labels), *undefined))
    return np.asarray(sum(undefined)) if isinstance(node, Map) else np.full(node.shape, np.nan)
