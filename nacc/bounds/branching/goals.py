"""Searches boxes toward several upper bounds at once, such as those on slopes.

No plane lies under a slope, so a box gets only what its sweeps show. The tree sees each bound
negated.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from nacc.bounds.allowance import Allowance
from nacc.bounds.branching.boxes import BoxBranching
from nacc.bounds.branching.tree import Bounded, Nodes, Quest, Tasks, Tree
from nacc.bounds.relaxation.relaxation import Swept, ValueRelaxation, Wanted
from nacc.ir.arrays import AnyArray
from nacc.ir.node import Array

# A bound that is still infinite after so many boxes is given up.
_PATIENCE = 10_000
# Overtime takes at most this many allowances, for a bound over so many times the attained value,
# which fell to this share in the last seven eighths of the work.
_OVERTIME, _FAR, _FALL = 8, 2.8, 0.85
# These searches are seldom finished, so even their first rounds take only the worst boxes:
# this many, or as many as cost what the calls of a sweep do.
_LEAST_ROUND = 8


class Goals(NamedTuple):
    """`measure` takes a forward sweep over boxes and the goals still open in each.

    It returns a row of bounds for each box, and its work, which is about that of `sweeps` sweeps.
    `targets` gives the bounds that are close enough to attained values, and `probe` tries a goal's
    worst boxes for a better such value. The `patient` goals may work overtime.
    """

    measure: Callable[[Swept, AnyArray], tuple[Array, int]]
    targets: Callable[[], Array]
    probe: Callable[[int, Array, Array], None] | None = None
    patient: Sequence[int] = ()
    sweeps: int = 1
    wanted: Wanted = slice(0)


class Outcome(NamedTuple):
    """What holds in every part of the box, and how many boxes were bounded."""

    bounds: Array
    sides: AnyArray
    boxes: int


def refine(
    goals: Goals, relaxation: ValueRelaxation, bounds: Array, budget: Allowance, tasks: Tasks
) -> Outcome:
    """Lowers the `bounds` of the whole box, until the gaps close or the budget is spent."""
    quest = _Gaps(goals)
    tree = Tree(_Measured(goals, relaxation, bounds, budget), quest, budget)
    overtime = _Overtime([] if budget.is_timed else goals.patient, budget)
    while not tree.is_full:
        bounds = -tree.bounds
        overtime.note(bounds)
        if tree.bounded > _PATIENCE:
            quest.give_up(bounds == np.inf)
        if budget.is_spent:
            quest.give_up(~overtime.is_worthwhile(bounds, -quest.target))
        if not tree.step(budget, tasks):
            break
    quest.close(tree.open)
    assert quest.sides is not None
    return Outcome(-tree.bounds, quest.sides, tree.bounded)


class _Measured(BoxBranching):
    def __init__(
        self, goals: Goals, relaxation: ValueRelaxation, bounds: Array, budget: Allowance
    ) -> None:
        super().__init__(relaxation, {"bound": -bounds, "choice": np.array(-1)}, goals.sweeps)
        self._goals, self._budget = goals, budget
        even = relaxation.overhead // (2 * goals.sweeps * self.box_work)
        self.least_round = max(min(even, self.least_round), _LEAST_ROUND)

    def bound(self, nodes: Nodes, target: Any, level: float) -> Bounded:
        """Once time is up, boxes keep what their parents knew."""
        lower, upper, work = nodes["lower"], nodes["upper"], 0
        if not self._budget.is_late:
            ahead = self.relaxation.forward(lower, upper, nodes["sides"], self._goals.wanted)
            bounds, work = self._goals.measure(ahead, nodes["bound"] < target)
            nodes["bound"], work = np.fmax(nodes["bound"], -bounds), work + ahead.work
            nodes["sides"] = self.relaxation.sides(ahead.units)
            self.choose(nodes, ahead.branching_score)
        return Bounded(nodes, lower / 2 + upper / 2, work)


class _Gaps(Quest):
    """`sides` are those that the kinks keep in every box that has been closed."""

    def __init__(self, goals: Goals) -> None:
        self._goals, self.target = goals, -goals.targets()
        self._is_given_up = np.zeros(len(self.target), dtype=np.bool_)
        self.sides: AnyArray | None = None

    def give_up(self, which: AnyArray) -> None:
        self._is_given_up |= which
        self.target[which] = -np.inf

    def offer(self, found: Bounded, budget: Allowance) -> None:
        """The worst boxes of each goal are the likeliest to attain more."""
        if self._goals.probe is None:
            return
        for goal, bounds in enumerate(found.nodes["bound"].T):
            worst = np.argsort(bounds, kind="stable")[: (len(bounds) + 1) // 2]
            if len(worst := worst[bounds[worst] < self.target[goal]]):
                self._goals.probe(goal, found.nodes["lower"][worst], found.nodes["upper"][worst])
        self.target = np.where(self._is_given_up, -np.inf, -self._goals.targets())

    def close(self, nodes: Nodes) -> None:
        if len(sides := nodes["sides"]):
            first = sides[0] if self.sides is None else self.sides
            self.sides = first * (sides == first).all(0)


class _Overtime:
    """Stretches a counted effort for a falling bound that is far from the attained value."""

    def __init__(self, patient: Sequence[int], budget: Allowance) -> None:
        self._goals, self._budget = list(patient), budget
        self._history: list[tuple[int, Array]] = []

    def note(self, bounds: Array) -> None:
        self._history.append((self._budget.spent, bounds[self._goals]))

    def is_worthwhile(self, bounds: Array, targets: Array) -> AnyArray:
        """For each goal, once the allowance is spent."""
        budget, verdicts = self._budget, np.zeros(len(bounds), dtype=np.bool_)
        if budget.spent <= _OVERTIME * budget.operations:
            before = next(worst for spent, worst in self._history if spent >= budget.spent / 8)
            now, far = bounds[self._goals], _FAR * targets[self._goals]
            verdicts[self._goals] = (far > 0) & (far < now) & (now < _FALL * before)
        return verdicts
