"""Turns cells into numbers, with a decimal point or a decimal comma but never by a guess."""

import math
import re
from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from nacc.ir.node import Array

_BATCH = 4096
_PLAIN_SIGNS = str.maketrans("\u2212\uff0d\uff0e", "--.")
TRUTHS = {"true": 1.0, "false": 0.0}
_MISSING = re.compile(r"[-+]?(?:nan?|inf|infinity)|n/a|null|none|missing|[-?.]|#\S+[!?]|#n/a")
_LOOKS_NUMERIC = re.compile(r"[\W_]*\d[\W\d]*(?:e[-+]?\d+)?")
_THOUSANDS_OR_DECIMALS = re.compile(r"[-+]?[1-9]\d{0,2}[.,]\d{3}")
_NUMERALS = {
    mark: re.compile(
        rf"[-+]?(?:\d+|[1-9]\d{{0,2}}(?:[{other}\u00a0\u202f']\d{{3}})+|(?=[{mark}]\d))"
        rf"(?:[{mark}]\d*)?(?:[eE][-+]?\d+)?"
    )
    for mark, other in (".,", ",.")
}
_NOT_IN_FLOATS = {
    mark: str.maketrans(mark, ".", other + "\u00a0\u202f'") for mark, other in (".,", ",.")
}


class CellError(Exception):
    """The cell at `position` holds no usable number."""

    def __init__(self, position: int, fault: str, advice: str) -> None:
        super().__init__(position, fault, advice)
        self.position, self.fault, self.advice = position, fault, advice


def holds_values(cells: Sequence[str]) -> bool:
    """Whether a row looks like data, sound or not. One word such as Na may still be a name."""
    words = [cell.strip().lower() for cell in cells if cell.strip()]
    stand_ins = sum(word in TRUTHS or bool(_MISSING.fullmatch(word)) for word in words)
    return 2 * stand_ins >= len(words) > 0 or any(map(_LOOKS_NUMERIC.fullmatch, words))


def decimal_mark(cells: Iterable[str]) -> str | None:
    """The mark of the first cell that can be read in only one way."""
    return next((mark for _, mark in _telling_cells(cells)), None)


def _telling_cells(cells: Iterable[str]) -> Iterator[tuple[str, str]]:
    for cell in (_plain(cell) for cell in cells if "." in cell or "," in cell):
        if not _THOUSANDS_OR_DECIMALS.fullmatch(cell):
            yield from ((cell, mark) for mark, form in _NUMERALS.items() if form.fullmatch(cell))


def to_numbers(
    cells: Sequence[str], others: Iterable[str] = (), *, continental: bool = False
) -> Array:
    """Finite numbers, or a CellError. `others` are cells of the same file that may show its mark.

    In a `continental` file a point may well separate thousands, so it too must be shown.
    """
    mark = decimal_mark(cells) or decimal_mark(others) or (None if continental else ".")
    numbers = np.empty(len(cells))
    grouped = False
    for first in range(0, len(cells), _BATCH):
        batch = cells[first : first + _BATCH]
        converted = _plain_numbers(batch, mark)
        if converted is None:
            # One cell such as 1,234.5 shows that 12,000 is not a slip for 12.000.
            grouped = grouped or any({".", ","} <= set(cell) for cell, _ in _telling_cells(batch))
            converted = [
                _number(_plain(cell), mark, at, grouped=grouped)
                for at, cell in enumerate(batch, first)
            ]
        numbers[first : first + _BATCH] = converted
    return numbers


def _plain_numbers(cells: Sequence[str], mark: str | None) -> list[float] | None:
    """The quick way, for cells that `float` reads as they are meant. It takes 2024_01 for one."""
    joined = "".join(cells)
    if any(sign in joined for sign in "_.," if sign != mark):
        return None
    try:
        numbers = [float(cell.replace(",", ".")) for cell in cells]
    except ValueError:
        return None
    return numbers if math.isfinite(sum(numbers)) else None


def _plain(cell: str) -> str:
    return cell.strip().translate(_PLAIN_SIGNS)


def _number(cell: str, mark: str | None, position: int, *, grouped: bool) -> float:
    if _THOUSANDS_OR_DECIMALS.fullmatch(cell) and cell[-4] != mark and not grouped:
        raise CellError(
            position,
            f"the `{cell[-4]}` in {cell} may separate thousands or decimals",
            f"Write {cell[:-4]}{cell[-3:]} for the one, or {cell}0 for the other.",
        )
    if _NUMERALS[mark or "."].fullmatch(cell):
        number = float(cell.translate(_NOT_IN_FLOATS[mark or "."]))
        if math.isfinite(number):
            return number
        raise CellError(position, f"{cell:.40} is too large", "Numbers end near 1.8e308.")
    if cell.lower() in TRUTHS:
        return TRUTHS[cell.lower()]
    if not cell or _MISSING.fullmatch(cell.lower()):
        fault = f"{cell!r:.40} is not a finite number" if cell else "the cell is empty"
        raise CellError(position, fault, "Fill in the value, or remove its row.")
    if any(numeral.fullmatch(cell) for numeral in _NUMERALS.values()):
        raise CellError(
            position,
            f"{cell:.40} does not have the decimal mark `{mark}` of other cells",
            "Use one mark throughout the file.",
        )
    if re.match(r"\d{4}-\d\d-\d\d|\d\d?[/.]\d\d?[/.]\d{4}", cell):
        raise CellError(
            position,
            f"{cell!r:.40} is not a number, but a date",
            "Count the days from a start in a column of their own, or leave this out with drop=.",
        )
    raise CellError(
        position,
        f"{cell!r:.40} is not a number",
        "Write a bare number, such as -3.25, or leave the column out with drop= or columns=.",
    )
