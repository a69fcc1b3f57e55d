"""The driver's side: shares work out among Dask's workers, and starts afresh when one is lost.

Calls go straight to the workers, since a round of tasks through the scheduler takes several times
as long. Dask's actors would do that too, but it cannot retire a worker that holds one.
"""

import asyncio
import contextlib
import itertools
import pickle
import threading
import uuid
import weakref
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError, wait
from importlib.metadata import version
from typing import Any, NamedTuple

from distributed import Client, Event, KilledWorker, Queue
from distributed.deploy import Cluster

from nacc.cluster.holder import free_threads, opened, run_task, serve
from nacc.errors import NaccError
from nacc.files.tables.rows import rows_in_use
from nacc.program.pickling import dumps
from nacc.streaming.workers import Share, Subject, WorkersLostError

_SECONDS_TO_CONNECT, _SECONDS_TO_WAIT_FOR_WORKERS, _SECONDS_BETWEEN_LOOKS = 10, 60, 0.1
# Work that has killed a worker this often in a row, as by using up its memory, always will.
_ATTEMPTS = 4
# Dask closes a client only at exit, so each address gets just one.
_clients: dict[Any, Client] = {}
_joint: weakref.WeakValueDictionary[Client, DaskWorkers] = weakref.WeakValueDictionary()


def workers_of(scheduler: Any, joint: bool) -> DaskWorkers:
    workers = DaskWorkers(client := _client_of(scheduler))
    return _joint.setdefault(client, workers) if joint else workers


def _client_of(scheduler: Any) -> Client:
    if getattr(scheduler, "asynchronous", False):
        raise NaccError(
            "nacc waits for its workers, and so cannot use an asynchronous client or cluster",
            "Give the scheduler's address, and call nacc in a thread, as with asyncio.to_thread.",
        )
    if isinstance(scheduler, Client):
        return scheduler
    if not isinstance(scheduler, str | Cluster):
        raise NaccError(f"a scheduler must be an address or a Dask Client, not {scheduler!r}")
    if scheduler in _clients and _clients[scheduler].status == "running":
        return _clients[scheduler]
    try:
        _clients[scheduler] = Client(scheduler, timeout=_SECONDS_TO_CONNECT, set_as_default=False)
    except (OSError, ValueError) as error:
        raise NaccError(
            f"cannot reach a Dask scheduler at {scheduler}: {error}",
            "Give the address that `dask scheduler` prints, such as tcp://127.0.0.1:8786.",
        ) from None
    return _clients[scheduler]


class _LostError(Exception):
    """A worker has gone, with all that it held."""


class _Member(NamedTuple):
    """The worker keeps what it is `sent` for as long as the future `lease` lives."""

    address: str
    lease: Any
    threads: int
    sent: set[int]


class DaskWorkers:
    """`nacc.streaming.workers.Workers` says what the methods do."""

    def __init__(self, client: Client) -> None:
        self._client = client
        self._members: list[_Member] = []
        self._tokens: weakref.WeakKeyDictionary[Subject, int] = weakref.WeakKeyDictionary()
        self._serials = itertools.count()
        self._lock = threading.RLock()
        self._is_acting = False

    def __reduce__(self) -> tuple[Any, ...]:
        return type(None), ()

    def renewed(self) -> DaskWorkers:
        return DaskWorkers(self._client)

    def slots(self) -> int:
        with self._reaching():
            return sum(self._threads().values())

    def together[Answer](self, action: Callable[[], Answer]) -> Answer:
        with self._lock:
            if self._is_acting:
                return action()
            self._is_acting = True
            try:
                for _ in range(_ATTEMPTS):
                    with contextlib.suppress(_LostError):
                        self._members = self._members or self._new_members()
                        return action()
                    self._members = []
            finally:
                self._is_acting = False
        raise _dying()

    def map_shares[Answer](
        self,
        function: Callable[..., Answer],
        subject: Subject,
        count: int,
        arguments: Callable[[Share], Sequence[object]] = lambda share: (),
    ) -> list[tuple[Share, Answer]]:
        return self.together(lambda: self._map_shares(function, subject, count, arguments))

    def _map_shares[Answer](
        self,
        function: Callable[..., Answer],
        subject: Subject,
        count: int,
        arguments: Callable[[Share], Sequence[object]],
    ) -> list[tuple[Share, Answer]]:
        members, token = self._members, self._tokens.setdefault(subject, next(self._serials))
        ends = [round(count * at / len(members)) for at in range(len(members) + 1)]
        shares = [
            (member, Share(start, stop, member.threads))
            for member, (start, stop) in zip(members, itertools.pairwise(ends), strict=True)
            if start < stop
        ]
        value = (
            dumps(subject.value) if any(token not in member.sent for member, _ in shares) else None
        )
        # Pickling a program may itself have asked the workers something, so these come after it.
        serial, living = next(self._serials), {*self._tokens.values(), *rows_in_use()}
        calls = []
        for member, share in shares:
            # A second copy would replace the first, and lose what earlier calls left in it.
            fresh = None if token in member.sent else value
            request = (serial, living, token, fresh, function, (share, *arguments(share)))
            calls.append((member, pickle.dumps(request, pickle.HIGHEST_PROTOCOL)))
        replies = self._replies(calls)
        answers = [
            (share, opened(reply)) for (_, share), reply in zip(shares, replies, strict=True)
        ]
        for member, _ in shares:
            member.sent.intersection_update(living)
            member.sent.add(token)
        return answers

    def _replies(self, calls: list[tuple[_Member, bytes]]) -> list[bytes]:
        """A call to a worker that has gone may never end, so the scheduler is asked meanwhile."""
        client = self._client

        async def call(member: _Member, message: bytes) -> Any:
            parts = {"function": serve, "args": (member.lease.key, message), "kwargs": {}}
            pickled = {key: pickle.dumps(part) for key, part in parts.items()}
            return await client.rpc(member.address).run(**pickled, wait=True)

        async def all_of_them() -> list[Any]:
            return await asyncio.gather(*itertools.starmap(call, calls))

        with self._reaching():
            pending = asyncio.run_coroutine_threadsafe(all_of_them(), client.loop.asyncio_loop)
            try:
                while wait([pending], _SECONDS_BETWEEN_LOOKS).not_done:
                    if not {member.address for member, _ in calls} <= client.nthreads().keys():
                        raise _LostError
            finally:
                pending.cancel()
        if pending.exception() or any(each["status"] != "OK" for each in pending.result()):
            raise _LostError
        return [each["result"] for each in pending.result()]

    def _new_members(self) -> list[_Member]:
        client = self._client
        with self._reaching():
            threads = self._threads()
            leases = [client.submit(int, workers=[address], pure=False) for address in threads]
            while not _are_done(leases):
                if not threads.keys() <= client.nthreads().keys():
                    raise _LostError
            if any(lease.status != "finished" for lease in leases):
                raise _LostError
            return [
                _Member(at, lease, threads[at], set())
                for at, lease in zip(threads, leases, strict=True)
            ]

    def _threads(self) -> dict[str, int]:
        """The addresses and threads of the workers that take tasks, once there is one."""
        for _ in range(_ATTEMPTS):
            self._wait_for_a_worker()
            counts = self._client.run(free_threads, on_error="return")
            if free := {at: n for at, n in sorted(counts.items()) if isinstance(n, int) and n}:
                return free
        raise _dying()

    def _wait_for_a_worker(self) -> None:
        """Also checks that all have this nacc."""
        try:
            self._client.wait_for_workers(1, _SECONDS_TO_WAIT_FOR_WORKERS)
        except TimeoutError:
            raise WorkersLostError(
                f"the scheduler has had no worker for {_SECONDS_TO_WAIT_FOR_WORKERS} s",
                "Start some with `dask worker ADDRESS`. Any that are short of memory do not count.",
            ) from None
        ours, releases = version("nacc"), self._client.run(version, "nacc", on_error="return")
        for address, release in releases.items():
            if release != ours and not isinstance(release, OSError):
                raise NaccError(
                    f"the worker {address} does not have nacc {ours}: {release}",
                    "Install the same nacc for the scheduler and every worker.",
                )

    def run_each[Answer](
        self,
        function: Callable[..., Answer],
        subject: object,
        arguments: Sequence[object],
        listener: Callable[[list[Any]], bool] = lambda news: False,
    ) -> list[Answer]:
        client, name = self._client, f"nacc-{uuid.uuid4().hex}"
        message = dumps((function, subject, arguments))
        with self._reaching():
            self._wait_for_a_worker()
            news, stop = Queue(name, client), Event(name, client)
            # As a task of its own, the message crosses the scheduler once, and can be sent again.
            held = client.submit(bytes, message, key=name)
            numbers = range(len(arguments))
            futures = [client.submit(run_task, held, at, name, key=(name, at)) for at in numbers]
            try:
                while not _are_done(futures):
                    if listener([pickle.loads(each) for each in news.get(batch=True)]):
                        stop.set()
                    # Dask would keep the tasks waiting for ever.
                    if not client.nthreads():
                        self._wait_for_a_worker()
                replies = client.gather(futures)
                stop.clear()
            except BaseException:
                # Dask cannot cancel a task that is running.
                stop.set()
                client.cancel(futures)
                raise
            finally:
                news.close()
        return [opened(reply) for reply in replies]

    @contextlib.contextmanager
    def _reaching(self) -> Iterator[None]:
        try:
            if self._client.status != "running":
                raise OSError("its client is closed")
            yield
        except KilledWorker:
            raise _dying() from None
        except (OSError, CancelledError) as error:
            raise WorkersLostError(
                f"the scheduler is out of reach: {error}", "Check that it still runs."
            ) from None


def _are_done(futures: list[Any]) -> bool:
    """Waits a moment for them."""
    with contextlib.suppress(TimeoutError):
        for future in futures:
            if not future.done():
                future.exception(_SECONDS_BETWEEN_LOOKS)
                break
    return all(future.done() for future in futures)


def _dying() -> WorkersLostError:
    return WorkersLostError(
        "workers keep dying", "Look in their logs. If they run out of memory, add workers."
    )
