"""One run of Newton's method: its budget, its reports, and the checks of its answer."""

import contextlib
import math
import time
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from nacc.certify.form import MalformedError
from nacc.certify.multipliers.check import Findings, examine, least_violation
from nacc.certify.refusal import UndecidedError
from nacc.claims import Evidence, infeasibility
from nacc.files.results import Record
from nacc.ir.node import Array
from nacc.program.program import Program
from nacc.rigorous.environment import proof_environment
from nacc.solvers.contract import Monitor, Options, Progress, Solution, Status
from nacc.solvers.newton.exact import loose_slacks, snapped
from nacc.solvers.newton.model import Model
from nacc.solvers.newton.path import Path
from nacc.solvers.newton.signs import Signs
from nacc.solvers.proven import NEAR, described, element_name, goal_of, is_near, shadow_prices

_MOST_STEPS, _MOST_CHECKS, _SNAPPED_CHECKS = 1000, 5, 2
# A run ends after this many steps that do not halve the error: convex, and not.
_CONVEX_PATIENCE, _PATIENCE = 40, 120
# The first check comes at this share of the gap allowed. Without convexity it comes at this share
# of |f|. Either way, it comes by this share of the objective's natural size.
_GAP_SHARE, _LOCAL_ERROR, _FINEST = 0.4, 1e-14, 1e-24
_NEAR_ZERO, _MOST_BALANCINGS, _TIGHTENING, _HOPELESS = 1e-12, 6, 30, 100
# In natural sizes: a value that is on its way to -inf, and a move that may have found a plateau.
_ENDLESS, _FAR = 1e13, 30
_SECONDS_BETWEEN_REPORTS, _MARGIN = 0.2, 1e-6
_ENDINGS: dict[Status, str] = {
    "interrupted": "The solve was interrupted.",
    "budget": "The budget ran out.",
    "stalled": "Newton's method stalled. Try the method auto.",
    "unbounded": "The objective seems to fall without bound: add a box or a constraint.",
    "infeasible": "No feasible point was found, though none is proven not to exist.",
}


class Sample(NamedTuple):
    x: Array
    fun: float
    violation: float


class Newton:
    """`work` estimates the operations of one factor, before any is made."""

    def __init__(self, program: Program, signs: Signs, start: Array) -> None:
        self.program, self.signs, self.start = program, signs, start
        with proof_environment():
            self.path = Path(Model(signs), start)
        self.work = self.path.equations.work
        self.is_doubtful = self.is_infeasible = self._is_called_off = self._is_done = False
        self._is_restored = False

    def run(self, program: Program, options: Options, monitor: Monitor) -> Solution:
        """Afterwards, `is_doubtful` says that the answer may be a saddle or a plateau."""
        self._options, self._monitor, self._goal = options, monitor, goal_of(options)
        self._began, self._reported, self._checking_seconds = time.perf_counter(), 0.0, 0.0
        self._history: list[tuple[float, float, float]] = []
        self._steps = self._calls = 0
        self._checked: Solution | None = None
        with proof_environment():
            self._best = self._sample(self.start)
            status = self._attempt(options.warm)
            # The start may have been far smaller than the answer, or too far from the path.
            may_retry = self.signs.is_convex and (options.warm or program.constraints)
            if status == "stalled" and may_retry and not self._has_converged:
                self.path = Path(Model(self.signs), self.start, grows=not options.warm)
                status = self._attempt(None)
            if status == "stalled" and not self._best.violation <= options.feasibility:
                status = "infeasible"
                with contextlib.suppress(ArithmeticError, np.linalg.LinAlgError):
                    status = self._restore()
            if status == "stalled" and self._is_restored:
                self.path = Path(Model(self.signs), self._best.x)
                status = self._attempt(None)
        solution = self._checked
        # A convex problem that has converged, though no bound over an open box could be proven.
        if status == "stalled" and solution and solution.status == "certified":
            status = "certified" if solution.lower_bound is None else status
        if not solution or (status != "certified" and not self._is_kept(solution)):
            solution = self._solution(self._best, Findings(self._best.violation), None)
        self._history.append((self._calls, self._seconds, solution.fun))
        solution = replace(
            solution,
            status=status,
            nfev=min(self._calls, options.max_calls or self._calls),
            nit=self._steps,
            seconds=self._seconds,
            history=np.array(self._history),
            checking_seconds=self._checking_seconds,
        )
        return (
            solution
            if self.is_infeasible
            else described(program, solution, options, _ENDINGS.get(status, ""))
        )

    def _attempt(self, warm: Record | None) -> Status:
        status: Status = "stalled"
        with contextlib.suppress(ArithmeticError, np.linalg.LinAlgError):  # Numbers out of range.
            status = self._follow(self.path) if self.path.begin(warm) else "stalled"
        self._calls += self.path.calls
        return status

    @property
    def _has_converged(self) -> bool:
        checked = self._checked
        if not checked or checked.lower_bound is None:
            return bool(checked and checked.status == "certified")
        return is_near(checked.fun, checked.lower_bound, self.path.scale)

    def _is_kept(self, checked: Solution) -> bool:
        """A checked point stands, with its bounds, unless another is clearly better."""
        rank, best = (
            self._rank(Sample(checked.x, checked.fun, checked.violation)),
            self._rank(self._best),
        )
        return self.is_infeasible or (
            rank[0] <= best[0] and rank[1] <= best[1] + 1e-6 * abs(best[1])
        )

    @property
    def _seconds(self) -> float:
        return time.perf_counter() - self._began

    def _sample(self, x: Array) -> Sample:
        return Sample(x, *self.path.model.outcome(x))

    def _rank(self, sample: Sample) -> tuple[float, float]:
        return max(sample.violation, self._options.feasibility), sample.fun

    def _follow(self, path: Path) -> Status:
        checks, balancings, share, least, waited = 0, 0, 1.0, math.inf, 0
        patience, reach = (_CONVEX_PATIENCE, 2) if path.is_convex else (_PATIENCE, 1e4)
        while not (status := self._ending(path)):
            has_moved = path.step()
            sample = self._note(path)
            if sample.fun < -_ENDLESS * (path.scale + abs(self._history[0][2])):
                return "unbounded" if sample.violation <= self._options.feasibility else "stalled"
            least, waited = (path.error, 0) if path.error < least / 2 else (least, waited + 1)
            is_stuck = not has_moved or waited > patience or self._steps >= _MOST_STEPS
            accuracy = self._accuracy(path, sample)
            path.floor = share * accuracy / 4
            is_due = path.error <= share * accuracy or (
                path.error <= reach * accuracy and waited > 2
            )
            # Curvature closes a bound by itself, so with any a check is tried first.
            is_soft = (
                is_due
                and path.is_convex
                and (checks > 0 or len(path.model.curvatures) == len(path.model.norms))
            )
            is_soft = is_soft and balancings < _MOST_BALANCINGS and not path.is_balanced
            path.is_soft |= is_soft and balancings > 0
            balancings, is_due = balancings + is_soft, is_due and not is_soft
            if is_due or (is_stuck and path.error <= NEAR * abs(sample.fun) + 1e3 * accuracy):
                checks += 1
                findings = self._check(path, sample, snaps=checks <= _SNAPPED_CHECKS)
                if self._is_done:
                    return "certified"
                path.is_soft = False
                # Where no bound was closed, a step to the centre helps, and not a finer one.
                if findings.lower_bound > -math.inf or not findings.is_convex or checks > 2:
                    share /= _TIGHTENING
                    path.floor /= _TIGHTENING
                is_stuck |= (
                    not findings.is_convex
                    and findings.gradient_norm > _HOPELESS * self._goal.epsilon
                    and checks > 1
                )
            if is_stuck or checks == _MOST_CHECKS:
                return "stalled"
        return status

    def _accuracy(self, path: Path, sample: Sample) -> float:
        """The error at which a check should succeed."""
        goal, size = self._goal, abs(sample.fun)
        wanted = _GAP_SHARE * min(goal.allowed_gap(size), NEAR * size)
        if not path.is_convex:
            wanted = _LOCAL_ERROR * size
        elif size <= 10 * path.error:  # The minimum may be 0, which no share of it can reach.
            wanted = max(wanted, _NEAR_ZERO * min(1.0, path.scale))
        if goal.asks_stationarity:
            wanted = min(wanted, _GAP_SHARE * goal.delta * goal.epsilon)
        return wanted + _FINEST * path.scale + path.noise

    def _ending(self, path: Path) -> Status | None:
        options = self._options
        if self._monitor.interrupt[0] or self._is_called_off:
            return "interrupted"
        is_spent = self._calls + path.calls >= (options.max_calls or math.inf)
        return "budget" if is_spent or self._seconds >= (options.time_limit or math.inf) else None

    def _note(self, path: Path) -> Sample:
        sample = self._sample(path.model.variables(path.point.unknowns))
        if math.isfinite(sample.fun) and not self._rank(self._best) <= self._rank(sample):
            self._best = sample
        self._steps += 1
        calls, monitor, best = self._calls + path.calls, self._monitor, self._best
        self._history.append((calls, self._seconds, best.fun))
        is_due = monitor.progress and self._seconds >= self._reported + _SECONDS_BETWEEN_REPORTS
        if monitor.callback or is_due:
            progress = Progress(
                best.x.copy(), best.fun, math.inf, calls, self._steps, self._seconds
            )
            if monitor.progress and is_due:
                self._reported = self._seconds
                monitor.progress(progress)
            self._is_called_off = bool(monitor.callback and monitor.callback(progress))
        return sample

    def _check(self, path: Path, sample: Sample, *, snaps: bool) -> Findings:
        before, goal, evidence = (
            self._seconds,
            self._goal,
            path.evidence(loose_slacks(path) if snaps and not path.is_convex else None),
        )
        if snaps and not np.array_equal(x := snapped(path), sample.x):
            exact = self._sample(x)
            if (
                abs(exact.fun - sample.fun) <= 2 * path.error + 1e-13 * abs(sample.fun)
                and exact.violation <= goal.feasibility / 2
            ):
                sample, evidence = (
                    exact,
                    evidence._replace(anchor=sample.x if path.is_convex else None),
                )
        try:
            findings = examine(self.signs.tape, sample.x, evidence, goal.delta, goal.epsilon)
        except UndecidedError, MalformedError:
            return Findings(math.inf)
        finally:
            self._checking_seconds += self._seconds - before
        findings, tape = _with_margin(findings, sample.fun), self.signs.tape
        least = float(tape.ranges.lower[tape.objective])
        # The range of f holds too, but it is worth stating only where it is near.
        if least > findings.lower_bound and is_near(sample.fun, least, path.scale):
            findings = findings._replace(lower_bound=least)
        solution = self._solution(sample, findings, evidence)
        is_met = goal.is_met(
            solution.fun, solution.lower_bound, findings.gradient_norm, findings.violation
        )
        # Later steps may close the gap, or prove one where there is none yet.
        is_final = not findings.is_convex or is_near(sample.fun, findings.lower_bound, path.scale)
        kept = self._checked
        if (
            (is_met and is_final)
            or not kept
            or _worth(solution, is_met) >= _worth(kept, kept.status == "certified")
        ):
            self._checked = replace(solution, status="certified" if is_met else "stalled")
        moves = (
            np.abs(sample.x - self.start)[path.model.free]
            / path.equations.sizes[: len(path.model.free)]
        )
        self.is_doubtful = not findings.is_convex and (
            path.equations.is_shifted or bool(moves.max(initial=0) > _FAR)
        )
        self._is_done = is_met and is_final
        return findings

    def _solution(self, sample: Sample, findings: Findings, evidence: Evidence | None) -> Solution:
        has_bound = findings.lower_bound > -math.inf
        has_local = findings.local_bound > -math.inf
        return Solution(
            x=sample.x,
            fun=sample.fun,
            status="stalled",
            message="",
            delta=self._goal.delta,
            epsilon=self._goal.epsilon,
            gradient_norm=findings.gradient_norm,
            points=np.zeros((0, len(sample.x))),
            weights=np.zeros(0),
            nfev=0,
            nit=0,
            seconds=0.0,
            history=np.zeros((0, 3)),
            violation=sample.violation,
            penalty_weights=np.abs(evidence.multipliers)
            if evidence and self.program.constraints
            else None,
            lower_bound=min(findings.lower_bound, sample.fun) if has_bound else None,
            local_bound=min(findings.local_bound, sample.fun) if has_local else None,
            local_radius=findings.local_radius if has_local else None,
            multipliers=shadow_prices(self.program, evidence),
            evidence=evidence,
            nonconvex=findings.concave,
        )

    def _restore(self) -> Status:
        """Minimises the violations alone, whose multipliers may prove that none can vanish."""
        signs = Signs(self.signs.tape, 0.0)
        path = Path(Model(signs), self.start)
        if not (path.equations.work < math.inf and path.begin(None)):
            return "infeasible"
        for _ in range(_PATIENCE):
            if (status := self._ending(path)) or not path.step():
                break
            sample = self._note(path)
            if sample.violation <= self._options.feasibility:
                status, self._is_restored = "stalled", True
                break
            if path.error < 1e-6 * (path.model.costs @ path.slacks.values) and not signs.is_convex:
                break
            if path.error < 1e-3 * (path.model.costs @ path.slacks.values) and signs.is_convex:
                evidence = path.evidence()._replace(anchor=sample.x)
                try:
                    least = least_violation(signs.tape, sample.x, evidence)
                except UndecidedError, MalformedError:
                    break
                if least > self._options.feasibility:
                    self.is_infeasible = True
                    blamed = element_name(self.program, int(np.abs(evidence.multipliers).argmax()))
                    solution = self._solution(self._best, Findings(self._best.violation), None)
                    message = f"Proven: {infeasibility(least)}. The proof rests most on {blamed}."
                    self._checked = replace(solution, evidence=evidence, message=message)
                    break
        self._calls += path.calls
        return status or "infeasible"


def _with_margin(findings: Findings, fun: float) -> Findings:
    """Slightly weaker claims, which a machine that sums in another order will prove too."""

    def lowered(bound: float) -> float:
        return bound - _MARGIN * max(fun - bound, 0.0) - 2 * math.ulp(bound)

    return findings._replace(
        lower_bound=lowered(findings.lower_bound),
        local_bound=lowered(findings.local_bound),
        local_radius=findings.local_radius * (1 - _MARGIN),
    )


def _worth(solution: Solution, is_met: bool) -> tuple[bool, float, bool, float]:
    gap = solution.gap
    return gap is not None, -(gap or 0.0), is_met, -solution.gradient_norm
