"""Puts the module together: its arrays, the gates that it uses, both variants and its interface."""

import hashlib
import inspect
import textwrap
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from nacc.backend.loops.statements import Apply
from nacc.backend.runtime.binding import written
from nacc.backend.source import expressions, functions
from nacc.backend.source.body import LOCALS, Body
from nacc.backend.source.names import Lines, Namespace, authors_names
from nacc.backend.source.variant import Variant
from nacc.floating import ieee_mode
from nacc.ir.arrays import AnyArray
from nacc.ir.collection import paused_collection
from nacc.ir.node import Node, Variable, viewed
from nacc.program.program import Program
from nacc.transform.algebra import Argument

_LARGEST_LITERAL = 64
_JIT = '@njit(error_model="numpy")'
_FUNCTIONS = dict(inspect.getmembers(functions, inspect.isfunction))
_GLOBALS = (
    *(
        "math",
        "np",
        "njit",
        "register_jitable",
        "Path",
        "dimension",
        "start",
        "lower",
        "upper",
        "stamp",
    ),
    *("value", "value_and_grad", "relu_variant", "softrelu_variant"),
    *("file", "allow_pickle"),  # These would be taken for arguments of np.savez.
)
_MODULE = '''\
"""A circuit's value and gradient, written by `nacc compile --emit numba`.

value(x, smoothing) and value_and_grad(x, smoothing) take a flat point, such as `start`, from Python
or from @njit code. A positive smoothing is the width of the softrelu variant. Constraints are left
out. `lower` and `upper` are the box, and d_h is the gradient by h.
"""

import math
from pathlib import Path

import numpy as np
from numba import njit
from numba.extending import register_jitable

dimension = {dimension}
{arrays}


{definitions}


# These three stay Python for a caller in Python, who then waits for just one variant to compile.
@register_jitable
def _evaluate(x, smoothing, gradient):
    point = np.asarray(x, np.float64).ravel()
    if point.size != dimension:
        raise ValueError("the point must have {dimension} numbers")
    if smoothing == 0:
        return relu_variant(point, gradient)
    if not {least!r} <= smoothing < np.inf:
        raise ValueError("the smoothing width must be 0 or a positive number")
    return softrelu_variant(point, float(smoothing), gradient)


@register_jitable
def value(x, smoothing={smoothing!r}):
    return _evaluate(x, smoothing, np.empty(0))


@register_jitable
def value_and_grad(x, smoothing={smoothing!r}):
    gradient = np.empty(dimension)
    return _evaluate(x, smoothing, gradient), gradient
'''
# Loops check no index, so they must never meet the arrays of another circuit.
_LOADING = """
with np.load(Path(__file__).with_name({file!a})) as _stored:
    if _stored["stamp"] != "{stamp}":
        raise ImportError("the arrays beside this module were written for another")
"""


class EmittedModule(NamedTuple):
    """`arrays` belong in the .npz file that the text names, if there are any."""

    text: str
    arrays: dict[str, AnyArray]


@ieee_mode()
@paused_collection()
def numba_module(
    program: Program, array_file: str | None = None, smoothing: float = 0.0
) -> EmittedModule:
    """With no `array_file`, the text holds all arrays. `smoothing` is the functions' default."""
    source = Lines()
    names = authors_names(program, source)
    variants = {
        "relu_variant(point, gradient)": Variant(program, names, soft=False),
        "softrelu_variant(point, width, gradient)": Variant(program, names, soft=True),
    }
    definitions = [f"{_JIT}\n{text}" for text in _gate_functions(list(variants.values()))]
    namespace = Namespace([*_GLOBALS, *LOCALS, *_FUNCTIONS, "abs", "min", "max", "range", "float"])
    arguments = [argument for variant in variants.values() for argument in variant.arguments]
    constants, fixed = _constants(program, arguments, names, namespace)
    for heading, variant in variants.items():
        body = "\n".join(Body(program, variant, constants, namespace, source).lines())
        definitions.append(f"{_JIT}\ndef {heading}:\n{textwrap.indent(body.strip(), '    ')}")
    region = program.region._asdict()
    assignments, stored = _arrays(region, fixed, array_file)
    text = _MODULE.format(
        dimension=program.dimension,
        arrays=assignments,
        definitions="\n\n\n".join(definitions),
        least=float(np.finfo(float).tiny),
        smoothing=float(smoothing),
    )
    return EmittedModule(text, stored)


def _gate_functions(variants: list[Variant]) -> list[str]:
    statements = [each for variant in variants for each in (*variant.forward, *variant.backward)]
    used = {term.gate.name for each in statements for term in each.terms if isinstance(term, Apply)}
    used.update(each.call.routine for each in statements if each.call)
    needed = sorted(used & _FUNCTIONS.keys())
    for name in needed:
        called = _FUNCTIONS[name].__code__.co_names
        needed += [each for each in called if each in _FUNCTIONS and each not in needed]
    return [inspect.getsource(_FUNCTIONS[name]).rstrip() for name in sorted(needed)]


def _constants(
    program: Program, arguments: list[Argument], names: Mapping[Node, str], namespace: Namespace
) -> tuple[dict[Argument, str], dict[str, AnyArray]]:
    """The name of each fixed argument, and the array of each name. Equal arrays share a name."""
    fixed = [each for each in arguments if each.written and not isinstance(each.written, Variable)]
    constants, arrays, known = {}, {}, dict[object, str]()
    for argument, value in zip(fixed, program.values(list(map(written, fixed))), strict=True):
        node = written(argument)
        array = np.array(value, np.int64 if argument.whole else np.float64, order="C", copy=None)
        key = (array.shape, argument.whole, names.get(node), hashlib.sha256(array.data).digest())
        if key not in known:
            wish = "positions" if argument.whole else "constant"
            if viewed(node) in names:
                wish = f"{names[viewed(node)]}_part"
            known[key] = namespace.claim(names.get(node, wish))
            arrays[known[key]] = array.reshape(()) if array.size == 1 else array
        constants[argument] = known[key]
    return constants, arrays


def _arrays(
    region: Mapping[str, AnyArray], fixed: Mapping[str, AnyArray], file: str | None
) -> tuple[str, dict[str, AnyArray]]:
    """The statements that define the arrays, and those arrays that they load from the file."""
    lines, stored, digest = [], {}, hashlib.sha256()
    for name, array in {**region, **fixed}.items():
        if array.size > 1 and name in region and (array == array[0]).all():
            lines.append(f"{name} = np.full(dimension, {expressions.number(array.item(0)).text})")
        elif file is None or array.size <= _LARGEST_LITERAL:
            lines.append(f"{name} = {_literal(array)}")
        else:
            stored[name] = array
            digest.update(repr((name, array.shape)).encode())
            digest.update(array.data)
    if not stored:
        return "\n".join(lines), {}
    stamp = digest.hexdigest()[:16]
    lines.append(_LOADING.format(file=file, stamp=stamp).rstrip())
    lines += [f"    {name} = _stored[{name!r}]" for name in stored]
    return "\n".join(lines), {**stored, "stamp": np.array(stamp)}


def _literal(array: AnyArray) -> str:
    numbers = ", ".join(expressions.number(each).text for each in array.ravel().tolist())
    if not array.shape:
        return numbers
    if len(rows := textwrap.wrap(numbers, 96, break_on_hyphens=False)) > 1:
        numbers = "".join(f"\n    {row}" for row in rows) + "\n"
    kind = ", np.int64" * (array.dtype.kind == "i")
    return f"np.array([{numbers}]{kind})" + f".reshape({array.shape})" * (array.ndim > 1)
