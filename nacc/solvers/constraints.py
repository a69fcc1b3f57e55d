"""Solves a constrained program in rounds, each of which minimises an exact penalty function.

Between rounds the weights rise if they were too light and fall if they were needlessly heavy.
"""

import math
import time
from dataclasses import dataclass, fields, replace
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from nacc.certify import check_certificate
from nacc.ir.node import Array
from nacc.program.penalty import penalized
from nacc.program.program import Program, Region
from nacc.solvers.contract import Monitor, Options, Solution, Status
from nacc.solvers.deterministic import minimize_program
from nacc.solvers.ledger import Ledger
from nacc.solvers.penalties import ConstraintEvaluator, PenaltySample

MOST_ROUNDS, MOST_TRIMS = 100, 4
# Rounds leave some of the budget, so that one which is cut short can still be made feasible.
ROUND_SHARE, MOST_CUTS = 0.7, 4
# A weight starts at this multiple of the one that would just balance its share of the objective.
FIRST_MARGIN, WEIGHT_RANGE = 2.0, 1e100
# A weight is cut to MARGIN times its need once it is over SURPLUS times that need.
MARGIN, SURPLUS = 2.0, 10.0
FIRST_RAISE, LARGEST_RAISE = 4.0, 100.0
# The constraints count as infeasible once weights have grown this much with no less violation.
FUTILE_GROWTH = 1e8
# By then each failing constraint must also pull this many times harder than the objective.
DOMINANCE = 100.0
# Distances relative to the start's size.
FIRST_TRUST_RADIUS, FAR, LAST_TRUST_RADIUS = 4.0, 1e6, 1e12
TRUST_RADIUS_RATIO = 10.0
# Within this share of a step's length, rounding decides where the step ends.
ROUNDING = 1e-9
# The first slopes are secants over the start's size divided by this, which sees past its kinks.
SECANT_DIVISOR = 10
# A round makes progress if it leaves this share of the violation, and none if it leaves the second.
PROGRESS, NO_PROGRESS = 0.9, 1 - 1e-6
# In units of epsilon: a force that counts as none, and the least that sizes a weight among others.
FAINT, LEAST_FORCE = 100, 100
# In units of delta: the box around a coarse answer, and the least one after weights are cut.
REFINING_TRUST_RADIUS, SMALLEST_TRUST_RADIUS = 1000, 100


@dataclass(frozen=True, eq=False)
class _Confined(Program):
    """A program in a smaller box, in which even a penalty that is unbounded below has a minimum."""

    box: Region | None = None

    @cached_property
    def region(self) -> Region:
        assert self.box is not None
        return self.box


def minimize_constrained(program: Program, options: Options, monitor: Monitor) -> Solution:
    """`options` are resolved."""
    return _PenaltyRounds(program, Ledger(options, monitor)).run()


class _PenaltyRounds:
    def __init__(self, program: Program, ledger: Ledger) -> None:
        options = ledger.options
        assert options.start is not None
        assert options.delta is not None
        self.program, self.ledger, self.options = program, ledger, options
        self.evaluator = ConstraintEvaluator(program, options.threads)
        self.start, self.delta, self.asked_delta = options.start, options.delta, options.delta
        self.size = max(1.0, math.hypot(*self.start))
        self.seen = [self.evaluator.sample(self.start)]
        objective_slope, slopes = self.evaluator.slopes(self.start, self.size / SECANT_DIVISOR)
        self.scales = np.where(slopes > 0, slopes, 1.0)
        # Independent constraints share the objective's slope, as components share a length.
        sharing = math.sqrt(max(1, min(slopes.size, self.start.size)))
        with np.errstate(over="ignore"):
            balanced = (objective_slope or 1.0) / sharing / self.scales
        self.weights = FIRST_MARGIN * np.clip(balanced, 1 / WEIGHT_RANGE, WEIGHT_RANGE)
        self.too_light = np.zeros(slopes.size)
        self.trust_radius = math.inf
        self.futile_growth = 1.0
        self.least_shortfall = math.inf
        self.trims = self.cuts = 0
        self.certified: Solution | None = None

    def run(self) -> Solution:
        status: Status | None = None
        for _ in range(MOST_ROUNDS):
            solution = self._minimize()
            if status := self._adjust(solution) or self.ledger.ending():
                break
        tolerance, certified = self.options.feasibility, self.certified
        best = min(self.seen, key=lambda each: (max(each.violation, tolerance), each.objective))
        # An earlier round's certificate stands unless a later round found a clearly lower point.
        if certified and status not in ("unbounded", "interrupted"):
            allowance = self.options.epsilon * max(1.0, abs(best.objective))
            if status == "certified" or certified.fun <= best.objective + allowance:
                return self._checked(certified)
        return self._uncertified(solution, best, status or "stalled")

    def _minimize(self) -> Solution:
        program, delta = penalized(self.program, self.weights), self.delta
        if self.trust_radius < math.inf:
            delta = max(delta, ROUNDING * self.trust_radius)
            lower, upper, _ = self.program.region
            sides = (
                np.clip(self.start + side * self.trust_radius, lower, upper) for side in (-1, 1)
            )
            parts = {each.name: getattr(program, each.name) for each in fields(program)}
            program = _Confined(**parts, box=Region(next(sides), next(sides), self.start))
        # Heavy weights that only test for feasibility would ask for more digits than there are.
        epsilon = self.options.epsilon * max(1.0, self.futile_growth / LARGEST_RAISE)
        share = ROUND_SHARE if self.cuts < MOST_CUTS else 1.0
        solution = self.ledger.run(
            minimize_program, program, share, start=self.start, delta=delta, epsilon=epsilon
        )
        return replace(solution, penalty_weights=self.weights)

    def _adjust(self, solution: Solution) -> Status | None:
        """Prepares the next round, or says how the solve ends."""
        sample, before = self.evaluator.sample(solution.x), self.evaluator.sample(self.start)
        violated = sample.violations > self.options.feasibility
        moved = float(np.abs(sample.x - self.start).max())
        at_side = moved >= self.trust_radius - 2 * solution.delta
        # In the penalty's own weights, since slopes at the start may be nothing like those here.
        mended = before.penalty(self.weights) - sample.penalty(self.weights)
        ran_away = not mended > before.objective - sample.objective
        far = at_side or moved > FAR * self.size
        if violated.any() and (solution.status == "unbounded" or (far and ran_away)):
            is_light = self.trust_radius == math.inf or self._is_light(sample)
            self.trust_radius = (
                FIRST_TRUST_RADIUS * self.size
                if self.trust_radius == math.inf
                else self.trust_radius
            )
            if is_light:
                self.least_shortfall = math.inf
            shortfall = math.inf if is_light else self._shortfall(sample)
            return self._raise_weights(violated, shortfall, is_light=is_light)
        self.seen.append(sample)
        self.start = sample.x
        if solution.status in ("interrupted", "unbounded"):
            return solution.status
        if solution.status == "budget":
            return self._resume(violated)
        if at_side:
            self.trust_radius, self.futile_growth = TRUST_RADIUS_RATIO * self.trust_radius, 1.0
            is_endless = self.trust_radius > LAST_TRUST_RADIUS * self.size and not violated.any()
            return "unbounded" if is_endless else None
        if (
            solution.delta > self.delta
        ):  # A wide trust region made the round coarse: refine it nearby.
            self.trust_radius = REFINING_TRUST_RADIUS * solution.delta
            return None
        objective_slope, slopes = self._slopes(sample)
        if not violated.any():
            return self._settle(solution, objective_slope, slopes)
        # A certified point may lie delta from the kink that holds it, on the wrong side.
        if (sample.violations <= 2 * slopes * self.delta)[violated].all():
            self.delta = self.options.feasibility / (2 * float(slopes[violated].max()))
            return None
        is_light = self._is_light(sample)
        return self._raise_weights(violated, self._shortfall(sample), is_light=is_light)

    def _slopes(self, sample: PenaltySample) -> tuple[float, Array]:
        return self.evaluator.slopes(sample.x, max(self.delta, ROUNDING * math.hypot(*sample.x)))

    def _is_light(self, sample: PenaltySample) -> bool:
        """While the objective can still pull against a constraint, its failing shows nothing."""
        objective_slope, slopes = self._slopes(sample)
        failing = (sample.violations > self.options.feasibility) & (slopes > 0)
        return bool((self.weights[failing] < DOMINANCE * objective_slope / slopes[failing]).any())

    def _resume(self, violated: NDArray[np.bool_]) -> Status | None:
        """After a round that was cut short. As the budget runs out, feasibility counts for more."""
        ledger = self.ledger
        if ledger.options.max_calls is None and ledger.options.time_limit is None:
            # The round met the solver's own limit, which each further round would have afresh.
            ledger.options = replace(ledger.options, max_calls=int(ledger.calls / ROUND_SHARE))
        self.cuts += 1
        if violated.any():
            self.weights = self.weights * np.where(violated, FIRST_RAISE, 1) * 2 ** (self.cuts - 1)
        return "budget" if self.cuts > MOST_CUTS else None

    def _shortfall(self, sample: PenaltySample) -> float:
        """The sum of the violations, each in units of x."""
        return sample.penalty(1 / self.scales)

    def _raise_weights(
        self, violated: NDArray[np.bool_], shortfall: float, *, is_light: bool
    ) -> Status | None:
        if self.trims:
            self.too_light = np.where(violated, self.weights, self.too_light)
        if shortfall < PROGRESS * self.least_shortfall:
            self.futile_growth = 1.0
            self.weights = np.where(violated, FIRST_RAISE, 1.0) * self.weights
        elif (
            self.futile_growth > FUTILE_GROWTH
            and shortfall > NO_PROGRESS * self.least_shortfall
            and not is_light
        ):
            return "infeasible"
        else:
            # Raising only the violated weights would just pass the violation to their neighbours.
            factor = min(LARGEST_RAISE, FIRST_RAISE * self.futile_growth)
            self.futile_growth *= factor
            self.weights = factor * self.weights
        self.least_shortfall = min(self.least_shortfall, shortfall)
        # A light penalty can end in a pit that no weight empties, so earlier points compete.
        nearby = map(
            self.evaluator.sample, self.evaluator.probes(self.start, self.size / SECANT_DIVISOR)
        )
        self.start = min([*self.seen, *nearby], key=lambda each: each.penalized(self.weights)).x
        return None

    def _settle(self, solution: Solution, objective_slope: float, slopes: Array) -> Status | None:
        """At a feasible point: ends the solve, unless lighter weights deserve another round."""
        strict = solution.epsilon == self.options.epsilon
        self.futile_growth, self.least_shortfall = 1.0, math.inf
        slopes = np.where(slopes > 0, slopes, self.scales)
        if solution.status == "certified":
            pulls, touched = self.evaluator.pulls(solution)
            forces = pulls * self.weights * slopes
        else:
            forces, touched = np.full(slopes.size, objective_slope), np.ones(slopes.size, bool)
        # Constraints pass forces to each other, so each is sized for more than its own. But one
        # that is sized for a far stronger neighbour makes any point along it look stationary.
        faint = FAINT * self.options.epsilon
        resisted = np.minimum(forces.max(), SURPLUS * np.maximum(forces, LEAST_FORCE * faint))
        needed = np.maximum(np.maximum(resisted, faint) / slopes, self.too_light)
        lighter = np.minimum(self.weights, MARGIN * needed)
        if solution.status == "certified" and strict:
            # A constraint that holds at all the certificate's points has no part in it.
            weights = np.where(touched, self.weights, lighter)
            self.certified = replace(solution, penalty_weights=weights)
        heavy = (self.weights > SURPLUS * needed)[touched].any()
        cramped = solution.status != "certified" and self.delta < self.asked_delta
        if (heavy or cramped) and self.trims < MOST_TRIMS:
            self.weights, self.trims = lighter, self.trims + 1
            self.delta = self.asked_delta if cramped else self.delta
            if self.trust_radius < math.inf:  # A penalty that ran away before would do so again.
                self.trust_radius = max(
                    self.size / SECANT_DIVISOR, SMALLEST_TRUST_RADIUS * self.delta
                )
            return None
        return solution.status if strict else None

    def _checked(self, solution: Solution) -> Solution:
        """The round's certificate, checked again as one of the constrained program."""
        options, began = self.options, time.perf_counter()
        verdict = check_certificate(
            self.program,
            *(solution.x, solution.points, solution.weights, self.asked_delta, options.epsilon),
            solution.penalty_weights,
            options.feasibility,
            threads=options.threads,
            interrupt=self.ledger.monitor.interrupt,
        )
        sample = self.evaluator.sample(solution.x)
        message = (
            f"Proven: the constraints hold within {options.feasibility:g}, and the penalised "
            f"function is ({self.asked_delta:g}, {options.epsilon:g})-stationary."
        )
        checked = replace(
            solution,
            fun=sample.objective,
            status="certified" if verdict.valid else self.ledger.ending() or "stalled",
            message=message if verdict.valid else f"The certificate failed: {verdict.reason}",
            delta=self.asked_delta,
            gradient_norm=verdict.gradient_norm,
            violation=sample.violation,
        )
        return self.ledger.close(checked, time.perf_counter() - began)

    def _uncertified(self, last: Solution, best: PenaltySample, status: Status) -> Solution:
        if best.violation > self.options.feasibility:
            status = "infeasible" if status in ("stalled", "unbounded") else status
            message = (
                f"No feasible point was found: {self.evaluator.worst(best)}. {_ADVICE[status]}"
            )
        else:
            status = "stalled" if status == "infeasible" else status
            message = f"The point is feasible, but has no certificate. {_ADVICE[status]}"
        solution = replace(
            last,
            x=best.x,
            fun=best.objective,
            status=status,
            message=message,
            delta=self.asked_delta,
            epsilon=self.options.epsilon,
            gradient_norm=math.inf,
            points=np.zeros((0, best.x.size)),
            weights=np.zeros(0),
            violation=best.violation,
        )
        return self.ledger.close(solution)


_ADVICE = {
    "budget": "The budget ran out: raise it, or go on from this point.",
    "interrupted": "The solve was interrupted: go on from this point.",
    "infeasible": "Check that the constraints can hold together, or try other starts.",
    "stalled": "The solver stalled: try a larger delta, epsilon or feasibility.",
    "unbounded": "The objective seems to fall without bound: add a box or a constraint.",
}
