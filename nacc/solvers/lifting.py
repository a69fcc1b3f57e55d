"""Minimises a convex circuit with sums of the largest in its lifted form."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from nacc.program.program import Program
from nacc.solvers.contract import Monitor, Options, Progress, Solution
from nacc.solvers.ledger import Method
from nacc.solvers.proven import ENDINGS, anchored, bare_solution, by_its_bound, described

_KEPT = ("status", "message", "nfev", "nit", "seconds", "history", "checking_seconds")


def minimize_lifted(
    method: Method, lifted: Program, program: Program, options: Options, monitor: Monitor
) -> Solution:
    """Only a bound carries over to the written circuit, and stationarity does not."""
    assert options.start is not None
    size = program.dimension

    def shortened(listener: Callable[[Progress], Any] | None) -> Any:
        return listener and (lambda progress: listener(progress._replace(x=progress.x[:size])))

    start = np.append(options.start, lifted.region.start[size:])
    found = method(
        lifted,
        replace(options, start=start, warm=None, asks_stationarity=False),
        replace(
            monitor, callback=shortened(monitor.callback), progress=shortened(monitor.progress)
        ),
    )
    solution = replace(
        bare_solution(program, options, found.x[:size]),
        **{name: getattr(found, name) for name in _KEPT},
    )
    if found.evidence and (found.lower_bound is not None or found.status == "infeasible"):
        evidence = anchored(found)
        solution = replace(
            solution,
            lower_bound=None if found.lower_bound is None else min(found.lower_bound, solution.fun),
            multipliers=found.multipliers,
            evidence=evidence if evidence.rows is not None else evidence._replace(rows=np.zeros(0)),
        )
    if found.status not in ("certified", "stalled"):
        return solution
    solution = by_its_bound(program, replace(solution, status="stalled"), options)
    return described(program, solution, options, ENDINGS.get(solution.status, ""))
