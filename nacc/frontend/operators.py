"""Python's operators and NumPy's protocols, for expressions and constraints."""

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from nacc.errors import NaccError
from nacc.frontend.numpy_calls import NUMPY_FUNCTIONS, UFUNC_METHODS, needed, translated


def method_for(function: Any, *, swap: bool = False) -> Callable[..., Any]:
    """A method that stands for a NumPy function, so that both spellings share one definition."""

    def method(self: Any, *arguments: Any, **keywords: Any) -> Any:
        ordered = (*arguments, self) if swap else (self, *arguments)
        result = NUMPY_FUNCTIONS[function.__name__](*ordered, **(keywords and needed(keywords)))
        return labelled(result, ordered)

    return method


def labelled(result: Any, operands: Iterable[Any]) -> Any:
    """A new array that is made of a column or a frame takes on their methods."""
    for each in operands:
        if hasattr(each, "to_numpy") and isinstance(result, Operators):
            result.take_frame_methods()
    return result


class Operators:
    """They all lead to the one table of functions."""

    __slots__ = ()
    __pandas_priority__ = 5000  # Above a frame's, so that pandas leaves its operators to these.

    def take_frame_methods(self) -> None:
        """It has been made of a column or a frame."""

    def __array_ufunc__(self, function: Any, method: str, *operands: Any, **keywords: Any) -> Any:
        name = function.__name__
        if method == "outer" and not keywords:
            left, right = map(NUMPY_FUNCTIONS["positive"], operands)
            return function(left[(..., *[None] * right.ndim)], right)
        if stands_for := UFUNC_METHODS.get((name, method)):
            return translated(stands_for, stands_for, operands, {"axis": 0, **keywords})
        (out,) = keywords.pop("out", [None])
        if method != "__call__" or not (
            out is None or (isinstance(out, np.ndarray) and out.dtype.hasobject)
        ):
            raise NaccError(
                f"np.{name} works on expressions only as a plain call",
                "Write `a = a + b` in place of `a += b`, and sum, max or min in place of reduce.",
            )
        module = "np" if getattr(np, name, None) is function else "scipy.special"
        result = translated(f"{module}.{name}", name, operands, keywords, is_checked=not keywords)
        if out is not None:
            # `a += b` binds the result to a. Any other name for the old array now fails if read.
            result = NUMPY_FUNCTIONS["add"](result, np.zeros(out.shape))
            out[...] = np.nan
        return labelled(result, operands)

    def __array_function__(self, function: Any, types: Any, arguments: Any, keywords: Any) -> Any:
        name = function.__name__
        # Other modules, such as np.linalg and np.emath, give some of these names other meanings.
        is_known = function in (np.linalg.norm, getattr(np, name, None))
        typed = f"{function.__module__.replace('numpy', 'np')}.{name}"
        return translated(typed, name if is_known else None, arguments, keywords)

    __add__, __radd__ = method_for(np.add), method_for(np.add, swap=True)
    __sub__, __rsub__ = method_for(np.subtract), method_for(np.subtract, swap=True)
    __mul__, __rmul__ = method_for(np.multiply), method_for(np.multiply, swap=True)
    __truediv__, __rtruediv__ = method_for(np.divide), method_for(np.divide, swap=True)
    __floordiv__, __rfloordiv__ = (
        method_for(np.floor_divide),
        method_for(np.floor_divide, swap=True),
    )
    __mod__, __rmod__ = method_for(np.remainder), method_for(np.remainder, swap=True)
    __pow__, __rpow__ = method_for(np.power), method_for(np.power, swap=True)
    __matmul__, __rmatmul__ = method_for(np.matmul), method_for(np.matmul, swap=True)
    __neg__, __pos__, __abs__ = (
        method_for(np.negative),
        method_for(np.positive),
        method_for(np.absolute),
    )
    __lt__, __le__ = method_for(np.less), method_for(np.less_equal)
    __gt__, __ge__ = method_for(np.greater), method_for(np.greater_equal)
    __and__ = __rand__ = method_for(np.logical_and)
    __or__ = __ror__ = method_for(np.logical_or)
    any, all = method_for(np.any), method_for(np.all)
    __invert__ = method_for(np.logical_not)
