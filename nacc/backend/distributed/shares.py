"""Marks the stages of a plan that workers run, and what must pass between them and the driver.

Every process makes the same plan, so a place in memory means the same to all. Workers compute the
very chunks that threads would, and the driver combines those in the same tree.
"""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from numpy.lib.stride_tricks import as_strided

from nacc.backend.loops.layout import Blocking, Layout, Partials, Placement
from nacc.backend.loops.schedule import Stage
from nacc.backend.loops.statements import Access, Base, Buffer, LoopStatement
from nacc.backend.planning.plan import Loops, RoutineCall, all_steps, stage_steps
from nacc.ir.evaluate import SHORTEST_BLOCK
from nacc.ir.node import Array, Shape
from nacc.streaming.blockwise import row_readers
from nacc.transform.algebra import Argument, Order


class Stretch(NamedTuple):
    """Strided memory. Each block has `unit` indices of `axis`, or all of it if that is None."""

    base: Base
    offset: int
    shape: Shape
    strides: Shape
    axis: int | None = None
    unit: int = 1

    def of(self, areas: Mapping[Base, Array], blocks: range) -> Array:
        strides = [8 * stride for stride in self.strides]
        whole = as_strided(areas[self.base][self.offset :], self.shape, strides)
        if self.axis is None:
            return whole
        ours = slice(blocks.start * self.unit, blocks.stop * self.unit)
        return whole[(*[slice(None)] * self.axis, ours)]


class SharedStage(NamedTuple):
    """Its rows divide into `units`, each of which is whole chunks in every stage over those rows.

    `kept` are the values by row that never leave their worker.
    """

    blocking: Blocking
    units: int
    partials: Partials
    data: list[tuple[Argument, Placement]]
    kept: set[Buffer]
    cleared: list[Stretch]
    imports: list[Stretch]
    exports: list[Stretch]

    def blocks(self, start: int, stop: int) -> range:
        """The blocks of these units."""
        return range(*(unit * self.blocking.blocks // self.units for unit in (start, stop)))


class Turn(NamedTuple):
    """The driver runs its steps, and then workers run `steps` for each block of the stage."""

    driver_steps: list[RoutineCall]
    stage: SharedStage | None = None
    steps: Sequence[RoutineCall] = ()


def turns(loops: Loops) -> tuple[list[Turn], list[tuple[Argument, Placement]]]:
    """The turns that stand for a plan's steps, and the data that the driver's own steps read."""
    stages, layout, calls = loops
    shared = _shared_stages(stages, layout)
    taken: list[Turn] = []
    steps: list[RoutineCall] = []
    for stage in stages:
        if stage not in shared:
            steps += all_steps(stage, layout, calls)
            continue
        before, within = stage_steps(stage, layout, calls, shared[stage].kept)
        taken.append(Turn(steps + before, shared[stage], within))
        steps = [RoutineCall("combine", shared[stage].partials)]
    own = (data_of(stage, layout) for stage in stages if stage not in shared)
    return [*taken, Turn(steps)], list(dict.fromkeys(each for data in own for each in data))


def _shared_stages(stages: Sequence[Stage], layout: Layout) -> dict[Stage, SharedStage]:
    """The stages that read many remote rows, and the others over those rows."""
    sources = (source.written for source, _ in layout.data if source.written)
    readers = row_readers([node for node in sources if node.size > SHORTEST_BLOCK])
    reading = [
        s for s in stages if any(source.written in readers for source, _ in data_of(s, layout))
    ]
    lengths = {stage.rows for stage in reading if stage in layout.partials}
    partials = {
        stage: layout.partials.get(stage, Partials(1, 0, 0, 0))
        for stage in stages
        if stage in reading or stage.rows in lengths
    }
    units: dict[int, int] = {}
    for stage, each in partials.items():
        units[stage.rows] = min(each.chunks, units.get(stage.rows, each.chunks))
    for_workers = {buffer for buffer, using in layout.users.items() if using <= partials.keys()}
    return {
        stage: _shared(stage, layout, units[stage.rows], each, for_workers)
        for stage, each in partials.items()
    }


def data_of(stage: Stage, layout: Layout) -> list[tuple[Argument, Placement]]:
    """The data that the stage reads, each in its place."""
    found = {
        (source, layout.place(statement, access)): None
        for statement in stage.statements
        for access in statement.reads()
        if (source := access.buffer.source)
    }
    return list(found)


def _shared(
    stage: Stage, layout: Layout, units: int, partials: Partials, for_workers: set[Buffer]
) -> SharedStage:
    blocking = layout.blockings[stage.rows]
    shared = SharedStage(blocking, units, partials, data_of(stage, layout), set(), [], [], [])
    for statement in stage.statements:
        for access in (*statement.reads(), statement.target):
            placement, is_written = layout.place(statement, access), access is statement.target
            is_partial = is_written and statement.collects and blocking.blocks > 1
            if placement.base in (Base.DATA, Base.SCRATCH) or is_partial:
                continue
            stretch = _stretch(statement, access, placement, blocking)
            if placement.blocking and access.buffer in for_workers:
                shared.kept.add(access.buffer)
                if is_written and statement.clears:
                    shared.cleared.append(stretch)
                continue
            is_read = statement.adds or not is_written
            if is_read and stretch not in shared.imports + shared.exports:
                shared.imports.append(stretch)
            if is_written and stretch not in shared.exports:
                shared.exports.append(stretch)
    return shared


def _stretch(
    statement: LoopStatement, access: Access, placement: Placement, blocking: Blocking
) -> Stretch:
    """Just what each block writes, since others write the rest, or at least what it reads."""
    base, size = placement.base, access.buffer.size
    if placement.blocking:
        step = placement.block_stride
        return Stretch(base, placement.offset, (blocking.blocks, step), (step, 1), 0)
    offset, strides = access.position
    shape = tuple(n if stride else 1 for n, stride in zip(statement.lengths, strides, strict=True))
    repeats = math.prod(shape) > size and access is not statement.target
    is_order = isinstance(access.buffer.node, Order)
    if statement.call or is_order or access.rows or access.window or repeats:
        return Stretch(base, placement.offset, (size,), (1,))
    lane = statement.lane if statement.lane is not None and strides[statement.lane] else None
    return Stretch(base, placement.offset + offset, shape, strides, lane, blocking.length)
