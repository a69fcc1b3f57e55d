"""Splits the box for the output, for the named values and for the softrelu variant."""

from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Executor

import numpy as np

from nacc.bounds.allowance import Allowance
from nacc.bounds.attained import SLOPES, Attained, Goal, close_enough
from nacc.bounds.relaxation.relaxation import Relaxation
from nacc.bounds.search.dense import SOFT_GOALS, Dense, row_norms
from nacc.bounds.search.splitting import Boxes, Measured, SplitGoals, split
from nacc.bounds.steepest import Steepest
from nacc.ir.arrays import AnyArray
from nacc.ir.node import Array, Node

# Splitting is pointless where one box costs more than this.
MOST_BOX_WORK = 100_000_000
_BATCH_UNITS = 40_000


class Refiner:
    """Each method tightens the facts of `dense`. `boxes` counts those that have been bounded."""

    def __init__(self, dense: Dense, found: Attained, steepest: Steepest, pool: Executor) -> None:
        self.dense, self.found, self.pool = dense, found, pool
        self.facts, self.steepest, self.boxes = dense.facts, steepest, 0

    def output(self, goals: Sequence[Goal], budget: Allowance) -> None:
        """`goals` are the ends of the range, and then one Lipschitz constant or both."""
        relu = self.dense.relu

        def measure(boxes: Boxes, is_open: AnyArray) -> Measured:
            ahead = relu.forward(boxes.lower, boxes.upper, boxes.sides)
            bounds = np.full((len(boxes.axes), 4), np.inf)
            bounds[:, :2] = np.transpose(self.dense.ends(ahead.units))
            steep, work = np.flatnonzero(is_open[:, 2:].any(1)), ahead.work
            if len(steep):
                back = relu.backward(ahead.units, steep)
                bounds[steep, 2:] = np.transpose(relu.lipschitz(back.units))
                work += back.work
            return Measured(
                relu.sides(ahead.units), bounds[:, : len(goals)], ahead.branching_score, work
            )

        self._split_output(relu, measure, goals, 1, budget)

    def softness(self, budget: Allowance) -> None:
        soft = self.dense.soft

        def measure(boxes: Boxes, is_open: AnyArray) -> Measured:
            ahead = soft.forward(boxes.lower, boxes.upper, boxes.sides)
            back, slopes = soft.backward(ahead.units), self.dense.soft_slopes
            work = ahead.work + back.work + 60 * ahead.units.size
            if self.dense.has_tangents:
                along = soft.tangents(ahead.units)
                slopes = np.minimum(slopes, row_norms(along, slice(None), Goal.EUCLIDEAN, ""))
                work += along.work
            bounds = np.transpose(self.dense.softness(ahead.units, back.units, slopes))
            return Measured(soft.sides(ahead.units), bounds, ahead.branching_score, work)

        sweeps = self.dense.flat.dimension if self.dense.has_tangents else 1
        self._split_output(soft, measure, SOFT_GOALS, sweeps, budget)

    def names(self, seen: Mapping[Node, Array], slope: Goal, budget: Allowance) -> None:
        """`seen` holds the least value, the greatest value and a slope that each node attains."""
        relu, flat = self.dense.relu, self.dense.flat
        nodes = [node for node in seen if node in flat.units and node.operands]
        if not nodes or not self.dense.has_tangents:
            return
        members = np.concatenate([flat.units[node] for node in nodes])
        firsts = np.cumsum([0, *(node.size for node in nodes[:-1])])

        def measure(boxes: Boxes, is_open: AnyArray) -> Measured:
            ahead = relu.forward(boxes.lower, boxes.upper, boxes.sides, members)
            along = relu.tangents(ahead.units, members)
            slopes = row_norms(along, members, slope)
            ends = -ahead.units["value_low"][:, members], ahead.units["value_high"][:, members]
            bounds = np.hstack([np.maximum.reduceat(each, firsts, 1) for each in (*ends, slopes)])
            return Measured(
                relu.sides(ahead.units), bounds, ahead.branching_score, ahead.work + along.work
            )

        lowest, highest, steepest = np.array([seen[node] for node in nodes]).T
        scales = np.concatenate([highest - lowest, highest - lowest, steepest])
        targets = close_enough(np.concatenate([-lowest, highest, steepest]), scales, budget)
        aims = [(node, goal) for goal in (Goal.LOWEST, Goal.HIGHEST, slope) for node in nodes]
        self._split(relu, SplitGoals(measure, None, lambda: targets), aims, flat.dimension, budget)

    def _split_output(
        self,
        relaxation: Relaxation,
        measure: Callable[[Boxes, AnyArray], Measured],
        goals: Sequence[Goal],
        sweeps: int,
        budget: Allowance,
    ) -> None:
        def probe(at: int, lower: Array, upper: Array) -> None:
            if goals[at] in SLOPES and len(lower):
                # The steepest piece can be tiny, and climbing cannot feel it from outside.
                self.steepest.probe(lower, upper, budget)
                self.found.offer(goals[at], self.steepest.points[:1], budget)
            else:
                self.found.offer(goals[at], lower[::8] / 2 + upper[::8] / 2, budget)

        def targets() -> Array:
            return np.array([self.found.target(goal, budget) for goal in goals])

        aims = [(self.facts.program.output, goal) for goal in goals]
        patient = [at for at, goal in enumerate(goals) if goal in SLOPES]
        self._split(relaxation, SplitGoals(measure, probe, targets, patient), aims, sweeps, budget)

    def _split(
        self,
        relaxation: Relaxation,
        search: SplitGoals,
        aims: Sequence[tuple[Node, Goal]],
        sweeps: int,
        budget: Allowance,
    ) -> None:
        """One box costs about `sweeps` times what the whole box did."""
        bounds, work = np.array([self.facts.of(*aim) for aim in aims]), sweeps * relaxation.work
        if (bounds <= search.targets()).all() or work > MOST_BOX_WORK or budget.is_spent:
            return
        whole = Boxes.whole(*self.facts.box, relaxation.sides(relaxation.units), bounds)
        batch = min(_BATCH_UNITS // (sweeps * len(relaxation.units)), MOST_BOX_WORK // work)
        outcome = split(search, whole, max(batch, 1), budget, self.pool)
        for aim, bound in zip(aims, outcome.bounds, strict=True):
            self.facts.tighten(*aim, bound)
        self.dense.settle(outcome.sides)
        self.boxes += outcome.boxes
