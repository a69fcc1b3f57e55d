"""Lets reports render in notebooks, though the passes that make them know nothing of HTML."""

from functools import partial


def for_notebooks[Report](report: Report, renderer: str) -> Report:
    """Gives a frozen report the method that notebooks look for, from `nacc.reports.notebook`."""
    object.__setattr__(report, "_repr_html_", partial(_html, renderer, report))
    return report


def _html(renderer: str, report: object) -> str:
    from nacc.reports import notebook

    return str(getattr(notebook, renderer)(report))
