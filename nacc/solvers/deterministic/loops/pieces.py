"""Cuts the segment from origin - line to origin + line where the gradient jumps."""

import math
from typing import NamedTuple

import numpy as np

from nacc.backend.jit import Record, entry, record
from nacc.backend.references import by_reference
from nacc.ir.node import Array
from nacc.solvers.deterministic.loops.problem import (
    FINISHED,
    FULL,
    PAUSED,
    STUCK,
    Problem,
    clip,
    evaluate,
    may_call,
)
from nacc.solvers.deterministic.loops.vectors import add_scaled, dot, set_scaled


@by_reference
class Segment(NamedTuple):
    """Piece k runs from `ends[k]` to `ends[k + 1]`, and `first` is the gradient where it begins."""

    state: Record
    origin: Array
    line: Array
    ends: Array
    point: Array
    first: Array
    gradient: Array


def new_pieces(origin: Array, line: Array, epsilon: float, capacity: int) -> Segment:
    """Misplaced cuts change the mean gradient by about epsilon / 4 in all."""
    state = record("smooth count begun", "near far at jump least_jump precision")
    state.at = -1.0
    state.least_jump, state.precision = epsilon / 4, epsilon / math.sqrt(capacity)
    point, first, gradient = np.zeros((3, origin.size))
    return Segment(state, origin, line, np.full(capacity + 1, -1.0), point, first, gradient)


@entry
def cut(problem: Problem, pieces: Segment) -> int:
    """Bisects for each piece's end, between `near`, which is in it, and `far`, which is not."""
    state, gradient = pieces.state, pieces.gradient
    while may_call(problem):
        set_scaled(pieces.point, 1.0, pieces.origin)
        add_scaled(pieces.point, state.at, pieces.line)
        clip(problem, pieces.point)
        if not math.isfinite(evaluate(problem, state.smooth, pieces.point, gradient)):
            return STUCK
        if not state.begun:
            set_scaled(pieces.first, 1.0, gradient)
            state.begun, state.near, state.far, state.at = 1, state.at, 1.0, 1.0
            continue
        add_scaled(gradient, -1.0, pieces.first)
        jump = math.sqrt(dot(gradient, gradient))
        if jump > state.least_jump:
            state.far, state.jump = state.at, jump
        else:
            state.near = state.at
        state.at = 0.5 * (state.near + state.far)
        if (state.far - state.near) * state.jump <= state.precision or state.at >= state.far:
            state.count += 1
            pieces.ends[state.count] = state.at
            if state.far == 1.0:
                return FINISHED
            if state.count == pieces.ends.size - 1:
                return FULL
            state.begun, state.at = 0, state.far
    return PAUSED
