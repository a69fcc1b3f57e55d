"""Checks a path's points, and keeps the one of which most is proven."""

import math
import time
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from nacc.certify.form import MalformedError
from nacc.certify.multipliers.check import Findings, examine, least_violation
from nacc.certify.refusal import UndecidedError
from nacc.claims import Evidence, Goal, infeasibility
from nacc.ir.node import Array
from nacc.program.program import Program
from nacc.solvers.contract import Solution
from nacc.solvers.newton.exact import loose_slacks, snapped
from nacc.solvers.newton.path import Path
from nacc.solvers.proven import MARGIN, element_name, is_near, shadow_prices, with_margin
from nacc.tape.table import Tape

# The share of f that rounding may move it by.
_ROUNDING = 1e-13


class Sample(NamedTuple):
    x: Array
    fun: float
    violation: float


class Checks:
    """`kept` is the best solution checked. `is_done` says that later steps could add nothing."""

    def __init__(self, program: Program, tape: Tape, goal: Goal) -> None:
        self.program, self.tape, self.goal = program, tape, goal
        self.kept: Solution | None = None
        self.seconds, self.is_done = 0.0, False

    def check(self, path: Path, sample: Sample, *, snaps: bool) -> Findings:
        began, goal = time.perf_counter(), self.goal
        evidence = path.evidence(loose_slacks(path) if snaps and not path.is_convex else None)
        if snaps and (exact := self._snapped(path, sample)):
            sample, evidence = exact, evidence._replace(anchor=sample.x if path.is_convex else None)
        try:
            findings = examine(self.tape, sample.x, evidence, goal.delta, goal.epsilon)
        except UndecidedError, MalformedError:
            return Findings(math.inf)
        finally:
            self.seconds += time.perf_counter() - began
        findings = _weakened(findings, sample.fun)
        # The range of f holds too, but it is worth stating only where it is near.
        least = self.tape.least_value
        if least > findings.lower_bound and is_near(sample.fun, least, path.scale):
            findings = findings._replace(lower_bound=least)
        new = self.solution(sample, findings, evidence)
        is_met = goal.is_met(new.fun, new.lower_bound, findings.gradient_norm, findings.violation)
        new = replace(new, status="certified" if is_met else "stalled")
        # Later steps may close the gap, or prove one where there is none yet.
        is_final = not findings.is_convex or is_near(sample.fun, findings.lower_bound, path.scale)
        self.is_done = is_met and is_final
        if self.is_done or not self.kept or _worth(new) >= _worth(self.kept):
            self.kept = new
        return findings

    def _snapped(self, path: Path, sample: Sample) -> Sample | None:
        """The point on its bounds and kinks, if that is another and is as good."""
        if np.array_equal(x := snapped(path), sample.x):
            return None
        exact = Sample(x, *path.model.outcome(x))
        is_level = abs(exact.fun - sample.fun) <= 2 * path.error + _ROUNDING * abs(sample.fun)
        return exact if is_level and exact.violation <= self.goal.feasibility / 2 else None

    def refute(self, path: Path, sample: Sample, best: Sample) -> bool:
        """Whether a path that minimises the violations proves that they cannot all vanish."""
        evidence = path.evidence()._replace(anchor=sample.x)
        least = least_violation(self.tape, sample.x, evidence)
        if not least > self.goal.feasibility:
            return False
        blamed = element_name(self.program, int(np.abs(evidence.multipliers).argmax()))
        message = f"Proven: {infeasibility(least)}. The proof rests most on {blamed}."
        self.kept = replace(self.solution(best), evidence=evidence, message=message)
        return True

    def solution(
        self, sample: Sample, findings: Findings | None = None, evidence: Evidence | None = None
    ) -> Solution:
        findings = findings or Findings(sample.violation)
        has_bound = findings.lower_bound > -math.inf
        has_local = findings.local_bound > -math.inf
        weights = np.abs(evidence.multipliers) if evidence and self.program.constraints else None
        return Solution(
            x=sample.x,
            fun=sample.fun,
            status="stalled",
            message="",
            delta=self.goal.delta,
            epsilon=self.goal.epsilon,
            gradient_norm=findings.gradient_norm,
            points=np.zeros((0, len(sample.x))),
            weights=np.zeros(0),
            nfev=0,
            nit=0,
            seconds=0.0,
            history=np.zeros((0, 3)),
            violation=sample.violation,
            penalty_weights=weights,
            lower_bound=min(findings.lower_bound, sample.fun) if has_bound else None,
            local_bound=min(findings.local_bound, sample.fun) if has_local else None,
            local_radius=findings.local_radius if has_local else None,
            multipliers=shadow_prices(self.program, evidence),
            evidence=evidence,
            nonconvex=findings.concave,
        )


def _weakened(findings: Findings, fun: float) -> Findings:
    return findings._replace(
        lower_bound=with_margin(findings.lower_bound, fun),
        local_bound=with_margin(findings.local_bound, fun),
        local_radius=findings.local_radius * (1 - MARGIN),
    )


def _worth(solution: Solution) -> tuple[bool, float, bool, float]:
    gap = solution.gap
    return gap is not None, -(gap or 0.0), solution.status == "certified", -solution.gradient_norm
