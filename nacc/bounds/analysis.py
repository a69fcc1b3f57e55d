"""Runs the bound analysis, from the cheapest method to the dearest, and writes its report."""

import math
from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np

from nacc.backend.threads import thread_count
from nacc.bounds import sources
from nacc.bounds.allowance import Allowance, check_amount
from nacc.bounds.attained import Attained, Quantity, close_enough
from nacc.bounds.branching.points import is_feasible
from nacc.bounds.branching.problem import FEW_VARIABLES
from nacc.bounds.branching.tree import Tasks, thread_tasks
from nacc.bounds.dense import SOFT_GOALS, Dense
from nacc.bounds.extremes import extremes, feasible_box
from nacc.bounds.facts import Facts
from nacc.bounds.intervals.ranges import Ranges
from nacc.bounds.recursive.constants import why_infinite
from nacc.bounds.refiner import Refiner
from nacc.bounds.relaxation.flatten import flatten, gate_count, is_tractable
from nacc.bounds.results import BoundReport, Effort
from nacc.bounds.smoothing import SmoothingPlan, smoothing_plan
from nacc.bounds.steepest import Steepest
from nacc.bounds.vector import VectorSlope, array_bound
from nacc.errors import NaccError
from nacc.files.text import suggestion
from nacc.ir import build
from nacc.ir.node import Array, Node, circuit_nodes
from nacc.program.program import Memo, Program
from nacc.rigorous.rounding import inflate

DEFAULT_WIDTH, DEFAULT_TOLERANCE = 1e-3, 1e-4
MOST_ARRAY_NODES, MOST_NAMES, MOST_SEARCHED_GATES = 2000, 1000, 400_000_000
_LITTLE_WORK = 50_000_000
_ENDS = (Quantity.LOWEST, Quantity.HIGHEST)


def analyze(
    program: Program,
    *,
    of: str | None = None,
    constrained: bool = False,
    radius: float = 1.0,
    smoothing: float | None = None,
    norm: str | float = "2",
    time_limit: float | None = None,
    delta: float | None = None,
    epsilon: float | None = None,
    gamma: float | None = None,
    threads: int | None = None,
) -> BoundReport:
    """Proves bounds over the box, whose open sides are closed at `radius` from the start.

    Without a `time_limit` the effort is counted in work, and the report repeats exactly. Any of
    `delta`, `epsilon` and `gamma` asks for a smoothing plan, whose width `smoothing` defaults to.
    `of` names an array to bound in place of the output, and `constrained` keeps to feasible points.
    """
    if str(norm) not in ("2", "inf"):
        raise NaccError(f"there is no norm {norm!r}", 'Choose "2" or "inf".')
    check_amount("radius", radius)
    check_amount("smoothing", 0.0 if smoothing is None else smoothing)
    budget = Allowance.start(time_limit)
    subject, threads = _subject(program, of), thread_count(threads)
    ignored = bool(program.constraints) and not constrained
    if subject.size > 1 and (delta, epsilon, gamma) != (None, None, None):
        raise NaccError(f"a smoothing plan is for one number, and {of} is an array")
    program = _aimed(program, subject, constrained)
    with thread_tasks(threads) as tasks:
        box, plan = program.region.closed(radius), None
        if (delta, epsilon, gamma) != (None, None, None):
            delta, epsilon = (DEFAULT_TOLERANCE if t is None else t for t in (delta, epsilon))
            plan = smoothing_plan(program, *box, delta, epsilon, gamma)
        if smoothing is None:
            smoothing = plan.width if plan and plan.width else DEFAULT_WIDTH
        if program.constraints:
            box = feasible_box(program, box, budget.share(0.1), tasks)
        kind = _Analysis if subject.size == 1 else _VectorAnalysis
        analysis = kind(program, subject, box, float(smoothing), str(norm), threads, tasks)
        report = analysis.report(analysis.refine(budget), plan, float(radius))
    note = "The bounds are over the whole box, whatever the constraints."
    notes = (note, *report.notes) if ignored else report.notes
    return replace(report, of=of, constrained=constrained, notes=notes)


def _subject(program: Program, name: str | None) -> Node:
    if name is None:
        return program.output
    names = {name: each.node for name, each in program.names.items()} | sources.named_values(
        program
    )
    if name not in names:
        advice = suggestion(str(name), names) or f"The names are: {', '.join(list(names)[:30])}."
        raise NaccError(f"there is no value named {name}", advice)
    if not names[name].varies:
        raise NaccError(f"{name} depends on no variable", "`nacc show` prints such a value.")
    return names[name]


def _aimed(program: Program, subject: Node, constrained: bool) -> Program:
    """The passes that need one number for an output get the sum of an array."""
    if subject is not program.output:
        total = build.reduce("sum", build.reshape(subject, (subject.size,)), (0,))
        output = build.reshape(subject, ()) if subject.size == 1 else total
        below = set(circuit_nodes([subject]))
        names = {name: each for name, each in program.names.items() if each.node in below}
        program = replace(program, output=output, names=names, further=(), memo=Memo())
    if program.constraints and not constrained:
        program = replace(program, constraints=(), memo=Memo())
    return program


def _reason(budget: Allowance, fault: str) -> str:
    return "the time ran out" if budget.is_late else f"the circuit is too {fault}"


def _effort(budget: Allowance, dense: Dense | None, boxes: int, is_closed: bool) -> Effort:
    stopped = ("time" if budget.is_timed else "work") if dense or budget.is_late else "size"
    is_shortened = not is_closed and dense is not None and dense.relu.is_shortened
    return Effort(budget.spent, boxes, "closed" if is_closed else stopped, is_shortened)


class _Analysis:
    """One run: `facts` gathers what is proven, and `found` and `seen` what is attained."""

    def __init__(
        self,
        program: Program,
        subject: Node,
        box: tuple[Array, Array],
        width: float,
        norm: str,
        threads: int,
        tasks: Tasks,
    ) -> None:
        self.subject, self.tasks = subject, tasks
        self.program, self.box, self.width, self.threads = program, box, width, threads
        self.norm, self.slope = norm, Quantity.EUCLIDEAN if norm == "2" else Quantity.MAXIMUM
        self.goals = [
            goal for goal in Quantity if goal is not Quantity.MAXIMUM or goal is self.slope
        ]
        self.relu_goals = [goal for goal in self.goals if goal not in SOFT_GOALS]
        varying = list(sources.named_values(program).items())
        self.names, self.unlisted = dict(varying[-MOST_NAMES:]), max(len(varying) - MOST_NAMES, 0)
        if subject.size > 1 and subject not in self.names.values():
            self.names |= {name: node for name, node in varying if node is subject}
        self.roots = [program.output, *self.names.values()]
        self.inner = [node for node in self.roots if node is not program.output]
        self.circuit = circuit_nodes([program.output])
        self.nodes = [n for n in circuit_nodes(self.roots) if n.varies or n is program.output]
        self.milestones = sources.milestones(self.circuit, self.roots)
        self.facts = Facts(program, self.nodes, box, width)
        self.gates = gate_count(self.circuit)
        self.found = Attained(program, box, width, self.gates, threads)
        self.seen: dict[Node, Array] = {}
        self.skipped: list[str] = []

    def _start(self, budget: Allowance) -> Dense | None:
        if len(self.nodes) <= MOST_ARRAY_NODES:
            self.facts.use_arrays(self.roots)
        else:
            self.skipped.append(f"the array rules, which stop at {MOST_ARRAY_NODES:,} arrays")
        dense = self._dense(budget)
        self.facts.use_operands()
        return dense

    def refine(self, budget: Allowance) -> Effort:
        dense, found, boxes = self._start(budget), self.found, 0
        if self.gates > MOST_SEARCHED_GATES or budget.is_late:
            self.skipped.append(f"the search for attained values: {_reason(budget, 'large')}")
        elif not self.program.constraints:
            found.compile()
        if self.program.constraints:
            boxes += self._search_ends(budget.share(0.5))
        self._each_goal(found.search, budget.share(0.1 if dense else 0.5))
        found.prove()  # A false record would end the refinement too soon.
        self.seen = sources.observe(self.inner, found, self.slope, budget.share(0.2, 1e9))
        boxes += self._tighten(dense, budget.share(0.96)) if dense else 0
        self._each_goal(found.climb, budget.share(0.7, budget.spent / 10 + _LITTLE_WORK))
        if len(self.nodes) <= MOST_ARRAY_NODES:
            self.facts.use_middle(self.roots)
        self.facts.use_operands()
        found.prove()
        is_closed = all(self._is_closed(goal, budget) for goal in self.relu_goals)
        return _effort(budget, dense, boxes, is_closed)

    def _search_ends(self, budget: Allowance) -> int:
        """Bounds the range by the search of `prove`, and returns the number of its nodes."""
        program, found = self.program, self.found
        ends = extremes(program, program.output, self.box, budget, self.tasks)
        self.facts.tighten_output(dict(zip(_ENDS, -ends.bounds[:, 0], strict=True)))
        if program.constraints and self.gates <= MOST_SEARCHED_GATES:
            inner = [np.mean(ends.points, 0)] if ends.points else []
            points = (*inner, program.region.start, *ends.points)
            found.anchor = next((point for point in points if is_feasible(program, point)), None)
            if found.anchor is None:
                self.skipped.append("the search for attained values: no feasible point was found")
            else:
                found.compile()
        for goal in _ENDS:
            found.offer(goal, ends.points, budget)
        return ends.nodes

    def _is_closed(self, goal: Quantity, budget: Allowance) -> bool:
        return self.facts.of_output(goal) <= self.found.target(goal, budget) < math.inf

    def _dense(self, budget: Allowance) -> Dense | None:
        if not self.program.output.varies:
            return None
        # Named values that the output does not read may be all that makes the circuit too large.
        below = set(self.circuit)
        read = [node for node in self.inner if node in below]
        for named in [self.inner] if read == self.inner else [self.inner, read]:
            flat = None if budget.is_late else flatten(self.program, named + self.milestones[:-1])
            if flat and is_tractable(flat):
                return Dense(flat, self.facts, budget)
        reason = _reason(budget, "large, deep or extreme")
        self.skipped.append(f"relaxation and splitting: {reason}")
        return None

    def _each_goal(
        self, search: Callable[[Quantity, float, Allowance], None], budget: Allowance
    ) -> None:
        for done, goal in enumerate(self.goals):
            search(goal, self.facts.of_output(goal), budget.share(1 / (len(self.goals) - done)))

    def _tighten(self, dense: Dense, budget: Allowance) -> int:
        """The output comes first, and the rest get effort in proportion to what it needed."""
        is_small, boxes = np.count_nonzero(self.found.halves) <= FEW_VARIABLES, 0
        lean = self._lean(dense, budget) if is_small else dense
        steepest = Steepest(lean.flat, self.box, self.slope, self.program.seed)
        self._breed(steepest, budget.share(0.03))
        # With few variables, the boxes that are split for the slope close the range as well.
        is_open = not all(self._is_closed(goal, budget) for goal in _ENDS)
        if (
            is_open
            and not (is_small or self.program.constraints)
            and budget.left > 3 * dense.relu.work
        ):
            boxes += self._search_ends(budget.share(0.12))
        tune = not self._is_closed(Quantity.EUCLIDEAN, budget)
        dense.use_matrices(budget.share(0.05 if is_small else 0.9), tune=tune)
        budget = budget if is_small or budget.is_timed else budget.share(0.15)
        kept = (budget.operations - budget.spent) / 6
        refiner = Refiner(lean, self.found, steepest, self.tasks)
        refiner.output(self.relu_goals, budget.share(0.8))
        boxes += refiner.boxes
        # Overtime on the output is not taken from the others.
        budget.operations = max(budget.operations, budget.spent + kept)
        self._breed(steepest, budget.share(0.2))
        refiner = Refiner(dense, self.found, steepest, self.tasks)
        most = (budget.spent / 2 + _LITTLE_WORK) * (10 if budget.is_timed else 1)
        refiner.names(self.seen, self.slope, budget.share(0.5, most))
        refiner.softness(budget.share(1.0, most))
        return boxes + refiner.boxes

    def _breed(self, steepest: Steepest, budget: Allowance) -> None:
        if not self._is_closed(self.slope, budget):
            steepest.breed(self.facts.of_output(self.slope), budget)
            self.found.offer(self.slope, steepest.points[:3], budget)

    def _lean(self, dense: Dense, budget: Allowance) -> Dense:
        """A network without the units that only names need, which slow down every box."""
        if budget.left < 100 * dense.relu.work or not (flat := flatten(self.program)):
            return dense
        is_leaner = flat.network.size < 0.9 * dense.flat.network.size
        return Dense(flat, self.facts, budget) if is_leaner else dense

    def _attained(self, goal: Quantity) -> float | None:
        score = self.found.score(goal)
        return min(score, self.facts.of_output(goal)) if score >= 0 else None

    def report(self, effort: Effort, plan: SmoothingPlan | None, radius: float) -> BoundReport:
        facts, found, output = self.facts, self.found, self.program.output
        relus, *named_relus = sources.relus_under(self.roots, self.nodes, facts)
        ends = -found.score(Quantity.LOWEST), found.score(Quantity.HIGHEST)
        seen = {**self.seen, output: np.array([*ends, found.score(self.slope)])}
        points = {goal.value: record.point for goal, record in found.records.items()}
        if self.slope in found.records:
            points[Quantity.MAXIMUM.value] = found.records[self.slope].point
        assumed = bool(np.isinf(self.program.region[:2]).any())
        return BoundReport(
            of=None,
            constrained=False,
            recursive=facts.recursive(output),
            range=facts.range(output),
            ranges=np.array([facts.range(output)]),
            range_attained=sources.within(facts.range(output), *ends),
            norm=self.norm,
            lipschitz=facts.of_output(self.slope),
            lipschitz_attained=self._attained(self.slope),
            lipschitz_euclidean=facts.of_output(Quantity.EUCLIDEAN),
            lipschitz_euclidean_attained=self._attained(Quantity.EUCLIDEAN),
            smoothing=self.width,
            smoothness=facts.of_output(Quantity.SMOOTHNESS),
            smoothness_attained=self._attained(Quantity.SMOOTHNESS),
            distance=facts.of_output(Quantity.DISTANCE),
            distance_attained=self._attained(Quantity.DISTANCE),
            points=points,
            box_assumed=assumed,
            radius=radius,
            relus=relus,
            names=sources.named_bounds(self.names, named_relus, facts, self.slope, seen),
            growth=sources.growth(self.circuit, facts, self.slope),
            steps=sources.steps(self.milestones, self.names, facts, self.slope),
            plan=plan,
            effort=effort,
            notes=tuple(self._notes(radius if assumed else None, effort)),
        )

    def _notes(self, radius: float | None, effort: Effort) -> Iterator[str]:
        if radius is not None:
            yield f"The box has open sides, which are closed at {radius:g} from the start."
        if self.program.constraints:
            yield "The bounds are over the points that meet the constraints."
        if effort.shortened:
            yield (
                "The effort ran out before substitution reached the inputs for some gates, so the "
                "bounds may be far from tight. A time limit would buy more."
            )
        recursive = self.facts.recursive(self.program.output)
        if math.inf in (recursive.bound, recursive.lipschitz):
            yield f"A recursive constant is infinite: {why_infinite(self.program, *self.box)}."
        if self.facts.undefined and self.facts.of_output(Quantity.EUCLIDEAN) == math.inf:
            node = self.facts.undefined[0]
            where = f" on line {node.place.line}" if node.place else ""
            yield f"A gate{where} may leave its domain. The range holds where all are defined."
        yield from (f"Skipped {method}." for method in self.skipped)
        if self.unlisted:
            yield f"Only the last {MOST_NAMES:,} names are listed: {self.unlisted:,} are left out."


class _VectorAnalysis(_Analysis):
    """The subject is one of the named values. The output, its sum, gets no effort of its own."""

    def refine(self, budget: Allowance) -> Effort:
        program, subject, facts = self.program, self.subject, self.facts
        dense = self._start(budget)
        ends = extremes(program, subject, self.box, budget.share(0.5), self.tasks)
        self._feasible = [point for point in ends.points if is_feasible(program, point)]
        values = Ranges(program, [subject], *self.box).values[subject]
        lower, upper = (np.broadcast_to(end, subject.shape).ravel() for end in values)
        known = np.fmax(ends.bounds, [lower, -upper])
        self._ranges = np.clip(known.T * [1, -1], *facts.range(subject)) + 0.0
        facts.tighten(subject, Quantity.LOWEST, -self._ranges.min())
        facts.tighten(subject, Quantity.HIGHEST, self._ranges.max())
        self.seen = sources.observe(
            self.inner, self.found, self.slope, budget.share(0.1), self._feasible
        )
        self._slopes: dict[Quantity, tuple[float, float | None, Array | None]] = {}
        boxes, goals = ends.nodes, dict.fromkeys([self.slope, Quantity.EUCLIDEAN])
        if dense and subject in dense.flat.units:
            dense.use_matrices(budget.share(0.3), tune=False)
        for goal in goals:
            self._slopes[goal] = array_bound(facts, subject, goal), None, None
            if dense and subject in dense.flat.units:
                slope = VectorSlope(dense, subject, goal)
                slope.refine(budget.share(0.9), self.tasks)
                if slope.point is not None and not is_feasible(program, slope.point):
                    slope.restart(self._feasible, budget)
                self._slopes[goal] = slope.bound, slope.attained(), slope.point
                boxes += slope.boxes
        bound, attained, _ = self._slopes[self.slope]
        is_closed = ends.is_closed and bound <= close_enough(
            attained or 0.0, attained or 0.0, budget
        )
        return _effort(budget, dense, boxes, bool(is_closed))

    def report(self, effort: Effort, plan: SmoothingPlan | None, radius: float) -> BoundReport:
        facts, subject = self.facts, self.subject
        lipschitz, attained, point = self._slopes[self.slope]
        report = super().report(effort, plan, radius)
        rules = facts.recursive(subject)
        steepest = float(inflate(rules.lipschitz * math.sqrt(subject.size), 2))
        return replace(
            report,
            recursive=replace(rules, lipschitz=steepest),
            range=facts.range(subject),
            ranges=self._ranges,
            range_attained=sources.within(facts.range(subject), *self.seen[subject][:2].tolist()),
            lipschitz=lipschitz,
            lipschitz_attained=attained,
            lipschitz_euclidean=self._slopes[Quantity.EUCLIDEAN][0],
            lipschitz_euclidean_attained=self._slopes[Quantity.EUCLIDEAN][1],
            smoothness=facts.of(subject, Quantity.SMOOTHNESS),
            distance=facts.of(subject, Quantity.DISTANCE),
            points={} if point is None else {Quantity.MAXIMUM.value: point},
            steps=report.steps[:-1],
        )
