"""Branching on kinks: the whole box keeps one relaxation, and multipliers hold each branch."""

import numpy as np

from nacc.bounds.branching.duals import Duals
from nacc.bounds.branching.problem import Problem
from nacc.bounds.branching.tree import Bounded, Nodes, twins
from nacc.bounds.relaxation.dual import Dual
from nacc.bounds.relaxation.lanes import LANES
from nacc.bounds.relaxation.network import Kind
from nacc.ir.arrays import AnyArray

_ROOT_STEPS, _ROOT_RATE = 100, 0.3
_STEPS, _RATE = 15, 0.3
_CANDIDATES, _LOWER_WEIGHT = 4, 0.3


class KinkBranching:
    """A node is a case, a side and a parameter for each free unit, and the next kink to split."""

    batch, least_round = LANES // 2, LANES

    def __init__(self, problem: Problem, units: AnyArray) -> None:
        self.problem, self.units, self.duals = problem, units, Duals(problem)
        dual = self.duals.start(units, problem.rows[:1])
        self.free = np.flatnonzero(dual.is_free)
        self._usual = dual.sides[self.free, 0], dual.parameters[self.free, 0]
        kinds = problem.flat.network.kinds[self.free]
        self._left = np.where(kinds == Kind.ABS, -1.0, 0.0)
        self._gaps = np.where(kinds < Kind.CURVED, units["upper_offset"][self.free], 0.0)
        self._gaps[kinds == Kind.RESULT] = 0.0

    def roots(self, target: float) -> Bounded:
        rows, parts = self.problem.rows, []
        for first in range(0, len(rows), LANES):
            aims = rows[first : first + LANES]
            sides, parameters = (np.tile(row, (len(aims), 1)) for row in self._usual)
            nodes: Nodes = {"aim": aims, "sides": sides.astype(np.int8), "parameters": parameters}
            nodes["bound"] = self.units["low"][aims]
            found = self._bound(nodes, target, _ROOT_STEPS, _ROOT_RATE)
            if (nodes["bound"] < target).any():
                bounds, work = self.duals.with_planes(self.units, aims, target)
                nodes["bound"] = np.maximum(nodes["bound"], bounds)
                found = found._replace(work=found.work + work)
            parts.append(found)
        return Bounded.joined(parts)

    def expand(self, nodes: Nodes, target: float, level: float) -> Bounded:
        children = twins(nodes)
        at = np.arange(len(children["bound"]))
        place = at, children["choice"]
        children["sides"][place] = 1 - 2 * (at % 2)
        children["parameters"][place] = children["multipliers"][at, at % 2]
        return self._bound(children, target, _STEPS, _RATE)

    def _bound(self, nodes: Nodes, target: float, steps: int, rate: float) -> Bounded:
        free, count, problem = self.free, len(nodes["aim"]), self.problem
        dual = self.duals.start(self.units, nodes["aim"])
        dual.sides[free, :count] = nodes["sides"].T
        dual.parameters[free, :count] = nodes["parameters"].T
        work = self.duals.tune(self.units, steps, rate, target)
        nodes["bound"] = np.maximum(nodes["bound"], dual.bounds[0, :count])
        nodes["parameters"] = dual.parameters[free, :count].T.astype(np.float32)
        slopes = dual.coefficients[: len(problem.lower), :count].T
        points = np.where(slopes > 0, problem.lower, problem.upper)
        nodes["choice"], nodes["multipliers"] = np.full(count, -1), np.zeros((count, 2))
        if len(free) and (nodes["bound"] < target).any():
            work += self._choose(nodes, dual)
        return Bounded(nodes, points, work + 200 * len(free) + 2 * len(self.units))

    def _choose(self, nodes: Nodes, dual: Dual) -> int:
        """Tries both sides of the kinks whose lines lose most, and keeps the best."""
        free, lanes = self.free, np.arange(len(nodes["aim"]))
        coefficients = dual.coefficients[free, : len(lanes)].T
        losses = np.nan_to_num(np.abs(coefficients) * self._gaps) * np.where(
            coefficients < 0, 1, _LOWER_WEIGHT
        )
        is_open = (nodes["sides"] == 0) & (self._gaps > 0)
        ranked = np.argsort(np.where(is_open, -losses, 1.0), 1, kind="stable")[:, :_CANDIDATES]
        before, best, work = dual.bounds[0, lanes], np.full(len(lanes), -np.inf), 0
        for choices in ranked.T:
            place, left = (free[choices], lanes), self._left[choices]
            side, parameter = dual.sides[place], dual.parameters[place]
            # These leave the bound as it is where the lower line was in use.
            weight = np.maximum(coefficients[lanes, choices], 0.0) * (1 - left)
            multipliers, gains = np.stack([weight * (1 - parameter), weight * parameter], 1), []
            multipliers = np.where(multipliers > 0, multipliers, 0.0)
            for at in range(2):
                dual.sides[place], dual.parameters[place] = 1 - 2 * at, 0.0
                work += self.duals.tune(self.units, 0, 0.0, 0.0)
                gains.append(dual.bounds[0, lanes] - before)
            dual.sides[place], dual.parameters[place] = side, parameter
            multipliers *= np.transpose(gains) < 0
            # Much of a gain comes only with tuning, so a loss here counts for nothing.
            scores = np.nan_to_num(np.maximum(gains, 0.0).sum(0) + losses[lanes, choices] / 10)
            is_better = is_open[lanes, choices] & (scores > best)
            best[is_better] = scores[is_better]
            nodes["choice"][is_better] = choices[is_better]
            nodes["multipliers"][is_better] = multipliers[is_better]
        return work
