"""Proves a global minimum over a finite box, by local solves and branch and bound."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from nacc.backend.threads import thread_count
from nacc.bounds.allowance import Allowance
from nacc.bounds.branching.attack import Attack
from nacc.bounds.branching.cases import cases_of
from nacc.bounds.branching.points import finite_box, interval_bound, is_feasible, value_at
from nacc.bounds.branching.problem import Problem, pose
from nacc.bounds.branching.search import LEAD, TIGHTENING_WORK, Search
from nacc.bounds.branching.tree import Bounded, Quest, thread_tasks
from nacc.ir.node import Array
from nacc.program.program import Program

Descend = Callable[[Array], tuple[Array, float] | None]

# The allowance without a time limit, and the most with one.
DEFAULT_OPERATIONS, MOST_OPERATIONS = 3e10, 2e12
# What a local solve counts as.
_DESCENT_WORK = 50_000_000
# Confirming a bound may take this many times the work of finding it, and this much more.
_MARGIN, _SPARE_WORK = 2, 200_000_000


class Minimum(NamedTuple):
    lower_bound: float
    x: Array
    fun: float
    work: int


def bound_minimum(
    program: Program,
    x: Array,
    fun: float,
    *,
    gap: float,
    feasibility: float,
    seconds: float | None,
    threads: int | None,
    interrupt: Any,
    descend: Descend,
) -> Minimum:
    """Searches until `fun - lower_bound <= gap * (1 + abs(fun))`, or the effort is spent.

    `x` and `fun` are the best feasible point so far, and `fun` is infinite if there is none.
    `descend` is a local solve, which gives a feasible point and its value, or None. The bound holds
    at every point of the box that meets the constraints exactly, and is infinite if none does.
    """
    budget = Allowance.start(seconds, DEFAULT_OPERATIONS, interrupt)
    budget.operations = min(budget.operations, MOST_OPERATIONS)
    with thread_tasks(thread_count(threads)) as tasks:
        problem, bound = _posed(program)
        if problem is None:
            return Minimum(bound, x, fun, 0)
        quest = _Incumbent(program, problem, gap, feasibility, descend)
        quest.keep(x, fun)
        if bound < quest.target:
            bound = max(bound, Search(problem, budget, tasks).bound(quest, budget))
    return Minimum(bound, quest.x if quest.fun < fun else x, quest.fun, budget.spent)


def confirm_bound(
    program: Program, lower_bound: float, work: float | None, threads: int | None
) -> bool:
    """Whether a search proves the bound, in about the `work` that is said to have found it.

    A node's bound and children do not depend on the target, so this visits only nodes that
    `bound_minimum` visited on its way to the same bound. If two trees take turns, though, the one
    that proves it may get the smaller share here, and time may have cut their tightening short.
    """
    if not np.isfinite(program.region[:2]).all() or math.isnan(lower_bound):
        return False
    with thread_tasks(thread_count(threads)) as tasks:
        problem, bound = _posed(program)
        if problem and bound < lower_bound:
            work = DEFAULT_OPERATIONS if work is None else min(max(0.0, work), MOST_OPERATIONS)
            if not problem.is_small:
                work = (LEAD + 1) * work + TIGHTENING_WORK / _MARGIN
            budget = Allowance.start(None, _MARGIN * work + _SPARE_WORK)
            bound = Search(problem, budget, tasks).bound(_Claim(problem, lower_bound), budget)
    return bound >= lower_bound


def _posed(program: Program) -> tuple[Problem | None, float]:
    box = finite_box(program)
    return pose(program, cases_of(program.output), *box), interval_bound(program, *box)


class _Claim(Quest):
    """Gives up at a feasible point that is clearly below the bound."""

    def __init__(self, problem: Problem, bound: float) -> None:
        self.target, self._attack = bound, Attack(problem, 0)
        self._bar = bound - 1e-6 * (1 + abs(bound)) if bound < math.inf else bound

    def offer(self, found: Bounded, budget: Allowance) -> None:
        best = self._attack.score(found.points, budget).ranked().take(0)
        self.is_over = bool(best.excesses < -1e-9 and best.values < self._bar)


class _Incumbent(Quest):
    """Solves from any point that beats the best, and now and then from the worst node."""

    def __init__(
        self, program: Program, problem: Problem, gap: float, feasibility: float, descend: Descend
    ) -> None:
        self._program, self._attack = program, Attack(problem, program.seed)
        self._gap, self._feasibility, self._descend = gap, feasibility, descend
        self.x, self.fun, self.target = program.region.start, math.inf, math.inf
        self._rounds, self._next_descent = 0, 4.0

    def keep(self, x: Array, fun: float) -> None:
        if fun < self.fun:
            self.x, self.fun = x, fun
            # The margins leave room for rounding the gap up.
            self.target = fun - max(0.999 * self._gap * (1 + abs(fun)) - 4 * math.ulp(fun), 0.0)

    def offer(self, found: Bounded, budget: Allowance) -> None:
        points = found.points
        self._rounds += 1
        if self._rounds == 1:
            samples = self._attack.samples(int(np.clip(1e7 // self._attack.block_work, 1, 64)) * 16)
            points = np.concatenate([points, samples])
        best = self._attack.score(points, budget).ranked(self._feasibility).take(0)
        bar = self.fun / 2 + self.target / 2
        if best.excesses <= self._feasibility and best.values < bar:
            self._solve_from(best.points, budget)
            value = value_at(self._program, self._program.output, best.points)
            if value < self.fun and is_feasible(self._program, best.points, self._feasibility):
                self.keep(best.points, value)
        elif self._rounds >= self._next_descent:
            self._next_descent *= 1.6
            self._solve_from(points[0], budget)

    def _solve_from(self, start: Array, budget: Allowance) -> None:
        if not budget.is_late and (found := self._descend(start.copy())):
            self.keep(*found)
        budget.spend(_DESCENT_WORK)
