"""Finds a convex loss of one residual that is written in pieces, as Huber's is with branches.

Its parts rise and fall against each other, so their signs show nothing. The pieces are worked out
exactly, and the loss is written again as a sum of terms that are each convex.
"""

from collections.abc import Iterator, Sequence
from fractions import Fraction
from functools import reduce
from itertools import pairwise
from typing import NamedTuple, TypeGuard

from nacc.ir import build
from nacc.ir.node import Map, Named, Node
from nacc.ops import gates
from nacc.tape.curves import HUBER
from nacc.tape.forms.patterns import Values

_MOST_NODES, _MOST_OPEN = 40, 6
_KINKS = gates.ABS, gates.RELU, gates.MAX, gates.MIN
_ARITHMETIC = gates.ADD, gates.SUBTRACT, gates.NEGATE, gates.MULTIPLY


class _UnfitError(Exception):
    """The loss is not convex and quadratic in pieces whose ends floats can hold."""


class Parabola(NamedTuple):
    constant: Fraction = Fraction(0)
    linear: Fraction = Fraction(0)
    square: Fraction = Fraction(0)

    def at(self, z: Fraction) -> Fraction:
        return self.constant + z * (self.linear + z * self.square)

    def slope(self, z: Fraction) -> Fraction:
        return self.linear + 2 * z * self.square

    def less(self, other: Parabola) -> Parabola:
        return Parabola(*(a - b for a, b in zip(self, other, strict=True)))

    def times(self, other: Parabola) -> Parabola:
        (a, b, c), (p, q, r) = self, other
        if b * r or c * q or c * r:
            raise _UnfitError
        return Parabola(a * p, a * q + b * p, a * r + b * q + c * p)


def suspects(nodes: Sequence[Node]) -> set[Node]:
    """Those of the sorted nodes that may be such a loss: curved, with a kink that counts down."""
    kinked: set[Node] = set()
    curved: set[Node] = set()
    opposed: set[Node] = set()
    for node in filter(_is_plain, nodes):
        is_subtracted = node.gate in (gates.SUBTRACT, gates.NEGATE) and node.operands[-1] in kinked
        for marked, is_own in (
            (kinked, node.gate in _KINKS),
            (curved, node.is_product),
            (opposed, is_subtracted or node.gate is gates.MIN),
        ):
            if is_own or not marked.isdisjoint(node.operands):
                marked.add(node)
    return curved & opposed


def _is_plain(node: Node) -> TypeGuard[Map]:
    is_gate = node.varies and isinstance(node, Map) and node.gate in (*_ARITHMETIC, *_KINKS)
    return is_gate and not isinstance(node, Named)


def convex_form(node: Node, values: Values) -> Node | None:
    """An equal node, if this one is such a loss."""
    for base, nodes in reversed(list(_regions(node))):
        try:
            knots, pieces = _pieces(base, nodes, values)
            # Without a minimum, a loss that is curved only outside its knots shows its signs.
            has_minimum = any(each.gate is gates.MIN for each in nodes)
            if any(piece.square for piece in (pieces if has_minimum else pieces[1:-1])):
                return _written(base, knots, pieces)
        except _UnfitError, OverflowError:
            continue
    return None


def _regions(root: Node) -> Iterator[tuple[Node, list[Map]]]:
    """Each node through which alone the root varies, with the gates between, operands first."""
    nodes: list[Map] = []
    pending = {root}
    while len(nodes) < _MOST_NODES and len(pending) < _MOST_OPEN:
        node = max(pending, key=lambda each: each.serial)
        if not _is_plain(node):
            return
        nodes.append(node)
        pending = (pending - {node}) | {each for each in node.operands if each.varies}
        if len(pending) == 1 and root in suspects(nodes[::-1]):
            yield next(iter(pending)), nodes[::-1]


def _pieces(base: Node, nodes: list[Map], values: Values) -> tuple[list[Fraction], list[Parabola]]:
    """The knots, and the last node's polynomial before, between and after them."""
    numbers = {}
    for each in (operand for node in nodes for operand in node.operands if not operand.varies):
        if not each.size or (value := values(each)).min() != value.max():
            raise _UnfitError
        numbers[each] = Parabola(Fraction(float(value.min())))
    knots: set[Fraction] = set()
    while True:
        ends = sorted(knots) or [Fraction(0)]
        probes = [ends[0] - 1, *((a + b) / 2 for a, b in pairwise(ends)), ends[-1] + 1]
        known = len(knots)
        given = {**numbers, base: Parabola(linear=Fraction(1))}
        pieces = [_piece(nodes, dict(given), probe, knots) for probe in probes]
        if len(knots) > _MOST_NODES:
            raise _UnfitError
        if len(knots) == known:
            kept = [at for at, (left, right) in enumerate(pairwise(pieces)) if left != right] or [0]
            return [ends[at] for at in kept], [pieces[0], *(pieces[at + 1] for at in kept)]


def _piece(
    nodes: list[Map], known: dict[Node, Parabola], probe: Fraction, knots: set[Fraction]
) -> Parabola:
    """Takes each kink's side at the probe, and adds the place where it turns to the `knots`."""
    zero = Parabola()
    for node in nodes:
        first, last = known[node.operands[0]], known[node.operands[-1]]
        if node.gate in _KINKS:
            last = {gates.ABS: zero.less(first), gates.RELU: zero}.get(node.gate, last)
            if (lead := first.less(last)).square:
                raise _UnfitError
            knots.update([-lead.constant / lead.linear] if lead.linear else [])
            known[node] = first if (lead.at(probe) > 0) != (node.gate is gates.MIN) else last
        elif node.gate is gates.MULTIPLY:
            known[node] = first.times(last)
        elif node.gate is gates.NEGATE:
            known[node] = zero.less(first)
        else:
            known[node] = first.less(last if node.gate is gates.SUBTRACT else zero.less(last))
    return known[nodes[-1]]


def _written(base: Node, knots: list[Fraction], pieces: list[Parabola]) -> Node:
    def less(number: Fraction) -> Node:
        return build.apply(gates.SUBTRACT, base, _exactly(number)) if number else base

    def ramp_squared(z: Node) -> Node:
        ramp = Map(gates.RELU, (z,))
        return Map(gates.MULTIPLY, (ramp, ramp))

    # Each term comes with its weight, and with its value and its slope at the first knot.
    first, zero = knots[0], Fraction(0)
    terms = [
        (pieces[0].square, ramp_squared(Map(gates.NEGATE, (less(first),))), zero, zero),
        (pieces[-1].square, ramp_squared(less(knots[-1])), zero, zero),
    ]
    for knot, (left, right) in zip(knots, pairwise(pieces), strict=True):
        terms.append((right.less(left).slope(knot), Map(gates.RELU, (less(knot),)), zero, zero))
    for (low, high), piece in zip(pairwise(knots), pieces[1:-1], strict=True):
        middle, half = (low + high) / 2, (high - low) / 2
        huber = Map(HUBER, (less(middle), build.broadcast(_exactly(half), base.shape)))
        terms.append((2 * piece.square, huber, half * (middle - first - half / 2), -half))
    if any(weight < 0 for weight, *_ in terms):
        raise _UnfitError
    slope = pieces[0].slope(first) - sum(weight * own for weight, _, _, own in terms)
    value = pieces[0].at(first) - sum(weight * own for weight, _, own, _ in terms) - slope * first
    parts: list[Node] = [build.broadcast(part, base.shape) for part in _floats(value)]
    for weight, term, _, _ in (*terms, (slope, base, zero, zero)):
        parts += [build.apply(gates.MULTIPLY, part, term) for part in _floats(weight)]
    return reduce(lambda *pair: Map(gates.ADD, pair), reversed(parts))


def _floats(number: Fraction, most: int = 4) -> list[Node]:
    """Constants that add up to the number exactly."""
    if number and not most:
        raise _UnfitError
    part = float(number)
    return [build.constant(part), *_floats(number - Fraction(part), most - 1)] if number else []


def _exactly(number: Fraction) -> Node:
    return _floats(number, 1)[0] if number else build.constant(0.0)
