"""What a traced function sees in place of NumPy, SciPy, math and some of Python's built-ins.

NumPy itself hands over only calls on an expression. Those on a list of them, as in np.max([a, b]),
would compare the elements, and np.array would try to make floats of them. The function is copied
with other globals, so the libraries themselves are untouched.
"""

import builtins
import functools
from collections.abc import Callable
from types import CellType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np

from nacc.api.paths import explored
from nacc.errors import NaccError
from nacc.frontend import functions, special
from nacc.frontend.activations import log_softmax, softmax
from nacc.frontend.expression import Expression, array_of, holds_expressions
from nacc.frontend.numpy_calls import NUMPY_FUNCTIONS
from nacc.ir.node import Array
from nacc.ops.gates import SMOOTH_GATES

_CONVERSIONS = ("array", "asarray", "asanyarray", "ascontiguousarray")
_BLANKS = ("zeros", "ones", "empty", "full", "zeros_like", "ones_like", "empty_like", "full_like")
_JOINS = ("concatenate", "stack", "hstack", "vstack", "column_stack", "select", "piecewise")
# These take a list of expressions as one array. The others need to only in the thorough pass.
_STACKING = {*_CONVERSIONS, "max", "amax", "min", "amin", "maximum", "minimum"} | {
    name for gate in SMOOTH_GATES for name in gate.functions
}
# Where math or SciPy means something else than NumPy or the language does.
_OWN_MEANINGS: dict[str, Callable[..., Any]] = {
    "log": lambda z, base=None: (
        functions.log(z) / functions.log(base) if base else functions.log(z)
    ),
    "fsum": functions.sum,
    "softmax": lambda x, axis=None: softmax(x, axis),
    "log_softmax": lambda x, axis=None: log_softmax(x, axis),
}


class StandIns:
    """If `thorough`, new arrays hold objects, so that expressions can be assigned into them."""

    def __init__(self, *, thorough: bool) -> None:
        self._thorough = thorough
        # Each entry keeps its original alive, so that no other object can take its id.
        self._copies: dict[int, tuple[Any, Any]] = {}
        self._namespaces: dict[int, dict[str, Any]] = {}

    def function(self, function: Callable[..., Any]) -> Callable[..., Any]:
        """A copy that sees the stand-ins, as do the other functions of its module."""
        if isinstance(function, MethodType):
            return MethodType(self.function(function.__func__), function.__self__)
        if isinstance(function, functools.partial):
            inner = self.function(function.func)
            return functools.partial(inner, *function.args, **function.keywords)
        if not isinstance(function, FunctionType):
            return explored(function)
        home = function.__globals__
        if id(home) not in self._namespaces:
            namespace = self._namespaces[id(home)] = {"max": _max, "min": _min, **home}
            if self._thorough:
                namespace.setdefault("float", _Float)
            namespace.update({name: self.of(value) for name, value in list(home.items())})
        copy: Callable[..., Any] = self.of(function)
        return copy

    def of(self, value: Any) -> Any:
        if id(value) in self._copies:
            return self._copies[id(value)][1]
        if isinstance(value, FunctionType) and id(value.__globals__) in self._namespaces:
            return self._copied(value)
        if isinstance(value, ModuleType):
            is_known = value.__name__.partition(".")[0] in ("numpy", "scipy", "math")
            return _Module(value, self) if is_known else value
        if isinstance(value, np.ufunc):
            return _Ufunc(value) if self._thorough or value.__name__ in _STACKING else value
        if type(value).__name__ == "norm_gen":
            return _Normal(value)
        if isinstance(value, FunctionType | type(len) | type(np.sum)):
            return self._library_function(value, value.__module__ or "", value.__name__)
        return value

    def _copied(self, old: FunctionType) -> Any:
        cells = tuple(CellType() if _may_change(cell) else cell for cell in old.__closure__ or ())
        namespace = self._namespaces[id(old.__globals__)]
        copy = FunctionType(old.__code__, namespace, None, old.__defaults__, cells)
        copy.__kwdefaults__ = old.__kwdefaults__
        wrapped = explored(copy)
        wrapped.__dict__ = old.__dict__
        # Noted before its cells are filled, since a function may be in its own closure.
        self._copies[id(old)] = old, wrapped
        for cell, original in zip(cells, old.__closure__ or (), strict=True):
            if cell is not original:
                cell.cell_contents = self.of(original.cell_contents)
        return wrapped

    def _library_function(self, original: Any, module: str, name: str) -> Any:
        if module.startswith(("math", "scipy.special")) or (module, name) == (
            "scipy.linalg._misc",
            "norm",
        ):
            translation = _OWN_MEANINGS.get(name) or NUMPY_FUNCTIONS.get(name)
            return _either(original, translation) if translation else original
        if module.partition(".")[0] != "numpy" or name in _JOINS:
            return original
        if name in _BLANKS:
            return functools.partial(_blank, original) if self._thorough else original
        return (
            functools.partial(_on_arrays, original)
            if self._thorough or name in _STACKING
            else original
        )


def _may_change(cell: CellType) -> bool:
    try:
        return callable(cell.cell_contents) or isinstance(cell.cell_contents, ModuleType)
    except ValueError:  # The variable has no value yet.
        return False


class _Module:
    def __init__(self, module: ModuleType, stand_ins: StandIns) -> None:
        self._module, self._stand_ins = module, stand_ins

    def __getattr__(self, name: str) -> Any:
        return self._stand_ins.of(getattr(self._module, name))


def _either(original: Callable[..., Any], translation: Callable[..., Any]) -> Callable[..., Any]:
    def function(*arguments: Any, **keywords: Any) -> Any:
        is_traced = holds_expressions([*arguments, *keywords.values()])
        return (translation if is_traced else original)(*map(_stacked, arguments), **keywords)

    return function


def _stacked(value: Any) -> Any:
    if holds_expressions(value):
        return value if isinstance(value, Expression) else array_of(value)
    is_blank = isinstance(value, np.ndarray) and value.dtype == object
    return value.astype(np.float64) if is_blank else value


def _on_arrays(original: Any, /, *arguments: Any, **keywords: Any) -> Any:
    if not holds_expressions(arguments):
        return original(*arguments, **keywords)
    first, *others = map(_stacked, arguments)
    if original.__name__ not in _CONVERSIONS:
        return original(first, *others, **keywords)
    model: Array = original(np.zeros(first.shape), *others, **keywords)
    if model.dtype.kind not in "fO":
        raise NaccError(f"an expression cannot become an array of {model.dtype}", "Use floats.")
    return first[(None,) * (model.ndim - first.ndim)] if model.ndim > first.ndim else first


def _blank(original: Any, first: Any, /, *arguments: Any, **keywords: Any) -> Any:
    first = np.zeros(first.shape) if isinstance(first, Expression) else first
    array = original(first, *arguments, **keywords)
    if "empty" in original.__name__:
        array[...] = 0
    return array.astype(object) if array.dtype == np.float64 else array


class _Ufunc:
    def __init__(self, original: np.ufunc) -> None:
        self._original = original

    def __getattr__(self, name: str) -> Any:
        return getattr(self._original, name)

    def __call__(self, *operands: Any, **keywords: Any) -> Any:
        return self._original(*map(_stacked, operands), **keywords)

    def reduce(self, array: Any, *arguments: Any, **keywords: Any) -> Any:
        return self._original.reduce(_stacked(array), *arguments, **keywords)


class _Normal:
    """`scipy.stats.norm`, with any parameters that it was frozen with."""

    def __init__(self, original: Any, *parameters: Any, **named: Any) -> None:
        self._original, self._parameters, self._named = original, parameters, named

    def __call__(self, *parameters: Any, **named: Any) -> Any:
        return _Normal(self._original, *parameters, **named)

    def __getattr__(self, name: str) -> Any:
        def translation(x: Any, loc: Any = 0.0, scale: Any = 1.0) -> Expression:
            if name.endswith("sf"):
                x, loc = loc, x
            return special.FUNCTIONS[f"normal_{name.replace('sf', 'cdf')}"](x, loc, scale)

        if name not in ("pdf", "logpdf", "cdf", "logcdf", "sf", "logsf"):
            is_frozen = self._parameters or self._named
            home = self._original(*self._parameters, **self._named) if is_frozen else self._original
            return getattr(home, name)
        method = _either(getattr(self._original, name), translation)
        return lambda *given, **named: method(*given, *self._parameters, **named, **self._named)


def _extreme(builtin: Callable[..., Any], translation: Callable[..., Any]) -> Callable[..., Any]:
    def function(*values: Any, **keywords: Any) -> Any:
        if len(values) == 1 and not isinstance(values[0], Expression):
            values = (list(values[0]),)
        if keywords or not holds_expressions(values):
            return builtin(*values, **keywords)
        return translation(*map(_stacked, values))

    return function


_max, _min = _extreme(builtins.max, functions.max), _extreme(builtins.min, functions.min)


class _FloatType(type):
    dtype = np.dtype(np.float64)  # For `dtype=float`.

    def __instancecheck__(cls, value: Any) -> bool:
        return isinstance(value, float)

    def __call__(cls, value: Any = 0.0) -> Any:
        return value.item() if isinstance(value, Expression) else float(value)


class _Float(metaclass=_FloatType):
    """`float`, which lets an expression through."""
