"""Quasi-Newton descent with a weak Wolfe line search, for as long as it pays.

The iterates are projected on the box, and variables that press against a face are held there. Among
kinks, one gradient cannot say which those are. So a dense descent on the exact function is given
box_penalties: it minimises f(clip(x)) + box_penalties . |x - clip(x)|, and learns the faces as it
learns any kink.
"""

import math
from typing import NamedTuple

import numpy as np

from nacc.backend.jit import Record, inner, long_entry, record
from nacc.backend.references import by_reference
from nacc.ir.node import Array
from nacc.solvers.deterministic.loops.members import gather, hold_blocked, release_pulled
from nacc.solvers.deterministic.loops.metric import (
    Metric,
    dense_direction,
    dense_update,
    limited_direction,
    limited_update,
)
from nacc.solvers.deterministic.loops.problem import (
    DIVERGED,
    EXACT_EVERY,
    FINISHED,
    HUGE,
    PAUSED,
    SPENT,
    STUCK,
    LoopProblem,
    clip,
    evaluate,
    is_absorbed,
    may_call,
)
from nacc.solvers.deterministic.loops.vectors import add_scaled, dot, fill, set_scaled

_SUFFICIENT_DECREASE = 1e-4
_FLATTENING = 0.9
_MOST_TRIALS = 40


@by_reference
class Descent(NamedTuple):
    """`inside` is `trial` clipped to the box. `free` is 0 for a held variable, and else 1.

    `compact` is a dense metric's direction, in its members' order. `box_penalties` may be empty.
    """

    state: Record
    x: Array
    gradient: Array
    direction: Array
    compact: Array
    trial: Array
    inside: Array
    trial_gradient: Array
    free: Array
    box_penalties: Array


def new_descent(x: Array, box_penalties: Array) -> Descent:
    """The caller sets `smooth`, `step_limit`, and what `_has_paid` reads."""
    state = record(
        "smooth started exact_due trials steps step_limit window next_review",
        "value norm slope length short long to_face first_value reviewed_value origin "
        "least_gain relative_gain stage_gain",
    )
    gradient, direction, compact, trial, inside, trial_gradient = np.zeros((6, x.size))
    vectors = (gradient, direction, compact, trial, inside, trial_gradient)
    return Descent(state, x.copy(), *vectors, np.ones(x.size), box_penalties)


@long_entry
def descend(problem: LoopProblem, descent: Descent, metric: Metric) -> int:
    state = descent.state
    while may_call(problem):
        if state.exact_due:
            state.exact_due = 0
            smooth = state.exact_due  # 0, but a literal would make Numba compile `evaluate` again.
            evaluate(problem, smooth, descent.inside, descent.trial_gradient)
            continue
        value, slope = _try_step(problem, descent)
        if value < -HUGE:
            return DIVERGED
        if not state.started:
            if value == math.inf:
                return STUCK
            _begin(problem, descent, metric, value)
        elif _accepts(state, value, slope):
            _take_step(problem, descent, metric, value)
            if dot(descent.inside, descent.inside) > HUGE:
                return STUCK if state.smooth else DIVERGED
            if state.steps >= state.next_review and not _has_paid(state):
                return FINISHED
            if state.steps == state.step_limit:
                return SPENT
        elif state.trials > _MOST_TRIALS or _is_lost_in_rounding(state):
            return STUCK
        if not -math.inf < state.slope < 0:
            return STUCK
    return PAUSED


@inner
def _try_step(problem: LoopProblem, descent: Descent) -> tuple[float, float]:
    """The value at the trial point, and the slope there along the direction."""
    trial, inside, gradient = descent.trial, descent.inside, descent.trial_gradient
    length = descent.state.length
    for i in range(trial.size):
        inside[i] = trial[i] = descent.x[i] + length * descent.direction[i]
    clip(problem, inside)
    value = evaluate(problem, descent.state.smooth, inside, gradient)
    slope = dot(gradient, descent.direction)
    if problem.tally.boxed:
        for i in range(trial.size):
            if trial[i] != inside[i]:
                slope -= gradient[i] * descent.direction[i]
                if descent.box_penalties.size:
                    gradient[i] = math.copysign(descent.box_penalties[i], trial[i] - inside[i])
                    value += gradient[i] * (trial[i] - inside[i])
                    slope += gradient[i] * descent.direction[i]
    return value, slope


@inner
def _accepts(state: Record, value: float, slope: float) -> bool:
    """Whether the trial meets the weak Wolfe conditions. If not, chooses the next length."""
    state.trials += 1
    length, predicted = state.length, state.slope * state.length
    rise = value - state.value
    if not rise <= _SUFFICIENT_DECREASE * predicted:
        state.long = length
    elif (
        slope >= _FLATTENING * state.slope
        or length == state.to_face
        or state.trials >= _MOST_TRIALS
    ):
        return True
    else:
        state.short = length
    if state.long == math.inf:
        state.length *= 2.0 * state.trials
    elif state.short > 0:
        state.length = 0.5 * (state.short + state.long)
    else:
        parabola_minimum = -0.5 * predicted / (rise - predicted)
        state.length *= min(max(parabola_minimum, 0.1 / state.trials), 0.5)
    # The path bends at a face, and the steps that pass beyond it can be too few to find.
    if state.short < state.to_face < state.long == length:
        state.length = state.to_face
    return False


@inner
def _is_lost_in_rounding(state: Record) -> bool:
    return bool(-state.slope * state.length < 1e-16 * abs(state.value))


@inner
def _begin(problem: LoopProblem, descent: Descent, metric: Metric, value: float) -> None:
    state = descent.state
    state.started = 1
    state.first_value = state.reviewed_value = value
    state.next_review = state.steps + state.window
    set_scaled(descent.gradient, 1.0, descent.trial_gradient)
    _aim(problem, descent, metric, value)


@inner
def _take_step(problem: LoopProblem, descent: Descent, metric: Metric, value: float) -> None:
    state, x, gradient, free = descent.state, descent.x, descent.gradient, descent.free
    row = metric.state.pairs % len(metric.steps)
    step, change = metric.steps[row], metric.changes[row]
    reached = descent.trial if descent.box_penalties.size else descent.inside
    set_scaled(step, 1.0, reached)
    add_scaled(step, -1.0, x)
    set_scaled(x, 1.0, reached)
    set_scaled(change, 1.0, descent.trial_gradient)
    add_scaled(change, -1.0, gradient)
    set_scaled(gradient, 1.0, descent.trial_gradient)
    if metric.triangle.size:
        # A step that a face cut short may have changed the gradient by little more than rounding.
        least_curvature = (_FLATTENING - 1) * state.slope * state.length
        if state.length == state.to_face and dot(step, change) < least_curvature:
            fill(step, 0.0)
        for vector in (step, change):
            set_scaled(descent.trial, 1.0, vector)
            gather(metric, descent.trial, vector)
        gather(metric, gradient, descent.trial)
        dense_update(metric, descent.trial, descent.compact)
    else:
        for i in range(x.size):
            change[i] *= free[i]
        limited_update(metric)
    problem.tally.iterations += 1
    state.steps += 1
    state.exact_due = state.smooth and state.steps % EXACT_EVERY == 0
    _aim(problem, descent, metric, value)


@inner
def _aim(problem: LoopProblem, descent: Descent, metric: Metric, value: float) -> None:
    """Starts a line search from x, holding the variables that press against a face."""
    state, x, direction = descent.state, descent.x, descent.direction
    projected = problem.tally.boxed and not descent.box_penalties.size
    gradient = descent.trial  # It is idle between searches.
    if projected:
        for i in range(x.size):
            descent.free[i] = 1.0 - is_absorbed(problem, x, i, descent.gradient[i], 0.0)
    for i in range(x.size):
        gradient[i] = descent.free[i] * descent.gradient[i]
    state.norm = math.sqrt(dot(gradient, gradient))
    if metric.triangle.size:
        _aim_densely(problem, descent, metric, projected)
    else:
        set_scaled(direction, -1.0, gradient)
        limited_direction(metric, direction)
        if projected:
            for i in range(x.size):
                if not descent.free[i] or is_absorbed(problem, x, i, -direction[i], 0.0):
                    direction[i] = 0.0
    state.value, state.slope = value, dot(descent.gradient, direction)
    state.length, state.short, state.long, state.trials = 1.0, 0.0, math.inf, 0
    state.to_face = math.inf
    if projected and metric.triangle.size:
        state.to_face = _length_to_face(problem, descent)


@inner
def _aim_densely(problem: LoopProblem, descent: Descent, metric: Metric, projected: bool) -> None:
    compact = descent.compact
    if descent.state.steps == 0:
        gather(metric, descent.gradient, descent.trial)
        dense_direction(metric, descent.trial, compact)
    if projected:
        hold_blocked(problem, metric, descent.x, compact)
        release_pulled(problem, metric, descent.x, descent.gradient, compact)
    fill(descent.direction, 0.0)
    for position in range(metric.state.count):
        descent.direction[metric.members[position]] = compact[position]


@inner
def _length_to_face(problem: LoopProblem, descent: Descent) -> float:
    """That of the step to just past the first face, of those far enough for f to show a gain."""
    least, first = 1e-13 * abs(descent.state.value / descent.state.slope), math.inf
    for i in range(descent.x.size):
        if descent.direction[i] != 0:
            face = problem.upper[i] if descent.direction[i] > 0 else problem.lower[i]
            length = (face - descent.x[i]) / descent.direction[i]
            if least < length < first:
                first = length
    return first * (1 + 1e-12)


@inner
def _has_paid(state: Record) -> bool:
    """Whether the last `window` steps gained enough, by measures that scale with f."""
    gain = state.reviewed_value - state.value
    state.reviewed_value, state.next_review = state.value, state.steps + state.window
    size = min(abs(state.value), abs(state.origin - state.value))
    return bool(
        gain > state.window * max(state.least_gain, state.relative_gain * size)
        and gain > state.stage_gain * (state.first_value - state.value)
    )
