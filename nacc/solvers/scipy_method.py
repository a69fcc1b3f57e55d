"""The deterministic solver as a method for `scipy.optimize.minimize`."""

import inspect
import math
import time
import warnings
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from nacc.errors import NaccError
from nacc.frontend.scipy_forms import ranges
from nacc.ir import build
from nacc.ir.node import Array
from nacc.solvers.contract import Monitor, Options, Progress, Status
from nacc.solvers.differences import BlackBox
from nacc.solvers.validation import as_count, check_between, resolved_in_box

# SciPy's results carry a whole number, which is 0 for success.
_CODES = {"finished": 0, "budget": 1, "stalled": 2, "unbounded": 3, "interrupted": 99}
_TIGHTEST = 1e-12  # What tol=0 stands for.
_PENALTY_ROUNDS, _CONFIRMING_ROUNDS = 14, 12
# A round gains nothing if f falls by less than this part of it. A value this far below the first
# one counts as 0.
_GAIN, _NEGLIGIBLE = 1e-7, 1e-8
_FAR = 1e3  # In units of the start.
_VALLEY = "x has run along a valley that differences cannot follow. Try nacc.trace, or another x0."
_NEEDS_GRADIENT = " Differences are inexact beside a kink: give jac, or use nacc.trace."


def minimize(
    fun: Callable[..., Any],
    x0: ArrayLike,
    args: tuple[Any, ...] = (),
    jac: Callable[..., ArrayLike] | bool | None = None,
    hess: Any = None,
    hessp: Any = None,
    bounds: Any = None,
    constraints: Any = (),
    callback: Callable[..., Any] | None = None,
    *,
    tol: float | None = None,
    delta: float | None = None,
    epsilon: float | None = None,
    maxiter: int | None = None,
    maxfev: int | None = None,
    time_limit: float | None = None,
    disp: bool = False,
    **unknown: Any,
) -> Any:
    """Minimises any function: `scipy.optimize.minimize(fun, x0, jac=True, method=nacc.minimize)`.

    `tol` stands for both `delta` and `epsilon`. Without `jac`, gradients are differences,
    and the tolerances are relative to the size of each variable.
    Nothing can be proven of a black box, so the `OptimizeResult` has `certified=False`.
    """
    from scipy.optimize import OptimizeResult

    _warn(hess is not None or hessp is not None, unknown)
    start = build.float_array(x0).ravel()
    if not start.size or not np.isfinite(start).all():
        raise NaccError("x0 must hold one or more finite numbers")
    lower, upper = _box(bounds, start.size)
    maxiter, maxfev = _count("maxiter", maxiter), _count("maxfev", maxfev)
    if tol is not None:
        check_between("tol", tol := tol or _TIGHTEST)
    tolerance = Options.epsilon if tol is None else tol
    options = Options(
        delta=tol if delta is None else delta,
        epsilon=tolerance if epsilon is None else epsilon,
        time_limit=time_limit,
    )
    function = BlackBox(fun, jac, args, ranges(constraints or None), lower, upper)
    watcher = _Watcher(callback, maxiter)
    search = _Search(function, np.clip(start, lower, upper), options, watcher, maxfev)
    if 0 in (maxiter, maxfev):
        search.fun, search.violation = function.assess(search.x)
        status, message = "budget", "No iteration was allowed."
    else:
        status, message = search.run()
    if disp:
        print(message)
    return OptimizeResult(
        x=search.x,
        fun=search.fun,
        success=status == "finished",
        status=_CODES[status],
        message=message,
        certified=False,
        maxcv=search.violation,
        nit=search.iterations,
        nfev=function.calls,
        njev=search.gradients,
    )


class _Search:
    """Solves in rounds, each in the units of the point and the value that the last one reached."""

    def __init__(
        self, function: BlackBox, start: Array, options: Options, watcher: _Watcher, maxfev: Any
    ) -> None:
        self._function, self._options, self._watcher = function, options, watcher
        self._maxfev, self._began = maxfev, time.perf_counter()
        self.x, self.fun, self.violation = start, math.nan, 0.0
        self.iterations = self.gradients = 0

    def run(self) -> tuple[str, str]:
        function, start = self._function, self.x
        units = np.ones(start.size) if function.has_gradient else _units(start, 1.0)
        for _ in range(_PENALTY_ROUNDS):
            ending = self._round(units, 1.0)
            if not function.has_gradient and ending[0] in ("finished", "stalled"):
                ending = self._confirmed(ending, units)
            if ending[0] in ("budget", "interrupted"):
                return ending
            if self.violation <= Options.feasibility:
                is_doubtful = ending[0] == "finished" and not function.has_gradient
                return (is_doubtful and self._ran_off(start, units)) or ending
            function.penalty *= 10
            self.x = start if ending[0] == "unbounded" else self.x
        return "stalled", f"The constraints are still violated by {self.violation:.3g}."

    def _confirmed(self, ending: tuple[str, str], units: Array) -> tuple[str, str]:
        """Differences can make a slope look flat, so success needs a round that gains nothing."""
        self._function.is_central = True
        for _ in range(_CONFIRMING_ROUNDS):
            before = self._merit
            floor = _NEGLIGIBLE * abs(self._function.first_value)
            latest = self._round(_units(self.x, units), min(1.0, max(abs(before), floor)) or 1.0)
            if latest[0] not in ("finished", "stalled"):
                return latest
            ending = latest if latest[0] == "finished" else ending
            if before - self._merit <= _GAIN * abs(before) + _NEGLIGIBLE * floor:
                return ending
        return "stalled", _VALLEY

    def _ran_off(self, start: Array, units: Array) -> tuple[str, str] | None:
        """A far answer is doubted if f is almost as low at a tenth of the distance."""
        function, reach = self._function, float(np.max(np.abs(self.x - start) / units))
        if reach < _FAR:
            return None
        far = self.x, self.fun, self.violation, self._merit
        function.lower = np.maximum(function.lower, start - reach / 10 * units)
        function.upper = np.minimum(function.upper, start + reach / 10 * units)
        self.x = start
        ending = self._round(units, 1.0)
        rise = self._merit - far[-1]
        if rise > 0:
            self.x, self.fun, self.violation, _ = far
        if ending[0] in ("budget", "interrupted"):
            return ending
        is_flat = rise < 0.01 * min(abs(far[-1]), function.first_value - far[-1])
        return ("stalled", _VALLEY) if is_flat else None

    def _round(self, units: Array, size: float) -> tuple[str, str]:
        """One solve, for x / units and f / size. The units are powers of 2, which round nothing."""
        from nacc.solvers.deterministic import minimize_black_box

        function, watcher = self._function, self._watcher
        lower, upper = function.lower / units, function.upper / units
        options = resolved_in_box(self._options, lower, upper)
        options = replace(options, max_calls=function.gradients_within(self._maxfev))
        if options.time_limit is not None:
            left = options.time_limit - (time.perf_counter() - self._began)
            options = replace(options, time_limit=max(left, 1e-9))

        def scaled(point: Array) -> tuple[float, Array]:
            value, gradient = function.value_and_grad(point * units, units, options)
            return value / size, gradient * units / size

        def report(progress: Progress) -> bool:
            return watcher(progress.x * units, progress.fun * size, self.iterations + progress.nit)

        monitor = Monitor(report if watcher.is_needed else None)
        solution = minimize_black_box(scaled, self.x / units, lower, upper, options, monitor)
        self.x, self._merit = solution.x * units, solution.fun * size
        self.fun, self.violation = (
            function.assess(self.x) if function.ranges else (self._merit, 0.0)
        )
        self.iterations += solution.nit
        self.gradients += solution.nfev
        if solution.status == "interrupted":
            if watcher.ending is None:
                raise KeyboardInterrupt
            return watcher.ending
        if solution.status == "budget" and solution.nfev == options.max_calls:
            return "budget", "The limit on function evaluations was reached."
        advice = " Check that jac is the gradient." if function.has_gradient else _NEEDS_GRADIENT
        return solution.status, solution.message + advice * (solution.status == "stalled")


def _units(x: Array, otherwise: Any) -> Array:
    """The power of 2 near each element. One that has all but vanished keeps its former unit."""
    is_telling = np.abs(x) > (0.0 if np.isscalar(otherwise) else 1e-3 * otherwise)
    return np.where(is_telling, np.ldexp(0.5, np.frexp(x)[1]), otherwise)


def _warn(has_hessian: bool, unknown: dict[str, Any]) -> None:
    from scipy.optimize import OptimizeWarning

    if has_hessian:
        warnings.warn("nacc.minimize does not use Hessian information.", RuntimeWarning, 4)
    if unknown:
        warnings.warn(f"Unknown solver options: {', '.join(unknown)}", OptimizeWarning, 4)


def _count(name: str, value: Any) -> int | None:
    """SciPy's own methods take inf for no limit."""
    return (
        None if value is None or value == math.inf else 0 if value == 0 else as_count(name, value)
    )


def _box(bounds: Any, size: int) -> tuple[Array, Array]:
    """From a `Bounds`, or from pairs in which None is an open side."""
    from scipy.optimize import Bounds

    try:
        if bounds is None:
            bounds = Bounds()
        elif not isinstance(bounds, Bounds):
            bounds = Bounds(
                [-math.inf if lowest is None else lowest for lowest, _ in bounds],
                [math.inf if highest is None else highest for _, highest in bounds],
            )
        lower, upper = (np.full(size, side, np.float64) for side in (bounds.lb, bounds.ub))
    except TypeError, ValueError:
        raise NaccError(
            f"the bounds do not fit {size} variables",
            "Give a scipy.optimize.Bounds, or a (lower, upper) pair for each variable.",
        ) from None
    if not ((lower <= upper) & (lower < math.inf) & (upper > -math.inf)).all():
        raise NaccError("the bounds are empty", "Put the lower bound first.")
    return lower, upper


class _Watcher:
    """Calls a callback in either of SciPy's forms, and counts the iterations."""

    def __init__(self, callback: Callable[..., Any] | None, maxiter: int | None) -> None:
        self._callback, self._maxiter = callback, maxiter or math.inf
        self._wants_result = _parameters(callback) == {"intermediate_result"}
        self.is_needed = callback is not None or maxiter is not None
        self.ending: tuple[Status, str] | None = None

    def __call__(self, x: Array, fun: float, iterations: int) -> bool:
        from scipy.optimize import OptimizeResult

        try:
            if self._callback is not None and self._wants_result:
                self._callback(intermediate_result=OptimizeResult(x=x, fun=fun))
            elif self._callback is not None:
                self._callback(x)
        except StopIteration:
            self.ending = ("interrupted", "`callback` raised `StopIteration`.")
        if self.ending is None and iterations >= self._maxiter:
            self.ending = ("budget", "The limit on iterations was reached.")
        return self.ending is not None


def _parameters(callback: Any) -> set[str]:
    try:
        return set(inspect.signature(callback).parameters)
    except TypeError, ValueError:  # None, or a built-in such as a deque's append.
        return set()
