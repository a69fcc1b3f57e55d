"""Splits the box for the output, for the named values and for the softrelu variant."""

from collections.abc import Callable, Mapping, Sequence

import numpy as np

from nacc.bounds.allowance import Allowance
from nacc.bounds.attained import SLOPES, Attained, Quantity, close_enough
from nacc.bounds.branching.goals import Goals, refine
from nacc.bounds.branching.tree import Tasks
from nacc.bounds.dense import SOFT_GOALS, Dense, row_norms
from nacc.bounds.relaxation.relaxation import Relaxation, Swept
from nacc.bounds.steepest import Steepest
from nacc.ir.arrays import AnyArray
from nacc.ir.node import Array, Node

# Splitting is pointless where one box costs more than this.
MOST_BOX_WORK = 100_000_000


class Refiner:
    """Each method tightens the facts of `dense`. `boxes` counts those that have been bounded."""

    def __init__(self, dense: Dense, found: Attained, steepest: Steepest, tasks: Tasks) -> None:
        self.dense, self.found, self.tasks = dense, found, tasks
        self.facts, self.steepest, self.boxes = dense.facts, steepest, 0

    def output(self, goals: Sequence[Quantity], budget: Allowance) -> None:
        """`goals` are the ends of the range, and then one Lipschitz constant or both."""
        relu = self.dense.relu

        def measure(ahead: Swept, is_open: AnyArray) -> tuple[Array, int]:
            bounds = np.full((len(is_open), 4), np.inf)
            bounds[:, :2] = np.transpose(self.dense.ends(ahead.units))
            steep, work = np.flatnonzero(is_open[:, 2:].any(1)), 0
            if len(steep):
                back = relu.backward(ahead.units, steep)
                bounds[steep, 2:] = np.transpose(relu.lipschitz(back.units))
                work = back.work
            return bounds[:, : len(goals)], work

        self._split_output(relu, measure, goals, 1, budget)

    def softness(self, budget: Allowance) -> None:
        soft = self.dense.soft

        def measure(ahead: Swept, is_open: AnyArray) -> tuple[Array, int]:
            back, slopes = soft.backward(ahead.units), self.dense.soft_slopes
            work = back.work + 60 * ahead.units.size
            if self.dense.has_tangents:
                along = soft.tangents(ahead.units)
                slopes = np.minimum(slopes, row_norms(along, slice(None), Quantity.EUCLIDEAN, ""))
                work += along.work
            return np.transpose(self.dense.softness(ahead.units, back.units, slopes)), work

        sweeps = self.dense.flat.dimension if self.dense.has_tangents else 1
        self._split_output(soft, measure, SOFT_GOALS, sweeps, budget)

    def names(self, seen: Mapping[Node, Array], slope: Quantity, budget: Allowance) -> None:
        """`seen` holds the least value, the greatest value and a slope that each node attains."""
        relu, flat = self.dense.relu, self.dense.flat
        nodes = [node for node in seen if node in flat.units and node.operands]
        if not nodes or not self.dense.has_tangents:
            return
        members = np.concatenate([flat.units[node] for node in nodes])
        firsts = np.cumsum([0, *(node.size for node in nodes[:-1])])

        def measure(ahead: Swept, is_open: AnyArray) -> tuple[Array, int]:
            along = relu.tangents(ahead.units, members)
            slopes = row_norms(along, members, slope)
            ends = -ahead.units["value_low"][:, members], ahead.units["value_high"][:, members]
            bounds = np.hstack([np.maximum.reduceat(each, firsts, 1) for each in (*ends, slopes)])
            return bounds, along.work

        lowest, highest, steepest = np.array([seen[node] for node in nodes]).T
        scales = np.concatenate([highest - lowest, highest - lowest, steepest])
        targets = close_enough(np.concatenate([-lowest, highest, steepest]), scales, budget)
        aims = [
            (node, goal) for goal in (Quantity.LOWEST, Quantity.HIGHEST, slope) for node in nodes
        ]
        self._split(
            relu,
            Goals(measure, lambda: targets, sweeps=flat.dimension, wanted=members),
            aims,
            budget,
        )

    def _split_output(
        self,
        relaxation: Relaxation,
        measure: Callable[[Swept, AnyArray], tuple[Array, int]],
        goals: Sequence[Quantity],
        sweeps: int,
        budget: Allowance,
    ) -> None:
        def probe(at: int, lower: Array, upper: Array) -> None:
            if goals[at] in SLOPES:
                # The steepest piece can be tiny, and climbing cannot feel it from outside.
                self.steepest.probe(lower, upper, budget)
                self.found.offer(goals[at], self.steepest.points[:1], budget)
            else:
                self.found.offer(goals[at], lower[::8] / 2 + upper[::8] / 2, budget)

        def targets() -> Array:
            return np.array([self.found.target(goal, budget) for goal in goals])

        aims = [(self.facts.program.output, goal) for goal in goals]
        patient = [at for at, goal in enumerate(goals) if goal in SLOPES]
        self._split(relaxation, Goals(measure, targets, probe, patient, sweeps), aims, budget)

    def _split(
        self,
        relaxation: Relaxation,
        goals: Goals,
        aims: Sequence[tuple[Node, Quantity]],
        budget: Allowance,
    ) -> None:
        bounds, work = (
            np.array([self.facts.of(*aim) for aim in aims]),
            goals.sweeps * relaxation.work,
        )
        if (bounds <= goals.targets()).all() or work > MOST_BOX_WORK or budget.is_spent:
            return
        outcome = refine(goals, relaxation, bounds, budget, self.tasks)
        for aim, bound in zip(aims, outcome.bounds, strict=True):
            self.facts.tighten(*aim, bound)
        self.dense.settle(outcome.sides)
        self.boxes += outcome.boxes
