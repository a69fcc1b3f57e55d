"""What every method is asked, what it reports while it runs, and what it returns."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

import numpy as np

from nacc.claims import Evidence, gap_between
from nacc.errors import Place
from nacc.files.results import Record
from nacc.ir.node import Array

Status = Literal[
    "certified", "finished", "budget", "stalled", "unbounded", "infeasible", "interrupted"
]


@dataclass(frozen=True)
class Options:
    """`stochastic` holds the options that only `pisgd` reads.

    `asks_stationarity` says that the user gave delta or epsilon. `warm` is a result to go on from.
    """

    delta: float | None = None
    epsilon: float = 1e-4
    method: str = "auto"
    start: Array | None = None
    max_calls: int | None = None
    time_limit: float | None = None
    starts: int = 1
    feasibility: float = 1e-6
    threads: int | None = None
    stochastic: Mapping[str, Any] = field(default_factory=dict)
    gap: float | None = None
    asks_stationarity: bool = False
    warm: Record | None = None


class Progress(NamedTuple):
    """The best point so far. `gradient_norm` is the solver's own estimate, not a proof."""

    x: Array
    fun: float
    gradient_norm: float
    nfev: int
    nit: int
    seconds: float


@dataclass
class Monitor:
    """The caller's hold on a running solve.

    `callback` runs after each iteration, and ends the solve by returning True. `progress` runs a
    few times a second. Setting `interrupt[0]`, as a signal handler may, ends the solve promptly.
    """

    callback: Callable[[Progress], bool | None] | None = None
    progress: Callable[[Progress], None] | None = None
    interrupt: np.ndarray[Any, np.dtype[np.int64]] = field(
        default_factory=lambda: np.zeros(1, np.int64)
    )


@dataclass(frozen=True)
class Solution:
    """`gradient_norm` is the smallest that was proven, or else inf.

    The certificate is `points` and `weights`, or `evidence`, or both. `nonconvex` is the place that
    stood in the way of a `lower_bound`, and `search_work` what branch and bound spent on one.
    `history` has a row of (calls, seconds, value) for some of the iterations. With constraints,
    `fun` is the objective alone, and `penalty_weights` belong to the certificate.
    """

    x: Array
    fun: float
    status: Status
    message: str
    delta: float
    epsilon: float
    gradient_norm: float
    points: Array
    weights: Array
    nfev: int
    nit: int
    seconds: float
    history: Array
    checking_seconds: float = 0.0
    violation: float = 0.0
    penalty_weights: Array | None = None
    details: Mapping[str, Any] = field(default_factory=dict)
    lower_bound: float | None = None
    local_bound: float | None = None
    local_radius: float | None = None
    multipliers: list[Array] | None = None
    evidence: Evidence | None = None
    nonconvex: Place | None = None
    search_work: int = 0

    @property
    def gap(self) -> float | None:
        return gap_between(self.fun, self.lower_bound)
