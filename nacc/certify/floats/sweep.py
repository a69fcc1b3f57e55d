"""Encloses a circuit's value at a group of points, then a weighted sum of its gradients there.

Values are enclosed whatever happens at the kinks. The gradient is right once
`nacc.certify.ties.settle` has settled every doubt.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from nacc.certify.floats.balls import Arithmetic, Ball
from nacc.certify.floats.circuit import Subcircuit
from nacc.certify.refusal import outside_domain
from nacc.ir.arrays import AnyArray
from nacc.ir.node import (
    Array,
    Concat,
    Contract,
    Gather,
    Map,
    Node,
    Reduce,
    Shape,
    Variable,
    View,
)
from nacc.ops import gates
from nacc.ops.dispatch import MissingRuleError, Rules
from nacc.rigorous import intervals, linear
from nacc.rigorous.elementary import derivatives, enclose
from nacc.rigorous.intervals import Interval

# Refusing a larger piece is better than being ended by the operating system.
_MOST_ELEMENTS = 1 << 29

# From a node's adjoint to its contribution to the adjoint of operand number `at`.
Pullback = Callable[[Ball, int], Ball]
Step = tuple[Ball, Pullback]


@dataclass(slots=True)
class Branch:
    """Which way a kink goes, and a mask of the elements where rounding leaves that in `doubt`.

    `chosen` marks where the argument of relu or abs may be nonnegative, where the first operand of
    max or min may win, which entries of a reduction may win, or where sqrt or norm is surely not 0.
    """

    chosen: AnyArray
    doubt: AnyArray | None


def reduced_axes(node: Reduce) -> Shape:
    """Counted in an array that has an axis of points in front."""
    return tuple(axis + 1 for axis in node.axes)


def broadcast(node: Reduce, array: AnyArray) -> AnyArray:
    """Repeats an array of the reduction's shape over the axes that it removed."""
    shape = (len(array), *node.operands[0].shape)
    return np.broadcast_to(np.expand_dims(array, reduced_axes(node)), shape)


def joined(node: Concat, arrays: tuple[AnyArray, ...]) -> AnyArray:
    """Concatenates arrays of which some may stand for all the points at once."""
    count = max(map(len, arrays))
    whole = [a if len(a) == count else np.broadcast_to(a, (count, *a.shape[1:])) for a in arrays]
    return linear.select(node, whole)


def several(node: Reduce, chosen: AnyArray) -> AnyArray:
    """Where more than one entry of a reduction is chosen."""
    counter = np.min_scalar_type(node.operands[0].size // max(node.size, 1))
    return np.asarray(chosen.view(np.uint8).sum(reduced_axes(node), dtype=counter) > 1)


class Sweep:
    """Runs forward when it is made. Raises UndecidedError on an overflow or a doubtful domain."""

    def __init__(self, circuit: Subcircuit, arithmetic: Arithmetic, points: Array) -> None:
        if circuit.elements > _MOST_ELEMENTS:
            raise MemoryError
        self.circuit = circuit
        self.arithmetic = arithmetic
        self.points = points
        self.branches: dict[Node, Branch] = {}
        self._pullbacks: dict[Node, Pullback] = {}
        values = dict(circuit.leaves(arithmetic))
        for variable in circuit.variables:
            values[variable] = arithmetic.ball(circuit.part(variable, points))
        for node in circuit.steps:
            operands = [values[operand] for operand in node.operands]
            if isinstance(node, View | Gather):
                values[node] = self._selected(node, operands[0])
            else:
                values[node], self._pullbacks[node] = self._step(node, operands)
            for operand in node.operands:
                if circuit.last_reader[operand] is node:
                    values.pop(operand, None)
        self.value = values[circuit.output]

    def move_smooth_parts(self, points: Array) -> None:
        """Takes every slope from these other points, except those of relu, abs, max and min."""
        for node, pullback in Sweep(self.circuit, self.arithmetic, points)._pullbacks.items():
            if node.kind != "kink":
                self._pullbacks[node] = pullback

    def gradient(self, weights: Ball) -> dict[Variable, Ball]:
        """The weighted sum over the points. It uses up the sweep."""
        adjoints = _BallAdjoints(self.circuit, self.arithmetic)
        adjoints.add(self.circuit.output, weights)
        for node in reversed(self.circuit.steps):
            adjoint = adjoints.take(node)
            if isinstance(node, View | Gather):
                adjoints.scatter(node, adjoint)
                continue
            pullback = self._pullbacks.pop(node)
            for at, operand in enumerate(node.operands):
                if operand.varies:
                    adjoints.add(operand, pullback(adjoint, at))
        finite = self.arithmetic.finite
        return {variable: finite(adjoints.take(variable)) for variable in self.circuit.variables}

    def _selected(self, node: View | Gather, source: Ball) -> Ball:
        positions: Any = self.circuit.positions(node)
        return self.arithmetic.moved(lambda array: linear.select(node, [array, positions]), source)

    def _step(self, node: Node, operands: list[Ball]) -> Step:
        if isinstance(node, Map):
            return _GATES[node.gate](self, node, *operands)
        if isinstance(node, Reduce):
            return _REDUCTIONS[node.name](self, node, *operands)
        if isinstance(node, Contract):
            return _contract(self.arithmetic, node, operands)
        if isinstance(node, Concat):
            return _concat(self.arithmetic, node, operands)
        raise MissingRuleError(node)


class _BallAdjoints:
    """Collects what each node's readers send back."""

    def __init__(self, circuit: Subcircuit, arithmetic: Arithmetic) -> None:
        self.circuit = circuit
        self.arithmetic = arithmetic
        self.whole: dict[Node, Ball] = {}
        self.scattered: dict[Node, dict[View | Gather, Ball]] = {}

    def add(self, node: Node, part: Ball) -> None:
        # Below an affine node all points share one Jacobian, so one sweep serves for their sum.
        if len(part.middle) > 1 and node in self.circuit.affine:
            part = self.arithmetic.sum(part, (0,))
        self.whole[node] = (
            self.arithmetic.add(self.whole[node], part) if node in self.whole else part
        )

    def scatter(self, reader: View | Gather, adjoint: Ball) -> None:
        """Waits, so that many small views of one node fill one array between them."""
        source = reader.operands[0]
        if isinstance(reader, View) and linear.is_reshape(reader):
            self.add(source, self.arithmetic.moved(lambda a: linear.transpose(reader, a), adjoint))
        else:
            self.scattered.setdefault(source, {})[reader] = adjoint

    def take(self, node: Node) -> Ball:
        if parts := self.scattered.pop(node, None):

            def total(*arrays: Array) -> Array:
                result = linear.zeros((len(arrays[0]),), node.shape, np.float64)
                for reader, array in zip(parts, arrays, strict=True):
                    linear.add_transpose(reader, array, result, self.circuit.positions(reader))
                return result

            terms = self.circuit.most_copies(list(parts))
            self.add(node, self.arithmetic.summed(total, terms, *parts.values()))
        return self.whole.pop(node)


# Pullbacks must not refer to the sweep: a cycle would keep its arrays until a garbage collection.


def _concat(arithmetic: Arithmetic, node: Concat, operands: list[Ball]) -> Step:
    ends = np.cumsum([0, *(operand.shape[node.axis] for operand in node.operands)]).tolist()

    def pullback(adjoint: Ball, at: int) -> Ball:
        part = (*[slice(None)] * (1 + node.axis), slice(ends[at], ends[at + 1]))
        return arithmetic.moved(lambda array: array[part], adjoint)

    return arithmetic.moved(lambda *arrays: joined(node, arrays), *operands), pullback


def _contract(arithmetic: Arithmetic, node: Contract, operands: list[Ball]) -> Step:
    def pullback(adjoint: Ball, at: int) -> Ball:
        labels, terms = linear.pullback_labels(node, at), linear.summed_terms(node, at)
        return arithmetic.contract(labels, terms, adjoint, operands[1 - at])

    return arithmetic.contract(node.labels, linear.summed_terms(node), *operands), pullback


def _add(sweep: Sweep, node: Map, left: Ball, right: Ball) -> Step:
    return sweep.arithmetic.add(left, right), lambda adjoint, at: adjoint


def _subtract(sweep: Sweep, node: Map, left: Ball, right: Ball) -> Step:
    arithmetic = sweep.arithmetic
    value = arithmetic.subtract(left, right)
    return value, lambda adjoint, at: arithmetic.negate(adjoint) if at else adjoint


def _negate(sweep: Sweep, node: Map, z: Ball) -> Step:
    negate = sweep.arithmetic.negate
    return negate(z), lambda adjoint, at: negate(adjoint)


def _multiply(sweep: Sweep, node: Map, left: Ball, right: Ball) -> Step:
    multiply = sweep.arithmetic.multiply
    return multiply(left, right), lambda adjoint, at: multiply(adjoint, left if at else right)


def _signs(sweep: Sweep, node: Map, gap: Ball) -> tuple[Branch, AnyArray]:
    """Records where `gap` may be nonnegative, and also returns where it may be nonpositive."""
    sweep.arithmetic.finite(gap)
    above, below = gap.middle >= -gap.radius, gap.middle <= gap.radius
    doubt = above & below
    branch = sweep.branches[node] = Branch(above, doubt if np.count_nonzero(doubt) else None)
    return branch, below


def _relu(sweep: Sweep, node: Map, z: Ball) -> Step:
    arithmetic = sweep.arithmetic
    branch, _ = _signs(sweep, node, z)
    value = arithmetic.either(np.maximum(z.middle, 0.0), [(z, branch.chosen)])
    return value, lambda adjoint, at: arithmetic.masked(adjoint, branch.chosen)


def _abs(sweep: Sweep, node: Map, z: Ball) -> Step:
    branch, _ = _signs(sweep, node, z)

    def pullback(adjoint: Ball, at: int) -> Ball:
        signs = 2 * branch.chosen.view(np.int8) - 1
        return Ball(adjoint.middle * signs, adjoint.radius, adjoint.size)

    return Ball(np.abs(z.middle), z.radius, z.size), pullback


def _extreme(sweep: Sweep, node: Map, left: Ball, right: Ball) -> Step:
    arithmetic, is_max = sweep.arithmetic, node.gate is gates.MAX
    lead = arithmetic.subtract(left, right) if is_max else arithmetic.subtract(right, left)
    branch, right_may_win = _signs(sweep, node, lead)
    middle = (np.maximum if is_max else np.minimum)(left.middle, right.middle)
    value = arithmetic.either(middle, [(left, branch.chosen), (right, right_may_win)])
    return value, lambda adjoint, at: arithmetic.masked(
        adjoint, ~branch.chosen if at else branch.chosen
    )


def _divide(sweep: Sweep, node: Map, left: Ball, right: Ball) -> Step:
    arithmetic = sweep.arithmetic
    divisor = arithmetic.finite(right).interval()
    _check_domain(node, divisor, divisor)
    inverse = arithmetic.around(intervals.reciprocal(divisor))
    quotient = arithmetic.multiply(left, inverse)

    def pullback(adjoint: Ball, at: int) -> Ball:
        scaled = arithmetic.multiply(adjoint, inverse)
        return arithmetic.negate(arithmetic.multiply(scaled, quotient)) if at else scaled

    return quotient, pullback


def _check_domain(node: Map, *ranges: Interval) -> None:
    if node.gate.domain and not node.gate.domain(*ranges).all():
        raise outside_domain(node)


def _smooth(sweep: Sweep, node: Map, *operands: Ball) -> Step:
    arithmetic = sweep.arithmetic
    ranges = [arithmetic.finite(z).interval() for z in operands]
    _check_domain(node, *ranges)
    slopes = [value := arithmetic.around(*derivatives(node.gate, ranges, 0))]
    if node.gate is not gates.EXP:
        slopes = list(map(arithmetic.around, derivatives(node.gate, ranges, 1)))
    return value, lambda adjoint, at: arithmetic.multiply(adjoint, slopes[at])


def _power(sweep: Sweep, node: Map, base: Ball, exponent: Ball) -> Step:
    """A base that is exact, or that cannot be negative, may reach 0 and stay in the domain."""
    arithmetic = sweep.arithmetic
    lower, upper = arithmetic.finite(base).interval()
    lower, upper = (np.where(base.radius == 0, base.middle, end) for end in (lower, upper))
    if getattr(node.operands[0], "gate", None) in (gates.ABS, gates.RELU):
        lower = np.maximum(lower, 0.0)
    ranges = [Interval(lower, upper), arithmetic.finite(exponent).interval()]
    _check_domain(node, *ranges)
    # The slope by a fixed base of 0 may be infinite, and is never needed.
    pairs = zip(node.operands, derivatives(node.gate, ranges, 1), strict=True)
    slopes = {at: arithmetic.around(z) for at, (each, z) in enumerate(pairs) if each.varies}
    value = arithmetic.around(*derivatives(node.gate, ranges, 0))
    return value, lambda adjoint, at: arithmetic.multiply(adjoint, slopes[at])


def _sqrt(sweep: Sweep, node: Node, z: Ball) -> Step:
    """The slope is 0 where `z` may be, which is right for each way that such a doubt can end."""
    arithmetic = sweep.arithmetic
    ends = arithmetic.finite(z).interval()
    positive = ends.lower > 0
    sweep.branches[node] = Branch(positive, None if positive.all() else ~positive)
    safe = Interval(*(np.where(positive, end, ends.upper.max(initial=1.0)) for end in ends))
    slope = arithmetic.masked(arithmetic.around(enclose(gates.SQRT, safe, 1)), positive)
    value = arithmetic.around(enclose(gates.SQRT, ends))
    return value, lambda adjoint, at: arithmetic.multiply(adjoint, slope)


def _squeezed(arithmetic: Arithmetic, node: Reduce, z: Ball) -> Ball:
    return arithmetic.moved(lambda array: array.squeeze(reduced_axes(node)), z)


def _broadcast(arithmetic: Arithmetic, node: Reduce, z: Ball) -> Ball:
    return arithmetic.moved(lambda array: broadcast(node, array), z)


def _sum(sweep: Sweep, node: Reduce, z: Ball) -> Step:
    arithmetic = sweep.arithmetic
    value = _squeezed(arithmetic, node, arithmetic.sum(z, reduced_axes(node)))
    return value, lambda adjoint, at: _broadcast(arithmetic, node, adjoint)


def _extreme_entry(sweep: Sweep, node: Reduce, z: Ball) -> Step:
    arithmetic = sweep.arithmetic
    orient = arithmetic.negate if node.name == "min" else lambda z: z
    top, may_win = arithmetic.largest(orient(z), reduced_axes(node))
    tied = np.count_nonzero(may_win) > top.middle.size
    branch = sweep.branches[node] = Branch(may_win, several(node, may_win) if tied else None)
    value = orient(_squeezed(arithmetic, node, top))
    return value, lambda adjoint, at: arithmetic.masked(
        _broadcast(arithmetic, node, adjoint), branch.chosen
    )


def _norm(sweep: Sweep, node: Reduce, z: Ball) -> Step:
    arithmetic = sweep.arithmetic
    value, through_root = _sqrt(sweep, node, _sum(sweep, node, arithmetic.multiply(z, z))[0])

    def pullback(adjoint: Ball, at: int) -> Ball:
        half = through_root(adjoint, 0)
        return arithmetic.multiply(z, _broadcast(arithmetic, node, arithmetic.add(half, half)))

    return value, pullback


def _logsumexp(sweep: Sweep, node: Reduce, z: Ball) -> Step:
    arithmetic = sweep.arithmetic
    shift = arithmetic.ball(arithmetic.finite(z).middle.max(reduced_axes(node)))
    shifted = arithmetic.finite(arithmetic.subtract(z, _broadcast(arithmetic, node, shift)))
    powers = arithmetic.around(enclose(gates.EXP, shifted.interval()))
    total = arithmetic.finite(_sum(sweep, node, powers)[0]).interval()
    inverse = arithmetic.around(intervals.reciprocal(total))
    value = arithmetic.add(arithmetic.around(enclose(gates.LOG, total)), shift)
    return value, lambda adjoint, at: arithmetic.multiply(
        powers, _broadcast(arithmetic, node, arithmetic.multiply(adjoint, inverse))
    )


_GATES: Rules[Callable[..., Step]] = Rules(
    {
        **dict.fromkeys(gates.SMOOTH_GATES, _smooth),
        gates.ADD: _add,
        gates.SUBTRACT: _subtract,
        gates.MULTIPLY: _multiply,
        gates.NEGATE: _negate,
        gates.RELU: _relu,
        gates.ABS: _abs,
        gates.MAX: _extreme,
        gates.MIN: _extreme,
        gates.DIVIDE: _divide,
        gates.POWER: _power,
        gates.SQRT: _sqrt,
    }
)
_REDUCTIONS: Rules[Callable[..., Step]] = Rules(
    {
        "sum": _sum,
        "max": _extreme_entry,
        "min": _extreme_entry,
        "norm": _norm,
        "logsumexp": _logsumexp,
    }
)
