"""Tables in memory: the data frames of pandas, polars and Arrow, dictionaries and record arrays."""

from collections.abc import Mapping
from datetime import date
from typing import Any

import numpy as np

from nacc.errors import NaccError
from nacc.files.tables.table import DataTable
from nacc.ir.arrays import AnyArray
from nacc.ir.build import conversion_advice
from nacc.ir.node import Array


class FrameTable(DataTable):
    """It holds copies, so that later changes to the frame cannot reach a circuit."""

    def __init__(self, names: list[str], columns: list[AnyArray]) -> None:
        super().__init__("the table", names, len(names))
        if {column.shape for column in columns} != {(columns[0].size,)}:
            raise NaccError("the columns of a table must be vectors of one length")
        self._columns = columns

    def read(self, positions: list[int]) -> Array:
        return np.column_stack([self._numbers(position) for position in positions])

    def _numbers(self, position: int) -> Array:
        column = self._columns[position]
        if column.dtype.kind in "biuf" and np.isfinite(column).all():
            return column.astype(np.float64)
        is_date = column.dtype.kind in "mM" or isinstance(next(iter(column), None), date)
        if is_date and self.names:
            raise NaccError(
                f"the column {self.names[position]} holds dates or times, not numbers",
                conversion_advice("date"),
            )
        return self._converted(list(column), position)

    def _is_boolean(self, position: int) -> bool:
        return bool(self._columns[position].dtype == bool)


def frame_table(value: Any) -> FrameTable | None:
    """None unless the value has columns with names. pandas' own 0, 1, 2 are no names."""
    if isinstance(value, Mapping):
        labels = list(value)
    elif isinstance(value, np.ndarray):
        labels = list(value.dtype.names or ())
    else:
        labels = list(getattr(value, "column_names", getattr(value, "columns", ())))
    if labels == list(range(len(labels))):
        return None
    # Only by position can pandas give one of two columns that share a name.
    columns = (
        value.iloc[:, at] if hasattr(value, "iloc") else value[label]
        for at, label in enumerate(labels)
    )
    return FrameTable(list(map(str, labels)), list(map(np.array, columns)))
