"""Encloses a certificate's mean gradient, passing each point on to a finer tier when one fails."""

import math
import os
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from nacc.certify.budget import ExactBudget
from nacc.certify.floats.balls import COARSE, FINE, Arithmetic, Ball
from nacc.certify.floats.circuit import Subcircuit
from nacc.certify.floats.sweep import Sweep
from nacc.certify.pieces import Pieces
from nacc.certify.refusal import KinkError, UndecidedError
from nacc.certify.ties.settle import TieCache, Ties
from nacc.ir.arrays import AnyArray
from nacc.ir.node import Array
from nacc.rigorous.environment import proof_environment
from nacc.rigorous.intervals import Interval
from nacc.rigorous.rounding import inflate, relative_error

if TYPE_CHECKING:
    from nacc.certify.exact.tape import ExactTape

# Evaluating a whole point exactly can clear a kink that looks real from nearby, as in
# abs(x) - abs(x). That is rare, so it is tried only in circuits of at most this much work.
_SMALL_CIRCUIT = 20_000
_MOST_THREADS = 4
# Threads help only if NumPy, which runs without the interpreter's lock, has long arrays to work on.
_THREADED_ARRAY = 1 << 13


def _new_tape(circuit: Subcircuit, point: Array, budget: ExactBudget) -> ExactTape:
    from nacc.certify.exact.tape import (
        ExactTape,
    )  # Importing flint is slow, and few checks need it.

    return ExactTape(circuit, point, budget)


def mean_gradient(
    pieces: Pieces,
    points: Array,
    weights: Array,
    refused: dict[int, str],
    budget: ExactBudget,
    threads: int | None,
    *,
    coarse: bool,
) -> Interval:
    """Adds to `refused` why each point that fails does so. The enclosure holds only if none does.

    It starts from one radius for each array if `coarse`, and else from one for each element.
    """
    indices = np.setdiff1d(np.arange(len(points)), list(refused))
    task = _Task(points, weights, indices, budget.portion(len(pieces)), threads, coarse)
    total = FINE.ball(np.zeros(points.shape[1]))
    for part, failures, spent in pieces.each(partial(_piece_gradient, task)):
        total = FINE.add(total, part)
        refused.update(failures | refused)
        budget.left = max(0, budget.left - spent)
    lower, upper = total.interval()
    known = np.isfinite(total.radius)
    return Interval(np.where(known, lower, -np.inf), np.where(known, upper, np.inf))


class _Task(NamedTuple):
    """What every piece is asked. Only the points with these `indices` are looked at."""

    points: Array
    weights: Array
    indices: AnyArray
    budget: ExactBudget
    threads: int | None
    coarse: bool


def _piece_gradient(task: _Task, circuit: Subcircuit) -> tuple[Ball, dict[int, str], int]:
    """The piece's mean gradient, the points that it refuses, and the exact work that it spent."""
    budget = task.budget.portion(1)
    mean, memory = _Mean(task, budget), TieCache(circuit)
    remaining = mean.coarse_pass(circuit, memory, task.indices) if task.coarse else task.indices
    for group in _groups(remaining, max(1, circuit.group_size // 2)):
        mean.fine_group(circuit, memory, group)
    return mean.total, mean.refused, task.budget.left - budget.left


class _Mean:
    def __init__(self, task: _Task, budget: ExactBudget) -> None:
        self._points = task.points
        self._dimension = task.points.shape[1]
        self._budget = budget
        self._threads = min(task.threads or os.cpu_count() or 1, _MOST_THREADS)
        scaled = task.weights / task.weights.max()
        self._shares = scaled / math.fsum(scaled.tolist())
        self._share_errors = inflate(self._shares * relative_error(5))
        self.total = FINE.ball(np.zeros(self._dimension))
        self.refused: dict[int, str] = {}

    def coarse_pass(self, circuit: Subcircuit, memory: TieCache, indices: AnyArray) -> AnyArray:
        """Returns the points left undecided. Groups and their order ignore the thread count."""
        groups = list(_groups(indices, circuit.group_size))
        elements = circuit.elements * min(circuit.group_size, len(indices))
        is_threaded = len(groups) > 1 and elements >= _THREADED_ARRAY * len(circuit.steps)
        undecided = [indices[:0]]
        pool = ThreadPoolExecutor(self._threads)
        try:
            run = pool.map if is_threaded else map
            for part, rest in run(partial(self._coarse_group, circuit, memory), groups):
                self._add(part)
                undecided.append(rest)
        finally:
            pool.shutdown(cancel_futures=True)
        return np.concatenate(undecided)

    def _coarse_group(
        self, circuit: Subcircuit, memory: TieCache, group: AnyArray
    ) -> tuple[Ball | None, AnyArray]:
        with proof_environment():
            try:
                sweep = Sweep(circuit, COARSE, self._points[group])
                failed = Ties(sweep, memory).doubtful_points()
                return self._share_of(sweep, group, failed), group[failed]
            except UndecidedError:
                return None, group

    def fine_group(self, circuit: Subcircuit, memory: TieCache, group: AnyArray) -> None:
        errors: dict[int, UndecidedError] = {}
        try:
            sweep = Sweep(circuit, FINE, self._points[group])
            ties = Ties(sweep, memory)
            for at in np.flatnonzero(ties.doubtful_points()).tolist():
                try:
                    ties.settle(at, _new_tape(circuit, sweep.points[at], self._budget))
                except UndecidedError as error:
                    errors[at] = error
            self._add(self._share_of(sweep, group, np.isin(np.arange(len(group)), list(errors))))
        except UndecidedError as error:
            if len(group) > 1:
                for half in np.array_split(group, 2):
                    self.fine_group(circuit, memory, half)
                return
            errors = {0: error}
        for at, reason in errors.items():
            self._exact_point(circuit, int(group[at]), reason)

    def _exact_point(self, circuit: Subcircuit, index: int, reason: UndecidedError) -> None:
        worth = _SMALL_CIRCUIT if isinstance(reason, KinkError) else math.inf
        try:
            if circuit.work > min(worth, self._budget.left):
                raise reason
            gradient = _new_tape(circuit, self._points[index], self._budget).gradient()
        except UndecidedError as error:
            self.refused[index] = str(error)
            return
        from nacc.certify.exact.decisions import float_ends

        ends = np.zeros((2, self._dimension))
        for coordinate, slope in gradient.items():
            ends[:, coordinate] = float_ends(slope)
        middle = 0.5 * ends[0] + 0.5 * ends[1]
        slopes = FINE.ball(middle, inflate(np.abs(ends - middle).max(axis=0)))
        self._add(FINE.multiply(slopes, self._weights(FINE, np.array([index]), np.array([False]))))

    def _weights(self, arithmetic: Arithmetic, group: AnyArray, failed: AnyArray) -> Ball:
        return arithmetic.ball(self._shares[group] * ~failed, self._share_errors[group] * ~failed)

    def _share_of(self, sweep: Sweep, group: AnyArray, failed: AnyArray) -> Ball | None:
        """The weighted gradients of the points that have not failed, summed and flat."""
        if failed.all():
            return None
        middle, radius = np.zeros((2, self._dimension))
        weights = self._weights(sweep.arithmetic, group, failed)
        for variable, ball in sweep.gradient(weights).items():
            sweep.circuit.part(variable, middle[None])[...] = ball.middle
            sweep.circuit.part(variable, radius[None])[...] = ball.radius
        return FINE.ball(middle, radius)

    def _add(self, part: Ball | None) -> None:
        self._budget.check_interrupt()
        if part is not None:
            self.total = FINE.add(self.total, part)


def _groups(indices: AnyArray, size: int) -> Iterator[AnyArray]:
    return (indices[start : start + size] for start in range(0, len(indices), size))
