"""Arrays in .npy and Parquet files. What a header claims is checked before it is believed."""

import contextlib
import re
from abc import abstractmethod
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from nacc import limits
from nacc.errors import NaccError
from nacc.files.tables.table import DataTable
from nacc.files.text import check_file
from nacc.ir.arrays import AnyArray
from nacc.ir.build import check_size, float_array
from nacc.ir.node import Array, Shape
from nacc.ir.origin import Selection

_STORED_BYTES = 16 * limits.STORED_ELEMENTS
_BATCH_ROWS = 1 << 14  # A batch is transposed, which is fast only while it fits in a cache.

# A file's size and time of change. New numbers alone need not change the size.
Stamp = tuple[int, int]


def _stamp(path: Path) -> Stamp:
    status = check_file(path)
    return status.st_size, status.st_mtime_ns


@contextlib.contextmanager
def reading(path: Path) -> Iterator[None]:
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


class BinaryTable(DataTable):
    """Any stretch of its `rows` can be read by itself. It has a stamp for each of its files."""

    path: Path
    rows: int
    stamps: tuple[Stamp, ...]

    def shape_of(self, selection: Selection) -> Shape:
        return (self.rows,) if selection.vector else (self.rows, len(self._positions(selection)))

    def select_rows(self, selection: Selection, span: range) -> Array:
        matrix = self._read_rows(self._positions(selection), span)
        return matrix[:, 0] if selection.vector else matrix

    def read(self, positions: list[int]) -> Array:
        return self._read_rows(positions, range(self.rows))

    @abstractmethod
    def _read_rows(self, positions: list[int], span: range) -> Array: ...


class NumpyTable(BinaryTable):
    """An array of any shape. The columns of a matrix can be chosen by position."""

    def __init__(self, path: Path, selection: Selection) -> None:
        self.stamps = (_stamp(path),)
        with reading(path), np.errstate(all="ignore"):
            # Mapping allocates nothing, refuses pickles and fails if the file is too short.
            self._mapped = np.lib.format.open_memmap(path, mode="r")
        shape = self._mapped.shape
        self.rows = shape[0] if shape else 1
        super().__init__(path, None, shape[1] if len(shape) == 2 else 1)

    def shape_of(self, selection: Selection) -> Shape:
        return self._mapped.shape if self._is_all(selection) else super().shape_of(selection)

    def select(self, selection: Selection) -> Array:
        return self._numbers(self._mapped) if self._is_all(selection) else super().select(selection)

    def select_rows(self, selection: Selection, span: range) -> Array:
        if self._is_all(selection):
            return self._numbers(self._mapped[span.start : span.stop], span.start)
        return super().select_rows(selection, span)

    def _is_all(self, selection: Selection) -> bool:
        if not selection.is_all and self._mapped.ndim not in (1, 2):
            raise NaccError(
                f"{self.path} holds an array of shape {self._mapped.shape}, which has no columns",
                "Load all of it, and then index it.",
            )
        return selection.is_all

    def _read_rows(self, positions: list[int], span: range) -> Array:
        with reading(self.path):
            check_size((len(span), len(positions)))
        matrix = self._mapped[span.start : span.stop].reshape(len(span), self.width)
        return self._numbers(np.take(matrix, positions, axis=1), span.start, positions)

    def _is_boolean(self, position: int) -> bool:
        return bool(self._mapped.dtype.kind == "b")

    def _numbers(self, stored: AnyArray, first: int = 0, positions: Sequence[int] = ()) -> Array:
        """`first` and `positions` say which of the file's rows and columns these are."""
        with reading(self.path), np.errstate(all="ignore"):
            array = float_array(stored)
        if not np.isfinite(array).all():
            index = np.argwhere(~np.isfinite(array))[0].tolist()
            number = array[tuple(index)]
            index[:1] = [first + row for row in index[:1]]
            index[1:] = [positions[index[1]]] if positions else index[1:]
            raise NaccError(
                f"{self.path}, index {index}: {number} is not a finite number",
                "Fill in the value, or remove its row.",
            )
        return array


class ParquetTable(BinaryTable):
    """One file, or a folder of parts, such as Dask and Spark write."""

    def __init__(self, path: Path, selection: Selection) -> None:
        from pyarrow import parquet

        self._parts: dict[Path, Any] = {}
        self.stamps = ()
        self._not_boolean: set[str] = set()
        for part in _parts(path) if path.is_dir() else [path]:
            self.stamps += (_stamp(part),)
            with reading(part), part.open("rb") as file:
                reader = parquet.ParquetFile(file)
                self._parts[part] = reader.metadata
                if len(self._parts) == 1:
                    schema = reader.schema_arrow
                    # pandas' index is no column, so it goes last, where only its name reaches it.
                    labels = [name for name in schema.names if _is_index(name, schema)]
                    names = [name for name in schema.names if name not in labels]
                    super().__init__(path, names + labels, len(names))
                if reader.schema_arrow.names != schema.names:
                    raise NaccError(
                        f"{part} has other columns than {next(iter(self._parts))}",
                        "Keep the parts of just one table in a folder.",
                    )
                # Writers guess the types of a part that has no rows.
                fields = reader.schema_arrow if reader.metadata.num_rows else ()
                self._not_boolean.update(each.name for each in fields if str(each.type) != "bool")
                if reader.metadata.num_rows != sum(
                    each.num_rows for each in _groups(reader.metadata)
                ):
                    raise ValueError("its counts of rows disagree")
        self.rows = sum(metadata.num_rows for metadata in self._parts.values())

    def _read_rows(self, positions: list[int], span: range) -> Array:
        if self.rows <= 0:
            raise NaccError(f"{self.path} has no rows of data", "Save the table again.")
        with reading(self.path):
            check_size((len(span), len(positions)))
            groups = self._groups_within(span)
            if sum(group.total_byte_size for *_, group in groups) > _STORED_BYTES:
                raise NaccError(f"it unpacks to more than the limit of {_STORED_BYTES:,} bytes")
            # Pages take up memory only once they are filled, whatever the file claims.
            matrix = np.empty((len(span), len(positions)))
            for group in groups:
                for first, batch in self._batches(*group, positions, span):
                    pairs = zip(batch, positions, strict=True)
                    columns = [self._numbers(*each, first) for each in pairs]
                    matrix[first - span.start :][: len(columns[0])] = np.array(columns).T
        return matrix

    def _groups_within(self, span: range) -> list[tuple[Path, int, int, Any]]:
        """The part, the number, the first row and the description of each such row group."""
        found, first = [], 0
        for part, metadata in self._parts.items():
            for number, group in enumerate(_groups(metadata)):
                if first < span.stop and span.start < first + group.num_rows:
                    found.append((part, number, first, group))
                first += group.num_rows
        return found

    def _batches(
        self, part: Path, number: int, first: int, group: Any, positions: list[int], span: range
    ) -> Iterator[tuple[int, list[Any]]]:
        """The first row and the columns of each batch of a row group, cut to the span."""
        from pyarrow import parquet

        assert self.names
        names, done = [self.names[position] for position in positions], first
        with part.open("rb") as file:
            reader = parquet.ParquetFile(
                file, metadata=self._parts[part], page_checksum_verification=True
            )
            unique = list(dict.fromkeys(names))
            for batch in reader.iter_batches(_BATCH_ROWS, [number], unique, use_threads=False):
                if done >= span.stop:
                    return
                skipped = max(0, span.start - done)
                if (ours := batch[skipped : span.stop - done]).num_rows:
                    yield done + skipped, [ours.column(name) for name in names]
                done += batch.num_rows
        if done - first != group.num_rows:
            raise ValueError(f"it claims {group.num_rows:,} rows and holds {done - first:,}")

    def _is_boolean(self, position: int) -> bool:
        return (self.names or ())[position] not in self._not_boolean

    def _numbers(self, column: Any, position: int, done: int) -> Array:
        from pyarrow import types

        kind = column.type
        if types.is_integer(kind) or types.is_floating(kind) or types.is_boolean(kind):
            numbers: Array = column.to_numpy(zero_copy_only=False).astype(np.float64, copy=False)
            if np.isfinite(numbers).all():
                return numbers
        return self._converted(column.to_pylist(), position, done + 1)


def _is_index(name: str, schema: Any) -> bool:
    """Writers that drop pandas' description of a table still keep its names for an index."""
    described = (schema.pandas_metadata or {}).get("index_columns", ())
    return name in described or name.startswith(("__index_level_", "__null_dask_index__"))


def _groups(metadata: Any) -> list[Any]:
    return [metadata.row_group(number) for number in range(metadata.num_row_groups)]


def _parts(folder: Path) -> list[Path]:
    """In the order of their numbers. Names that begin with _ or . are the writer's own notes."""
    parts = [part for part in folder.glob("*") if not part.name.startswith(("_", "."))]
    if not parts or any(part.is_dir() for part in parts):
        raise NaccError(
            f"{folder} must hold the parts of a table, and no folders",
            "Save the table without partitioning it by a column.",
        )
    return sorted(parts, key=lambda part: re.sub(r"\d+", lambda run: run[0].zfill(40), part.name))
