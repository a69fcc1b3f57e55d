"""Makes a circuit of a plain NumPy function, by calling it on variables."""

from __future__ import annotations

import linecache
import traceback
from collections.abc import Callable, Sequence
from typing import Any

from numpy.typing import ArrayLike

from nacc.api.circuit import Circuit
from nacc.api.variables import input
from nacc.errors import NaccError, Place, Source
from nacc.graph import build
from nacc.graph.expression import Operand

_ADVICE = (
    "While tracing, write np.maximum(a, b) for max(a, b) or `a if a > b else b`, and nacc.relu(z) "
    "for np.where(z > 0, z, 0). Build arrays with np.stack or np.concatenate, not by assignment, "
    "and leave out float(x) and np.asarray(x)."
)


def trace(
    fun: Callable[..., Operand],
    x0: ArrayLike,
    args: Sequence[Any] = (),
    *,
    lower: Operand | None = None,
    upper: Operand | None = None,
    constraints: Callable[[Any], Any] | None = None,
) -> Circuit:
    """The circuit of `fun(x, *args)`, for variables named x that start at `x0` and have its shape.

    `constraints(x)` returns a comparison or a list of them.
    """
    start = build.float_array(x0)
    x = input("x", start.shape, lower=lower, upper=upper, start=start)
    try:
        output, required = fun(x, *args), constraints(x) if constraints else ()
    except (NaccError, TypeError, ValueError, AttributeError) as error:
        # NumPy wraps the reason when it fails to make a float of an expression.
        cause = error.__cause__ if isinstance(error.__cause__, NaccError) else error
        message = cause.message if isinstance(cause, NaccError) else str(cause)
        advice = f"{cause.advice}\n{_ADVICE}".strip() if isinstance(cause, NaccError) else _ADVICE
        raise NaccError(f"cannot trace this: {message}", advice, _users_place(error)) from error
    return Circuit(output, constraints=required, names={"x": x})


def _users_place(error: Exception) -> Place | None:
    """The innermost line that the error passed through, outside nacc and NumPy."""
    frames = [frame for frame, _ in traceback.walk_tb(error.__traceback__)]
    for frame, summary in zip(
        frames[::-1], traceback.extract_tb(error.__traceback__)[::-1], strict=True
    ):
        package = frame.f_globals.get("__name__", "").partition(".")[0]
        if package not in ("nacc", "numpy") and summary.lineno and summary.line:
            source = Source(summary.filename, "".join(linecache.getlines(summary.filename)))
            first = summary.colno or 0
            return Place(source, summary.lineno, first + 1, (summary.end_colno or 0) - first)
    return None
