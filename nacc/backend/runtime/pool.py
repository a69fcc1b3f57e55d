"""Emits the thread pool: native workers that spin for a moment after a job, and then sleep.

A caller offers slots at its job and sets to work itself. It waits only for workers that took a
slot, so a pool that is in use, asleep or lost in a fork costs time and nothing else.
"""

import sys
from enum import IntEnum

from nacc.backend.llvm.builder import POINTER, WORD, Function, Register, Value
from nacc.backend.llvm.float_mode import IS_X86, ieee_mode
from nacc.backend.threads import MOST_THREADS

SPINS_BEFORE_SLEEP = 10_000


class Pool(IntEnum):
    """The pool's words. Those that threads contend for have a cache line each."""

    OWNED = 0
    WORKERS = 1
    SLOTS = 8
    JOB = 9
    FINISHED = 16
    FIRST_WORKER = 24


class Worker(IntEnum):
    POOL = 0
    LOCK = 1
    ASLEEP = 2


POOL_WORDS = Pool.FIRST_WORKER + len(Worker) * MOST_THREADS


def _pause(function: Function) -> None:
    if IS_X86:
        function.call("void", "llvm.x86.sse2.pause")


def yield_processor(function: Function) -> None:
    function.call("i32", "SwitchToThread" if sys.platform == "win32" else "sched_yield")


def emit_worker() -> Function:
    """`void *worker(int64 *record)`, which calls `work(job, slot)` for as long as it lives."""
    function = Function("worker", POINTER, [POINTER])
    (record,) = function.parameters
    pool = record.at(Worker.POOL).load(POINTER)
    idle = Register(function.word(0))
    # On Windows a thread does not inherit the floating-point mode.
    with ieee_mode(function), function.repeat(lambda: function.constant("i1", 1)):
        slot = pool.at(Pool.SLOTS).load_atomic()
        idle.set(idle.get() + 1)
        with (
            function.when(slot > 0),
            function.when(pool.at(Pool.SLOTS).replace_atomic(slot, slot - 1)),
        ):
            function.call("void", "work", pool.at(Pool.JOB).load(POINTER), slot)
            pool.at(Pool.FINISHED).atomic("add", 1)
            idle.set(function.word(0))
        _pause(function)
        with function.when(idle.get() > SPINS_BEFORE_SLEEP):
            record.at(Worker.ASLEEP).atomic("xchg", 1)
            _acquire(record.at(Worker.LOCK).load(POINTER))
            idle.set(function.word(0))
    return function


def _acquire(lock: Value) -> None:
    function = lock.function
    function.call("i32", "PyThread_acquire_lock", lock, function.constant("i32", 1))


def emit_share() -> Function:
    """`void share(int64 *pool, void *job, int64 helpers)`, which returns when the job is done."""
    function = Function("share", "void", [POINTER, POINTER, WORD])
    pool, job, helpers = function.parameters
    owned = Register(function.constant("i1", 0))
    with function.when(helpers > 0):
        owned.set(pool.at(Pool.OWNED).replace_atomic(0, 1))
    with function.when(owned.get()):
        pool.at(Pool.JOB).store(job)
        pool.at(Pool.FINISHED).store(0)
        pool.at(Pool.SLOTS).atomic("xchg", helpers)
        with function.count(0, helpers) as number:
            _rouse(pool, number)
    function.call("void", "work", job, function.word(0))
    with function.when(owned.get()):
        joined = helpers - pool.at(Pool.SLOTS).atomic("xchg", 0)
        spins = Register(function.word(0))
        with function.repeat(lambda: pool.at(Pool.FINISHED).load_atomic() < joined):
            _pause(function)
            spins.set(spins.get() + 1)
            with function.when(spins.get() > SPINS_BEFORE_SLEEP // 10):
                yield_processor(function)
        pool.at(Pool.OWNED).atomic("xchg", 0)
    return function


def _start_worker(record: Value) -> None:
    function = record.function
    null, worker = function.symbol("null"), function.symbol("worker")
    if sys.platform == "win32":
        flags = function.constant("i32", 0)
        function.call(POINTER, "CreateThread", null, function.word(0), worker, record, flags, null)
    else:
        function.call("i32", "pthread_create", function.allocate(POINTER), null, worker, record)


def _rouse(pool: Value, number: Value) -> None:
    """Starts that worker if it is new, and wakes it if it sleeps."""
    function = pool.function
    record = pool.at(number * len(Worker) + int(Pool.FIRST_WORKER))
    with function.when(number >= pool.at(Pool.WORKERS).load()):
        lock = function.call(POINTER, "PyThread_allocate_lock")
        _acquire(lock)
        record.at(Worker.POOL).store(pool)
        record.at(Worker.LOCK).store(lock)
        _start_worker(record)
        pool.at(Pool.WORKERS).store(number + 1)
    with function.when(record.at(Worker.ASLEEP).atomic("xchg", 0) > 0):
        function.call("void", "PyThread_release_lock", record.at(Worker.LOCK).load(POINTER))
