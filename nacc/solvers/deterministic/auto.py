"""The default method: descend while that pays, then certify; and again if that fails."""

from __future__ import annotations

import contextlib

import numpy as np

from nacc.solvers.deterministic.descents import Descents, length, log
from nacc.solvers.deterministic.loops.problem import FINISHED, MOVED
from nacc.solvers.deterministic.run import Run, ShareSpent, Stop
from nacc.solvers.deterministic.search import Search

_FAILURES = 4


def minimize_auto(run: Run) -> None:
    """Returns once it has a certificate, or raises `Stop`."""
    descents, search = Descents(run), Search(run)
    x = run.shaken(run.start, run.delta)
    moves, failures = 8, 0
    while failures < _FAILURES:
        run.share = 0.8
        with contextlib.suppress(ShareSpent):
            descents.from_point(x)
        run.share = 1.0
        outcome = search.attempt(moves)
        log(
            "search", outcome, run.calls, run.best_value, search.state.norm, search.hull.state.count
        )
        if outcome == FINISHED:
            return
        if outcome == MOVED:
            moves *= 2
        else:
            failures += 1
            search.restart(search.state.radius / 4)
        x = run.best.copy()
    raise Stop("stalled", "No certificate was found.")
