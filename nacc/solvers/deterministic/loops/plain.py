"""The plain Goldstein algorithm of Jordan, Kornowski, Lin, Shamir and Zampetakis."""

import math
from typing import NamedTuple

import numpy as np

from nacc.backend.jit import Record, entry, inner, record
from nacc.backend.references import by_reference
from nacc.ir.node import Array
from nacc.solvers.deterministic.loops import bisection
from nacc.solvers.deterministic.loops.bisection import descends, halve, restart
from nacc.solvers.deterministic.loops.problem import (
    DIVERGED,
    EXACT_EVERY,
    FINISHED,
    FULL,
    HUGE,
    PAUSED,
    STUCK,
    LoopProblem,
    clip,
    evaluate,
    is_absorbed,
    may_call,
)
from nacc.solvers.deterministic.loops.vectors import add_scaled, dot, set_scaled


@by_reference
class Walk(NamedTuple):
    """`shortest` is g. The gradient at `points[k]` entered it with the weight `shares[k]`."""

    state: Record
    x: Array
    shortest: Array
    gradient: Array
    difference: Array
    points: Array
    shares: Array


def new_walk(x: Array, radius: float, epsilon: float, capacity: int) -> Walk:
    state = record(f"count exact_due {bisection.INTEGERS}", f"epsilon {bisection.REALS}")
    state.radius, state.epsilon, state.norm = radius, epsilon, math.inf
    shortest, gradient, difference = np.zeros((3, x.size))
    points = np.empty((capacity, x.size))
    return Walk(state, x.copy(), shortest, gradient, difference, points, np.empty(capacity))


def walk_weights(walk: Walk) -> Array:
    """Each point's weight in g: its share, less what the later points took."""
    shares = walk.shares[: walk.state.count]
    kept = np.cumprod(np.append(1.0, 1.0 - shares[:0:-1]))[::-1]
    weights: Array = shares * kept
    return weights


@entry
def advance(problem: LoopProblem, walk: Walk) -> int:
    state = walk.state
    while state.norm > state.epsilon:
        if state.count == len(walk.points):
            return FULL
        if not may_call(problem):
            return PAUSED
        if state.exact_due:
            state.exact_due = 0
            evaluate(problem, state.exact_due, walk.x, walk.gradient)
            continue
        point = walk.points[state.count]
        set_scaled(point, 1.0, walk.x)
        if state.count:
            add_scaled(point, -state.distance / state.norm, walk.shortest)
            clip(problem, point)
        value = evaluate(problem, problem.tally.smooth_address, point, walk.gradient)
        if value < -HUGE:
            return DIVERGED
        if value == math.inf:
            if state.count == 0 or not halve(state, value):
                return STUCK
        elif state.count == 0 or descends(state, value):
            _move(problem, walk, value)
        else:
            slope = dot(walk.gradient, walk.shortest) / state.norm
            found = slope <= 0.5 * state.norm + 0.25 * state.epsilon
            if (found or not halve(state, value)) and not _shorten(problem, walk):
                return STUCK
    return FINISHED


@inner
def _move(problem: LoopProblem, walk: Walk, value: float) -> None:
    state = walk.state
    if state.count:
        problem.tally.iterations += 1
        if problem.tally.smooth_address:
            state.exact_due = problem.tally.iterations % EXACT_EVERY == 0
    set_scaled(walk.x, 1.0, walk.points[state.count])
    set_scaled(walk.points[0], 1.0, walk.x)
    set_scaled(walk.shortest, 1.0, walk.gradient)
    state.value, state.count, walk.shares[0] = value, 1, 1.0
    _take_residual(problem, walk)


@inner
def _shorten(problem: LoopProblem, walk: Walk) -> bool:
    """Replaces g by the shortest vector between it and the new gradient, if that is shorter."""
    state, difference, before = walk.state, walk.difference, walk.state.norm
    set_scaled(difference, 1.0, walk.gradient)
    add_scaled(difference, -1.0, walk.shortest)
    share = -dot(walk.shortest, difference) / dot(difference, difference)
    if not share > 0:
        return False
    walk.shares[state.count] = min(share, 1.0)
    add_scaled(walk.shortest, walk.shares[state.count], difference)
    state.count += 1
    _take_residual(problem, walk)
    return bool(state.norm < before)


@inner
def _take_residual(problem: LoopProblem, walk: Walk) -> None:
    shortest = walk.shortest
    if problem.tally.boxed:
        for i in range(shortest.size):
            if is_absorbed(problem, walk.x, i, shortest[i], walk.state.radius):
                shortest[i] = 0.0
    walk.state.norm = math.sqrt(dot(shortest, shortest))
    restart(walk.state)
