"""Minimises a Python function that gives its value and gradient."""

from __future__ import annotations

import ctypes
import math
import time
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from nacc.codegen.kernel import Oracle
from nacc.errors import NaccError
from nacc.graph.node import Array
from nacc.solvers.contract import Monitor, Options, Solution
from nacc.solvers.deterministic.auto import minimize_auto
from nacc.solvers.deterministic.goldstein import minimize_goldstein
from nacc.solvers.deterministic.objective import Objective
from nacc.solvers.deterministic.run import Run
from nacc.solvers.validation import resolved_in_box

_DOUBLES = ctypes.POINTER(ctypes.c_double)
_ORACLE = ctypes.CFUNCTYPE(ctypes.c_double, ctypes.c_int64, _DOUBLES, _DOUBLES)
# A Python call costs about as much as this many compiled operations, before it does anything.
_WORK = 1e7


def minimize_black_box(
    value_and_grad: Callable[[Array], tuple[float, ArrayLike]],
    start: Array,
    lower: Array,
    upper: Array,
    options: Options,
    monitor: Monitor,
) -> Solution:
    """Success is `finished`, since nothing about the function can be proven."""
    began = time.perf_counter()
    options = resolved_in_box(options, lower, upper)
    assert options.delta is not None
    raised: list[BaseException] = []

    def oracle(context: int, point: Any, out: Any) -> float:
        # An exception cannot cross compiled code, so it waits for the pause after this call.
        try:
            value, gradient = value_and_grad(np.ctypeslib.as_array(point, start.shape).copy())
            np.ctypeslib.as_array(out, start.shape)[:] = np.reshape(gradient, start.shape)
            return float(value)
        except BaseException as error:
            raised.append(error)
            return math.nan

    def after_call() -> None:
        if raised:
            raise raised.pop()

    function = _ORACLE(oracle)
    exact = Oracle(ctypes.cast(function, ctypes.c_void_p).value or 0, 0, np.zeros(1))
    objective = Objective(exact, lower, upper, options.delta, _WORK, after_call=after_call)
    run = Run(objective, np.clip(np.asarray(start, float), lower, upper), options, monitor, began)
    if not run.begin():
        raise NaccError("the function is not finite at the start", "Start inside its domain.")
    return run.finish(minimize_goldstein if options.method == "goldstein" else minimize_auto)
