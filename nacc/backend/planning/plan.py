"""A plan: the routines of a kernel, the steps that call them, and the memory that they need."""

import math
from collections.abc import Container, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from nacc.backend.library import LIBRARY
from nacc.backend.llvm import builder
from nacc.backend.llvm.routine import emit_routine
from nacc.backend.loops.fuse import fuse
from nacc.backend.loops.layout import Layout, Partials, Placement, round_up
from nacc.backend.loops.nest import Address, Nest, place_statement
from nacc.backend.loops.recompute import recompute_large_values
from nacc.backend.loops.schedule import Stage, schedule
from nacc.backend.loops.statements import (
    VALUE_SLOT,
    WIDTH_SLOT,
    Base,
    Buffer,
    LoopStatement,
    needed_for,
)
from nacc.backend.loops.tiling import Processor
from nacc.ir.arrays import AnyArray
from nacc.ir.node import Node, Variable, ordered
from nacc.program.program import Program
from nacc.transform.algebra import Algebra, Argument
from nacc.transform.derivatives import reverse
from nacc.transform.lower import Lowering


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


class RoutineCall(NamedTuple):
    """A call of a routine. A stage's `steps` run once for each block."""

    routine: str
    arguments: Sequence[int]
    steps: Sequence[RoutineCall] = ()


class Loops(NamedTuple):
    """What a plan's steps were made from, unless it is one of tables."""

    stages: list[Stage]
    layout: Layout
    calls: dict[LoopStatement, RoutineCall]


@dataclass
class KernelPlan:
    """`value_steps` are the part of `steps` that the value needs, so both give the same bits.

    The data area holds each of `data` in its place, and each of `tables` at its offset.
    """

    module: str
    steps: list[RoutineCall]
    value_steps: list[RoutineCall]
    sizes: dict[Base, int]
    work: int
    chunks: int
    summary: str
    data: list[tuple[Argument, Placement]]
    tables: list[tuple[int, AnyArray]] = field(default_factory=list)
    loops: Loops | None = None


def plan_loops(program: Program, request: Request, processor: Processor) -> KernelPlan:
    """The whole pipeline, from the written DAG to fused loops."""
    value = Buffer(1, (Base.SHARED, VALUE_SLOT))
    stages = schedule(_statements(program, request, value))
    recompute_large_values(stages)
    layout = Layout(stages)
    names: dict[Nest, str] = {}
    calls: dict[LoopStatement, RoutineCall] = {}
    for stage in stages:
        for statement in stage.statements:
            calls[statement] = _call(statement, layout, names)
    value_calls = {each: calls[each] for each in needed_for(value, list(calls))}
    routines = [emit_routine(name, nest, processor) for nest, name in names.items()]
    whole = [statement.call for statement in calls if statement.call]
    for name in sorted({call.routine for call in whole}):
        routines += LIBRARY[name]()
    chunks = [each.chunks for each in layout.partials.values()] + [call.parts for call in whole]
    return KernelPlan(
        module=builder.module(routines),
        steps=[step for stage in stages for step in all_steps(stage, layout, calls)],
        value_steps=[step for stage in stages for step in all_steps(stage, layout, value_calls)],
        sizes=layout.sizes,
        work=sum(statement.work() for statement in calls),
        chunks=max(chunks, default=1),
        summary=f"{len(calls):,} fused loops in {len(stages):,} stages, {processor.lanes} lanes",
        data=layout.data,
        loops=Loops(stages, layout, calls),
    )


def _statements(program: Program, request: Request, value: Buffer) -> list[LoopStatement]:
    algebra = Algebra()
    lowering = Lowering(algebra, request.differentiated, soft=request.soft)
    output, *others = lowering.lower([request.value, *request.others])
    sources = [lowering.lowered[variable] for variable in request.differentiated]
    results, offset = [(output, value)], 0
    for node in (*reverse(algebra, {output: algebra.uniform(1.0, ())}, sources), *others):
        if node.size:
            results.append((node, Buffer(node.size, (Base.OUT, offset))))
        offset += node.size
    buffers = {lowering.width: Buffer(1, (Base.SHARED, WIDTH_SLOT))}
    for node in ordered(node for node, _ in results):
        if isinstance(node, Argument) and isinstance(node.written, Variable):
            buffers[node] = Buffer(node.size, (Base.POINT, program.offsets[node.written]))
        elif isinstance(node, Argument) and node.written:
            buffers[node] = Buffer(node.size, source=node)
    return fuse(results, buffers)


def _call(statement: LoopStatement, layout: Layout, names: dict[Nest, str]) -> RoutineCall:
    """A plain copy needs no routine of its own."""
    nest, arguments = place_statement(statement, layout)
    addresses = [term for term in (*nest.terms, nest.target) if isinstance(term, Address)]
    if not statement.call and not nest.is_copy:
        return RoutineCall(names.setdefault(nest, f"routine{len(names)}"), arguments)
    places = [word for each in addresses for word in (each.base, arguments[each.argument])]
    if call := statement.call:
        step = RoutineCall(call.routine, [*places, *call.numbers, call.parts])
        return (
            step if call.parts == 1 else _stage(call.parts, Partials(call.parts, 0, 0, 0), [step])
        )
    return RoutineCall("copy", [*places, math.prod(nest.lengths)])


def _stage(blocks: int, partials: Partials, steps: Sequence[RoutineCall]) -> RoutineCall:
    return RoutineCall("stage", [blocks, *partials, 0, partials.chunks], steps)


def all_steps(
    stage: Stage, layout: Layout, calls: dict[LoopStatement, RoutineCall]
) -> list[RoutineCall]:
    before, within = stage_steps(stage, layout, calls)
    if (partials := layout.partials.get(stage)) and within:
        blocks = layout.blockings[stage.rows].blocks
        return [*before, _stage(blocks, partials, within), RoutineCall("combine", partials)]
    return before + within


def stage_steps(
    stage: Stage,
    layout: Layout,
    calls: dict[LoopStatement, RoutineCall],
    spared: Container[Buffer] = (),
) -> tuple[list[RoutineCall], list[RoutineCall]]:
    """The steps that come first, and those for each block. `spared` buffers are not cleared."""
    before: list[RoutineCall] = []
    within: list[RoutineCall] = []
    for statement in filter(calls.__contains__, stage.statements):
        is_partial = stage in layout.partials and statement.collects
        if statement.clears and not is_partial and statement.target.buffer not in spared:
            placement = layout.place(statement, statement.target)
            extent = round_up(placement.extent(statement.target.buffer.size))
            clear = RoutineCall("clear", [placement.base, placement.offset, extent])
            (within if placement.base == Base.SCRATCH else before).append(clear)
        within.append(calls[statement])
    return before, within
