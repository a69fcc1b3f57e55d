"""What the checker works out once about a function, whatever the points."""

from collections.abc import Iterable, Mapping
from functools import cached_property

import numpy as np

from nacc.certify.floats.balls import Arithmetic, Ball, unrepeated
from nacc.ir.arrays import AnyArray
from nacc.ir.node import (
    Array,
    Constant,
    Contract,
    Gather,
    Map,
    Node,
    Reduce,
    Shape,
    Variable,
    View,
    circuit_nodes,
)
from nacc.program.program import Program
from nacc.rigorous import linear

# A group of points makes the average array this long, so that NumPy's overhead is small beside it,
_GROUP_ARRAY = 1 << 16
# but holds no more than this many elements in all.
_GROUP_TOTAL = 1 << 24
# With more views of one node than this, it pays to count how many of them really overlap.
_FEW_VIEWS = 8


class Subcircuit:
    """The nodes under one scalar `output`, with the values of their fixed leaves."""

    def __init__(self, program: Program, output: Node, fixed: Mapping[Node, Array]) -> None:
        self.program = program
        self.output = output
        nodes = circuit_nodes([output])
        self.fixed = {node: leaf_value(node, fixed) for node in nodes if not node.varies}
        self.variables = [node for node in nodes if isinstance(node, Variable)]
        self.steps = [node for node in nodes if node.varies and node.operands]
        self.last_reader = {operand: node for node in self.steps for operand in node.operands}
        self.affine: set[Node] = set(self.variables)
        for node in self.steps:
            if node.is_linear and self.affine.issuperset(z for z in node.operands if z.varies):
                self.affine.add(node)
        sizes = [node.size for node in self.steps if not isinstance(node, View)]
        self.elements = 1 + sum(sizes) + sum(variable.size for variable in self.variables)
        wanted = min(_GROUP_ARRAY * (1 + len(sizes)), _GROUP_TOTAL)
        self.group_size = max(1, wanted // self.elements)
        self._leaves: dict[Arithmetic, dict[Node, Ball]] = {}
        self._copies: dict[Node, int] = {}

    @cached_property
    def work(self) -> int:
        return work_of(self.steps)

    def part(self, variable: Variable, points: AnyArray) -> AnyArray:
        """A variable's entries in an array whose last axis runs over the point."""
        offset = self.program.offsets[variable]
        entries = points[..., offset : offset + variable.size]
        return entries.reshape(points.shape[:-1] + variable.shape)

    def pinned(self, variable: Variable) -> tuple[AnyArray, Array]:
        """Where a variable's box has no width, which makes it a constant, and its value there."""
        lower, upper, _ = (self.part(variable, side) for side in self.program.region)
        return np.asarray(lower == upper), lower

    def positions(self, node: Node) -> Array | None:
        return self.fixed[node.operands[1]] if isinstance(node, Gather) else None

    def leaves(self, arithmetic: Arithmetic) -> dict[Node, Ball]:
        """The fixed leaves as exact balls."""
        if arithmetic not in self._leaves:
            balls = {node: arithmetic.ball(array) for node, array in self._laid_out.items()}
            for ball in balls.values():
                ball.sums = {}
            self._leaves[arithmetic] = balls
        return self._leaves[arithmetic]

    def most_copies(self, readers: list[View | Gather]) -> int:
        """At least how often all these views of one node read any one of its elements."""
        source = readers[0].operands[0]
        if source not in self._copies:
            if len(readers) <= _FEW_VIEWS:
                copies = sum(linear.most_copies(node, self.positions(node)) for node in readers)
            else:
                counts = np.zeros(source.shape)
                for node in readers:
                    linear.add_transpose(node, np.ones(node.shape), counts, self.positions(node))
                copies = int(counts.max())
            self._copies[source] = copies
        return self._copies[source]

    @cached_property
    def _laid_out(self) -> dict[Node, Array]:
        """Copies in the memory order that the sweeps use, so that no step has to transpose."""
        arrays = {}
        for node, value in self.fixed.items():
            value = np.asarray(value)[None]
            if value.ndim > 2 and unrepeated(value).size == value.size:
                summed = _summed_axes(node, self.last_reader.get(node))
                copy = linear.zeros((1,), node.shape, np.float64, summed)
                copy[...] = value
                value = copy
            arrays[node] = value
        return arrays


def leaf_value(node: Node, fixed: Mapping[Node, Array]) -> Array:
    """`fixed` has the leaves of the program as written. Rewrites add only constants."""
    return node.value if isinstance(node, Constant) else fixed[node]


def _summed_axes(operand: Node, reader: Node | None) -> Shape:
    return (
        reader.summed_axes(reader.operands.index(operand)) if isinstance(reader, Contract) else ()
    )


def work_of(nodes: Iterable[Node]) -> int:
    """How many operands one evaluation reads, element by element."""
    return sum(node.size * reads(node) for node in nodes if node.varies and node.operands)


def reads(node: Node) -> int:
    """How many elements of its operands one element of the node reads."""
    if isinstance(node, Contract):
        return 2 * linear.summed_terms(node)
    if isinstance(node, Reduce):
        return node.count
    return len(node.operands) if isinstance(node, Map) else 1
