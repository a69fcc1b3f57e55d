"""Some columns of a Parquet or .npy file, whose rows are read only where they are needed."""

import uuid
import weakref
from contextvars import ContextVar
from pathlib import Path
from typing import Any

import numpy as np

from nacc.errors import NaccError
from nacc.files.tables.binary import BinaryTable, Stamp
from nacc.files.tables.formats import open_table
from nacc.files.tables.table import DataTable
from nacc.ir.build import check_size
from nacc.ir.evaluate import SHORTEST_BLOCK
from nacc.ir.node import Array, Shape
from nacc.ir.origin import Selection
from nacc.streaming.workers import Workers

_READ_AT_ONCE = 1 << 23

# A worker sets this while it unpickles, so that each message finds the rows that it already holds.
held_rows: ContextVar[dict[int, FileRows] | None] = ContextVar("held_rows", default=None)
_in_use: set[int] = set()


def rows_in_use() -> set[int]:
    """The tokens of the rows that this process has left with workers, and may yet ask about."""
    return _in_use.copy()


def remote_rows(table: DataTable, selection: Selection, workers: Workers | None) -> FileRows | None:
    """The chosen columns, left for the workers to read, unless the driver had better do so."""
    if not (workers and isinstance(table, BinaryTable) and table.rows > SHORTEST_BLOCK):
        return None
    shape, token = table.shape_of(selection), uuid.uuid4().int
    rows = FileRows(token, table.path.absolute(), selection, shape, table.stamps, workers)
    _in_use.add(token)
    weakref.finalize(rows, _in_use.discard, token)
    return rows


class FileRows:
    """`shape` and `stamps` are as the driver found them. All copies have the same `token`."""

    def __init__(
        self,
        token: int,
        path: Path,
        selection: Selection,
        shape: Shape,
        stamps: tuple[Stamp, ...],
        workers: Workers | None = None,
    ) -> None:
        self.shape, self.workers, self._token = shape, workers, token
        self._path, self._selection, self._stamps = path, selection, stamps
        self._held: dict[int, Array] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return _found, (self._token, self._path, self._selection, self.shape, self._stamps)

    def hold(self, start: int, stop: int) -> None:
        spans = [(first, first + len(rows)) for first, rows in sorted(self._held.items())]
        step = max(1, _READ_AT_ONCE // int(np.prod(self.shape[1:])))
        for first, end in [*spans, (stop, stop)]:
            for at in range(start, min(first, stop), step):
                span = range(at, min(at + step, first, stop))
                self._held[at] = self._table().select_rows(self._selection, span)
            start = max(start, end)

    def read(self, start: int, stop: int) -> Array:
        try:
            check_size((stop - start, *self.shape[1:]))
        except NaccError as error:
            raise NaccError(
                f"one process would have to hold these rows of {self._path}, and {error.message}",
                "Workers can share only work that goes row by row, such as a sum over the rows.",
            ) from None
        self.hold(start, stop)
        parts = [
            rows[max(0, start - first) : stop - first]
            for first, rows in sorted(self._held.items())
            if first < stop and start < first + len(rows)
        ]
        return parts[0] if len(parts) == 1 else np.concatenate(parts)

    def _table(self) -> BinaryTable:
        try:
            table = open_table(self._path, self._selection)
        except NaccError as error:
            raise NaccError(error.message, _SAME_FILE) from None
        assert isinstance(table, BinaryTable)
        if table.stamps != self._stamps or table.shape_of(self._selection) != self.shape:
            raise NaccError(f"{self._path} is not the file that the circuit loaded", _SAME_FILE)
        return table


_SAME_FILE = (
    "Every worker must find the same file under this path, and it must not change. "
    "A copy must keep the file's time, as with cp -p or rsync -a."
)


def _found(token: int, *description: Any) -> FileRows:
    held, rows = held_rows.get(), FileRows(token, *description)
    return rows if held is None else held.setdefault(token, rows)
