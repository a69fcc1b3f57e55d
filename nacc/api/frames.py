"""Makes the operators of pandas and polars leave an expression to nacc, while a function is traced.

pandas' `@` would take an expression apart element by element, and polars refuses one. Neither asks
the other operand first.
"""

import contextlib
import functools
import operator
import sys
import threading
from collections.abc import Callable, Iterator
from typing import Any

from nacc.frontend.expression import Expression, as_expression, labelled

_PRODUCTS = {"__matmul__": operator.matmul, "dot": operator.matmul}
_OTHERS = ("add", "sub", "mul", "truediv", "pow", "lt", "le", "gt", "ge")
_METHODS = {
    "pandas": _PRODUCTS,
    "polars": _PRODUCTS | {f"__{name}__": getattr(operator, name) for name in _OTHERS},
}
_lock = threading.RLock()


def _deferring(original: Callable[..., Any], instead: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(original)
    def method(self: Any, other: Any, *arguments: Any, **keywords: Any) -> Any:
        if isinstance(other, Expression):
            return labelled(instead(as_expression(self), other), [self])
        return original(self, other, *arguments, **keywords)

    return method


def _deferring_ufunc(original: Callable[..., Any]) -> Callable[..., Any]:
    def method(self: Any, function: Any, how: str, *operands: Any, **keywords: Any) -> Any:
        if any(isinstance(each, Expression) for each in operands):
            return NotImplemented
        return original(self, function, how, *operands, **keywords)

    return method


@contextlib.contextmanager
def deferring_frames() -> Iterator[None]:
    """On any other operand the methods do as before, so other threads see no change."""
    loaded = [(name, sys.modules[name]) for name in _METHODS if name in sys.modules]
    with _lock, contextlib.ExitStack() as undo:
        for package, module in loaded:
            for kind in (module.Series, module.DataFrame):
                for name, original in list(vars(kind).items()):
                    if name in _METHODS[package] or name == "__array_ufunc__":
                        instead = _METHODS[package].get(name)
                        new = (
                            _deferring(original, instead) if instead else _deferring_ufunc(original)
                        )
                        undo.callback(setattr, kind, name, original)
                        setattr(kind, name, new)
        yield
