"""Tables in text, as spreadsheets, scripts and people save them."""

import csv
import itertools
import re
from collections.abc import Iterator, Sequence
from functools import cached_property
from pathlib import Path

import numpy as np

from nacc import limits
from nacc.errors import NaccError
from nacc.files.tables.layout import Row, find_delimiter, find_layout
from nacc.files.tables.numerals import TRUTHS, CellError, decimal_mark, holds_values, to_numbers
from nacc.files.tables.table import DataTable
from nacc.files.text import read_text
from nacc.ir.build import check_size
from nacc.ir.node import Array
from nacc.ir.origin import Selection

_OPENING_ROWS = 100
# Below this many characters, importing Arrow takes longer than reading without it.
_ARROW_CHARACTERS = 1 << 21
_TOTAL = re.compile(r"(?i)(?:(?:grand |sub)?totals?|all|overall|sum|summe|gesamt|mean|average):?")
_NOT_DECIMAL_COMMA = re.compile(r"(?m)^(?![-+\u2212]?\d+,\d+(?:[eE][-+]?\d+)?$).")
_COMMA_NUMERAL = re.compile(r"[-+\u2212]?\d+(?:\.\d{3})*(?:,\d+)?(?:[eE][-+]?\d+)?")


class DelimitedTable(DataTable):
    def __init__(self, path: Path, selection: Selection) -> None:
        self.path = path
        self._text = self._read_text(path)
        opening = "".join(itertools.islice(_lines(self._text.lstrip()), _OPENING_ROWS))
        self._delimiter = self._choose_delimiter(opening, selection.names)
        self._tidy()
        rows = list(itertools.islice(self._rows(), _OPENING_ROWS))
        if not rows:
            raise NaccError(f"{path} is empty", "Save the table again.")
        layout = find_layout(path, rows, selection)
        super().__init__(path, layout.names, layout.width)
        self._first, self._opening = layout.first, rows[layout.first :]
        self._top = (
            rows[layout.first - 1].line + 1
            if layout.names
            else rows[min(layout.first, len(rows) - 1)].line
        )
        if layout.names and len(layout.names) > 1 and not layout.names[0] and all(layout.names[1:]):
            self.row_labels = {0}

    def _read_text(self, path: Path) -> str:
        return read_text(path, limits.TABLE_BYTES)

    def _choose_delimiter(self, opening: str, wanted: Sequence[str]) -> str:
        lines = [line.strip() for line in opening.split("\n") if line.strip()]
        headings = list(itertools.takewhile(lambda line: not holds_values([line]), lines))
        numbers = lines[len(headings) :]
        commas = ["," in number for number in numbers if _COMMA_NUMERAL.fullmatch(number)]
        if headings and "," not in headings[-1] and any(commas) and len(commas) == len(numbers):
            if wanted or not all(commas):
                return ";"
            raise NaccError(
                f"{self.path} may hold one column with decimal commas, or two under a title",
                f'Write column="{headings[-1]:.40}" for the one, or name both columns in the file.',
            )
        return find_delimiter(opening)

    def _tidy(self) -> None:
        """Removes the spaces that the csv module would take for cells, or refuse after a quote."""
        if self._delimiter == " ":
            self._text = "\n".join(" ".join(line.split()) for line in _lines(self._text))
        elif '" ' in self._text:
            self._text = re.sub(f'" +(?=[{self._delimiter}\n]|$)', '"', self._text)

    def _rows(self) -> Iterator[Row]:
        """All but the blank rows. A lone "" is how a missing value is written in one column."""
        lines = ("\n" if line.isspace() else line for line in _lines(self._text))
        reader = csv.reader(lines, delimiter=self._delimiter, skipinitialspace=True, strict=True)
        line = 1
        try:
            for cells in reader:
                if "".join(cells).strip() or cells == [""]:
                    yield Row(line, cells)
                line = reader.line_num + 1
        except csv.Error as error:
            raise NaccError(
                f"{self.path}, row {line}: the cells cannot be told apart ({error})",
                'Look for a quote that is not closed. Inside quotes, write " as "".',
            ) from None

    def _refuse_lone_column_faults(self, positions: list[int]) -> None:
        """One column has no separator, to show a missing value or to tell a decimal comma by."""
        body = self._text.split("\n", self._top - 1)[-1].rstrip() if self.width <= 2 else ""
        if self.width == 1 and (blank := re.search(r"(?m)^[ \t]*\n", body)):
            line = self._top + body.count("\n", 0, blank.start())
            raise NaccError(
                f"{self.path}, row {line}: the cell is empty",
                "Fill in the value, or remove the blank line.",
            )
        is_cut = positions == [0] or re.search(r",0\d", body)
        if (
            self.names is None
            and self.width == 2
            and is_cut
            and not _NOT_DECIMAL_COMMA.search(body)
        ):
            raise NaccError(
                f"{self.path} may hold one column with decimal commas, or two of whole numbers",
                "Add a row with the name of the one, or the names of both.",
            )

    def _refuse_totals(self) -> None:
        """A last row that is labelled Total would pass for data where its label is not read."""
        text = self._text.rstrip(f"\n {self._delimiter}")
        cells = text[text.rfind("\n") + 1 :].split(self._delimiter)
        labels = {cell.strip(' "') for cell in cells if _TOTAL.fullmatch(cell.strip(' "'))}
        line = text.count("\n") + 1 if labels else 0
        above = [row.cells for row in self._opening if row.line < line]
        # A word that other rows have too is a category.
        if above and (new := labels - {cell.strip() for cells in above for cell in cells}):
            raise NaccError(
                f"{self.path}, row {line}: {min(new)!r} marks this as a summary of the other rows",
                "Remove the row, or give it another label if it is data.",
            )

    def read(self, positions: list[int]) -> Array:
        if not self._opening:
            raise NaccError(f"{self.path} has no rows of data", "Save the table again.")
        self._refuse_totals()
        self._refuse_lone_column_faults(positions)
        check_size((self._text.count("\n") - self._opening[0].line + 1, len(positions)))
        matrix = self._read_regular(positions) if len(self._text) > _ARROW_CHARACTERS else None
        return self._read_any(positions) if matrix is None else matrix

    def _is_boolean(self, position: int) -> bool:
        return all(row.cells[position].strip().lower() in TRUTHS for row in self._opening)

    def _read_any(self, positions: list[int]) -> Array:
        lines: list[int] = []
        cells: list[str] = []
        for row in itertools.islice(self._rows(), self._first, None):
            if len(row.cells) != self.width and not len(row.cells) > self.width >= row.width:
                raise NaccError(
                    f"{self.path}, row {row.line}: there should be {self.width} cells, "
                    f"not {len(row.cells)}",
                    "Give every row all its cells, put quotes around a cell that holds the "
                    "separator, and remove any notes below the table.",
                )
            lines.append(row.line)
            cells += map(row.cells.__getitem__, positions)
        others = (cell for row in self._opening for cell in row.cells)
        try:
            numbers = to_numbers(cells, others, continental=self._delimiter == ";")
        except CellError as error:
            at, column = divmod(error.position, len(positions))
            if at == 0 and (self.names is None or not holds_values(self._opening[0].cells)):
                error.advice += " A header must be one row, and one with numbers needs header=True."
            raise self.cell_error(lines[at], positions[column], error) from None
        return numbers.reshape(len(lines), len(positions))

    @cached_property
    def _body(self) -> str:
        """The lines of data, less the blank ones."""
        body = self._text.split("\n", self._opening[0].line - 1)[-1]
        return re.sub(f"\n[ {self._delimiter}]*(?=\n|\\Z)", "", body)

    def _read_regular(self, positions: list[int]) -> Array | None:
        """The quick way, for one full row of plain numbers on each line. None for anything else."""
        import pyarrow
        from pyarrow import csv as arrow_csv

        mark = decimal_mark(
            row.cells[at] for row in self._opening for at in positions if at < len(row.cells)
        )
        body = self._body
        names = [str(position) for position in range(self.width)]
        try:
            table = arrow_csv.read_csv(
                pyarrow.py_buffer(body.encode()),
                arrow_csv.ReadOptions(column_names=names, use_threads=False, block_size=1 << 22),
                arrow_csv.ParseOptions(delimiter=self._delimiter),
                arrow_csv.ConvertOptions(
                    column_types=dict.fromkeys(names, pyarrow.float64()),
                    include_columns=[names[position] for position in positions],
                    null_values=[],
                    decimal_point=mark or ".",
                ),
            )
        except pyarrow.ArrowException:
            return None
        matrix: Array = np.stack([column.to_numpy() for column in table.columns]).T
        doubtful = mark is None and self._delimiter == ";" and "." in body
        complete = len(matrix) == body.count("\n") + 1 and np.isfinite(matrix).all()
        return matrix if complete and not doubtful else None


def _lines(text: str) -> Iterator[str]:
    """Lazily, with their ends. `splitlines` would also break at characters that a cell may hold."""
    return (match[0] for match in re.finditer(r".*\n|.+", text))
