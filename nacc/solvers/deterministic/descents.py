"""The descents of `auto`: through ever narrower softrelu variants, then on the exact function."""

from __future__ import annotations

import math
import os

import numpy as np

from nacc.graph.node import Array
from nacc.solvers.deterministic.loops.descent import Descent, descend, new_descent
from nacc.solvers.deterministic.loops.metric import Metric, new_metric
from nacc.solvers.deterministic.run import Run


def K(name, default):
    return float(os.environ.get(name, default))


def log(*a):
    if os.environ.get("LOG"):
        print("   ", *(f"{x:.10g}" if isinstance(x, float) else x for x in a))


def length(vector: Array) -> float:
    """Unlike BLAS, this sums in the same order at any thread count."""
    return math.sqrt(np.square(vector).sum())


class Descents:
    """`origin` is the value from which gains are measured."""

    def __init__(self, run: Run) -> None:
        self.run, self.size = run, run.start.size
        self.origin = run.best_value
        self.relative_gain = min(1e-2 * run.delta * run.epsilon, 1e-6)
        self.dense = self.size <= K("DENSE", 2000)

    @property
    def least_gain(self) -> float:
        """What a step must gain where f itself nears 0, and no longer gives a scale."""
        return self.relative_gain * min(1e-6 * (self.origin - self.run.best_value), 1e-3)

    @property
    def worthwhile(self) -> float:
        value = self.run.best_value
        return max(self.least_gain, self.relative_gain * min(abs(value), self.origin - value))

    def from_point(self, x: Array) -> None:
        run = self.run
        self.origin = run.best_value
        reach = max(length(x), 1.0)
        metric = self._metric(x, reach, dense=False)
        x = self._descend(x, metric, window=10, stage_gain=0.5).x
        log("first", run.calls, run.best_value)
        if run.objective.smooth and K("SOFT", 1):
            self._through_widths(x, reach)
        for _ in range(int(K("RESTARTS", 3))):
            before, x = run.best_value, run.best.copy()
            x = run.shaken(x, 1e-9 * (np.abs(x) + run.delta))
            metric = self._metric(x, K("REACH", 1e-2) * reach, dense=self.dense)
            self._descend(x, metric, window=20 + int(K("WIN", 1) * self.size if self.dense else 30))
            log("exact", run.calls, run.best_value)
            if before - run.best_value <= 1e3 * self.worthwhile:
                break

    def _through_widths(self, x: Array, reach: float) -> None:
        run = self.run
        width = self._first_width(x)
        shrink = K("SHRINK", 5)
        metric = self._metric(
            x, K("REACH", 1e-2) * reach, dense=self.size <= K("SOFTDENSE", 0), smooth=True
        )
        previous = None
        for _ in range(40):
            run.set_width(width)
            gap = self._gap(x)
            descent = self._descend(
                x, metric, window=int(K("SWIN", 20)), smooth=True, least_gain=K("KAPPA", 1e-5) * gap
            )
            x = run.clipped(descent.x)
            gap = abs(descent.state.value - run.evaluate(x)[0])
            log(
                "soft",
                width,
                descent.state.steps,
                run.calls,
                descent.state.value,
                gap,
                run.best_value,
            )
            if not gap > K("END", 100) * self.worthwhile:
                break
            width /= shrink
            run.set_width(width)
            reached = x
            if previous is not None:
                # Minimisers are nearly linear in the width.
                run.evaluate(run.clipped(x + (x - previous) / (shrink - 1)))
                predicted = run.clipped(x + (x - previous) / shrink)
                if run.evaluate(predicted, smooth=True)[0] < run.evaluate(x, smooth=True)[0]:
                    x = predicted
            previous = reached
            if not descent.state.steps:
                metric = self._metric(x, width, dense=metric.triangle.size > 0, smooth=True)

    def _gap(self, x: Array) -> float:
        return abs(self.run.evaluate(x, smooth=True)[0] - self.run.evaluate(x)[0])

    def _first_width(self, x: Array) -> float:
        """A width that changes f by a fair part of its size, whatever the units of the kinks."""
        run = self.run
        value = run.evaluate(x)[0]
        wanted = K("THETA", 0.1) * max(abs(value), self.origin - value)
        low, high = -30.0, 30.0
        for _ in range(8):
            middle = (low + high) / 2
            run.set_width(10**middle)
            if abs(run.evaluate(x, smooth=True)[0] - value) <= wanted:
                low = middle
            else:
                high = middle
        run.set_width(10**low)
        return 10**low

    def _metric(self, x: Array, reach: float, *, dense: bool, smooth: bool = False) -> Metric:
        """A fresh metric, whose first step has the length `reach`."""
        gradient = self.run.evaluate(x, smooth=smooth)[1]
        self.walls = np.abs(gradient) + np.abs(gradient).mean()
        scale = reach / max(length(gradient), 1e-150)
        metric = new_metric(np.full(self.size, scale), None if dense else int(K("MEM", 10)))
        metric.state.adapts = K("ADAPT", 1)
        return metric

    def _descend(
        self,
        x: Array,
        metric: Metric,
        *,
        window: int,
        smooth: bool = False,
        least_gain: float = 0.0,
        stage_gain: float = 0.0,
    ) -> Descent:
        descent = new_descent(x, self.walls if metric.triangle.size else np.zeros(0))
        state = descent.state
        state.smooth, state.window, state.origin = smooth, window, self.origin
        state.least_gain, state.stage_gain = max(least_gain, self.least_gain), stage_gain
        state.relative_gain, state.curvature = self.relative_gain, K("C2", 0.9)
        self.run.drive(descend, descent, metric)
        return descent
