"""The method `bfgs`: descend while that pays, then certify; and work harder if that fails."""

import itertools
import math

import numpy as np

from nacc.ir.node import Array
from nacc.solvers.deterministic.descents import Descents
from nacc.solvers.deterministic.goldstein import minimize_goldstein
from nacc.solvers.deterministic.loops.problem import FINISHED, FULL, ROUNDED, STUCK
from nacc.solvers.deterministic.run import Run, Stop, diverged, length
from nacc.solvers.deterministic.search import SLOW, HullSearch

# Descent leaves this much of a budget for the certificate.
_DESCENT_SHARE = 0.8
# A search that float64 stops is tried this often, each time at an eighth of the radius.
_FAILURES, _RADIUS_CUT = 3, 8
# A saddle or a plateau is probed at these distances, relative to x, and left at most so often.
_PROBE_DISTANCES, _ESCAPES = (1e-3, 1e-2, 1e-1, 1.0), 10
# These hold where no budget is given.
_ROUNDS, _HULL_WORK, _PLAIN_CALLS = 12, 3e11, 100_000
# The last resort leaves a tenth of the budget for one more search.
_FALLBACK_SHARE = 0.9
# Each effort doubles a descent's patience, which stops paying here.
_HIGHEST_EFFORT = 4
# A variable is idle if its slope is under this share of the typical one. Too few idle ones are not
# worth a descent, and nearly all would only repeat the first.
_IDLE_SLOPE, _FEWEST_IDLE, _MOST_IDLE = 1e-3, 0.03, 0.9
# A value that was refused within this many calls of the end is taken for its cause.
_RECENT_CALLS = 200
# A certificate's points need about a thousand floats to choose from within delta.
_COARSE_SPACING = 1e-3
# Beyond this many times the start's size, half of float64's digits are gone.
_FAR = 1e8


def minimize_auto(run: Run) -> None:
    """Returns once it has a certificate, or raises `Stop`."""
    descents, search = Descents(run), HullSearch(run)
    with run.within(_DESCENT_SHARE):
        run.is_descending = True
        _descend_from_start(run, descents)
        run.is_descending = False
    try:
        _certify(run, descents, search)
    except Stop as stop:
        if stop.status == "stalled" and _keeps_falling(run):
            raise diverged() from None
        # The hull so far still proves some norm, if there is time to check it.
        in_time = stop.status in ("budget", "stalled") and run.seconds < run.time_limit
        if not (in_time and search.prove()):
            raise


def descend_only(run: Run) -> None:
    """For a caller that has another proof."""
    with run.within(_DESCENT_SHARE):
        _descend_from_start(run, Descents(run))
    raise Stop("stalled", "No certificate was sought.")


def _descend_from_start(run: Run, descents: Descents) -> None:
    # The jitter takes the start off any kink, tie or stationary point.
    start = run.jittered(run.start, run.delta)
    descents.from_point(start if run.value(start) < math.inf else run.start, effort=0)
    if run.objective.has_products:
        _revive(run, descents, start)
    for _ in range(_ESCAPES):
        if not _finds_lower_nearby(run, descents.significant_gain):
            return
        descents.from_point(run.best.copy(), effort=0)


def _revive(run: Run, descents: Descents, start: Array) -> None:
    """Gives a second life to variables that no longer affect f, such as a dead unit's weights."""
    before, path, origin = run.best_value, descents.path, descents.origin
    slopes = np.abs(run.evaluate(run.best.copy())[1])
    idle = slopes < _IDLE_SLOPE * length(slopes) / math.sqrt(slopes.size)
    idle &= np.abs(run.best - start) > run.delta
    revived = np.where(idle, start, run.best)
    if _FEWEST_IDLE < idle.mean() < _MOST_IDLE and run.value(revived) < math.inf:
        descents.from_point(revived, effort=0)
        if run.best_value == before:
            descents.path, descents.origin = path, origin


def _finds_lower_nearby(run: Run, gain: float) -> bool:
    """Looks both ways along a few directions, for a saddle or plateau too flat to descend from."""
    x, before = run.best.copy(), run.best_value
    for size in np.repeat(_PROBE_DISTANCES, 2):
        probe = run.jittered(x, size * (1 + np.abs(x)))
        run.value(probe)
        run.value(run.clipped(2 * x - probe))
    return before - run.best_value > gain


def _certify(run: Run, descents: Descents, search: HullSearch) -> None:
    failures = 0
    for effort in itertools.count(1):
        outcome = search.attempt(effort, hasty=True)
        # At first, the likeliest reason for a slow hull is that x is not accurate enough.
        if outcome == SLOW and effort > 1:
            outcome = search.attempt(effort, hasty=False)
        if outcome == FINISHED:
            return
        if not run.has_budget and (search.work > _HULL_WORK or effort == _ROUNDS):
            raise Stop("budget", "The default effort found no certificate. Give a time limit.")
        if outcome == FULL and effort > 1 and not run.has_budget:
            raise Stop(
                "stalled",
                "A certificate this tight seems to need more points than memory allows. "
                "Ask for a larger delta and epsilon.",
            )
        if outcome in (STUCK, ROUNDED) or _is_coarse(run):
            failures += 1
            if failures == _FAILURES:
                _last_resort(run, search, outcome)
                return
            search.restart(search.state.radius / _RADIUS_CUT)
        before, has_ended = run.best_value, False
        with run.within(_DESCENT_SHARE):
            descents.from_point(run.best.copy(), min(effort, _HIGHEST_EFFORT))
            has_ended = True
        run.is_descending |= not has_ended and before - run.best_value > descents.significant_gain


def _last_resort(run: Run, search: HullSearch, outcome: int) -> None:
    """Where bisections fail on the relu circuit, they are sure to end on the softrelu variant."""
    if outcome == STUCK and run.objective.smooth:
        share = 1.0 if run.has_budget else (run.calls + _PLAIN_CALLS) / run.max_calls
        with run.within(min(share, _FALLBACK_SHARE)):
            try:
                minimize_goldstein(run)
                return
            except Stop as stop:
                if stop.status != "stalled":
                    raise
    search.restart()
    if search.attempt(1, hasty=False) == FINISHED:
        return
    if run.tally.last_refused > run.calls - _RECENT_CALLS > 0:
        raise Stop(
            "stalled",
            "Beside the best point, the value or the gradient overflows or is undefined. "
            "Rescale the function, or give a box that keeps it inside its domain.",
        )
    coarse_f = np.spacing(abs(run.best_value)) > run.delta * run.epsilon
    if outcome == ROUNDED or _is_coarse(run) or coarse_f:
        raise Stop(
            "stalled",
            "This delta or epsilon is beyond the reach of float64 here. "
            "Ask for larger ones, or rescale the problem.",
        )
    raise Stop("stalled", f"No certificate was found. {search.proof.reason}".strip())


def _is_coarse(run: Run) -> bool:
    """Whether few floats lie within delta of the best point."""
    return bool(np.spacing(length(run.best)) > _COARSE_SPACING * run.delta)


def _keeps_falling(run: Run) -> bool:
    """Whether only rounding ended a descent that had gone very far."""
    travel, before = run.best - run.start, run.best_value
    if length(travel) < _FAR * (1 + length(run.start)):
        return False
    return run.value(run.clipped(run.best + travel)) < before
