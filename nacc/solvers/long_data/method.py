"""Rounds that each keep some rows, replace the others by their tangent, and solve what is left.

That small problem bounds the whole from below. It is exact once the kept rows hold all the kinks
between the tangent's point and the minimum. It lacks most of a smooth loss's curvature, so a second
one, in which a sample stands for all the rows, gives the next point.
"""

import contextlib
import math
from dataclasses import replace

import numpy as np

from nacc.certify.multipliers.relaxed import RelaxedTape
from nacc.certify.multipliers.tangent import Reduced, affine, reduced, tangents
from nacc.certify.refusal import UndecidedError
from nacc.claims import DEFAULT_GAP
from nacc.errors import NaccError
from nacc.factoring.ldl import MOST_WORK
from nacc.ir import build
from nacc.ir.node import Array, Map
from nacc.ops import gates
from nacc.program.program import Program
from nacc.rigorous.environment import proof_environment
from nacc.solvers.contract import Monitor, Solution
from nacc.solvers.first_order import descend
from nacc.solvers.ledger import Ledger
from nacc.solvers.long_data.choice import critical_rows, sampled_rows
from nacc.solvers.newton.method import Newton
from nacc.solvers.newton.signs import Signs
from nacc.solvers.proven import (
    ENDINGS,
    NEAR,
    anchored,
    bare_solution,
    by_its_bound,
    described,
    goal_of,
    rank,
    with_margin,
)
from nacc.tape.building import MOST_EDGES, make_tape
from nacc.tape.rows import Block, RowTerms, row_terms
from nacc.tape.table import Indices, Tape

# A sample of this many rows for each variable has the whole's curvature within a factor of 2.
_SAMPLE_PER_VARIABLE, _LEAST_SAMPLE = 16, 1000
# A minimum lies on about one kink for each variable.
_CRITICAL_PER_VARIABLE, _LEAST_CRITICAL = 3, 250
# With fewer samples' worth of rows, one solve on all of them is quicker than the rounds.
_SAMPLES_IN_LONG_DATA = 12
_MOST_ROUNDS, _IDLE_ROUNDS, _MOST_HALVINGS = 30, 3, 8
# A round that gains nothing keeps this many times more rows in the next.
_GROWTH = 4
# The share of the allowed gap that a round's own solve may leave.
_GAP_SHARE = 0.5


def convex_rows(program: Program) -> RowTerms | None:
    """The program's terms over long data, if it has any, and is convex on its first rows."""
    count = _sample_size(program)
    if terms := row_terms(program, _SAMPLES_IN_LONG_DATA * count):
        first = terms.joined(terms.each(_itself, 1, stop=_LEAST_SAMPLE))
        with proof_environment():
            # Where most of the work stays whole, each round would cost as much as one solve.
            tape = make_tape(terms.restricted(first), min(terms.edges / 2, MOST_EDGES))
            return terms if tape and Signs(tape).is_convex else None
    return None


def _itself(terms: RowTerms, block: Block) -> Block:
    return block


def _sample_size(program: Program) -> int:
    return max(_LEAST_SAMPLE, _SAMPLE_PER_VARIABLE * program.dimension)


def minimize_by_rows(terms: RowTerms, ledger: Ledger) -> Solution:
    """Where there is a tangent to take, descent comes first: it is far cheaper than a round."""
    program, options = terms.program, ledger.options
    assert options.start is not None
    descended = ledger.run(descend, program) if terms.groups else None
    if descended and descended.status in ("unbounded", "interrupted"):
        return descended
    rounds = _Rounds(terms, ledger, descended.x if descended else options.start)
    start = rounds.best
    with contextlib.suppress(UndecidedError):
        rounds.run()
    best = rounds.best
    if rounds.refutation:
        message, evidence = rounds.refutation.message, rounds.refutation.evidence
        return replace(best, status="infeasible", message=message, evidence=evidence)
    if (proven := by_its_bound(program, rounds.bounded(best), options)).status == "certified":
        return proven
    is_stationary = descended and descended.status == "certified"
    if descended and is_stationary and start.fun - best.fun <= NEAR * abs(best.fun):
        return rounds.bounded(descended)
    status = ledger.ending() or "stalled"
    return described(
        program, rounds.bounded(replace(best, status=status)), options, ENDINGS[status]
    )


class _Rounds:
    """`proof` is the solve whose bound is highest, and `refutation` one that was infeasible."""

    def __init__(self, terms: RowTerms, ledger: Ledger, start: Array) -> None:
        self.terms, self.ledger, self.threads = terms, ledger, ledger.options.threads
        self.goal = goal_of(ledger.options)._replace(asks_stationarity=False)
        self.sample = sampled_rows(terms.length, _sample_size(terms.program))
        self.best = self._at(start)
        self.proof: Solution | None = None
        self.refutation: Solution | None = None

    @property
    def bound(self) -> float:
        return (
            -math.inf
            if not self.proof or self.proof.lower_bound is None
            else self.proof.lower_bound
        )

    @property
    def is_closed(self) -> bool:
        return self._is_enough(self.best)

    def run(self) -> None:
        count = max(_LEAST_CRITICAL, _CRITICAL_PER_VARIABLE * self.terms.program.dimension)
        rows, probe, idle = self.sample, self.best.x, 0
        for _ in range(_MOST_ROUNDS):
            if self.is_closed or self.refutation or idle == _IDLE_ROUNDS or self.ledger.ending():
                return
            before, bound = self.best, self.bound
            # Rows stay once they are kept, so no round goes back to a point that one has ruled out.
            rows = np.union1d(rows, critical_rows(self.terms, probe, count, self.threads))
            probe = self._round(rows)
            self.ledger.note(self.best.x, self.best.fun)
            gain = max(before.fun - self.best.fun, self.bound - bound if self.proof else 0.0)
            if self.best.violation >= before.violation and not gain > DEFAULT_GAP * abs(before.fun):
                if self.best.fun - self.bound <= NEAR * abs(self.best.fun):
                    return  # What is left of the gap is rounding, which more rows would not mend.
                idle, count = idle + 1, _GROWTH * count

    def bounded(self, solution: Solution) -> Solution:
        if not (self.proof and self.proof.evidence):
            return solution
        return replace(
            solution,
            lower_bound=min(self.bound, solution.fun),
            evidence=self.proof.evidence,
            multipliers=self._prices(self.proof),
        )

    def _prices(self, proof: Solution) -> list[Array]:
        """A constraint costs nothing in the rows that were left out."""
        assert proof.evidence
        assert proof.evidence.rows is not None
        prices = []
        for (node, axis), kept in zip(self.terms.excesses, proof.multipliers or (), strict=True):
            prices.append(kept if axis is None else np.zeros(node.shape))
            if axis is not None:
                np.moveaxis(prices[-1], axis, 0)[proof.evidence.rows] = np.moveaxis(kept, axis, 0)
        return prices

    def _round(self, rows: Indices) -> Array:
        """Gives the point whose critical rows the next round needs."""
        terms, centre = self.terms, self.best
        with self.ledger.checking():
            fewer = reduced(terms, rows, centre.x, self.threads)
        relaxed, tape = self._solved(fewer.program(terms))
        if relaxed.evidence:
            evidence = anchored(relaxed)._replace(rows=rows, tangent=centre.x)
            self._prove(
                replace(relaxed, evidence=evidence), RelaxedTape(tape, fewer.doubt, centre.x)
            )
        self._offer(relaxed.x)
        if self.refutation or not terms.groups or (self.is_closed and self.best is not centre):
            return relaxed.x
        target = self._solved(self._model(fewer, centre.x))[0].x
        for halvings in range(_MOST_HALVINGS):
            if self._offer(target + (1 - 0.5**halvings) * (centre.x - target)) or self.is_closed:
                break
        is_violated = self.terms.program.constraints and halvings
        return target if is_violated or self.best is centre else self.best.x

    def _prove(self, relaxed: Solution, relaxation: RelaxedTape) -> None:
        """The solve has proven its bound for one slope of the tangent, and not for all."""
        assert relaxed.evidence
        if relaxed.status == "infeasible":
            self.refutation = relaxed
        elif relaxed.lower_bound is not None:
            with self.ledger.checking():
                bound = with_margin(relaxation.lower_bound(relaxed.evidence), relaxed.fun)
            if bound > self.bound:
                self.proof = replace(relaxed, lower_bound=bound)

    def _model(self, fewer: Reduced, x: Array) -> Program:
        """The sample's rise above its tangent counts for all the rows, which keeps the gradient."""
        terms, rises = self.terms, []
        sample = terms.taken(fewer.kept, np.isin(fewer.kept.rows, self.sample))
        weight = (terms.length - len(fewer.kept.rows)) / len(self.sample)
        parts = zip(terms.totals(sample), tangents(terms, sample, x), strict=True)
        for at, (node, (value, slope)) in enumerate(parts):
            share = max(value, 0.0) / fewer.lengths[at] if terms.groups[at][0].is_norm else 1.0
            rise = Map(gates.SUBTRACT, (node, affine(terms.program, x, value, slope.lower)))
            rises.append(Map(gates.MULTIPLY, (build.constant(weight * share), rise)))
        return fewer.program(terms, *rises)

    def _solved(self, program: Program) -> tuple[Solution, Tape]:
        """Its values are not the objective's, so the caller's monitor hears nothing of them."""
        with proof_environment():
            if not (tape := make_tape(program)):
                raise UndecidedError("has too many critical rows")
            newton = Newton(program, Signs(tape), self.best.x)
        if not newton.work <= MOST_WORK:
            raise UndecidedError("has too many variables")
        size = abs(self.best.fun)
        options = replace(
            self.ledger.options,
            start=self.best.x,
            warm=None,
            max_calls=None,
            time_limit=self.ledger.seconds_left,
            gap=_GAP_SHARE * self.goal.allowed_gap(size) / (1 + size) or None,
            asks_stationarity=False,
        )
        return newton.run(program, options, Monitor(interrupt=self.ledger.monitor.interrupt)), tape

    def _at(self, x: Array) -> Solution:
        return bare_solution(self.terms.program, self.ledger.options, x)

    def _offer(self, x: Array) -> bool:
        """Newton's zeros and bounds are exact, so a point that is good enough is always taken."""
        try:
            found = self._at(np.clip(x, *self.terms.program.region[:2]))
        except NaccError:  # The function is not finite there.
            return False
        ranks = (rank(each, self.goal.feasibility) for each in (found, self.best))
        if is_taken := self._is_enough(found) or next(ranks) < next(ranks):
            self.best = found
        return is_taken

    def _is_enough(self, found: Solution) -> bool:
        return self.goal.is_met(found.fun, self.bound, math.inf, found.violation)
