"""Runs the code of an expression, with `current_place` at each term as it is built."""

from collections.abc import Mapping
from typing import Any

from nacc.errors import NaccError, Place, current_place
from nacc.frontend.expression import Expression
from nacc.ir.node import Node, ordered
from nacc.language import advice, values
from nacc.language.budget import ExpansionBudget
from nacc.language.library import CONSTANTS, Builtin, Signature
from nacc.language.syntax import Code, Kind, Statement
from nacc.language.values import Value


class Machine:
    """`names` holds what the statements have named so far."""

    def __init__(
        self, definitions: Mapping[str, Statement], builtins: Mapping[str, Builtin]
    ) -> None:
        self.names: dict[str, Value] = {}
        self.budget = ExpansionBudget(definitions)
        self._definitions = definitions
        self._builtins = builtins
        self._possible_axes: dict[Node, str] = {}

    def run(self, code: Code, arguments: Mapping[str, Value] | None = None) -> list[Value]:
        """The values that `code` leaves. `arguments` are those of the function that it is in."""
        stack: list[Value] = []
        for kind, detail, place in code:
            if kind == "literal":
                stack.append(detail)
            elif kind != "name":
                current_place.set(place)
                first = len(stack) - _operand_count(kind, detail)
                stack[first:] = (self._apply(kind, detail, stack[first:]),)
            elif arguments and detail in arguments:
                stack.append(arguments[detail])
            elif detail in self.names:
                stack.append(self.names[detail])
            else:
                stack.append(self._constant(detail, place, arguments or {}))
        return stack

    def _apply(self, kind: Kind, detail: Any, operands: list[Value]) -> Value:
        try:
            result = self._compute(kind, detail, operands)
        except NaccError as error:
            self.suggest_axis(error, operands)
            raise
        if isinstance(result, Expression) and result.node.shape and not result.node.varies:
            self.budget.hold(result.node)
        return result

    def _compute(self, kind: Kind, detail: Any, operands: list[Value]) -> Value:
        if kind == "binary":
            return values.binary(detail, *operands)
        if kind == "call":
            return self._call(detail[0], detail[1], operands)
        if kind == "index":
            return values.subscript(operands[0], operands[1:])
        if kind == "signed":
            return values.signed(detail, operands[0])
        if kind == "array":
            return values.Listed(operands)
        if kind == "slice":
            written = iter(operands)
            return slice(*(next(written) if present else None for present in detail))
        return values.attribute(detail, operands[0])

    def _call(self, name: str, keywords: tuple[str | None, ...], operands: list[Value]) -> Value:
        if name in self._definitions:
            return self._expand(self._definitions[name], keywords, operands)
        if name not in self._builtins:
            raise advice.unknown_function(name, [*self._definitions, *self._builtins], self.names)
        result = self._builtins[name].call(name, keywords, operands)
        if name in ("max", "min") and keywords == (None, None) and isinstance(result, Expression):
            axis = operands[1]
            if isinstance(axis, float) and result.ndim and axis in range(-1, result.ndim):
                self._possible_axes[result.node] = advice.axis_meant(name, int(axis))
        return result

    def _expand(
        self, function: Statement, keywords: tuple[str | None, ...], operands: list[Value]
    ) -> Value:
        call = current_place.get()
        arguments = Signature(function.parts).bind(function.name, keywords, operands)
        try:
            return self.run(function.code, arguments)[0]
        except NaccError as error:
            if call and error.place and error.place.line != call.line:
                error.advice += f"\nThis is in {function.name}, as called on line {call.line}."
            raise

    def _constant(self, name: str, place: Place, arguments: Mapping[str, Value]) -> Value:
        if name in CONSTANTS:
            return CONSTANTS[name]
        current_place.set(place)
        known = [*arguments, *self.names, *CONSTANTS]
        raise advice.unknown_name(name, known, [*self._definitions, *self._builtins])

    def suggest_axis(self, error: NaccError, operands: list[Value]) -> None:
        """Points at a `max(A, 1)` whose shape, unreduced, is one that the error complains of."""
        nodes = [operand.node for operand in operands if isinstance(operand, Expression)]
        shapes = {node.shape for node in nodes if str(node.shape) in error.message}
        for node in reversed(ordered(nodes) if shapes and self._possible_axes else []):
            if node in self._possible_axes and node.shape in shapes:
                error.advice += f"\n{self._possible_axes.pop(node)}"
                return


def _operand_count(kind: Kind, detail: Any) -> int:
    if kind == "binary":
        return 2
    if kind == "call":
        return len(detail[1])
    if kind == "slice":
        return sum(detail)
    if kind in ("array", "index"):
        return int(detail) + (kind == "index")
    return 1
