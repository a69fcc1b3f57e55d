"""The functions that a file may call, and how the arguments of a call are matched to them."""

import inspect
import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

from nacc.errors import NaccError
from nacc.frontend import declare, functions
from nacc.frontend.expression import Expression, whole_number
from nacc.frontend.library import FUNCTIONS
from nacc.language.values import Listed, Numeric, Value, expression, numeric
from nacc.ops.gates import GATES

CONSTANTS: dict[str, Value] = {
    "pi": math.pi,
    "π": math.pi,
    "inf": math.inf,
    "None": None,
    "True": True,
    "False": False,
}
# In NumPy a second argument of norm is its order.
_OTHER_NORMS = " It is Euclidean: write sum(abs(x)) or max(abs(x)) for the others."


class Signature(NamedTuple):
    """`optional` parameters may be given by position, and `named` ones only by keyword."""

    required: tuple[str, ...]
    optional: tuple[str, ...] = ()
    named: tuple[str, ...] = ()
    variadic: bool = False

    def bind(
        self, name: str, keywords: Sequence[str | None], values: Sequence[Value]
    ) -> dict[str, Value]:
        """Each value under its parameter, in the order written. Further operands are numbered."""
        positional = self.required + self.optional
        bound: dict[str, Value] = {}
        for at, (keyword, value) in enumerate(zip(keywords, values, strict=True)):
            if keyword is None and at and keywords[at - 1]:
                raise self._misuse(name, "has a plain argument after a named one")
            if keyword is None and at >= len(positional) and not self.variadic:
                by_keyword = ", or needs `axis=` before one" * ("axis" in self.named)
                error = self._misuse(name, f"has too many arguments{by_keyword}")
                raise NaccError(error.message, error.advice + _OTHER_NORMS * (name == "norm"))
            if keyword is not None and keyword not in positional + self.named:
                raise self._misuse(name, f"has no parameter {keyword}")
            if keyword in bound:
                raise self._misuse(name, f"is given {keyword} twice")
            bound[keyword or (positional[at] if at < len(positional) else str(at))] = value
        for parameter in self.required:
            if parameter not in bound:
                raise self._misuse(name, f"lacks its argument {parameter}")
        return bound

    def _misuse(self, name: str, fault: str) -> NaccError:
        more = ["..."] * self.variadic
        usage = [*self.required, *more, *(f"{each}=" for each in self.optional + self.named)]
        return NaccError(f"{name} {fault}", f"Call it as {name}({', '.join(usage)}).")


class Builtin(NamedTuple):
    function: Callable[..., Value]
    signature: Signature

    def call(self, name: str, keywords: Sequence[str | None], values: Sequence[Value]) -> Value:
        if keywords == (None,) and self.signature is _GATE:
            return self.function(numeric(values[0]))
        bound = self.signature.bind(name, keywords, values)
        checked = {key: _CHECKS.get(key, numeric)(value) for key, value in bound.items()}
        further = [key for key in checked if key.isdigit()]
        leading = [checked.pop(key) for key in (*self.signature.required, *further)]
        return self.function(*leading, **checked)


def _optional(value: Value) -> Numeric | None:
    return None if value is None else numeric(value)


def _flag(name: str, value: Value) -> bool:
    if not isinstance(value, bool):
        raise NaccError(f"{name} must be True or False", f"Write {name}=True, or leave it out.")
    return value


def _arrays(value: Value) -> list[Numeric]:
    if not isinstance(value, Listed):
        raise NaccError(
            "the arrays to join must be written as a list",
            "Put them in square brackets, as in concat([a, b]).",
        )
    return [numeric(part) for part in value.parts]


def _text(value: Value) -> str:
    if not isinstance(value, str):
        raise NaccError("expected a name in quotes", 'Write, say, "table.csv".')
    return value


def _columns(value: Value) -> list[str | int]:
    """Names of columns, or their positions."""
    columns: list[str | int] = []
    for part in value.parts if isinstance(value, Listed) else [value]:
        if isinstance(part, str):
            columns.append(part)
        else:
            columns.append(whole_number(numeric(part), "the position of a column"))
    return columns


def _length(array: Numeric) -> Expression:
    if not expression(array).shape:
        raise NaccError("a scalar has no length", "Declare it with a shape, such as x[1].")
    return functions.shape_of(array)[0]


_CHECKS: dict[str, Callable[[Value], Any]] = {
    "axis": _optional,
    "lo": _optional,
    "hi": _optional,
    "keepdims": partial(_flag, "keepdims"),
    "rowvar": partial(_flag, "rowvar"),
    "header": partial(_flag, "header"),
    "arrays": _arrays,
    **dict.fromkeys(("path", "output", "subscripts", "mode", "approximate"), _text),
    "column": _columns,
    "columns": _columns,
    "drop": _columns,
}
_GATE = Signature(("z",))
_REDUCTION = Signature(("array",), named=("axis", "keepdims"))
# The language has its own names for these parameters, and takes some only by keyword.
_SIGNATURES = {
    name: signature
    for names, signature in {
        "sum mean norm logsumexp prod": _REDUCTION,
        "std var": _REDUCTION._replace(named=("axis", "ddof", "keepdims")),
        "max min maximum minimum": _REDUCTION._replace(variadic=True),
        "clip": Signature(("z", "lo", "hi")),
        "eye": Signature(("n",)),
        "arange": Signature(("n",), variadic=True),
        "one_hot": Signature(("labels", "k")),
        "einsum": Signature(("subscripts",), variadic=True),
        "atleast_1d atleast_2d": _GATE,
    }.items()
    for name in names.split()
} | {
    name: _GATE if gate.arity == 1 else Signature(tuple("abcdefgh"[: gate.arity]))
    for gate in GATES.values()
    for name in gate.functions
}


def _signature(function: Callable[..., Value]) -> Signature:
    parameters = inspect.signature(function).parameters.values()
    required = tuple(each.name for each in parameters if each.default is each.empty)
    optional = [each for each in parameters if each.name not in required and each.name != "out"]
    return Signature(
        required,
        tuple(each.name for each in optional if each.kind is not each.KEYWORD_ONLY),
        tuple(each.name for each in optional if each.kind is each.KEYWORD_ONLY),
    )


BUILTINS = {
    **{
        name: Builtin(each, _SIGNATURES.get(name) or _signature(each))
        for name, each in FUNCTIONS.items()
    },
    "len": Builtin(_length, Signature(("array",))),
    "normal": Builtin(declare.normal, Signature(("mean", "scale"))),
    "uniform": Builtin(declare.uniform, Signature(("lo", "hi"))),
}
# These two read files, so each program supplies its own functions for them.
LOAD = Signature(("path",), named=("column", "columns", "drop", "header"))
ONNX = Signature(("path", "x"), named=("output",))
