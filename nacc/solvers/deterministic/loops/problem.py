"""The function and its box as the loops see them, with the count of calls and the best point."""

import math
from typing import NamedTuple

from nacc.backend.jit import Record, inner, long_entry, outlined, record
from nacc.backend.references import by_reference
from nacc.backend.runtime.jitted import call_oracle
from nacc.ir.node import Array
from nacc.solvers.deterministic.loops.vectors import dot, set_scaled

# Why a loop returned. It is STUCK when a search along a line fails, SPENT when it has taken all the
# steps allowed, FULL when it has no room for a point, and ROUNDED when rounding stops it.
PAUSED, FINISHED, STUCK, DIVERGED, SPENT, FULL, ROUNDED = range(7)

# A value, or the squared length of an iterate, this large counts as divergence.
HUGE = 1e140
# A loop on the smooth function evaluates the exact one after this many steps, for the best point.
EXACT_EVERY = 16


@by_reference
class LoopProblem(NamedTuple):
    """`best` is the point with the lowest exact value so far, which is `tally.best_value`."""

    tally: Record
    lower: Array
    upper: Array
    best: Array


def new_tally() -> Record:
    """The loops pause once `calls` or `iterations` reaches its limit."""
    return record(
        "exact_address exact_context smooth_address smooth_context boxed "
        "calls call_limit iterations iteration_limit last_refused",
        "best_value",
    )


@inner
def may_call(problem: LoopProblem) -> bool:
    tally = problem.tally
    return bool(tally.calls < tally.call_limit and tally.iterations < tally.iteration_limit)


@outlined
def evaluate(problem: LoopProblem, smooth: int, point: Array, gradient: Array) -> float:
    """The value, or infinity to refuse a point where it or the gradient is not finite.

    Only the exact function can show divergence: the smooth one may be unbounded when it is not.
    """
    tally = problem.tally
    tally.calls += 1
    address = tally.smooth_address if smooth else tally.exact_address
    context = tally.smooth_context if smooth else tally.exact_context
    value: float = call_oracle(address, context, point, gradient)
    if tally.boxed:
        for i in range(point.size):
            if problem.lower[i] == problem.upper[i]:
                gradient[i] = 0.0
    if not smooth and -math.inf < value < tally.best_value:
        tally.best_value = value
        set_scaled(problem.best, 1.0, point)
    if value < -HUGE:
        return math.inf if smooth else value
    if value < math.inf and dot(gradient, gradient) < math.inf:
        return value
    tally.last_refused = tally.calls
    return math.inf


@long_entry
def evaluate_once(problem: LoopProblem, smooth: int, point: Array, gradient: Array) -> float:
    return evaluate(problem, smooth, point, gradient)


@outlined
def clip(problem: LoopProblem, point: Array) -> None:
    if problem.tally.boxed:
        for i in range(point.size):
            point[i] = min(max(point[i], problem.lower[i]), problem.upper[i])


@inner
def is_absorbed(problem: LoopProblem, x: Array, i: int, component: float, reach: float) -> bool:
    """Whether a face within `reach` of x pushes back on this component of a gradient."""
    if component > 0:
        return bool(x[i] - problem.lower[i] <= reach)
    return bool(component < 0 and problem.upper[i] - x[i] <= reach)
