"""Finds the delimiter, the header and the first row of data in the opening lines of a table."""

from __future__ import annotations

import itertools
import re
from collections import Counter
from collections.abc import Callable, Sequence
from typing import NamedTuple

from nacc.files.numerals import holds_values

# In order of preference.
_DELIMITERS = "\t;,|"


class Row(NamedTuple):
    """`line` is where the row begins in the file, counted from 1."""

    line: int
    cells: list[str]

    @property
    def width(self) -> int:
        """Empty cells at the end do not count."""
        return max((at for at, cell in enumerate(self.cells, 1) if cell.strip()), default=0)

    @property
    def is_comment(self) -> bool:
        return _is_comment(self.cells)


class Layout(NamedTuple):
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


def _is_comment(cells: list[str]) -> bool:
    return cells[0].startswith("#") and not holds_values(cells[:1])


def find_layout(rows: Sequence[Row], is_wanted: Callable[[list[str]], bool]) -> Layout:
    """A row with a number is data, unless `is_wanted` finds in it the names that are asked for.

    Whatever follows the header is data too, so a doubtful row is refused and not skipped.
    """
    numeric = [holds_values(row.cells) and not row.is_comment for row in rows]
    widths = Counter(row.width for row, is_data in zip(rows, numeric, strict=True) if is_data)
    width = max(widths, key=lambda each: (widths[each], each), default=rows[0].width)
    # A note such as "Rows,442" has a number too, but it is short and begins with a word.
    whole = (
        at
        for at, row in enumerate(rows)
        if numeric[at] and (row.width >= width or holds_values(row.cells[:1]))
    )
    first = next(whole, 1)
    worded = len(list(itertools.takewhile(lambda row: not holds_values(row.cells[:1]), rows)))
    above = enumerate(rows[: max(first, worded) + 1])
    header = next((at for at, row in above if is_wanted(_names(row, width))), None)
    if header is None:
        header = _likeliest_header(rows, [at for at in range(first) if not numeric[at]], width)
    if header is None:
        return Layout(None, width, _count_titles(rows, numeric))
    names = _names(rows[header], width)
    named = Row(0, names).width
    return Layout(names[: max(named, width)], max(named, min(width, len(names))), header + 1)


def _names(row: Row, width: int) -> list[str]:
    """NumPy writes its header as a comment."""
    names = [cell.strip() for cell in row.cells]
    if names[0] == "#" and row.width > width:
        return names[1:]
    return [names[0].removeprefix("# "), *names[1:]]


def _likeliest_header(rows: Sequence[Row], candidates: list[int], width: int) -> int | None:
    """The row that fits the data best.

    Of equals, the first after the last blank line, since the others may be damaged data.
    """
    scores = {}
    gaps = 0
    for at in candidates:
        gaps += at > 0 and rows[at].line > rows[at - 1].line + 1
        names = _names(rows[at], width)
        fits = Row(0, names).width == width
        if fits or (rows[at].width > 1 and not rows[at].is_comment):
            scores[at] = (fits, sum(map(bool, names)), gaps, at if rows[at].is_comment else -at)
    return max(scores, key=scores.__getitem__, default=None)


def _count_titles(rows: Sequence[Row], numeric: list[bool]) -> int:
    """Where rows have labels, a word with empty cells after it is a row that lacks its values."""
    labelled = any(not holds_values(row.cells[:1]) for row in itertools.compress(rows, numeric))
    data = (
        at
        for at, row in enumerate(rows)
        if numeric[at] or (labelled and len(row.cells) > 1 and not row.is_comment)
    )
    return next(data, len(rows))
