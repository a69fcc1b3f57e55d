"""Carries out a plan: the trial runs, the runs themselves, and the polish."""

import math
from dataclasses import replace

import numpy as np

from nacc.backend.kernel import compile_program
from nacc.errors import NaccError
from nacc.ir.node import Array
from nacc.program.program import Program
from nacc.solvers.contract import Monitor, Options, Solution, Status
from nacc.solvers.ledger import Ledger
from nacc.solvers.pisgd.planning import Plan, plan, steps_in_words
from nacc.solvers.pisgd.rows import find_rows
from nacc.solvers.pisgd.runner import Runner, Stopped

# A longer plan would run for days, so it needs a budget. The loop counts in 64 bits.
LONGEST_UNBUDGETED, LONGEST = 10**12, 2**62
TRIAL_SHARE, SHORTEST_TRIAL = 50, 20
TRIAL_RATIO, MOST_TRIALS = 4.0, 24


def minimize_stochastic(program: Program, options: Options, monitor: Monitor) -> Solution:
    """`options` are resolved. `nfev` counts one-row gradients."""
    ledger, schedule = Ledger(options, monitor), plan(program, options)
    _check_length(schedule, options)
    solution = _run(program, schedule, ledger)
    if options.stochastic.get("polish") and solution.status in ("finished", "stalled"):
        from nacc.solvers.deterministic import minimize_program

        polished = ledger.run(
            minimize_program, program, method="auto", start=solution.x, stochastic={}
        )
        solution = replace(
            polished,
            message=f"{polished.message} It began from pisgd's value of {solution.fun:.6g}.",
            details={**solution.details, **polished.details},
        )
    return ledger.close(solution)


def _check_length(schedule: Plan, options: Options) -> None:
    budgeted = options.max_calls or (options.time_limit or math.inf) < math.inf
    if schedule.calls > (LONGEST if budgeted else LONGEST_UNBUDGETED):
        raise NaccError(
            f"this plan is too long to run:\n{schedule.describe()}",
            "Ask for a larger delta and epsilon or for fewer steps, or leave the guarantee out.",
        )


def _run(program: Program, schedule: Plan, ledger: Ledger) -> Solution:
    options, rows = ledger.options, find_rows(program)
    assert options.start is not None
    assert options.delta is not None
    kernel = compile_program(rows.circuit(program), 0.0, options.threads, len(program.variables))
    status: Status = "finished"
    with kernel.oracle() as oracle:
        runner = Runner(program, rows, oracle, ledger)
        try:
            follow = _follow_guarantee if schedule.stages else _follow_practice
            x, message = follow(runner, schedule, options.start)
        except Stopped as stop:
            status, x, message = stop.status, runner.best, stop.message
    return Solution(
        x=x,
        fun=runner.value(x),
        status=status,
        message=message,
        delta=options.delta,
        epsilon=options.epsilon,
        gradient_norm=math.inf,
        points=np.zeros((0, x.size)),
        weights=np.zeros(0),
        nfev=ledger.calls,
        nit=ledger.iterations,
        seconds=ledger.seconds,
        history=np.zeros((0, 3)),
        details={"plan": schedule.as_dict()},
    )


def _follow_practice(runner: Runner, schedule: Plan, start: Array) -> tuple[Array, str]:
    size, decay, manner = schedule.step_size, 0.0, ""
    if size is None:
        size, decay, manner = (
            _try_sizes(runner, schedule, start),
            1 / schedule.steps,
            " falling to 0",
        )
    x = runner.descend(start, schedule.steps, schedule.batch, schedule.sigma, size, decay)
    return x, (
        f"pisgd took {steps_in_words(schedule)}, step size {size:.3g}{manner}. "
        f"{schedule.promise()} Polish it for a certificate."
    )


def _try_sizes(runner: Runner, schedule: Plan, start: Array) -> float:
    """Makes short runs on a ladder of step sizes, until the best has two worse on either side."""
    affordable = int(min(schedule.steps, runner.ledger.calls_left / schedule.batch))
    steps = max(affordable // TRIAL_SHARE, min(SHORTEST_TRIAL, schedule.steps))
    slope = runner.gradient_length(start, schedule.batch, schedule.sigma)
    reach = max(1.0, float(np.abs(start).max()))
    guess = reach / (slope if 0 < slope < math.inf else 1.0) / math.sqrt(steps)
    values: dict[int, float] = {}
    best = 0
    while len(values) < MOST_TRIALS:
        untried = [best + gap for gap in (0, -1, 1, -2, 2) if best + gap not in values]
        if not untried and values[best] < runner.start_value:
            break
        rung = untried[0] if untried else min(values) - 1
        size = guess * TRIAL_RATIO**rung
        values[rung] = runner.trial(start, steps, schedule.batch, schedule.sigma, size)
        best = min(values, key=lambda each: (values[each], each))
    # A long run can afford smaller steps than a short one, and has more chances to diverge.
    return float(guess * TRIAL_RATIO**best * (steps / schedule.steps) ** 0.25)


def _follow_guarantee(runner: Runner, schedule: Plan, start: Array) -> tuple[Array, str]:
    x = start
    for stage in schedule.stages:
        # The gap was bounded at the start, and holds for any point that is no higher.
        origin = x if runner.value(x) <= runner.start_value else start
        ends = []
        for _ in range(stage.runs):
            steps = int(runner.generator.integers(stage.steps))
            ends.append(runner.descend(origin, steps, stage.batch, stage.sigma, stage.step_size))
        x = ends[0]
        if stage.samples:
            lengths = [runner.gradient_length(end, stage.samples, stage.sigma) for end in ends]
            x = ends[int(np.argmin(lengths))]
    if runner.refused:
        raise Stopped("stalled", "Some gradients were not finite, so the guarantee does not hold.")
    return x, f"pisgd followed a schedule of {steps_in_words(schedule)}. {schedule.promise()}"
