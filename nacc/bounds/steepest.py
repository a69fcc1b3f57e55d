"""Looks for steep points of a network, with thousands of gradients at a time."""

import numpy as np

from nacc.bounds.allowance import Allowance
from nacc.bounds.attained import Quantity
from nacc.bounds.branching.attack import Attack
from nacc.bounds.branching.problem import Problem
from nacc.bounds.relaxation.flatten import Flattened
from nacc.bounds.relaxation.lanes import LANES
from nacc.ir.node import Array

_ROUND_WORK, _MOST_BLOCKS, _MOST_ROUNDS, _PARENTS = 3_000_000, 64, 200, 24
_PROBES = 16


class Steepest:
    """Keeps the steepest points seen, and breeds from them. Nothing here is proven."""

    def __init__(
        self, flat: Flattened, box: tuple[Array, Array], goal: Quantity, seed: int
    ) -> None:
        self._problem = Problem(flat, *box, flat.results[:1], np.arange(2), flat.results[:0])
        self._attack, self._order = (
            Attack(self._problem, seed),
            2 if goal is Quantity.EUCLIDEAN else 1,
        )
        self._count = LANES * int(np.clip(_ROUND_WORK // self._attack.block_work, 1, _MOST_BLOCKS))
        self.points, self.scores = np.zeros((0, flat.dimension)), np.zeros(0)

    def consider(self, points: Array, budget: Allowance) -> None:
        for first in range(0, len(points), self._count):
            some = points[first : first + self._count]
            gradients = self._attack.gradients(some, self._problem.rows[:1], budget)[:, 0]
            scores = np.nan_to_num(np.linalg.norm(gradients, self._order, 1), posinf=0.0)
            # Points of one linear piece count once, or they would crowd the others out.
            found, places = np.unique(np.concatenate([self.scores, scores]), return_index=True)
            kept = slice(-1, -_PARENTS - 1, -1)
            self.points, self.scores = np.vstack([self.points, some])[places[kept]], found[kept]

    def probe(self, lower: Array, upper: Array, budget: Allowance) -> None:
        """Tries some random points in each of these boxes."""
        shares = self._attack.random.random((_PROBES, *lower.shape))
        self.consider((lower + shares * (upper - lower)).reshape(-1, lower.shape[1]), budget)

    def breed(self, bound: float, budget: Allowance) -> None:
        """Tries random points, and neighbours of the best at all distances, until near `bound`."""
        attack, random, count = self._attack, self._attack.random, self._count
        lower, upper = self._problem.lower, self._problem.upper
        for turn in range(_MOST_ROUNDS):
            if budget.is_spent or self.scores.max(initial=0.0) * (1 + budget.tolerance) >= bound:
                return
            points = attack.samples(count)
            if turn % 3 and len(self.points):
                parents = self.points[random.integers(len(self.points), size=count)]
                steps = random.standard_normal(points.shape) * 0.001 ** random.random((count, 1))
                points = np.clip(parents + steps * (upper - lower) / 2, lower, upper)
            self.consider(points, budget)
