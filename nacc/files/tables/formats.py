"""Reads arrays from the formats that `load` accepts."""

import os
from collections.abc import Callable
from pathlib import Path

from nacc.errors import NaccError
from nacc.files.tables.binary import NumpyTable, ParquetTable
from nacc.files.tables.delimited import DelimitedTable
from nacc.files.tables.sparse import SparseTable
from nacc.files.tables.table import DataTable
from nacc.files.tables.workbook import WorkbookTable
from nacc.files.text import local_path
from nacc.ir.node import Array
from nacc.ir.origin import Columns, Selection

_EVERYTHING = Selection()
_FORMATS: dict[str, Callable[[Path, Selection], DataTable]] = {
    ".csv": DelimitedTable,
    ".tsv": DelimitedTable,
    ".txt": DelimitedTable,
    ".gz": DelimitedTable,
    ".xlsx": WorkbookTable,
    ".parquet": ParquetTable,
    ".npy": NumpyTable,
    ".npz": SparseTable,
    ".mtx": SparseTable,
}


def is_table(name: str) -> bool:
    """False for .npz, which outside `load` means a result."""
    return is_loadable(name) and Path(name).suffix.lower() != ".npz"


def is_loadable(name: str) -> bool:
    return Path(name).suffix.lower() in _FORMATS


def open_table(path: Path, selection: Selection = _EVERYTHING) -> DataTable:
    """The names in the `selection` can show which row is the header."""
    if not is_loadable(path.name):
        raise NaccError(
            f"{path} is not in a format that nacc reads",
            f"Save it as one of: {', '.join(_FORMATS)}.",
        )
    return _FORMATS[path.suffix.lower()](path, selection)


def read_array(
    path: str | os.PathLike[str],
    column: Columns = None,
    columns: Columns = None,
    drop: Columns = None,
    header: bool | None = None,
) -> Array:
    """A vector for `column`, and otherwise a matrix. A whole .npy file keeps its shape."""
    selection = Selection.of(column, columns, drop, header)
    return open_table(local_path(path), selection).select(selection)
