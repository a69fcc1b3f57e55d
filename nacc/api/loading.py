"""Circuits from a file, from text, from a graph of gates and from a compiled module."""

import os
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import Any, cast

from numpy.typing import ArrayLike

from nacc.api.arguments import by_name, checked_seed, expect
from nacc.api.circuit import Circuit, Reader, Replacement
from nacc.api.export import read_program
from nacc.api.settings import described
from nacc.cluster import connect
from nacc.errors import NaccError
from nacc.frontend import declare
from nacc.frontend.expression import Expression
from nacc.ir.origin import Columns, Origin, Selection
from nacc.program.program import Program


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
    arrays = {name: program.array_of(name) for name in given}
    settings = {"set": described(constants), "data": described(data)}
    return Circuit.of(program, settings, Reader(read, {}).replaced(data, arrays))


def data(
    name: str,
    array: Replacement,
    *,
    column: Columns = None,
    columns: Columns = None,
    drop: Columns = None,
    header: bool | None = None,
    scheduler: Any = None,
) -> Expression:
    """An array that `with_data` can replace without a new compile. Truth values make a mask.

    A path or a frame is read as by the language's `load`, and a `scheduler` as by `nacc.load`.
    """
    from nacc.files.replacements import absolute, as_source, opened, table_data

    selection = Selection.of(column, columns, drop, header)
    if source := as_source(array):
        origin = Origin(absolute(source) if isinstance(source, Path) else None, selection)
        return table_data(name, opened(source, selection), origin, connect(scheduler, joint=True))
    if selection != Selection() or scheduler is not None:
        raise NaccError(
            "only a table takes column, columns, drop, header or scheduler", "Give a path."
        )
    label = getattr(array, "name", None)  # That of a column of pandas or polars.
    label = label if isinstance(label, str) else None
    origin = Origin(None, Selection(vector=bool(label)), names=(label,) if label else None)
    return declare.data(name, cast(ArrayLike, array), origin)


def from_networkx(graph: Any) -> Circuit:
    """The circuit of a graph of scalar gates, such as `Circuit.to_networkx` gives."""
    from nacc.rules import gate_view

    return Circuit.of(gate_view.from_networkx(graph))


def restore(text: str) -> Circuit:
    """What a module written by `nacc compile -o` calls to get its circuit back."""
    return Circuit.of(read_program(text))
