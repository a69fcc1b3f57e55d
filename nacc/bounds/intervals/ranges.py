"""Interval bounds on every node's values and partial derivatives, an array at a time."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from nacc.bounds.intervals import broadcast
from nacc.bounds.results import Relus
from nacc.ir.arrays import pair_off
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
    circuit_nodes,
)
from nacc.ops import gates
from nacc.ops.dispatch import MissingRuleError
from nacc.program.program import Program
from nacc.rigorous import intervals
from nacc.rigorous.elementary import derivatives, enclose
from nacc.rigorous.intervals import Interval, centred, negate, outward, point, reciprocal, square
from nacc.rigorous.linear import Labels
from nacc.rigorous.rounding import deflate, inflate, norm_down, round_up, sum_error

ONE, MINUS_ONE = point(np.float64(1)), point(np.float64(-1))


class Ranges:
    """`values` holds each node's range, and `partials` the derivatives of a map or a reduction.

    With a `width`, both cover the relu circuit and its softrelu variant. All arrays are collapsed.
    """

    def __init__(
        self, program: Program, roots: Sequence[Node], lower: Array, upper: Array, width: float = 0
    ) -> None:
        self.program, self.width = program, width
        self.fixed = program.fixed_values(roots)
        self.nodes = [node for node in circuit_nodes(roots) if node.varies]
        self.cap = broadcast.element_cap(self.nodes)
        self.values = {node: point(broadcast.without_repeats(a)) for node, a in self.fixed.items()}
        self.partials: dict[Node, list[Interval]] = {}
        ends = map(Interval, program.split(lower), program.split(upper), strict=True)
        box = dict(zip(program.variables, ends, strict=True))
        for node in self.nodes:
            found = self._fit(box[node]) if isinstance(node, Variable) else self._range(node)
            # fmax and fmin read NaN, from a difference of infinities, as no bound.
            self.values[node] = Interval(
                np.asarray(np.fmax(found.lower, -np.inf)), np.asarray(np.fmin(found.upper, np.inf))
            )

    def operands(self, node: Node) -> list[Interval]:
        """The ranges of the operands, collapsed enough for a map or a contraction to fit."""
        found = [self.values[operand] for operand in node.operands]
        shapes = [z.lower.shape for z in found]
        if isinstance(node, Contract):
            shapes = list(broadcast.product_shapes(node, shapes[0], shapes[1], self.cap))
        elif node.size > self.cap:
            shapes = [broadcast.fitted(node.shape, self.cap)] * len(found)
        return list(map(_collapse, found, shapes, strict=True))

    def move(
        self, node: View | Concat | Gather, arrays: Sequence[Array], keep: broadcast.Keep
    ) -> Array:
        if isinstance(node, Gather):
            arrays = [arrays[0], self.fixed[node.operands[1]]]
        return broadcast.move(node, arrays, self.cap, keep)

    def _fit(self, z: Interval) -> Interval:
        return _collapse(z, broadcast.fitted(z.lower.shape, self.cap))

    def _range(self, node: Node) -> Interval:
        if isinstance(node, View | Concat | Gather):
            lowers, uppers = zip(*(self.values[operand] for operand in node.operands), strict=True)
            return Interval(self.move(node, lowers, np.min), self.move(node, uppers, np.max))
        if isinstance(node, Contract):
            left, right = self.operands(node)
            return contract(node, left, right)
        if isinstance(node, Reduce):
            value, partial = _reduce(node, self.values[node.operands[0]], self.width)
            self.partials[node] = [partial]
            return value
        if not isinstance(node, Map):
            raise MissingRuleError(node)
        value, *self.partials[node] = _map(node, self.operands(node), self.width)
        return _signed(value, self._is_margin(node), False)

    def _is_margin(self, node: Map) -> bool:
        """Whether this is a max or logsumexp less one of its own entries, as in a cross-entropy."""
        top, entry = node.operands[0], node.operands[-1]
        if not (
            node.gate is gates.SUBTRACT
            and isinstance(top, Reduce)
            and isinstance(entry, Reduce)
            and top.name in ("max", "logsumexp")
            and (entry.name, entry.axes) == ("sum", top.axes)
            and isinstance(picked := entry.operands[0], Map)
            and picked.gate is gates.MULTIPLY
            and picked.operands[0] is top.operands[0]
            and picked.operands[1] in self.fixed
        ):
            return False
        mask = self.fixed[picked.operands[1]]
        return bool(((mask == 0) | (mask == 1)).all() and (mask.sum(top.axes) == 1).all())

    @property
    def undefined(self) -> list[Node]:
        """The gates whose operands may leave their domain."""
        return [
            node
            for node in self.nodes
            if isinstance(node, Map) and node.gate.domain
            if not node.gate.domain(*self.operands(node)).all()
        ]

    def relus(self, node: Node) -> Relus | None:
        """The state of the node's own relus, if it has any."""
        if isinstance(node, Reduce) and node.name in ("max", "min"):
            z = self.values[node.operands[0]]
            return _tournament(node, z if node.name == "max" else negate(z))
        if not isinstance(node, Map) or node.kind != "kink":
            return None
        slope = self.partials[node][-1]
        copies = node.size // max(np.size(slope.lower), 1)
        on, off = (copies * int(np.sum(known)) for known in (slope.lower == 1, slope.upper < 1))
        return count_relus(node, on, off, node.size)


def count_relus(node: Node, on: int, off: int, kinks: int) -> Relus:
    """An absolute value is two relus, of which one is on whenever the other is off."""
    if isinstance(node, Map) and node.gate is gates.ABS:
        return Relus(on + off, on + off, 2 * (kinks - on - off))
    return Relus(on, off, kinks - on - off)


def _tournament(node: Reduce, z: Interval) -> Relus:
    shape, counts = node.operands[0].shape, [0, 0]

    def play(left: Array, right: Array) -> Array:
        counts[0] += int(np.sum(right[0] > left[1]))
        counts[1] += int(np.sum(right[1] < left[0]))
        return np.maximum(left, right)

    if broadcast.repeats(shape, z.lower, node.axes) == 1:
        pair_off(np.stack(z), tuple(axis + 1 for axis in node.axes), play)
    on, off = (count * broadcast.repeats(shape, z.lower) for count in counts)
    return count_relus(node, on, off, node.operands[0].size - node.size)


def _collapse(z: Interval, shape: Shape) -> Interval:
    return Interval(
        broadcast.collapse(z.lower, shape, np.min), broadcast.collapse(z.upper, shape, np.max)
    )


def _signed(z: Interval, nonnegative: Any, nonpositive: Any) -> Interval:
    """Takes back the outward rounding across 0 where the sign is known."""
    return Interval(
        np.where(nonnegative & ~(z.lower > 0), 0.0, z.lower),
        np.where(nonpositive & ~(z.upper < 0), 0.0, z.upper),
    )


def add(a: Interval, b: Interval) -> Interval:
    return _signed(intervals.add(a, b), a.lower >= -b.lower, a.upper <= -b.upper)


def multiply(a: Interval, b: Interval) -> Interval:
    if a is ONE or a is MINUS_ONE:
        return b if a is ONE else negate(b)
    a_up, a_down, b_up, b_down = a.lower >= 0, a.upper <= 0, b.lower >= 0, b.upper <= 0
    zero = a_up & a_down | b_up & b_down
    alike, unlike = a_up & b_up | a_down & b_down, a_up & b_down | a_down & b_up
    return _signed(intervals.multiply(a, b), alike | zero, unlike | zero)


def contract(node: Contract, a: Interval, b: Interval, labels: Labels | None = None) -> Interval:
    """By middles and radii, so that BLAS does the work."""
    (a_middle, a_radius), (b_middle, b_radius) = _ball(a), _ball(b)
    terms = math.prod(n for k, n in node.lengths.items() if k not in (labels or node.labels)[2])
    # Widening one factor by the sum's relative error pays for the rounding of the middle.
    b_radius = broadcast.plus(
        b_radius, np.where(b_middle == 0, 0, sum_error(abs(b_middle), terms + 1))
    )
    radius = broadcast.product_above(node, np.abs(a_middle), b_radius, labels)
    if a_radius.any():
        radius = round_up(radius + broadcast.product_above(node, a_radius, b.magnitude, labels))
    middle = broadcast.product(node, a_middle, b_middle, labels)
    radius = np.where(np.isfinite(middle), radius, np.inf)
    middle = np.where(np.isfinite(middle), middle, 0.0)
    nonnegative = (a.lower >= 0).all() & (b.lower >= 0).all()
    return _signed(outward(middle - radius, middle + radius), nonnegative, False)


def _ball(z: Interval) -> tuple[Array, Array]:
    if z.lower is z.upper:
        return z.lower, np.zeros((1,) * z.lower.ndim)
    middle, radius = centred(z)
    bounded = np.isfinite(radius)
    return np.where(bounded, middle, 0.0), np.where(bounded, radius * (z.lower < z.upper), np.inf)


def rounds(node: Reduce) -> int:
    """The depth of the reduction's pairing."""
    return (node.count - 1).bit_length()


def lift(z: Interval, width: float) -> Array:
    """The most that softrelu exceeds relu over `z`."""
    inside = np.where(z.clearance < width, inflate(1 - deflate(z.clearance / width)), 0.0)
    return broadcast.times(broadcast.times(inside, inside), round_up(width / 4))


def _raised(value: Any, amount: Any) -> Any:
    return np.where(amount > 0, round_up(value + amount), value)


def _step(z: Interval, width: float) -> Interval:
    """The slopes of relu and softrelu. An argument that is always 0 may have any."""
    on, off = z.lower >= width, z.upper <= -width
    return Interval(1.0 * (on & ~off), 1.0 * (on | ~off))


def _map(node: Map, operands: list[Interval], width: float) -> tuple[Interval, ...]:
    """The range, and then the partial derivative by each operand."""
    gate, a, b = node.gate, operands[0], operands[-1]
    if gate is gates.ADD:
        return add(a, b), ONE, ONE
    if gate is gates.SUBTRACT:
        return add(a, negate(b)), ONE, MINUS_ONE
    if gate is gates.NEGATE:
        return negate(a), MINUS_ONE
    if gate is gates.MULTIPLY:
        return square(a) if node.operands[0] is node.operands[1] else multiply(a, b), b, a
    if gate is gates.DIVIDE:
        inverse = reciprocal(b)
        return multiply(a, inverse), inverse, negate(multiply(a, square(inverse)))
    if gate.kind == "smooth":
        return *derivatives(gate, operands, 0), *derivatives(gate, operands, 1)
    if gate not in gates.SOFT:
        raise MissingRuleError(gate)
    z = kink_argument(node, operands)
    slope, extra = _step(z, width), lift(z, width) if width else 0.0
    if gate is gates.ABS:
        value = Interval(z.clearance, _raised(z.magnitude, 2 * extra))
        return value, Interval(2 * slope.lower - 1, 2 * slope.upper - 1)
    if gate is gates.RELU:
        return Interval(np.maximum(z.lower, 0.0), _raised(np.maximum(z.upper, 0.0), extra)), slope
    if gate is gates.MIN:
        a, b = negate(a), negate(b)
    value = Interval(np.maximum(a.lower, b.lower), _raised(np.maximum(a.upper, b.upper), extra))
    rest = Interval(1 - slope.upper, 1 - slope.lower)
    return negate(value) if gate is gates.MIN else value, rest, slope


def kink_argument(node: Map, operands: list[Interval]) -> Interval:
    """What the relu inside a kink gate reads."""
    if len(operands) == 1:
        return operands[0]
    excess = add(operands[1], negate(operands[0]))
    return excess if node.gate is gates.MAX else negate(excess)


def _sum(shape: Shape, z: Interval, axes: Shape) -> Interval:
    def above(end: Array) -> Any:
        found = round_up(end.sum(axes) + sum_error(np.abs(end).sum(axes), end.size // ends))
        return round_up(found * float(broadcast.repeats(shape, end, axes)))

    ends = math.prod(length for axis, length in enumerate(z.lower.shape) if axis not in axes)
    found = Interval(-above(-z.lower), above(z.upper))
    return _signed(found, (z.lower >= 0).all(axes), (z.upper <= 0).all(axes))


def _reduce(node: Reduce, z: Interval, width: float) -> tuple[Interval, Interval]:
    """The range, and the partial derivative by each element of the operand."""
    shape, axes = node.operands[0].shape, node.axes
    if node.name == "sum":
        return _sum(shape, z, axes), ONE

    def repeated(value: Interval) -> Interval:
        return Interval(*(np.expand_dims(end, axes) for end in value))

    if node.name == "norm":
        least = norm_down(z.clearance, axes) * math.sqrt(broadcast.repeats(shape, z.lower, axes))
        value = Interval(deflate(least, 2), broadcast.length(shape, z.magnitude, axes))
        return value, Interval(*np.clip(multiply(z, reciprocal(repeated(value))), -1.0, 1.0))
    if node.name == "logsumexp":
        ends = [_logsumexp(shape, end, axes) for end in z]
        value = Interval(np.fmax(ends[0].lower, z.lower.max(axes)), np.fmin(ends[1].upper, np.inf))
        share = enclose(gates.EXP, add(z, negate(repeated(value))))
        return value, Interval(np.fmax(share.lower, 0.0), np.fmin(share.upper, 1.0))
    if node.name not in ("max", "min"):
        raise MissingRuleError(node.name)
    if node.name == "min":
        z = negate(z)
    value = Interval(
        z.lower.max(axes),
        _raised(z.upper.max(axes), inflate(width) * rounds(node) / 4 if width else 0.0),
    )
    may_win = (z.upper >= repeated(value).lower) | (width > 0)
    alone = may_win.sum(axes, keepdims=True) * broadcast.repeats(shape, z.lower, axes) == 1
    share = Interval(1.0 * (may_win & alone), 1.0 * may_win)
    return negate(value) if node.name == "min" else value, share


def _logsumexp(shape: Shape, values: Array, axes: Shape) -> Interval:
    top = values.max(axes, keepdims=True)
    powers = enclose(gates.EXP, intervals.add(point(values), point(-top)))
    return intervals.add(point(top.squeeze(axes)), enclose(gates.LOG, _sum(shape, powers, axes)))
