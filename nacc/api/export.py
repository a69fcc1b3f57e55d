"""Writes a circuit as a Python module that needs neither its source nor its data files.

The module that nacc itself loads holds the graph as one JSON string, so nothing that a user wrote
can become code.
"""

import base64
import contextlib
import json
from dataclasses import replace
from pathlib import Path
from typing import Any, cast

import numpy as np

from nacc.errors import NaccError
from nacc.files.atomic import is_stream, replacing
from nacc.frontend.expression import Constraint, Expression
from nacc.ir import build
from nacc.ir import node as nodes
from nacc.ir.node import Array, Node, Shape
from nacc.ops.dispatch import MissingRuleError
from nacc.program.fingerprint import elements, signature
from nacc.program.program import Program, make_program

FORMAT = 1
_LINE = 88
_MODULE = '''\
"""A compiled circuit, written by `nacc compile`.

value(x) and value_and_grad(x) take a flat point, such as `start`. jitted is value_and_grad for
@njit code. `circuit` is a nacc.Circuit, which can solve, analyze or compile the other variant.
"""

from nacc.api import restore

circuit = restore(
{literals}
)
dimension, start = circuit.dimension, circuit.start
kernel = circuit.compile(smoothing={smoothing!r})
value, value_and_grad, jitted = kernel.value, kernel.value_and_grad, kernel.jitted
'''


def module_text(program: Program, smoothing: float = 0.0) -> str:
    text = json.dumps(_describe(program), separators=(",", ":"))
    lines = (f"    {text[at : at + _LINE]!a}" for at in range(0, len(text), _LINE))
    return _MODULE.format(literals="\n".join(lines), smoothing=float(smoothing))


def array_path(module: str) -> Path | None:
    """Where a module of Numba code keeps its large arrays. One sent to a pipe holds them itself."""
    return None if is_stream(module) else Path(module).with_name(f"{Path(module).stem}.arrays.npz")


def numba_text(program: Program, smoothing: float = 0.0, arrays: Path | None = None) -> str:
    """A module that needs only NumPy and Numba. Any large arrays are written to `arrays`."""
    from nacc.backend.kernel import is_soft
    from nacc.backend.source.module import numba_module

    is_soft(smoothing)
    text, stored = numba_module(program, arrays.name if arrays else None, smoothing)
    if arrays and stored:
        with replacing(arrays) as file:
            np.savez(file, **cast(dict[str, Any], stored))
    return text


def _describe(program: Program) -> dict[str, Any]:
    boxes = [side for each in program.variables for side in (each, each.lower, each.upper)]
    listed = nodes.ordered([*program.roots, *boxes])
    numbers = {node: number for number, node in enumerate(listed)}
    starts = dict(zip(program.variables, program.split(program.region.start), strict=True))
    rows = []
    for node in listed:
        row, operands = signature(node), node.operands
        if isinstance(node, nodes.Variable):
            row, operands = (
                [*row, node.name, node.role, _pack(starts[node])],
                (node.lower, node.upper),
            )
        elif isinstance(node, nodes.Data):
            row += [node.name, _pack(node.value)]
        elif isinstance(node, nodes.Constant):
            row += [_pack(node.value)]
        rows.append([[numbers[operand] for operand in operands], *row])
    return {
        "format": FORMAT,
        "nodes": rows,
        "output": numbers[program.output],
        "variables": [numbers[variable] for variable in program.variables],
        "constraints": [[numbers[each.excess.node], each.equality] for each in program.constraints],
    }


def _pack(array: Array) -> str:
    return base64.b64encode(elements(array)).decode()


def _unpack(text: str, shape: Shape) -> Array:
    return build.float_array(np.frombuffer(base64.b64decode(text), "<f8").reshape(shape))


def read_program(text: str) -> Program:
    """The program in a module's JSON string."""
    description = json.loads(text)
    if description["format"] != FORMAT:
        raise NaccError("another release of nacc wrote this module", "Run `nacc compile -o` again.")
    made: list[Node] = []
    for operands, kind, shape, *details in description["nodes"]:
        made.append(_node(kind, tuple(shape), [made[number] for number in operands], details))
    constraints = [
        Constraint(Expression(made[number]), equality=equality)
        for number, equality in description["constraints"]
    ]
    variables = [made[number] for number in description["variables"]]
    declared = [each for each in variables if isinstance(each, nodes.Variable)]
    names = {variable.name: Expression(variable) for variable in declared}
    program = make_program(Expression(made[description["output"]]), constraints, names)
    return replace(program, variables=tuple(declared))


def _node(kind: str, shape: Shape, operands: list[Node], details: list[Any]) -> Node:
    match kind, details:
        case "constant", [packed]:
            return nodes.Constant(_unpack(packed, shape))
        case "data", [name, packed]:
            return nodes.Data(name, _unpack(packed, shape))
        case "variable", [name, role, packed]:
            start = nodes.Constant(_unpack(packed, shape))
            return nodes.Variable(name, role, shape, (operands[0], operands[1]), start)
    with contextlib.suppress(MissingRuleError):
        return nodes.OPERATIONS[kind].of(operands, shape, *details)
    raise NaccError(f"this module holds an unknown node, {kind}", "Run `nacc compile -o` again.")
