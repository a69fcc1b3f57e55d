"""Finds what a call of NumPy's or SciPy's means for expressions, and checks its arguments."""

import inspect
from collections.abc import Callable
from typing import Any

import numpy as np

from nacc.errors import NaccError
from nacc.frontend.refusals import function_advice

# What each NumPy function and SciPy ufunc does to expressions, by its name. Operators need the
# functions and the functions need expressions, so `library` fills it, from its one table.
NUMPY_FUNCTIONS: dict[str, Callable[..., Any]] = {}
UFUNC_METHODS = {
    ("add", "reduce"): "sum",
    ("multiply", "reduce"): "prod",
    ("maximum", "reduce"): "max",
    ("minimum", "reduce"): "min",
    ("logaddexp", "reduce"): "logsumexp",
    ("add", "accumulate"): "cumsum",
    ("multiply", "accumulate"): "cumprod",
}


def is_float(dtype: Any) -> bool:
    return bool(np.dtype(dtype) == np.float64)


def needed(keywords: dict[str, Any]) -> dict[str, Any]:
    """Without the keywords that ask for what happens anyway."""
    return {
        key: value
        for key, value in keywords.items()
        if not ((key == "dtype" and is_float(value)) or (key == "out" and value is None))
    }


def translated(
    typed: str, name: str | None, arguments: Any, keywords: Any, *, is_checked: bool = False
) -> Any:
    """Calls the function of this name, which the user has `typed`."""
    if not (translation := NUMPY_FUNCTIONS.get(name or "")):
        raise NaccError(
            f"{typed} does not take variables",
            function_advice(typed.rpartition(".")[2], ())
            or "Write it with the functions that docs/language.md lists.",
        )
    keywords = needed(keywords)
    try:
        if not is_checked:
            inspect.signature(translation).bind(*arguments, **keywords)
    except TypeError as error:
        raise NaccError(f"{typed} on expressions: {error}") from None
    return translation(*arguments, **keywords)
