"""Reads arrays from the formats that `load` accepts."""

from __future__ import annotations

import os
from pathlib import Path

from nacc.errors import NaccError
from nacc.files.delimited import DelimitedTable
from nacc.files.table import Columns, Selection, Table
from nacc.files.text import local_path
from nacc.graph.node import Array

_FORMATS = {
    ".csv": DelimitedTable,
    ".tsv": DelimitedTable,
    ".txt": DelimitedTable,
}


def is_table(name: str) -> bool:
    return Path(name).suffix.lower() in _FORMATS


def open_table(path: Path) -> Table:
    if not is_table(path.name):
        raise NaccError(
            f"{path} is not in a format that nacc reads",
            f"Save it as one of: {', '.join(_FORMATS)}.",
        )
    return _FORMATS[path.suffix.lower()](path)


def read_array(
    path: str | os.PathLike[str],
    column: Columns = None,
    columns: Columns = None,
    drop: Columns = None,
) -> Array:
    """A vector for `column`, and otherwise a matrix. A whole .npy file keeps its shape."""
    return open_table(local_path(path)).select(Selection.of(column, columns, drop))
