"""Best-first branch and bound. Rounds and batches depend on the nodes alone, not on threads."""

import math
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any, NamedTuple, Protocol

import numpy as np

from nacc.bounds.allowance import Allowance
from nacc.ir.arrays import AnyArray
from nacc.ir.node import Array
from nacc.rigorous.environment import proof_environment

# Columns with a row for each node. All have a "choice", which is -1 if none is left, and a lower
# "bound": one number, or one for each of several goals.
Nodes = dict[str, AnyArray]
Tasks = Callable[[Callable[[Any], Any], Sequence[Any]], list[Any]]

_MOST_BYTES = 300_000_000
_ROUND_WORK, _GOAL_WORK = 200_000, 20_000
# A round splits this share of the open nodes: more is quicker, and fewer better aimed.
_ROUND_SHARE = 8
_MOST_TASKS, _LEAST_BATCH = 16, 8


def rows_of(nodes: Nodes, rows: AnyArray | slice) -> Nodes:
    return {key: column[rows] for key, column in nodes.items()}


def twins(nodes: Nodes) -> Nodes:
    """Each node twice, to be made into its children."""
    return {key: np.repeat(column, 2, 0) for key, column in nodes.items()}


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
    """Work on a node may end once its bound meets `target`. Points above `level` may be dropped.

    A `batch` of nodes is one task, and a round splits `least_round` nodes if so many are open.
    """

    batch: int
    least_round: int

    def roots(self, target: Any) -> Bounded: ...

    def expand(self, nodes: Nodes, target: Any, level: float) -> Bounded: ...


class Quest:
    """What a search is for: a bound of `target`, unless it `is_over` first.

    `level` is at least the target, and neither of them ever rises.
    """

    target: Any
    level = math.inf
    is_over = False

    def offer(self, found: Bounded, budget: Allowance) -> None:
        """Is shown the nodes of each round that miss the target, the worst first."""

    def close(self, nodes: Nodes) -> None:
        """Is shown the nodes that will not be split."""


def in_turn(function: Callable[[Any], Any], items: Sequence[Any]) -> list[Any]:
    return list(map(function, items))


@contextmanager
def thread_tasks(threads: int) -> Iterator[Tasks]:
    """A `map` over threads, each of which is fit to compute proofs."""

    def run(function: Callable[[Any], Any], items: Sequence[Any]) -> list[Any]:
        def guarded(item: Any) -> Any:
            with proof_environment():
                return function(item)

        if threads == 1 or len(items) == 1:
            return in_turn(function, items)
        return list(pool.map(guarded, items))

    with ThreadPoolExecutor(threads) as pool, proof_environment():
        yield run


class Tree:
    """The open nodes, in the first `count` rows. `floor` has the least bounds of all the others."""

    def __init__(self, branching: Branching, quest: Quest, budget: Allowance) -> None:
        self.branching, self.quest = branching, quest
        self.floor, self.count, self.bounded = np.full(np.size(quest.target), np.inf), 0, 0
        roots = branching.roots(quest.target)
        self._rows = rows_of(roots.nodes, slice(0))
        self._row_bytes = sum(column[:1].nbytes for column in roots.nodes.values())
        self._add(roots, budget)

    @property
    def open(self) -> Nodes:
        return rows_of(self._rows, slice(self.count))

    @property
    def bounds(self) -> Array:
        """For each goal, over all the nodes."""
        return np.asarray(np.minimum(self.floor, self._bounds(self.open).min(0, initial=math.inf)))

    @property
    def is_full(self) -> bool:
        return self.count * self._row_bytes >= _MOST_BYTES

    def step(self, budget: Allowance, tasks: Tasks) -> bool:
        """Splits a round of the worst nodes. False if none is worth it, or memory has run out."""
        quest, batch = self.quest, self.branching.batch
        # No splitting can raise a bound above that of a node that has been closed.
        is_low = self._bounds(self.open) < np.minimum(quest.target, self.floor)
        is_open = is_low.any(1)
        if not is_open.all():
            self._close(self._take(np.flatnonzero(~is_open)))
            return self.step(budget, tasks)
        if not 0 < self.count * self._row_bytes < 2 * _MOST_BYTES:
            return False
        nodes = self._take(self._worst(is_low))
        most = len(nodes["choice"])
        size = min(batch, max((most + 1) // 2, _LEAST_BATCH))
        parts = [rows_of(nodes, slice(at, at + size)) for at in range(0, most, size)]
        done = tasks(lambda part: self.branching.expand(part, quest.target, quest.level), parts)
        self._add(Bounded.joined(done), budget)
        return True

    def _bounds(self, nodes: Nodes) -> Array:
        return nodes["bound"].reshape(-1, len(self.floor))

    def _worst(self, is_low: AnyArray) -> AnyArray:
        """The rows of a round, which the open goals share. Whole pairs of batches come first."""
        batch, goals = self.branching.batch, np.flatnonzero(is_low.any(0))
        most = min(max(self.count // _ROUND_SHARE, self.branching.least_round), _MOST_TASKS * batch)
        most = -(-(most // (2 * batch) * 2 * batch or most) // len(goals))
        # Where memory is short, the nodes that are nearest to closing go first.
        bounds, sign, chosen = self._bounds(self.open), -1 if self.is_full else 1, []
        for goal in goals:
            rows = np.flatnonzero(is_low[:, goal])
            keys = sign * bounds[rows, goal]
            if len(rows) > most:
                near = np.flatnonzero(keys <= np.partition(keys, most - 1)[most - 1])
                rows = rows[near[np.argsort(keys[near], kind="stable")[:most]]]
            chosen.append(rows)
        return np.unique(np.concatenate(chosen))

    def _take(self, rows: AnyArray) -> Nodes:
        """Removes some rows, given in order, and fills their places from the end."""
        taken = rows_of(self._rows, rows)
        end, self.count = self.count, self.count - len(rows)
        moved = np.setdiff1d(np.arange(self.count, end), rows, assume_unique=True)
        for column in self._rows.values():
            column[rows[: len(moved)]] = column[moved]
        return taken

    def _close(self, nodes: Nodes) -> None:
        self.floor = np.minimum(self.floor, self._bounds(nodes).min(0, initial=math.inf))
        self.quest.close(nodes)

    def _add(self, new: Bounded, budget: Allowance) -> None:
        bounds = self._bounds(new.nodes)
        is_low = (bounds < self.quest.target).any(1)
        is_open = is_low & (new.nodes["choice"] >= 0)
        self._close(rows_of(new.nodes, ~is_open))
        first, self.count = self.count, self.count + int(np.count_nonzero(is_open))
        for key, column in self._rows.items():
            if self.count > len(column):
                self._rows[key] = np.empty((2 * self.count, *column.shape[1:]), column.dtype)
                self._rows[key][:first] = column[:first]
            self._rows[key][first : self.count] = new.nodes[key][is_open]
        self.bounded += len(bounds)
        budget.spend(new.work + _ROUND_WORK + len(self.floor) * (_GOAL_WORK + 15 * self.count))
        if len(low := np.flatnonzero(is_low)):
            low = low[np.argsort(bounds[low, 0], kind="stable")]
            self.quest.offer(Bounded(rows_of(new.nodes, low), new.points[low], new.work), budget)
