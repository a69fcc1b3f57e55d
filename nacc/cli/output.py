"""Exit statuses, and printing that never reads a user's text as markup."""

import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from typing import TYPE_CHECKING, Any

import click
import numpy as np

from nacc.api.settings import plain
from nacc.errors import NaccError
from nacc.ir.node import Array
from nacc.reports.text import printable, shape_text

if TYPE_CHECKING:
    from rich.console import Console
    from rich.status import Status

YES, NO, BAD_INPUT, FAULT, INTERRUPTED = 0, 1, 2, 70, 130
SHOWN_ELEMENTS = 24
_SHOWN_VARIABLES = 16


def console(*, stderr: bool = False) -> Console:
    from rich.console import Console

    return Console(stderr=stderr, markup=False, emoji=False, highlight=False)


@contextmanager
def working(text: str) -> Iterator[Status]:
    """A line of progress on stderr, which shows only on a terminal and leaves nothing behind."""
    status = console(stderr=True).status(text, refresh_per_second=8)
    with status if status.console.is_terminal else nullcontext():
        yield status


def say(text: str = "", colour: str | None = None, *, stderr: bool = False) -> None:
    """Lines are left unwrapped, so that they can be searched and copied."""
    text = _visible(text)
    click.echo(click.style(text, fg=colour, bold=True) if colour else text, err=stderr)


def _visible(text: str) -> str:
    return "\n".join(map(printable, text.split("\n")))


def say_rows(rows: Iterable[Sequence[str]]) -> None:
    """An indented table with no rules."""
    from rich.padding import Padding
    from rich.table import Table

    table = Table.grid(padding=(0, 2))
    for row in rows:
        table.add_row(*map(_visible, row))
    for column in table.columns:
        column.overflow = "fold"
    console().print(Padding(table, (0, 0, 0, 2), expand=False))


def say_json(value: Mapping[str, Any]) -> None:
    click.echo(json.dumps(plain(value), allow_nan=False))


def say_variables(variables: Mapping[str, Array]) -> None:
    listed = list(variables.items())
    say_rows(
        (name, shape_text(array.shape) or "scalar", brief(array))
        for name, array in listed[:_SHOWN_VARIABLES]
    )
    if len(listed) > _SHOWN_VARIABLES:
        say(f"  and {len(listed) - _SHOWN_VARIABLES:,} more variables")


def brief(array: Array) -> str:
    """All of a small array, or the beginning and the range of a large one."""
    if array.size > SHOWN_ELEMENTS:
        first = ", ".join(map(_number, array.flat[:3]))
        return f"{first}, ... (from {array.min():.4g} to {array.max():.4g})"
    return np.array2string(array, 10_000, separator=", ", formatter={"all": _number})


def _number(value: Any) -> str:
    return f"{value + 0.0:.7g}"


def describe_error(error: NaccError) -> dict[str, Any]:
    place = error.place
    return {
        "message": error.message,
        "advice": error.advice,
        "file": place and place.source.name,
        "line": place and place.line,
        "column": place and place.column,
    }


def fail(error: NaccError, as_json: bool = False) -> None:
    say(str(error), stderr=True)
    if as_json:
        say_json({"error": describe_error(error)})
