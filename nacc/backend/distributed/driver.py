"""Runs a kernel on a cluster: workers take the stages over their rows, and the driver the rest."""

from functools import cached_property, partial

from nacc.backend.distributed.shares import SharedStage, Turn, turns
from nacc.backend.loops.layout import Placement
from nacc.backend.loops.statements import VALUE_SLOT, WIDTH_SLOT, Base
from nacc.backend.planning.plan import Request, RoutineCall
from nacc.backend.runtime.binding import lay_out_blocks, written
from nacc.backend.runtime.executable import Executable, Frame, executable_for, new_area
from nacc.ir.arrays import AnyArray
from nacc.ir.node import Array
from nacc.program.program import Program
from nacc.streaming.blockwise import Values
from nacc.streaming.workers import Share, Subject, Workers
from nacc.transform.algebra import Argument


def _turns(executable: Executable) -> tuple[list[Turn], list[tuple[Argument, Placement]]]:
    assert executable.plan.loops
    return turns(executable.plan.loops)


class _Areas:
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
        self._turns, own_data = _turns(executable)
        data = executable.bind(program, own_data)
        self._memory = _Areas(executable, data, self._sizes, threads=1)
        values = Values.with_statistics(
            [written(each) for each, _ in self._plan.data], program.given
        )
        self._steps = [executable.encoded(turn.driver_steps) for turn in self._turns]
        self._subject = Subject(_WorkerKernel(program, request, values, threads))

    def call(self, point: Array, width: float) -> tuple[float, Array]:
        return self._workers.together(partial(self._call, point, width))

    def _call(self, point: Array, width: float) -> tuple[float, Array]:
        memory, (dimension, out_size) = self._memory, self._sizes
        memory.areas[Base.POINT][:dimension] = point
        memory.frame.shared[WIDTH_SLOT] = width
        for number, turn in enumerate(self._turns):
            memory.run(self._steps[number])
            if turn.stage:
                self._exchange(number, turn.stage)
        return float(memory.frame.shared[VALUE_SLOT]), memory.areas[Base.OUT][:out_size].copy()

    def _exchange(self, number: int, stage: SharedStage) -> None:
        areas = self._memory.areas

        def arguments(share: Share) -> tuple[int, list[Array]]:
            return number, [each.of(areas, stage.blocks(*share[:2])) for each in stage.imports]

        answers = self._workers.map_shares(
            _WorkerKernel.take_turn, self._subject, stage.units, arguments
        )
        for share, (partials, exports) in answers:
            self._memory.partials(stage, share)[:] = partials
            for stretch, array in zip(stage.exports, exports, strict=True):
                stretch.of(areas, stage.blocks(*share[:2]))[...] = array


class _WorkerKernel:
    """It is made by the driver, and compiles and reads its rows once it is where they are."""

    def __init__(
        self, program: Program, request: Request, values: Values, threads: int | None
    ) -> None:
        self._program, self._request, self._values = program, request, values
        self._threads = threads
        self._steps: dict[int, AnyArray] = {}
        self._bound: set[Placement] = set()

    @cached_property
    def _memory(self) -> _Areas:
        executable = executable_for(self._program, self._request)
        sizes = self._program.dimension, self._request.out_size
        return _Areas(executable, executable.bind(self._program, []), sizes, self._threads or 1)

    @cached_property
    def _turns(self) -> list[Turn]:
        return _turns(self._memory.executable)[0]

    def take_turn(
        self, share: Share, number: int, imports: list[Array]
    ) -> tuple[Array, list[Array]]:
        """The partial sums of its chunks, and what else it wrote that others need."""
        self._threads = self._threads or share.threads
        memory = self._memory
        turn = self._turns[number]
        stage = turn.stage
        assert stage
        blocks = stage.blocks(share.start, share.stop)
        if number not in self._steps:
            for source, placement in stage.data:
                if placement not in self._bound:
                    lay_out_blocks(source, self._values, memory.data, placement, blocks)
                    self._bound.add(placement)
            chunks = (unit * stage.partials.chunks // stage.units for unit in share[:2])
            step = RoutineCall(
                "stage", [stage.blocking.blocks, *stage.partials, *chunks], turn.steps
            )
            self._steps[number] = memory.executable.encoded([step])
        for stretch in stage.cleared:
            stretch.of(memory.areas, blocks)[...] = 0
        for stretch, array in zip(stage.imports, imports, strict=True):
            stretch.of(memory.areas, blocks)[...] = array
        memory.run(self._steps[number])
        exports = [stretch.of(memory.areas, blocks) for stretch in stage.exports]
        return memory.partials(stage, share), exports
