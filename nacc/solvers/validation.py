"""Checks the options that a user gives, and fills in those that depend on the problem."""

import math
import numbers
from dataclasses import replace
from typing import Any

import numpy as np

from nacc.errors import NaccError
from nacc.ir.node import Array
from nacc.program.program import Program
from nacc.solvers.contract import Options

METHODS = ("auto", "newton", "bfgs", "goldstein", "pisgd")
DEFAULT_DELTA = 1e-4


def resolved(program: Program, options: Options) -> Options:
    """The checked options, with a delta and a start."""
    if not program.dimension:
        raise NaccError("there are no variables to solve for", "Declare one with `input`.")
    lower, upper, start = program.region
    if options.start is not None:
        start = program.point(options.start)
        outside = ~(np.isfinite(start) & (lower <= start) & (start <= upper))
        for variable, faults in zip(
            program.variables, program.split(outside.astype(float)), strict=True
        ):
            if faults.any():
                raise NaccError(
                    f"the given start of {variable.name} is outside its box, or not finite",
                    "Move it into the box.",
                    variable.place,
                )
    return resolved_in_box(replace(options, start=start), lower, upper)


def resolved_in_box(options: Options, lower: Array, upper: Array) -> Options:
    """The checked options, with a delta that is small beside the box."""
    if options.method not in METHODS:
        raise NaccError(
            f"there is no method {options.method!r}", f"Choose from {', '.join(METHODS)}."
        )
    check_between("epsilon", options.epsilon)
    check_between("feasibility", options.feasibility)
    if options.gap is not None and options.method == "pisgd":  # Its schedule has a gap of its own.
        options = replace(options, gap=None, stochastic={**options.stochastic, "gap": options.gap})
    if options.gap is not None:
        check_between("gap", options.gap)
        if options.method not in ("auto", "newton"):
            raise NaccError(f"the method {options.method} proves no gap", "Use auto or newton.")
    options = replace(options, starts=as_count("starts", options.starts))
    if options.max_calls is not None:
        options = replace(options, max_calls=as_count("max_calls", options.max_calls))
    if options.threads is not None:
        check_count("threads", options.threads)
    if options.time_limit not in (None, math.inf):
        check_between("time_limit", options.time_limit)
    delta = options.delta
    if delta is None:
        with np.errstate(over="ignore"):
            narrowest = np.min(upper - lower, initial=math.inf, where=upper > lower)
        delta = min(DEFAULT_DELTA, float(narrowest) / 100)
    check_between("delta", delta)
    return replace(options, delta=float(delta), epsilon=float(options.epsilon))


def check_between(name: str, value: object, lowest: float = 0, highest: float = math.inf) -> None:
    """Requires a number strictly between the ends."""
    if not (_is_number(value) and lowest < value < highest):  # type: ignore[operator]
        wanted = f"above {lowest:g}" if math.isinf(highest) else f"in ({lowest:g}, {highest:g})"
        raise NaccError(f"{name} must be a finite number {wanted}, not {value!r}")


def as_count(name: str, value: Any) -> int:
    """Takes a whole float too, such as 1e4."""
    count = int(value) if isinstance(value, float | np.floating) and value.is_integer() else value
    check_count(name, count)
    return int(count)


def check_count(name: str, value: object) -> None:
    if not (_is_number(value) and isinstance(value, numbers.Integral) and int(value) >= 1):
        raise NaccError(f"{name} must be a whole number, 1 or more, not {value!r}")


def _is_number(value: object) -> bool:
    return isinstance(value, numbers.Real) and not isinstance(value, bool)
