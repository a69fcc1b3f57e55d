"""Packs the like gates of a scalar circuit into arrays, so that a sweep makes few NumPy calls.

The result is the same function in real arithmetic: gates keep their operands, and only the order of
additions changes.
"""

import itertools
from collections import Counter, defaultdict
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from nacc.certify.floats.circuit import leaf_value
from nacc.ir import build
from nacc.ir.elements import Element
from nacc.ir.node import Array, Concat, Constant, Gather, Map, Node, Reduce, View, circuit_nodes
from nacc.ops import gates

# Below these counts of scalar gates, in a circuit and in a pack, packing costs more than it saves.
FEWEST_GATES = 200
FEWEST_IN_PACK = 8

# A sum's terms, each with its sign.
Terms = list[tuple[Node, float]]


def packed(output: Node, fixed: Mapping[Node, Array]) -> Node:
    """`output` itself if it has few scalar gates."""
    nodes = circuit_nodes([output])
    if sum(map(_is_scalar_gate, nodes)) < FEWEST_GATES:
        return output
    sums, absorbed = _long_sums(nodes)
    packer = _Packer(nodes, fixed)
    depths: dict[Node, int] = {}
    packs: dict[tuple[int, Any], list[Node]] = defaultdict(list)
    for node in nodes:
        if node.varies and node.operands and node not in absorbed:
            operands = [term for term, _ in sums[node]] if node in sums else node.operands
            depths[node] = 1 + max([depths.get(operand, 0) for operand in operands])
            # Sums of similar lengths share a pack, and zeros fill out the shorter ones.
            kind = len(sums[node]).bit_length() if node in sums else getattr(node, "gate", None)
            packs[depths[node], None if node.shape else kind].append(node)
    for (_, kind), members in sorted(packs.items(), key=lambda pack: pack[0][0]):
        if isinstance(kind, int):
            packer.add_sums(members, [sums[member] for member in members])
        elif kind is not None and len(members) >= FEWEST_IN_PACK:
            packer.add_gates(kind, members)
        else:
            for member in members:
                packer.add_alone(member)
    return packer.node(output)


def _is_scalar_gate(node: Node) -> bool:
    return isinstance(node, Map) and node.varies and not node.shape


def _long_sums(nodes: list[Node]) -> tuple[dict[Node, Terms], set[Node]]:
    """Flattens long trees of scalar additions, and lists the inner nodes that this absorbs."""
    readers = Counter(operand for node in nodes if node.varies for operand in node.operands)
    additions: dict[Node, float] = {
        node: 1.0 if node.gate is gates.ADD else -1.0
        for node in filter(_is_scalar_gate, nodes)
        if isinstance(node, Map) and node.gate in (gates.ADD, gates.SUBTRACT)
    }
    sums: dict[Node, Terms] = {}
    absorbed: set[Node] = set()
    for root in itertools.filterfalse(absorbed.__contains__, reversed(additions)):
        terms: Terms = []
        pending: Terms = [(root, 1.0)]
        inner = []
        while pending:
            node, sign = pending.pop()
            if node is root or (node in additions and readers[node] == 1):
                inner.append(node)
                left, right = node.operands
                pending += [(right, sign * additions[node]), (left, sign)]
            else:
                terms.append((node, sign))
        if len(terms) >= FEWEST_IN_PACK:
            sums[root] = terms
            absorbed.update(inner[1:])
    return sums, absorbed


class _Packer:
    """`_homes` has the element of a new node that holds each old scalar."""

    def __init__(self, nodes: list[Node], fixed: Mapping[Node, Array]) -> None:
        numbers = [node for node in nodes if not node.varies and not node.shape]
        pool = Constant(np.array([0.0, *(float(leaf_value(node, fixed)) for node in numbers)]))
        self._zero: Element = (pool, 0)
        self._homes: dict[Node, Element] = {node: (pool, at) for at, node in enumerate(numbers, 1)}
        self._nodes: dict[Node, Node] = {}

    def node(self, old: Node) -> Node:
        """The new node that stands for an old one."""
        if not (old.varies and old.operands):
            return old
        if old not in self._nodes:
            home, element = self._homes[old]
            self._nodes[old] = View(home, (), element, ())
        return self._nodes[old]

    def add_alone(self, old: Node) -> None:
        if isinstance(old, View) and not old.shape and old.operands[0].shape:
            self._homes[old] = (self.node(old.operands[0]), old.offset)
        else:
            self._nodes[old] = old.rebuilt([self.node(operand) for operand in old.operands])

    def add_gates(self, gate: gates.Gate, members: list[Node]) -> None:
        columns = zip(*(member.operands for member in members), strict=True)
        pack = Map(gate, tuple(_vector([self._home(old) for old in column]) for column in columns))
        places = {member.place for member in members}
        pack.place = places.pop() if len(places) == 1 else None
        self._house(members, pack)

    def add_sums(self, members: list[Node], sums: list[Terms]) -> None:
        width = max(map(len, sums))
        elements, signs = [], np.ones((len(sums), width))
        for row, terms in zip(signs, sums, strict=True):
            elements += [self._home(old) for old, _ in terms] + [self._zero] * (width - len(terms))
            row[: len(terms)] = [sign for _, sign in terms]
        table = build.reshape(_vector(elements), signs.shape)
        if (signs < 0).any():
            table = Map(gates.MULTIPLY, (table, Constant(signs)))
        self._house(members, Reduce("sum", table, (1,)))

    def _house(self, members: list[Node], pack: Node) -> None:
        self._homes.update((member, (pack, at)) for at, member in enumerate(members))

    def _home(self, old: Node) -> Element:
        return self._homes.get(old) or (self.node(old), 0)


def _vector(elements: list[Element]) -> Node:
    """A vector of these elements, which takes from each source once."""
    wanted: dict[Node, list[int]] = defaultdict(list)
    for at, (source, _) in enumerate(elements):
        wanted[source].append(at)
    parts = [_taken(source, [elements[at][1] for at in ats]) for source, ats in wanted.items()]
    if len(parts) == 1:
        return parts[0]
    order = np.argsort(list(itertools.chain.from_iterable(wanted.values())))
    return _taken(Concat(tuple(parts), 0), order)


def _taken(source: Node, elements: ArrayLike) -> Node:
    positions = np.asarray(elements)
    if isinstance(source, Constant):
        return Constant(source.value.ravel()[positions])
    steps = np.unique(np.diff(positions)).tolist()
    if len(steps) <= 1:
        return build.view(source, positions.shape, int(positions[0]), (sum(steps),))
    return Gather(build.reshape(source, (-1,)), Constant(positions.astype(np.float64)))
