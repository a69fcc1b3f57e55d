"""Fills the HTML templates. Whatever they are given is escaped."""

from typing import Any

import jinja2

from nacc.reports import certificate, layout, numbers, plots, tables, text
from nacc.rules import RULES

_ENVIRONMENT = jinja2.Environment(
    loader=jinja2.PackageLoader("nacc.reports"),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_ENVIRONMENT.globals.update(
    certificate=certificate, layout=layout, plots=plots, tables=tables, RULES=RULES
)
_ENVIRONMENT.filters.update(
    at_least=numbers.at_least,
    counted=text.counted,
    printable=text.printable,
    shortened=text.shortened,
)


def render(template: str, **values: Any) -> str:
    return _ENVIRONMENT.get_template(template).render(values)
