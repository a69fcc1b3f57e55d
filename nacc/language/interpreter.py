"""Carries out a file's statements, and so builds its program."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from nacc.errors import NaccError, Place, current_place
from nacc.frontend import declare, functions
from nacc.frontend.expression import Constraint, Expression, whole_number
from nacc.ir.node import Draw, Node
from nacc.language import advice, values
from nacc.language.library import BUILTINS, LOAD, ONNX, Builtin
from nacc.language.loading import Loader
from nacc.language.machine import Machine
from nacc.language.syntax import Module, Statement
from nacc.language.values import Value
from nacc.program.program import Program, make_program


class Interpreter:
    def __init__(self, module: Module, loader: Loader) -> None:
        readers = {"load": Builtin(loader.load, LOAD), "onnx": Builtin(loader.onnx, ONNX)}
        self._module = module
        self._loader = loader
        self._machine = Machine(module.definitions, {**BUILTINS, **readers})
        self._names = self._machine.names
        self._declared: dict[str, Statement] = {}
        self._data: dict[str, Node] = {}
        self._constraints: list[Constraint] = []
        self._result: tuple[Expression, Place] | None = None
        self._repeats = 1
        self._looked_ahead = False
        self._actions: dict[str, Callable[[Statement], None]] = {
            "assignment": self._assign,
            "const": self._const,
            "data": self._declare_data,
            "input": self._variable,
            "bias": self._variable,
            "for": self._loop,
            "require": self._require,
            "output": self._output,
        }

    def program(self, seed: int) -> Program:
        self._machine.budget.charge_calls(self._module.statements)
        self._execute(self._module.statements)
        if self._result is None:
            raise advice.missing_output(self._module)
        output, place = self._result
        current_place.set(place)
        names = {
            name: values.expression(value)
            for name, value in self._names.items()
            if values.is_numeric(value)
        }
        try:
            program = make_program(output, self._constraints, names, seed)
        except NaccError as error:
            self._machine.suggest_axis(error, [output])
            raise
        program = replace(
            program,
            data={**self._data, **program.data},
            workers=self._loader.workers,
            files=self._loader.files,
        )
        self._check_values(program)
        return program

    def _check_values(self, program: Program) -> None:
        """An empty box, or a value that is not finite, is the file's fault: report it now."""
        _ = program.region
        # A pass over long data costs too much to make twice, so their faults wait for their use.
        if self._machine.budget.has_pending_values and not program.reads_long_data(program.roots):
            program.fixed_values(program.roots)

    def _execute(self, statements: Sequence[Statement]) -> None:
        for statement in statements:
            self._actions[statement.kind](statement)

    def _values(self, statement: Statement) -> list[Value]:
        results = self._machine.run(statement.code)
        current_place.set(statement.place)
        return results

    def _check_free(self, statement: Statement) -> None:
        earlier = self._declared.get(statement.name)
        if earlier is statement:
            raise NaccError(
                f"each pass of the loop would declare {statement.name} again",
                "Declare it before the loop, with one more axis to index, or use a plain name.",
                statement.place,
            )
        if earlier:
            raise NaccError(
                f"{statement.name} is already declared, as {earlier.kind} on line "
                f"{earlier.place.line}",
                "Choose another name.",
                statement.place,
            )

    def _declare(self, statement: Statement) -> None:
        self._check_free(statement)
        self._declared[statement.name] = statement

    def _name(self, name: str, value: Value) -> None:
        # A named number is one node, however often it is used.
        self._names[name] = values.expression(value) if isinstance(value, float) else value

    def _assign(self, statement: Statement) -> None:
        self._check_free(statement)
        self._name(statement.name, self._values(statement)[0])

    def _const(self, statement: Statement) -> None:
        self._declare(statement)
        value = self._values(statement)[0]
        _refuse_variables(statement, value)
        self._name(statement.name, value)

    def _declare_data(self, statement: Statement) -> None:
        self._declare(statement)
        self._loader.begin(statement.name)
        value = values.expression(self._values(statement)[0])
        _refuse_variables(statement, value)
        self._names[statement.name], self._data[statement.name] = self._loader.finish(value)
        self._machine.budget.hold(self._data[statement.name])

    def _variable(self, statement: Statement) -> None:
        self._declare(statement)
        parts: dict[str, Any] = {
            part: value if part == "start" and isinstance(value, Draw) else values.numeric(value)
            for part, value in zip(statement.parts, self._values(statement), strict=True)
        }
        variable = getattr(declare, statement.kind)(statement.name, **parts)
        self._machine.budget.hold(variable.node)
        self._names[statement.name] = variable

    def _loop(self, loop: Statement) -> None:
        self._check_free(loop)
        if not self._looked_ahead:
            self._looked_ahead = True
            self._machine.budget.foresee(self._module.statements, self._known_passes)
        counter, repeats = self._counter(loop), self._repeats
        passes = _length(counter)
        self._machine.budget.charge_loop(loop, passes, repeats)
        for done, number in enumerate(counter):
            self._repeats = repeats * (passes - done)
            self._names[loop.name] = float(number)
            self._execute(loop.body)
        self._repeats = repeats

    def _counter(self, loop: Statement) -> range:
        ends = [whole_number(values.numeric(end), "a range") for end in self._values(loop)]
        if len(ends) > 3 or ends[2:] == [0]:
            raise NaccError(
                "a range takes one to three numbers, and its step cannot be 0",
                "Write range(stop), range(start, stop) or range(start, stop, step).",
            )
        return range(*ends)

    def _known_passes(self, loop: Statement) -> int:
        """How often a loop will run, or 0 if that depends on more than is declared by now."""
        for kind, detail, _ in loop.code:
            is_defined = kind == "call" and detail[0] in self._module.definitions
            if is_defined or (kind == "name" and detail not in self._declared):
                return 0
        return _length(self._counter(loop))

    def _require(self, statement: Statement) -> None:
        sides = [values.numeric(side) for side in self._values(statement)]
        for relation, left, right in zip(statement.parts, sides, sides[1:], strict=False):
            if relation not in ("<=", ">=", "=="):
                raise NaccError(
                    f"a constraint cannot use `{relation}`",
                    "Use <=, >= or ==, with a small margin if the sides must differ.",
                )
            constraint = functions.require(relation, left, right)
            if constraint.excess.size == 0:
                continue
            if not constraint.excess.node.varies:
                raise NaccError(
                    "this constraint depends on no variable",
                    "Leave it out: no solver can change whether it holds.",
                )
            self._constraints.append(constraint)

    def _output(self, statement: Statement) -> None:
        if self._result:
            raise NaccError(
                f"there is already an output, on line {self._result[1].line}",
                "A file describes one function. Add its terms up, and output the total once.",
                statement.place,
            )
        self._result = values.expression(self._values(statement)[0]), statement.place


def _length(counter: range) -> int:
    """`len` overflows on a huge range."""
    return max(0, -((counter.start - counter.stop) // counter.step))


def _refuse_variables(statement: Statement, value: Value) -> None:
    if values.is_numeric(value) and values.expression(value).node.varies:
        raise NaccError(
            f"{statement.kind} {statement.name} depends on a variable",
            f"Leave out the word `{statement.kind}` to name any value.",
        )
