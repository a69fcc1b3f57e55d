"""Runs a solve so that Ctrl-C ends it promptly, and never loses its best point."""

import math
import signal
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from nacc.ir.node import Array, Node
from nacc.program.fingerprint import fingerprint
from nacc.program.penalty import violations
from nacc.program.program import Program
from nacc.solvers.contract import Monitor, Options, Progress, Solution
from nacc.solvers.validation import resolved
from nacc.streaming.workers import WorkersLostError

# A solver that has not stopped by then is compiling or checking, and does not look at the flag.
_PATIENCE_SECONDS = 0.35


class InterruptibleSolve:
    """One solve. `unfinished` gives its best point at any moment, and in any thread."""

    def __init__(
        self,
        program: Program,
        options: Options,
        callback: Callable[[Progress], bool | None] | None = None,
        progress: Callable[[Progress], None] | None = None,
    ) -> None:
        self._program, self._progress = program, progress
        self._options = resolved(program, options)
        # Otherwise the value that a solver reports is penalised, smoothed or estimated.
        self._reports_objective = (
            options.method in ("auto", "newton", "bfgs") and not program.constraints
        )
        # Python handles signals only while it runs, so there is always something to call back.
        self._monitor = Monitor(callback and partial(_ends_solve, callback), self._note)
        self._best: Progress | None = None
        self._counts = 0, 0
        if program.row_workers():
            _ = fingerprint(
                program
            )  # Saving needs it, and by then the workers may be busy or gone.
        self._began = time.perf_counter()

    def _note(self, progress: Progress) -> None:
        # With several starts, a later point may be a worse one.
        if not (self._reports_objective and self._best and self._best.fun < progress.fun):
            self._best = progress._replace(x=progress.x.copy())
        self._counts = progress.nfev, progress.nit
        if self._progress:
            self._progress(progress)

    def finish(self) -> Solution:
        try:
            with _interrupting(self._monitor):
                from nacc.solvers.solve import solve

                return solve(self._program, self._options, self._monitor)
        except KeyboardInterrupt:
            if self._best is None and self._program.row_workers():
                raise  # Not even the start has a value yet, so there is nothing to keep.
            return self.unfinished()
        except WorkersLostError as error:
            if self._best is None:
                raise
            message = f"The solve was stopped, because {error.message}. {error.advice}"
            return replace(self.unfinished(), message=message)

    def unfinished(self) -> Solution:
        program, options, best = self._program, self._options, self._best
        assert options.start is not None
        assert options.delta is not None
        x = best.x if best else options.start.copy()
        fun = best.fun if best and self._reports_objective else float(self._at(program.output, x))
        failures = [self._at(each, x).max(initial=0) for each in violations(program)]
        (nfev, nit), seconds = self._counts, time.perf_counter() - self._began
        return Solution(
            x=x,
            fun=fun,
            status="interrupted",
            message="The solve was stopped before it had a certificate.",
            delta=options.delta,
            epsilon=options.epsilon,
            gradient_norm=math.inf,
            points=np.zeros((0, program.dimension)),
            weights=np.zeros(0),
            nfev=nfev,
            nit=nit,
            seconds=seconds,
            history=np.array([[nfev, seconds, fun]]),
            violation=float(np.max(failures, initial=0)),
        )

    def _at(self, node: Node, x: Array) -> Array:
        """NaN where it would take workers, which may be busy or gone."""
        is_remote = self._program.row_workers([node])
        return np.array(math.nan) if is_remote else self._program.values([node], x)[0]


def _ends_solve(callback: Callable[[Progress], bool | None], progress: Progress) -> bool:
    try:
        return bool(callback(progress))
    except StopIteration:  # SciPy's way to say so.
        return True


@contextmanager
def _interrupting(monitor: Monitor) -> Iterator[None]:
    """The first Ctrl-C asks the solver to stop. A second, or a timer, raises KeyboardInterrupt."""
    if (
        threading.current_thread() is not threading.main_thread()
        or signal.getsignal(signal.SIGINT) is not signal.default_int_handler
    ):
        yield
        return
    timer = threading.Timer(_PATIENCE_SECONDS, signal.raise_signal, [signal.SIGINT])
    running = True

    def handle(*_: Any) -> None:
        if running and monitor.interrupt[0]:
            raise KeyboardInterrupt
        if running:
            monitor.interrupt[0] = 1
            timer.start()

    signal.signal(signal.SIGINT, handle)
    try:
        yield
    finally:
        running = False
        timer.cancel()
        if timer.is_alive():
            timer.join()
        signal.signal(signal.SIGINT, signal.default_int_handler)
