"""The best bounds known on each node, to which every method adds what it proves."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from nacc.bounds.attained import Quantity
from nacc.bounds.intervals.broadcast import times
from nacc.bounds.intervals.gradients import Softness, gradient_of
from nacc.bounds.intervals.ranges import Ranges, count_relus
from nacc.bounds.intervals.slopes import Slopes
from nacc.bounds.recursive.constants import node_constants
from nacc.bounds.results import Recursive, Relus
from nacc.ir.node import Array, Map, Node, Reduce, View
from nacc.ir.strides import dense_strides
from nacc.ops import gates
from nacc.program.program import Program
from nacc.rigorous.intervals import Interval, centred
from nacc.rigorous.magnitudes import root
from nacc.rigorous.rounding import inflate, norm_up, round_up
from nacc.rules.counts import written_gates

_COLUMNS = {goal: column for column, goal in enumerate(Quantity)}


class Facts:
    """Upper bounds over all the elements of each of `nodes`. They start as the recursive ones."""

    def __init__(
        self, program: Program, nodes: Sequence[Node], box: tuple[Array, Array], width: float
    ) -> None:
        self.program, self.box, self.width = program, box, width
        self._rows = {node: row for row, node in enumerate(nodes)}
        relu, soft = (np.array(node_constants(program, nodes, *box, each)) for each in (0.0, width))
        self._recursive = np.hstack([relu[:, :2], soft[:, 2:]])
        self._bounds = self._recursive[:, [0, 0, 1, 1, 2, 3]]
        self.relus = {
            node: count_relus(node, 0, 0, count)
            for node in nodes
            for gate, count in (written_gates(node) if node.varies else ())
            if gate.kind == "kink"
        }
        # The nodes whose operands may leave their domain.
        self.undefined: list[Node] = []
        # Euclidean constants of nodes as whole vectors.
        self.operator: dict[Node, float] = {}

    def recursive(self, node: Node) -> Recursive:
        return Recursive(*self._recursive[self._rows[node]].tolist())

    def of(self, node: Node, goal: Quantity) -> float:
        bounds = self._bounds[self._rows[node]]
        euclidean, maximum = (
            bounds[_COLUMNS[each]] for each in (Quantity.EUCLIDEAN, Quantity.MAXIMUM)
        )
        if goal is Quantity.EUCLIDEAN:
            return float(min(euclidean, maximum))
        if goal is Quantity.MAXIMUM:
            return float(min(maximum, times(euclidean, root(float(self.program.dimension)))))
        return float(bounds[_COLUMNS[goal]])

    def of_output(self, goal: Quantity) -> float:
        return self.of(self.program.output, goal)

    def range(self, node: Node) -> tuple[float, float]:
        # Adding 0 turns -0.0 into 0.0.
        return 0.0 - self.of(node, Quantity.LOWEST), self.of(node, Quantity.HIGHEST) + 0.0

    def tighten(self, node: Node, goal: Quantity, bound: Any) -> None:
        place = self._rows[node], _COLUMNS[goal]
        self._bounds[place] = np.fmin(self._bounds[place], bound)

    def tighten_output(self, bounds: Mapping[Quantity, Any]) -> None:
        for goal, bound in bounds.items():
            self.tighten(self.program.output, goal, bound)

    def settle(self, node: Node, relus: Relus) -> None:
        self.relus[node] = min(self.relus[node], relus, key=lambda counts: counts.unstable)

    def use_arrays(self, roots: Sequence[Node]) -> None:
        """Applies the array rules, to the relu circuit and then to both variants together."""
        ranges = Ranges(self.program, roots, *self.box)
        self._use_relu(ranges)
        if self.relus and self.width:
            ranges = Ranges(self.program, roots, *self.box, self.width)
        softness = Softness(ranges)
        for node in ranges.nodes:
            lower, upper = ranges.values[node]
            distance = np.minimum(softness.distance[node].max(), round_up((upper - lower).max()))
            self.tighten(node, Quantity.SMOOTHNESS, softness.smoothness[node].max())
            self.tighten(node, Quantity.DISTANCE, distance)

    def use_operands(self) -> None:
        """A view, a maximum or a minimum picks from its operands, and so has their bounds.

        A mere reshape gives its own back.
        """
        for node, row in self._rows.items():
            own = self._bounds[row]
            if isinstance(node, View) and node.varies:
                read = self._bounds[self._rows[node.operands[0]]]
                np.minimum(own, read, out=own)
                if node.size == node.operands[0].size and node.strides == dense_strides(node.shape):
                    read[:] = own
            elif _is_choice(node) and all(operand.varies for operand in node.operands):
                # Only the relu circuit picks: its softrelu variant blends.
                read = self._bounds[[self._rows[operand] for operand in node.operands], :4]
                np.minimum(own[:4], read.max(0), out=own[:4])

    def use_middle(self, roots: Sequence[Node]) -> None:
        """No value is farther from the one at the box's middle than its slope can take it."""
        middle, radius = centred(Interval(*self.box))
        values = Ranges(self.program, roots, middle, middle).values
        reaches = {Quantity.EUCLIDEAN: norm_up(radius), Quantity.MAXIMUM: radius.max(initial=0.0)}
        for node in self._rows:
            rise = min(times(self.of(node, goal), reach) for goal, reach in reaches.items())
            self.tighten(node, Quantity.LOWEST, round_up(rise - values[node].lower.min()))
            self.tighten(node, Quantity.HIGHEST, round_up(rise + values[node].upper.max()))

    def _use_relu(self, ranges: Ranges) -> None:
        slopes = Slopes(ranges)
        for node in self._rows:
            self.tighten(node, Quantity.LOWEST, -ranges.values[node].lower.min())
            self.tighten(node, Quantity.HIGHEST, ranges.values[node].upper.max())
        for node in ranges.nodes:
            self.tighten(node, Quantity.EUCLIDEAN, slopes.euclidean[node].max())
            self.tighten(node, Quantity.MAXIMUM, slopes.maximum[node].max())
            if relus := ranges.relus(node):
                self.settle(node, relus)
        self.undefined, self.operator = ranges.undefined, slopes.operator
        sizes = gradient_of(ranges).magnitude
        total = inflate(sizes.sum(), len(sizes))
        self.tighten_output({Quantity.EUCLIDEAN: norm_up(sizes), Quantity.MAXIMUM: total})


def _is_choice(node: Node) -> bool:
    if isinstance(node, Reduce):
        return node.name in ("max", "min")
    return isinstance(node, Map) and node.gate in (gates.MAX, gates.MIN)
