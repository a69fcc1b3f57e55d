"""The elementwise operations. Each pass keeps its own table of rules, keyed by these gates."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np


@dataclass(frozen=True, eq=False)
class Gate:
    """An elementwise operation.

    Arithmetic and kink gates lower to the four gates of a neural arithmetic circuit. Smooth gates
    lie outside that definition, and fixed gates take constants and data only.
    """

    name: str
    arity: int
    kind: Literal["arithmetic", "kink", "smooth", "fixed"]
    evaluate: Callable[..., Any]

    def __repr__(self) -> str:
        return self.name

    def __reduce__(self) -> tuple[Any, ...]:
        return named, (self.name,)


def _sigmoid(z: Any) -> Any:
    decay = np.exp(-np.abs(z))
    return np.where(z >= 0, 1.0, decay) / (1.0 + decay)


ADD = Gate("add", 2, "arithmetic", np.add)
SUBTRACT = Gate("subtract", 2, "arithmetic", np.subtract)
MULTIPLY = Gate("multiply", 2, "arithmetic", np.multiply)
NEGATE = Gate("negate", 1, "arithmetic", np.negative)

RELU = Gate("relu", 1, "kink", lambda z: np.maximum(z, 0))
ABS = Gate("abs", 1, "kink", np.abs)
MAX = Gate("max", 2, "kink", np.maximum)
MIN = Gate("min", 2, "kink", np.minimum)

DIVIDE = Gate("divide", 2, "smooth", np.divide)
EXP = Gate("exp", 1, "smooth", np.exp)
LOG = Gate("log", 1, "smooth", np.log)
SQRT = Gate("sqrt", 1, "smooth", np.sqrt)
TANH = Gate("tanh", 1, "smooth", np.tanh)
SIGMOID = Gate("sigmoid", 1, "smooth", _sigmoid)
SIN = Gate("sin", 1, "smooth", np.sin)
COS = Gate("cos", 1, "smooth", np.cos)

POWER = Gate("power", 2, "fixed", np.power)
FLOOR_DIVIDE = Gate("//", 2, "fixed", np.floor_divide)
REMAINDER = Gate("%", 2, "fixed", np.remainder)
LESS = Gate("<", 2, "fixed", np.less)
LESS_EQUAL = Gate("<=", 2, "fixed", np.less_equal)
EQUAL = Gate("==", 2, "fixed", np.equal)
NOT_EQUAL = Gate("!=", 2, "fixed", np.not_equal)

_BY_NAME = {gate.name: gate for gate in list(globals().values()) if isinstance(gate, Gate)}
# The gates that may depend on variables, for which every pass needs a rule.
VARYING_GATES = tuple(gate for gate in _BY_NAME.values() if gate.kind != "fixed")


def named(name: str) -> Gate:
    return _BY_NAME[name]
