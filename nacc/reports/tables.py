"""What the bound report and the rule report say, whichever way they are shown."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple

from nacc.ir.node import Array
from nacc.program.program import Program
from nacc.reports.numbers import at_least, at_most, inward, nearest, outward
from nacc.reports.text import counted, printable, shaped, shortened

if TYPE_CHECKING:
    from nacc.bounds.results import BoundReport, NamedBounds, Recursive
    from nacc.bounds.smoothing import SmoothingPlan

MOST_ROWS = 200
_NONE = "-"
_ENDINGS = {
    "closed": "the range and the Lipschitz bound are close to what is attained",
    "work": "a time limit would buy more",
    "time": "the time limit was reached",
    "size": "the circuit is too large for more",
}
_ATTAINED = {
    "lowest": "lowest value",
    "highest": "highest value",
    "lipschitz": "steepest slope",
    "lipschitz_euclidean": "steepest Euclidean slope",
    "smoothness": "largest curvature",
    "distance": "largest distance",
}


class ReportTable(NamedTuple):
    """`kinds` has a letter for each column: t for text, c for code and n for numbers."""

    title: str
    headers: Sequence[str]
    kinds: str
    rows: Sequence[Sequence[str]]
    caption: str = ""


def _attained(value: float | None) -> str:
    return _NONE if value is None else at_most(value)


def _attained_range(ends: tuple[float, float] | None) -> str:
    return _NONE if ends is None else inward(*ends)


def _recursive_range(recursive: Recursive) -> str:
    return outward(-recursive.bound, recursive.bound)


def _line(line: int | None) -> str:
    return str(line or _NONE)


def summary(report: BoundReport) -> ReportTable:
    def row(name: str, bound: float, attained: float | None, recursive: float | None) -> list[str]:
        shown = _NONE if recursive is None else at_least(recursive)
        return [name, at_least(bound), _attained(attained), shown]

    rules = report.recursive
    ranges = (outward(*report.range), _attained_range(report.range_attained))
    euclidean = (report.lipschitz_euclidean, report.lipschitz_euclidean_attained)
    rows = [
        ["range", *ranges, _recursive_range(rules)],
        row("Lipschitz, Euclidean", *euclidean, rules.lipschitz),
    ]
    if report.norm == "inf":
        rows.append(row("Lipschitz, max norm", report.lipschitz, report.lipschitz_attained, None))
    rows.append(row("smoothness", report.smoothness, report.smoothness_attained, rules.smoothness))
    rows.append(row("distance", report.distance, report.distance_attained, rules.distance))
    return ReportTable(
        f"Bounds on {printable(report.of or 'the output')}",
        ("", "proven", "attained", "recursive rules"),
        "tnnn",
        rows,
        "The truth lies between proven and attained. Smoothness, and distance from the relu "
        f"circuit, are those of the softrelu variant of width {nearest(report.smoothing, 6)}."
        + " Lipschitz constants are those of the whole array, and the rest hold for each element."
        * (len(report.ranges) > 1),
    )


def remarks(report: BoundReport) -> list[str]:
    """Sentences that qualify the summary."""
    on, off, unstable = report.relus
    sentences = list(report.notes)
    if total := on + off + unstable:
        sentences.append(
            f"Of {counted(total, 'relu')}, {on:,} proven on, {off:,} proven off "
            f"and {unstable:,} unstable."
        )
    if report.effort.boxes > 1:
        ending = _ENDINGS[report.effort.stopped]
        sentences.append(f"Splitting ended after {report.effort.boxes:,} boxes: {ending}.")
    elif report.effort.stopped != "closed":
        sentences.append(
            f"Refinement ended before any splitting: {_ENDINGS[report.effort.stopped]}."
        )
    return list(map(printable, sentences))


def details(report: BoundReport, most_names: int = MOST_ROWS) -> list[ReportTable]:
    """The tables that follow the summary, less those with nothing to say."""
    names, left = report.names[:most_names], len(report.names) - most_names
    rest = f" The JSON report has the other {counted(left, 'name')}." if left > 0 else ""
    norm = f" Slopes are for the {norm_name(report)} norm."
    plan = [_smoothing_plan(report.plan)] if report.plan else []
    others = (
        _element_ranges(report, most_names),
        _named_ranges(names),
        _named_slopes(names, norm + rest),
        _growth(report),
    )
    return [*plan, *(table for table in others if table.rows)]


def norm_name(report: BoundReport) -> str:
    return "maximum" if report.norm == "inf" else "Euclidean"


def _element_ranges(report: BoundReport, most: int) -> ReportTable:
    ranges = report.ranges[: 0 if len(report.ranges) == 1 else None]
    rows = [[str(at), outward(*ends)] for at, ends in enumerate(ranges[:most])]
    rest = f"The JSON report has the other {len(ranges) - most:,}." if len(ranges) > most else ""
    return ReportTable(
        "Ranges of the elements, in C order", ("element", "proven"), "nn", rows, rest
    )


def _named_ranges(names: Sequence[NamedBounds]) -> ReportTable:
    rows = [
        [
            shaped(named.name, named.shape),
            _line(named.line),
            outward(*named.range),
            _attained_range(named.range_attained),
            "/".join(map(str, named.relus)),
        ]
        for named in names
    ]
    return ReportTable(
        "Ranges of named values",
        ("name", "line", "proven", "attained", "relus"),
        "cnnnn",
        rows,
        "The relus that a value reads are counted as on/off/unstable.",
    )


def _named_slopes(names: Sequence[NamedBounds], remark: str) -> ReportTable:
    rows = [
        [
            shaped(named.name, ()),
            at_least(named.lipschitz),
            _attained(named.lipschitz_attained),
            *map(at_least, (named.recursive.lipschitz, named.smoothness, named.distance)),
        ]
        for named in names
    ]
    return ReportTable(
        "Slopes of named values",
        ("name", "Lipschitz", "attained", "recursive", "smoothness", "distance"),
        "cnnnnn",
        rows,
        f"Each bound holds for every element of the value.{remark}",
    )


def _growth(report: BoundReport) -> ReportTable:
    rows = [
        [
            _line(each.line),
            nearest(each.factor, 3),
            at_least(each.lipschitz),
            shortened(each.text.strip(), 100),
        ]
        for each in report.growth
    ]
    headers = ("line", "factor", "bound", "source")
    return ReportTable("Where the Lipschitz bound grows most", headers, "nnnc", rows)


def _smoothing_plan(plan: SmoothingPlan) -> ReportTable:
    rows = []
    if plan.width is not None:
        rows = [
            ["largest width", at_most(plan.width)],
            ["float64 resolves it", "yes" if plan.resolved else "no"],
            ["displacement of points", at_least(plan.displacement)],
            ["error in the gradient", at_least(plan.gradient_error)],
            ["error in the value", at_least(plan.distance)],
            ["calls in the worst case", at_least(plan.worst_case_calls, 3)],
        ]
    return ReportTable("Smoothing plan", (), "tn", rows, printable(plan.note))


def _elements(values: Array) -> str:
    """All of a small array, or the beginning of a large one."""
    most = values.size if values.size <= 12 else 6
    shown = ", ".join(nearest(value, 10) for value in values.flat[:most])
    return shown + (f", … ({values.size:,} in all)" if values.size > most else "")


def attained_points(report: BoundReport) -> ReportTable:
    rows = [
        [title, _elements(report.points[key])]
        for key, title in _ATTAINED.items()
        if key in report.points and (key != "lipschitz_euclidean" or report.norm == "inf")
    ]
    caption = "The JSON report has these points in full."
    return ReportTable("Where the values are attained", (), "tc", rows, caption)


def variables(program: Program, point: Array) -> ReportTable:
    shown = list(zip(program.variables, program.split(point), strict=True))[:MOST_ROWS]
    rows = [
        [shaped(variable.name, variable.shape), _elements(values)] for variable, values in shown
    ]
    left = len(program.variables) - len(rows)
    caption = f"The result file has the other {left:,}." if left else ""
    return ReportTable("The point", (), "cc", rows, caption)


def gate_counts(gates: Mapping[str, int]) -> str:
    return ", ".join(f"{kind} ({count:,})" for kind, count in gates.items() if count)
