"""Links a plan to its machine code, lays out data for it, and makes the frames that it runs in."""

from __future__ import annotations

import ctypes
import os
from collections.abc import Sequence
from functools import cache

import numpy as np

from nacc.codegen import ir
from nacc.codegen.frame import HEADER_WORDS, Field
from nacc.codegen.layout import LINE, Placement, round_up
from nacc.codegen.native import Library
from nacc.codegen.plan import Plan, Step
from nacc.codegen.pool import POOL_WORDS
from nacc.codegen.python_entry import new_array_address
from nacc.codegen.runtime import runtime_functions
from nacc.codegen.statements import WIDTH_SLOT, Base
from nacc.graph.arrays import AnyArray
from nacc.graph.node import Array
from nacc.graph.program import Program

# Unmasked loads may run this far past the end of an area.
OVERRUN = 16 * LINE
# A call shorter than this keeps the interpreter's lock, since taking it back can cost far more.
BRIEF_WORK = 200_000


class Runtime:
    """The shared code and the thread pool. Neither is ever freed, since workers outlive Python."""

    def __init__(self) -> None:
        functions = runtime_functions()
        library = Library(ir.module(functions))
        self.addresses = {function.name: library.address(function.name) for function in functions}
        library.engine.detach()
        allocate = ctypes.CFUNCTYPE(ctypes.c_void_p, ctypes.c_size_t, ctypes.c_size_t)
        self.pool: int = allocate(("calloc", ctypes.CDLL(None)))(POOL_WORDS, 8)
        os.register_at_fork(after_in_child=lambda: ctypes.memset(self.pool, 0, POOL_WORDS * 8))
        signature = ctypes.CFUNCTYPE(ctypes.c_double, *[ctypes.c_void_p] * 3)
        self.oracle = signature(self.addresses["oracle"])
        self.value_oracle = signature(self.addresses["value_oracle"])


runtime = cache(Runtime)


def _area(size: int) -> Array:
    """Zeros that begin on a cache line."""
    memory = np.zeros(size + OVERRUN + LINE)
    return memory[-memory.ctypes.data // 8 % LINE :]


class Executable:
    """All of a kernel that does not depend on the data, the width or the threads."""

    def __init__(self, plan: Plan) -> None:
        self.plan = plan
        self._library = Library(plan.module)
        self._addresses = dict(runtime().addresses)
        self.steps = np.array(self._encode(plan.steps), dtype=np.int64)
        self.value_steps = np.array(self._encode(plan.value_steps), dtype=np.int64)

    def _encode(self, steps: Sequence[Step]) -> list[int]:
        words = []
        for name, arguments, inner in steps:
            if name not in self._addresses:
                self._addresses[name] = self._library.address(name)
            body = [*arguments, *self._encode(inner)] if inner else arguments
            words += [self._addresses[name], 2 + len(body), *body]
        return [*words, 0]

    def bind(self, program: Program) -> Array:
        """The data area for the program's data."""
        plan = self.plan
        area = _area(plan.sizes[Base.DATA])
        for offset, table in plan.tables:
            area[offset : offset + table.size] = table
        values = program.values([source.written for source, _ in plan.data if source.written])
        for (source, placement), value in zip(plan.data, values, strict=True):
            _lay_out(value, area.view(np.int64) if source.whole else area, placement)
        return area


def _lay_out(value: Array, area: AnyArray, placement: Placement) -> None:
    room = area[placement.offset : placement.offset + placement.extent(value.size)]
    if placement.blocking is None:
        room.reshape(value.shape)[...] = value
        return
    rows, length = placement.blocking
    source = value.reshape(-1, rows, placement.inner)
    outer, whole = len(source), rows // length
    blocks = room.reshape(-1, outer, placement.inner, length)
    full = source[:, : whole * length].reshape(outer, whole, length, placement.inner)
    blocks[:whole] = full.transpose(1, 0, 3, 2)
    blocks[whole:, :, :, : rows % length] = source[:, whole * length :].transpose(0, 2, 1)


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
        shared, scratch = _area(plan.sizes[Base.SHARED]), _area(threads * scratch_size)
        self._owned = (executable, data, shared, scratch)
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
