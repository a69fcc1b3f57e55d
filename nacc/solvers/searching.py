"""Closes the gap of a circuit that is not convex, by local solves and branch and bound."""

import math
from dataclasses import replace

import numpy as np

from nacc.bounds.minimum import bound_minimum
from nacc.errors import NaccError
from nacc.ir.node import Array
from nacc.program.program import Program
from nacc.solvers.contract import Monitor, Options, Solution
from nacc.solvers.ledger import Ledger, Method
from nacc.solvers.proven import bare_solution, described, goal_of

# The first local solve takes this much of a budget, and each later one this much.
_FIRST_SHARE, _LATER_SHARE, _LATER_CALLS = 0.5, 0.1, 5_000


def minimize_globally(
    method: Method, program: Program, options: Options, monitor: Monitor
) -> Solution:
    """`method` is tried first, since it closes the gap of a convex problem by itself."""
    assert options.gap is not None
    ledger, goal = Ledger(options, monitor), goal_of(options)
    is_finite = bool(np.isfinite(program.region[:2]).all())
    best = ledger.run(method, program, _FIRST_SHARE if is_finite else 1.0)
    if goal.is_met(best.fun, best.lower_bound, best.gradient_norm, best.violation):
        return ledger.close(described(program, replace(best, status="certified"), options))
    if best.status in ("unbounded", "interrupted") or (
        best.status == "infeasible" and best.evidence
    ):
        return ledger.close(best)
    if not is_finite:
        ending = (
            "The gap is not proven. Without convexity, that needs a finite box for each variable."
        )
        status = "stalled" if best.status == "certified" else best.status
        return ledger.close(described(program, replace(best, status=status), options, ending))
    solutions = [best]

    def descend(start: Array) -> tuple[Array, float] | None:
        if ledger.ending():
            return None
        local = Ledger(replace(options, max_calls=_LATER_CALLS, time_limit=None), monitor)
        if options.time_limit:
            local.options = replace(local.options, time_limit=_LATER_SHARE * ledger.seconds_left)
        began = ledger.seconds
        try:
            found = ledger.enter(
                local.run(method, program, start=start, gap=None, warm=None), began
            )
        except NaccError:  # The function is not finite at this start.
            return None
        solutions.append(found)
        return (found.x, found.fun) if found.violation <= options.feasibility else None

    lower_bound, x, fun, work = bound_minimum(
        program,
        best.x,
        best.fun if best.violation <= options.feasibility else math.inf,
        gap=options.gap,
        feasibility=options.feasibility,
        seconds=None if options.time_limit is None else ledger.seconds_left,
        threads=options.threads,
        interrupt=monitor.interrupt,
        descend=descend,
    )
    if fun == math.inf:
        ending = "No feasible point was found, though none is proven not to exist."
        if lower_bound == math.inf:
            ending = "Proven: no point of the box meets the constraints exactly."
        return ledger.close(replace(best, status="infeasible", message=ending))
    known = (each for each in solutions if np.array_equal(each.x, x))
    best = next(known, None) or replace(bare_solution(program, options, x), fun=fun)
    bounds = [
        each for each in (lower_bound, best.lower_bound) if each is not None and each > -math.inf
    ]
    best = replace(
        best, lower_bound=min(max(bounds), best.fun) if bounds else None, search_work=work
    )
    if goal.is_met(best.fun, best.lower_bound, best.gradient_norm, best.violation):
        return ledger.close(described(program, replace(best, status="certified"), options))
    best = replace(best, status=ledger.ending() or "budget")
    return ledger.close(
        described(program, best, options, "The search ended before the gap was closed.")
    )
