"""The commands that read a saved result: show and verify."""

from pathlib import Path

import click
import numpy as np

from nacc.api.verifying import mismatch
from nacc.cli.invocation import PATH, Invocation, command, pairs_option
from nacc.cli.output import NO, YES, say, say_json
from nacc.errors import NaccError
from nacc.files.atomic import replacing, write_text
from nacc.files.results import read_record
from nacc.ir.node import Array
from nacc.reports.numbers import at_least
from nacc.reports.text import counted, shape_text

_SEPARATORS = {".csv": ",", ".tsv": "\t", ".txt": "\t"}
_result_argument = click.argument("result", metavar="RESULT.npz", type=PATH)


@command("show")
@_result_argument
@click.argument("name")
@pairs_option(
    "--new", metavar="NAME=PATH", help="Use other rows, with training's means and scales."
)
@click.option("-o", "--output", type=PATH, help="Write a .csv, .tsv, .txt or .npy file.")
def show(
    invocation: Invocation, result: str, name: str, new: dict[str, str], output: str | None
) -> int:
    """Print a named value at a solution, or predict for new rows."""
    record = read_record(result)
    if output is not None and Path(output).suffix.lower() not in (*_SEPARATORS, ".npy"):
        raise NaccError(f"cannot tell a format from {output}", "End it in .csv, .tsv or .npy.")
    invocation.check_outputs(output, inputs=[result, *new.values()])
    if difference := mismatch(invocation.circuit.program, invocation.circuit.settings, record):
        raise NaccError(f"{result}: {difference.message}", difference.advice)
    values = np.asarray(invocation.circuit.value(name, record.x, new))
    if output is not None:
        _write(output, values)
    if record.status not in ("certified", "finished", None):
        say(
            f"This result's status is {record.status}. {record.message or ''}",
            "yellow",
            stderr=True,
        )
    if invocation.as_json:
        say_json({"name": name, "shape": values.shape, "values": values, "status": record.status})
    elif output is not None:
        say(f"Wrote {name} ({shape_text(values.shape) or 'scalar'}) to {output}.")
    else:
        click.echo(_table_text(values, ","))
    return YES


def _write(path: str, values: Array) -> None:
    suffix = Path(path).suffix.lower()
    if suffix in _SEPARATORS:
        write_text(path, _table_text(values, _SEPARATORS[suffix]) + "\n")
    else:
        with replacing(path) as file:
            np.save(file, values)


def _table_text(values: Array, separator: str) -> str:
    """A line for each index of the first axis, in digits that read back exactly."""
    rows = values.reshape(len(values) if values.ndim else 1, -1).tolist() if values.size else []
    return "\n".join(separator.join(map(repr, row)) for row in rows)


@command("verify")
@_result_argument
@click.option("--delta", type=float, help="Check at this radius, not the result's own.")
@click.option("--epsilon", type=float, help="Check at this norm, not the result's own.")
@click.option("--feasibility", type=float, help="Allow this violation, not the result's own.")
@click.option("--gap", type=float, help="Ask for this gap, as a share of 1 + |f|.")
def verify(invocation: Invocation, result: str, **tolerances: float | None) -> int:
    """Check a result's certificate rigorously, without the kernels."""
    record = read_record(result)
    verdict = invocation.circuit.verify(record, threads=invocation.threads, **tolerances)
    if invocation.as_json:
        keys = ("valid", "delta", "epsilon", "gradient_norm", "violation", "reason")
        keys += ("lower_bound", "gap", "local_bound", "local_radius")  # type: ignore[assignment]
        say_json({key: getattr(verdict, key) for key in keys})
    elif verdict.valid and (record.slopes is not None or record.lower_bound is not None):
        say(f"valid: {verdict.reason}", "green")
    elif verdict.valid:
        say(f"valid: x is ({verdict.delta!r}, {verdict.epsilon!r})-stationary", "green")
        say(
            f"The weighted gradient over {counted(len(record.points), 'point')} within delta of "
            f"x has a norm of at most {at_least(verdict.gradient_norm)}."
        )
        if invocation.circuit.program.constraints:
            say(f"No constraint fails by more than {at_least(verdict.violation)}.")
    else:
        say("rejected", "red")
        say(verdict.reason)
    return YES if verdict.valid else NO
