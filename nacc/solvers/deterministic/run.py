"""One solve in progress: its budgets, its reports to the caller, and its best point and proof."""

import contextlib
import math
import time
from collections.abc import Callable, Iterator
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from nacc.backend.jit import Record
from nacc.ir.node import Array
from nacc.solvers.contract import Monitor, Options, Progress, Solution, Status
from nacc.solvers.deterministic.loops.problem import (
    DIVERGED,
    HUGE,
    PAUSED,
    LoopProblem,
    evaluate_once,
    new_tally,
)
from nacc.solvers.deterministic.objective import CheckedNorm, Objective

_SECONDS_BETWEEN_PAUSES = 0.05
_SECONDS_BETWEEN_REPORTS = 0.2
# The search for a certificate has long stretches with no iteration, which a callback may still end.
_LONGEST_SILENCE = 0.5
# With no budget given, a solve ends after this many operations, or these bounds on its calls.
_DEFAULT_WORK, _DEFAULT_CALLS = 1e13, (20_000, 20_000_000)
# Calls between pauses grow with their count, which gives the history an even spread of rows.
_STRIDE_GROWTH, _FIRST_STRIDE, _ROWS_A_DOUBLING = 8, 32, 4
_NO_LIMIT = 1 << 62
# The points of one certificate may hold this many numbers.
POINT_NUMBERS = 1 << 25


class Stop(Exception):
    """Ends a solve that has no certificate."""

    def __init__(self, status: Status, message: str) -> None:
        self.status, self.message = status, message


class _ShareSpent(Exception):
    """The part of the budget that was set aside for a phase is used up."""


class Certified(NamedTuple):
    x: Array
    fun: float
    points: Array
    weights: Array
    norm: float


class Run:
    """`estimate` is the state of the loop whose `norm` is reported as progress.

    `is_descending` stays set if the budget ends a descent that was still lowering f.
    """

    def __init__(
        self, objective: Objective, start: Array, options: Options, monitor: Monitor, began: float
    ) -> None:
        self.objective, self.start, self.monitor = objective, np.array(start), monitor
        self.delta, self.epsilon = objective.delta, options.epsilon
        self.tally = new_tally()
        self.tally.exact_address, self.tally.exact_context, _ = objective.exact
        self.tally.boxed = np.isfinite([objective.lower, objective.upper]).any()
        self.tally.best_value = math.inf
        box = np.array([objective.lower, objective.upper])
        self.problem = LoopProblem(self.tally, box[0], box[1], start.copy())
        default_calls = int(np.clip(_DEFAULT_WORK / objective.work, *_DEFAULT_CALLS))
        self.max_calls = min(options.max_calls or default_calls, _NO_LIMIT)
        self.time_limit = math.inf if options.time_limit is None else options.time_limit
        self.has_budget = bool(options.max_calls) or self.time_limit < math.inf
        self._share, self.is_descending = 1.0, False
        self.estimate: Record = None
        self.certificate: Certified | None = None
        self._began, self._reported, self._checking_seconds = began, 0.0, 0.0
        self._called_back = math.inf
        self._history: list[tuple[int, float, float]] = []
        self._generator = np.random.default_rng(0)

    @property
    def best(self) -> Array:
        return self.problem.best

    @property
    def best_value(self) -> float:
        return float(self.tally.best_value)

    @property
    def calls(self) -> int:
        return int(self.tally.calls)

    @property
    def seconds(self) -> float:
        return time.perf_counter() - self._began

    @cached_property
    def _width(self) -> Array:
        assert self.objective.smooth
        self.tally.smooth_address, self.tally.smooth_context, width = self.objective.smooth()
        return width

    def set_width(self, width: float) -> None:
        self._width[0] = width

    def clipped(self, point: Array) -> Array:
        return np.minimum(np.maximum(point, self.problem.lower), self.problem.upper)

    def jittered(self, point: Array, size: float | Array) -> Array:
        """A point of the box within `size` in each coordinate. The noise is the same every run."""
        jitter = size * self._generator.uniform(-1, 1, point.size)
        inside = self.clipped(point + jitter) == point + jitter
        return self.clipped(np.where(inside, point + jitter, point - jitter))

    def begin(self) -> bool:
        """Whether the value is finite at the start. The gradient need not be."""
        with contextlib.suppress(Stop):
            self.evaluate(self.start)
        return self.best_value < math.inf

    def finish(self, method: Callable[[Run], None]) -> Solution:
        self._called_back = self.seconds
        try:
            with np.errstate(all="ignore"):
                method(self)
        except Stop as stop:
            return self._solution(stop.status, stop.message)
        if self.is_descending:
            # On a gentle slope every point is stationary, however far it is from a minimum.
            return self._solution("budget", "The budget ran out while f was still falling.")
        if not self.objective.check:
            message = "Stationary by its own gradients; a black-box function cannot be certified."
            return self._solution("finished", message)
        message = f"Proven ({self.delta:g}, {self.epsilon:g})-stationary."
        return self._solution("certified", message)

    @contextlib.contextmanager
    def within(self, share: float) -> Iterator[None]:
        """Abandons the block once this share of the calls or of the time is spent."""
        self._share = share
        try:
            with contextlib.suppress(_ShareSpent):
                yield
        finally:
            self._share = 1.0

    def value(self, point: Array, *, smooth: bool = False) -> float:
        return self.evaluate(point, smooth=smooth)[0]

    def evaluate(self, point: Array, *, smooth: bool = False) -> tuple[float, Array]:
        if self.calls:  # Without the first value there would be no result.
            self._enforce_limits()
        gradient = np.zeros(point.size)
        value = evaluate_once(self.problem, int(smooth), point, gradient)
        self._after_calls()
        if value < -HUGE:
            raise diverged()
        return value, gradient

    def drive(self, loop: Callable[..., int], *state: Any) -> int:
        """Runs a compiled loop to its end, pausing often enough to answer the caller."""
        stride, callback = 1, self.monitor.callback
        while True:
            self._enforce_limits()
            iterations, before = int(self.tally.iterations), self.seconds
            self.tally.call_limit = min(
                self.calls + stride, math.ceil(self._share * self.max_calls)
            )
            self.tally.iteration_limit = iterations + 1 if callback else _NO_LIMIT
            outcome = loop(self.problem, *state)
            self._after_calls()
            if self.tally.iterations > iterations:
                self._call_back()
            if outcome == DIVERGED:
                raise diverged()
            if outcome != PAUSED:
                return outcome
            if not self.objective.after_call:
                fitting = stride * _SECONDS_BETWEEN_PAUSES / max(self.seconds - before, 1e-6)
                stride = max(
                    1,
                    min(
                        int(fitting),
                        _STRIDE_GROWTH * stride,
                        _FIRST_STRIDE + self.calls // _ROWS_A_DOUBLING,
                    ),
                )

    def prove(self, x: Array, fun: float, points: Array, weights: Array) -> CheckedNorm:
        """Checks a certificate and keeps it if it is the best. A black box is taken at its word."""
        before = self.seconds
        check = self.objective.check
        proof = check(x, points, weights) if check else CheckedNorm(float(self.estimate.norm))
        self._checking_seconds += self.seconds - before
        kept = self.certificate
        if proof.norm < math.inf and (not kept or fun < kept.fun or proof.norm < kept.norm):
            self.certificate = Certified(x.copy(), fun, points, weights, proof.norm)
        return proof

    def _solution(self, status: Status, message: str) -> Solution:
        certificate = self.certificate
        if not certificate or (
            certificate.norm > self.epsilon and not np.array_equal(certificate.x, self.best)
        ):
            nothing = np.zeros((0, self.start.size))
            certificate = Certified(self.best, self.best_value, nothing, np.zeros(0), math.inf)
        return Solution(
            x=certificate.x,
            fun=certificate.fun,
            status=status,
            message=message,
            delta=self.delta,
            epsilon=self.epsilon,
            gradient_norm=certificate.norm if self.objective.check else math.inf,
            points=certificate.points,
            weights=certificate.weights,
            nfev=self.calls,
            nit=int(self.tally.iterations),
            seconds=self.seconds,
            history=np.array([*self._history, (self.calls, self.seconds, certificate.fun)]),
            checking_seconds=self._checking_seconds,
        )

    def _call_back(self) -> None:
        if self.monitor.callback and self.monitor.callback(self._progress()):
            raise Stop("interrupted", "The callback ended the solve.")
        self._called_back = self.seconds

    def _enforce_limits(self) -> None:
        if self.monitor.interrupt[0]:
            raise Stop("interrupted", "The solve was interrupted.")
        if self.seconds > self._called_back + _LONGEST_SILENCE:
            self._call_back()
        if self.calls >= self.max_calls:
            raise Stop("budget", f"All {self.max_calls:,} calls were used.")
        if self.seconds >= self.time_limit:
            raise Stop("budget", f"The time limit of {self.time_limit:g} s was reached.")
        if (
            self.calls >= self._share * self.max_calls
            or self.seconds > self._share * self.time_limit
        ):
            raise _ShareSpent

    def _after_calls(self) -> None:
        if self.objective.after_call:
            self.objective.after_call()
        if not self._history or self.best_value < self._history[-1][2]:
            self._history.append((self.calls, self.seconds, self.best_value))
        if self.monitor.progress and self.seconds >= self._reported + _SECONDS_BETWEEN_REPORTS:
            self._reported = self.seconds
            self.monitor.progress(self._progress())

    def _progress(self) -> Progress:
        iterations = int(self.tally.iterations)
        return Progress(
            self.best.copy(),
            self.best_value,
            math.inf if self.estimate is None else float(self.estimate.norm),
            self.calls,
            iterations,
            self.seconds,
        )


def length(vector: Array) -> float:
    """Unlike BLAS, this sums in the same order at any thread count."""
    return math.sqrt(np.square(vector).sum())


def diverged() -> Stop:
    return Stop(
        "unbounded",
        "The function keeps falling until x or its value overflows: it seems to have no minimum. "
        "Check its signs, or give the variables a box.",
    )
