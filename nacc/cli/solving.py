"""The solve command: live progress, saving as it goes, and the final report."""

import math
import sys
import threading
import time
from collections.abc import Callable
from dataclasses import fields
from functools import partial
from typing import Any

import click

from nacc.api import Circuit, Result
from nacc.api.solving import InterruptibleSolve
from nacc.cli import output as out
from nacc.cli import watchdog
from nacc.cli.invocation import PATH, Invocation, command
from nacc.errors import NaccError
from nacc.files.results import read_record
from nacc.reports.numbers import at_least, at_most
from nacc.solvers.contract import Options, Progress, Solution
from nacc.solvers.pisgd.options import StochasticOptions, chosen_options
from nacc.solvers.validation import METHODS

_SECONDS_BETWEEN_SAVES = 2.0
_SHARE_OF_TIME_FOR_SAVES = 0.02


_STOCHASTIC = [each for each in fields(StochasticOptions) if each.name != "gap"]


def _pisgd_options(function: Callable[..., int]) -> Callable[..., int]:
    for option in reversed(_STOCHASTIC):
        kind = option.metadata["kind"]
        function = click.option(
            f"--{option.name.replace('_', '-')}",
            type=click.Choice(kind) if isinstance(kind, tuple) else kind,
            is_flag=kind is bool,
            help=f"pisgd: {option.metadata['help']}",
        )(function)
    return function


@command("solve")
@click.option(
    "--delta",
    type=float,
    help="The certificate's radius [default: 1e-4, or less in a narrow box].",
)
@click.option("--epsilon", type=float, help="The norm to prove [default: 1e-4].")
@click.option(
    "--gap",
    type=float,
    help="Prove f within this share of 1 + |f| of the minimum. pisgd: the start's height above it.",
)
@click.option("--method", type=click.Choice(METHODS), default=Options.method, show_default=True)
@click.option("--start", type=PATH, help="Begin at this point: a .npy, a .csv or a result.")
@click.option("--starts", default=Options.starts, help="Take the best of this many seeded starts.")
@click.option("--max-calls", type=int, help="Stop after this many calls of the function.")
@click.option("--time-limit", type=float, metavar="SECONDS", help="Stop after this long.")
@click.option(
    "--feasibility",
    default=Options.feasibility,
    help="How far a constraint may fail [default: 1e-6].",
)
@click.option("-o", "--output", type=PATH, help="Write the result here, and save as it goes.")
@click.option("--html", type=PATH, help="Write a page with the convergence and the certificate.")
@_pisgd_options
@click.option("--plan", is_flag=True, help="pisgd: Print the schedule and its cost, and stop.")
def solve(
    invocation: Invocation,
    start: str | None,
    output: str | None,
    html: str | None,
    plan: bool,
    epsilon: float | None,
    **chosen: Any,
) -> int:
    """Minimise the circuit, and check the certificate."""
    circuit = invocation.circuit
    stochastic = {each.name: chosen.pop(each.name) for each in _STOCHASTIC}
    if chosen["method"] == "pisgd":
        stochastic["gap"] = chosen.pop("gap")
    options = Options(
        start=None if start is None else circuit.pack(start),
        epsilon=Options.epsilon if epsilon is None else epsilon,
        asks_stationarity=epsilon is not None or chosen["delta"] is not None,
        warm=read_record(start) if start and start.lower().endswith(".npz") else None,
        threads=invocation.threads,
        stochastic=chosen_options(stochastic),
        **chosen,
    )
    if plan:
        return _plan(invocation, options)
    _check_outputs(invocation, start, output, html)
    return _Solve(invocation, options, output, html).run()


def _check_outputs(
    invocation: Invocation, start: str | None, output: str | None, html: str | None
) -> None:
    from nacc.files.tables.formats import is_table

    if output is not None and is_table(output):
        raise NaccError(
            f"a result is a .npz file, which {output} would not suggest",
            "Write -o result.npz. `nacc show -o` then writes any value as .csv or .npy.",
        )
    # A solve may go on from a result and replace it, so only the page must spare the start.
    invocation.check_outputs(output, html)
    invocation.check_outputs(html, inputs=[start] if start else [])


def _plan(invocation: Invocation, options: Options) -> int:
    from nacc.solvers.pisgd import plan

    if options.method != "pisgd":
        raise NaccError("only pisgd has a plan", "Add --method pisgd.")
    planned = invocation.circuit.program.with_all_rows(partial(plan, options=options))
    if invocation.as_json:
        out.say_json(planned.as_dict())
    else:
        out.say(planned.describe())
    return out.YES


class _Solve:
    def __init__(
        self, invocation: Invocation, options: Options, output: str | None, html: str | None
    ) -> None:
        self._invocation, self._options, self._output, self._html = (
            invocation,
            options,
            output,
            html,
        )
        self._run = InterruptibleSolve(invocation.circuit.program, options, progress=self._note)
        self._next_save = time.monotonic() + _SECONDS_BETWEEN_SAVES
        # The watchdog's thread may conclude too.
        self._writing = threading.Lock()
        self._exit_status: int | None = None

    def run(self) -> int:
        with out.working("compiling (slow only the first time)") as self._status:
            watchdog.instead(lambda: self._conclude(None))
            solution = self._run.finish()
        with watchdog.undisturbed():
            return self._conclude(solution)

    def _result(self, solution: Solution | None) -> Result[Circuit]:
        found = vars(solution or self._run.unfinished())
        return Result(**found, circuit=self._invocation.circuit, options=self._options)

    def _note(self, progress: Progress) -> None:
        norm = progress.gradient_norm
        self._status.update(
            f"f = {progress.fun:.10g}   "
            + f"gradient {norm:.1e}   " * math.isfinite(norm)
            + f"{progress.nfev:,} calls   {progress.seconds:.0f} s"
        )
        if self._output is None or (began := time.monotonic()) < self._next_save:
            return
        try:
            with self._writing:
                self._result(None).save(self._output)
        except NaccError as error:
            out.say(f"{error.message}; the solve goes on.", stderr=True)
        pause = (time.monotonic() - began) / _SHARE_OF_TIME_FOR_SAVES
        self._next_save = began + max(_SECONDS_BETWEEN_SAVES, pause)

    def _conclude(self, solution: Solution | None) -> int:
        with self._writing:
            if self._exit_status is None:
                self._status.stop()
                self._exit_status = self._deliver(self._result(solution))
            return self._exit_status

    def _deliver(self, result: Result[Circuit]) -> int:
        """The answer is printed even if its files cannot be written."""
        failure = None
        try:
            self._write(result)
        except NaccError as error:
            failure = error
        if self._invocation.as_json:
            error_key = {"error": out.describe_error(failure)} if failure else {}
            out.say_json(result.as_dict() | error_key)
        else:
            _report(result)
            if not failure:
                self._say_files(result)
        if failure:
            out.fail(failure)
            return out.BAD_INPUT
        if result.status == "interrupted":
            return out.INTERRUPTED
        return out.YES if result.success else out.NO

    def _say_files(self, result: Result[Circuit]) -> None:
        if paths := [path for path in (self._output, self._html) if path is not None]:
            out.say(f"\nWrote {' and '.join(paths)}.")
        if self._output and result.status in ("interrupted", "budget"):
            out.say(f"Add --start {self._output} to go on from here.")
        elif not self._output and result.x.size > out.SHOWN_ELEMENTS:
            out.say("\nAdd -o result.npz to keep the whole answer for `nacc show`.")

    def _write(self, result: Result[Circuit]) -> None:
        if self._output is not None:
            result.save(self._output)
        if self._html is not None:
            result.save_html(self._html)


def _report(result: Result[Circuit]) -> None:
    out.say(f"{result.status}: f = {result.fun:.10g}", "green" if result.success else "red")
    out.say(result.message)
    asked = f"delta = {result.delta:.6g}, epsilon = {result.epsilon:.6g}"
    gap, proven = result.options.gap, []
    if result.lower_bound is not None:
        proven.append(f"minimum >= {at_most(result.lower_bound, 12)}")
    if result.gradient_norm <= (result.epsilon if proven else sys.float_info.max):
        proven.append(f"gradient norm <= {at_least(result.gradient_norm)}")
    rows = [
        ("asked", asked if gap is None else f"gap = {gap:.6g}"),
        ("proven", ", ".join(proven) or "nothing"),
        ("work", f"{result.nfev:,} calls, {result.nit:,} iterations, {result.seconds:.3g} s"),
    ]
    if result.circuit.program.constraints:
        rows.insert(2, ("violation", at_least(result.violation)))
    if result.lower_bound is None and (place := result.nonconvex):
        rows.insert(2, ("not convex", f"line {place.line}: {place.text.strip()[:200]}"))
    out.say()
    out.say_rows(rows)
    out.say()
    out.say_variables(result.variables)
