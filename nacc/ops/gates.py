"""The elementwise operations. docs/architecture.md says how to add one."""

import importlib
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from nacc.ops.dispatch import Rules

# Takes a builder of nodes, an adjoint, the gate's value and its operands, and gives the adjoint
# times each partial derivative. It is linear in the adjoint, and so serves forward mode too.
Derivative = Callable[..., Sequence[Any]]


@dataclass(frozen=True, eq=False)
class Gate:
    """An elementwise operation on any number of operands.

    Arithmetic and kink gates lower to the four gates of a neural arithmetic circuit. Smooth gates
    lie outside that definition, fixed gates take constants and data only, and internal ones are
    made by the compiler.
    """

    name: str
    arity: int
    kind: Literal["arithmetic", "kink", "smooth", "fixed", "internal"]
    evaluate: Callable[..., Any] | None = None  # On NumPy's arrays.
    derivative: Derivative | None = None
    # Its names as a function, in the language, in Python and among NumPy's and SciPy's ufuncs.
    functions: tuple[str, ...] = ()
    symbol: str = ""  # As an operator.
    onnx: str = ""
    cost: int = 1  # In additions.
    # On Arb's balls, which round constants correctly. NumPy's last bit depends on the processor.
    exact: Callable[..., Any] | None = None
    # From ranges of the operands, to where it is defined and continuous throughout them.
    domain: Callable[..., Any] | None = None
    overflows: bool = False  # Whether moderate operands can give an infinite value.
    # The sizes of g, g' and g'' at 0, and bounds on them and on the third derivative everywhere.
    at_zero: tuple[float, ...] = ()
    bounds: tuple[float, ...] = ()

    def __repr__(self) -> str:
        return self.name

    def __reduce__(self) -> tuple[Any, ...]:
        return named, (self.name,)

    @property
    def keeps_zero(self) -> bool:
        """Whether it is 0 where all its operands are."""
        return self.kind in ("arithmetic", "kink") or self.at_zero[:1] == (0,)


GATES: Rules[Gate] = Rules()


def named(name: str) -> Gate:
    return GATES[name]


def _gate(name: str, *fields: Any, **facts: Any) -> Gate:
    GATES[name] = Gate(name, *fields, **facts)
    return GATES[name]


def _smooth(name: str, arity: int, *fields: Any, also: Sequence[str] = (), **facts: Any) -> Gate:
    return _gate(
        name, arity, "smooth", *fields, **{"functions": (name, *also), "cost": 40, **facts}
    )


def _slope(slope: Callable[..., Any]) -> Derivative:
    """The derivative of a gate that varies in its first operand alone."""
    return lambda make, adjoint, *values: [make.times(adjoint, slope(make, *values))]


def _flat(*_: Any) -> list[Any]:
    return []


def _choice(step: Gate, *, larger: bool) -> Derivative:
    """The adjoint goes to the operand that wins, and is shared where the two are close."""

    def derivative(make: Any, adjoint: Any, value: Any, *operands: Any) -> list[Any]:
        lead = make.apply(SUBTRACT, *(operands[:2] if larger else operands[1::-1]))
        share = make.times(adjoint, make.apply(step, lead, *operands[3:]))
        return [share, make.apply(SUBTRACT, adjoint, share)]

    return derivative


def _quotient(make: Any, adjoint: Any, value: Any, top: Any, bottom: Any) -> list[Any]:
    share = make.apply(value.gate, adjoint, bottom)
    return [share, make.apply(NEGATE, make.times(share, value))]


def _angle(make: Any, adjoint: Any, value: Any, y: Any, x: Any) -> list[Any]:
    """Both are scaled by the larger, so that their squares can neither overflow nor vanish."""
    size = make.apply(HOLD, make.apply(MAX, make.apply(ABS, y), make.apply(ABS, x)))
    y, x = make.apply(DIVIDE, y, size), make.apply(DIVIDE, x, size)
    squares = make.apply(ADD, make.times(y, y), make.times(x, x))
    share = make.apply(DIVIDE, adjoint, make.times(squares, size))
    return [make.times(share, x), make.apply(NEGATE, make.times(share, y))]


def _ramp(scale: float) -> Derivative:
    """That of a slope which rises in a straight line between two levels."""

    def slope(make: Any, value: Any, z: Any, curvature: Any) -> Any:
        reach = make.apply(ABS, make.times(z, curvature))
        return make.times(
            make.apply(STEP, make.apply(SUBTRACT, 0.5, reach)), make.times(curvature, scale)
        )

    return _slope(slope)


def _sigmoid(z: Any) -> Any:
    decay = np.exp(-np.abs(z))
    return np.where(z >= 0, 1.0, decay) / (1.0 + decay)


def _special(name: str, *leading: int) -> Callable[[Any], Any]:
    """SciPy's function, which is slow to import."""
    return lambda z: getattr(importlib.import_module("scipy.special"), name)(*leading, z)


def _power_shares(make: Any, adjoint: Any, value: Any, z: Any, p: Any) -> list[Any]:
    """At a base of 0, an infinite slope counts as 0, as that of a norm does."""
    is_zero = make.apply(EQUAL, z, 0.0)
    is_line = make.times(is_zero, make.apply(EQUAL, p, 1.0))
    by_base = make.apply(ADD, make.times(p, make.apply(RATIO, value, z)), is_line)
    by_exponent = make.times(value, make.apply(LOG, make.apply(ADD, z, is_zero)))
    return [make.times(adjoint, by_base), make.times(adjoint, by_exponent)]


def exact_log_ndtr(z: Any) -> Any:
    tail = (abs(z) / type(z)(2).sqrt()).erfc() / 2
    return (-tail).log1p() if z > 0 else tail.log()


def _ratio(top: Any, bottom: Any) -> Any:
    return np.where(bottom == 0, 0.0, top / np.where(bottom == 0, 1.0, bottom))


ADD = _gate("add", 2, "arithmetic", np.add, lambda make, a, *_: [a, a], ("add",), "+", "Add")
SUBTRACT = _gate(
    "subtract",
    2,
    "arithmetic",
    np.subtract,
    lambda make, a, *_: [a, make.apply(NEGATE, a)],
    ("subtract",),
    "-",
    "Sub",
)
MULTIPLY = _gate(
    "multiply",
    2,
    "arithmetic",
    np.multiply,
    lambda make, a, _, left, right: [make.times(a, right), make.times(a, left)],
    ("multiply",),
    "*",
    "Mul",
)
NEGATE: Gate = _gate(
    "negate",
    1,
    "arithmetic",
    np.negative,
    lambda make, a, *_: [make.apply(NEGATE, a)],
    ("negative",),
    onnx="Neg",
)

# The slopes of relu and abs, and of their soft forms given the curvature 1 / 2a.
STEP, SIGN = (_gate(name, 1, "internal", None, _flat) for name in ("step", "sign"))
SOFT_STEP = _gate("soft_step", 2, "internal", None, _ramp(1.0), cost=3)
SOFT_SIGN = _gate("soft_sign", 2, "internal", None, _ramp(2.0), cost=3)

RELU = _gate(
    "relu",
    1,
    "kink",
    lambda z: np.maximum(z, 0),
    _slope(lambda make, _, z: make.apply(STEP, z)),
    ("relu",),
    onnx="Relu",
)
ABS = _gate(
    "abs",
    1,
    "kink",
    np.abs,
    _slope(lambda make, _, z: make.apply(SIGN, z)),
    ("abs", "absolute", "fabs"),
    onnx="Abs",
)
MAX = _gate("max", 2, "kink", np.maximum, _choice(STEP, larger=True))
MIN = _gate("min", 2, "kink", np.minimum, _choice(STEP, larger=False))
# The softrelu variant of each kink. Its last two operands are the width a and the curvature.
SOFT = Rules(
    {
        kink: _gate(f"soft_{kink}", kink.arity + 2, "internal", None, derivative, cost=3)
        for kink, derivative in {
            RELU: _slope(lambda make, _, z, a, curvature: make.apply(SOFT_STEP, z, curvature)),
            ABS: _slope(lambda make, _, z, a, curvature: make.apply(SOFT_SIGN, z, curvature)),
            MAX: _choice(SOFT_STEP, larger=True),
            MIN: _choice(SOFT_STEP, larger=False),
        }.items()
    }
)

DIVIDE = _smooth(
    "divide",
    2,
    np.divide,
    _quotient,
    functions=(),
    symbol="/",
    cost=8,
    domain=lambda _, z: (z.lower > 0) | (z.upper < 0),
)
EXP = _smooth(
    "exp",
    1,
    np.exp,
    _slope(lambda make, value, z: value),
    onnx="Exp",
    exact=lambda z: z.exp(),
    overflows=True,
)
LOG = _smooth(
    "log",
    1,
    np.log,
    lambda make, a, _, z: [make.apply(DIVIDE, a, z)],
    onnx="Log",
    exact=lambda z: z.log(),
    domain=lambda z: z.lower > 0,
)
LOG1P = _smooth(
    "log1p",
    1,
    np.log1p,
    lambda make, a, _, z: [make.apply(DIVIDE, a, make.apply(ADD, 1.0, z))],
    exact=lambda z: z.log1p(),
    domain=lambda z: z.lower > -1,
    at_zero=(0, 1, 1),
)
SQRT = _smooth(
    "sqrt",
    1,
    np.sqrt,
    lambda make, a, value, z: [make.apply(DIVIDE, make.times(a, 0.5), value)],
    onnx="Sqrt",
    cost=8,
    domain=lambda z: z.lower >= 0,
    at_zero=(0, math.inf, math.inf),
)
TANH = _smooth(
    "tanh",
    1,
    np.tanh,
    _slope(lambda make, value, z: make.apply(SUBTRACT, 1.0, make.times(value, value))),
    onnx="Tanh",
    exact=lambda z: z.tanh(),
    at_zero=(0, 1, 0),
    bounds=(1, 1, 0.77, 2),
)
SIGMOID = _smooth(
    "sigmoid",
    1,
    _sigmoid,
    _slope(lambda make, value, z: make.times(value, make.apply(SUBTRACT, 1.0, value))),
    also=["expit"],
    onnx="Sigmoid",
    exact=lambda z: 1 / (1 + (-z).exp()),
    at_zero=(0.5, 0.25, 0),
    bounds=(1, 0.25, 0.0963, 0.125),
)
SIN = _smooth(
    "sin",
    1,
    np.sin,
    _slope(lambda make, _, z: make.apply(COS, z)),
    onnx="Sin",
    exact=lambda z: z.sin(),
    at_zero=(0, 1, 0),
    bounds=(1, 1, 1, 1),
)
COS: Gate = _smooth(
    "cos",
    1,
    np.cos,
    _slope(lambda make, _, z: make.times(make.apply(SIN, z), -1.0)),
    onnx="Cos",
    exact=lambda z: z.cos(),
    at_zero=(1, 0, 1),
    bounds=(1, 1, 1, 1),
)
ERF = _smooth(
    "erf",
    1,
    _special("erf"),
    _slope(
        lambda make, _, z: make.times(
            make.apply(EXP, make.apply(NEGATE, make.times(z, z))), 2 / math.sqrt(math.pi)
        )
    ),
    onnx="Erf",
    exact=lambda z: z.erf(),
    at_zero=(0, 1.1284, 0),
    bounds=(1, 1.1284, 0.9679, 2.2568),
)
# It jumps across the negative x axis, which is therefore outside its domain.
ATAN2 = _smooth(
    "atan2",
    2,
    np.arctan2,
    _angle,
    also=["arctan2"],
    exact=lambda y, x: y.atan2(y, x),
    domain=lambda y, x: (y.lower > 0) | (y.upper < 0) | (x.lower > 0),
)
POWER = _smooth(
    "power",
    2,
    np.power,
    _power_shares,
    functions=(),
    symbol="**",
    cost=80,
    exact=lambda z, p: z**p,
    domain=lambda z, p: (z.lower > 0) | ((z.lower >= 0) & (p.lower > 0)),
    overflows=True,
)
EXPM1 = _smooth(
    "expm1",
    1,
    np.expm1,
    _slope(lambda make, _, z: make.apply(EXP, z)),
    exact=lambda z: z.expm1(),
    overflows=True,
    at_zero=(0, 1, 1),
)
ASINH = _smooth(
    "asinh",
    1,
    np.arcsinh,
    lambda make, a, _, z: [
        make.apply(DIVIDE, a, make.apply(SQRT, make.apply(ADD, 1.0, make.times(z, z))))
    ],
    also=["arcsinh"],
    onnx="Asinh",
    exact=lambda z: z.asinh(),
    at_zero=(0, 1, 0),
)
TRIGAMMA = _gate("trigamma", 1, "internal", _special("polygamma", 1), cost=80)
DIGAMMA = _gate(
    "digamma",
    1,
    "internal",
    _special("digamma"),
    _slope(lambda make, _, z: make.apply(TRIGAMMA, z)),
    cost=80,
)
GAMMALN = _smooth(
    "gammaln",
    1,
    _special("gammaln"),
    _slope(lambda make, _, z: make.apply(DIGAMMA, z)),
    also=["lgamma", "loggamma"],
    cost=80,
    exact=lambda z: z.lgamma() if z > 0 else abs(z.gamma()).log(),
    domain=lambda z: z.lower > 0,
)
# The normal density over the normal distribution, which is the slope of the latter's logarithm.
HAZARD = _gate(
    "hazard",
    1,
    "internal",
    lambda z: math.sqrt(2 / math.pi) / _special("erfcx")(-math.sqrt(0.5) * z),
    _slope(lambda make, value, z: make.times(make.apply(NEGATE, value), make.apply(ADD, z, value))),
    cost=80,
)
# The normal distribution, which users' circuits write as the exponential of its logarithm.
NDTR = _gate(
    "ndtr",
    1,
    "internal",
    _special("ndtr"),
    _slope(
        lambda make, _, z: make.times(
            make.apply(EXP, make.times(make.times(z, z), -0.5)), 1 / math.sqrt(math.tau)
        )
    ),
    cost=80,
)
LOG_NDTR = _smooth(
    "log_ndtr",
    1,
    _special("log_ndtr"),
    _slope(lambda make, _, z: make.apply(HAZARD, z)),
    cost=80,
    exact=exact_log_ndtr,
)

# A square root whose slope at 0 is 0, and a quotient that is 0 where the divisor is.
ROOT = _gate(
    "root",
    1,
    "internal",
    None,
    lambda make, a, value, z: [make.apply(RATIO, make.times(a, 0.5), value)],
    cost=8,
)
RATIO: Gate = _gate("ratio", 2, "internal", _ratio, _quotient, cost=8)
HOLD = _gate("hold", 1, "internal", None, _flat)  # The identity, with no derivative.

FLOOR_DIVIDE = _gate(
    "//", 2, "fixed", np.floor_divide, None, ("floor_divide",), "//", overflows=True
)
REMAINDER = _gate("%", 2, "fixed", np.remainder, None, ("remainder",), "%", overflows=True)
LESS = _gate("<", 2, "fixed", np.less, symbol="<")
LESS_EQUAL = _gate("<=", 2, "fixed", np.less_equal, symbol="<=")
EQUAL = _gate("==", 2, "fixed", np.equal, _flat, symbol="==")
NOT_EQUAL = _gate("!=", 2, "fixed", np.not_equal, symbol="!=")
COMPARISONS = (LESS, LESS_EQUAL, EQUAL, NOT_EQUAL)

# The gates that a user may apply to variables, for which every pass needs a rule.
VARYING_GATES = tuple(gate for gate in GATES.values() if gate.kind not in ("fixed", "internal"))
SMOOTH_GATES = tuple(gate for gate in VARYING_GATES if gate.kind == "smooth")
