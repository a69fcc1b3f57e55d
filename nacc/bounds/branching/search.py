"""Chooses how to branch, and spends an allowance on one problem."""

import math

from nacc.bounds.allowance import Allowance
from nacc.bounds.branching.inputs import InputBranching
from nacc.bounds.branching.kinks import KinkBranching
from nacc.bounds.branching.problem import Problem
from nacc.bounds.branching.tighten import tighten
from nacc.bounds.branching.tree import Branching, Quest, Tasks, Tree
from nacc.bounds.relaxation.relaxation import ValueRelaxation
from nacc.ir.arrays import AnyArray

# The most work on one sweep, and on the ranges of the root. Neither depends on the allowance, so
# that a search toward a lower target, with no time limit, bounds only nodes that this one did.
SWEEP_WORK, _TIGHTENING_WORK = 2_000_000_000, 10_000_000_000


class Search:
    """What all searches on one network and box share. `nodes` counts those bounded so far."""

    def __init__(
        self, problem: Problem, budget: Allowance, tasks: Tasks, sweep_work: int = SWEEP_WORK
    ) -> None:
        self.problem, self.tasks, self.nodes = problem, tasks, 0
        box = problem.lower, problem.upper
        self.relaxation = ValueRelaxation(problem.flat, *box, 0.0, sweep_work)
        self._tightened: AnyArray | None = None
        budget.spend(self.relaxation.work)

    def tightened(self, budget: Allowance) -> AnyArray:
        if self._tightened is None:
            share = budget.share(1.0, _TIGHTENING_WORK)
            self._tightened = tighten(self.problem, self.relaxation.units, share, self.tasks)
        return self._tightened

    def bound(self, quest: Quest, budget: Allowance, part: Problem | None = None) -> float:
        """A lower bound on the problem or a `part` of its cases, infinite if none is feasible."""
        problem, best = part or self.problem, -math.inf

        def is_settled(branching: Branching, *, grow: bool = True) -> bool:
            nonlocal best
            tree = Tree(branching, quest, budget)
            if grow:
                tree.grow(budget, self.tasks)
            best, self.nodes = max(best, tree.bound), self.nodes + tree.bounded
            return best >= quest.target or quest.is_over or budget.is_spent

        if not problem.is_small:
            plain = self.relaxation.units
            if self._tightened is None and is_settled(KinkBranching(problem, plain), grow=False):
                return best
            if is_settled(KinkBranching(problem, self.tightened(budget))):
                return best
        # Only smaller boxes can close what is left once the kinks are used up.
        is_settled(InputBranching(problem, self.relaxation))
        return best
