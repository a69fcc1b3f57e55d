"""Builds expressions again on data of other shapes, by repeating the calls that made them.

`rebuild` lets everything follow the new data. `Prediction` lets only the rows follow, and keeps
what training learnt from its own: means, scales and every other value without a row axis.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from nacc.errors import NaccError, current_place
from nacc.graph import build, functions
from nacc.graph.expression import Constraint, Expression, elementwise
from nacc.graph.node import Array, Data, Draw, Node, RemoteData, Variable, ordered
from nacc.graph.program import Program, make_program

# The key in Program.notes of what has taken the place of each leaf, over all rebuilds.
_SUCCESSORS = "successors"
# Here a length such as len(X) is a number to compute with. Elsewhere it gives a shape.
_ARITHMETIC = (
    elementwise,
    functions.divide,
    functions.power,
    functions.clip,
    functions.max,
    functions.min,
)


def _substituted(value: Any, substitute: Callable[[Expression], Expression]) -> Any:
    """An argument of a call, with another expression for each that it holds."""
    if isinstance(value, Expression):
        return substitute(value)
    if isinstance(value, slice):
        return slice(*_substituted((value.start, value.stop, value.step), substitute))
    if isinstance(value, dict):
        return {key: _substituted(item, substitute) for key, item in value.items()}
    if type(value) is tuple:
        return tuple(_substituted(item, substitute) for item in value)
    if isinstance(value, list) or (isinstance(value, np.ndarray) and value.dtype == object):
        return [_substituted(item, substitute) for item in value]
    return value


def _inputs(expression: Expression) -> list[Expression]:
    found: list[Expression] = []

    def note(each: Expression) -> Expression:
        found.append(each)
        return each

    if expression.recipe:
        _substituted(expression.recipe[1:], note)
    return found


def history(roots: Iterable[Expression], stop: Callable[[Expression], bool]) -> list[Expression]:
    """The roots and all that went into them, inputs first. The walk ends where `stop` holds.

    Dictionaries are keyed by `id`, since `==` between expressions builds a constraint.
    """
    done: dict[int, Expression] = {}
    pending = [(root, False) for root in roots]
    while pending:
        expression, expanded = pending.pop()
        if id(expression) in done:
            continue
        if expanded or stop(expression):
            done[id(expression)] = expression
        else:
            pending.append((expression, True))
            pending += [(each, False) for each in _inputs(expression)]
    return list(done.values())


def _repeat(expression: Expression, substitute: Callable[[Expression], Expression]) -> Expression:
    assert expression.recipe
    arguments, keywords = _substituted(expression.recipe[1:], substitute)
    token = current_place.set(expression.node.place)
    try:
        return expression.recipe.function(*arguments, **keywords)
    finally:
        current_place.reset(token)


def _stand_in(name: str, array: Array) -> Expression:
    return Expression(Data(name, array))


def _following(roots: Sequence[Expression], leaves: dict[Node, Expression]) -> list[Expression]:
    """The roots over other leaves. Variables whose box or start changes join `leaves`."""
    fresh: dict[int, Expression] = {}

    def current(expression: Expression) -> Expression:
        if expression.node in leaves:
            leaf = leaves[expression.node]
            return Expression(leaf.node, boolean=True) if expression.boolean else leaf
        return fresh.get(id(expression), expression)

    for expression in history(roots, lambda each: each.node in leaves):
        changed = any(current(each) is not each for each in _inputs(expression))
        if changed and expression.node not in leaves:
            fresh[id(expression)] = _repeat(expression, current)
            if isinstance(expression.node, Variable):
                leaves[expression.node] = fresh[id(expression)]
    return [current(root) for root in roots]


def rebuild(
    program: Program, objective: Expression, arrays: Mapping[str, Array]
) -> tuple[Program, Expression]:
    """The program and its objective, as they would have been built on these arrays."""
    # All the data are declared anew, since a fingerprint depends on their order.
    leaves: dict[Node, Expression] = {}
    for name, node in program.data.items():
        if isinstance(node, RemoteData) and name not in arrays and node not in program.given:
            leaves[node] = Expression(RemoteData(name, node.rows))
        else:
            leaves[node] = _stand_in(
                name, arrays[name] if name in arrays else program.values([node])[0]
            )
    for variable in program.variables:
        if isinstance(variable.start, Draw) and leaves.keys() & ordered(variable.start[1:]):
            raise NaccError(
                f"the random start of {variable.name} cannot follow data of another shape",
                "Build the circuit again with these data.",
            )
    excesses = [constraint.excess for constraint in program.constraints]
    objective, *rest = _following([objective, *excesses, *program.names.values()], leaves)
    constraints = [
        Constraint(excess, equality=old.equality)
        for excess, old in zip(rest, program.constraints, strict=False)
    ]
    names = dict(zip(program.names, rest[len(excesses) :], strict=True))
    rebuilt = make_program(objective, constraints, names, program.seed)
    earlier = program.notes.get(_SUCCESSORS, {})
    later = {old: leaves.get(new.node, new) for old, new in earlier.items()}
    rebuilt.notes[_SUCCESSORS] = later | leaves
    by_name = {variable.name: variable for variable in rebuilt.variables}
    variables = tuple(by_name[each.name] for each in program.variables)
    return replace(rebuilt, variables=variables, workers=program.workers), objective


def updated(program: Program, expression: Expression) -> Expression:
    """An expression that was written before `program` was rebuilt, over the data it has now."""
    if _SUCCESSORS not in program.notes:
        return expression
    return _following([expression], dict(program.notes[_SUCCESSORS]))[0]


class _Trace(NamedTuple):
    """What became of an expression when the rows were doubled. A count is, say, `len(X)`."""

    expression: Expression
    has_rows: bool
    is_count: bool = False


class Prediction:
    """A value on other rows of the data `names`. `needed` names the data that it reads by row.

    Which values have a row axis is learnt by building them once more on twice the training rows,
    so that no coincidence between lengths can mislead.
    """

    def __init__(self, program: Program, target: Expression, names: Collection[str]) -> None:
        self._program, self._target = program, target
        self._names = {node: name for name, node in program.data.items()}
        named = [program.data[name] for name in names]
        self._row_counts = {node.shape[0] for node in named if node.shape}
        # Data as long as the replaced ones go with them row by row, unless the shapes say not.
        alike = [node for node in self._names if self._row_counts.intersection(node.shape[:1])]
        try:
            self._probe({*named, *(node for node in alike if isinstance(node, Data))})
        except NaccError:
            self._probe(set(named))
        if id(target) not in self._traces:
            raise NaccError(
                f"this value has no row for each row of {' or '.join(names)}, so it cannot change",
                "Ask for a value that is computed row by row. To change a setting or a statistic "
                "of the data, use --data or with_data.",
            )
        self._steps = history([target], self._is_end)
        self.needed = [
            self._names[node]
            for node in dict.fromkeys(step.node for step in self._steps)
            if node in self._leaves
        ]

    def _is_end(self, expression: Expression) -> bool:
        return expression.node in self._leaves or id(expression) not in self._traces

    def _probe(self, leaves: set[Node]) -> None:
        self._leaves = leaves
        self._traces: dict[int, _Trace] = {}
        failures: dict[int, NaccError] = {}
        for expression in history([self._target], lambda each: each.node in leaves):
            failed = [failures[id(each)] for each in _inputs(expression) if id(each) in failures]
            try:
                if failed:
                    raise failed[0]
                if (trace := self._trace(expression)) is not None:
                    self._traces[id(expression)] = trace
            except NaccError as error:
                # A statistic is kept, so it does not matter that it cannot be computed anew.
                if expression.node.varies or self._row_counts.intersection(expression.shape):
                    failures[id(expression)] = error.with_traceback(None)
        if id(self._target) in failures:
            raise _tied_to_training(failures[id(self._target)])

    def _trace(self, expression: Expression) -> _Trace | None:
        """None for an expression that keeps its training value."""
        node = expression.node
        if node in self._leaves:
            return _Trace(self._doubled(node), has_rows=bool(node.shape))
        traces = self._traces_of_inputs(expression)
        if not traces or isinstance(node, Variable):
            return None
        result = self._again(expression, {key: trace.expression for key, trace in traces.items()})
        if result.shape != expression.shape:
            return _Trace(result, has_rows=True)
        if build.constant_value(result.node) is not None:
            return _Trace(result, has_rows=False, is_count=True)
        if all(trace.is_count for trace in traces.values()):
            return None
        is_statistic = not node.varies and any(trace.has_rows for trace in traces.values())
        return None if is_statistic else _Trace(result, has_rows=False)

    def _doubled(self, leaf: Node) -> Expression:
        if self._program.holders([leaf]):
            return Expression(build.concat([leaf, leaf], 0))
        (array,) = self._program.values([leaf])
        return _stand_in(self._names[leaf], np.concatenate([array, array]) if array.ndim else array)

    def _traces_of_inputs(self, expression: Expression) -> dict[int, _Trace]:
        keys = map(id, _inputs(expression))
        return {key: self._traces[key] for key in keys if key in self._traces}

    def _again(self, expression: Expression, fresh: Mapping[int, Expression]) -> Expression:
        """Repeats one call. A row's value must not depend on how many rows come with it, so
        arithmetic on rows sees the training count, while a total over them sees the new one.
        """
        assert expression.recipe
        traces = self._traces_of_inputs(expression)
        keeps_counts = expression.recipe.function in _ARITHMETIC and any(
            trace.has_rows for trace in traces.values()
        )

        def current(each: Expression) -> Expression:
            is_kept = keeps_counts and id(each) in traces and traces[id(each)].is_count
            node = fresh[id(each)].node if id(each) in fresh and not is_kept else each.node
            # Training passed the check on broadcasts, which a new length might fail by chance.
            return Expression(node, boolean=each.boolean, spread=True)

        return _repeat(expression, current)

    def node(self, arrays: Mapping[str, Array]) -> Node:
        """The value's node over `arrays`, which must hold all that is `needed`."""
        self._check(arrays)
        leaves = {self._program.data[name]: _stand_in(name, arrays[name]) for name in self.needed}
        fresh: dict[int, Expression] = {}
        for step in self._steps:
            if step.node in leaves:
                fresh[id(step)] = leaves[step.node]
            elif id(step) in self._traces:
                fresh[id(step)] = self._again(step, fresh)
        return fresh[id(self._target)].node

    def _check(self, arrays: Mapping[str, Array]) -> None:
        if missing := [name for name in self.needed if name not in arrays]:
            raise NaccError(
                f"this value also reads {' and '.join(missing)} row by row, which was not replaced",
                f"Give the new rows of {missing[0]} too, or ask for a value that does not need it.",
            )
        first_of_length: dict[tuple[int, ...], str] = {}
        for name in self.needed:
            old, new = self._program.data[name].shape, arrays[name].shape
            if len(new) != len(old) or new[1:] != old[1:] or 0 in new[:1]:
                wanted = ", ".join(["rows", *map(str, old[1:])]) if old else ""
                raise NaccError(
                    f"the new {name} has shape {new}, not ({wanted})",
                    "Give one or more rows, each with the columns that training had.",
                )
            other = first_of_length.setdefault(old[:1], name)
            if arrays[other].shape[:1] != new[:1]:
                raise NaccError(
                    f"the new {other} and {name} differ in length: {len(arrays[other])}, {new[0]}",
                    "Give them the same rows.",
                )


def _tied_to_training(error: NaccError) -> NaccError:
    return NaccError(
        "this value is tied to the number of training rows, so it cannot take other rows",
        "Declare every array that has a row for each example as data, and replace it too. "
        "In a reshape, write -1 for the number of rows.",
        error.place,
    )
