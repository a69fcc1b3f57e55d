"""Best-first splitting of the box, toward several upper bounds at once."""

from collections.abc import Callable, Sequence
from concurrent.futures import Executor
from typing import NamedTuple

import numpy as np

from nacc.bounds.allowance import Allowance
from nacc.bounds.relaxation.network import Indices
from nacc.ir.arrays import AnyArray
from nacc.ir.node import Array
from nacc.rigorous.environment import proof_environment

MOST_BYTES = 300_000_000
# A round splits this share of the boxes for each goal: more is quicker, and fewer better aimed.
_ROUND_SHARE = 12
# A bound that is still infinite after so many boxes is given up.
_PATIENCE = 10_000
# Overtime takes at most this many allowances, for a bound over so many times the attained value,
# which fell to this share in the last seven eighths of the work.
_OVERTIME, _FAR, _FALL = 8, 3.0, 0.85
_ROUND_WORK, _GOAL_WORK = 300_000, 20_000


class Boxes(NamedTuple):
    """One row for each box. `bounds` has a column for each goal, and `axes` is -1 if none helps."""

    lower: Array
    upper: Array
    sides: AnyArray
    bounds: Array
    axes: Indices

    @staticmethod
    def whole(lower: Array, upper: Array, sides: AnyArray, bounds: Array) -> Boxes:
        return Boxes._make(column[None] for column in (lower, upper, sides, bounds, np.array(0)))

    def take(self, rows: AnyArray | slice) -> Boxes:
        return Boxes._make(column[rows] for column in self)

    @property
    def bytes(self) -> int:
        return sum(column.nbytes for column in self)


class Measured(NamedTuple):
    sides: AnyArray
    bounds: Array
    branching_score: Array
    work: int


class SplitGoals(NamedTuple):
    """`measure` bounds boxes, given their parents' facts and which goals are still open in them.

    `probe` tries a goal's worst boxes for a better attained value, and `targets` gives the bounds
    that would be close enough to those values. The `patient` goals may work overtime.
    """

    measure: Callable[[Boxes, AnyArray], Measured]
    probe: Callable[[int, Array, Array], None] | None
    targets: Callable[[], Array]
    patient: Sequence[int] = ()


class Outcome(NamedTuple):
    """What holds in every part of the box, and how many boxes were bounded."""

    bounds: Array
    sides: AnyArray
    boxes: int


def split(
    search: SplitGoals, whole: Boxes, batch: int, budget: Allowance, pool: Executor
) -> Outcome:
    """Refines the bounds of `whole`, a single box, until the gaps close or the budget is spent.

    A `batch` of boxes is one task, whatever the number of threads.
    """
    lengths = (whole.upper - whole.lower)[0]

    def measured(boxes: Boxes) -> Boxes:
        targets = search.targets()
        parts = [boxes.take(slice(at, at + batch)) for at in range(0, len(boxes.axes), batch)]
        done = list(pool.map(lambda part: _measure(search, part, targets, lengths, budget), parts))
        budget.spend(sum(work for _, work in done))
        return _joined([part for part, _ in done])

    boxes, count = measured(whole), 1
    # The boxes that need no more work are merged into one row, once there are any.
    aside, overtime = boxes.take(slice(0)), _Overtime(search.patient, budget)
    while True:
        # No splitting can take a bound below that of a box which has been set aside.
        targets = np.maximum(search.targets(), aside.bounds.max(0, initial=-np.inf))
        if count > _PATIENCE:
            targets[boxes.bounds.max(0) == np.inf] = np.inf
        is_open = (boxes.bounds > targets).any(1) & (boxes.axes >= 0)
        overtime.note(boxes.bounds[is_open])
        worth = overtime.goals(targets) if budget.is_spent else range(len(targets))
        if not is_open.any() or not worth or boxes.bytes > MOST_BYTES:
            last = _merged(_joined([aside, boxes]))
            return Outcome(last.bounds[0], last.sides[0], count)
        aside = _merged(_joined([aside, boxes.take(~is_open)]))
        aims = np.where(np.isin(np.arange(len(targets)), worth), targets, np.inf)
        chosen = _choose(search, boxes, is_open, aims, batch)
        is_open[chosen] = False
        boxes = _joined([boxes.take(is_open), measured(_halves(boxes.take(chosen)))])
        count += 2 * len(chosen)
        budget.spend(
            _ROUND_WORK + len(targets) * (_GOAL_WORK + 30 * len(is_open)) + boxes.bytes / 4
        )


class _Overtime:
    """Stretches a counted effort for a falling bound that is far from the attained value."""

    def __init__(self, patient: Sequence[int], budget: Allowance) -> None:
        self._goals, self._budget = [] if budget.is_timed else list(patient), budget
        self._history: list[tuple[int, Array]] = []

    def note(self, bounds: Array) -> None:
        if self._goals:
            self._history.append((self._budget.spent, bounds.max(0, initial=-np.inf)))

    def goals(self, targets: Array) -> list[int]:
        """Those that are worth more work, once the allowance is spent."""
        budget = self._budget
        if not self._goals or budget.spent > _OVERTIME * budget.operations:
            return []
        now = self._history[-1][1]
        before = next(worst for spent, worst in self._history if spent >= budget.spent / 8)
        return [at for at in self._goals if 0 < _FAR * targets[at] < now[at] < _FALL * before[at]]


def _merged(boxes: Boxes) -> Boxes:
    """One row with the bounds and the sides that hold in all of `boxes`, if there are any."""
    first = boxes.take(slice(1))
    if not len(first.axes):
        return first
    sides = first.sides * (boxes.sides == first.sides).all(0)
    return first._replace(sides=sides, bounds=boxes.bounds.max(0, keepdims=True))


def _choose(
    search: SplitGoals, boxes: Boxes, is_open: AnyArray, targets: Array, batch: int
) -> Indices:
    """The worst boxes of each goal, which are also the likeliest to attain more."""
    most = min(4 + len(is_open) // _ROUND_SHARE, 16 * batch + len(is_open) // 100)
    most = 1 + most // (1 + len(targets) // 8)
    chosen = []
    for goal, target in enumerate(targets):
        rows = np.flatnonzero(is_open & (boxes.bounds[:, goal] > target))
        chosen.append(rows[np.argsort(-boxes.bounds[rows, goal], kind="stable")[:most]])
        if search.probe:
            search.probe(goal, boxes.lower[chosen[-1]], boxes.upper[chosen[-1]])
    return np.unique(np.concatenate(chosen))


def _halves(boxes: Boxes) -> Boxes:
    halves = boxes.take(np.repeat(np.arange(len(boxes.axes)), 2))
    halve(halves.lower, halves.upper, boxes.axes)
    return halves


def halve(lower: Array, upper: Array, axes: Indices) -> None:
    """Turns each pair of equal boxes into its two halves, in place."""
    rows = 2 * np.arange(len(axes))
    upper[rows, axes] = lower[rows + 1, axes] = lower[rows, axes] / 2 + upper[rows, axes] / 2


def _measure(
    search: SplitGoals, boxes: Boxes, targets: Array, lengths: Array, budget: Allowance
) -> tuple[Boxes, int]:
    """Once time is up, boxes keep what their parents knew."""
    if budget.is_late:
        return boxes, 0
    with proof_environment():
        found = search.measure(boxes, boxes.bounds > targets)
        axes = best_axes(boxes.lower, boxes.upper, found.branching_score, lengths)
    bounds = np.fmin(boxes.bounds, found.bounds)
    return Boxes(boxes.lower, boxes.upper, found.sides, bounds, axes), found.work


def best_axes(lower: Array, upper: Array, branching_score: Array, whole: Array) -> Indices:
    """The input that scores most. A mild preference for long sides keeps any from starving."""
    middles = lower / 2 + upper / 2
    lengths = np.nan_to_num((upper - lower) / whole)
    # Where nothing is known, as when the bounds are infinite, the longest side is halved.
    branching_score = np.where(branching_score.any(1, keepdims=True), branching_score, 1.0)
    scores = branching_score * np.sqrt(np.sqrt(np.sqrt(lengths)))
    scores *= (lower < middles) & (middles < upper) & (lengths > 2.0**-40)
    return np.where(scores.any(1), scores.argmax(1), -1)


def _joined(parts: list[Boxes]) -> Boxes:
    return Boxes._make(map(np.concatenate, zip(*parts, strict=True)))
