"""The Lipschitz constant of an array as a whole: the greatest operator norm of its Jacobian."""

from dataclasses import replace

import numpy as np

from nacc.bounds.allowance import Allowance
from nacc.bounds.attained import Quantity, close_enough, steepness
from nacc.bounds.branching.attack import Attack
from nacc.bounds.branching.goals import Goals, refine
from nacc.bounds.branching.points import is_feasible
from nacc.bounds.branching.problem import Problem
from nacc.bounds.branching.tree import Tasks
from nacc.bounds.dense import Dense
from nacc.bounds.facts import Facts
from nacc.bounds.relaxation.matrix import MatrixBound
from nacc.bounds.relaxation.relaxation import Swept
from nacc.bounds.witnesses import Witnesses
from nacc.ir import build
from nacc.ir.arrays import AnyArray
from nacc.ir.node import Array, Node
from nacc.ops import gates
from nacc.rigorous.definite import spectral_norms
from nacc.rigorous.intervals import Interval, centred
from nacc.rigorous.rounding import deflate, inflate, norm_up

_MOST_JACOBIAN_ROWS, _MOST_SAMPLES = 256, 2000


class VectorSlope:
    """Distances between values are in the same norm as those between points.

    `bound` is proven. `point` is the steepest found, where the Jacobian stretches toward `weights`.
    """

    def __init__(self, dense: Dense, node: Node, goal: Quantity) -> None:
        self.dense, self.node, self.goal = dense, node, goal
        self.members, self.program = dense.flat.units[node], dense.facts.program
        problem = Problem(
            dense.flat, *dense.facts.box, self.members, np.arange(2), self.members[:0]
        )
        self._attack = Attack(problem, self.program.seed)
        self.bound, self.boxes, self._score = array_bound(dense.facts, node, goal), 0, 0.0
        self.point: Array | None = None
        self._weights = np.zeros(node.size)

    def refine(self, budget: Allowance, tasks: Tasks) -> None:
        dense, early = self.dense, budget.share(0.15)
        for _ in range(_MOST_SAMPLES // 50):
            if not early.is_spent:
                self.consider(
                    self._attack.samples(50 if self._attack.block_work < 1e5 else 1), early
                )
        matrices = MatrixBound(dense.flat, dense.relu.units)
        if self.goal is Quantity.EUCLIDEAN and matrices.fits(budget):
            self.bound = min(self.bound, matrices.whole(self.members, budget))
        if dense.has_tangents and not budget.is_spent:
            self._split(budget, tasks)

    def consider(self, points: Array, budget: Allowance) -> None:
        rows = self._attack.random.permutation(self.node.size)[:_MOST_JACOBIAN_ROWS]
        # Corners and middles often lie on kinks, and random points beside them do not.
        points = points + 1e-9 * (self._attack.samples(len(points)) - points)
        points = np.clip(points, *self.dense.facts.box)
        jacobians = self._attack.gradients(points, self.members[rows], budget)
        jacobians[~np.isfinite(jacobians)] = 0.0
        if self.goal is Quantity.EUCLIDEAN:
            axes, sizes, _ = np.linalg.svd(jacobians, full_matrices=False)
            scores, weights = sizes[:, 0], axes[:, :, 0]
        else:
            sums = np.abs(jacobians).sum(2)
            scores, weights = sums.max(1), np.eye(len(rows))[sums.argmax(1)]
        if scores[best := scores.argmax()] > self._score or self.point is None:
            self._score, self.point, self._weights[:] = float(scores[best]), points[best], 0.0
            self._weights[rows] = weights[best]

    def restart(self, points: list[Array], budget: Allowance) -> None:
        """Forgets the steepest point, for the best of these."""
        self.point, self._score = None, 0.0
        if points:
            # Their mean is farther inside the constraints, where a nudge does no harm.
            self.consider(0.999 * np.array(points) + 0.001 * np.mean(points, 0), budget)

    def attained(self) -> float | None:
        """A weighted sum of the elements is no steeper than the array, over the weights' length."""
        if self.point is None or not is_feasible(self.program, self.point):
            return None
        weights = build.constant(self._weights.reshape(self.node.shape))
        terms = build.apply(gates.MULTIPLY, self.node, weights)
        total = build.reduce("sum", terms, tuple(range(len(terms.shape))))
        gradient = Witnesses(replace(self.program, output=total), 0.0).gradient(self.point)
        if gradient is None:
            return None
        return min(
            float(deflate(steepness(gradient, self.goal) / norm_up(self._weights))), self.bound
        )

    def _split(self, budget: Allowance, tasks: Tasks) -> None:
        relu, members = self.dense.relu, self.members

        def measure(ahead: Swept, is_open: AnyArray) -> tuple[Array, int]:
            along = relu.tangents(ahead.units, members)
            jacobians = Interval(
                *(along.units[end][..., members] for end in ("value_low", "value_high"))
            )
            return _operator_norms(jacobians, self.goal)[:, None], along.work

        def probe(goal: int, lower: Array, upper: Array) -> None:
            self.consider(lower[::4] / 2 + upper[::4] / 2, budget)

        def targets() -> Array:
            return np.array(close_enough(self._score, self._score, budget), ndmin=1)

        goals = Goals(measure, targets, probe, [0], self.dense.flat.dimension)
        outcome = refine(goals, relu, np.array([self.bound]), budget, tasks)
        self.bound, self.boxes = min(self.bound, float(outcome.bounds[0])), outcome.boxes


def array_bound(facts: Facts, node: Node, goal: Quantity) -> float:
    """From the steepest element, and from the array rules."""
    steepest = facts.of(node, goal)
    if goal is Quantity.MAXIMUM:
        return steepest
    return min(float(inflate(steepest * np.sqrt(node.size), 2)), facts.operator.get(node, np.inf))


def _operator_norms(transposed: Interval, goal: Quantity) -> Array:
    """For each box's Jacobian, which has a row for each input."""
    sizes = transposed.magnitude
    if goal is Quantity.MAXIMUM:
        return np.asarray(inflate(sizes.sum(1), sizes.shape[1]).max(1))
    middle, radius = centred(transposed)
    near = inflate(spectral_norms(middle) + spectral_norms(radius))
    return np.asarray(np.fmin(near, spectral_norms(sizes)))
