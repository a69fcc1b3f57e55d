"""Arrays in .npy and Parquet files. What a header claims is checked before it is believed."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from nacc import limits
from nacc.errors import NaccError
from nacc.files.numerals import CellError, to_numbers
from nacc.files.table import Selection, Table
from nacc.files.text import check_file
from nacc.graph.build import check_size, float_array
from nacc.graph.node import Array

_STORED_BYTES = 16 * limits.STORED_ELEMENTS


@contextlib.contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except NaccError as error:
        if str(path) in error.message:
            raise
        raise NaccError(
            f"{path}: {error.message}", "Save a smaller array of real numbers."
        ) from None
    # NumPy's header parser and Arrow raise many unrelated types on damaged input.
    except Exception as error:
        raise NaccError(
            f"{path} is damaged, or is not a {path.suffix} file of numbers: {error!s:.200}",
            "Save it again.",
        ) from None


class NumpyTable(Table):
    """An array of any shape. The columns of a matrix can be chosen by position."""

    def __init__(self, path: Path, wanted: Sequence[str]) -> None:
        check_file(path, _STORED_BYTES)
        with _reading(path), np.errstate(all="ignore"):
            # Mapping allocates nothing, refuses pickles and fails if the file is too short.
            mapped = np.lib.format.open_memmap(path, mode="r")
            self._array, self._dtype = float_array(mapped), mapped.dtype
        super().__init__(path, None, self._array.shape[1] if self._array.ndim == 2 else 1)

    def select(self, selection: Selection) -> Array:
        if selection == Selection():
            return self._finite(self._array)
        if self._array.ndim not in (1, 2):
            raise NaccError(
                f"{self.path} holds an array of shape {self._array.shape}, which has no columns",
                "Load all of it, and then index it.",
            )
        return super().select(selection)

    def read(self, positions: list[int]) -> Array:
        matrix = self._array.reshape(len(self._array), self.width)
        self._finite(np.where(np.isin(range(self.width), positions), matrix, 0))
        return matrix[:, positions]

    def _is_boolean(self, position: int) -> bool:
        return bool(self._dtype.kind == "b")

    def _finite(self, array: Array) -> Array:
        if not np.isfinite(array).all():
            index = np.argwhere(~np.isfinite(array))[0].tolist()
            raise NaccError(
                f"{self.path}, index {index}: {array[tuple(index)]} is not a finite number",
                "Fill in the value, or remove its row.",
            )
        return array


class ParquetTable(Table):
    def __init__(self, path: Path, wanted: Sequence[str]) -> None:
        from pyarrow import parquet

        check_file(path, _STORED_BYTES)
        with _reading(path), path.open("rb") as file:
            schema = parquet.ParquetFile(file).schema_arrow
            super().__init__(path, schema.names, len(schema))
            self._types = [str(kind) for kind in schema.types]
            # pandas saves an index that has no name as a column with this one.
            self.row_labels = {
                at for at, name in enumerate(schema.names) if name.startswith("__index_level_")
            }

    def read(self, positions: list[int]) -> Array:
        from pyarrow import parquet

        with _reading(self.path), self.path.open("rb") as file:
            reader = parquet.ParquetFile(file)
            rows = self._checked_rows(reader.metadata, len(positions))
            names = [reader.schema_arrow.names[position] for position in positions]
            blocks: list[Array] = []
            done = 0
            # By batches, memory follows what the file holds and not what it claims.
            for batch in reader.iter_batches(columns=list(dict.fromkeys(names)), use_threads=False):
                columns = zip(map(batch.column, names), positions, strict=True)
                blocks.append(np.stack([self._numbers(*each, done) for each in columns], axis=1))
                done += batch.num_rows
            if done != rows:
                raise ValueError(f"it claims {rows:,} rows and holds {done:,}")
        return np.concatenate(blocks)

    def _is_boolean(self, position: int) -> bool:
        return self._types[position] == "bool"

    def _checked_rows(self, metadata: Any, columns: int) -> int:
        groups = [metadata.row_group(at) for at in range(metadata.num_row_groups)]
        rows: int = max(metadata.num_rows, sum(group.num_rows for group in groups))
        if rows == 0:
            raise NaccError(f"{self.path} has no rows of data", "Save the table again.")
        check_size((rows, columns))
        if sum(group.total_byte_size for group in groups) > _STORED_BYTES:
            raise NaccError(f"it unpacks to more than the limit of {_STORED_BYTES:,} bytes")
        return rows

    def _numbers(self, column: Any, position: int, done: int) -> Array:
        from pyarrow import types

        if types.is_integer(column.type) or types.is_floating(column.type):
            numbers: Array = column.to_numpy(zero_copy_only=False).astype(np.float64)
            if np.isfinite(numbers).all():
                return numbers
        try:
            return to_numbers(["" if cell is None else str(cell) for cell in column.to_pylist()])
        except CellError as error:
            raise self.cell_error(done + error.position + 1, position, error) from None
