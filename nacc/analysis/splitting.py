"""Best-first splitting of the box, toward several upper bounds at once."""

from __future__ import annotations

from collections.abc import Callable
from concurrent.futures import Executor
from typing import NamedTuple

import numpy as np

from nacc.analysis.budget import Budget
from nacc.analysis.network import Indices
from nacc.graph.arrays import AnyArray
from nacc.graph.node import Array

MOST_BYTES = 300_000_000
# A round splits this share of the boxes for each goal: more is quicker, and fewer better aimed.
_ROUND_SHARE = 12
_PROBES = 6
_ROUND_WORK, _BOX_WORK = 300_000, 100


class Boxes(NamedTuple):
    """One row for each box. `bounds` has a column for each goal, and `axes` is -1 if none helps."""

    lower: Array
    upper: Array
    sides: AnyArray
    bounds: Array
    axes: Indices

    def take(self, rows: AnyArray | slice) -> Boxes:
        return Boxes(*(column[rows] for column in self))


class Measured(NamedTuple):
    sides: AnyArray
    bounds: Array
    blame: Array
    work: int


class Search(NamedTuple):
    """`measure` bounds boxes, given their parents' facts and which goals are still open in them.

    `probe` tries points for a goal, and `targets` gives the bounds that would be close enough to
    what has been attained. A `batch` of boxes is one task, whatever the number of threads.
    """

    measure: Callable[[Boxes, AnyArray], Measured]
    probe: Callable[[int, Array], None]
    targets: Callable[[], Array]
    batch: int


class Outcome(NamedTuple):
    bounds: Array
    boxes: int
    stopped: str


def split(search: Search, whole: Boxes, budget: Budget, pool: Executor) -> Outcome:
    """Refines the bounds of `whole`, a single box, until the gaps close or the budget is spent."""
    sides = (whole.upper - whole.lower)[0]
    boxes = _measured(search, whole, sides, budget, pool)
    settled, count = np.full(whole.bounds.shape[1], -np.inf), 1
    while True:
        targets = search.targets()
        is_open = (boxes.bounds > targets).any(1) & (boxes.axes >= 0)
        settled = np.maximum(settled, boxes.bounds[~is_open].max(0, initial=-np.inf))
        # No splitting can take a bound below that of a box which has been set aside.
        chosen = _choose(search, boxes, is_open, np.maximum(targets, settled))
        if not len(chosen) or budget.is_spent or sum(a.nbytes for a in boxes) > MOST_BYTES:
            break
        children = _measured(search, _halves(boxes.take(chosen)), sides, budget, pool)
        is_open[chosen] = False
        boxes = _joined([boxes.take(is_open), children])
        count += len(children.axes)
        budget.spend(_ROUND_WORK + _BOX_WORK * len(boxes.axes))
    bounds = np.maximum(settled, boxes.bounds.max(0))
    stopped = ("time" if budget.is_timed else "work") if budget.is_spent else "size"
    return Outcome(bounds, count, "closed" if (bounds <= search.targets()).all() else stopped)


def _choose(search: Search, boxes: Boxes, is_open: AnyArray, targets: Array) -> Indices:
    """The worst boxes of each goal, whose middles are also the likeliest to attain more."""
    most = min(4 + len(is_open) // _ROUND_SHARE, 16 * search.batch + len(is_open) // 200)
    chosen = [np.zeros(0, dtype=np.int64)]
    for goal, target in enumerate(targets):
        rows = np.flatnonzero(is_open & (boxes.bounds[:, goal] > target))
        chosen.append(rows[np.argsort(-boxes.bounds[rows, goal], kind="stable")[:most]])
        probed = chosen[-1][:: 1 + len(chosen[-1]) // _PROBES]
        search.probe(goal, boxes.lower[probed] / 2 + boxes.upper[probed] / 2)
    return np.unique(np.concatenate(chosen))


def _halves(boxes: Boxes) -> Boxes:
    rows = np.arange(len(boxes.axes))
    middles = boxes.lower[rows, boxes.axes] / 2 + boxes.upper[rows, boxes.axes] / 2
    halves = boxes.take(np.repeat(rows, 2))
    halves.upper[2 * rows, boxes.axes] = halves.lower[2 * rows + 1, boxes.axes] = middles
    return halves


def _measured(search: Search, boxes: Boxes, sides: Array, budget: Budget, pool: Executor) -> Boxes:
    targets = search.targets()

    def task(first: int) -> tuple[Boxes, int]:
        part = boxes.take(slice(first, first + search.batch))
        if budget.is_timed and budget.is_spent:
            return part, 0
        with np.errstate(all="ignore"):
            found = search.measure(part, part.bounds > targets)
            axes = _best_axes(part, found.blame, sides)
        bounds = np.fmin(part.bounds, found.bounds)
        return Boxes(part.lower, part.upper, found.sides, bounds, axes), found.work

    parts, works = zip(*pool.map(task, range(0, len(boxes.axes), search.batch)), strict=True)
    budget.spend(sum(works))
    return _joined(list(parts))


def _best_axes(boxes: Boxes, blame: Array, sides: Array) -> Indices:
    """The input with the most blame. A mild preference for long sides keeps any from starving."""
    middles = boxes.lower / 2 + boxes.upper / 2
    lengths = np.nan_to_num((boxes.upper - boxes.lower) / sides)
    # Where nothing is known, as when the bounds are infinite, the longest side is halved.
    blame = np.where(blame.any(1, keepdims=True), blame, 1.0)
    scores = blame * np.sqrt(np.sqrt(np.sqrt(lengths)))
    scores *= (boxes.lower < middles) & (middles < boxes.upper) & (lengths > 2.0**-40)
    return np.where(scores.any(1), scores.argmax(1), -1)


def _joined(parts: list[Boxes]) -> Boxes:
    return Boxes(*map(np.concatenate, zip(*parts, strict=True)))
