"""Goldstein steps on the exact function, with g the shortest vector in the hull of those kept."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from nacc.backend.jit import Record, inner, long_entry, record
from nacc.backend.references import by_reference
from nacc.ir.node import Array
from nacc.solvers.deterministic.loops import bisection
from nacc.solvers.deterministic.loops.bisection import descends, halve, restart
from nacc.solvers.deterministic.loops.hull import (
    Hull,
    absorbs,
    clear,
    hold,
    insert,
    remove,
    reweigh,
    shortest,
)
from nacc.solvers.deterministic.loops.problem import (
    DIVERGED,
    FINISHED,
    FULL,
    HUGE,
    PAUSED,
    ROUNDED,
    SPENT,
    STUCK,
    LoopProblem,
    clip,
    evaluate,
    may_call,
)
from nacc.solvers.deterministic.loops.vectors import add_scaled, dot, fill, set_scaled

_NOISE_SHIFTS = 1021
# Faces can take many passes to settle, so a hull of this many numbers pauses after each.
_LARGE_HULL = 1 << 20


@by_reference
class Sampler(NamedTuple):
    """`points` and `refused` go by the hull's slots. `direction` is u = g / |g|."""

    state: Record
    x: Array
    direction: Array
    trial: Array
    gradient: Array
    noise: Array
    points: Array
    refused: NDArray[np.bool_]


def new_sampler(dimension: int, capacity: int) -> Sampler:
    """The caller sets x, `value`, `radius`, `reach`, `epsilon`, `clearance` and the limits.

    It sets `stale` whenever it changes x or refuses a point. The hull is `unread` from a change of
    its gradients until the faces have pushed back, and `norm` and `direction` follow it again.
    """
    state = record(
        f"stale unread moves_left samples sample_limit {bisection.INTEGERS}",
        f"reach epsilon clearance steepest {bisection.REALS}",
    )
    x, direction, trial, gradient = np.zeros((4, dimension))
    return Sampler(
        state,
        x,
        direction,
        trial,
        gradient,
        np.random.default_rng(0).uniform(-1, 1, dimension + _NOISE_SHIFTS),
        np.empty((capacity, dimension)),
        np.zeros(capacity, np.bool_),
    )


@long_entry
def sample(problem: LoopProblem, sampler: Sampler, hull: Hull) -> int:
    state = sampler.state
    while True:
        if state.stale:
            _mark_faces(problem, sampler, hull)
            _prune(sampler, hull)
        while state.unread and problem.tally.boxed and hold(hull):
            if hull.state.count * sampler.x.size > _LARGE_HULL:
                return PAUSED
        if state.unread and not _aim(sampler, hull):
            return ROUNDED
        if hull.state.count and state.norm <= state.epsilon:
            return FINISHED
        if hull.state.count == len(hull.slots):
            return FULL
        if state.moves_left == 0 or state.samples >= state.sample_limit:
            return SPENT
        if not may_call(problem):
            return PAUSED
        _place_trial(problem, sampler)
        value = evaluate(problem, state.stale, sampler.trial, sampler.gradient)
        if value < -HUGE:
            return DIVERGED
        slope = dot(sampler.gradient, sampler.direction)
        if value < math.inf and slope <= 0.75 * state.norm:
            if not _keep_gradient(sampler, hull):
                return ROUNDED
        elif descends(state, value) or _is_hidden_descent(state, value):
            _move(problem, sampler, hull, value)
        elif not halve(state, value):
            return STUCK


@inner
def _is_hidden_descent(state: Record, value: float) -> bool:
    """Whether the step's gain is too small for f to show, so that the slope has to decide."""
    rounding = 1e-15 * abs(state.value)
    hidden = 0.5 * state.radius * state.norm < rounding
    return bool(state.halvings == 0 and hidden and value - state.value <= rounding)


@inner
def _place_trial(problem: LoopProblem, sampler: Sampler) -> None:
    """x - t u, jittered off any kink or face by too little to spoil the direction."""
    state, trial = sampler.state, sampler.trial
    set_scaled(trial, 1.0, sampler.x)
    add_scaled(trial, -state.distance, sampler.direction)
    clip(problem, trial)
    state.samples += 1
    noise = sampler.noise[state.samples % _NOISE_SHIFTS :]
    unit = state.radius / math.sqrt(trial.size)
    least = 0.02 * unit * min(state.norm / state.steepest, 1.0) * state.distance / state.radius
    for i in range(trial.size):
        jitter = noise[i] * min(max(least, state.clearance * abs(trial[i])), 0.02 * unit)
        inside = problem.lower[i] < trial[i] + jitter < problem.upper[i]
        trial[i] += jitter if inside else -jitter
    clip(problem, trial)


@inner
def _keep_gradient(sampler: Sampler, hull: Hull) -> bool:
    state, gradient, unabsorbed = sampler.state, sampler.gradient, hull.factors.spare[:-1]
    for i in range(gradient.size):
        unabsorbed[i] = 0.0 if absorbs(hull, i, gradient[i]) else gradient[i]
    length = max(math.sqrt(dot(unabsorbed, unabsorbed)), state.epsilon, 1.0 / HUGE)
    if hull.state.count == 0:
        clear(hull, length)
        state.steepest = length
    state.steepest = max(state.steepest, length)
    slot = hull.slots[hull.state.count]
    set_scaled(sampler.points[slot], 1.0, sampler.trial)
    sampler.refused[slot] = False
    state.unread = insert(hull, gradient)
    return bool(state.unread)


@inner
def _move(problem: LoopProblem, sampler: Sampler, hull: Hull, value: float) -> None:
    """The hull may rest on any face that is near, so it is lost when one goes out of reach."""
    state, x, trial = sampler.state, sampler.x, sampler.trial
    for i in range(x.size):
        for face in (problem.lower[i], problem.upper[i]):
            if abs(x[i] - face) <= state.reach < abs(trial[i] - face):
                hull.state.count = 0
    set_scaled(x, 1.0, trial)
    state.moves_left -= descends(state, value)
    state.value, state.stale = value, 1
    problem.tally.iterations += 1


@inner
def _mark_faces(problem: LoopProblem, sampler: Sampler, hull: Hull) -> None:
    x, reach = sampler.x, sampler.state.reach
    for i in range(x.size):
        hull.near_lower[i] = x[i] - problem.lower[i] <= reach
        hull.near_upper[i] = problem.upper[i] - x[i] <= reach


@inner
def _prune(sampler: Sampler, hull: Hull) -> None:
    """Drops the refused points and those out of reach, and starts afresh if none is left."""
    state, x, offset = sampler.state, sampler.x, sampler.trial
    state.stale = kept = 0
    for position in range(hull.state.count - 1, -1, -1):
        slot = hull.slots[position]
        set_scaled(offset, 1.0, sampler.points[slot])
        add_scaled(offset, -1.0, x)
        if sampler.refused[slot] or dot(offset, offset) > state.reach * state.reach:
            remove(hull, position)
        else:
            kept += 1
    state.unread, state.norm = kept > 0, math.inf
    if kept:
        reweigh(hull)
        return
    fill(sampler.direction, 0.0)
    state.steepest = 1.0
    restart(state)


@inner
def _aim(sampler: Sampler, hull: Hull) -> bool:
    """Reads the norm and direction of g off the hull. False if rounding has made g longer."""
    state = sampler.state
    before, state.unread = state.norm, 0
    state.norm = shortest(hull, sampler.direction)
    restart(state)
    return bool(state.norm < before * (1 + 1e-9))
