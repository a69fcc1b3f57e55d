"""What the methods need of a function, whether it is a circuit or a black box."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

from nacc.backend.runtime.oracles import Oracle
from nacc.ir.node import Array


class CheckedNorm(NamedTuple):
    """A checker's answer: the norm that it proved, or inf and the points at fault."""

    norm: float = math.inf
    refused: tuple[int, ...] = ()
    reason: str = ""


@dataclass(frozen=True)
class Objective:
    """`work` estimates the operations in one call, so that no choice depends on the clock.

    `smooth` compiles the softrelu variant, and is None where there is no kink to soften. `check`
    takes x, points and weights, and is None for a black box. `has_products` says that different
    unknowns multiply each other, as a network's layers do. `after_call` may raise what the
    function raised.
    """

    exact: Oracle
    lower: Array
    upper: Array
    delta: float
    work: float
    smooth: Callable[[], Oracle] | None = None
    check: Callable[[Array, Array, Array], CheckedNorm] | None = None
    has_products: bool = False
    after_call: Callable[[], None] | None = None
