"""Evaluates single elements at one point in Arb's ball arithmetic, reading only what they need.

Sums and products of floats stay exact while they fit the precision, and a comparison of balls is
True only if it is certain.
"""

import itertools
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import reduce
from typing import Any

from flint import arb

from nacc.certify.budget import ExactBudget
from nacc.certify.exact.rules import SMOOTH
from nacc.certify.floats.circuit import Subcircuit, reads
from nacc.certify.refusal import on_kink, outside_domain
from nacc.ir.elements import Element, sources
from nacc.ir.node import Array, Contract, Map, Node, Reduce, Variable, operation_name
from nacc.ops import gates
from nacc.ops.precision import arb_precision
from nacc.rigorous.intervals import Interval

PRECISION = 8192
SMOOTH_PRECISION = 512
_ZERO, _ONE = arb(0), arb(1)
_serials = itertools.count()


def exactly() -> Any:
    """The context in which to do arithmetic on what a tape returns."""
    return arb_precision(PRECISION)


@dataclass(eq=False, slots=True)
class Term:
    """A scalar function near the point, with its partial derivatives in other terms.

    `constant` holds throughout a neighbourhood. `kink` is a gate that leaves the term not proven
    differentiable.
    """

    value: Any
    slopes: Sequence[tuple[Term, Any]] = ()
    constant: bool = False
    kink: Node | None = None
    serial: int = field(default_factory=_serials.__next__)

    @property
    def vanishes(self) -> bool:
        return self.constant and self.value.is_zero()


class ExactTape:
    """Raises UndecidedError outside a gate's domain, and when the budget is spent."""

    def __init__(self, circuit: Subcircuit, point: Array, budget: ExactBudget) -> None:
        self._circuit = circuit
        self._point = point
        self._budget = budget
        self._needs_gradient = True
        self._terms: dict[Element, Term] = {}
        # Equal operations on equal terms give the same term, which proves their ties harmless.
        self._made: dict[Any, Term] = {}
        self._coordinates: dict[Term, int] = {}

    def value(self) -> Any:
        """The output's value. With no gradient to find, sqrt(0) is allowed."""
        self._needs_gradient = False
        with exactly():
            return self._term((self._circuit.output, 0)).value

    def gradient(self) -> dict[int, Any]:
        """The output's partial derivatives by coordinate, once it is proven differentiable."""
        with exactly():
            output = self._term((self._circuit.output, 0))
            if output.kink:
                raise on_kink(output.kink)
            return self._gradient(output)

    def winner(self, node: Node, element: int) -> int | None:
        """The candidate whose value and gradient a kink takes, or None if that is not proven.

        Candidates are counted as in `_candidates`. For sqrt and norm, 0 says that the gradient is
        0.
        """
        with exactly():
            term = self._term((node, element))
            if term.kink:
                return None
            operands = [
                self._terms[each] for each in sources(node, element, self._circuit.positions(node))
            ]
            candidates = self._candidates(node, operands)
            if candidates is None:
                return int(bool(term.slopes))
            return self._best(candidates)[1]

    def _term(self, wanted: Element) -> Term:
        terms = self._terms
        stack: list[tuple[Element, list[Element] | None]] = [(wanted, None)]
        while stack:
            key, read = stack.pop()
            node, element = key
            if key in terms:
                continue
            if not node.varies:
                terms[key] = self._constant(float(self._circuit.fixed[node].flat[element]))
            elif isinstance(node, Variable):
                terms[key] = self._variable(self._circuit.program.offsets[node] + int(element))
            elif read is None:
                self._budget.spend(reads(node))
                read = sources(node, element, self._circuit.positions(node))
                stack.append((key, read))
                stack += [(each, None) for each in read if each not in terms]
            elif isinstance(node, Map | Reduce | Contract):
                terms[key] = self._operation(node, [terms[each] for each in read])
            else:
                terms[key] = terms[read[0]]
        return terms[wanted]

    def _constant(self, number: float) -> Term:
        if number not in self._made:
            self._made[number] = Term(arb(number), constant=True)
        return self._made[number]

    def _variable(self, coordinate: int) -> Term:
        lower, upper, _ = self._circuit.program.region
        number = float(self._point[coordinate])
        if lower[coordinate] == upper[coordinate]:
            return self._constant(number)
        term = Term(arb(number))
        self._coordinates[term] = coordinate
        return term

    def _operation(self, node: Map | Reduce | Contract, operands: list[Term]) -> Term:
        name = "multiply" if isinstance(node, Contract) else operation_name(node)
        key = (name, *operands)
        if key not in self._made:
            if name == "multiply":
                half = len(operands) // 2
                term = _dot(zip(operands[:half], operands[half:], strict=True))
            elif (candidates := self._candidates(node, operands)) is not None:
                term = self._choice(node, candidates)
                term = _negated(term) if name == "min" else term
            elif name == "subtract" and operands[0] is operands[1]:
                term = self._constant(0.0)
            elif name in _SIGNS:
                signs = list(itertools.islice(itertools.cycle(_SIGNS[name]), len(operands)))
                term = _linear(list(zip(operands, signs, strict=True)))
            else:
                term = self._smooth(node, name, operands)
            self._made[key] = self._constant(0.0) if term.vanishes else term
        return self._made[key]

    def _candidates(self, node: Node, operands: list[Term]) -> list[Term] | None:
        """The terms whose maximum a kink is, or the negative of it for min."""
        kind = node.gate if isinstance(node, Map) else getattr(node, "name", None)
        if kind is gates.RELU:
            return [operands[0], self._constant(0.0)]
        if kind is gates.ABS:
            return [operands[0], _negated(operands[0])]
        if kind in (gates.MIN, "min"):
            negatives = {term: _negated(term) for term in operands}
            return [negatives[term] for term in operands]
        return operands if kind in (gates.MAX, "max") else None

    def _choice(self, node: Node, candidates: list[Term]) -> Term:
        leaders, winner = self._best(candidates)
        if len(leaders) == 1:
            return leaders[0]
        value = reduce(arb.max, (leader.value for leader in leaders))
        if winner is None:
            return Term(value, kink=node)
        # A tie agrees with its winner to first order only, so it is constant only if all are.
        constant = all(leader.constant for leader in leaders)
        return Term(value, () if constant else [(leaders[0], _ONE)], constant)

    def _best(self, candidates: list[Term]) -> tuple[list[Term], int | None]:
        """The distinct terms that may be largest, and the first's place if it stands for all."""
        floor = reduce(arb.max, (candidate.value for candidate in candidates))
        leaders = list(
            dict.fromkeys(candidate for candidate in candidates if not candidate.value < floor)
        )
        first = leaders[0]
        agree = all(leader.constant for leader in leaders) or all(
            self._is_negligible(_linear([(other, _ONE), (first, -_ONE)])) for other in leaders[1:]
        )
        return leaders, candidates.index(first) if agree else None

    def _is_negligible(self, term: Term) -> bool:
        """Exactly 0, and differentiable with gradient 0."""
        if term.kink or not term.value.is_zero():
            return False
        return all(slope.is_zero() for slope in self._gradient(term).values())

    def _smooth(self, node: Node, name: str, operands: list[Term]) -> Term:
        values = [operand.value for operand in operands]
        if name in ("sqrt", "norm") and all(operand.vanishes for operand in operands):
            return self._constant(0.0)
        if name == "sqrt" and values[0].is_zero() and not self._needs_gradient:
            return Term(_ZERO, kink=node)
        if name == "norm":
            squares = sum((value * value for value in values), _ZERO)
            if not squares > 0:
                constant = all(operand.constant for operand in operands)
                harmless = constant or all(map(self._is_negligible, operands))
                value = _ZERO.union(squares.abs_upper().sqrt())
                return Term(value, (), constant, None if harmless else node)
        domain = node.gate.domain if isinstance(node, Map) else None
        is_outside = domain and not domain(*(Interval(z.lower(), z.upper()) for z in values))
        # A square root is defined at 0, but has no slope there.
        if is_outside or (name == "sqrt" and not values[0] > 0):
            raise outside_domain(node)
        if name in ("divide", "power") and operands[0].vanishes:
            return operands[0]
        # So is a power below 1.
        if name == "power" and not (values[0] > 0 or values[1] > 1 or values[1] == 1):
            if self._needs_gradient or not values[0].is_zero():
                raise outside_domain(node)
            return Term(_ZERO, kink=node)
        with arb_precision(SMOOTH_PRECISION):
            value, *slopes = SMOOTH[name](*values)
        return _combined(value, zip(operands, slopes, strict=True))

    def _gradient(self, root: Term) -> dict[int, Any]:
        adjoints, pending = {root: _ONE}, [root]
        while pending:
            slopes = pending.pop().slopes
            self._budget.spend(len(slopes) // 4)
            for operand, _ in slopes:
                if operand not in adjoints:
                    adjoints[operand] = _ZERO
                    pending.append(operand)
        for term in sorted(adjoints, key=lambda term: -term.serial):
            for operand, slope in term.slopes:
                adjoints[operand] += adjoints[term] * slope
        coordinates = self._coordinates
        return {coordinates[term]: slope for term, slope in adjoints.items() if term in coordinates}


def _combined(value: Any, slopes: Iterable[tuple[Term, Any]]) -> Term:
    """A differentiable function of terms. An operand's kink passes on even at a slope of 0."""
    moving = [(term, slope) for term, slope in slopes if not term.constant]
    kink = next((term.kink for term, _ in moving if term.kink), None)
    return Term(value, moving, not moving, kink)


def _linear(slopes: list[tuple[Term, Any]]) -> Term:
    return _combined(sum((term.value * slope for term, slope in slopes), _ZERO), slopes)


def _negated(term: Term) -> Term:
    return _linear([(term, -_ONE)])


def _dot(pairs: Iterable[tuple[Term, Term]]) -> Term:
    value, slopes = _ZERO, []
    for left, right in pairs:
        if not (left.vanishes or right.vanishes):
            value += left.value * right.value
            slopes += [(left, right.value), (right, left.value)]
    return _combined(value, slopes)


_SIGNS = {"add": [_ONE], "sum": [_ONE], "subtract": [_ONE, -_ONE], "negate": [-_ONE]}
