"""The one way into the solvers: checks the options, picks the method and tries the starts."""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np

from nacc.errors import NaccError
from nacc.graph.node import Array, Draw
from nacc.graph.penalty import violations
from nacc.graph.program import Program
from nacc.solvers.contract import Monitor, Options, Solution
from nacc.solvers.ledger import Ledger, Method
from nacc.solvers.pisgd.options import chosen_options
from nacc.solvers.validation import METHODS, resolved

__all__ = ["METHODS", "solve"]

# Values this close, relatively, are the same minimum, and then the certified one is the better.
SAME_VALUE = 1e-6


def solve(program: Program, options: Options, monitor: Monitor) -> Solution:
    options = resolved(program, options)
    method = _method(program, options)
    if options.starts == 1:
        return method(program, options, monitor)
    return _best_of_starts(method, program, Ledger(replace(options, starts=1), monitor), options)


def _method(program: Program, options: Options) -> Method:
    """Imports only the method that will run, since each loads compiled code."""
    if options.method == "pisgd":
        from nacc.solvers.pisgd.method import minimize_stochastic

        return minimize_stochastic
    if chosen := chosen_options(options.stochastic):
        raise NaccError(
            f"the method {options.method} has no option {next(iter(chosen))}",
            "Check its spelling. Options such as steps and batch need the method pisgd.",
        )
    if program.constraints:
        from nacc.solvers.constraints import minimize_constrained

        return minimize_constrained
    from nacc.solvers.deterministic import minimize_program

    return minimize_program


def _best_of_starts(method: Method, program: Program, ledger: Ledger, options: Options) -> Solution:
    assert options.start is not None
    best, winner = ledger.run(method, program), 0
    values = [best.fun]
    while len(values) < options.starts and best.status != "unbounded" and not ledger.ending():
        reseeded = replace(program, seed=program.seed + len(values))
        solution = ledger.run(method, reseeded, start=_seeded_start(reseeded, options.start))
        if _rank(solution, options.feasibility) < _rank(best, options.feasibility):
            best, winner = solution, len(values)
        values.append(solution.fun)
    tried = f"{len(values)}" + (f" (of {options.starts})" if len(values) < options.starts else "")
    return replace(
        ledger.close(best),
        status="interrupted" if ledger.ending() == "interrupted" else best.status,
        message=f"{best.message} Start {winner + 1} was the best of {tried}.",
        details={**best.details, "best_start": winner, "start_values": values},
    )


def _rank(solution: Solution, feasibility: float) -> tuple[float, float]:
    allowance = SAME_VALUE * max(1.0, abs(solution.fun)) if solution.status == "certified" else 0.0
    return max(solution.violation, feasibility), solution.fun - allowance


def _seeded_start(program: Program, first: Array) -> Array:
    """Random starts are drawn again. Other variables fill their box, or scatter around `first`."""
    from nacc.codegen.kernel import compile_values

    lower, upper, drawn = program.region
    generator = np.random.default_rng(program.seed % 2**64)
    start = first + np.maximum(1.0, np.abs(first)) * generator.standard_normal(first.size)
    # Reflecting, unlike clipping, does not pile the starts up on an only bound.
    start = np.where(start < lower, 2 * lower - start, start)
    start = np.where(start > upper, 2 * upper - start, start)
    closed = np.isfinite(lower) & np.isfinite(upper)
    share = generator.random(np.count_nonzero(closed))
    start[closed] = (1 - share) * lower[closed] + share * upper[closed]
    is_drawn = [isinstance(variable.start, Draw) for variable in program.variables]
    sizes = [variable.size for variable in program.variables]
    start = np.clip(np.where(np.repeat(is_drawn, sizes), drawn, start), lower, upper)
    kernel = compile_values(program, [program.output, *violations(program)])
    for halvings in range(53):
        point: Array = np.clip(first + math.ldexp(1, -halvings) * (start - first), lower, upper)
        if np.isfinite(kernel.values(point)).all():
            return point
    return first
