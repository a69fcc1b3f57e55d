"""The argument and the options that every command takes."""

import functools
import os
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import click

from nacc.api import Circuit, load
from nacc.errors import NaccError
from nacc.files.atomic import check_writable

PATH = click.Path(readable=False)


@dataclass
class Invocation:
    source: str
    constants: dict[str, str]
    data: dict[str, str]
    seed: int
    threads: int | None
    as_json: bool
    scheduler: str | None = None

    @cached_property
    def circuit(self) -> Circuit:
        return load(
            self.source,
            set=self.constants,
            data=self.data,
            seed=self.seed,
            scheduler=self.scheduler,
        )

    def check_outputs(self, *outputs: str | None, inputs: Iterable[str] = ()) -> None:
        """Refuses, before any long work, a path that cannot be written or whose file is needed."""

        read = [self.source, *self.data.values(), *inputs]
        read += map(str, self.circuit.program.files)
        named = [output for output in outputs if output is not None]
        for at, output in enumerate(named):
            if any(_same_file(output, each) for each in read):
                raise NaccError(f"{output} is an input, and would be lost", "Choose another name.")
            if any(_same_file(output, each) for each in named[:at]):
                raise NaccError(f"{output} is named for two outputs", "Give each its own name.")
            check_writable(output)


def _same_file(first: str, second: str) -> bool:
    try:
        return os.path.samefile(first, second)
    except OSError:
        return os.path.realpath(first) == os.path.realpath(second)


def pairs_option[Decorated: Callable[..., Any]](
    *names: str, metavar: str, help: str
) -> Callable[[Decorated], Decorated]:
    """An option that may be repeated, whose NAME=VALUE pairs become a dictionary."""

    def collect(context: click.Context, option: click.Parameter, texts: Any) -> dict[str, str]:
        pairs: dict[str, str] = {}
        for text in texts:
            name, _, value = (part.strip() for part in text.partition("="))
            if not name or not value:
                raise click.BadParameter(f"write {metavar}, not {text!r}.")
            if pairs.setdefault(name, value) != value:
                raise click.BadParameter(f"{name} is given twice.")
        return pairs

    return click.option(*names, metavar=metavar, multiple=True, callback=collect, help=help)


def command(
    name: str, *, takes_scheduler: bool = True
) -> Callable[[Callable[..., int]], click.Command]:
    """Makes a command of a function that takes an Invocation, and returns an exit status.

    With `takes_scheduler`, it has that option too.
    """

    def decorate(function: Callable[..., int]) -> click.Command:
        @functools.wraps(function)
        def invoke(**options: Any) -> int:
            shared = {key: options.pop(key, None) for key in Invocation.__dataclass_fields__}
            return function(Invocation(**shared), **options)

        made = click.command(name)(click.argument("source", metavar="NET.nac", type=PATH)(invoke))
        for option in (*_SHARED_OPTIONS, *[_SCHEDULER_OPTION] * takes_scheduler):
            option(made)
        return made

    return decorate


_SCHEDULER_OPTION = click.option(
    "--scheduler", metavar="ADDRESS", help="Share the rows and the starts among Dask's workers."
)
_SHARED_OPTIONS = (
    pairs_option("--set", "constants", metavar="NAME=VALUE", help="Override a const."),
    pairs_option("--data", metavar="NAME=PATH", help="Replace the file that a data loads."),
    click.option(
        "--seed",
        type=click.IntRange(min=0),
        default=0,
        metavar="N",
        help="Fixes random starts and samples [default: 0].",
    ),
    click.option(
        "--threads",
        type=click.IntRange(min=1),
        metavar="N",
        help="The most threads to use. It changes no result.",
    ),
    click.option("--json", "as_json", is_flag=True, help="Print one JSON object."),
)
