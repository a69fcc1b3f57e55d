"""Makes the operators of pandas and polars leave an expression to nacc.

pandas' `@` would take an expression apart element by element, and polars refuses one. Neither asks
the other operand first, so their methods are wrapped. On any other operand these do as before.
"""

import contextlib
import functools
import operator
import sys
import threading
from collections.abc import Callable, Iterator
from typing import Any

from nacc.frontend.expression import Expression, as_expression
from nacc.frontend.operators import labelled

_PRODUCTS = {"__matmul__": operator.matmul, "dot": operator.matmul}
_OTHERS = ("add", "sub", "mul", "truediv", "pow", "lt", "le", "gt", "ge")
_METHODS = {
    "pandas": _PRODUCTS,
    "polars": _PRODUCTS | {f"__{name}__": getattr(operator, name) for name in _OTHERS},
}
_originals: dict[tuple[type, str], Any] = {}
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


def defer_frames() -> list[tuple[type, str]]:
    """Wraps the methods of the libraries that are loaded, and lists those that it has wrapped."""
    loaded = [(name, sys.modules[name]) for name in _METHODS if name in sys.modules]
    wrapped = []
    with _lock:
        for package, module in loaded:
            for kind in (module.Series, module.DataFrame):
                for name in (*_METHODS[package], "__array_ufunc__"):
                    if name in vars(kind) and (kind, name) not in _originals:
                        original = _originals[kind, name] = vars(kind)[name]
                        instead = _METHODS[package].get(name)
                        new = (
                            _deferring(original, instead) if instead else _deferring_ufunc(original)
                        )
                        setattr(kind, name, new)
                        wrapped.append((kind, name))
    return wrapped


@contextlib.contextmanager
def deferring_frames() -> Iterator[None]:
    """For as long as a function is traced."""
    with _lock:
        wrapped = defer_frames()
        try:
            yield
        finally:
            for kind, name in wrapped:
                setattr(kind, name, _originals.pop((kind, name)))
