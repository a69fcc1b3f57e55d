"""What the bound analysis reports. Attributes are the JSON keys."""

import math
from dataclasses import dataclass, fields, is_dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from nacc.ir.node import Array, Shape

if TYPE_CHECKING:
    from nacc.bounds.smoothing import SmoothingPlan


@dataclass(frozen=True)
class Recursive:
    """The recursive rules' constants: two of the relu circuit, two of its softrelu variant."""

    bound: float
    lipschitz: float
    smoothness: float
    distance: float

    def __getitem__(self, key: str) -> float:
        return float(vars(self)[key])


class Relus(NamedTuple):
    """How many relus are proven on or off over the whole box, and how many may switch."""

    on: int = 0
    off: int = 0
    unstable: int = 0


@dataclass(frozen=True)
class NamedBounds:
    """Bounds that hold for every element of a named value.

    `lipschitz` is that of the steepest element, and `relus` counts those that the value reads.
    """

    name: str
    line: int | None
    shape: Shape
    range: tuple[float, float]
    range_attained: tuple[float, float] | None
    lipschitz: float
    lipschitz_attained: float | None
    smoothness: float
    distance: float
    recursive: Recursive
    relus: Relus


@dataclass(frozen=True)
class Growth:
    """A source line or a layer, and the factor by which it multiplies the Lipschitz bound."""

    line: int | None
    text: str
    factor: float
    lipschitz: float


@dataclass(frozen=True)
class Step:
    """The largest bounds on one computed array."""

    label: str
    line: int | None
    bound: float
    lipschitz: float
    recursive_bound: float
    recursive_lipschitz: float


@dataclass(frozen=True)
class Effort:
    """The work done, and why it ended: "closed" (no gap is left), "work", "time" or "size".

    `shortened` says that substitution over the whole box stopped short of the inputs.
    """

    operations: int
    boxes: int
    stopped: str
    shortened: bool = False


@dataclass(frozen=True)
class BoundReport:
    """Proven bounds over the box or its feasible points, each beside an attained value.

    A bound may be infinite, and an attained value is None where none was found. `points` says
    where each is attained, under the keys "lowest", "highest", "lipschitz", "lipschitz_euclidean",
    "smoothness" and "distance". `lipschitz` is for `norm`, "2" or "inf". `smoothness` and
    `distance` are those of the softrelu variant of width `smoothing`. `growth` is sorted by factor,
    and `steps` follows the order of evaluation. The subject is the output, or the array named `of`,
    and `ranges` has two ends for each of its elements, in C order.
    """

    of: str | None
    constrained: bool
    recursive: Recursive
    range: tuple[float, float]
    ranges: Array
    range_attained: tuple[float, float] | None
    norm: str
    lipschitz: float
    lipschitz_attained: float | None
    lipschitz_euclidean: float
    lipschitz_euclidean_attained: float | None
    smoothing: float
    smoothness: float
    smoothness_attained: float | None
    distance: float
    distance_attained: float | None
    points: dict[str, Array]
    box_assumed: bool
    radius: float
    relus: Relus
    names: tuple[NamedBounds, ...]
    growth: tuple[Growth, ...]
    steps: tuple[Step, ...]
    plan: SmoothingPlan | None
    effort: Effort
    notes: tuple[str, ...]

    def as_dict(self) -> dict[str, Any]:
        """The report as strict JSON holds it: a number that is not finite is None."""
        return {field.name: _plain(getattr(self, field.name)) for field in fields(self)}


@dataclass(frozen=True)
class Proof:
    """Whether the output is above 0 at every feasible point: "proven", "refuted" or "unknown".

    `lower_bound` holds at all of those points. A refutation has the counterexample `x`, where the
    output is at most `fun`. `nodes` counts the subproblems that were bounded, and `stopped` says
    what left the question open: "time", "work", "precision" or "size".
    """

    status: str
    lower_bound: float
    x: Array | None
    fun: float | None
    seconds: float
    nodes: int
    stopped: str | None

    def as_dict(self) -> dict[str, Any]:
        """The proof as strict JSON holds it: a number that is not finite is None."""
        return dict(_plain(self))


def _plain(value: Any) -> Any:
    if is_dataclass(value):
        value = {field.name: getattr(value, field.name) for field in fields(value)}
    elif isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    elif hasattr(value, "_asdict"):
        value = value._asdict()
    if isinstance(value, dict):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value
