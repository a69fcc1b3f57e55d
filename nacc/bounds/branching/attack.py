"""Looks for low points of a problem, by projected gradient descent from many starts at once.

Nothing here is rounded outward: whoever uses a point must check it.
"""

from typing import Any, NamedTuple

import numpy as np

from nacc.backend import jit
from nacc.bounds.allowance import Allowance
from nacc.bounds.branching.problem import Problem
from nacc.bounds.relaxation.curves import curves_at
from nacc.bounds.relaxation.lanes import LANES, if_positive, load, new_rows, store
from nacc.bounds.relaxation.network import Indices, Kind, NetworkArrays
from nacc.bounds.relaxation.tuning import weighted_sum
from nacc.ir.node import Array

STEPS = 40
_CALL_WORK, _CURVE_WORK = 60_000, 150_000
# Enclosing this many values of a curve costs as much as the call itself.
_CURVE_VALUES = 2000


class Scored(NamedTuple):
    """Points, their values, and the most by which each exceeds a constraint."""

    points: Array
    values: Array
    excesses: Array

    def take(self, rows: Any) -> Scored:
        return Scored._make(column[rows] for column in self)

    def ranked(self, tolerance: float = 0.0) -> Scored:
        """The feasible points first, from the lowest, and then the others from the nearest."""
        return self.take(np.lexsort((self.values, np.maximum(self.excesses, tolerance))))


class Attack:
    def __init__(self, problem: Problem, seed: int) -> None:
        self.problem, self.network = problem, problem.flat.network
        self.random = np.random.default_rng(seed)
        # What a sweep over one vector of lanes counts as.
        self.block_work = len(self.network.weights) + 10 * self.network.size
        self._stops = [
            (last, curved)
            for (_, last), curved in zip(self.network.spans, self.network.curved, strict=True)
            if curved or last == self.network.size
        ]

    def samples(self, count: int) -> Array:
        """Random points. Some have coordinates on faces of the box, and some lean to one corner."""
        shares, draws = self.random.random((2, count, len(self.problem.lower)))
        # Many lie very near the lowest or the highest corner, as a sparse image does.
        ways = 2 * self.random.random(count) - 1
        leanings = (np.square(np.square(ways)) / 2 * np.sign(ways)) % 1
        leanings = np.where(np.arange(count) % 4 == 3, leanings, 0.5)[:, None]
        on_faces = draws < np.resize([0, 0.3, 0.7, 1], count)[:, None]
        shares = np.where(on_faces, shares < leanings, shares)
        return self._inside(self.problem.lower * (1 - shares) + self.problem.upper * shares)

    def _inside(self, points: Array) -> Array:
        return np.fmin(np.fmax(points, self.problem.lower), self.problem.upper)

    def score(self, points: Array, budget: Allowance) -> Scored:
        return self._scored(points, *self._sweep(points, budget)[:2])[0]

    def gradients(self, points: Array, units: Indices, budget: Allowance) -> Array:
        """Those of each of `units` at each point."""
        slopes = self._sweep(np.repeat(points, len(units), 0), budget)[2]
        found = self._gradients(slopes, np.tile(units, len(points)), budget)
        return found.reshape(len(points), len(units), -1)

    def descend(self, points: Array, steps: int, length: float, budget: Allowance) -> Scored:
        """The best point on each path. Steps shrink from `length`, a share of the box's sides.

        For the first half, every other path keeps to one case, so that no case is starved. A point
        that exceeds a constraint takes a Newton step to just inside it.
        """
        problem, at = self.problem, np.arange(len(points))
        sides, way = problem.upper - problem.lower, np.zeros(points.shape)
        cases = (at // 2 + self.random.integers(problem.cases)) % problem.cases
        is_constrained, best = bool(len(problem.constraints)), None
        steps *= 1 + 2 * is_constrained
        for step in range(steps):
            rows, excesses, slopes = self._sweep(points, budget)
            now, values = self._scored(points, rows, excesses)
            if best is not None:
                old, new = (np.maximum(each.excesses, 0.0) for each in (best, now))
                is_worse = (new > old) | (new == old) & (now.values >= best.values)
                for column, kept in zip(now, best, strict=True):
                    column[is_worse] = kept[is_worse]
            best = now
            if budget.is_late or step == steps - 1:
                break
            case = np.where((at % 2 == 1) & (2 * step < steps), cases, values.argmin(1))
            places = np.arange(rows.shape[1])
            is_own = (problem.starts[case, None] <= places) & (
                places < problem.starts[case + 1, None]
            )
            aims = problem.rows[np.where(is_own, rows, -np.inf).argmax(1)]
            excess = excesses.max(1, initial=0.0)[:, None]
            if is_constrained:
                aims = np.where(excess[:, 0] > 0, problem.constraints[excesses.argmax(1)], aims)
            gradients = np.nan_to_num(self._gradients(slopes, aims, budget) * sides)
            # What points out of the box cannot be followed.
            gradients *= np.where(gradients > 0, points > problem.lower, points < problem.upper)
            size = np.sqrt(np.square(gradients).sum(1, keepdims=True)) + 1e-300
            way = np.where(excess > 0, way, way / 2 + gradients / size)
            # Signs suit a box, and the gradient itself a ball or a narrow valley.
            is_signed = (at % 4 < (0 if is_constrained else 3))[:, None]
            move = np.where(is_signed, np.sign(way), way) * length * 0.005 ** (step / steps)
            # An equality can be met only by a step that does not overshoot.
            back = excess / size + (at % 4 > 0)[:, None] * (1e-3 * excess / size + 1e-12)
            move = np.where(excess > 0, back * gradients / size, move)
            points = self._inside(points - move * sides)
        assert best is not None
        return best

    def _scored(self, points: Array, rows: Array, excesses: Array) -> tuple[Scored, Array]:
        """With the value of each case. What is undefined counts as infinite."""
        cases = np.maximum.reduceat(rows, self.problem.starts[:-1], 1)
        values, excess = cases.min(1), excesses.max(1, initial=-np.inf)
        return Scored(points.copy(), np.fmin(values, np.inf), np.fmin(excess, np.inf)), cases

    def _sweep(self, points: Array, budget: Allowance) -> tuple[Array, Array, Array]:
        """The rows and the constraints at each point, and the units' slopes in blocks of lanes."""
        (count, inputs), size, first = points.shape, self.network.size, 0
        blocks = -(-count // LANES)
        values, slopes = new_rows(2 * blocks * size).reshape(2, blocks, size, LANES)
        padded = np.resize(points, (blocks * LANES, inputs))
        values[:, :inputs] = padded.reshape(blocks, LANES, inputs).transpose(0, 2, 1)
        values[:, inputs] = 1.0
        for last, curved in self._stops:
            _forward(self.network.arrays, first, last, values, slopes)
            for gate, members in curved.items():
                value, partials = curves_at(gate, [values[:, each] for each in members])
                for at, (each, partial) in enumerate(zip(members, partials, strict=True)):
                    values[:, each], slopes[:, each] = 0.0 if at else value, partial
                budget.spend(_CURVE_WORK * max(1, value.size // _CURVE_VALUES))
            first = last
        budget.spend(_CALL_WORK + blocks * self.block_work)
        rows, excesses = (
            _by_point(values[:, units], count)
            for units in (self.problem.rows, self.problem.constraints)
        )
        return rows, excesses, slopes

    def _gradients(self, slopes: Array, aims: Indices, budget: Allowance) -> Array:
        at, adjoints = np.arange(len(aims)), new_rows(slopes.size // LANES).reshape(slopes.shape)
        adjoints[at // LANES, aims, at % LANES] = 1.0
        _backward(self.network.arrays, slopes, adjoints)
        budget.spend(2 * _CALL_WORK + len(slopes) * self.block_work)
        return _by_point(adjoints[:, : len(self.problem.lower)], len(aims))


def _by_point(blocks: Array, count: int) -> Array:
    return blocks.transpose(0, 2, 1).reshape(len(blocks) * LANES, blocks.shape[1])[:count]


@jit.entry
def _forward(table: NetworkArrays, first: int, last: int, values: Array, slopes: Array) -> None:
    """A curved unit is left holding its argument."""
    for block in range(len(values)):
        for index in range(first, last):
            kind = table.kinds[index]
            if kind != Kind.SOURCE:
                z = weighted_sum(table, values[block], index)
                left = 0.0 if kind == Kind.RELU else -1.0 if kind == Kind.ABS else 1.0
                slope = if_positive(z, 1.0, left)
                store(values[block], index, slope * z)
                store(slopes[block], index, slope)


@jit.entry
def _backward(table: NetworkArrays, slopes: Array, adjoints: Array) -> None:
    for block in range(len(slopes)):
        own = adjoints[block]
        for index in range(len(own) - 1, -1, -1):
            passed = load(own, index) * load(slopes[block], index)
            for entry in range(table.starts[index], table.starts[index + 1]):
                source, weight = table.columns[np.uint64(entry)], table.weights[np.uint64(entry)]
                store(own, source, load(own, source) + weight * passed)
