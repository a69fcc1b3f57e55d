"""Writes a program's tape. Moves cost no slots, and zeros in the data cost no edges."""

import itertools
import math
from collections import defaultdict
from typing import Any, NamedTuple

import numpy as np

from nacc.errors import Place
from nacc.ir.arrays import AnyArray, merge_last, rearrange
from nacc.ir.collection import paused_collection
from nacc.ir.node import (
    Array,
    Concat,
    Contract,
    Gather,
    Map,
    Node,
    Reduce,
    Variable,
    View,
    circuit_nodes,
)
from nacc.ops import gates
from nacc.program.program import Program
from nacc.tape import forms, sweeps
from nacc.tape.curves import Curve, curve
from nacc.tape.forms.piecewise import convex_form, suspects
from nacc.tape.forms.sums import summed
from nacc.tape.table import Family, Indices, Rule, Table, Tape

# A tape and the work on it take about 100 bytes for each edge.
MOST_EDGES = 30_000_000
_KINDS: dict[Rule | None, int] = {
    None: sweeps.LINEAR,
    "max": sweeps.MAXIMUM,
    "square": sweeps.SQUARE,
    "product": sweeps.PRODUCT,
}
_SIGNS = {gates.ADD: (1.0, 1.0), gates.SUBTRACT: (1.0, -1.0), gates.NEGATE: (-1.0,)}


class TapeStep(NamedTuple):
    """How a node is made: by a nonlinear `rule`, or else linearly. `level` counts stages."""

    node: Node
    operands: tuple[Node, ...]
    rule: Rule | None
    place: Place | None
    level: int = 0

    @property
    def is_staged(self) -> bool:
        return self.rule not in _KINDS

    @property
    def order(self) -> tuple[int, str]:
        return self.level, _name(self.rule) if self.is_staged else ""


def _name(rule: Rule | None) -> str:
    return rule.name if isinstance(rule, Curve) else rule or ""


@paused_collection()
def make_tape(program: Program, most_edges: float = MOST_EDGES) -> Tape | None:
    """None if it would be too large. Data that are small enough are gathered, wherever they lie."""
    builder = _TapeBuilder(program)
    steps = builder.steps()
    if sum(edge_count(step.node) for step in steps) > most_edges:
        return None
    builder.load([each for step in steps for each in step.operands if not each.varies])
    for step in sorted(steps, key=lambda step: step.order):
        builder.write(step)
    return builder.finish()


def edge_count(node: Node) -> int:
    """About how many edges it takes."""
    if isinstance(node, Contract):
        return math.prod(node.work_shape) * (3 if node.is_product else 1)
    return sum(each.size for each in node.operands) if isinstance(node, Map | Reduce) else 0


class _TapeBuilder:
    def __init__(self, program: Program) -> None:
        self.program, self.one = program, program.dimension
        self.size = self.one + 2
        self.edges = 0
        self.suspects = suspects(circuit_nodes(program.roots))
        self.values: dict[Node, Array] = {}
        self.aliases: dict[Node, Node] = {}
        self.chains: dict[Node, Node] = {}
        self.slots: dict[Node, AnyArray] = {
            variable: np.arange(offset, offset + variable.size).reshape(variable.shape)
            for variable, offset in program.offsets.items()
        }
        self.blocks: list[tuple[int, int]] = [(sweeps.OUTSIDE, self.size)]
        self.counts: list[Any] = [np.zeros(self.size, np.intp)]
        self.sources: list[Indices] = [np.zeros(0, np.intp)]
        self.weights: list[Array] = [np.zeros(0)]
        self.families: list[tuple[TapeStep, Family]] = []
        self.places: list[tuple[int, Place | None]] = [(0, None)]

    def steps(self) -> list[TapeStep]:
        """Depth first from the roots, so that their order depends on the function alone."""
        steps = []
        levels: dict[Node, int] = {}
        pending: list[tuple[Node, Place | None, TapeStep | None]] = [
            (root, root.place, None) for root in reversed(self.program.roots)
        ]
        while pending:
            node, place, step = pending.pop()
            if step:
                level = max(levels.get(each, 0) for each in step.operands)
                steps.append(step._replace(level=level))
                levels[node] = level + step.is_staged
            elif node.varies and node not in levels and not isinstance(node, Variable):
                step = self._step(node, node.place or place)
                pending.append((node, place, step))
                pending += [(each, step.place, None) for each in reversed(step.operands)]
        return steps

    def _step(self, node: Node, place: Place | None) -> TapeStep:
        equal = forms.rewritten(node, self.value)
        if not equal and node in self.suspects:
            equal = convex_form(node, self.value)
        if equal:
            self.aliases[node] = equal
            return TapeStep(node, (equal,), None, place)
        if terms := summed(node):
            self.chains[node] = terms
            return TapeStep(node, (terms,), None, place)
        if node.is_linear:
            return TapeStep(node, node.operands, None, place)
        if isinstance(node, Reduce):
            return TapeStep(node, node.operands, node.name, place)  # type: ignore[arg-type]
        if node.kind == "kink":
            return TapeStep(node, tuple(forms.branches(node)), "max", place)
        if isinstance(node, Map) and node.kind == "smooth":
            fixed = tuple(not each.varies for each in node.operands)
            return TapeStep(node, node.operands, curve(node.gate, fixed), place)
        left, right = node.operands
        is_same = left is right and (not isinstance(node, Contract) or len({*node.labels[:2]}) == 1)
        return TapeStep(node, node.operands, "square" if is_same else "product", place)

    def load(self, nodes: list[Node]) -> None:
        missing = [node for node in dict.fromkeys(nodes) if node not in self.values]
        self.values.update(zip(missing, self.program.values(missing), strict=True))

    def value(self, node: Node) -> Array:
        if node not in self.values:
            self.load([node])
        return self.values[node]

    def read(self, node: Node) -> AnyArray:
        """The slots that hold a node. A fixed one gets its own when they are first needed."""
        if node not in self.slots:
            value = self.value(node)
            is_zero = not value.any()
            self.slots[node] = (
                np.full(node.shape, self.one + 1)
                if is_zero
                else self._linear(np.full((node.size, 1), self.one), value.reshape(-1, 1))
            ).reshape(node.shape)
        return self.slots[node]

    def write(self, step: TapeStep) -> None:
        node = step.node
        if node in self.aliases:
            made = self.read(self.aliases[node])
        elif isinstance(node, Concat) and node in self.chains:
            made = self._chain(self.read(self.chains[node]), node.axis)
        elif isinstance(node, Gather):
            made = rearrange(node, [self.read(node.operands[0]), self.value(node.operands[1])])
        elif isinstance(node, View | Concat):
            made = rearrange(node, [self.read(each) for each in node.operands])
        elif isinstance(node, Contract):
            made = self._contraction(step, node)
        elif isinstance(node, Reduce):
            entries = merge_last(self.read(node.operands[0]), node.axes)
            entries = entries.reshape(node.size, node.count)
            made = self._nonlinear(step, entries) if step.rule else self._linear(entries, 1.0)
        elif step.rule:
            made = self._nonlinear(step, np.stack([self.read(z).ravel() for z in step.operands], 1))
        else:
            assert isinstance(node, Map)
            made = self._arithmetic(node)
        self.slots[node] = made.reshape(node.shape)

    def _chain(self, terms: AnyArray, axis: int) -> AnyArray:
        """A cumulative sum, in which each slot reads the one before."""
        lines = np.moveaxis(terms, axis, -1)
        before = np.arange(self.size - 1, self.size - 1 + lines.size).reshape(lines.shape)
        before[..., 0] = self.one + 1
        slots = self._linear(np.stack([before.ravel(), lines.ravel()], 1), 1.0)
        return np.moveaxis(slots.reshape(lines.shape), -1, axis)

    def _arithmetic(self, node: Map) -> AnyArray:
        if node.gate is gates.MULTIPLY:
            factor, z = sorted(node.operands, key=lambda each: each.varies)
            return self._linear(self.read(z).reshape(-1, 1), self.value(factor).reshape(-1, 1))
        sources = np.empty((node.size, len(node.operands)), np.intp)
        weights = np.empty(sources.shape)
        for at, (z, sign) in enumerate(zip(node.operands, _SIGNS[node.gate], strict=True)):
            sources[:, at] = self.read(z).ravel() if z.varies else self.one
            weights[:, at] = sign if z.varies else sign * self.value(z).ravel()
        return self._linear(sources, weights)

    def _contraction(self, step: TapeStep, node: Contract) -> AnyArray:
        labels, shape = (
            node.product_labels,
            (node.size, math.prod(node.work_shape[len(node.shape) :])),
        )

        def spread(at: int) -> AnyArray:
            operand, own = node.operands[at], node.labels[at]
            array = self.read(operand) if operand.varies else self.value(operand)
            array = array.transpose([own.index(label) for label in labels if label in own])
            array = array[tuple(slice(None) if label in own else None for label in labels)]
            return np.broadcast_to(array, node.work_shape).reshape(shape)

        if step.rule:
            products = self._nonlinear(step, np.stack([spread(0).ravel(), spread(1).ravel()], 1))
            return self._linear(products.reshape(shape), 1.0)
        varying = int(node.operands[1].varies)
        return self._linear(spread(varying), spread(1 - varying))

    def _linear(self, sources: AnyArray, weights: Any) -> AnyArray:
        count, width = sources.shape
        weights = np.full(sources.shape, weights) if isinstance(weights, float) else weights
        if (kept := weights != 0).all():
            return self._append(sweeps.LINEAR, np.full(count, width), sources, weights)
        return self._append(sweeps.LINEAR, kept.sum(1), sources[kept], weights[kept])

    def _nonlinear(self, step: TapeStep, sources: AnyArray) -> AnyArray:
        assert step.rule
        sources = sources[:, :1] if step.rule == "square" else sources
        count, width = sources.shape
        if not sources.size:
            return np.full(count, self.one + 1)
        edges = np.arange(self.edges, self.edges + sources.size).reshape(sources.shape)
        self.places.append((self.size, step.place))
        kind = _KINDS.get(step.rule, sweeps.OUTSIDE)
        slots = self._append(kind, np.full(count, width), sources, np.ones(sources.size))
        self.families.append((step, Family(step.rule, slots, edges, sources)))
        return slots

    def _append(self, kind: int, counts: Indices, sources: AnyArray, weights: Array) -> Indices:
        self.blocks.append((kind, len(counts)))
        self.counts.append(counts)
        self.sources.append(sources.ravel())
        self.weights.append(weights.ravel())
        self.size += len(counts)
        self.edges += sources.size
        return np.arange(self.size - len(counts), self.size)

    def finish(self) -> Tape:
        program = self.program
        # Each root gets a slot of its own, so that no two seeds meet.
        held = np.concatenate([self.read(root).ravel() for root in program.roots])
        roots = self._linear(held[:, None], 1.0)
        kinds, lengths = zip(*self.blocks, strict=True)
        starts = np.append(0, np.cumsum(np.concatenate(self.counts)))
        table = Table(
            np.repeat(np.array(kinds, np.int8), lengths), starts, np.concatenate(self.sources)
        )
        alike = defaultdict(list)
        for _, family in self.families:
            alike[family.rule, family.edges.shape[1]].append(family)
        sizes = [each.excess.size for each in program.constraints]
        return Tape(
            program.dimension,
            table,
            np.concatenate(self.weights),
            [_joined(each) for each in alike.values()],
            self._stages(),
            int(roots[0]),
            roots[1:],
            np.repeat(np.array([each.equality for each in program.constraints], bool), sizes),
            *program.region[:2],
            self.places,
        )

    def _stages(self) -> list[Family]:
        """Neighbouring slots of one level and rule are computed together."""
        stages, before = [], 0
        for step, family in self.families:
            if step.is_staged:
                # The gap before a run of neighbours is the same for each of them.
                gap = int(family.slots[0]) - before
                stages.append(((step.level, family.rule, family.edges.shape[1], gap), family))
                before += len(family.slots)
        runs = itertools.groupby(stages, key=lambda each: each[0])
        return [_joined([family for _, family in run]) for _, run in runs]


def _joined(families: list[Family]) -> Family:
    rules, *arrays = zip(*families, strict=True)
    return families[0] if len(families) == 1 else Family(rules[0], *map(np.concatenate, arrays))
