"""Drives the compiled loop in short stretches, between which it minds the budget and the caller."""

import math

import numpy as np

from nacc.backend.kernel import compile_program
from nacc.backend.runtime.oracles import Oracle
from nacc.errors import NaccError
from nacc.ir.node import Array
from nacc.program.program import Program
from nacc.solvers.contract import Progress, Status
from nacc.solvers.ledger import Ledger
from nacc.solvers.pisgd.loop import (
    LENGTH,
    REFUSED,
    SampledProblem,
    State,
    Trajectory,
    advance,
    new_state,
)
from nacc.solvers.pisgd.rows import RowLosses

STRETCH_WORK, LONGEST_STRETCH = 10**7, 1 << 15
PROGRESS_SECONDS = 0.25
_ENDINGS = {
    "budget": "The budget ran out before pisgd's schedule ended, so nothing is guaranteed.",
    "interrupted": "pisgd was interrupted, so nothing is guaranteed.",
}


class Stopped(Exception):
    """The plan cannot go on."""

    def __init__(self, status: Status, message: str) -> None:
        self.status = status
        self.message = message


class Runner:
    """`best` is the lowest point at which the whole function was evaluated."""

    def __init__(self, program: Program, rows: RowLosses, oracle: Oracle, ledger: Ledger) -> None:
        assert ledger.options.start is not None
        self.ledger = ledger
        self.generator = np.random.default_rng(program.seed % 2**64)
        self.refused = 0
        self.best, self._best_value = ledger.options.start.copy(), math.inf
        self._whole = compile_program(program, threads=ledger.options.threads)
        self.start_value = self.value(self.best)
        if math.isinf(self.start_value):
            program.values([program.output], self.best)  # Raises at the line where it can.
            raise NaccError("the function is not finite at the start", "Start somewhere else.")
        lower, upper = program.region.lower, program.region.upper
        boxed = bool(np.isfinite([lower, upper]).any())
        self._problem = SampledProblem(*oracle[:2], rows.table(program), lower, upper, boxed)
        self._stretch = min(LONGEST_STRETCH, max(1, STRETCH_WORK // rows.work))
        self._trial_key = self._new_key()
        self._reported = 0.0

    def value(self, x: Array) -> float:
        """The whole function, with inf for any value that is not finite."""
        value = self._whole.value(x)
        if not math.isfinite(value):
            return math.inf
        if value < self._best_value:
            self.best, self._best_value = x.copy(), value
        return value

    def descend(
        self, start: Array, steps: int, batch: int, sigma: float, size: float, decay: float = 0.0
    ) -> Array:
        """The last iterate of a run that counts as part of the solve."""
        run = Trajectory(self._new_key(), batch, float(sigma), float(size), decay)
        state = self._take(start, run, steps, watched=True)
        self.refused += int(state.figures[REFUSED])
        if math.isinf(self.value(state.x)) or 2 * state.figures[REFUSED] > steps:
            raise Stopped(
                "stalled",
                "pisgd diverged or left a domain. Try a smaller step size or sigma, or a box.",
            )
        return state.x

    def trial(self, start: Array, steps: int, batch: int, sigma: float, size: float) -> float:
        """The value after a short run. All trials see the same draws."""
        run = Trajectory(self._trial_key, batch, float(sigma), size, 1 / steps)
        return self.value(self._take(start, run, steps).x)

    def gradient_length(self, x: Array, samples: int, sigma: float) -> float:
        """The length of the mean of fresh perturbed gradients."""
        return float(
            self._take(x, Trajectory(self._new_key(), samples, float(sigma), 0.0, 0.0), 1).figures[
                LENGTH
            ]
        )

    def _new_key(self) -> int:
        return int(self.generator.integers(2**63))

    def _take(self, start: Array, run: Trajectory, steps: int, *, watched: bool = False) -> State:
        ledger = self.ledger
        state = new_state(self._problem, start)
        stepwise = watched and ledger.monitor.callback is not None
        done, samples = 0, steps * run.batch
        while done < samples:
            if status := ledger.ending():
                self.value(state.x)
                raise Stopped(status, _ENDINGS[status])
            goal = done - done % run.batch + run.batch if stepwise else samples
            stop = done + int(min(self._stretch, goal - done, ledger.calls_left))
            values = advance(self._problem, run, state, done, stop)
            ledger.calls += stop - done
            if watched:
                self._report(state, stop // run.batch - done // run.batch, values / (stop - done))
            done = stop
        return state

    def _report(self, state: State, steps: int, mean: float) -> None:
        """Values are means over the latest samples, since the whole function costs all the rows."""
        ledger, monitor, seconds = self.ledger, self.ledger.monitor, self.ledger.seconds
        ledger.iterations += steps
        if not steps:
            return
        if math.isfinite(mean):
            ledger.history.append(np.array([[ledger.calls, seconds, mean]]))
        length = float(state.figures[LENGTH])
        progress = Progress(state.x.copy(), mean, length, ledger.calls, ledger.iterations, seconds)
        if monitor.callback and monitor.callback(progress):
            ledger.interrupted = True
        if monitor.progress and seconds - self._reported >= PROGRESS_SECONDS:
            self._reported = seconds
            monitor.progress(progress)
