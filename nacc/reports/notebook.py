"""HTML fragments for notebooks. Their styles reach no further than themselves."""

from typing import TYPE_CHECKING

from nacc.reports.templating import render
from nacc.solvers.contract import Solution

if TYPE_CHECKING:
    from nacc.bounds.results import BoundReport
    from nacc.certify import Verdict
    from nacc.rules import RuleReport


def rule_report(report: RuleReport) -> str:
    return render("fragment.html", part="rules", subject=report)


def bound_report(report: BoundReport) -> str:
    return render("fragment.html", part="bounds", subject=report)


def solution(result: Solution) -> str:
    return render("fragment.html", part="solution", subject=result)


def verdict(result: Verdict) -> str:
    return render("fragment.html", part="verdict", subject=result)
