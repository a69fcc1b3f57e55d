"""Chooses how to branch, and spends an allowance on one problem."""

import math
from dataclasses import replace

from nacc.bounds.allowance import Allowance
from nacc.bounds.branching.duals import Duals
from nacc.bounds.branching.inputs import InputBranching
from nacc.bounds.branching.kinks import KinkBranching
from nacc.bounds.branching.problem import Problem
from nacc.bounds.branching.ranges import RangeBranching
from nacc.bounds.branching.tighten import tighten
from nacc.bounds.branching.tree import Branching, Quest, Tasks, Tree
from nacc.bounds.relaxation.relaxation import ValueRelaxation
from nacc.ir.arrays import AnyArray

# The most work on one sweep, and on the ranges of the root. Neither depends on the allowance, so
# that a search toward a lower target, with no time limit, bounds only nodes that this one did.
SWEEP_WORK, TIGHTENING_WORK = 2_000_000_000, 10_000_000_000
# Of two trees on one problem, that with the higher bound gets this many times the other's work.
LEAD = 3


class Search:
    """What all searches on one network and box share. `nodes` counts those bounded so far."""

    def __init__(
        self, problem: Problem, budget: Allowance, tasks: Tasks, sweep_work: int = SWEEP_WORK
    ) -> None:
        self.tasks, self.nodes, self._tightening_work = tasks, 0, 0
        box = problem.lower, problem.upper
        self.relaxation = ValueRelaxation(problem.flat, *box, 0.0, sweep_work)
        self.problem = replace(problem, flat=self.relaxation.flat)
        self._tightened: AnyArray | None = None
        budget.spend(self.relaxation.work)

    def tightened(self, budget: Allowance) -> AnyArray:
        if self._tightened is None:
            share = budget.share(1.0, TIGHTENING_WORK)
            self._tightened = self.relaxation.units.copy()
            tighten(Duals(self.problem), self._tightened, share, self.tasks)
            self._tightening_work = share.spent
        return self._tightened

    def bound(self, quest: Quest, budget: Allowance, part: Problem | None = None) -> float:
        """A lower bound on the problem or a `part` of its cases, infinite if none is feasible."""
        problem = replace(part or self.problem, flat=self.problem.flat)
        race = _Race(quest, budget, self.tasks)
        if not problem.is_small and self._tightened is None:
            race.plant(KinkBranching(problem, self.relaxation.units), budget)
        if not problem.is_small and not race.is_settled:
            units = self.tightened(budget)
            ranges = RangeBranching(problem, units, budget)
            race.run(
                KinkBranching(problem, units),
                ranges if ranges.is_deep else None,
                self._tightening_work,
            )
        # Only smaller boxes can close what is left once the kinks are used up.
        if not race.is_settled:
            race.run(InputBranching(problem, self.relaxation))
        self.nodes += sum(tree.bounded for tree in race.trees)
        return race.bound


class _Race:
    """Trees on one problem. The best of their bounds counts."""

    def __init__(self, quest: Quest, budget: Allowance, tasks: Tasks) -> None:
        self.quest, self.budget, self.tasks = quest, budget, tasks
        self.trees: list[Tree] = []

    @property
    def bound(self) -> float:
        return max((float(tree.bounds[0]) for tree in self.trees), default=-math.inf)

    @property
    def is_settled(self) -> bool:
        is_over = self.quest.is_over or self.budget.is_spent
        return bool(self.trees) and (is_over or self.bound >= self.quest.target)

    def plant(self, branching: Branching, budget: Allowance) -> Tree:
        self.trees.append(Tree(branching, self.quest, budget))
        return self.trees[-1]

    def run(self, first: Branching, rival: Branching | None = None, handicap: float = 0) -> None:
        """Grows a tree to its end. A rival's takes turns with it, after `handicap` operations."""
        tree, other, lead = self.plant(first, self.budget), None, -handicap
        while not self.is_settled:
            turn = self.budget.share(1.0)
            is_behind = other is None or other.bounds[0] <= tree.bounds[0]
            if rival is None or lead <= 0:
                if not tree.step(turn, self.tasks):
                    return
                lead += turn.spent * (1 if is_behind else LEAD)
                continue
            if other is None:
                other = self.plant(rival, turn)
            elif not other.step(turn, self.tasks):
                rival = None
            lead -= turn.spent * (LEAD if is_behind else 1)
