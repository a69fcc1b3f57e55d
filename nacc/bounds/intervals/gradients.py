"""The output's gradient as intervals, and the softrelu variant's constants, an array at a time."""

import itertools
import math
from collections import Counter
from typing import Any

import numpy as np

from nacc.bounds.intervals import broadcast
from nacc.bounds.intervals.broadcast import plus, times
from nacc.bounds.intervals.ranges import (
    ONE,
    Ranges,
    add,
    contract,
    kink_argument,
    lift,
    multiply,
    rounds,
)
from nacc.bounds.intervals.slopes import Slopes, bilinear, parts_of, push
from nacc.ir.node import Array, Concat, Contract, Gather, Map, Node, Reduce, View
from nacc.ops import gates
from nacc.rigorous import linear
from nacc.rigorous.elementary import derivatives
from nacc.rigorous.intervals import Interval, outward, point, reciprocal
from nacc.rigorous.rounding import inflate, round_up, sum_error


def adjoints_of(ranges: Ranges, root: Node | None = None, element: int = 0) -> dict[Node, Interval]:
    """Holds the derivative of the output, or of an element of `root`, by each node, in full.

    Empty if that is too much to hold.
    """
    root = root or ranges.program.output
    read = sum(each.size for node in ranges.nodes for each in node.operands if each.varies)
    products = sum(math.prod(n.lengths.values()) for n in ranges.nodes if isinstance(n, Contract))
    if (
        max(read, root.size) > 2 * broadcast.MOST_ELEMENTS
        or products > 256 * broadcast.MOST_ELEMENTS
    ):
        return {}
    adjoints = {root: point(np.eye(1, root.size, element).reshape(root.shape))}
    for node in reversed(ranges.nodes):
        for at, operand in enumerate(node.operands):
            if node in adjoints and operand.varies:
                found = _pull(ranges, node, at, adjoints[node])
                if operand in adjoints:
                    found = add(adjoints[operand], found)
                ends = np.fmax(found.lower, -np.inf), np.fmin(found.upper, np.inf)
                adjoints[operand] = Interval(*(np.broadcast_to(end, operand.shape) for end in ends))
    return adjoints


def _pull(ranges: Ranges, node: Node, at: int, adjoint: Interval) -> Interval:
    if isinstance(node, View | Concat | Gather):
        positions = ranges.fixed[node.operands[1]] if isinstance(node, Gather) else None
        lower, upper = (linear.transpose(node, end, at, positions) for end in adjoint)
        if (copies := linear.most_copies(node, positions)) == 1:
            return Interval(lower, upper)
        error = sum_error(linear.transpose(node, adjoint.magnitude, at, positions), copies)
        return outward(lower - error, upper + error)
    if isinstance(node, Contract):
        other = ranges.values[node.operands[1 - at]]
        return contract(node, adjoint, other, linear.pullback_labels(node, at))
    if isinstance(node, Reduce):
        adjoint = Interval(*(np.expand_dims(end, node.axes) for end in adjoint))
    return multiply(ranges.partials[node][at], adjoint)


def gradient_of(ranges: Ranges, root: Node | None = None, element: int = 0) -> Interval:
    """The adjoints of the variables, in the order of the point."""
    adjoints = adjoints_of(ranges, root, element)
    unread = 0.0 if adjoints else np.inf
    parts = [
        adjoints.get(each) or Interval(np.full(each.size, -unread), np.full(each.size, unread))
        for each in ranges.program.variables
    ]
    return Interval(*(np.concatenate([[], *(z[end] for z in parts)], axis=None) for end in (0, 1)))


class Softness:
    """Each element's `smoothness` in the softrelu variant, and its `distance` from the relu one.

    Both add up what each gate brings in, as the gates after it scale that.
    """

    def __init__(self, ranges: Ranges) -> None:
        self.ranges, self.slopes = ranges, Slopes(ranges)
        self.smoothness: dict[Node, Array] = {}
        self.distance: dict[Node, Array] = {}
        adjoints, bends, gaps = adjoints_of(ranges), [], []
        for node in ranges.nodes:
            terms, gap = self._terms(node), self._gap(node)
            bend = plus(self._other_bend(node), *(self._bend(node, *term) for term in terms))
            for known, own in ((self.smoothness, bend), (self.distance, gap)):
                passed = push(ranges, node, parts_of(node, known)) if node.operands else 0.0
                known[node] = plus(passed, own, np.zeros((1,) * len(node.shape)))
            if node in adjoints:
                weight = adjoints[node].magnitude
                gaps.append(_total(times(weight, gap)))
                bends.append(_total(times(weight, self._other_bend(node))))
                bends += [self._weighted_bend(node, weight, *term) for term in terms]
        output = ranges.program.output
        if adjoints and output.varies:
            self.smoothness[output] = np.minimum(self.smoothness[output], plus(*bends))
            self.distance[output] = np.minimum(self.distance[output], plus(*gaps))

    def _bend(self, node: Node, curvature: Any, first: Node, second: Node) -> Array:
        shape = broadcast.fitted(node.shape, self.ranges.cap)
        slopes = (
            broadcast.collapse(self.slopes.euclidean[each], shape, np.max)
            for each in (first, second)
        )
        return times(curvature, times(*slopes))

    def _weighted_bend(
        self, node: Node, weight: Array, curvature: Any, first: Node, second: Node
    ) -> float:
        """The Hessian gains J' D K for a diagonal D, and the Jacobians J and K of two operands."""
        norms = times(self.slopes.operator[first], self.slopes.operator[second])
        whole = float(times(times(weight, curvature).max(), norms))
        return min(whole, _total(times(weight, self._bend(node, curvature, first, second))))

    def _terms(self, node: Node) -> list[tuple[Any, Node, Node]]:
        """Bounds on a map's second derivatives, each with the two operands that it joins."""
        if not isinstance(node, Map):
            return []
        operands, (left, right) = self.ranges.operands(node), (node.operands[0], node.operands[-1])
        width = self.ranges.width
        terms: list[tuple[Any, Node, Node]] = []
        if node.gate is gates.MULTIPLY:
            terms = [(2.0, left, right)]
        elif node.kind == "smooth":
            pairs = itertools.product(node.operands, repeat=2)
            bends = zip(derivatives(node.gate, operands, 2), pairs, strict=True)
            terms = [(bend.magnitude, one, other) for bend, (one, other) in bends]
        elif node.kind == "kink":
            slope = self.ranges.partials[node][-1]
            bend = times(slope.upper - slope.lower, round_up(np.divide(0.5, width)))
            counts = Counter((one, other) for one in node.operands for other in node.operands)
            terms = [(times(bend, float(count)), *pair) for pair, count in counts.items()]
        return [term for term in terms if term[1].varies and term[2].varies]

    def _other_bend(self, node: Node) -> Any:
        """What a contraction or a reduction adds to the smoothness of each of its elements."""
        slopes = parts_of(node, self.slopes.euclidean)
        if isinstance(node, Contract) and len(slopes) == 2:
            whole = times(*(self.slopes.operator[operand] for operand in node.operands))
            return 2 * np.minimum(bilinear(self.ranges, node, slopes[0], slopes[1]), whole)
        if not isinstance(node, Reduce) or self.ranges.partials[node][0] is ONE:
            return 0.0
        operand, steepest = node.operands[0], slopes[0].max(node.axes)
        if node.name == "norm":
            whole = broadcast.length(operand.shape, slopes[0], node.axes)
            whole = np.minimum(whole, self.slopes.operator[operand])
            return times(times(whole, whole), reciprocal(self.ranges.values[node]).magnitude)
        # logsumexp adds the variance of its operands' gradients. A round of pairs adds (2L)^2 / 2a.
        factor = inflate(np.divide(2.0, self.ranges.width)) if rounds(node) else 0.0
        factor = 1.0 if node.name == "logsumexp" else times(factor, float(rounds(node)))
        return times(times(steepest, steepest), factor)

    def _gap(self, node: Node) -> Any:
        """How far the node's softrelus are from relus, on the same operands."""
        width = self.ranges.width
        if width and isinstance(node, Map) and node.kind == "kink":
            gap = lift(kink_argument(node, self.ranges.operands(node)), width)
            return 2 * gap if node.gate is gates.ABS else gap
        if isinstance(node, Reduce) and node.name in ("max", "min"):
            return times(width, rounds(node) / 4)
        return 0.0


def _total(array: Array) -> float:
    return float(broadcast.total(array.shape, array))
