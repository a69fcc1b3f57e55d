"""Self-contained HTML pages: no scripts, and nothing loaded from elsewhere."""

from pathlib import PurePath
from typing import TYPE_CHECKING

import numpy as np

from nacc.program.program import Program
from nacc.reports.layout import lay_out
from nacc.reports.numbers import at_least
from nacc.reports.outline import outline
from nacc.reports.plots import Plot, Series, line_plot
from nacc.reports.tables import norm_name
from nacc.reports.templating import render
from nacc.solvers.contract import Solution

if TYPE_CHECKING:
    from nacc.bounds.results import BoundReport
    from nacc.rules import RuleReport


def bounds_page(program: Program, rule_report: RuleReport, bound_report: BoundReport) -> str:
    return render(
        "bounds.html",
        name=_name(program),
        rules=rule_report,
        report=bound_report,
        drawing=lay_out(outline(program)),
        figures=_growth_plots(bound_report),
    )


def solve_page(program: Program, solution: Solution) -> str:
    return render(
        "solve.html",
        name=_name(program),
        program=program,
        solution=solution,
        figures=_convergence_plots(solution),
    )


def _name(program: Program) -> str:
    places = (node.place for node in (program.output, *program.variables) if node.place)
    return next((PurePath(place.source.name).name for place in places), "circuit")


def _growth_plots(report: BoundReport) -> list[Plot]:
    steps = report.steps
    places = [step.label + (f", line {step.line}" if step.line else "") for step in steps]

    def series(name: str, style: str, field: str) -> Series:
        values = [getattr(step, field) for step in steps]
        hints = [f"{place}: {at_least(value)}" for place, value in zip(places, values, strict=True)]
        return Series(name, style, values, hints)

    slope = f"Lipschitz constant, {norm_name(report)} norm"
    figures = [
        line_plot(
            title,
            "step, in order of evaluation",
            range(1, len(steps) + 1),
            [
                series("recursive rules", "second", f"recursive_{field}"),
                series("proven", "first", field),
            ],
            logarithmic=True,
        )
        for title, field in ((slope, "lipschitz"), ("Absolute value", "bound"))
    ]
    return list(filter(None, figures))


def _convergence_plots(solution: Solution) -> list[Plot]:
    calls, _, values = np.reshape(solution.history, (-1, 3)).T
    with np.errstate(all="ignore"):
        excess = values - values.min(initial=np.inf, where=np.isfinite(values))
    figures = [
        line_plot(title, "calls", calls, [Series("", "first", heights)], logarithmic=logarithmic)
        for title, heights, logarithmic in (
            ("Value", values, False),
            ("Value above the lowest found", excess, True),
        )
    ]
    return list(filter(None, figures))
