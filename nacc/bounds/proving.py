"""Decides whether an output is above 0 at every feasible point of its box."""

import math
import time
from collections.abc import Sequence

import numpy as np

from nacc.backend.threads import thread_count
from nacc.bounds.allowance import Allowance
from nacc.bounds.branching.attack import STEPS, Attack, Scored
from nacc.bounds.branching.cases import cases_of
from nacc.bounds.branching.points import finite_box, interval_bound, is_feasible
from nacc.bounds.branching.problem import pose
from nacc.bounds.branching.search import Search
from nacc.bounds.branching.tree import Bounded, Quest, Tasks, thread_tasks
from nacc.bounds.relaxation.lanes import LANES
from nacc.bounds.results import Proof
from nacc.certify.values import enclose_value
from nacc.ir.node import Array
from nacc.program.program import Program

DEFAULT_OPERATIONS = 1e11
# The work on the first descent, and the share of all later work that goes to more of them.
_FIRST_WORK, _ATTACK_SHARE = 20_000_000, 0.15


def prove(programs: Sequence[Program], time_limit: float | None, threads: int | None) -> Proof:
    """Proven only if every program is, and refuted if any is. They share the allowance."""
    started, budget = time.monotonic(), Allowance.start(time_limit, DEFAULT_OPERATIONS)
    bounds, nodes = [], 0
    with thread_tasks(thread_count(threads)) as tasks:
        parts = [_Property(program) for program in programs]
        for part in parts:
            if not any(each.is_over for each in parts):
                part.attack(budget)
        for done, part in enumerate(parts):
            bound = -math.inf
            if not any(each.is_over for each in parts):
                bound, count = part.search(budget.share(1 / min(len(parts) - done, 2)), tasks)
                nodes += count
            bounds.append(bound if bound > 0 else max(bound, part.interval_bound()))
    lower_bound, seconds = min(bounds, default=math.inf), time.monotonic() - started
    for part in parts:
        if part.is_over:
            return Proof("refuted", lower_bound, part.x, part.fun, seconds, nodes, None)
    if lower_bound > 0:
        return Proof("proven", lower_bound, None, None, seconds, nodes, None)
    stopped = "time" if budget.is_late else "work" if budget.is_spent else "precision"
    stopped = "size" if any(part.problem is None for part in parts) else stopped
    return Proof("unknown", lower_bound, None, None, seconds, nodes, stopped)


def prove_one(program: Program, time_limit: float | None, threads: int | None) -> Proof:
    return prove([program], time_limit, threads)


class _Property(Quest):
    """It is over once a counterexample has been confirmed, on the program itself."""

    target = math.ulp(0.0)

    def __init__(self, program: Program) -> None:
        self.program, self.box = program, finite_box(program)
        self.problem = pose(program, cases_of(program.output), *self.box)
        self.x: Array | None = None
        self.fun: float | None = None
        self._lowest, self._tried = math.inf, math.inf
        self._spent = 0
        self._leads: Scored | None = None
        if self.problem:
            self._attack = Attack(self.problem, program.seed)

    def interval_bound(self) -> float:
        return interval_bound(self.program, *self.box)

    def search(self, budget: Allowance, tasks: Tasks) -> tuple[float, int]:
        if self.problem is None:
            return -math.inf, 0
        search = Search(self.problem, budget, tasks)
        return search.bound(self, budget), search.nodes

    def attack(self, budget: Allowance) -> None:
        start = self.program.region.start
        if self.problem is None:
            self._confirm(start)
            return
        lower, upper = self.box
        given = np.array([start, lower / 2 + upper / 2])
        self._note(self._attack.score(given, budget))
        self._descend(budget)

    def offer(self, found: Bounded, budget: Allowance) -> None:
        before = budget.spent
        self._note(self._attack.score(found.points[: 4 * LANES], budget))
        if self._spent < _ATTACK_SHARE * budget.spent:
            self._descend(budget)
        self._spent += budget.spent - before

    def _descend(self, budget: Allowance) -> None:
        """From the best points seen since the last time, and the best of some random ones."""
        if self.is_over:
            return
        attack = self._attack
        blocks = int(np.clip(_FIRST_WORK // (2 * STEPS * attack.block_work), 1, 8))
        samples = attack.score(attack.samples(8 * blocks * LANES), budget).ranked().points
        leads = self._leads.points[: blocks * LANES // 2] if self._leads else samples[:0]
        starts = np.concatenate([leads, samples])[: blocks * LANES]
        length = 0.3 * 0.1 ** attack.random.random() if self._spent else 0.25
        self._note(attack.descend(starts, STEPS, length, budget))
        self._leads = None

    def _note(self, scored: Scored) -> None:
        if self._leads:
            scored = Scored._make(map(np.concatenate, zip(self._leads, scored, strict=True)))
        self._leads = scored.ranked().take(slice(4 * LANES))
        best = self._leads.take(0)
        point, value = best.points, float(best.values)
        if best.excesses > 0:
            return
        if 0 < value < self._lowest:
            # Dropping only what is above this keeps the proven bound clear of 0.
            self._lowest, self.level = value, max(value / 1000, self.target)
        elif value <= 0 and value != self._tried:
            self._tried = value
            self._confirm(point)

    def _confirm(self, point: Array) -> None:
        value = enclose_value(self.program, self.program.output, point, bar=0.0)
        if value.upper <= 0 and is_feasible(self.program, point):
            self.is_over, self.x, self.fun = True, point + 0.0, float(value.upper)
