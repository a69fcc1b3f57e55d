"""Looks for a certificate around the best point, taking Goldstein steps where there is none."""

from __future__ import annotations

import numpy as np

from nacc.graph.node import Array
from nacc.solvers.deterministic.loops.hull import new_hull
from nacc.solvers.deterministic.loops.problem import FINISHED, STUCK
from nacc.solvers.deterministic.loops.sampling import GRADIENT, REFUSED, new_sampler, sample
from nacc.solvers.deterministic.objective import Proof
from nacc.solvers.deterministic.run import Run

# The hull's points may hold this many numbers, and so may its basis.
_HULL_NUMBERS = 1 << 25
_CHECKS = 8


class Search:
    """Samples at just under delta / 2, so that any sample can stand in for the centre."""

    def __init__(self, run: Run) -> None:
        self.run = run
        size = run.start.size
        capacity = max(4, min(size + 2, _HULL_NUMBERS // size))
        self.hull, self.sampler = new_hull(size, capacity), new_sampler(size, capacity)
        self.state = run.estimate = self.sampler.state
        self.state.radius, self.state.reach = 0.47 * run.delta, 0.99 * run.delta
        self.state.epsilon, self.state.clearance = 0.98 * run.epsilon, 1e-13
        self.state.norm = self.state.value = np.inf
        self.proof = Proof()

    def attempt(self, moves: int) -> int:
        """FINISHED if a certificate was proven; otherwise why the sampler stopped."""
        run, state = self.run, self.state
        if run.best_value < state.value:
            self.sampler.x[:], state.value, state.stale = run.best, run.best_value, 1
        state.moves_left = moves
        for _ in range(_CHECKS):
            outcome = run.drive(sample, self.sampler, self.hull)
            if outcome != FINISHED or self.prove():
                return outcome
            if self.proof.refused:
                self.sampler.kinds[self._slots()[0][list(self.proof.refused)]] = REFUSED
                state.clearance, state.stale = 100 * state.clearance, 1
            else:
                state.epsilon = state.norm / 2
        return STUCK

    def restart(self, radius: float) -> None:
        """Forgets the hull, and goes on at another radius."""
        self.hull.state.count, self.state.radius, self.state.value = 0, radius, np.inf

    def prove(self) -> bool:
        """Checks the hull as it stands, for the best point if it holds there too."""
        run, (slots, weights) = self.run, self._slots()
        if not slots.size:
            return False
        points = self.sampler.points[slots]
        x, value = self.sampler.x, float(self.state.value)
        if self._also_serves(run.best, points):
            x, value = run.best, run.best_value
        self.proof = run.prove(x, value, points, weights / weights.sum(), float(self.state.norm))
        return self.proof.norm <= run.epsilon

    def _slots(self) -> tuple[Array, Array]:
        """The slots of the gradients in use, and their weights."""
        count = self.hull.state.count
        slots, weights = self.hull.slots[:count], self.hull.weights[:count]
        used = (self.sampler.kinds[slots] == GRADIENT) & (weights > 0)
        return slots[used], weights[used]

    def _also_serves(self, x: Array, points: Array) -> bool:
        """Whether the points, and every face near the centre, are within reach of x."""
        reach, centre = self.state.reach, self.sampler.x
        faces = np.array([self.run.problem.lower, self.run.problem.upper])
        if ((np.abs(faces - centre) <= reach) & (np.abs(faces - x) > reach)).any():
            return False
        return all(np.square(point - x).sum() <= reach**2 for point in points)
