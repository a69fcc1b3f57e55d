"""The descents of `auto`: through ever narrower softrelu variants, then on the exact function."""

from __future__ import annotations

import os
from typing import NamedTuple

import numpy as np

from nacc.graph.node import Array
from nacc.solvers.deterministic.loops.descent import Descent, descend, new_descent
from nacc.solvers.deterministic.loops.metric import Metric, new_metric
from nacc.solvers.deterministic.loops.problem import SPENT
from nacc.solvers.deterministic.run import Run, length


def K(name, default):
    return float(os.environ.get(name, default))


def log(*a):
    if os.environ.get("LOG"):
        print("   ", *(f"{x:.10g}" if isinstance(x, float) else x for x in a))


# A dense metric is always worth its cost up to the first dimension, and never above the second.
_SMALL, _LARGEST_DENSE = 300, 2500
_MOST_STAGES = 40
_WINDOW = 20
_NOTHING = np.zeros(0)


class Stage(NamedTuple):
    """Where the descent on the softrelu variant of one width ended."""

    width: float
    x: Array


class Descents:
    """Every tolerance here is relative to f, or to how far f has fallen from `origin`."""

    def __init__(self, run: Run) -> None:
        self.run, self.size = run, run.start.size
        self.origin = run.best_value
        self.relative_gain = min(1e-2 * run.delta * run.epsilon, 1e-6)
        self.path: list[Stage] = []
        self._memory = int(
            np.clip(run.objective.work / self.size / K("MEMD", 100), K("MEM", 10), K("MEMMAX", 30))
        )
        self._limited_work = run.objective.work + 8 * self._memory * self.size
        self._dense_work = run.objective.work + 3 * self.size**2
        self._walls = _NOTHING

    @property
    def least_gain(self) -> float:
        """What a step must gain where f nears 0, and so no longer gives a scale."""
        return self.relative_gain * min(1e-3 * (self.origin - self.run.best_value), 1.0)

    @property
    def worthwhile(self) -> float:
        """What a step must gain to pay."""
        value = self.run.best_value
        return max(self.least_gain, self.relative_gain * min(abs(value), self.origin - value))

    def from_point(self, x: Array, effort: int) -> None:
        """Effort 0 is for a fresh start. Higher ones stay nearer to x, and work harder there."""
        run = self.run
        self.origin = run.best_value
        reach = max(length(x), 1.0) * (1e-2 if effort else 1.0)
        metric = self._metric(x, reach, dense=False)
        x = self._descend(x, metric, window=10, stage_gain=0.5)[0].x
        log("first", run.calls, run.best_value)
        dense = self.size <= (_LARGEST_DENSE if effort > 1 else _SMALL)
        if run.objective.smooth:
            dense |= self._through_widths(x, 1e-2 * reach, effort)
        for _ in range(5):
            before = run.best_value
            x = run.shaken(run.best, 1e-10 * (np.abs(run.best) + run.delta))
            metric = self._metric(x, K("REACH", 1e-2) * reach, dense=dense)
            self._descend(
                x,
                metric,
                window=_WINDOW + (min(self.size, int(K("WIN", 100)) << effort) if dense else 0),
            )
            log("exact", dense, run.calls, run.best_value)
            if before - run.best_value <= 1e4 * self.worthwhile:
                break

    def settle(self, x: Array, target: float, steps: int, tilt: Array = _NOTHING) -> Descent:
        """Descends on the softrelu variant, less `tilt . x`, until the gradient is short."""
        descent = new_descent(x, _NOTHING, tilt)
        state = descent.state
        state.smooth, state.target, state.step_limit = True, target, steps
        state.least_gain = 1e-13 * abs(self.origin - self.run.best_value)
        scale = 1e-3 * self.run.delta / max(length(tilt), 1.0)
        self.run.drive(descend, descent, new_metric(np.full(self.size, scale), self._memory))
        log("settle", descent.state.steps, descent.state.norm)
        return descent

    def _through_widths(self, x: Array, reach: float, effort: int) -> bool:
        """Follows the minimiser as the width shrinks. Says whether that took a dense metric."""
        run = self.run
        width = self._first_width(x, 1e-4 if effort else K("THETA", 0.1))
        metric = self._metric(x, reach, dense=False, smooth=True)
        self.path = []
        for _ in range(_MOST_STAGES):
            descent, metric = self._stage(x, metric, effort)
            x, steps = run.clipped(descent.x), descent.state.steps
            gap = abs(descent.state.value - run.value(x))
            log(
                "soft",
                width,
                metric.triangle.size > 0,
                steps,
                run.calls,
                descent.state.value,
                gap,
                run.best_value,
            )
            self.path.append(Stage(width, x))
            if len(self.path) > 1:
                run.value(self._predicted(0.0))
            if not K("END", 10) * self.worthwhile < gap < np.inf:
                break
            width /= K("SHRINK", 5) if steps > _WINDOW else K("FAST", 25)
            run.set_width(width)
            if len(self.path) > 1:
                x = min(x, self._predicted(width), key=lambda y: run.value(y, smooth=True))
            if not steps:
                metric = self._metric(x, width, dense=metric.triangle.size > 0, smooth=True)
        return metric.triangle.size > 0

    def _stage(self, x: Array, metric: Metric, effort: int) -> tuple[Descent, Metric]:
        """Minimises at one width, to a small part of the error that the width itself makes.

        Limited memory gives way to a dense metric once it has cost a fair part of what that would.
        """
        run = self.run
        gap = abs(run.value(x, smooth=True) - run.value(x)) / 30**effort
        if not metric.triangle.size:
            patience = _WINDOW + K("PAT", 0.2) * self.size * self._dense_work / self._limited_work
            descent, outcome = self._descend(
                x,
                metric,
                smooth=True,
                least_gain=gap * float(np.clip(K("KL", 1e-11) * self._limited_work, 1e-6, 1e-3)),
                step_limit=int(patience) if self.size <= _LARGEST_DENSE else 0,
            )
            if outcome != SPENT:
                return descent, metric
            x, metric = descent.x, new_metric(K("BOOST", 10) * metric.diagonal, None)
        return self._descend(x, metric, smooth=True, least_gain=K("KD", 1e-3) * gap)[0], metric

    def _predicted(self, width: float) -> Array:
        """Once the near kinks stay the same, the minimiser is nearly linear in the width."""
        older, newer = self.path[-2:]
        onward = (newer.width - width) / (older.width - newer.width)
        return self.run.clipped(newer.x + onward * (newer.x - older.x))

    def _first_width(self, x: Array, part: float) -> float:
        """Sets a width that changes f by this part of its size, whatever the kinks' units."""
        run = self.run
        value = run.value(x)
        wanted = part * max(abs(value), self.origin - value)
        low, high = -40.0, 24.0
        for _ in range(8):
            middle = (low + high) / 2
            run.set_width(10**middle)
            if abs(run.value(x, smooth=True) - value) <= wanted:
                low = middle
            else:
                high = middle
        run.set_width(10**low)
        return float(10**low)

    def _metric(self, x: Array, reach: float, *, dense: bool, smooth: bool = False) -> Metric:
        """A fresh metric, whose first step has the length `reach`."""
        gradient = self.run.evaluate(x, smooth=smooth)[1]
        if gradient.any() or not self._walls.size:
            self._walls = np.abs(gradient) + np.abs(gradient).mean()
        scale = reach / max(length(gradient), 1e-150)
        return new_metric(np.full(self.size, scale), None if dense else self._memory)

    def _descend(
        self,
        x: Array,
        metric: Metric,
        *,
        window: int = _WINDOW,
        smooth: bool = False,
        least_gain: float = 0.0,
        stage_gain: float = 0.0,
        step_limit: int = 0,
    ) -> tuple[Descent, int]:
        descent = new_descent(x, self._walls if metric.triangle.size else _NOTHING, _NOTHING)
        state = self.run.estimate = descent.state
        state.smooth, state.window, state.step_limit = smooth, window, step_limit
        state.origin, state.relative_gain = self.origin, self.relative_gain
        state.least_gain, state.stage_gain = max(least_gain, self.least_gain), stage_gain
        if smooth:
            # A narrow width shortens the steps, so the last stages must not be judged by them.
            state.least_gain, state.relative_gain = max(least_gain, 1e-3 * self.worthwhile), 0.0
        return descent, self.run.drive(descend, descent, metric)
