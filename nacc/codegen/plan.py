"""A plan: the routines of a kernel, the steps that call them, and the memory that they need."""

from __future__ import annotations

import math
from collections.abc import Container, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from nacc.codegen import ir
from nacc.codegen.algebra import Algebra, Source
from nacc.codegen.fuse import fuse
from nacc.codegen.gradient import gradient
from nacc.codegen.layout import Layout, Placement, round_up
from nacc.codegen.lower import Lowering
from nacc.codegen.nest import Address, Nest, place_statement
from nacc.codegen.recompute import recompute_large_values
from nacc.codegen.routine import emit_routine
from nacc.codegen.schedule import Stage, schedule
from nacc.codegen.shares import SharedStage, data_of, shared_stages
from nacc.codegen.statements import VALUE_SLOT, WIDTH_SLOT, Base, Buffer, Statement
from nacc.codegen.tiling import Processor
from nacc.graph.arrays import AnyArray
from nacc.graph.node import Node, Variable, ordered
from nacc.graph.program import Program


class Request(NamedTuple):
    """A kernel returns `value`, and writes its gradient for `differentiated`, then the `others`."""

    value: Node
    differentiated: tuple[Variable, ...]
    others: tuple[Node, ...]
    soft: bool

    @property
    def out_size(self) -> int:
        return sum(node.size for node in (*self.differentiated, *self.others))

    @property
    def roots(self) -> list[Node]:
        return [self.value, *self.others]


class Step(NamedTuple):
    """A call of a routine. A stage's `steps` run once for each block."""

    routine: str
    arguments: Sequence[int]
    steps: Sequence[Step] = ()


class Turn(NamedTuple):
    """The driver runs its steps, and then workers run `steps` for each block of the stage."""

    driver_steps: list[Step]
    stage: SharedStage | None = None
    steps: Sequence[Step] = ()


@dataclass
class Plan:
    """`value_steps` are the part of `steps` that the value needs, so both give the same bits.

    The data area holds each of `data` in its place, and each of `tables` at its offset.
    Where workers hold rows, `turns` stand for the steps, and the driver holds just `driver_data`.
    """

    module: str
    steps: list[Step]
    value_steps: list[Step]
    sizes: dict[Base, int]
    work: int
    chunks: int
    summary: str
    data: list[tuple[Source, Placement]]
    tables: list[tuple[int, AnyArray]] = field(default_factory=list)
    turns: list[Turn] = field(default_factory=list)
    driver_data: list[tuple[Source, Placement]] = field(default_factory=list)


def plan_loops(program: Program, request: Request, processor: Processor) -> Plan:
    """The whole pipeline, from the written DAG to fused loops."""
    value = Buffer(1, (Base.SHARED, VALUE_SLOT))
    stages = schedule(_statements(program, request, value))
    recompute_large_values(stages)
    layout = Layout(stages)
    names: dict[Nest, str] = {}
    calls: dict[Statement, Step] = {}
    for stage in stages:
        for statement in stage.statements:
            calls[statement] = _call(statement, layout, names)
    needed = {value}
    for statement in reversed(calls):
        if statement.target.buffer in needed:
            needed.update(access.buffer for access in statement.reads())
    value_calls = {each: call for each, call in calls.items() if each.target.buffer in needed}
    plan = Plan(
        module=ir.module([emit_routine(name, nest, processor) for nest, name in names.items()]),
        steps=[step for stage in stages for step in _steps(stage, layout, calls)],
        value_steps=[step for stage in stages for step in _steps(stage, layout, value_calls)],
        sizes=layout.sizes,
        work=sum(statement.work() for statement in calls),
        chunks=max((partials.chunks for partials in layout.partials.values()), default=1),
        summary=f"{len(calls):,} fused loops in {len(stages):,} stages, {processor.lanes} lanes",
        data=layout.data,
    )
    if any(root.remote for root in request.roots):
        shared = shared_stages(stages, layout)
        plan.turns = _turns(stages, shared, layout, calls)
        own = (data_of(stage, layout) for stage in stages if stage not in shared)
        plan.driver_data = list(dict.fromkeys(each for data in own for each in data))
    return plan


def _statements(program: Program, request: Request, value: Buffer) -> list[Statement]:
    algebra = Algebra()
    lowering = Lowering(algebra, request.differentiated, soft=request.soft)
    output, *others = lowering.lower([request.value, *request.others])
    sources = [lowering.lowered[variable] for variable in request.differentiated]
    results, offset = [(output, value)], 0
    for node in (*gradient(algebra, output, sources), *others):
        if node.size:
            results.append((node, Buffer(node.size, (Base.OUT, offset))))
        offset += node.size
    buffers: dict[Node, Buffer] = {lowering.width: Buffer(1, (Base.SHARED, WIDTH_SLOT))}
    for node in ordered(node for node, _ in results):
        if isinstance(node, Source) and isinstance(node.written, Variable):
            buffers[node] = Buffer(node.size, (Base.POINT, program.offsets[node.written]))
        elif isinstance(node, Source) and node.written:
            buffers[node] = Buffer(node.size, source=node)
    return fuse(results, buffers)


def _call(statement: Statement, layout: Layout, names: dict[Nest, str]) -> Step:
    """A plain copy needs no routine of its own."""
    nest, arguments = place_statement(statement, layout)
    addresses = [term for term in (*nest.terms, nest.target) if isinstance(term, Address)]
    if not statement.routine and not nest.is_copy:
        return Step(names.setdefault(nest, f"routine{len(names)}"), arguments)
    places = [word for each in addresses for word in (each.base, arguments[each.argument])]
    if statement.routine:
        return Step(statement.routine, [*places, statement.reads()[0].buffer.size])
    return Step("copy", [*places, math.prod(nest.lengths)])


def _steps(stage: Stage, layout: Layout, calls: dict[Statement, Step]) -> list[Step]:
    before, within = _stage_steps(stage, layout, calls)
    if (partials := layout.partials.get(stage)) and within:
        arguments = [layout.blockings[stage.rows].blocks, *partials, 0, partials.chunks]
        return [*before, Step("stage", arguments, within), Step("combine", partials)]
    return before + within


def _turns(
    stages: list[Stage],
    shared: dict[Stage, SharedStage],
    layout: Layout,
    calls: dict[Statement, Step],
) -> list[Turn]:
    turns: list[Turn] = []
    steps: list[Step] = []
    for stage in stages:
        if stage not in shared:
            steps += _steps(stage, layout, calls)
            continue
        before, within = _stage_steps(stage, layout, calls, shared[stage].kept)
        turns.append(Turn(steps + before, shared[stage], within))
        steps = [Step("combine", shared[stage].partials)]
    return [*turns, Turn(steps)]


def _stage_steps(
    stage: Stage, layout: Layout, calls: dict[Statement, Step], spared: Container[Buffer] = ()
) -> tuple[list[Step], list[Step]]:
    """The steps that come first, and those for each block. `spared` buffers are not cleared."""
    before: list[Step] = []
    within: list[Step] = []
    for statement in filter(calls.__contains__, stage.statements):
        is_partial = stage in layout.partials and statement.collects
        if statement.clears and not is_partial and statement.target.buffer not in spared:
            placement = layout.place(statement, statement.target)
            extent = round_up(placement.extent(statement.target.buffer.size))
            clear = Step("clear", [placement.base, placement.offset, extent])
            (within if placement.base == Base.SCRATCH else before).append(clear)
        within.append(calls[statement])
    return before, within
