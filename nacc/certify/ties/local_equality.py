"""Proves that two elements of a node are identical near one point, though not everywhere.

Two patches of an image may differ only behind dead relus. Pairs are followed down the graph
together, so the work depends on the number of ties and not on the size of the arrays.
"""

from collections import defaultdict
from collections.abc import Iterator

import numpy as np

from nacc.certify.floats.circuit import Subcircuit, reads
from nacc.certify.ties.flatness import ZERO, Flatness
from nacc.certify.ties.value_numbering import ValueNumbering
from nacc.ir.arrays import AnyArray
from nacc.ir.elements import concat_sources, sources
from nacc.ir.node import Concat, Node

# Pairs multiply at each layer, so they start in batches, and are given up if too many come of one.
_BATCH = 1 << 12
_MOST_PAIRS = 1 << 22


def are_equal_nearby(
    circuit: Subcircuit, numbering: ValueNumbering, flatness: Flatness, root: Node, pairs: AnyArray
) -> AnyArray:
    """One answer for each column of `pairs`, whose rows are a point and two elements of `root`."""
    batches = np.array_split(pairs, 1 + pairs.shape[1] // _BATCH, axis=1)
    return np.concatenate(
        [_compare(circuit, numbering, flatness, root, batch) for batch in batches]
    )


def _compare(
    circuit: Subcircuit, numbering: ValueNumbering, flatness: Flatness, root: Node, pairs: AnyArray
) -> AnyArray:
    points = pairs[0]
    proven = np.ones(len(points), np.bool_)
    # The first row now says which answer depends on the pair.
    waiting: dict[Node, list[AnyArray]] = defaultdict(list)
    waiting[root].append(np.vstack([np.arange(len(points)), pairs[1:]]))
    while waiting:
        node = max(waiting, key=lambda node: node.serial)
        asked = np.hstack(waiting.pop(node))
        asked = asked[:, proven[asked[0]] & (asked[1] != asked[2])]
        if not asked.size:
            continue
        index = np.unravel_index(asked[1:], node.shape)
        level, labels = flatness.level(node), numbering.labels(node)[index]
        vanishes = level[(points[asked[0]] % len(level), *index)] == ZERO
        unsettled = (labels[0] != labels[1]) & ~vanishes.all(axis=0)
        can_follow = node.varies and node.operands and unsettled.sum() * reads(node) <= _MOST_PAIRS
        proven[asked[0, unsettled & (vanishes.any(axis=0) | (not can_follow))]] = False
        asked = asked[:, unsettled & proven[asked[0]]]
        for operand, below in _followed(circuit, node, asked) if asked.size else ():
            if operand is None:
                proven[below[0]] = False
            else:
                waiting[operand].append(below)
    return proven


def _followed(
    circuit: Subcircuit, node: Node, asked: AnyArray
) -> Iterator[tuple[Node | None, AnyArray]]:
    """The pairs that these pairs read, by operand. None has those that read different operands."""
    if not isinstance(node, Concat):
        for operand, elements in sources(node, asked[1:], circuit.positions(node)):
            yield operand, np.vstack([asked[0], elements])
        return
    parts, elements = concat_sources(node, asked[1:])
    below = np.vstack([asked[0], elements])
    yield None, below[:, parts[0] != parts[1]]
    for at in np.unique(parts[0]).tolist():
        yield node.operands[at], below[:, (parts == at).all(axis=0)]
