"""A file of columns, whatever its format, and the choice of some of them."""

import unicodedata
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from nacc.errors import NaccError
from nacc.files.tables.numerals import CellError, to_numbers
from nacc.files.text import suggestion
from nacc.floating import ieee_mode
from nacc.ir.node import Array
from nacc.ir.origin import Column, Selection


class DataTable(ABC):
    """A column is converted only when it is chosen.

    `names` is None for a file with no header. The columns from `width` on, and `row_labels`, are
    those in which pandas and R label their rows: they are read only if they are asked for.
    """

    def __init__(self, path: Path | str, names: Sequence[str] | None, width: int) -> None:
        self.path = path
        self.names = names
        self.width = width
        self.row_labels: set[int] = set()
        self._by_name: dict[str, list[int]] = {}
        for position, name in enumerate(names or ()):
            self._by_name.setdefault(normalized(name), []).append(position)

    @abstractmethod
    def read(self, positions: list[int]) -> Array:
        """A matrix of these columns, all finite."""

    @ieee_mode()
    def select(self, selection: Selection) -> Array:
        matrix = self.read(self._positions(selection))
        return matrix[:, 0] if selection.vector else matrix

    def holds_truths(self, selection: Selection) -> bool:
        """Whether the chosen columns are of TRUE and FALSE, and so make a mask."""
        return all(map(self._is_boolean, self._positions(selection)))

    @abstractmethod
    def _is_boolean(self, position: int) -> bool: ...

    def has(self, name: str) -> bool:
        return normalized(name) in self._by_name

    def names_of(self, selection: Selection) -> tuple[str, ...] | None:
        """The names of the chosen columns, if they have names that tell them apart."""
        if self.names is None:
            return None
        names = tuple(self.names[position] for position in self._positions(selection))
        counts = Counter(self.names)
        return names if all(name and counts[name] == 1 for name in names) else None

    def _converted(self, cells: Sequence[object], position: int, first_row: int = 1) -> Array:
        """The slow way to numbers, which names the cell that is none."""
        try:
            return to_numbers(["" if cell is None else str(cell) for cell in cells])
        except CellError as error:
            raise self.cell_error(first_row + error.position, position, error) from None

    def cell_error(self, row: int, position: int, error: CellError) -> NaccError:
        name = f" ({self.names[position]})" if self.names and self.names[position] else ""
        cell = f"{self.path}, row {row}, column {position + 1}{name}"
        return NaccError(f"{cell}: {error.fault}", error.advice)

    def _positions(self, selection: Selection) -> list[int]:
        dropped = set(map(self._position, selection.drop))
        unlabelled = (at for at in range(self.width) if at not in self.row_labels)
        kept = unlabelled if selection.keep is None else map(self._position, selection.keep)
        positions = [position for position in kept if position not in dropped]
        if not positions:
            raise NaccError(f"no column of {self.path} is left", "Keep at least one.")
        return positions

    def _position(self, column: Column) -> int:
        if isinstance(column, int):
            if not -self.width <= column < self.width:
                raise NaccError(
                    f"{self.path} has no column at position {column}",
                    f"Positions run from 0 to {self.width - 1}.",
                )
            return column % self.width
        if self.names is None:
            raise NaccError(
                f"{self.path} has no header, so no column is named {column}",
                "Add a row of names, or give a position, such as column=0 or drop=-1.",
            )
        alike = self._by_name.get(normalized(column), [])
        matches = [position for position in alike if self.names[position] == column] or alike
        if not matches:
            listing = ", ".join(self.names[:20]) + ", ..." * (self.width > 20)
            raise NaccError(
                f"{self.path} has no column named {column}",
                f"{suggestion(column, self.names)} Its columns are: {listing}.".lstrip(),
            )
        if len(matches) > 1:
            raise NaccError(
                f"{self.path} has {len(matches)} columns named {column}",
                f"Rename all but one, or give a position, such as column={matches[0]}.",
            )
        return matches[0]


def normalized(name: str) -> str:
    """A name without what people vary: letter case, spacing and the form of accents."""
    return " ".join(unicodedata.normalize("NFKC", name).casefold().replace("_", " ").split())
