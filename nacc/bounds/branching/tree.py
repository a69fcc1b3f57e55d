"""Best-first branch and bound. Rounds and batches depend on the nodes alone, not on threads."""

import math
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any, NamedTuple, Protocol

import numpy as np

from nacc.bounds.allowance import Allowance
from nacc.bounds.search.splitting import MOST_BYTES
from nacc.ir.arrays import AnyArray
from nacc.ir.node import Array
from nacc.rigorous.environment import proof_environment

# Columns with a row for each node. All have a "bound", and a "choice" that is -1 if none is left.
Nodes = dict[str, AnyArray]
Tasks = Callable[[Callable[[Any], Any], Sequence[Any]], list[Any]]

_ROUND_WORK = 200_000
_LEAST_TASKS, _MOST_TASKS, _LEAST_BATCH = 2, 16, 8


class Bounded(NamedTuple):
    """New nodes, and in each the point where its relaxation is lowest."""

    nodes: Nodes
    points: Array
    work: int

    @staticmethod
    def joined(parts: Sequence[Bounded]) -> Bounded:
        nodes, points, work = zip(*parts, strict=True)
        columns = {key: np.concatenate([each[key] for each in nodes]) for key in nodes[0]}
        return Bounded(columns, np.concatenate(points), sum(work))


class Branching(Protocol):
    """Work on a node may end once its bound meets `target`. Points above `level` may be dropped."""

    batch: int

    def roots(self, target: float) -> Bounded: ...

    def expand(self, nodes: Nodes, target: float, level: float) -> Bounded: ...


class Quest:
    """What a search is for: a bound of `target`, unless it `is_over` first.

    `level` is at least the target, and neither of them ever rises.
    """

    target: float
    level = math.inf
    is_over = False

    def offer(self, points: Array, budget: Allowance) -> None:
        """Is shown the lowest points of the open nodes of each round, the worst node's first."""


@contextmanager
def thread_tasks(threads: int) -> Iterator[Tasks]:
    """A `map` over threads, each of which is fit to compute proofs."""

    def run(function: Callable[[Any], Any], items: Sequence[Any]) -> list[Any]:
        def guarded(item: Any) -> Any:
            with proof_environment():
                return function(item)

        if threads == 1 or len(items) == 1:
            return list(map(function, items))
        return list(pool.map(guarded, items))

    with ThreadPoolExecutor(threads) as pool, proof_environment():
        yield run


class Tree:
    """The open nodes, in the first `count` rows. `floor` is the least bound of all the others."""

    def __init__(self, branching: Branching, quest: Quest, budget: Allowance) -> None:
        self.branching, self.quest = branching, quest
        self.floor, self.count, self.bounded = math.inf, 0, 0
        roots = branching.roots(quest.target)
        self._rows = {key: column[:0] for key, column in roots.nodes.items()}
        self._row_bytes = sum(column[:1].nbytes for column in roots.nodes.values())
        self._add(roots, budget)

    @property
    def bound(self) -> float:
        return min(self.floor, float(self._rows["bound"][: self.count].min(initial=math.inf)))

    def grow(self, budget: Allowance, tasks: Tasks) -> None:
        """Splits the worst nodes until none is below the target, or the effort is spent."""
        quest, batch = self.quest, self.branching.batch
        while not (quest.is_over or budget.is_spent):
            # No splitting can raise the bound above that of a node that cannot be split.
            self._take(np.flatnonzero(self._bounds >= min(quest.target, self.floor)), close=True)
            if not 0 < self.count * self._row_bytes < 2 * MOST_BYTES:
                return
            share = np.clip(self.count // (8 * batch), _LEAST_TASKS, _MOST_TASKS) // 2 * 2
            most = min(self.count, int(share) * batch)
            # Where memory is short, the nodes that are nearest to closing go first.
            keys = self._bounds * (1 if self.count * self._row_bytes < MOST_BYTES else -1)
            cut = np.partition(keys, most - 1)[most - 1]
            rows = np.flatnonzero(keys <= cut)
            nodes = self._take(np.sort(rows[np.argsort(keys[rows], kind="stable")[:most]]))
            size = min(batch, max((most + 1) // 2, _LEAST_BATCH))
            parts = [
                {key: column[at : at + size] for key, column in nodes.items()}
                for at in range(0, most, size)
            ]
            done = tasks(lambda part: self.branching.expand(part, quest.target, quest.level), parts)
            self._add(Bounded.joined(done), budget)

    @property
    def _bounds(self) -> Array:
        return self._rows["bound"][: self.count]

    def _take(self, rows: AnyArray, *, close: bool = False) -> Nodes:
        """Removes some rows, given in order, and fills their places from the end."""
        taken = {key: column[rows] for key, column in self._rows.items()}
        if close:
            self.floor = min(self.floor, float(taken["bound"].min(initial=math.inf)))
        end, self.count = self.count, self.count - len(rows)
        moved = np.setdiff1d(np.arange(self.count, end), rows, assume_unique=True)
        for column in self._rows.values():
            column[rows[: len(moved)]] = column[moved]
        return taken

    def _add(self, new: Bounded, budget: Allowance) -> None:
        bounds = new.nodes["bound"]
        is_low = bounds < self.quest.target
        is_open = is_low & (new.nodes["choice"] >= 0)
        self.floor = min(self.floor, float(bounds[~is_open].min(initial=np.inf)))
        first, self.count = self.count, self.count + int(np.count_nonzero(is_open))
        for key, column in self._rows.items():
            if self.count > len(column):
                self._rows[key] = np.empty((2 * self.count, *column.shape[1:]), column.dtype)
                self._rows[key][:first] = column[:first]
            self._rows[key][first : self.count] = new.nodes[key][is_open]
        self.bounded += len(bounds)
        budget.spend(new.work + _ROUND_WORK + 10 * self.count)
        if is_low.any():
            self.quest.offer(new.points[is_low][np.argsort(bounds[is_low], kind="stable")], budget)
