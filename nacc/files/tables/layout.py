"""Finds the delimiter, the header and the first row of data in the opening lines of a table."""

import itertools
import re
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from nacc.errors import NaccError
from nacc.files.tables.numerals import holds_values
from nacc.files.tables.table import normalized
from nacc.ir.origin import Selection

# In order of preference.
_DELIMITERS = "\t;,|"
_YEAR, _MISTYPED = re.compile(r"(?:1[89]|20)\d\d"), re.compile(r"[-+]?\d|\w?[.,]\d")


class DoubtfulHeaderError(NaccError):
    """Only the user can say whether the first row is a header."""


class Row(NamedTuple):
    """`line` is where the row begins in the file, counted from 1."""

    line: int
    cells: list[str]

    @property
    def width(self) -> int:
        """Empty cells at the end do not count."""
        return max((at for at, cell in enumerate(self.cells, 1) if cell.strip()), default=0)


class TableLayout(NamedTuple):
    """`first` is the position, among the rows, of the first that holds data."""

    names: list[str] | None
    width: int
    first: int


def find_delimiter(opening: str) -> str:
    """The separator that stands in the most lines, of those that the rows of data use.

    `csv.Sniffer` gives up on a short table with one ragged row, which would then be misread.
    """
    lines = [line for line in re.sub(r'"[^"]*"', "0", opening).split("\n") if line.strip()]
    words = [re.split(r"[\s;,|]+", line.strip()) for line in lines]
    rows = [at for at, each in enumerate(words) if holds_values(each) and not _is_comment(each)]
    rows = rows or list(range(len(lines)))
    used = [each for each in _DELIMITERS if any(each in lines[at].strip() for at in rows)]
    if used:
        # Beside a tab or a semicolon, a comma between digits is a decimal mark and has no vote.
        lines = [re.sub(r"\d,\d", "", line) if {"\t", ";"} & set(line) else line for line in lines]
        return max(used, key=lambda each: sum(each in line for line in lines))
    return " " if 2 * sum(len(words[at]) > 1 for at in rows) > len(rows) else "\t"


def _is_comment(cells: Sequence[str]) -> bool:
    """A row such as `#12,3.5` is data with a label."""
    rest = cells[1:] or [cells[0].lstrip("# ")]
    return cells[0].startswith("#") and not all(holds_values([cell]) for cell in rest)


def find_layout(path: Path, rows: Sequence[Row], selection: Selection) -> TableLayout:
    """A row that has all the names in the selection is the header, whatever it looks like.

    All that follows the header is data, so that a damaged row is refused and never skipped.
    """
    wanted, header = set(map(normalized, selection.names)), selection.header
    numeric = [holds_values(row.cells) and not _is_comment(row.cells) for row in rows]
    widths = Counter(row.width for row in itertools.compress(rows, numeric))
    width = max(widths, key=lambda each: (widths[each], each), default=rows[0].width)
    # A note such as "Rows,442" has a number too, but it is short and begins with a word.
    whole = (
        at
        for at, row in enumerate(rows)
        if numeric[at] and (row.width >= width or holds_values(row.cells[:1]))
    )
    first = next(whole, min(1, len(rows) - 1))
    worded = len(list(itertools.takewhile(lambda row: not holds_values(row.cells[:1]), rows)))
    opening = enumerate(rows[: max(first, worded) + 1] if wanted else ())
    top = next(
        (at for at, row in opening if wanted <= set(map(normalized, _names(row, width)))), None
    )
    is_asked = top is not None
    if top is None:
        top = _likeliest_header(rows, [at for at in range(first or 1) if not numeric[at]], width)
    # With no header, a label that has only empty cells after it is a row that lacks its values.
    labelled = not holds_values(rows[first].cells[:1])
    data = (
        at
        for at, row in enumerate(rows)
        if numeric[at] or (labelled and len(row.cells) == width > 1 and not _is_comment(row.cells))
    )
    start = next(data, first) if top is None else top
    if header is None and not is_asked and _is_doubtful(rows[start:], top is not None):
        raise DoubtfulHeaderError(
            f"{path}, row {rows[start].line}: this may be a header or a row of data",
            "Give load header=True for the one, or header=False for the other.",
        )
    if header is False or (top is None and not header):
        return TableLayout(None, width, start + _is_comment(rows[start].cells))
    names = _names(rows[start], width)
    named = Row(0, names).width
    return TableLayout(names[: max(named, width)], max(named, min(width, len(names))), start + 1)


def _names(row: Row, width: int) -> list[str]:
    """NumPy writes its header as a comment."""
    names = [cell.strip() for cell in row.cells]
    if names[0] == "#" and row.width > width:
        return names[1:]
    return [names[0].removeprefix("# "), *names[1:]]


def _likeliest_header(rows: Sequence[Row], candidates: list[int], width: int) -> int | None:
    """The fullest row. Of equals the first after a blank line: the others may be damaged data."""
    scores, gaps = {}, 0
    for at in candidates:
        gaps += at > 0 and rows[at].line > rows[at - 1].line + 1
        names, is_comment = _names(rows[at], width), _is_comment(rows[at].cells)
        fits = Row(0, names).width == width
        if fits or (rows[at].width > 1 and not is_comment):
            scores[at] = (fits, sum(map(bool, names)), gaps, at if is_comment else -at)
    return max(scores, key=scores.__getitem__, default=None)


def _is_doubtful(rows: Sequence[Row], is_worded: bool) -> bool:
    """Whether the first row's words look like mistyped numbers, or its numbers like names."""
    cells = [cell.strip() for cell in rows[0].cells[: rows[0].width]]
    if is_worded:
        return all(map(_MISTYPED.match, cells))
    below = [
        [each.strip() for row in rows[1:] for each in row.cells[at : at + 1]]
        for at in range(len(cells))
    ]
    numeric = [at for at, cell in enumerate(cells) if holds_values([cell])]
    if any(
        cell and at not in numeric and holds_values(below[at][:1]) for at, cell in enumerate(cells)
    ):
        return True
    if len(rows) < 2 or not all(cells[at].isdecimal() and len(cells[at]) < 10 for at in numeric):
        return False
    numbers = [int(cells[at]) for at in numeric]
    under = [cell for at in numeric for cell in below[at]]
    are_years = [all(map(_YEAR.fullmatch, each)) for each in (map(str, numbers), under)]
    counts_up = len(numbers) > 1 and numbers == sorted(set(numbers))
    return (
        numbers == list(range(len(numbers)))
        or (are_years == [True, False] and len(numbers) == len(set(numbers)))
        or (counts_up and len(rows) > 2 and not any(map(str.isdecimal, under)))
    )
