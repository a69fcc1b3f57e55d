"""A user's function and constraints as one penalised function, with its gradient."""

import math
import reprlib
from collections.abc import Callable
from typing import Any

import numpy as np

from nacc.errors import NaccError
from nacc.frontend.scipy_forms import Range
from nacc.ir.node import Array
from nacc.solvers.contract import Options

_STEP = math.sqrt(np.finfo(np.float64).eps)


class BlackBox:
    """The functions get copies of a point, since they may keep or change them."""

    def __init__(
        self, fun: Any, jac: Any, args: Any, ranges: list[Range], lower: Array, upper: Array
    ) -> None:
        self._fun, self._jac, self.ranges = fun, jac, ranges
        self._args = args if isinstance(args, tuple) else (args,)
        self.lower, self.upper = lower, upper
        self.has_gradient = jac is True or callable(jac)
        self.is_central = False
        self.penalty, self.first_value, self.calls = 1.0, math.nan, 0

    def gradients_within(self, maxfev: int | None) -> int | None:
        """How many more gradients the limit on calls allows, and at least one."""
        each = 1 if self.has_gradient else self.lower.size * (1 + self.is_central) + 1
        return None if maxfev is None else max(1, (maxfev - self.calls) // each)

    def assess(self, x: Array) -> tuple[float, float]:
        """f, and the largest violation of a constraint."""
        value = self._call(x)
        excesses = (np.abs(_excess(each, _values(each, x))) for each in self.ranges)
        violation = max((float(each.max(initial=0.0)) for each in excesses), default=0.0)
        return _scalar(value[0] if self._jac is True else value), violation

    def value_and_grad(self, x: Array, units: Array, options: Options) -> tuple[float, Array]:
        returned, steps = self._call(x), _STEP * np.maximum(units, np.abs(x))
        if self._jac is True:
            if not isinstance(returned, tuple | list) or len(returned) != 2:
                raise NaccError("with jac=True the function must return its value and its gradient")
            returned, gradient = returned
        elif self.has_gradient:
            gradient = self._jac(x.copy(), *self._args)
        else:
            longer = np.maximum(steps, units * _least_step(returned, options))
            gradient = self._slopes(lambda z: _scalar(self._call(z)), x, _scalar(returned), longer)
        value, gradient = _scalar(returned), np.array(gradient, dtype=np.float64).ravel()
        if gradient.size != x.size:
            raise NaccError(f"the gradient has {gradient.size} elements, not {x.size}")
        if math.isnan(self.first_value):
            self.first_value = value
        for each in self.ranges:
            # The constraint is differenced, and not its penalty, which has a kink at the answer.
            values = _values(each, x)
            if (weights := self.penalty * np.sign(excess := _excess(each, values))).any():
                value += float(np.sum(weights * excess))
                gradient += self._slopes(
                    _weighted(each, weights), x, np.sum(weights * values), steps
                )
        return value, gradient

    def _call(self, x: Array) -> Any:
        self.calls += 1
        return self._fun(x.copy(), *self._args)

    def _slopes(
        self, function: Callable[[Array], float], x: Array, value: float, steps: Array
    ) -> Array:
        """Central differences, or one-sided ones toward the side where the box has more room."""
        ahead, behind = np.minimum(x + steps, self.upper), np.maximum(x - steps, self.lower)
        if not self.is_central:
            goes_ahead = (ahead == x + steps) | (ahead - x >= x - behind)
            ahead, behind = np.where(goes_ahead, ahead, x), np.where(goes_ahead, x, behind)

        def moved(at: int, target: float) -> float:
            point = x.copy()
            point[at] = target
            return value if target == x[at] else function(point)

        slopes = np.zeros(x.size)
        for at in np.flatnonzero(ahead > behind).tolist():
            rise = moved(at, ahead[at]) - moved(at, behind[at])
            slopes[at] = rise / float(ahead[at] - behind[at])
        return slopes


def _values(constraint: Range, x: Array) -> Array:
    return np.array(constraint.function(x.copy(), *constraint.args), dtype=np.float64).ravel()


def _excess(constraint: Range, values: Array) -> Array:
    return values - np.clip(values, *constraint.sides(values.size))


def _weighted(constraint: Range, weights: Array) -> Callable[[Array], float]:
    return lambda x: float(np.sum(weights * _values(constraint, x)))


def _least_step(returned: Any, options: Options) -> float:
    """A large or float32 value rounds a short step's change to 0, as if f were flat."""
    assert options.delta is not None
    size = abs(_scalar(returned))
    with np.errstate(all="ignore"):
        precision = np.float32 if np.asarray(returned).dtype == np.float32 else np.float64
        rounding = float(np.spacing(precision(size)))
    return min(options.delta / 10, rounding / options.epsilon)


def _scalar(value: Any) -> float:
    try:
        return float(np.asarray(value).item())
    except TypeError, ValueError:
        raise NaccError(
            f"the function must return one real number, not {reprlib.repr(value)}",
            "Pass jac=True if it returns its gradient too." if isinstance(value, tuple) else "",
        ) from None
