"""Plans the softrelu width at which stationarity carries over to a strict relu circuit.

docs/mathematics.md has the recursion and the reason that it holds.
"""

import math
import numbers
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

import numpy as np

from nacc.bounds.recursive.constants import (
    BOUND,
    DISTANCE,
    LIPSCHITZ,
    RecursiveRules,
    extent,
    recursive_constants,
)
from nacc.bounds.recursive.step import Constants
from nacc.bounds.recursive.sweep import propagate
from nacc.errors import NaccError
from nacc.floating import ieee_mode
from nacc.ir.node import Array, Node, Variable
from nacc.ops.gates import Gate
from nacc.program.program import Program
from nacc.rigorous import magnitudes
from nacc.rigorous.magnitudes import Magnitude, add, multiply
from nacc.rules import RuleReport, check_rules
from nacc.rules.lowering import with_penalties

VALUE_ERROR, GRADIENT_ERROR = 4, 5

# The width is the largest allowed, to within this factor.
_CLOSE = 1.001
# A bend that spans fewer floats than this is a kink to the solver.
_FLOATS_IN_A_BEND = 16


@dataclass(frozen=True)
class SmoothingPlan:
    """`width` is None where there is no promise, and `note` says why, or what the promise is.

    At that width, `displacement`, `gradient_error` and `distance` are the proven D, q and E.
    `resolved` says that float64 can tell the bend from a kink. `worst_case_calls` is the most that
    the plain method needs to make the softrelu variant (delta, epsilon)-stationary.
    """

    width: float | None
    resolved: bool
    note: str
    worst_case_calls: float = math.inf
    displacement: float = math.inf
    gradient_error: float = math.inf
    distance: float = math.inf


class SmoothingErrors(NamedTuple):
    """D, q and E at one width, and the largest absolute value that reaches a relu."""

    displacement: float
    gradient_error: float
    distance: float
    relu_bound: float


@ieee_mode()
def smoothing_plan(
    program: Program,
    lower: Array,
    upper: Array,
    delta: float,
    epsilon: float,
    gamma: float | None = None,
) -> SmoothingPlan:
    """The largest width with D <= delta, q <= epsilon and E <= gamma over the box.

    A (delta, epsilon)-stationary point of that variant is (2 delta, 2 epsilon)-stationary for the
    relu circuit, so a solver passes half of its tolerances.
    """
    targets = {"delta": delta, "epsilon": epsilon, "gamma": math.inf if gamma is None else gamma}
    for name, target in targets.items():
        is_positive = isinstance(target, numbers.Real) and float(target) > 0
        if not is_positive or (name != "gamma" and target == math.inf):
            raise NaccError(f"{name} must be a positive, finite number, not {target!r}")
    report = check_rules(program)
    if not report.strict:
        return SmoothingPlan(None, False, _lost_promise(report))
    circuit = with_penalties(program)

    def errors_at(width: float) -> SmoothingErrors:
        # The box must be widened by D, which depends on the box. Any margin of D or more will do.
        errors = smoothing_errors(circuit, lower, upper, width, delta)
        return smoothing_errors(circuit, lower, upper, width, min(delta, errors.displacement))

    def excess(width: float) -> float:
        pairs = list(zip(errors_at(width), targets.values(), strict=False))
        return max(_ratio(error, target) for error, target in pairs if target < math.inf)

    width = _largest_width(excess, float(delta))
    if width is None:
        is_open = not np.isfinite(extent(lower, upper)).all()
        return SmoothingPlan(None, False, _OPEN_BOX if is_open else _NO_FLOAT)
    resolved = width >= _FLOATS_IN_A_BEND * math.ulp(_relu_scale(circuit, lower, upper, width))
    calls = _worst_case_calls(circuit, lower, upper, width, delta, epsilon)
    note = _promise(delta, epsilon, resolved=resolved)
    return SmoothingPlan(width, resolved, note, calls, *errors_at(width)[:3])


def smoothing_errors(
    program: Program, lower: Array, upper: Array, width: float, margin: float
) -> SmoothingErrors:
    """For a strict circuit, with G and L over the box widened by `margin`. Valid if D <= margin."""
    rules = _ErrorRules(float(width))
    with np.errstate(all="ignore"):
        widened = add(extent(lower, upper), float(margin))
    (peak,) = propagate(program, [program.output], widened, rules)
    displacement = magnitudes.root(rules.squared_moves)
    return SmoothingErrors(displacement, peak[GRADIENT_ERROR], peak[DISTANCE], rules.relu_bound)


class _ErrorRules(RecursiveRules):
    """Adds the value error e and the gradient error q.

    A bias starts with e = a, so the + gate under its relu has e + a: how far that bias may move.
    """

    PRODUCT: ClassVar[Sequence[Sequence[tuple[int, int]]]] = (
        *RecursiveRules.PRODUCT,
        [(BOUND, VALUE_ERROR), (VALUE_ERROR, BOUND)],
        [
            *[(BOUND, GRADIENT_ERROR), (GRADIENT_ERROR, BOUND)],
            *[(LIPSCHITZ, VALUE_ERROR), (VALUE_ERROR, LIPSCHITZ)],
        ],
    )
    squared_moves = 0.0
    relu_bound = 0.0

    def leaf(self, node: Node, bound: Magnitude) -> Constants:
        is_bias = isinstance(node, Variable) and node.role == "bias"
        return (*super().leaf(node, bound), self.width if is_bias else 0.0, 0.0)

    def gate(self, gate: Gate, count: int, *operands: Constants) -> Constants:
        (z,) = operands
        squares = multiply(z[VALUE_ERROR], z[VALUE_ERROR])
        flat = squares if isinstance(squares, float) else squares.ravel()
        self.squared_moves = add(self.squared_moves, float(magnitudes.total(flat, (count,), (0,))))
        self.relu_bound = max(self.relu_bound, magnitudes.largest(z[BOUND]))
        return (*super().gate(gate, count, z[:VALUE_ERROR]), self.width, z[GRADIENT_ERROR])


def _ratio(error: float, target: float) -> float:
    """Above 1 exactly when the error is above its target, however the quotient rounds."""
    return max(error / target, math.nextafter(1.0, 2.0)) if error > target else error / target


def _largest_width(excess: Callable[[float], float], widest: float) -> float | None:
    """The largest width whose excess is at most 1.

    The excess grows at least in proportion to the width, so each trial bounds the answer on both
    sides, and nearly proportional growth needs only two or three.
    """
    best, low, high, trial = None, sys.float_info.min, widest, widest
    while True:
        ratio = excess(trial)
        if ratio <= 1:
            best = low = trial
            high = min(high, trial / ratio) if ratio else high
        else:
            high = trial
        if high <= low * _CLOSE:
            return best
        middle = math.sqrt(low) * math.sqrt(high)
        guess = trial / ratio / math.sqrt(_CLOSE) if ratio > 1 and best is None else 0.0
        trial = guess if guess > low else middle


def _relu_scale(program: Program, lower: Array, upper: Array, width: float) -> float:
    """How large a relu's operand gets. Open sides are taken at the start."""
    start = program.region.start
    closed = [np.where(np.isfinite(side), side, start) for side in (lower, upper)]
    return smoothing_errors(program, closed[0], closed[1], width, 0.0).relu_bound


def _worst_case_calls(
    program: Program, lower: Array, upper: Array, width: float, delta: float, epsilon: float
) -> float:
    """Moves, times rounds a move, times calls a round. The start is within 2G of the minimum."""
    bound, lipschitz, smoothness, _ = recursive_constants(program, lower, upper, width)
    steepness = max(lipschitz / epsilon, 1.0)
    moves = np.floor(4 * bound / delta / epsilon) + 1
    rounds = max(np.ceil(128 * steepness * steepness * math.log(steepness)), 1.0)
    calls = 2 + np.ceil(math.log2(max(4 * smoothness * delta / epsilon, 1.0)))
    return float(moves) * float(rounds) * float(calls)


_OPEN_BOX = (
    "No width is proven: the errors of smoothing grow with the values that meet at products, and "
    "the box is open. Give every variable a finite box."
)
_NO_FLOAT = (
    "The width that the theorem allows is below the smallest float64, since the recursive "
    "constants grow so fast. The certificate is checked on the relu circuit, and decides."
)


def _lost_promise(report: RuleReport) -> str:
    breach = report.violations[-1]
    where = f"line {breach.line}: " if breach.line else ""
    return (
        "This circuit is general, so a stationary point of its softrelu variant need not be one of "
        "the relu circuit at any width: the proof moves each relu's own bias, through +, * and "
        f"relu gates only ({where}{breach.message}). Bounds and certificates lose nothing, since "
        "results are checked on the relu circuit."
    )


def _promise(delta: float, epsilon: float, *, resolved: bool) -> str:
    note = (
        f"At this width, a ({delta:g}, {epsilon:g})-stationary point of the softrelu variant is "
        f"({2 * delta:g}, {2 * epsilon:g})-stationary for the relu circuit, by points that may lie "
        "just outside the box."
    )
    return note if resolved else f"{note} float64 cannot resolve it, so the certificate decides."
