"""Writes a continuous function that compares variables with min and max, and refuses a jump.

If f is A(s) for s < t and B(s) for s > t, and A(t) = B(t), then f is
A(min(s, t)) + (B(max(s, t)) - B(t)). So each branch is computed only where it applies. The equality
is decided on polynomials in the parts that the branches share.
"""

import itertools
from collections.abc import Iterator, Sequence
from functools import partial, reduce

import numpy as np

from nacc.errors import NaccError
from nacc.ir import build
from nacc.ir.node import Contract, Map, Masked, Node, View, ordered
from nacc.ops import gates
from nacc.program.formulas import DEPTH, Formula, Formulas
from nacc.program.polynomials import Polynomial

# Limits on a formula that still has a jump, which later arithmetic may yet cancel.
_STEPS, _ROUNDS = 12, 4


def continuous(roots: Sequence[Node]) -> list[Node]:
    """The same values, with no comparison of variables."""
    nodes = ordered(roots)
    if not any(node.varies and node.kind == "fixed" for node in nodes if isinstance(node, Map)):
        return list(roots)
    with np.errstate(all="ignore"):
        rewriter = _Rewriter()
        for node in nodes:
            rewriter.add(node)
        return [rewriter.finished(root) for root in roots]


class _Rewriter:
    def __init__(self) -> None:
        self._make = Formulas()
        self._formulas: dict[Node, Formula] = {}
        self._made: dict[Node, Node] = {}
        self._jumps: dict[Formula, Polynomial] = {}

    def add(self, node: Node) -> None:
        """Removes each comparison at the first node whose value is continuous."""
        parts = [self._formulas[operand] for operand in node.operands]
        if isinstance(node, Contract) and not node.shape and any(part.steps for part in parts):
            self.add(products := Map(gates.MULTIPLY, node.operands))
            self.add(total := build.reduce("sum", products, (0,)))
            self._formulas[node], self._made[node] = self._formulas[total], self._made[total]
            return
        get = self._made.__getitem__ if isinstance(node, Map | View) else self.finished
        operands, new = tuple(map(get, node.operands)), node
        if operands != node.operands and isinstance(node, Masked):
            new = Masked(node.gate, operands)
        elif operands != node.operands:
            new = build.following(node, operands, self._made)
        formula = self._make.of(new, parts)
        if len(formula.steps) > _STEPS or formula.depth > 2 * DEPTH:
            raise self._refusal(formula)
        if formula.steps and (whole := self._without_steps(formula, _ROUNDS)):
            new = self._make.node(whole)
            formula = whole if whole.depth <= DEPTH else Formula(whole.shape, whole.varies, new)
        elif any(part.steps for part in parts) and not formula.steps:
            new = self._make.node(formula)
        self._formulas[node], self._made[node] = formula, new

    def finished(self, node: Node) -> Node:
        if self._formulas[node].steps:
            raise self._refusal(self._formulas[node])
        return self._made[node]

    def _without_steps(self, formula: Formula, rounds: int) -> Formula | None:
        if not (formula.steps and rounds):
            return None if formula.steps else formula
        seen = set()
        for step in formula.steps:
            for pivot, levels in self._pivots(step):
                levels, steps = self._grouped(formula, step, pivot, levels)
                if (key := (pivot, *sorted(map(formula.steps.index, steps)))) not in seen:
                    seen.add(key)
                    if joined := self._joined(formula, pivot, levels, steps):
                        return self._without_steps(joined, rounds - 1)
        return None

    def _pivots(self, step: Formula) -> Iterator[tuple[Formula, list[Formula]]]:
        """Each part of the comparison that it can be solved for, and the levels where it turns."""
        make, (left, right) = self._make, step.operands
        pending = [(left, [right]), (right, [left])]
        for part, levels in pending:
            if not part.varies or len(pending) > DEPTH:
                continue
            yield part, levels
            first, last = (part.operands or (part,))[0], (part.operands or (part,))[-1]
            if part.gate is gates.NEGATE:
                pending.append((first, [make.apply(gates.NEGATE, t) for t in levels]))
            elif part.gate is gates.SUBTRACT:
                pending.append((first, [make.apply(gates.ADD, t, last) for t in levels]))
                pending.append((last, [make.apply(gates.SUBTRACT, first, t) for t in levels]))
            elif part.gate is gates.ABS or (part.gate is gates.MULTIPLY and first is last):
                if all(self._sign(t) in (0, 1) for t in levels):
                    sizes = [
                        t if part.gate is gates.ABS else make.apply(gates.SQRT, t) for t in levels
                    ]
                    pending.append((first, [*sizes, *(make.apply(gates.NEGATE, t) for t in sizes)]))
            elif part.gate in (gates.ADD, gates.MULTIPLY):
                undo = gates.SUBTRACT if part.gate is gates.ADD else gates.DIVIDE
                for one, other in ((first, last), (last, first)):
                    if part.gate is gates.ADD or self._sign(other):
                        pending.append((one, [make.apply(undo, t, other) for t in levels]))

    def _sign(self, formula: Formula) -> int | None:
        """None unless it is a constant with one sign throughout."""
        if not (known := self._make.expanded(formula).constant):
            return None
        signs = np.unique(np.where(known.vanishes, 0.0, np.sign(known.value)))
        return int(signs[0]) if len(signs) == 1 and np.isfinite(known.error).all() else None

    def _grouped(
        self, formula: Formula, step: Formula, pivot: Formula, levels: list[Formula]
    ) -> tuple[list[Formula], list[Formula]]:
        """All the steps on this pivot whose levels can be ordered, and those levels in order."""
        ranked: list[Formula] = []
        steps = []
        others = (
            (other, found)
            for other in formula.steps
            for part, found in self._pivots(other)
            if other is not step and part is pivot
        )
        for each, found in ((step, levels), *others):
            merged = list(ranked)
            for level in found:
                signs = [self._sign(self._make.apply(gates.SUBTRACT, level, t)) for t in merged]
                if None in signs or self._reads(level, pivot):
                    break
                if 0 not in signs:
                    merged.insert(signs.count(1), level)
            else:
                ranked = merged
                steps.append(each)
        return ranked, steps

    def _reads(self, formula: Formula, part: Formula) -> bool:
        return (
            self._make.substituted(formula, {part: self._make.constant(0.0, part.shape)})
            is not formula
        )

    def _joined(
        self, formula: Formula, pivot: Formula, levels: list[Formula], steps: list[Formula]
    ) -> Formula | None:
        """The sum of the pieces between the levels, or None unless they are shown to meet."""
        make, shape = self._make, formula.shape
        if not steps:
            return None
        aliases = [pivot]
        if pivot.gate is gates.ABS:
            # A formula that is even in z may read |z| for it.
            (z,) = pivot.operands
            mirrored = make.substituted(formula, {z: make.apply(gates.NEGATE, z), pivot: pivot})
            if (make.expanded(mirrored) - make.expanded(formula)).is_zero and not any(
                self._reads(level, z) for level in levels
            ):
                aliases.append(z)

        def at(place: Formula, truths: dict[Formula, Formula]) -> Formula:
            return make.substituted(formula, {**dict.fromkeys(aliases, place), **truths})

        def truths_at(place: Formula, *, may_tie: bool) -> dict[Formula, Formula] | None:
            truths = {}
            for step in steps:
                sides = (make.substituted(side, {pivot: place}) for side in step.operands)
                sign = self._sign(make.apply(gates.SUBTRACT, *sides))
                if sign is None or not (sign or may_tie):
                    return None
                truths[step] = make.constant(
                    sign < 0 or (not sign and step.gate is gates.LESS_EQUAL), shape
                )
            return truths

        one, half = make.constant(1.0, shape), make.constant(0.5, shape)
        middles = (make.apply(gates.ADD, *pair) for pair in itertools.pairwise(levels))
        probes = [make.apply(gates.SUBTRACT, levels[0], one)]
        probes += [make.apply(gates.MULTIPLY, total, half) for total in middles]
        probes += [make.apply(gates.ADD, levels[-1], one)]
        pieces = list(filter(None, (truths_at(probe, may_tie=False) for probe in probes)))
        ties = list(filter(None, (truths_at(level, may_tie=True) for level in levels)))
        if len(pieces) < len(probes) or len(ties) < len(levels):
            return None
        for level, *sides in zip(levels, pieces, pieces[1:], ties, strict=False):
            below, *others = (make.expanded(at(level, truths)) for truths in sides)
            for jump in (other - below for other in others):
                if not jump.is_zero:
                    if jump.constant:
                        self._jumps.setdefault(formula, jump)
                    return None
        terms, anchor = [], len(levels) // 2
        for number, truths in enumerate(pieces):
            held = make.apply(gates.MAX, pivot, levels[number - 1]) if number else pivot
            held = make.apply(gates.MIN, held, levels[number]) if number < len(levels) else held
            term = at(held, truths)
            if number != anchor:
                edge = at(levels[number - (number > anchor)], truths)
                if edge is term:
                    continue
                if not make.expanded(edge).is_zero:
                    term = make.apply(gates.SUBTRACT, term, edge)
            terms.append(term)
        return reduce(partial(make.apply, gates.ADD), terms)

    def _refusal(self, formula: Formula) -> NaccError:
        jump = self._jumps.get(formula)
        size = np.abs(jump.constant.value).max() if jump and jump.constant else np.nan
        fault = "may jump" if np.isnan(size) else f"jumps by {size:.6g}"
        return NaccError(
            f"the function {fault} where the two sides of this comparison are equal",
            "nacc needs branches that meet. Make them equal there, or write the choice with max, "
            "min, abs, clip or relu. To keep a variable in a range, give it a box or a constraint.",
            self._make.node(formula.steps[0]).place,
        )
