"""The bound report for a terminal. Every cell is a Text, so no name is ever read as markup."""

from typing import TYPE_CHECKING

import rich.box
import rich.table
from rich.console import Group, RenderableType
from rich.text import Text

from nacc.reports import tables

if TYPE_CHECKING:
    from nacc.bounds.results import BoundReport

_MOST_NAMES = 30


def bound_report(report: BoundReport) -> RenderableType:
    parts = [*_section(tables.summary(report)), Text(), *map(Text, tables.remarks(report))]
    for table in tables.details(report, _MOST_NAMES):
        parts += [Text(), *_section(table)]
    return Group(*parts)


def _section(table: tables.ReportTable) -> list[RenderableType]:
    grid = rich.table.Table(
        box=rich.box.SIMPLE_HEAD, show_edge=False, pad_edge=False, show_header=bool(table.headers)
    )
    headers = table.headers or [""] * len(table.kinds)
    for header, kind in zip(headers, table.kinds, strict=True):
        # Folding keeps every digit of a bound, where an ellipsis could cut off its exponent.
        grid.add_column(Text(header), justify="right" if kind == "n" else "left", overflow="fold")
    for row in table.rows:
        grid.add_row(*map(Text, row))
    caption = [Text(table.caption, "dim" if table.headers else "")] if table.caption else []
    return [Text(table.title, "bold"), *([grid] if table.rows else []), *caption]
