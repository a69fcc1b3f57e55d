"""The bound over the whole box, where every remainder is convex."""

import copy
import math
from typing import NamedTuple

import numpy as np

from nacc.certify.multipliers.closure import Closure, closures
from nacc.certify.multipliers.expansion import Expansion, total
from nacc.certify.multipliers.flat import pinned
from nacc.certify.multipliers.quadratic import Quadratic, is_in_form, prove_quadratic
from nacc.certify.multipliers.remainders import LoadedRows, Remainder, remainder
from nacc.certify.refusal import UndecidedError
from nacc.rigorous.intervals import Interval, outward
from nacc.rigorous.rounding import inflate, round_down

# The loads may cost about this share of the value, where the certificate itself costs less.
_LEAST_BUDGET = 1e-11
# A rough gradient needs heavier loads.
_GROWTHS = (1.0, 1e4)
# A cheap proof is good enough if it adds no more than this multiple of the budget.
_ACCEPTABLE = 4.0
_CONVEX = ("max", "norm", "logsumexp", "square")


class GlobalBound(NamedTuple):
    """`value` is -inf if there is no proof. `concave` is a slot whose term is not convex.

    The proof changed the multipliers by at most `shift` in all.
    """

    value: float
    concave: int | None = None
    shift: float = 0.0


def global_bound(expansion: Expansion) -> GlobalBound:
    """At most the weighted objective, at each point of the box that meets the constraints."""
    tape = expansion.tape
    terms = [remainder(expansion, family) for family in tape.families]
    concave, cost = _survey(expansion, terms)
    quadratic = None
    if concave is not None:
        rest = (family.where(~is_in_form(tape, family)) for family in tape.families)
        terms = [remainder(expansion, family) for family in rest if family.slots.size]
        other, cost = _survey(expansion, terms)
        if other is None:
            quadratic = prove_quadratic(tape, expansion.adjoints, expansion.x)
        if not quadratic:
            return GlobalBound(-math.inf, concave if other is None else other)
    # Where f's own range is as good, as at an exact fit, no gradient has to be cancelled.
    is_objective = expansion.weight and not np.any(expansion.linear_term)
    if (
        is_objective
        and expansion.objective.upper - tape.least_value <= _ACCEPTABLE * cost < math.inf
    ):
        return GlobalBound(tape.least_value)
    proof = _Proof(expansion, terms, quadratic)
    bound = proof.best(cost)
    if bound.value == -math.inf and (narrower := pinned(expansion, *proof.rows(1.0)[:2])):
        expansion = copy.copy(expansion)
        expansion.tape = narrower
        return global_bound(expansion)
    return bound


def tangent_cost(expansion: Expansion) -> float:
    """The most by which the Lagrangian falls below its tangent over the box."""
    terms = [remainder(expansion, family) for family in expansion.tape.families]
    concave, cost = _survey(expansion, terms)
    if concave is not None:
        raise UndecidedError("has a term over the rows that is not proven convex")
    return cost


def _survey(expansion: Expansion, terms: list[Remainder]) -> tuple[int | None, float]:
    costs = []
    for term in terms:
        # The ranges cost a sweep, and a term that is convex everywhere does not read them.
        is_plain = term.family.rule in _CONVEX and (term.adjoint.lower >= 0).all()
        ranges = expansion.values if is_plain else expansion.tape.ranges
        bound = term.bound(expansion.adjoints, ranges)
        if not bound.is_convex.all():
            return int(term.family.slots[np.argmin(bound.is_convex)]), math.inf
        costs.append(total(bound.costs, 4))
    return None, total(costs)


class _Proof:
    def __init__(
        self, expansion: Expansion, terms: list[Remainder], quadratic: Quadratic | None
    ) -> None:
        self.expansion, self.terms, self.quadratic = expansion, terms, quadratic
        self.curvatures = quadratic.curvatures if quadratic else np.zeros(0)
        self.lagrangian = expansion.lagrangian

    def best(self, cost: float) -> GlobalBound:
        expansion, (value, upper) = self.expansion, self.lagrangian
        box_costs = expansion.box_costs(expansion.gradient)
        slack = np.abs(expansion.multipliers) * expansion.excesses.magnitude
        budget = cost + total(slack) + total(box_costs[np.isfinite(box_costs)])
        budget += _LEAST_BUDGET * abs(value) + (upper - value)
        least, shift = total([cost, total(box_costs)]), 0.0
        count = sum(term.family.edges.size for term in self.terms)
        count += len(slack) + expansion.tape.dimension
        is_curved = self.quadratic or not all(term.family.is_kink for term in self.terms)
        for growth in _GROWTHS if is_curved else _GROWTHS[:1]:
            if least <= _ACCEPTABLE * budget * growth or not budget < math.inf:
                break
            rows = self.rows(growth * budget / count)
            for closure in closures(expansion, rows, growth * budget / count):
                shifts = total(closure.loads[: len(slack)])
                least, shift = min((least, shift), (self._cost(rows, closure), shifts))
                if least <= _ACCEPTABLE * budget * growth:
                    break
        least = total([least, self.quadratic.cost if self.quadratic else 0.0])
        return GlobalBound(float(round_down(value - least)), None, shift)

    def rows(self, budget: float) -> LoadedRows:
        expansion, tape = self.expansion, self.expansion.tape
        is_free = tape.is_equality & tape.is_affine[tape.constraints]
        room = np.where(is_free, np.inf, np.abs(expansion.multipliers))
        margins = np.minimum(
            room, budget / np.maximum(expansion.excesses.magnitude, budget * 1e-100)
        )
        slots = np.append(tape.constraints, np.arange(len(self.curvatures)))
        margins = np.append(margins, 4 * np.sqrt(self.curvatures) * np.sqrt(budget))
        parts = [LoadedRows(slots, np.full(len(slots), tape.zero), margins)]
        parts += [term.rows(budget) for term in self.terms]
        rows = LoadedRows(*map(np.concatenate, zip(*parts, strict=True)))
        if self.quadratic:  # It was proven for the adjoints as they are.
            rows.margins[~(tape.is_affine[rows.plus] & tape.is_affine[rows.minus])] = 0.0
        return rows

    def _cost(self, rows: LoadedRows, closure: Closure) -> float:
        """Checks that each row can carry its load, and adds up what that costs."""
        expansion, tape = self.expansion, self.expansion.tape
        sizes = [len(tape.constraints), len(self.curvatures)]
        sizes += [term.family.edges.size for term in self.terms]
        shifts, pulls, *loads = np.split(closure.loads, np.cumsum(sizes)[:-1])
        if not (tape.is_equality | (shifts <= expansion.multipliers)).all():
            return math.inf
        adjoints = self._adjoints(rows, closure)
        costs = [
            total(shifts * expansion.excesses.magnitude),
            total((inflate(pulls / self.curvatures) * pulls / 4)[pulls > 0], 2),
            total(expansion.box_costs(closure.gradient)),
        ]
        for term, load in zip(self.terms, loads, strict=True):
            bound = term.bound(adjoints, tape.ranges, load.reshape(term.family.edges.shape))
            costs.append(total(bound.costs, 6) if bound.is_convex.all() else math.inf)
        return total(costs)

    def _adjoints(self, rows: LoadedRows, closure: Closure) -> Interval:
        """A load on a row changes the adjoint of each nonlinear slot under it."""
        expansion, tape = self.expansion, self.expansion.tape
        slots, loads = np.append(rows.plus, rows.minus), np.tile(closure.loads, 2)
        is_passed = (loads > 0) & ~tape.is_affine[slots]
        if not is_passed.any():
            return expansion.adjoints
        sums = np.bincount(slots[is_passed], loads[is_passed], tape.size)
        spread = np.where(sums > 0, inflate(sums, len(slots)), 0.0)
        changes = tape.adjoints(expansion.slopes, Interval(-spread, spread)).magnitude
        lower, upper = expansion.adjoints
        widened = outward(lower - changes, upper + changes)
        is_changed = changes > 0
        return Interval(
            *(np.where(is_changed, *ends) for ends in zip(widened, (lower, upper), strict=True))
        )
