"""Values that the circuit really attains, found by sampling and local search on its kernels."""

from __future__ import annotations

import math
from dataclasses import replace
from enum import Enum
from functools import cached_property
from typing import NamedTuple

import numpy as np

from nacc.analysis.budget import Budget
from nacc.certify import check_certificate
from nacc.codegen.kernel import Kernel, compile_program
from nacc.graph.node import Array
from nacc.graph.program import Program
from nacc.rigorous.rounding import norm_down

MOST_GATES = 400_000_000
_CALL_WORK = 40_000
_CALLS = 600


class Goal(Enum):
    """What is bounded from above, under the key of its point. LOWEST is the negated value."""

    LOWEST = "lowest"
    HIGHEST = "highest"
    EUCLIDEAN = "lipschitz_euclidean"
    MAXIMUM = "lipschitz"
    SMOOTHNESS = "smoothness"
    DISTANCE = "distance"


SLOPES = (Goal.EUCLIDEAN, Goal.MAXIMUM)


class Record(NamedTuple):
    """`direction` is the gradient for a slope, and otherwise the way that the score rises."""

    score: float
    point: Array
    direction: Array


class Attained:
    """The best point found for each goal. A circuit of over MOST_GATES is never evaluated."""

    def __init__(
        self,
        program: Program,
        box: tuple[Array, Array],
        width: float,
        gates: int,
        threads: int | None,
    ) -> None:
        self.program, self.width, self.threads = program, width, threads
        self.lower, self.upper = box
        self.halves = self.upper / 2 - self.lower / 2
        self.records: dict[Goal, Record] = {}
        self.is_affordable = gates <= MOST_GATES
        self._work = _CALL_WORK + gates // 2 + 40 * program.dimension
        self._random = np.random.default_rng(program.seed)

    @cached_property
    def _relu(self) -> Kernel:
        return compile_program(self.program, threads=self.threads)

    @cached_property
    def _soft(self) -> Kernel:
        return compile_program(self.program, self.width, self.threads)

    def score(self, goal: Goal) -> float:
        return self.records[goal].score if goal in self.records else -math.inf

    def target(self, goal: Goal, tolerance: float) -> float:
        """The bound that would be close enough. The ends of the range are held to its width."""
        score = scale = self.score(goal)
        if goal in (Goal.LOWEST, Goal.HIGHEST):
            scale = self.score(Goal.LOWEST) + self.score(Goal.HIGHEST)
        return (
            score + tolerance * max(scale, 0.0) + 1e-11 * abs(score) + 1e-280
            if score > -math.inf
            else score
        )

    def search(self, goal: Goal, bound: float, budget: Budget) -> None:
        """Samples the box and climbs from the best point, until that is as good as `bound`."""
        if not self.is_affordable:
            return
        if goal is Goal.SMOOTHNESS:
            self._search_bends(bound, budget)
            return
        sampled, step = goal in self.records, 0.5
        self.attempt(goal, self.program.region.start, budget)
        early = budget.share(0.3)
        for call in range(_CALLS * (5 if budget.is_timed else 1)):
            if budget.is_spent or self._is_done(goal, bound):
                break
            if goal not in self.records or not (sampled or early.is_spent or call > _CALLS // 3):
                self.attempt(goal, self.sample(corner=call % 4 == 0), early)
                continue
            trial = step * 4 ** self._random.uniform(-1, 1)
            rose = self.attempt(goal, self._proposal(goal, call % 3, trial, budget), budget)
            step = min(trial, 2.0) if rose else 0.9 * step if step > 1e-7 else 0.5

    def _is_done(self, goal: Goal, bound: float) -> bool:
        score = self.score(goal)
        return goal in self.records and (
            bound - score <= 1e-9 * abs(score) + 1e-280 or not self.halves.any()
        )

    def sample(self, *, corner: bool = False) -> Array:
        shares = self._random.random(len(self.lower))
        shares = np.rint(shares) if corner else shares
        return self.inside(self.lower * (1 - shares) + self.upper * shares)

    def inside(self, point: Array) -> Array:
        return np.fmin(np.fmax(point, self.lower), self.upper)

    def attempt(self, goal: Goal, point: Array, budget: Budget) -> bool:
        """Evaluates the point, and says whether it set a record."""
        if goal in SLOPES:
            # Corners, middles and starts often lie on kinks, and a random point beside them does not.
            point = self.inside(point + 1e-9 * (self.sample() - point))
        budget.spend(self._work)
        value, gradient = self._relu.value_and_grad(point)
        if goal is Goal.DISTANCE:
            budget.spend(self._work)
            soft, soft_gradient = self._soft.value_and_grad(point)
            score, gradient = abs(soft - value), np.sign(soft - value) * (soft_gradient - gradient)
        elif goal in SLOPES:
            score = norm_down(gradient) if goal is Goal.EUCLIDEAN else np.abs(gradient).sum()
        else:
            score, gradient = (value, gradient) if goal is Goal.HIGHEST else (-value, -gradient)
        return math.isfinite(value) and self._keep(goal, Record(float(score), point, gradient))

    def _keep(self, goal: Goal, record: Record) -> bool:
        if rose := self.score(goal) < record.score < math.inf:
            self.records[goal] = record
        return rose

    def _proposal(self, goal: Goal, kind: int, step: float, budget: Budget) -> Array:
        """A step along the record's direction, along its signs, or at random."""
        _, point, direction = self.records[goal]
        if kind == 2:
            direction = self._random.standard_normal(len(point))
        elif goal in SLOPES:
            # The gradient's norm rises along the Hessian times the gradient.
            offset = self.scaled(direction if goal is Goal.EUCLIDEAN else np.sign(direction), step)
            ahead, behind = (self._relu.value_and_grad(point + way * offset)[1] for way in (1, -1))
            direction = ahead - behind
            budget.spend(2 * self._work)
        return self.inside(point + self.scaled(np.sign(direction) if kind else direction, step))

    def scaled(self, direction: Array, step: float) -> Array:
        """At most `step` times half of each side."""
        return np.nan_to_num(step * self.halves * (direction / np.abs(direction).max(initial=0.0)))

    def _search_bends(self, bound: float, budget: Budget) -> None:
        for _ in range(100 if budget.is_timed else 16):
            self._follow_bend(self.sample(), self.sample(), budget)
            if budget.is_spent or self._is_done(Goal.SMOOTHNESS, bound):
                break
        if Goal.SMOOTHNESS in self.records:
            self.attempt(Goal.DISTANCE, self.records[Goal.SMOOTHNESS].point, budget)

    def _follow_bend(self, one: Array, other: Array, budget: Budget) -> None:
        """Halves a segment toward the sharpest change of the gradient, then turns it along that."""

        def gradient(point: Array) -> Array:
            budget.spend(self._work)
            return self._soft.value_and_grad(point)[1]

        first, second, previous = gradient(one), gradient(other), 0.0
        for _ in range(40):
            middle, change = one / 2 + other / 2, norm_down(second - first)
            length = norm_down(other - one)
            # A change that is mostly rounding error shows nothing.
            if not change > 1e-7 * norm_down(first) or not length > 1e-9 * norm_down(middle):
                return
            self._keep(Goal.SMOOTHNESS, Record(float(change / length), middle, second - first))
            if budget.is_spent:
                return
            if change / length < 1.01 * previous:
                offset = (second - first) / change * length / 3
                one, other = self.inside(middle - offset), self.inside(middle + offset)
                first, second = gradient(one), gradient(other)
            elif norm_down((between := gradient(middle)) - first) > norm_down(second - between):
                other, second = middle, between
            else:
                one, first = middle, between
            previous = change / length

    def drop_kinks(self) -> None:
        """Forgets a slope unless the circuit is proven differentiable at its point."""
        plain = replace(self.program, constraints=())
        for goal in SLOPES:
            if goal in self.records:
                point = self.records[goal].point
                if check_certificate(plain, point, point[None], np.ones(1), 1.0, 1.0).refused:
                    del self.records[goal]
