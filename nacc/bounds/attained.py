"""Values that the circuit really attains, found by sampling and local search on its kernels."""

import math
from collections.abc import Iterable
from enum import Enum
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from nacc.backend.kernel import compile_program
from nacc.bounds.allowance import Allowance
from nacc.bounds.branching.points import is_feasible, value_at
from nacc.bounds.witnesses import Witnesses
from nacc.ir.node import Array, Node
from nacc.program.penalty import worst_violation
from nacc.program.program import Program
from nacc.rigorous.rounding import deflate, norm_down

# Outward rounding leaves about this much of a bound that is truly 0.
NEGLIGIBLE = 1e-280
_CALL_WORK = 40_000
_CLIMBS, _SAMPLES, _STEPS = 3, 100, 150


class Quantity(Enum):
    """What is bounded from above, under the key of its point. LOWEST is the negated value."""

    LOWEST = "lowest"
    HIGHEST = "highest"
    EUCLIDEAN = "lipschitz_euclidean"
    MAXIMUM = "lipschitz"
    SMOOTHNESS = "smoothness"
    DISTANCE = "distance"


SLOPES = (Quantity.EUCLIDEAN, Quantity.MAXIMUM)


class Incumbent(NamedTuple):
    """`direction` is the gradient for a slope, and otherwise the way that the score rises.

    A smoothness is measured between two `ends`, and its point lies halfway.
    """

    score: float
    point: Array
    direction: Array
    ends: tuple[Array, Array] | None = None


def steepness(gradient: Array, goal: Quantity) -> float:
    return float(
        norm_down(gradient)
        if goal is Quantity.EUCLIDEAN
        else deflate(np.abs(gradient).sum(), gradient.size)
    )


def close_enough(score: Any, scale: Any, budget: Allowance) -> Any:
    """The bound that leaves no gap worth work above an attained `score`, or -inf for no score."""
    target = score + budget.tolerance * np.maximum(scale, 0.0) + 1e-11 * abs(score) + NEGLIGIBLE
    return np.where(np.isfinite(score), target, -np.inf)


class Attained:
    """The best point found for each goal. Constraints call for a feasible `anchor`."""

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
        self.records: dict[Quantity, Incumbent] = {}
        self._proven: dict[Quantity, Incumbent] = {}
        self._witnesses = Witnesses(program, width)
        self.is_ready = False
        self.anchor: Array | None = None
        self._work = (
            _CALL_WORK * (20 if program.constraints else 1) + gates // 2 + 40 * program.dimension
        )
        self._random = np.random.default_rng(program.seed)

    def compile(self) -> None:
        """Builds the kernels, without which nothing is searched."""
        self._relu = compile_program(self.program, threads=self.threads)
        self._soft = compile_program(self.program, self.width, self.threads)
        self.is_ready = True

    def score(self, goal: Quantity) -> float:
        return self.records[goal].score if goal in self.records else -math.inf

    def target(self, goal: Quantity, budget: Allowance) -> float:
        """The ends of the range are held to its width, and other bounds to their own size."""
        score = scale = self.score(goal)
        if goal in (Quantity.LOWEST, Quantity.HIGHEST):
            scale = self.score(Quantity.LOWEST) + self.score(Quantity.HIGHEST)
        return float(close_enough(score, scale, budget))

    def search(self, goal: Quantity, bound: float, budget: Allowance) -> None:
        """Climbs from the best of many samples, and from the record, until that meets `bound`."""
        if not self.is_ready:
            return
        if goal is Quantity.SMOOTHNESS:
            self._search_bends(bound, budget)
            return
        self.attempt(goal, self.program.region.start, budget)
        for _ in range(_CLIMBS * (12 if budget.is_timed else 1)):
            starts: list[Incumbent] = []
            early = budget.share(0.3)
            while len(starts) < _SAMPLES and not (early.is_spent or self._is_done(goal, bound)):
                starts.append(self.attempt(goal, self.sample(len(starts) + 3), early))
            if starts:
                self.climb(goal, bound, budget, max(starts, key=lambda record: record.score))
        self.climb(goal, bound, budget)

    def climb(
        self, goal: Quantity, bound: float, budget: Allowance, start: Incumbent | None = None
    ) -> None:
        """Takes steps of changing length while they help, from the record unless given a start."""
        if goal is Quantity.SMOOTHNESS:
            return
        best, step = start or self.records.get(goal), 0.5 if start else 0.02
        for call in range(_STEPS):
            if best is None or step < 1e-7 or budget.is_spent or self._is_done(goal, bound):
                return
            trial = step * 4 ** self._random.uniform(-1, 1)
            tried = self.attempt(goal, self._proposal(goal, best, call % 3, trial, budget), budget)
            best, step = (
                (tried, min(1.3 * trial, 2.0)) if tried.score > best.score else (best, 0.85 * step)
            )

    def offer(self, goal: Quantity, points: Iterable[Array], budget: Allowance) -> None:
        """Tries points that another search found promising."""
        if self.is_ready and goal is not Quantity.SMOOTHNESS:
            for point in points:
                self.attempt(goal, point, budget)

    def _is_done(self, goal: Quantity, bound: float) -> bool:
        score = self.score(goal)
        return goal in self.records and (
            bound - score <= 1e-9 * abs(score) + NEGLIGIBLE or not self.halves.any()
        )

    def sample(self, turn: int = 0) -> Array:
        """A random point: by turns inside the box, on some of its faces, and at a corner."""
        shares, draws = self._random.random((2, len(self.lower)))
        shares = np.where(draws < (0, 0.3, 0.6, 1)[turn % 4], np.rint(shares), shares)
        return self.inside(self.lower * (1 - shares) + self.upper * shares)

    def inside(self, point: Array) -> Array:
        """A point of the box, drawn toward the anchor if it exceeds a constraint."""
        for share in (1.0, 0.9, 0.5, 0.2, 0.05, 1e-3, 1e-6):
            if share < 1 and self.anchor is not None:
                trial = self.anchor + share * (point - self.anchor)
            else:
                trial = point
            trial = np.fmin(np.fmax(trial, self.lower), self.upper)
            if self.anchor is None or value_at(self.program, self._violation, trial) <= 0:
                return trial
        assert self.anchor is not None
        return self.anchor

    @cached_property
    def _violation(self) -> Node:
        return worst_violation(self.program)

    def attempt(self, goal: Quantity, point: Array, budget: Allowance) -> Incumbent:
        """Evaluates the point. Where the circuit is undefined, its score is -inf."""
        if goal in SLOPES:
            # Corners, middles and starts often lie on kinks, and random points beside them do not.
            point = point + 1e-9 * (self.sample() - point)
        point = self.inside(point)
        budget.spend(self._work)
        value, gradient = self._relu.value_and_grad(point)
        if goal is Quantity.DISTANCE:
            budget.spend(self._work)
            soft, soft_gradient = self._soft.value_and_grad(point)
            score, gradient = abs(soft - value), np.sign(soft - value) * (soft_gradient - gradient)
        elif goal in SLOPES:
            score = steepness(gradient, goal)
        else:
            score, gradient = (value, gradient) if goal is Quantity.HIGHEST else (-value, -gradient)
        score = float(score) if math.isfinite(value) and math.isfinite(score) else -math.inf
        return self._keep(goal, Incumbent(score, point, gradient))

    def _keep(self, goal: Quantity, record: Incumbent) -> Incumbent:
        if self.score(goal) < record.score < math.inf:
            self.records[goal] = record
        return record

    def _proposal(
        self, goal: Quantity, start: Incumbent, kind: int, step: float, budget: Allowance
    ) -> Array:
        """A step along the start's direction, along its signs, or at random."""
        point, direction = start.point, start.direction
        if kind == 2:
            direction = self._random.standard_normal(len(point))
        elif goal in SLOPES:
            # The gradient's norm rises along the Hessian times the gradient.
            offset = self.scaled(
                direction if goal is Quantity.EUCLIDEAN else np.sign(direction), step
            )
            ahead, behind = (self._relu.value_and_grad(point + way * offset)[1] for way in (1, -1))
            direction = ahead - behind
            budget.spend(2 * self._work)
        return self.inside(point + self.scaled(np.sign(direction) if kind else direction, step))

    def scaled(self, direction: Array, step: float) -> Array:
        """At most `step` times half of each side."""
        unit = direction / np.abs(direction).max(initial=0.0)
        return np.asarray(np.nan_to_num(step * self.halves * unit))

    def _search_bends(self, bound: float, budget: Allowance) -> None:
        self._keep(Quantity.SMOOTHNESS, Incumbent(0.0, self.program.region.start, self.halves))
        early = budget.share(0.7)
        for _ in range(100 if budget.is_timed else 16):
            self._follow_bend(self.sample(), self.sample(), early)
            if early.is_spent or self._is_done(Quantity.SMOOTHNESS, bound):
                break
        # Random points seldom fall inside a bend, where the two variants differ.
        inside = self.attempt(Quantity.DISTANCE, self.records[Quantity.SMOOTHNESS].point, budget)
        if inside.score > 0:
            self.climb(Quantity.DISTANCE, math.inf, budget, inside)

    def _follow_bend(self, one: Array, other: Array, budget: Allowance) -> None:
        """Halves a segment toward the sharpest change of the gradient, then turns it along that."""

        def gradient(point: Array) -> Array:
            budget.spend(self._work)
            value, found = self._soft.value_and_grad(point)
            return found if math.isfinite(value) else found * math.nan

        first, second, previous = gradient(one), gradient(other), 0.0
        for _ in range(40):
            middle, change = one / 2 + other / 2, norm_down(second - first)
            length = norm_down(other - one)
            # A change that is mostly rounding error shows nothing.
            if not change > 1e-7 * norm_down(first) or not length > 1e-9 * norm_down(middle):
                return
            self._keep(
                Quantity.SMOOTHNESS,
                Incumbent(float(change / length), middle, second - first, (one, other)),
            )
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

    def prove(self) -> None:
        """Lowers each score to what its point is proven to attain, and forgets those with none."""
        for goal, record in list(self.records.items()):
            if record is not self._proven.get(goal):
                score, earlier = self._proven_score(goal, record), self._proven.get(goal)
                if score > (earlier.score if earlier else -math.inf):
                    self._proven[goal] = record._replace(score=score)
        self.records = {goal: self._proven[goal] for goal in self.records if goal in self._proven}

    def _proven_score(self, goal: Quantity, record: Incumbent) -> float:
        if not all(is_feasible(self.program, point) for point in record.ends or [record.point]):
            return -math.inf
        if goal in SLOPES:
            gradient = self._witnesses.gradient(record.point)
            return -math.inf if gradient is None else steepness(gradient, goal)
        if goal is Quantity.SMOOTHNESS:
            return self._witnesses.bend(*record.ends) if record.ends else 0.0
        if goal is Quantity.DISTANCE:
            return self._witnesses.distance(record.point)
        value = self._witnesses.value(record.point)
        return float(value.lower if goal is Quantity.HIGHEST else -value.upper)
