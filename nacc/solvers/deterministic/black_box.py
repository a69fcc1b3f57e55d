"""Minimises a Python function that gives its value and gradient."""

import time
from collections.abc import Callable

import numpy as np
from numpy.typing import ArrayLike

from nacc.backend.runtime.oracles import python_oracle, raise_waiting
from nacc.errors import NaccError
from nacc.floating import ieee_mode
from nacc.ir.node import Array
from nacc.solvers.contract import Monitor, Options, Solution
from nacc.solvers.deterministic.auto import minimize_auto
from nacc.solvers.deterministic.goldstein import minimize_goldstein
from nacc.solvers.deterministic.objective import Objective
from nacc.solvers.deterministic.run import Run
from nacc.solvers.validation import resolved_in_box

# A Python call costs about as much as this many compiled operations, before it does anything.
_WORK = 1e7


@ieee_mode()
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
    sizes = (start.size, start.size)
    with python_oracle(lambda point, _: value_and_grad(point), sizes) as exact:
        objective = Objective(exact, lower, upper, options.delta, _WORK, after_call=raise_waiting)
        run = Run(
            objective, np.clip(np.asarray(start, float), lower, upper), options, monitor, began
        )
        if not run.begin():
            raise NaccError("the function is not finite at the start", "Start inside its domain.")
        return run.finish(minimize_goldstein if options.method == "goldstein" else minimize_auto)
