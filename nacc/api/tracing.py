"""Makes a circuit of a plain NumPy function, by calling it on variables."""

import contextlib
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from nacc.api.arguments import expect
from nacc.api.circuit import Circuit
from nacc.api.frames import deferring_frames
from nacc.api.overwrites import check_overwrites
from nacc.api.stand_ins import StandIns
from nacc.api.variables import traced_input
from nacc.errors import NaccError, raised
from nacc.frontend import functions
from nacc.frontend.expression import (
    Expression,
    NoLengthError,
    Operand,
    Overwrite,
    array_of,
    as_expression,
    overwrites,
)
from nacc.frontend.places import failed_call
from nacc.frontend.scipy_forms import ranges
from nacc.ir import build
from nacc.ir.collection import paused_collection
from nacc.ir.node import Array, ordered
from nacc.program.program import Program

_ADVICE = "Build the value with operators and NumPy's functions, which docs/api.md lists."
# A circuit may stream arrays that NumPy could not hold, so one with a larger array is not compared.
_LARGEST_COMPARED = 1 << 24


def trace(
    fun: Callable[..., Operand],
    x0: ArrayLike,
    args: Sequence[Any] = (),
    *,
    lower: Operand | None = None,
    upper: Operand | None = None,
    constraints: Any = None,
) -> Circuit:
    """The circuit of `fun(x, *args)`, for variables named x that start at `x0` and have its shape.

    `constraints(x)` returns a comparison or a list of them, or `constraints` are in SciPy's forms.
    `fun` is also called on plain arrays, at the start and near it, and refused if the circuit
    does not give the same values.
    """
    expect("fun", fun, Callable, "a function")
    start = build.float_array(x0)
    x = traced_input("x", start.shape, lower=lower, upper=upper, start=start)
    with paused_collection():
        try:
            circuit = _traced(fun, x, args, constraints, StandIns(thorough=False))
        except NaccError:
            # Arrays of objects take assignments, but are slow, so they are the second choice.
            circuit = _traced(fun, x, args, constraints, StandIns(thorough=True))
        _compare(lambda point: fun(point.reshape(start.shape).copy(), *args), circuit.program)
    return circuit


def _traced(
    fun: Callable[..., Operand],
    x: Expression,
    args: Sequence[Any],
    constraints: Any,
    stand_ins: StandIns,
) -> Circuit:
    noted: list[Overwrite] = []
    errors: list[NaccError] = []
    tokens = overwrites.set(noted), raised.set(errors)
    try:
        with deferring_frames():
            output = stand_ins.function(fun)(x, *map(stand_ins.of, args))
            required = _required(constraints, x, stand_ins)
    except (NaccError, TypeError, ValueError, AttributeError, IndexError) as error:
        raise _refusal(error) from error
    finally:
        overwrites.reset(tokens[0])
        raised.reset(tokens[1])
    for caught in (each for each in errors if not isinstance(each, NoLengthError)):
        raise NaccError(
            f"cannot trace this: the function caught a refusal and went on: {caught.message}",
            f"Its circuit would be that of the `except` branch.\n{caught.advice}".strip(),
            failed_call(caught)[0],
        )
    if output is None or isinstance(output, tuple):
        raise NaccError(
            f"the function returned {'nothing' if output is None else 'a tuple'}",
            "Return the value alone: nacc derives the gradient.",
        )
    circuit = Circuit(output, constraints=required, names={"x": x})
    excesses = [constraint.excess for constraint in circuit.program.constraints]
    check_overwrites([as_expression(output), *excesses], noted)
    return circuit


def _required(constraints: Any, x: Expression, stand_ins: StandIns) -> Any:
    if callable(constraints):
        return stand_ins.function(constraints)(x)
    required = []
    for each in ranges(constraints):
        value = array_of(stand_ins.function(each.function)(x, *each.args)).ravel()
        lower, upper = each.sides(value.node.size)
        is_equal = lower == upper
        for relation, side, chosen in (
            ("==", lower, is_equal),
            (">=", lower, np.isfinite(lower) & ~is_equal),
            ("<=", upper, np.isfinite(upper) & ~is_equal),
        ):
            if chosen.any():
                part = value if chosen.all() else value[chosen]
                required.append(functions.require(relation, part, side[chosen]))
    return required


def _refusal(error: Exception) -> NaccError:
    place, package = failed_call(error)
    # NumPy wraps the reason when it fails to make a float of an expression.
    cause = error.__cause__ if isinstance(error.__cause__, NaccError) else error
    if place and package == "scipy":
        typed = place.text[place.column - 1 :].partition("(")[0]
        return NaccError(
            f"cannot trace this: {typed} does not take variables",
            "Write out its formula. Of SciPy, nacc traces stats.norm and the common functions of "
            "scipy.special. For a black box there is nacc.minimize.",
            place,
        )
    if isinstance(cause, NaccError):
        return NaccError(f"cannot trace this: {cause.message}", cause.advice, cause.place or place)
    if isinstance(cause, IndexError) and "valid indices" in str(cause):
        advice = "Write np.where(mask, new, old) for `a[mask] = new`, or np.interp for a lookup."
        return NaccError("cannot trace this: an index depends on a variable", advice, place)
    return NaccError(f"cannot trace this: {cause}", _ADVICE, place)


def _compare(fun: Callable[[Array], Any], program: Program) -> None:
    """Tracing cannot see a test of an array's type, or every change in place, but values can."""
    sizes = (node.size for node in ordered([program.output]) if node.shape)
    if len(program.variables) > 1 or max(sizes, default=1) > _LARGEST_COMPARED:
        return
    lower, upper, start = program.region
    # A start of zeros or ones would hide many a difference.
    step = np.random.default_rng(0).uniform(-0.1, 0.1, start.size) * (1 + np.abs(start))
    step = np.where((lower <= start + step) & (start + step <= upper), step, -step)
    for where, point in (("at", start), ("near", np.clip(start + step, lower, upper))):
        try:
            with np.errstate(all="ignore"):
                expected = program.values([as_expression(fun(point)).node])[0].item()
        except Exception:  # Outside its domain, or written for expressions alone.
            continue
        traced = _kernel_value(program, point)
        if not _agree(program, point, expected, traced):
            raise NaccError(
                f"cannot trace this: {where} the start the function gives {expected:.10g}, "
                f"but its circuit gives {traced:.10g}",
                "Write `a = a + b` for `a += b` where another name, a slice or a caller shares the "
                "array. The function must not draw random numbers, keep state or test types.",
            )


def _kernel_value(program: Program, point: Array) -> float:
    try:
        return float(program.values([program.output], point)[0])
    except NaccError:
        # An infinity on the way, as in 1 / (1 + exp(1000)), may still give a finite value.
        return Circuit.of(program).compile().value(point)


def _agree(program: Program, point: Array, expected: float, traced: float) -> bool:
    if not np.isfinite([expected, traced]).all():
        return not (np.isfinite(expected) or (np.isnan(expected) and np.isfinite(traced)))
    error = abs(traced - expected)
    if error <= 1e-5 * abs(expected):
        return True
    # Where terms cancel, rounding errors have the size of the terms.
    with contextlib.suppress(NaccError):
        terms = program.values([node for node in ordered([program.output]) if node.varies], point)
        return bool(
            error <= 1e-10 * max((np.abs(each).max(initial=0) for each in terms), default=0)
        )
    return False
