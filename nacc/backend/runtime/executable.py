"""Links a plan to its machine code, lays out data for it, and makes the frames that it runs in."""

import ctypes
import mmap
import os
import sys
from collections.abc import Hashable, Sequence
from functools import cache
from weakref import WeakValueDictionary

import numpy as np

from nacc.backend.llvm import builder, native
from nacc.backend.llvm.native import Library
from nacc.backend.loops.layout import LINE, Placement, round_up
from nacc.backend.loops.statements import WIDTH_SLOT, Base
from nacc.backend.notice import compiling
from nacc.backend.planning.plan import KernelPlan, Request, RoutineCall
from nacc.backend.planning.stored import stored_plan
from nacc.backend.runtime.binding import lay_out, lay_out_blocks, source_identity, written
from nacc.backend.runtime.frame import HEADER_WORDS, Field
from nacc.backend.runtime.interpreter import runtime_functions
from nacc.backend.runtime.pool import POOL_WORDS
from nacc.backend.runtime.python_entry import new_array_address
from nacc.ir.arrays import AnyArray
from nacc.ir.collection import paused_collection
from nacc.ir.node import Array
from nacc.program.program import Program
from nacc.streaming.blockwise import Values
from nacc.streaming.remote import long_nodes
from nacc.transform.algebra import Argument

# Unmasked loads may run this far past the end of an area.
OVERRUN = 16 * LINE
# A call shorter than this keeps the interpreter's lock, since taking it back can cost far more.
BRIEF_WORK = 200_000
# An area this large may span a whole cluster's rows. Linux maps it only if told to reserve nothing.
_VAST_AREA = 1 << 28
_NO_RESERVE = 0x4000 if sys.platform == "linux" else 0
_data_areas = WeakValueDictionary[Hashable, Array]()


class Runtime:
    """The shared code and the thread pool. Neither is ever freed, since workers outlive Python."""

    def __init__(self) -> None:
        functions = runtime_functions()
        library = Library(builder.module(functions))
        self.addresses = {function.name: library.address(function.name) for function in functions}
        library.engine.detach()
        allocate = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.c_size_t, ctypes.c_size_t)
        self.pool: int = allocate(("PyMem_RawCalloc", ctypes.pythonapi))(POOL_WORDS, 8)
        if sys.platform != "win32":
            os.register_at_fork(after_in_child=lambda: ctypes.memset(self.pool, 0, POOL_WORDS * 8))
        signature = ctypes.CFUNCTYPE(ctypes.c_double, *[ctypes.c_void_p] * 3)
        self.oracle = signature(self.addresses["oracle"])
        self.value_oracle = signature(self.addresses["value_oracle"])


runtime = cache(Runtime)


def new_area(size: int) -> Array:
    """Zeros that begin on a cache line. Only the pages that are written take up memory."""
    if size > _VAST_AREA and sys.platform != "win32":
        return np.frombuffer(mmap.mmap(-1, 8 * (size + OVERRUN), mmap.MAP_PRIVATE | _NO_RESERVE))
    memory = np.zeros(size + OVERRUN + LINE)
    return memory[-memory.ctypes.data // 8 % LINE :]


class _Same:
    """Equals only what wraps the same object, which it keeps alive."""

    def __init__(self, wrapped: object) -> None:
        self._wrapped = wrapped

    def __hash__(self) -> int:
        return id(self._wrapped)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Same) and other._wrapped is self._wrapped


class Executable:
    """All of a kernel that does not depend on the data, the width or the threads."""

    def __init__(self, plan: KernelPlan) -> None:
        self.plan = plan
        self._library = Library(plan.module)
        self._addresses = dict(runtime().addresses)
        self.steps, self.value_steps = self.encoded(plan.steps), self.encoded(plan.value_steps)

    def encoded(self, steps: Sequence[RoutineCall]) -> AnyArray:
        return np.array(self._encode(steps), dtype=np.int64)

    def _encode(self, steps: Sequence[RoutineCall]) -> list[int]:
        words = []
        for name, arguments, inner in steps:
            if name not in self._addresses:
                self._addresses[name] = self._library.address(name)
            body = [*arguments, *self._encode(inner)] if inner else arguments
            words += [self._addresses[name], 2 + len(body), *body]
        return [*words, 0]

    def shared_data(self, program: Program) -> Array:
        """The whole data area, for reading only. Both variants of a circuit mostly use the same."""
        plan = self.plan
        if plan.tables:
            return self.bind(program, plan.data)
        places = tuple((source_identity(source), place) for source, place in plan.data)
        key = (_Same(program.given), plan.sizes[Base.DATA], places)
        if (area := _data_areas.get(key)) is None:
            area = _data_areas[key] = self.bind(program, plan.data)
        return area

    def bind(self, program: Program, data: Sequence[tuple[Argument, Placement]]) -> Array:
        """A data area that holds these of the plan's data."""
        plan = self.plan
        area = new_area(plan.sizes[Base.DATA])
        for offset, table in plan.tables:
            area[offset : offset + table.size] = table
        is_long = long_nodes([written(source) for source, _ in data])
        short = [each for each in data if written(each[0]) not in is_long]
        arrays = program.values([written(source) for source, _ in short])
        for (source, placement), array in zip(short, arrays, strict=True):
            lay_out(source, array, area, placement)
        if long := [each for each in data if written(each[0]) in is_long]:
            values = Values.with_statistics([written(source) for source, _ in long], program.given)
            for source, placement in long:
                if program.row_workers([written(source)]):
                    lay_out(source, values.gathered(written(source)), area, placement)
                else:
                    lay_out_blocks(source, values, area, placement)
        return area


def executable_for(program: Program, request: Request) -> Executable:
    """Made once for all the programs that differ only in their data."""
    return program.memo.get(_new_executable, program, request)


@compiling("the circuit")
@paused_collection()
def _new_executable(program: Program, request: Request) -> Executable:
    return Executable(stored_plan(program, request, native.processor()))


class Frame:
    """The memory for one call at a time. `context` is the address that oracles take first.

    `sizes` are the lengths of the point and of what the kernel writes.
    """

    def __init__(
        self, executable: Executable, data: Array, sizes: tuple[int, int], threads: int
    ) -> None:
        plan = executable.plan
        threads = min(threads, plan.chunks)
        scratch_size = round_up(plan.sizes[Base.SCRATCH]) + OVERRUN
        shared, scratch = new_area(plan.sizes[Base.SHARED]), new_area(threads * scratch_size)
        self._owned, self.shared = (executable, data, scratch), shared
        self.width = shared[WIDTH_SLOT : WIDTH_SLOT + 1]
        self.header = np.zeros(HEADER_WORDS, dtype=np.int64)
        words = {
            Base.DATA: data.ctypes.data,
            Base.SHARED: shared.ctypes.data,
            Base.SCRATCH: scratch.ctypes.data,
            Field.SCRATCH_SIZE: scratch_size,
            Field.THREADS: threads,
            Field.POOL: runtime().pool,
            Field.STEPS: executable.steps.ctypes.data,
            Field.VALUE_STEPS: executable.value_steps.ctypes.data,
            Field.DIMENSION: sizes[0],
            Field.OUT_SIZE: sizes[1],
            Field.NEW_ARRAY: new_array_address(),
            Field.RELEASES_LOCK: plan.work > BRIEF_WORK,
        }
        self.header[list(words)] = list(words.values())
        self.context: int = self.header.ctypes.data

    def run(self, steps: AnyArray, point: Array, out: Array) -> None:
        """Runs these encoded steps, which take the place of the frame's own from now on."""
        self.header[Field.STEPS] = steps.ctypes.data
        runtime().oracle(self.context, point.ctypes.data, out.ctypes.data)
