"""Elementwise formulas, in which equal parts are one object however often they were written."""

import hashlib
import itertools
import operator
from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from nacc.ir import build
from nacc.ir.node import Leaf, Map, Masked, Node, Shape, View
from nacc.ops import gates
from nacc.ops.gates import Gate
from nacc.program.polynomials import Polynomial

# A deeper formula, or a longer polynomial, counts as an atom. This also bounds the recursion.
DEPTH, _TERMS = 40, 64
_RING: dict[Gate, Any] = {
    gates.ADD: operator.add,
    gates.SUBTRACT: operator.sub,
    gates.MULTIPLY: operator.mul,
    gates.NEGATE: operator.neg,
}


@dataclass(eq=False)
class Formula:
    """A gate on formulas, or with no gate any `node`. `steps` are its comparisons of variables."""

    shape: Shape
    varies: bool
    node: Node | None = None
    gate: Gate | None = None
    operands: tuple[Formula, ...] = ()
    is_masked: bool = False
    depth: int = 0
    steps: tuple[Formula, ...] = ()
    polynomial: Polynomial | None = None


def _is_copy(node: Map) -> bool:
    """The language writes `data * 1` for data that follow others, and can be replaced alone."""
    factor = build.constant_value(node.operands[-1])
    is_product = node.gate is gates.MULTIPLY and not node.varies
    return is_product and factor is not None and bool((factor == 1).all())


class Formulas:
    def __init__(self) -> None:
        self._known: dict[Hashable, Formula] = {}
        self._atoms: dict[Hashable, int] = {}

    def of(self, node: Node, operands: list[Formula]) -> Formula:
        """The formula of a node, given those of its operands."""
        if (value := build.constant_value(node)) is not None:
            return self.constant(value, node.shape)
        if isinstance(node, View):
            return self._viewed(operands[0], node, {})
        if isinstance(node, Map) and _is_copy(node):
            return self._leaf(node, node)
        if isinstance(node, Map):
            made = self.apply(node.gate, *operands, is_masked=isinstance(node, Masked))
            if made.steps or made.depth <= DEPTH:
                made.node = made.node or node
                return made
        details = node if isinstance(node, Leaf) else repr(node.parameters)
        return self._leaf((type(node).__name__, node.shape, details, *operands), node)

    def _leaf(self, key: Hashable, node: Node) -> Formula:
        return self._known.setdefault(key, Formula(node.shape, node.varies, node))

    def _viewed(self, formula: Formula, view: View, done: dict[Formula, Formula]) -> Formula:
        """Views go down to the leaves, so that it does not matter when a value was broadcast."""
        if formula in done:
            return done[formula]
        node = build.view(self.node(formula), view.shape, view.offset, view.strides)
        if formula.gate:
            operands = [self._viewed(each, view, done) for each in formula.operands]
            made = self.apply(formula.gate, *operands, is_masked=formula.is_masked)
            if not made.node:
                made.node, node.place = node, self.node(formula).place
        elif (value := build.constant_value(node)) is not None:
            made = self.constant(value, node.shape)
        elif isinstance(node, View):
            made = self._leaf((node.operands[0], node.shape, node.offset, node.strides), node)
        else:
            made = self._leaf(node, node)
        done[formula] = made
        return made

    def constant(self, value: Any, shape: Shape) -> Formula:
        array = np.asarray(value, dtype=np.float64)
        if array.size and (not any(array.strides) or (array == array.flat[0]).all()):
            array = np.array(array.flat[0])
        key = (shape, array.shape, hashlib.sha256(array.tobytes()).digest())
        if key not in self._known:
            node = build.broadcast(build.constant(array), shape)
            self._known[key] = Formula(shape, False, node, polynomial=Polynomial.number(array))
        return self._known[key]

    def apply(self, gate: Gate, *operands: Formula, is_masked: bool = False) -> Formula:
        key = (gate, is_masked, *operands)
        if key not in self._known:
            made = Formula(operands[0].shape, any(each.varies for each in operands))
            made.gate, made.operands, made.is_masked = gate, operands, is_masked
            made.depth = 1 + max(each.depth for each in operands)
            made.steps = tuple(dict.fromkeys(step for each in operands for step in each.steps))
            if gate in gates.COMPARISONS and made.varies and not made.steps:
                made.steps = (made,)
            self._known[key] = made
        return self._known[key]

    def substituted(self, formula: Formula, parts: Mapping[Formula, Formula]) -> Formula:
        """A product with what becomes 0 is dropped, since the branch in it need not be defined."""
        done = dict(parts)

        def visit(old: Formula) -> Formula:
            if old not in done:
                operands = tuple(map(visit, old.operands)) if old.varies else old.operands
                done[old] = old if operands == old.operands else self._simplified(old, operands)
            return done[old]

        return visit(formula)

    def _simplified(self, old: Formula, operands: tuple[Formula, ...]) -> Formula:
        assert old.gate
        if old.gate in (gates.ADD, gates.MULTIPLY):
            for one, other in (operands, operands[::-1]):
                known = None if one.varies else self.expanded(one).constant
                if known and np.all(known.value == (old.gate is gates.MULTIPLY)):
                    return other
                if (
                    known
                    and old.gate is gates.MULTIPLY
                    and one not in old.operands
                    and not np.any(known.value)
                ):
                    return self.constant(0.0, old.shape)
        return self.apply(old.gate, *operands, is_masked=old.is_masked)

    def node(self, formula: Formula) -> Node:
        if formula.node is None:
            assert formula.gate
            node = build.apply(formula.gate, *map(self.node, formula.operands))
            is_masked = formula.is_masked and isinstance(node, Map)
            formula.node = Masked(formula.gate, node.operands) if is_masked else node
        return formula.node

    def expanded(self, formula: Formula) -> Polynomial:
        """Two formulas with the same polynomial are equal, up to the rounding of constants."""
        if formula.polynomial is None:
            parts = list(map(self.expanded, formula.operands))
            found = self._combined(formula.gate, parts) if formula.gate else None
            formula.polynomial = found or self._atom(formula)
        return formula.polynomial

    def _atom(self, key: Hashable) -> Polynomial:
        return Polynomial.atom(self._atoms.setdefault(key, len(self._atoms)))

    def _combined(self, gate: Gate, parts: list[Polynomial]) -> Polynomial | None:
        if gate in _RING:
            result: Polynomial = _RING[gate](*parts)
            return result if len(result.terms) <= _TERMS else None
        if gate is gates.DIVIDE and (inverse := parts[1].inverse()):
            return parts[0] * inverse
        assert gate.evaluate
        chooses = gate in (*gates.COMPARISONS, gates.MAX, gates.MIN)
        if chooses and (lead := (parts[0] - parts[1]).constant):
            gap = np.where(lead.vanishes, 0.0, lead.value)
            if gate in gates.COMPARISONS:
                return Polynomial.number(1.0 * gate.evaluate(gap, 0.0))
            return parts[1] + Polynomial.number(gate.evaluate(gap, 0.0), lead.error)
        if len(known := [each.constant for each in parts if each.constant]) == len(parts):
            value = gate.evaluate(*(np.where(c.vanishes, 0.0, c.value) for c in known))
            corners = itertools.product(*((c.value - c.error, c.value + c.error) for c in known))
            moves = [np.abs(gate.evaluate(*corner) - value) for corner in corners]
            # What jumps, as `//` does, must not pass its jump off as a rounding error.
            error = np.fmin(np.fmax.reduce([0 * value, *moves]), 1e-9 * (1 + np.abs(value)))
            return Polynomial.number(value, error)
        keys = [each.key for each in parts]
        return self._atom(
            (gate, frozenset([*keys, (-parts[0]).key])) if gate is gates.ABS else (gate, *keys)
        )
