"""The worker's side: a state that keeps rows and kernels between calls, and tasks that do not.

Messages are nacc's own pickles, so that Dask only carries bytes, and so that an exception from
Dask always means a fault of the cluster.
"""

import asyncio
import contextlib
import contextvars
import pickle
import traceback
from collections.abc import Callable
from typing import Any

from distributed import Event, Queue, Status

from nacc.files.tables.rows import FileRows, held_rows
from nacc.floating import ieee_mode
from nacc.program.pickling import dumps

_SECONDS_BETWEEN_LOOKS = 0.1


class WorkerState:
    def __init__(self) -> None:
        self._context = contextvars.Context()
        self._rows: dict[int, FileRows] = {}
        self._context.run(held_rows.set, self._rows)
        self._subjects: dict[int, Any] = {}
        self._latest = -1

    def answer(self, message: bytes) -> bytes:
        return self._context.run(_reply, self._answer, message)

    def _answer(self, message: bytes) -> Any:
        serial, living, token, subject, function, arguments = pickle.loads(message)
        # A request that the driver gave up on may arrive late, and must not disturb a newer one.
        if serial < self._latest:
            return None
        self._latest = serial
        self._subjects = {key: kept for key, kept in self._subjects.items() if key in living}
        for key in self._rows.keys() - living:
            del self._rows[key]
        if subject is not None:
            self._subjects[token] = pickle.loads(subject)
        return function(self._subjects[token], *arguments)


_states: dict[str, WorkerState] = {}
_leases: set[asyncio.Task[None]] = set()


async def serve(lease: str, message: bytes, dask_worker: Any) -> bytes:
    """Answers in a thread. The state lives for as long as the worker has the task `lease`."""

    async def expire() -> None:
        while lease in dask_worker.state.tasks and dask_worker.status != Status.closed:
            await asyncio.sleep(_SECONDS_BETWEEN_LOOKS)
        del _states[key]

    if (key := f"{dask_worker.id} {lease}") not in _states:
        _states[key] = WorkerState()
        _leases.add(task := asyncio.create_task(expire()))
        task.add_done_callback(_leases.discard)
    executor = dask_worker.executors["actor"]
    return await asyncio.get_running_loop().run_in_executor(executor, _states[key].answer, message)


def free_threads(dask_worker: Any) -> int:
    """A worker that is short of memory pauses, and starts no task while that lasts."""
    return dask_worker.state.nthreads if dask_worker.status == Status.running else 0


class _QueueLine:
    def __init__(self, name: str) -> None:
        self._news, self._stop = Queue(name), Event(name)

    def report(self, news: object) -> bool:
        self._news.put(dumps(news))
        return bool(self._stop.is_set())

    def close(self) -> None:
        self._news.close()


def run_task(message: bytes, number: int, name: str) -> bytes:
    """`name` is that of the queue for its news, and of the event that stops it."""

    def run(message: bytes) -> Any:
        function, subject, arguments = pickle.loads(message)
        with contextlib.closing(_QueueLine(name)) as line:
            return function(subject, arguments[number], line)

    return _reply(run, message)


@ieee_mode()
def _reply(function: Callable[[bytes], Any], message: bytes) -> bytes:
    try:
        return dumps((function(message), None))
    except Exception as error:
        error.add_note(f"On a worker:\n{''.join(traceback.format_tb(error.__traceback__))}")
        return dumps((None, error))


def opened(reply: bytes) -> Any:
    """A worker's answer. Raises what the worker raised."""
    answer, error = pickle.loads(reply)
    if error:
        raise error
    return answer
