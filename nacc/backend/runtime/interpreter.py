"""Emits the code that all kernels share: it walks a table of steps and spreads stages on threads.

A step is the words [routine, length, arguments...], and a list of steps ends with a zero. A stage's
arguments end with the steps that it runs for each block.
"""

import math
import operator

from nacc.backend.llvm import builder
from nacc.backend.llvm.arithmetic import maximum
from nacc.backend.llvm.builder import DOUBLE, POINTER, WORD, Function, Register, Value
from nacc.backend.llvm.float_mode import ieee_mode
from nacc.backend.llvm.routine import new_routine
from nacc.backend.loops.layout import LINE, Partials
from nacc.backend.loops.statements import VALUE_SLOT, Base
from nacc.backend.runtime.frame import Field
from nacc.backend.runtime.pool import emit_share, emit_worker, yield_processor
from nacc.backend.runtime.python_entry import ENTRIES, emit_python_entry

# The blocks, the fields of layout.Partials, and the first chunk and the end of those to compute.
STAGE_ARGUMENTS = 7
_LINE = builder.vector(LINE)


def runtime_functions() -> list[Function]:
    routines = [_clear(), _copy(), _stage(), _combine()]
    threading = [_work(), emit_share(), emit_worker()]
    oracles = [_oracle("oracle", Field.STEPS), _oracle("value_oracle", Field.VALUE_STEPS)]
    entries = [emit_python_entry(name) for name in ENTRIES]
    return [*routines, *threading, *oracles, _exclusive_oracle(), *entries]


def _words(pointer: Value, count: int) -> list[Value]:
    return [pointer.at(number).load() for number in range(count)]


def _run_steps(first: Value, bases: Value, block: Value) -> None:
    function, step = first.function, Register(first)
    with function.repeat(lambda: step.get().load().compare("ne", 0)):
        here = step.get()
        function.call("void", here.load(POINTER), here.at(2), bases, block)
        step.set(here.at(here.at(1).load()))


def _fill(start: Value, count: Value, number: float) -> None:
    with start.function.count(0, count, LINE) as offset:
        start.at(offset).store(start.function.constant(_LINE, number))


def _clear() -> Function:
    function = new_routine("clear")
    arguments, bases, _ = function.parameters
    base, offset, count = _words(arguments, 3)
    _fill(bases.at(base).load(POINTER).at(offset), count, 0.0)
    return function


def _copy() -> Function:
    function = new_routine("copy")
    arguments, bases, _ = function.parameters
    words = _words(arguments, 5)
    source, target = (bases.at(words[at]).load(POINTER).at(words[at + 1]) for at in (0, 2))
    function.call(POINTER, "memmove", target, source, words[4] * 8)
    return function


def _stage() -> Function:
    """Has the chunks computed, on as many threads as will help."""
    function = new_routine("stage")
    arguments, bases, _ = function.parameters
    *_, first, stop = _words(arguments, STAGE_ARGUMENTS)
    job = function.allocate(WORD, 5)
    for number, word in enumerate([arguments, bases, *[function.word(0)] * 3]):
        job.at(number).store(word)
    helpers = bases.at(Field.THREADS).load().intrinsic("smin", stop - first) - 1
    function.call("void", "share", bases.at(Field.POOL).load(POINTER), job, helpers)
    return function


def _combine() -> Function:
    """Combines the partial results of a stage's chunks in one fixed tree."""
    function = new_routine("combine")
    arguments, bases, _ = function.parameters
    chunks, offset, sums, maxima = _words(arguments, len(Partials._fields))
    partials, size = bases.at(Base.SHARED).load(POINTER).at(offset), sums + maxima
    span = Register(function.word(1))
    with function.repeat(lambda: span.get() < chunks):
        with function.count(0, chunks, span.get() * 2) as chunk:
            left = partials.at(chunk * size)
            right = left.at(span.get() * size)
            for first, stop, merge in ((0, sums, operator.add), (sums, size, maximum)):
                with function.count(first, stop, LINE) as at:
                    left.at(at).store(merge(left.at(at).load(_LINE), right.at(at).load(_LINE)))
        span.set(span.get() * 2)
    return function


def _work() -> Function:
    """Takes chunks until none is left. A job is a stage's arguments, its bases and three counts."""
    function = Function("work", "void", [POINTER, WORD])
    job, slot = function.parameters
    arguments, common = job.load(POINTER), job.at(1).load(POINTER)
    blocks, chunks, offset, sums, maxima, first, stop = _words(arguments, STAGE_ARGUMENTS)
    bases = function.allocate(POINTER, len(Base))
    for base in Base:
        bases.at(base).store(common.at(base).load(POINTER))
    scratch = common.at(Base.SCRATCH).load(POINTER)
    bases.at(Base.SCRATCH).store(scratch.at(slot * common.at(Field.SCRATCH_SIZE).load()))
    # Slots take chunks from opposite ends, so that each tends to find its rows in its own cache.
    end = slot & 1
    with function.repeat(lambda: job.at(2).atomic("add", 1) < stop - first):
        taken = job.at(end + 3).atomic("add", 1)
        chunk = (first + taken).where(end.equals(0), stop - 1 - taken)
        partial = common.at(Base.SHARED).load(POINTER).at(chunk * (sums + maxima))
        bases.at(Base.PARTIAL).store(partial)
        _fill(partial.at(offset), sums, 0.0)
        _fill(partial.at(offset + sums), maxima, -math.inf)
        with function.count(chunk * blocks // chunks, (chunk + 1) * blocks // chunks) as block:
            _run_steps(arguments.at(STAGE_ARGUMENTS), bases, block)
    return function


def _oracle(name: str, steps: Field) -> Function:
    """`double oracle(frame, double *point, double *out)`."""
    function = Function(name, DOUBLE, [POINTER] * 3)
    frame, point, out = function.parameters
    frame.at(Base.POINT).store(point)
    frame.at(Base.OUT).store(out)
    with ieee_mode(function):
        _run_steps(frame.at(steps).load(POINTER), frame, function.word(0))
    function.leave(frame.at(Base.SHARED).load(POINTER).at(VALUE_SLOT).load(DOUBLE))
    return function


def _exclusive_oracle() -> Function:
    """The oracle, for a frame that several threads may try to use at once."""
    function = Function("exclusive_oracle", DOUBLE, [POINTER] * 3)
    busy = function.parameters[0].at(Field.BUSY)
    with function.repeat(lambda: busy.atomic("xchg", 1) > 0):
        yield_processor(function)
    value = function.call(DOUBLE, "oracle", *function.parameters)
    busy.atomic("xchg", 0)
    function.leave(value)
    return function
