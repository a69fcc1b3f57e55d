"""Places the boxes of an outline in rows, and routes its arrows between them."""

import itertools
from collections import defaultdict
from dataclasses import dataclass, field
from statistics import fmean
from typing import NamedTuple

from rich.cells import cell_len

from nacc.reports.outline import Box, Outline
from nacc.reports.text import shortened

# Pixels. The letter widths are those of the monospaced type in the style sheet.
BOX_HEIGHT = 38
_ROW_HEIGHT = 60
_GAP = 14
_TITLE_LETTER, _DETAIL_LETTER = 7.3, 6.1
_MOST_LETTERS = 40
_SWEEPS = 12


@dataclass(eq=False)
class Slot:
    """A box, or a lane where a long arrow crosses a row. `x` is its centre."""

    row: int
    width: float = 0.0
    x: float = 0.0
    above: list[Slot] = field(default_factory=list)
    below: list[Slot] = field(default_factory=list)

    @property
    def top(self) -> float:
        return self.row * _ROW_HEIGHT + 2.0


class Drawing(NamedTuple):
    """Each box comes with the text that fits in it, and `paths` are SVG path data."""

    width: float
    height: float
    boxes: list[tuple[Slot, Box, Box]]
    paths: list[str]
    caption: str


def lay_out(outline: Outline) -> Drawing:
    shown = [
        Box(kind, shortened(title, _MOST_LETTERS), shortened(detail, _MOST_LETTERS))
        for kind, title, detail in outline.boxes
    ]
    slots = [Slot(row, _width(box)) for row, box in zip(_rows(outline), shown, strict=True)]
    routes = [_route(slots[tail], slots[head]) for tail, head in outline.arrows]
    every = [*slots, *(lane for route in routes for lane in route[1:-1])]
    rows: dict[int, list[Slot]] = defaultdict(list)
    for slot in sorted(every, key=lambda slot: slot.row):
        rows[slot.row].append(slot)
    _arrange(list(rows.values()))
    left = min(slot.x - slot.width / 2 for slot in every) - 2
    for slot in every:
        slot.x -= left
    return Drawing(
        max(slot.x + slot.width / 2 for slot in every) + 2,
        max(slot.top for slot in every) + BOX_HEIGHT + 2,
        list(zip(slots, shown, outline.boxes, strict=True)),
        [_path(route) for route in routes],
        outline.caption,
    )


def _width(box: Box) -> float:
    return 18 + max(cell_len(box.title) * _TITLE_LETTER, cell_len(box.detail) * _DETAIL_LETTER)


def _rows(outline: Outline) -> list[int]:
    """Each box sits just above its first reader, so that weights stand beside their layer."""
    rows = [0] * len(outline.boxes)
    for tail, head in sorted(outline.arrows, reverse=True):
        rows[tail] = min(rows[tail], rows[head] - 1)
    return [row - min(rows) for row in rows]


def _route(tail: Slot, head: Slot) -> list[Slot]:
    route = [tail, *(Slot(row) for row in range(tail.row + 1, head.row)), head]
    for upper, lower in itertools.pairwise(route):
        upper.below.append(lower)
        lower.above.append(upper)
    return route


def _arrange(rows: list[list[Slot]]) -> None:
    """Sweeps down and up, drawing each slot toward its neighbours in the row just placed."""
    for sweep in range(_SWEEPS):
        downward = sweep % 2 == 0
        for row in rows if downward else reversed(rows):
            for slot in row:
                neighbours = (slot.above if downward else slot.below) or [slot]
                slot.x = fmean(each.x for each in neighbours)
            row.sort(key=lambda slot: slot.x)
            _separate(row)


def _separate(row: list[Slot]) -> None:
    """Takes the mean of pushing overlapping slots to the right and pushing them to the left."""
    needs = [(left.width + right.width) / 2 + _GAP for left, right in itertools.pairwise(row)]
    packed = list(itertools.accumulate(needs, initial=0.0))
    slack = [slot.x - at for slot, at in zip(row, packed, strict=True)]
    for at, slot in enumerate(row):
        slot.x = packed[at] + (max(slack[: at + 1]) + min(slack[at:])) / 2


def _port(slot: Slot, neighbours: list[Slot], other: Slot) -> float:
    """Arrows meet a box side by side, in the order in which they come."""
    rank = sorted(neighbours, key=lambda each: each.x).index(other)
    return slot.x + (rank - (len(neighbours) - 1) / 2) * min(14, slot.width / (len(neighbours) + 1))


def _path(route: list[Slot]) -> str:
    commands = []
    for upper, lower in itertools.pairwise(route):
        start, end = _port(upper, upper.below, lower), _port(lower, lower.above, upper)
        top, bottom = upper.top + BOX_HEIGHT, lower.top - 6
        middle = (top + bottom) / 2
        commands.append(
            f"{start:.1f} {top} C{start:.1f} {middle} {end:.1f} {middle} {end:.1f} {bottom}"
        )
    return "M" + " L".join(commands)
