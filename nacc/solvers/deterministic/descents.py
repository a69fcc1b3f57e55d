"""The descents of `auto`: through ever narrower softrelu variants, then on the exact function."""

from typing import NamedTuple

import numpy as np

from nacc.ir.node import Array
from nacc.solvers.deterministic import tuning
from nacc.solvers.deterministic.loops.descent import Descent, descend, new_descent
from nacc.solvers.deterministic.loops.metric import LARGEST_DENSE, Metric, new_metric
from nacc.solvers.deterministic.loops.problem import SPENT
from nacc.solvers.deterministic.run import Run, length

_NOTHING = np.zeros(0)


class PathPoint(NamedTuple):
    """Where the descent on the softrelu variant of one width ended."""

    width: float
    x: Array


class Descents:
    """Every tolerance here is relative to f, or to how far f has fallen from `origin`."""

    def __init__(self, run: Run) -> None:
        self.run, self.size = run, run.start.size
        self.origin = run.best_value
        self.path: list[PathPoint] = []
        self._relative_gain = min(
            tuning.GAIN_SHARE * run.delta * run.epsilon, tuning.LARGEST_RELATIVE_GAIN
        )
        self._memory = int(
            np.clip(
                run.objective.work / self.size / tuning.WORK_A_PAIR,
                tuning.FEWEST_PAIRS,
                tuning.MOST_PAIRS,
            )
        )
        self._step_work = run.objective.work + tuning.LIMITED_STEP_WORK * self._memory * self.size

    @property
    def worthwhile(self) -> float:
        """What a step must gain to pay."""
        value = self.run.best_value
        return max(self._least_gain, self._relative_gain * min(abs(value), self.origin - value))

    @property
    def significant_gain(self) -> float:
        return tuning.SIGNIFICANT_STEPS * self.worthwhile

    @property
    def _least_gain(self) -> float:
        """What a step must gain where f nears 0, and so no longer gives a scale."""
        return self._relative_gain * min(
            tuning.FALL_SHARE * (self.origin - self.run.best_value), 1.0
        )

    def from_point(self, x: Array, effort: int) -> None:
        """Effort 0 is for a fresh start. Higher ones stay nearer to x, and work harder there."""
        run = self.run
        value = run.value(x)
        self.origin = value if value < np.inf else run.best_value
        reach = tuning.FIRST_STEP * max(length(x), 1.0)
        # A few steps show how far f can fall, which the widths are scaled by.
        first = self._prepare(x, window=tuning.OPENING_WINDOW)
        first.state.stage_gain = tuning.OPENING_GAIN
        run.drive(descend, first, new_metric(self._diagonal(x, reach), self._memory))
        dense = self.size <= (LARGEST_DENSE if effort > 1 else tuning.SMALL)
        if run.objective.smooth:
            dense |= self._through_widths(first.x, reach, effort)
        for _ in range(tuning.MOST_POLISHES):
            before = run.best_value
            self._polish(effort, dense=dense)
            if before - run.best_value <= self.significant_gain:
                break

    def _through_widths(self, x: Array, reach: float, effort: int) -> bool:
        """Follows the minimiser as the width shrinks. Says whether to polish densely."""
        run, self.path = self.run, []
        width = self._first_width(x, tuning.NEAR_BLUR if effort else tuning.FRESH_BLUR)
        metric = new_metric(self._diagonal(x, reach, smooth=True), self._memory)
        for _ in range(tuning.MOST_STAGES):
            descent, metric = self._stage(x, metric, effort)
            x, steps = run.clipped(descent.x), descent.state.steps
            value = run.value(x)
            self.path.append(PathPoint(width, x))
            if not value - self.origin <= tuning.ASTRAY * (
                abs(self.origin) + self.origin - run.best_value
            ):
                # This width has led far astray, as it can where a kink is a factor of a product.
                x, steps, self.path = run.best.copy(), 0, []
            elif len(self.path) > 1:
                run.value(self._predicted(0.0))
            if (
                abs(descent.state.value - value) <= tuning.CLOSE_STEPS * self.worthwhile
                or self._path_has_ended()
            ):
                break
            width /= tuning.GENTLE_SHRINK if steps > tuning.WINDOW else tuning.FAST_SHRINK
            run.set_width(width)
            if len(self.path) > 1:
                x = min(x, self._predicted(width), key=lambda point: run.value(point, smooth=True))
            if not steps:
                memory = None if metric.triangle.size else self._memory
                metric = new_metric(
                    self._diagonal(x, width, smooth=True), memory, empty=run.tally.boxed
                )
        return bool(self.size <= min(2 * metric.state.count, LARGEST_DENSE))

    def _first_width(self, x: Array, part: float) -> float:
        """Sets a width that changes f by this part of its size, whatever the kinks' units."""
        run = self.run
        value = run.value(x)
        wanted = part * max(abs(value), self.origin - value)
        low, high = tuning.WIDTH_EXPONENTS
        for _ in range(tuning.WIDTH_BISECTIONS):
            middle = (low + high) / 2
            run.set_width(10**middle)
            if abs(run.value(x, smooth=True) - value) <= wanted:
                low = middle
            else:
                high = middle
        run.set_width(10**low)
        return float(10**low)

    def _stage(self, x: Array, metric: Metric, effort: int) -> tuple[Descent, Metric]:
        """Minimises at one width, to a small part of the error that the width itself makes.

        Limited memory gives way to a dense metric once it has cost a fair part of what that would.
        """
        run, work = self.run, self.run.objective.work
        error = abs(run.value(x, smooth=True) - run.value(x)) / tuning.EFFORT_FACTOR**effort
        # Cheap steps are held to less, since an accurate path makes the certificate easy.
        floor = self.worthwhile * max(
            tuning.LEAST_FLOOR, min(work / tuning.COSTLY_CALL, tuning.MOST_FLOOR_ROOT) ** 2
        )
        if not metric.triangle.size:
            part = min(
                max(tuning.ERROR_SHARE_A_WORK * self._step_work, tuning.LEAST_ERROR_SHARE),
                tuning.MOST_ERROR_SHARE,
            )
            descent = self._prepare(x, smooth_gain=max(part * error, floor))
            if self._descend_limited(descent, metric, floor):
                return descent, metric
            diagonal = (
                tuning.SMALL_STRETCH if self.size <= tuning.SMALL else tuning.LARGE_STRETCH
            ) * metric.diagonal
            x, metric = descent.x, new_metric(diagonal, empty=run.tally.boxed)
        descent = self._prepare(x, smooth_gain=max(tuning.MOST_ERROR_SHARE * error, floor))
        self._wait_for_faces(descent, floor)
        run.drive(descend, descent, metric)
        return descent, metric

    def _descend_limited(self, descent: Descent, metric: Metric, floor: float) -> bool:
        """False if it ends because a dense metric on the variables left free is due."""
        run, state = self.run, descent.state
        while True:
            free = self._count_free(descent.x)
            dense_work = (
                tuning.LIMITED_SHARE
                * free
                * (run.objective.work + tuning.DENSE_STEP_WORK * free**2)
            )
            due = tuning.WINDOW + dense_work // self._step_work if free <= LARGEST_DENSE else np.inf
            if state.steps >= due:
                return False
            recount = (
                state.steps + max(tuning.WINDOW, state.steps // 4) if run.tally.boxed else np.inf
            )
            state.step_limit = min(due, recount, 1 << 62)
            self._wait_for_faces(descent, floor)
            if run.drive(descend, descent, metric) != SPENT:
                return True

    def _wait_for_faces(self, descent: Descent, floor: float) -> None:
        """Has a stage sit out its plateaus, if steps are cheap or the faces leave few variables.

        Variables reach their faces a few at a time, with little gain in between, and each
        narrower width makes that journey slower. A network's path is not worth such accuracy.
        """
        run, free = self.run, self._count_free(descent.x)
        has_many_faces = run.tally.boxed and self.size // 3 > tuning.WINDOW
        is_affordable = self._step_work <= tuning.CHEAP_STEP or free <= min(
            self.size / 2, LARGEST_DENSE
        )
        if has_many_faces and is_affordable and not run.objective.has_products:
            descent.state.window, descent.state.least_gain = max(tuning.WINDOW, free // 3), floor

    def _count_free(self, x: Array) -> int:
        return int(np.count_nonzero((self.run.problem.lower < x) & (x < self.run.problem.upper)))

    def _predicted(self, width: float) -> Array:
        """Once the near kinks stay the same, the minimiser is nearly linear in the width."""
        older, newer = self.path[-2:]
        onward = (newer.width - width) / (older.width - newer.width)
        return self.run.clipped(newer.x + onward * (newer.x - older.x))

    def _path_has_ended(self) -> bool:
        if len(self.path) < 3:
            return False
        x = self.path[-1].x
        return length(x - self.path[-3].x) <= tuning.STILL * max(length(x), self.run.delta)

    def _polish(self, effort: int, *, dense: bool) -> None:
        """Descends on the exact function from the best point, with a fresh metric."""
        run = self.run
        x = run.jittered(run.best, tuning.POLISH_JITTER * (np.abs(run.best) + run.delta))
        diagonal = self._diagonal(
            x,
            (tuning.BOLD_STEP if self.size <= tuning.SMALL else tuning.FIRST_STEP)
            * max(length(x), 1.0),
        )
        if not dense:
            run.drive(descend, self._prepare(x), new_metric(diagonal, self._memory))
            return
        slopes = self._typical_slopes(x)
        # BFGS would take too long to notice a variable whose column is in tiny units.
        ratios = np.where(slopes > 0, slopes.max() / slopes, 1.0)
        metric = new_metric(
            diagonal
            * np.square(np.clip(ratios / tuning.TOLERATED_RATIO, 1.0, tuning.LARGEST_RESCALING))
        )
        patience = min(tuning.PATIENCE_A_VARIABLE * self.size, tuning.MOST_PATIENCE) << effort
        # The path has left little to gain, so costly calls wait for it only if the search fails.
        if self.path and not effort and not run.objective.has_products:
            patience = int(patience * min(tuning.COSTLY_CALL / run.objective.work, 1.0) ** 2)
        window = tuning.WINDOW + patience
        box_penalties = slopes + np.median(slopes)
        run.drive(descend, self._prepare(x, window=window, box_penalties=box_penalties), metric)

    def _typical_slopes(self, x: Array) -> Array:
        """The size of each component of the gradient, in the neighbourhood of x."""
        run = self.run
        probes = [
            run.evaluate(run.jittered(x, tuning.PROBE_DISTANCE * (np.abs(x) + run.delta)))
            for _ in range(tuning.SLOPE_PROBES)
        ]
        slopes = [np.abs(gradient) for value, gradient in probes if value < np.inf]
        typical: Array = np.max([np.zeros(x.size), *slopes], axis=0)
        return typical

    def _diagonal(self, x: Array, reach: float, *, smooth: bool = False) -> Array:
        """That of a fresh metric, whose first step has the length `reach`."""
        gradient = self.run.evaluate(x, smooth=smooth)[1]
        return np.full(self.size, reach / max(length(gradient), tuning.SHORTEST_GRADIENT))

    def _prepare(
        self,
        x: Array,
        *,
        window: int = tuning.WINDOW,
        box_penalties: Array = _NOTHING,
        smooth_gain: float | None = None,
    ) -> Descent:
        """With a `smooth_gain`, it descends on the softrelu variant while steps gain that much."""
        descent = new_descent(x, box_penalties)
        state = self.run.estimate = descent.state
        state.window, state.origin, state.norm = window, self.origin, np.inf
        if smooth_gain is None:
            state.least_gain, state.relative_gain = self._least_gain, self._relative_gain
        else:
            state.smooth, state.least_gain = True, smooth_gain
        return descent
