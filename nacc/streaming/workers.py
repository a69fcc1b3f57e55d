"""What the passes need of a cluster, and of data that stay in a file. `nacc.cluster` has Dask's."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from nacc.errors import NaccError


class WorkersLostError(NaccError):
    """The cluster can no longer be reached, or its workers keep dying."""


class Share(NamedTuple):
    """One worker's stretch of some numbered items, and the threads that it may use."""

    start: int
    stop: int
    threads: int


class Subject:
    """A value that each worker is sent once, and keeps for as long as this object lives."""

    def __init__(self, value: object) -> None:
        self.value = value


class Line(Protocol):
    """How a task on a worker keeps in touch with the driver."""

    def report(self, news: object) -> bool:
        """Passes the news on, and says whether the task should stop."""


class Workers(Protocol):
    """Functions and their arguments are pickled. In a pickle, the workers themselves are None."""

    def map_shares[Answer](
        self,
        function: Callable[..., Answer],
        subject: Subject,
        count: int,
        arguments: Callable[[Share], Sequence[object]] = ...,
    ) -> list[tuple[Share, Answer]]:
        """Calls `function(subject.value, share, *arguments(share))` for shares of `count` items.

        The shares are in order, and a worker always gets about the same fraction of the way
        through, so that it meets the rows that it already holds.
        """

    def together[Answer](self, action: Callable[[], Answer]) -> Answer:
        """Runs calls of `new_axis` that depend on each other, and all again if a worker is lost."""

    def run_each[Answer](
        self,
        function: Callable[..., Answer],
        subject: object,
        arguments: Sequence[object],
        listener: Callable[[list[Any]], bool] = ...,
    ) -> list[Answer]:
        """Calls `function(subject, argument, line)` for each argument, wherever there is room.

        `listener` is often given the news from the lines, and returns whether to stop the tasks.
        """

    def slots(self) -> int:
        """How many tasks can run at once."""

    def renewed(self) -> Workers:
        """The same workers, for other data. What they hold for an object goes when it does."""


class Rows(Protocol):
    """An array in a file, of which each worker reads the rows that it is asked about."""

    shape: tuple[int, ...]
    workers: Workers | None

    def hold(self, start: int, stop: int) -> None:
        """Reads ahead. Rows are read once, and then kept."""

    def read(self, start: int, stop: int) -> NDArray[np.float64]: ...
