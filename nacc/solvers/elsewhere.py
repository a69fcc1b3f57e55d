"""Runs whole solves on workers, which report their progress and can be told to stop."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from nacc.program.program import Program
from nacc.solvers.contract import Monitor, Options, Progress, Solution
from nacc.solvers.ledger import Ledger, Method
from nacc.streaming.workers import Line, Workers


def run_elsewhere(
    workers: Workers, methods: Sequence[Method], program: Program, ledger: Ledger
) -> Iterator[Solution]:
    """Runs them all at once. Each solution enters the ledger only when it is taken."""
    options, monitor, began = ledger.options, ledger.monitor, ledger.seconds
    options = replace(options, time_limit=options.time_limit and ledger.seconds_left)
    latest: dict[int, Progress] = {}

    def listen(news: list[tuple[int, Progress | None]]) -> bool:
        if heard := {number: progress for number, progress in news if progress}:
            latest.update(heard)
            progress = min(latest.values(), key=lambda each: each.fun)._replace(
                nfev=ledger.calls + sum(each.nfev for each in latest.values()),
                nit=ledger.iterations + sum(each.nit for each in latest.values()),
                seconds=ledger.seconds,
            )
            if monitor.progress:
                monitor.progress(progress)
            ledger.interrupted |= bool(monitor.callback and monitor.callback(progress))
        return ledger.ending() == "interrupted"

    solutions = workers.run_each(_run, (program, options), list(enumerate(methods)), listen)
    return (ledger.enter(solution, began) for solution in solutions if solution)


def _run(subject: tuple[Program, Options], job: tuple[int, Method], line: Line) -> Solution | None:
    """None if its turn came after the solve was stopped, unless it is the first."""
    (program, options), (number, method) = subject, job

    def report(progress: Progress | None) -> None:
        monitor.interrupt[0] |= line.report((number, progress))

    monitor = Monitor(progress=report)
    report(None)
    if number and monitor.interrupt[0]:
        return None
    # Dask runs a task on each of a worker's threads.
    solution = method(program, replace(options, threads=options.threads or 1), monitor)
    counts = solution.nfev, solution.nit, solution.seconds
    report(Progress(solution.x, solution.fun, solution.gradient_norm, *counts))
    return solution
