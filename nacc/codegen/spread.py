"""Runs a kernel on a cluster: workers take the stages over their rows, and the driver the rest."""

from __future__ import annotations

from functools import cached_property, partial

from nacc.codegen.binding import lay_out_blocks, written
from nacc.codegen.executable import Executable, Frame, executable_for, new_area
from nacc.codegen.layout import Placement
from nacc.codegen.plan import Request, Step
from nacc.codegen.shares import SharedStage
from nacc.codegen.statements import VALUE_SLOT, WIDTH_SLOT, Base
from nacc.graph.arrays import AnyArray
from nacc.graph.blockwise import Values
from nacc.graph.node import Array
from nacc.graph.program import Program
from nacc.graph.workers import Share, Subject, Workers


class _Memory:
    """A whole kernel's areas. Pages of rows that belong to others are never touched, nor held."""

    def __init__(
        self, executable: Executable, data: Array, sizes: tuple[int, int], threads: int
    ) -> None:
        self.executable, self.data = executable, data
        self.frame = Frame(executable, data, sizes, threads)
        self.areas = {
            Base.POINT: new_area(sizes[0]),
            Base.OUT: new_area(sizes[1]),
            Base.SHARED: self.frame.shared,
        }

    def run(self, steps: AnyArray) -> None:
        self.frame.run(steps, self.areas[Base.POINT], self.areas[Base.OUT])

    def partials(self, stage: SharedStage, share: Share) -> Array:
        chunks, offset, sums, maxima = stage.partials
        first, end = (unit * chunks // stage.units * (sums + maxima) for unit in share[:2])
        return self.frame.shared[offset + first : offset + end]


class Driver:
    """`threads` holds for each worker too. Without it, a worker uses as many as it was given."""

    def __init__(
        self, workers: Workers, program: Program, request: Request, threads: int | None
    ) -> None:
        executable = executable_for(program, request)
        self._workers, self._plan = workers, executable.plan
        self._sizes = program.dimension, request.out_size
        data = executable.bind(program, self._plan.driver_data)
        self._memory = _Memory(executable, data, self._sizes, threads=1)
        values = Values.with_statistics(
            [written(each) for each, _ in self._plan.data], program.given
        )
        self._steps = [executable.encoded(turn.driver_steps) for turn in self._plan.turns]
        self._subject = Subject(_Worker(program, request, values, threads))

    def call(self, point: Array, width: float) -> tuple[float, Array]:
        return self._workers.together(partial(self._call, point, width))

    def _call(self, point: Array, width: float) -> tuple[float, Array]:
        memory, (dimension, out_size) = self._memory, self._sizes
        memory.areas[Base.POINT][:dimension] = point
        memory.frame.shared[WIDTH_SLOT] = width
        for number, turn in enumerate(self._plan.turns):
            memory.run(self._steps[number])
            if turn.stage:
                self._exchange(number, turn.stage)
        return float(memory.frame.shared[VALUE_SLOT]), memory.areas[Base.OUT][:out_size].copy()

    def _exchange(self, number: int, stage: SharedStage) -> None:
        areas = self._memory.areas

        def arguments(share: Share) -> tuple[int, list[Array]]:
            return number, [each.of(areas, stage.blocks(*share[:2])) for each in stage.imports]

        answers = self._workers.spread(_Worker.take_turn, self._subject, stage.units, arguments)
        for share, (partials, exports) in answers:
            self._memory.partials(stage, share)[:] = partials
            for stretch, array in zip(stage.exports, exports, strict=True):
                stretch.of(areas, stage.blocks(*share[:2]))[...] = array


class _Worker:
    """It is made by the driver, and compiles and reads its rows once it is where they are."""

    def __init__(
        self, program: Program, request: Request, values: Values, threads: int | None
    ) -> None:
        self._program, self._request, self._values = program, request, values
        self._threads = threads
        self._steps: dict[int, AnyArray] = {}
        self._bound: set[Placement] = set()

    @cached_property
    def _memory(self) -> _Memory:
        executable = executable_for(self._program, self._request)
        sizes = self._program.dimension, self._request.out_size
        return _Memory(executable, executable.bind(self._program, []), sizes, self._threads or 1)

    def take_turn(
        self, share: Share, number: int, imports: list[Array]
    ) -> tuple[Array, list[Array]]:
        """The partial sums of its chunks, and what else it wrote that others need."""
        self._threads = self._threads or share.threads
        memory = self._memory
        turn = memory.executable.plan.turns[number]
        stage = turn.stage
        assert stage
        blocks = stage.blocks(share.start, share.stop)
        if number not in self._steps:
            for source, placement in stage.data:
                if placement not in self._bound:
                    lay_out_blocks(source, self._values, memory.data, placement, blocks)
                    self._bound.add(placement)
            chunks = (unit * stage.partials.chunks // stage.units for unit in share[:2])
            step = Step("stage", [stage.blocking.blocks, *stage.partials, *chunks], turn.steps)
            self._steps[number] = memory.executable.encoded([step])
        for stretch in stage.cleared:
            stretch.of(memory.areas, blocks)[...] = 0
        for stretch, array in zip(stage.imports, imports, strict=True):
            stretch.of(memory.areas, blocks)[...] = array
        memory.run(self._steps[number])
        exports = [stretch.of(memory.areas, blocks) for stretch in stage.exports]
        return memory.partials(stage, share), exports
