"""Branching on kinks, where each node tightens the ranges of all later levels again.

Such a node costs about as much as fifty of kinks.py. It pays in a deep network, where one early
kink can keep dozens of later ones unstable.
"""

import math
from dataclasses import replace

import numpy as np

from nacc.bounds.allowance import Allowance
from nacc.bounds.branching.duals import Duals
from nacc.bounds.branching.problem import Problem
from nacc.bounds.branching.tighten import aim_at_ends, in_groups, straddles, tighten
from nacc.bounds.branching.tree import Bounded, Nodes, in_turn, twins
from nacc.bounds.relaxation.lanes import LANES
from nacc.bounds.relaxation.network import Kind
from nacc.ir.arrays import AnyArray
from nacc.ir.node import Array

_STEPS, _RATE = 40, 0.3
# What a kink's own chord loses counts for less, since the other tree wins that back more cheaply.
_OWN_WEIGHT = 0.3
_NODE_WORK = 500_000


class RangeBranching:
    """A node is a range and a side for each unstable kink, a bound for each case, and a kink."""

    batch, least_round = 1, 2

    def __init__(self, problem: Problem, units: AnyArray, budget: Allowance) -> None:
        self.problem, self.units, self.duals = problem, units, Duals(problem)
        self.network, self._budget = problem.flat.network, budget
        self.kinks = np.flatnonzero(self.network.is_kink & straddles(units))

    @property
    def is_deep(self) -> bool:
        """Whether the unstable kinks lie on several levels."""
        return len(np.unique(self.network.levels[self.kinks])) > 1

    def roots(self, target: float) -> Bounded:
        node = {end: self.units[end][self.kinks] for end in ("low", "high")}
        node["sides"] = np.zeros(len(self.kinks), dtype=np.int8)
        node["cases"] = self.units["low"][self.problem.rows]
        return self._bound(node, len(self.network.spans), target)

    def expand(self, nodes: Nodes, target: float, level: float) -> Bounded:
        children, parts = twins(nodes), []
        for at, choice in enumerate(children["choice"]):
            node = {key: column[at] for key, column in children.items()}
            node["sides"][choice], node[("low", "high")[at % 2]][choice] = 1 - 2 * (at % 2), 0.0
            parts.append(self._bound(node, self.network.levels[self.kinks[choice]], target))
        return Bounded.joined(parts)

    def _bound(self, node: Nodes, after: int, target: float) -> Bounded:
        """One node, whose ranges are new `after` that level."""
        problem, units, cases = self.problem, self.units.copy(), node["cases"]
        held = np.zeros(len(units), dtype=np.int8)
        units["low"][self.kinks], units["high"][self.kinks] = node["low"], node["high"]
        held[self.kinks] = node["sides"]
        # Threads share no count, so that the work is the same with any number of them.
        own = replace(self._budget, operations=math.inf, whole=None, spent=_NODE_WORK)
        if not tighten(self.duals, units, own, in_turn, held, after):
            cases[:] = np.inf
        worst, slopes = math.inf, np.zeros(len(units))
        # If time ran out, some lines are still those of wider ranges, and parents' bounds stand.
        open_cases = np.flatnonzero((cases < target) & (not own.is_late))
        for first in range(0, len(open_cases), LANES):
            chosen = open_cases[first : first + LANES]
            dual = self.duals.start(units, problem.rows[chosen], held=held)
            own.spend(self.duals.tune(units, _STEPS, _RATE, target))
            cases[chosen] = np.maximum(cases[chosen], dual.bounds[0, : len(chosen)])
            if cases[chosen].min() < worst:
                worst, slopes = (
                    cases[chosen].min(),
                    dual.coefficients[:, cases[chosen].argmin()].copy(),
                )
        node |= {end: units[end][self.kinks] for end in ("low", "high")}
        node["bound"] = np.array(cases.min())
        node["choice"] = np.array(self._choose(units, slopes, own) if worst < target else -1)
        point = np.where(slopes[: len(problem.lower)] > 0, problem.lower, problem.upper)
        return Bounded({key: row[None] for key, row in node.items()}, point[None], own.spent)

    def _choose(self, units: AnyArray, coefficients: Array, budget: Allowance) -> int:
        """The kink whose chord loses most, in the bound itself and through later kinks' ranges."""
        kinks, levels, own = self.kinks, self.network.levels[self.kinks], units[self.kinks]
        gaps = np.where(straddles(own), own["upper_offset"], 0.0)
        direct = np.maximum(-coefficients[kinks], 0.0)
        # How fast a chord's height at 0 falls as each end of its range moves in.
        rates = np.square(
            np.stack([own["high"], own["low"]], 1) / (own["high"] - own["low"])[:, None]
        )
        rates[self.network.kinds[kinks] == Kind.ABS] *= 2
        pulls = direct.copy()
        for level in np.unique(levels)[:0:-1]:
            earlier = levels < level
            for group in in_groups(np.flatnonzero((levels == level) & (pulls * gaps > 0))):
                dual = aim_at_ends(self.duals, units, kinks[group], None)
                budget.spend(self.duals.tune(units, 0, 0.0, 0.0))
                chords = np.maximum(-dual.coefficients[kinks[earlier], : 2 * len(group)], 0.0)
                pulls[earlier] += (chords * (pulls[group, None] * rates[group]).ravel()).sum(1)
        scores = np.nan_to_num((pulls - (1 - _OWN_WEIGHT) * direct) * gaps)
        return int(scores.argmax()) if scores.max() > 0 else -1
