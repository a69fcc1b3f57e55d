"""The best of several seeded starts. Each is solved by itself, so workers can take one each."""

import math
from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np

from nacc.ir.node import Array, Draw, ordered
from nacc.program.penalty import violations
from nacc.program.program import Program
from nacc.solvers.contract import Monitor, Options, Solution
from nacc.solvers.elsewhere import run_elsewhere
from nacc.solvers.ledger import Ledger, Method
from nacc.solvers.proven import rank
from nacc.streaming.remote import RemoteData
from nacc.streaming.workers import Workers

# Workers each take all of this many remote numbers to run a start alone. More stay shared out.
SMALL_DATA = 1 << 24
# So many starts are queued for each thread, which keeps it busy when they differ in length.
_QUEUED = 16


def best_of_starts(
    method: Method, program: Program, options: Options, monitor: Monitor
) -> Solution:
    ledger = Ledger(replace(options, starts=1), monitor)
    workers = program.workers or program.row_workers()
    # Under a budget of calls, each start depends on what those before it have left.
    if workers and options.max_calls is None and _remote_size(program) <= SMALL_DATA:
        solutions = _in_batches(workers, method, program, ledger, options.starts)
    else:
        solutions = _in_turn(method, program, ledger, options.starts)
    best, winner = next(solutions), 0
    values = [best.fun]
    while best.status != "unbounded" and (solution := next(solutions, None)):
        if rank(solution, options.feasibility, 1.0) < rank(best, options.feasibility, 1.0):
            best, winner = solution, len(values)
        values.append(solution.fun)
    tried = f"{len(values)}" + (f" (of {options.starts})" if len(values) < options.starts else "")
    return replace(
        ledger.close(best),
        status="interrupted" if ledger.ending() == "interrupted" else best.status,
        message=f"{best.message} Start {winner + 1} was the best of {tried}.",
        details={**best.details, "best_start": winner, "start_values": values},
    )


def _remote_size(program: Program) -> int:
    return sum(node.size for node in ordered(program.roots) if isinstance(node, RemoteData))


def _in_turn(method: Method, program: Program, ledger: Ledger, count: int) -> Iterator[Solution]:
    for number in range(count):
        yield ledger.run(partial(_from_start, method, number), program)
        if ledger.ending():
            return


def _in_batches(
    workers: Workers, method: Method, program: Program, ledger: Ledger, count: int
) -> Iterator[Solution]:
    # A start that waited in a queue would begin with more time than is left.
    size = workers.slots() * (_QUEUED if ledger.options.time_limit is None else 1)
    for first in range(0, count, size):
        numbers = range(first, min(first + size, count))
        methods = [partial(_from_start, method, number) for number in numbers]
        yield from run_elsewhere(workers, methods, program, ledger)
        if ledger.ending():
            return


def _from_start(
    method: Method, number: int, program: Program, options: Options, monitor: Monitor
) -> Solution:
    if number:
        assert options.start is not None
        program = replace(program, seed=program.seed + number)
        options = replace(options, start=_seeded_start(program, options.start))
    return method(program, options, monitor)


def _seeded_start(program: Program, first: Array) -> Array:
    """Random starts are drawn again. Other variables fill their box, or scatter around `first`."""
    from nacc.backend.kernel import compile_values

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
