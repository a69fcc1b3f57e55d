"""One run of Newton's method: its attempts, its budget, its reports, and when it checks."""

import contextlib
import math
import time
from dataclasses import replace

import numpy as np

from nacc.certify.form import MalformedError
from nacc.certify.multipliers.check import Findings
from nacc.certify.refusal import UndecidedError
from nacc.claims import Goal
from nacc.files.results import Record
from nacc.ir.node import Array
from nacc.program.program import Program
from nacc.rigorous.environment import proof_environment
from nacc.solvers.contract import Monitor, Options, Progress, Solution, Status
from nacc.solvers.newton.checks import Checks, Sample
from nacc.solvers.newton.model import Model
from nacc.solvers.newton.path import Path
from nacc.solvers.newton.signs import Signs
from nacc.solvers.proven import ENDINGS, NEAR, described, goal_of, is_near

# For a run: its steps. For a path: its checks, those that try exact values, and balancing steps.
_MOST_STEPS, _MOST_CHECKS, _SNAPPED_CHECKS, _MOST_BALANCINGS = 1000, 5, 2, 6
# A path ends after this many steps that do not halve the error: convex, and not.
_CONVEX_PATIENCE, _PATIENCE = 40, 120
# One that is not convex goes on if those steps lowered f by this share.
_PROGRESS = 0.05
# An error that has stopped falling is checked within this many times its aim: convex, and not.
_CONVEX_REACH, _REACH = 2, 1e4
# The first check comes at this share of the gap allowed. Without convexity it comes at this share
# of |f|. Either way, it comes by this share of the objective's natural size.
_GAP_SHARE, _LOCAL_ERROR, _FINEST = 0.4, 1e-14, 1e-24
# The share of that size at which a minimum of 0 is checked.
_NEAR_ZERO = 1e-12
# A failed check divides the aim by this. A gradient this many times too long ends the path.
_TIGHTENING, _HOPELESS = 30, 100
# The error at which the least violation is known, as a share of it: convex, and not.
_CONVEX_SETTLED, _SETTLED = 1e-3, 1e-6
# In natural sizes: a value that is on its way to -inf, and a move that may have found a plateau.
_ENDLESS, _FAR = 1e13, 30
_SECONDS_BETWEEN_REPORTS = 0.2
_OUT_OF_RANGE = ArithmeticError, np.linalg.LinAlgError
_ENDINGS: dict[Status, str] = {
    **ENDINGS,
    "stalled": "Newton's method stalled. Try the method auto.",
    "unbounded": "The objective seems to fall without bound: add a box or a constraint.",
    "infeasible": "No feasible point was found, though none is proven not to exist.",
}


class Newton:
    """`work` estimates the operations of one factor, before any is made."""

    def __init__(self, program: Program, signs: Signs, start: Array) -> None:
        self.program, self.signs, self.start = program, signs, start
        with proof_environment():
            self.path = Path(Model(signs), start)
        self.work = self.path.equations.work
        self.is_doubtful = self.is_infeasible = self._is_called_off = False

    def run(self, program: Program, options: Options, monitor: Monitor) -> Solution:
        """Afterwards, `is_doubtful` says that the answer may be a saddle or a plateau."""
        self._options, self._monitor = options, monitor
        self._checks = Checks(self.program, self.signs.tape, goal_of(options))
        self._began, self._reported = time.perf_counter(), 0.0
        self._history: list[tuple[float, float, float]] = []
        self._steps = self._calls = 0
        with proof_environment():
            self._best = self._sample(self.start)
            status = self._attempts()
            solution = self._checks.kept
            # A convex problem has converged, though no bound over an open box could be proven.
            if status == "stalled" and solution and solution.lower_bound is None:
                status = solution.status
            if not solution or (status != "certified" and not self._stands(solution)):
                solution = self._checks.solution(self._sample(self._best.x))
        self._history.append((self._calls, self._seconds, solution.fun))
        solution = replace(
            solution,
            status=status,
            nfev=min(self._calls, options.max_calls or self._calls),
            nit=self._steps,
            seconds=self._seconds,
            history=np.array(self._history),
            checking_seconds=self._checks.seconds,
        )
        if self.is_infeasible:
            return solution
        return described(program, solution, options, _ENDINGS.get(status, ""))

    def _attempts(self) -> Status:
        warm = self._options.warm
        status = self._attempt(warm)
        # The start may have been far smaller than the answer, or too far from the path.
        # Smoothed norms are slower than cones, but keep to the path where rounding defeats those.
        may_retry = self.signs.is_convex and (
            warm or self.program.constraints or self.path.model.cones
        )
        if status == "stalled" and may_retry and not self._has_converged:
            model = Model(self.signs, allows_cones=False)
            self.path = Path(model, self.start, grows=bool(self.program.constraints) and not warm)
            status = self._attempt(None)
        if status != "stalled" or self._best.violation <= self._options.feasibility:
            return status
        status = "infeasible"
        with contextlib.suppress(*_OUT_OF_RANGE, UndecidedError, MalformedError):
            status = self._restore()
        if status != "stalled":
            return status
        self.path = Path(Model(self.signs), self._best.x)
        return self._attempt(None)

    def _attempt(self, warm: Record | None) -> Status:
        status: Status = "stalled"
        with contextlib.suppress(*_OUT_OF_RANGE):
            status = self._follow(self.path) if self.path.begin(warm) else "stalled"
        self._calls += self.path.calls
        return status

    def _follow(self, path: Path) -> Status:
        schedule = _Schedule(path, self._checks.goal)
        while not (status := self._ending(path)):
            has_moved = path.step()
            sample = self._note(path)
            if sample.fun < -_ENDLESS * (path.scale + abs(self._history[0][2])):
                return "unbounded" if sample.violation <= self._options.feasibility else "stalled"
            schedule.is_over = not has_moved or self._steps >= _MOST_STEPS
            if schedule.is_due(sample.fun):
                snaps = schedule.checks < _SNAPPED_CHECKS
                findings = self._checks.check(path, self._sample(sample.x), snaps=snaps)
                self.is_doubtful = not findings.is_convex and self._may_be_flat(path, sample.x)
                if self._checks.is_done:
                    return "certified"
                schedule.note_failure(findings)
            if schedule.is_over:
                return "stalled"
        return status

    def _restore(self) -> Status:
        """Minimises the violations alone. Gives `stalled` at a feasible point, to go on from."""
        signs = Signs(self.signs.tape, 0.0)
        path = Path(Model(signs), self.start)
        if not (path.equations.work < math.inf and path.begin(None)):
            return "infeasible"
        settled = _CONVEX_SETTLED if signs.is_convex else _SETTLED
        try:
            for _ in range(_PATIENCE):
                if (status := self._ending(path)) or not path.step():
                    return status or "infeasible"
                sample = self._note(path)
                if sample.violation <= self._options.feasibility:
                    return "stalled"
                if path.error < settled * (path.model.costs @ path.slacks.values):
                    best = self._sample(self._best.x)
                    self.is_infeasible = signs.is_convex and self._checks.refute(path, sample, best)
                    if self.is_infeasible or not signs.is_convex:
                        break
            return "infeasible"
        finally:
            self._calls += path.calls

    def _may_be_flat(self, path: Path, x: Array) -> bool:
        free, equations = path.model.free, path.equations
        moves = np.abs(x - self.start)[free] / equations.sizes[: len(free)]
        return equations.is_shifted or (bool(moves.max(initial=0) > _FAR) and equations.is_flat())

    @property
    def _has_converged(self) -> bool:
        kept = self._checks.kept
        if not kept or kept.lower_bound is None:
            return bool(kept and kept.status == "certified")
        return is_near(kept.fun, kept.lower_bound, self.path.scale)

    def _stands(self, checked: Solution) -> bool:
        """A checked point stands, with its bounds, unless another is clearly better."""
        (violation, fun), (least, best) = self._rank(checked), self._rank(self._best)
        return self.is_infeasible or (violation <= least and fun <= best + NEAR * abs(best))

    @property
    def _seconds(self) -> float:
        return time.perf_counter() - self._began

    def _sample(self, x: Array) -> Sample:
        return Sample(x, *self.path.model.outcome(x))

    def _rank(self, sample: Sample | Solution) -> tuple[float, float]:
        return max(sample.violation, self._options.feasibility), sample.fun

    def _ending(self, path: Path) -> Status | None:
        options = self._options
        if self._monitor.interrupt[0] or self._is_called_off:
            return "interrupted"
        is_spent = self._calls + path.calls >= (options.max_calls or math.inf)
        return "budget" if is_spent or self._seconds >= (options.time_limit or math.inf) else None

    def _note(self, path: Path) -> Sample:
        model, monitor = path.model, self._monitor
        x = model.variables(path.point.unknowns)
        # A callback is given f at its x exactly.
        sample = self._sample(x) if monitor.callback else Sample(x, *model.estimate(path.point, x))
        if math.isfinite(sample.fun) and not self._rank(self._best) <= self._rank(sample):
            self._best = sample
        self._steps += 1
        calls, best, seconds = self._calls + path.calls, self._best, self._seconds
        self._history.append((calls, seconds, best.fun))
        is_due = monitor.progress and seconds >= self._reported + _SECONDS_BETWEEN_REPORTS
        if monitor.callback or is_due:
            progress = Progress(best.x.copy(), best.fun, math.inf, calls, self._steps, seconds)
            if monitor.progress and is_due:
                self._reported = seconds
                monitor.progress(progress)
            self._is_called_off = bool(monitor.callback and monitor.callback(progress))
        return sample


class _Schedule:
    """Sets how far a path goes before each check, and says when it is over."""

    def __init__(self, path: Path, goal: Goal) -> None:
        self.path, self.goal = path, goal
        self.checks = self._balancings = self._waited = 0
        self._waiting_from = math.inf
        self._share, self._least_error, self.is_over = 1.0, math.inf, False

    def is_due(self, fun: float) -> bool:
        """Asked once after each step."""
        path, error, aim = self.path, self.path.error, self._aim(abs(fun))
        patience, reach = (
            (_CONVEX_PATIENCE, _CONVEX_REACH) if path.is_convex else (_PATIENCE, _REACH)
        )
        self._waited += 1
        if error < self._least_error / 2:
            self._least_error, self._waited = error, 0
        if self._waited == 1:
            self._waiting_from = fun
        # A long valley lowers f steadily, and leaves the error as it is.
        if (
            self._waited > patience
            and not path.is_convex
            and fun < self._waiting_from - _PROGRESS * abs(fun)
        ):
            self._waited = 0
        self.is_over |= self._waited > patience
        path.floor = self._share * aim / 4
        is_due = error <= self._share * aim or (error <= reach * aim and self._waited > 2)
        if is_due and self._needs_balance():
            path.is_soft |= self._balancings > 0
            self._balancings, is_due = self._balancings + 1, False
        return is_due or (self.is_over and error <= NEAR * abs(fun) + 1e3 * aim)

    def note_failure(self, findings: Findings) -> None:
        path = self.path
        self.checks, path.is_soft = self.checks + 1, False
        # Where no bound was closed, a step to the centre helps, and not a finer one.
        if findings.lower_bound > -math.inf or not findings.is_convex or self.checks > 2:
            self._share /= _TIGHTENING
            path.floor /= _TIGHTENING
        is_far = not findings.is_convex and findings.gradient_norm > _HOPELESS * self.goal.epsilon
        self.is_over |= (is_far and self.checks > 1) or self.checks == _MOST_CHECKS

    def _needs_balance(self) -> bool:
        path, model = self.path, self.path.model
        # Curvature closes a bound by itself, so with any a check is tried first.
        is_curved = len(model.curvatures) > len(model.norms) + len(model.cones)
        if not path.is_convex or (is_curved and not self.checks):
            return False
        return self._balancings < _MOST_BALANCINGS and not path.is_balanced

    def _aim(self, size: float) -> float:
        """The error at which a check should succeed, for an f of this size."""
        goal, path = self.goal, self.path
        wanted = _GAP_SHARE * min(goal.allowed_gap(size), NEAR * size)
        if not path.is_convex:
            wanted = _LOCAL_ERROR * size
        elif size <= 10 * path.error:  # The minimum may be 0, which no share of it can reach.
            wanted = max(wanted, _NEAR_ZERO * min(1.0, path.scale))
        if goal.asks_stationarity:
            wanted = min(wanted, _GAP_SHARE * goal.delta * goal.epsilon)
        return wanted + _FINEST * path.scale + path.noise
