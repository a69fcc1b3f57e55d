"""Circuits from a file, from text, from a graph of gates and from a compiled module."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import Any

from nacc.api.arguments import by_name, checked_seed, expect
from nacc.api.circuit import Circuit, Reader, Replacement
from nacc.api.export import read_program
from nacc.api.settings import described
from nacc.cluster import connect
from nacc.errors import NaccError
from nacc.files.table import Columns, Selection
from nacc.graph import declare
from nacc.graph.expression import Expression
from nacc.graph.program import Program


def load(
    path: str | os.PathLike[str],
    *,
    set: Mapping[str, Any] | None = None,
    data: Mapping[str, Replacement] | None = None,
    seed: int = 0,
    scheduler: Any = None,
) -> Circuit:
    """The circuit in a .nac file. `set` overrides its constants, and `data` what it loads.

    With a Dask Client or address as `scheduler`, workers hold the rows of Parquet and .npy files.
    """
    from nacc.language import load_program

    expect("path", path, str | os.PathLike, "the name of a file")
    set, data = by_name("set", set), by_name("data", data)
    read = partial(load_program, set=set, workers=connect(scheduler))
    program = read(path, data=data, seed=checked_seed(seed))
    read = partial(read, Path(path).absolute())
    return _circuit(program, read, set, data)


def parse(
    text: str,
    *,
    set: Mapping[str, Any] | None = None,
    data: Mapping[str, Replacement] | None = None,
    seed: int = 0,
    scheduler: Any = None,
    directory: str | os.PathLike[str] = ".",
) -> Circuit:
    """The circuit in the text of a .nac file. Its paths are relative to `directory`."""
    from nacc.language import parse_program

    expect("text", text, str, "the text of a .nac file")
    set, data = by_name("set", set), by_name("data", data)
    read = partial(
        parse_program,
        text,
        directory=Path(directory).absolute(),
        set=set,
        workers=connect(scheduler),
    )
    return _circuit(read(data=data, seed=checked_seed(seed)), read, set, data)


def _circuit(
    program: Program,
    read: Callable[..., Program],
    constants: Mapping[str, Any],
    data: Mapping[str, Replacement],
) -> Circuit:
    given = [name for name, value in data.items() if not isinstance(value, str | os.PathLike)]
    arrays = dict(zip(given, program.values([program.data[name] for name in given]), strict=True))
    settings = {"set": described(constants), "data": described(data)}
    return Circuit.of(program, settings, Reader(read, {}).replaced(data, arrays))


def data(
    name: str,
    array: Replacement,
    *,
    column: Columns = None,
    columns: Columns = None,
    drop: Columns = None,
    scheduler: Any = None,
) -> Expression:
    """An array that `with_data` can replace without a new compile. Truth values make a mask.

    A path is read as by the language's `load`, and with a `scheduler` as by `nacc.load`.
    """
    if not isinstance(array, str | os.PathLike):
        if any(each is not None for each in (column, columns, drop, scheduler)):
            raise NaccError("only a file takes column, columns, drop or scheduler", "Give a path.")
        return declare.data(name, array)
    from nacc.language.loading import file_data

    selection = Selection.of(column, columns, drop)
    return file_data(name, array, selection, connect(scheduler, joint=True))


def from_networkx(graph: Any) -> Circuit:
    """The circuit of a graph of scalar gates, such as `Circuit.to_networkx` gives."""
    from nacc.rules import gate_view

    return Circuit.of(gate_view.from_networkx(graph))


def restore(text: str) -> Circuit:
    """What a module written by `nacc compile -o` calls to get its circuit back."""
    return Circuit.of(read_program(text))
