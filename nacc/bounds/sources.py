"""Ties the bounds to the source: its named values, its lines and its order of evaluation."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence

import numpy as np

from nacc.bounds.allowance import Allowance
from nacc.bounds.attained import NEGLIGIBLE, Attained, Quantity, steepness
from nacc.bounds.branching.points import is_feasible
from nacc.bounds.facts import Facts
from nacc.bounds.intervals.gradients import gradient_of
from nacc.bounds.intervals.ranges import Ranges
from nacc.bounds.relaxation.flatten import gate_count
from nacc.bounds.results import Growth, NamedBounds, Relus, Step
from nacc.ir.node import Array, Map, Node, Reduce, Variable, View, circuit_nodes, operation_name
from nacc.onnx_import.layer_names import LAYERS
from nacc.program.program import Program

MOST_STEPS, MOST_GROWTH = 120, 5
_MOST_POINTS, _NODE_WORK = 24, 150_000


def named_values(program: Program) -> dict[str, Node]:
    """The varying values that the source names, and the layers of its networks, in their order."""
    names = {name: each.node for name, each in program.names.items() if each.node.varies}
    uses: dict[str, int] = defaultdict(int, dict.fromkeys(program.names, 1))
    layers = {}
    for node in circuit_nodes([program.output, *names.values()]):
        layer = LAYERS.get(node)
        # A layer that only moves elements has its operand's bounds.
        if layer and layer.is_result and not isinstance(node, View):
            uses[layer.name] += 1
            layers[layer.name + f" ({uses[layer.name]})" * (uses[layer.name] > 1)] = node
    return (
        dict(sorted((layers | names).items(), key=lambda pair: pair[1].serial)) if layers else names
    )


def relus_under(roots: Sequence[Node], nodes: Sequence[Node], facts: Facts) -> list[Relus]:
    """The relus that each root reads. One bit for each root makes a single walk enough."""
    readers: dict[Node, int] = defaultdict(int)
    for bit, root in enumerate(roots):
        readers[root] |= 1 << bit
    groups: dict[int, list[Relus]] = defaultdict(list)
    for node in reversed(nodes):
        for operand in node.operands:
            readers[operand] |= readers[node]
        if node in facts.relus:
            groups[readers[node]].append(facts.relus[node])
    sums = {mask: _added(group) for mask, group in groups.items()}
    return [_added([sums[mask] for mask in sums if mask >> bit & 1]) for bit in range(len(roots))]


def _added(counts: Sequence[Relus]) -> Relus:
    return Relus(*map(sum, zip(*counts, strict=True)))


def named_bounds(
    names: Mapping[str, Node],
    relus: Sequence[Relus],
    facts: Facts,
    goal: Quantity,
    seen: Mapping[Node, Array],
) -> tuple[NamedBounds, ...]:
    """`seen` holds a node's least value, its greatest value and its steepest slope."""
    found = []
    for (name, node), counts in zip(names.items(), relus, strict=True):
        ends, lipschitz = facts.range(node), facts.of(node, goal)
        lowest, highest, slope = seen[node].tolist()
        found.append(
            NamedBounds(
                name,
                node.place.line if node.place else None,
                node.shape,
                ends,
                within(ends, lowest, highest),
                lipschitz,
                min(slope, lipschitz) if slope >= 0 else None,
                facts.of(node, Quantity.SMOOTHNESS),
                facts.of(node, Quantity.DISTANCE),
                facts.recursive(node),
                counts,
            )
        )
    return tuple(found)


def within(ends: tuple[float, float], lowest: float, highest: float) -> tuple[float, float] | None:
    """Some value is at most `lowest`, and some at least `highest`. None if the two cross."""
    first, last = min(lowest, ends[1]), max(highest, ends[0])
    return (first + 0.0, last + 0.0) if first <= last and math.isfinite(last - first) else None


def observe(
    nodes: Sequence[Node],
    found: Attained,
    goal: Quantity,
    budget: Allowance,
    given: Sequence[Array] = (),
) -> dict[Node, Array]:
    """What `named_bounds` wants, from enclosures at `given` points, records and samples."""
    program = found.program
    seen = {node: np.array([np.inf, -np.inf, -np.inf]) for node in nodes}
    if not program.constraints:
        for node, lower, upper in zip(
            program.variables, *map(program.split, (found.lower, found.upper)), strict=True
        ):
            seen[node] = np.array([lower.min(), upper.max(), 1.0])
        nodes = [node for node in nodes if not isinstance(node, Variable)]
    below = circuit_nodes(nodes)
    work = gate_count(below) / 4 + sum(_NODE_WORK + 50 * node.size for node in below if node.varies)
    points = [*given, *(record.point for record in found.records.values())]
    earlier = dict.fromkeys(nodes, np.zeros(()))
    for turn in range(_MOST_POINTS + len(given) if nodes else 0):
        if budget.left < work:
            break
        point = points[turn] if turn < len(points) else found.sample(turn)
        if not is_feasible(program, point):
            continue
        ranges = Ranges(program, nodes, point, point)
        budget.spend(work)
        for node in () if ranges.undefined else nodes:
            lower, upper = ranges.values[node]
            # The element that has moved most is the likeliest to be steep.
            element = int(np.broadcast_to(np.abs(lower - earlier[node]), node.shape).argmax())
            earlier[node], slope = lower, -math.inf
            if not budget.is_spent:
                slope = steepness(gradient_of(ranges, node, element).clearance, goal)
                budget.spend(work)
            least, greatest, steepest = seen[node]
            seen[node][:] = (
                min(least, upper.min()),
                max(greatest, lower.max()),
                max(steepest, slope),
            )
    return seen


def milestones(nodes: Sequence[Node], named: Sequence[Node]) -> list[Node]:
    """The variables, nonlinear nodes, named nodes and output, thinned evenly to fit a plot."""
    wanted = {*named, nodes[-1]}
    chosen = [
        node
        for node in nodes
        if node.varies
        and (
            node in wanted
            or isinstance(node, Variable | Reduce)
            or (isinstance(node, Map) and node.kind != "arithmetic")
        )
    ]
    return chosen[:: -1 - len(chosen) // MOST_STEPS][::-1]


def _layer(node: Node) -> str:
    return LAYERS[node].name if node in LAYERS else ""


def steps(
    nodes: Sequence[Node], names: Mapping[str, Node], facts: Facts, goal: Quantity
) -> tuple[Step, ...]:
    labels = {node: name for name, node in names.items()} | {facts.program.output: "output"}
    return tuple(
        Step(
            labels.get(node) or _layer(node) or operation_name(node),
            node.place.line if node.place else None,
            max(map(abs, facts.range(node))),
            facts.of(node, goal),
            facts.recursive(node).bound,
            facts.recursive(node).lipschitz,
        )
        for node in nodes
    )


def growth(nodes: Sequence[Node], facts: Facts, goal: Quantity) -> tuple[Growth, ...]:
    """Compares the bound on what a line or layer hands on with the largest on what it takes in."""

    def line(node: Node) -> tuple[int, str]:
        return node.place.line if node.place else 0, _layer(node)

    intake: dict[Node, float] = {}
    results = dict.fromkeys(nodes[-1:])
    for node in nodes:
        varying = [operand for operand in node.operands if operand.varies]
        results.update((operand, None) for operand in varying if line(operand) != line(node))
        reads = (intake[o] if line(o) == line(node) else facts.of(o, goal) for o in varying)
        intake[node] = max(reads, default=1.0)
    worst: dict[tuple[int, str], tuple[float, Node]] = {}
    for node in results:
        if any(line(node)) and NEGLIGIBLE < intake[node] < math.inf:
            factor = facts.of(node, goal) / intake[node]
            if factor > worst.get(line(node), (1 + 1e-6,))[0]:
                worst[line(node)] = factor, node
    ranked = sorted(worst.values(), key=lambda pair: -pair[0])[:MOST_GROWTH]
    return tuple(
        Growth(
            node.place.line if node.place else None,
            _layer(node) or (node.place.text.strip() if node.place else ""),
            factor,
            facts.of(node, goal),
        )
        for factor, node in ranked
    )
