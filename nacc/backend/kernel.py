"""Compiled kernels, as Python and the solvers call them."""

import math
import numbers
import pickle
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from functools import cached_property
from typing import Any, NoReturn

import numpy as np
from numpy.typing import ArrayLike

from nacc.backend.distributed.driver import Driver
from nacc.backend.planning.plan import Request
from nacc.backend.runtime.executable import Frame, executable_for, runtime
from nacc.backend.runtime.oracles import Oracle, python_oracle
from nacc.backend.runtime.python_entry import bind_python_entry
from nacc.backend.threads import thread_count
from nacc.errors import NaccError
from nacc.floating import ieee_mode
from nacc.ir import build
from nacc.ir.node import Array, Node
from nacc.program import pickling
from nacc.program.program import Program
from nacc.streaming.workers import Workers

_NO_VALUE = build.constant(0.0)
# Numba code holds these frames by address alone, and may be called at any later time.
_JITTED_FRAMES: list[Frame] = []


class _Instance:
    """An executable with its data and settings. Each call in progress has a frame to itself."""

    def __init__(self, program: Program, request: Request, smoothing: float, threads: int | None):
        self.executable = executable_for(program, request)
        self.program, self.request = program, request
        self.smoothing = smoothing
        self.threads = thread_count(threads)
        self.out_size = request.out_size
        self._data = self.executable.shared_data(program)
        self._spare: list[Frame] = []

    def take_frame(self) -> Frame:
        try:
            frame = self._spare.pop()
        except IndexError:
            sizes = (self.program.dimension, self.out_size)
            frame = Frame(self.executable, self._data, sizes, self.threads)
        frame.width[0] = self.smoothing
        return frame

    @contextmanager
    def oracle(self) -> Iterator[Oracle]:
        frame = self.take_frame()
        yield Oracle(runtime().addresses["oracle"], frame.context, frame.width)
        self._spare.append(frame)

    def call(self, point: ArrayLike) -> tuple[float, Array]:
        flat, out = self.program.point(point), np.empty(self.out_size)
        with self.oracle() as oracle:
            return runtime().oracle(oracle.context, flat.ctypes.data, out.ctypes.data), out

    def entries(self) -> list[Any]:
        """`value` and `value_and_grad` as built-in functions, on one frame."""
        frame, addresses = self.take_frame(), runtime().addresses
        return [
            bind_python_entry(name, addresses[name], frame.header, fallback, frame)
            for name, fallback in (("value", self.value), ("value_and_grad", self.call))
        ]

    def value(self, point: ArrayLike) -> float:
        flat = self.program.point(point)
        with self.oracle() as oracle:
            value: float = runtime().value_oracle(oracle.context, flat.ctypes.data, None)
        return value


class _ClusterInstance:
    """As `_Instance`, where workers hold the rows. Calls take turns, and go through Python."""

    def __init__(
        self,
        workers: Workers,
        program: Program,
        request: Request,
        smoothing: float,
        threads: int | None,
    ) -> None:
        self.executable = executable_for(program, request)
        self.program, self.request = program, request
        self.smoothing, self.threads = smoothing, threads
        self.out_size = request.out_size
        self._driver = Driver(
            workers, program, request, None if threads is None else thread_count(threads)
        )

    def take_frame(self) -> NoReturn:
        raise NaccError(
            "Numba code cannot call a kernel whose rows lie with workers",
            "Call value_and_grad from Python, or load the circuit without a scheduler.",
        )

    def oracle(self) -> AbstractContextManager[Oracle]:
        sizes = (self.program.dimension, self.out_size)
        return python_oracle(self._driver.call, sizes, self.smoothing)

    def call(self, point: ArrayLike) -> tuple[float, Array]:
        return self._driver.call(self.program.point(point), self.smoothing)

    def entries(self) -> list[Any]:
        return [lambda point: self.call(point)[0], self.call]


class Kernel:
    """A circuit's value and gradient in machine code. Any number of threads may call it at once.

    A value outside a gate's domain, or one that overflows, is returned as NaN or an infinity.
    """

    value_and_grad: Callable[[ArrayLike], tuple[float, Array]]
    value: Callable[[ArrayLike], float]

    def __init__(self, instance: _Instance | _ClusterInstance) -> None:
        self._instance = instance
        self.dimension = instance.program.dimension
        self.smoothing = instance.smoothing
        self.oracle = instance.oracle
        self.value, self.value_and_grad = instance.entries()

    def __repr__(self) -> str:
        variant = f"softrelu (width {self.smoothing:g})" if self.smoothing else "relu"
        return f"<nacc {variant} kernel: {self.summary()}>"

    def __reduce__(self) -> tuple[Any, ...]:
        """Machine code belongs to one process, so a copy is compiled anew."""
        instance = self._instance
        parts = (instance.program, instance.request, self.smoothing, instance.threads)
        return _unpickled, (pickling.dumps(parts),)

    def llvm(self) -> str:
        """The LLVM IR of its routines."""
        return self._instance.executable.plan.module

    def summary(self) -> str:
        return self._instance.executable.plan.summary

    @cached_property
    def jitted(self) -> Any:
        """`value_and_grad` as a Numba function, which `@njit` code can call."""
        from nacc.backend.runtime.jitted import jitted_value_and_grad

        _JITTED_FRAMES.append(frame := self._instance.take_frame())
        address = runtime().addresses["exclusive_oracle"]
        return jitted_value_and_grad(
            address, frame.context, self.dimension, self._instance.out_size
        )


def _unpickled(parts: bytes) -> Kernel:
    return Kernel(_instance(*pickle.loads(parts)))


class ValuesKernel:
    """Computes any nodes' values, flat and one after another."""

    def __init__(self, instance: _Instance | _ClusterInstance) -> None:
        self.size = instance.out_size
        self.oracle = instance.oracle
        _, self._entry = instance.entries()

    def values(self, point: ArrayLike) -> Array:
        values: Array = self._entry(point)[1]
        return values


def compile_program(
    program: Program,
    smoothing: float = 0.0,
    threads: int | None = None,
    differentiated: int | None = None,
) -> Kernel:
    """The relu kernel, or the softrelu kernel of a positive width. Constraints are left out.

    The gradient covers the first `differentiated` variables, or all of them.
    """
    request = Request(program.output, program.variables[:differentiated], (), is_soft(smoothing))
    return Kernel(_instance(program, request, smoothing, threads))


def compile_values(
    program: Program,
    nodes: Sequence[Node] | None = None,
    smoothing: float = 0.0,
    threads: int | None = None,
) -> ValuesKernel:
    """The kernel for these nodes, or for all the program's outputs."""
    request = Request(
        _NO_VALUE, (), tuple(program.outputs if nodes is None else nodes), is_soft(smoothing)
    )
    return ValuesKernel(_instance(program, request, smoothing, threads))


@ieee_mode()
def _instance(
    program: Program, request: Request, smoothing: float, threads: int | None
) -> _Instance | _ClusterInstance:
    # A table of scalar gates takes its few numbers from the workers, and then needs them no more.
    if (workers := program.row_workers(request.roots)) and executable_for(
        program, request
    ).plan.loops:
        return _ClusterInstance(workers, program, request, smoothing, threads)
    return _Instance(program, request, smoothing, threads)


def is_soft(smoothing: float) -> bool:
    if not isinstance(smoothing, numbers.Real) or not (
        smoothing == 0 or sys.float_info.min <= smoothing < math.inf
    ):
        raise NaccError(
            f"the smoothing width must be 0 or a positive number, not {smoothing!r}",
            "Give 0 for the relu circuit, or a width such as 1e-3 for the softrelu variant.",
        )
    return bool(smoothing > 0)
