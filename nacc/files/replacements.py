"""Makes data of tables, and lets other tables or arrays take their place.

Columns that have names are matched by name, and data that come from one file are replaced together.
"""

import os
from collections.abc import Collection, Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from nacc.errors import NaccError
from nacc.files.tables.formats import open_table
from nacc.files.tables.frames import frame_table
from nacc.files.tables.rows import remote_rows
from nacc.files.tables.table import DataTable
from nacc.files.text import check_known, local_path
from nacc.frontend import declare
from nacc.frontend.expression import Expression
from nacc.ir.node import Array, Data, Shape
from nacc.ir.origin import Origin, Selection
from nacc.ir.sparse import SparseData, is_sparse
from nacc.program.program import Program
from nacc.streaming.remote import RemoteData
from nacc.streaming.workers import Workers

# A file that is yet to be opened, or a data frame.
Source = Path | DataTable


def absolute(path: Path) -> Path:
    return Path(os.path.abspath(path))


def as_source(value: Any) -> Source | None:
    """None for what has neither a path nor named columns."""
    if isinstance(value, str | os.PathLike):
        return local_path(value)
    if is_sparse(value):  # One of its formats is a dictionary.
        return None
    return value if isinstance(value, DataTable) else frame_table(value)


def opened(source: Source, selection: Selection) -> DataTable:
    return open_table(source, selection) if isinstance(source, Path) else source


def table_data(name: str, table: DataTable, origin: Origin, workers: Workers | None) -> Expression:
    """The columns that `origin` selects. With `workers`, long binary files are left to them."""
    selection = origin.selection
    node: Data
    read = absolute(table.path) if isinstance(table.path, Path) else None
    origin = origin._replace(read=read, names=table.names_of(selection))
    if rows := remote_rows(table, selection, workers):
        node = RemoteData(declare.checked_name(name), rows, origin)
    elif is_sparse(array := table.select(selection)):
        node = SparseData(declare.checked_name(name), array, origin)
    else:
        # A table's array is finite and is nobody else's, so it needs no copy.
        array = np.asarray(array, order="C")
        array.flags.writeable = False
        node = Data(declare.checked_name(name), array, origin)
    return Expression(node, boolean=table.holds_truths(selection))


def redirects(
    sources: Mapping[str, Source], files: Mapping[str, set[Path]]
) -> dict[Path, list[Source]]:
    """What takes the place of each file, given the `files` that each name loads."""
    found: dict[Path, list[Source]] = {}
    for name, source in sources.items():
        originals = files.get(name, set())
        if len(originals) > 1 and isinstance(source, Path):
            raise NaccError(
                f"{name} loads several files, so one file cannot replace them",
                "Give each file a `data` statement of its own.",
            )
        for original in originals if len(originals) == 1 else ():
            others = found.setdefault(original, [])
            if isinstance(source, Path) and (paths := [p for p in others if isinstance(p, Path)]):
                if absolute(paths[0]) != absolute(source):
                    raise _replaced_twice(original, paths[0], source)
            else:
                others.append(source)
    return found


def follower(file: Path, sources: list[Source]) -> Source:
    """The source for data that load a replaced file, and were not named themselves."""
    if len(sources) > 1:
        raise _replaced_twice(file, "one table", "another")
    return sources[0]


def _replaced_twice(file: Path, first: object, second: object) -> NaccError:
    return NaccError(
        f"{file.name} is replaced by both {first} and {second}",
        "Data that load one file are replaced together, so name just one of them.",
    )


def read_replacements(
    program: Program, replacements: Mapping[str, Any], needed: Collection[str] | None = None
) -> tuple[dict[str, Array], dict[str, Origin]]:
    """Arrays for the program's data, and all the origins then. Only the `needed` data are read."""
    check_known(replacements, program.data, "data")
    origins = dict(program.origins)
    sources = {name: each for name, value in replacements.items() if (each := as_source(value))}
    files = {name: {origin.file} for name, origin in origins.items() if origin.file}
    replaced, arrays = redirects(sources, files), {}
    tables: dict[tuple[Source, bool | None], DataTable] = {}
    for name, node in program.data.items():
        origin, source = origins.get(name, Origin(None, Selection())), sources.get(name)
        if needed is not None and name not in needed:
            continue
        if name not in replacements and origin.file and origin.file in replaced:
            source = follower(origin.file, replaced[origin.file])
        if source:
            wanted = origin.selection.by_names(origin.names) if origin.names else origin.selection
            key = source, wanted.header
            table = tables[key] = tables.get(key) or opened(source, wanted)
            selection = _matched(table, origin, node.shape, is_named=name in replacements)
            arrays[name] = declare.finite_data(name, fitted(table.select(selection), node.shape))
            origins[name] = origin._replace(names=origin.names or table.names_of(selection))
        elif name in replacements:
            arrays[name] = declare.finite_data(name, replacements[name])
    for name, origin in program.origins.items() if needed is None else ():
        if origin.names and not origin.file and name not in arrays:
            _refuse_left_behind(name, origin.names, program, tables.values())
    return arrays, origins


def _matched(table: DataTable, origin: Origin, shape: Shape, *, is_named: bool) -> Selection:
    if origin.names and table.names:
        return origin.selection.by_names(origin.names)
    # A table may hold just the columns that were chosen from the original.
    by_position = any(isinstance(column, int) for column in origin.selection.keep or ())
    fits = table.width == (shape[1] if len(shape) == 2 else 1) and not by_position
    is_bare = not origin.file or (is_named and fits and not table.names)
    return Selection() if is_bare else origin.selection


def _refuse_left_behind(
    name: str, columns: tuple[str, ...], program: Program, tables: Iterable[DataTable]
) -> None:
    """Nothing shows whether two frames in memory were parts of one, so their names must."""
    others = {
        each
        for other, origin in program.origins.items()
        if other != name
        for each in origin.names or ()
    }
    for table in tables if others.isdisjoint(columns) else ():
        if all(map(table.has, columns)):
            raise NaccError(
                f"the table also has {columns[0]}, the column of {name}, which is not replaced",
                f"Replace {name} too, or leave that column out of the table.",
            )


def fitted(array: Array, shape: Shape) -> Array:
    """What a table holds, less the axes that it adds to a vector or a scalar."""
    if is_sparse(array):
        return array
    if not shape and array.size == 1:
        return array.reshape(())
    return array.ravel() if len(shape) == 1 and array.size in array.shape else array
