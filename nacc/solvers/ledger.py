"""Lets several runs share one budget and one monitor, and appear to the caller as one solve."""

import math
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import numpy as np

from nacc.ir.node import Array
from nacc.program.program import Program
from nacc.solvers.contract import Monitor, Options, Progress, Solution, Status

Method = Callable[[Program, Options, Monitor], Solution]


class Ledger:
    """The calls, iterations and time spent so far."""

    def __init__(self, options: Options, monitor: Monitor) -> None:
        self.options = options
        self.monitor = monitor
        self.calls = 0
        self.iterations = 0
        self.interrupted = False
        self.history: list[Array] = [np.zeros((0, 3))]
        self._checking_seconds = 0.0
        self._began = time.perf_counter()

    @property
    def seconds(self) -> float:
        return time.perf_counter() - self._began

    @property
    def calls_left(self) -> float:
        return (self.options.max_calls or math.inf) - self.calls

    @property
    def seconds_left(self) -> float:
        return max(1e-9, (self.options.time_limit or math.inf) - self.seconds)

    def ending(self) -> Status | None:
        """Why no more work may start, if that is so."""
        if self.interrupted or self.monitor.interrupt[0]:
            return "interrupted"
        if self.calls_left < 1 or self.seconds >= (self.options.time_limit or math.inf):
            return "budget"
        return None

    def run(
        self, method: Method, program: Program, /, share: float = 1.0, **changes: Any
    ) -> Solution:
        """Runs the method, with changed options, on a share of what is left of the budget."""
        options, began = replace(self.options, **changes), self.seconds
        if options.max_calls is not None:
            options = replace(options, max_calls=max(1, math.ceil(share * self.calls_left)))
        if options.time_limit is not None:
            options = replace(options, time_limit=share * self.seconds_left)
        monitor = replace(
            self.monitor,
            callback=self._in_totals(self.monitor.callback),
            progress=self._in_totals(self.monitor.progress),
        )
        return self.enter(method(program, options, monitor), began)

    def enter(self, solution: Solution, began: float) -> Solution:
        """Counts a run that began at that many seconds."""
        self.history.append(solution.history.reshape(-1, 3) + np.array([self.calls, began, 0]))
        self.calls += solution.nfev
        self.iterations += solution.nit
        self.interrupted |= solution.status == "interrupted"
        self._checking_seconds += solution.checking_seconds
        return solution

    def note(self, x: Array, fun: float) -> None:
        """Counts and reports one iteration that belongs to no run."""
        self.calls, self.iterations = self.calls + 1, self.iterations + 1
        self.history.append(np.array([[self.calls, self.seconds, fun]]))
        progress = Progress(x.copy(), fun, math.inf, self.calls, self.iterations, self.seconds)
        if self.monitor.progress:
            self.monitor.progress(progress)
        self.interrupted |= bool(self.monitor.callback and self.monitor.callback(progress))

    @contextmanager
    def checking(self) -> Iterator[None]:
        """Counts the time within as the checker's."""
        began = self.seconds
        try:
            yield
        finally:
            self._checking_seconds += self.seconds - began

    def close(self, solution: Solution, checking_seconds: float = 0.0) -> Solution:
        """The solution with the totals of all the runs."""
        return replace(
            solution,
            nfev=self.calls,
            nit=self.iterations,
            seconds=self.seconds,
            history=np.concatenate(self.history),
            checking_seconds=self._checking_seconds + checking_seconds,
        )

    def _in_totals(self, listener: Callable[[Progress], Any] | None) -> Any:
        if listener is None:
            return None
        return lambda progress: listener(
            progress._replace(
                nfev=self.calls + progress.nfev,
                nit=self.iterations + progress.nit,
                seconds=self.seconds,
            )
        )
