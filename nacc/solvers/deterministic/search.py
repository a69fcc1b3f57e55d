"""Looks for a certificate around the best point, taking Goldstein steps where there is none."""

import numpy as np
from numpy.typing import NDArray

from nacc.ir.node import Array
from nacc.solvers.deterministic.loops.hull import new_hull
from nacc.solvers.deterministic.loops.problem import FINISHED, FULL, SPENT, STUCK
from nacc.solvers.deterministic.loops.sampling import new_sampler, sample
from nacc.solvers.deterministic.objective import CheckedNorm
from nacc.solvers.deterministic.run import POINT_NUMBERS, Run

# An outcome beside those of the loops.
SLOW = -1
# Up to this dimension a sample is too cheap to give up on.
_SMALL = 100
# A certificate that the checker refuses is tried again so often, each time this many times farther
# from the kinks than the first clearance, which is a few hundred roundings.
_CHECKS, _CLEARANCE_GROWTH, _FIRST_CLEARANCE = 8, 100, 1e-13
# Shares of delta and epsilon, which leave room for rounding and for the checker's own slack.
_REACH, _RADIUS, _NORM = 0.99, 0.47, 0.98
_ROUNDING = 1e-14  # A relative gain in f that rounding could explain.
# Samples allowed for each variable, and besides. A patient search gets them for each effort.
_HASTY_SAMPLES, _PATIENT_SAMPLES = (4, 2000), (20, 5000)
# Progress is judged after a batch of samples that hold this many numbers, within the two limits.
_BATCH_NUMBERS, _SMALLEST_BATCH, _LARGEST_BATCH = 2_000_000, 20, 200
_FIRST_MOVES = 4  # Goldstein steps, which double with each effort.
_HULL_WORK = 10  # For each number in the hull, at each sample.


class HullSearch:
    """Samples at just under delta / 2, so that any sample can stand in for the centre.

    `work` counts the operations spent so far.
    """

    def __init__(self, run: Run) -> None:
        self.run = run
        size = run.start.size
        capacity = max(4, min(size + 2, POINT_NUMBERS // size))
        self.hull, self.sampler = new_hull(size, capacity), new_sampler(size, capacity)
        self.state = self.sampler.state
        self.state.reach = _REACH * run.delta
        self.state.epsilon, self.state.clearance = _NORM * run.epsilon, _FIRST_CLEARANCE
        self.restart()
        self.proof, self.work = CheckedNorm(), 0.0

    def attempt(self, effort: int, *, hasty: bool) -> int:
        """FINISHED if a certificate was proven; otherwise why the search stopped.

        It is SLOW if, at the rate at which g has been shrinking, it would need too many samples,
        or FULL if there would be no room for them.
        """
        run, state, size = self.run, self.state, self.run.start.size
        # The hull is given up only for a gain as large as a Goldstein step's, and beyond rounding.
        if state.value - run.best_value > state.radius * run.epsilon + _ROUNDING * abs(
            run.best_value
        ):
            self.sampler.x[:], state.value = run.best, run.best_value
            state.stale, state.norm, self.hull.state.count = 1, np.inf, 0
        state.moves_left = _FIRST_MOVES << min(effort, 30)
        each, besides = _HASTY_SAMPLES if hasty else _PATIENT_SAMPLES
        allowed = (each * size + besides) * (1 if hasty else effort)
        cramped = len(self.hull.slots) < size
        if cramped:
            allowed = min(allowed, 2 * len(self.hull.slots))
        batch = min(max(_BATCH_NUMBERS // size, _SMALLEST_BATCH), _LARGEST_BATCH)
        while True:
            before, samples = float(state.norm), int(state.samples)
            state.sample_limit = samples + batch
            outcome = self._sample_and_check()
            step_work = run.objective.work + _HULL_WORK * size * int(self.hull.state.count)
            self.work += step_work * (state.samples - samples)
            if outcome != SPENT or not state.moves_left:
                return outcome
            allowed -= batch
            expected = state.norm * min(state.norm / before, 1) ** (allowed / batch)
            if allowed <= 0 or (size > _SMALL and not expected < state.epsilon):
                return FULL if cramped and not hasty else SLOW

    def _sample_and_check(self) -> int:
        run, state = self.run, self.state
        run.estimate = state
        for _ in range(_CHECKS):
            outcome = run.drive(sample, self.sampler, self.hull)
            if outcome != FINISHED or self.prove():
                return outcome
            if self.proof.refused:
                self.sampler.refused[self._slots()[0][list(self.proof.refused)]] = True
                state.clearance, state.stale = _CLEARANCE_GROWTH * state.clearance, 1
            else:
                state.epsilon = state.norm / 2
        return STUCK

    def restart(self, radius: float | None = None) -> None:
        """Forgets the hull, and goes on at this radius or at the full one."""
        self.hull.state.count, self.state.value, self.state.norm = 0, np.inf, np.inf
        self.state.radius = radius or _RADIUS * self.run.delta

    def prove(self) -> bool:
        """Checks the hull as it stands, for the best point if it holds there too."""
        run, (slots, weights) = self.run, self._slots()
        if not slots.size:
            return False
        points = self.sampler.points[slots]
        x, value = self.sampler.x, float(self.state.value)
        if self._also_serves(run.best, points):
            x, value = run.best, run.best_value
        run.estimate = self.state
        self.proof = run.prove(x, value, points, weights / weights.sum())
        return self.proof.norm <= run.epsilon

    def _slots(self) -> tuple[NDArray[np.int64], Array]:
        """The slots of the gradients in use, and their weights."""
        count = self.hull.state.count
        slots, weights = self.hull.slots[:count], self.hull.weights[:count]
        return slots[weights > 0], weights[weights > 0]

    def _also_serves(self, x: Array, points: Array) -> bool:
        """Whether the points, and every face near the centre, are within reach of x."""
        reach, centre = self.state.reach, self.sampler.x
        faces = np.array([self.run.problem.lower, self.run.problem.upper])
        if ((np.abs(faces - centre) <= reach) & (np.abs(faces - x) > reach)).any():
            return False
        return all(np.square(point - x).sum() <= reach**2 for point in points)
