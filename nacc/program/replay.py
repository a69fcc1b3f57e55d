"""Builds expressions again on data of other shapes, by repeating the calls that made them."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from nacc.errors import NaccError, current_place
from nacc.frontend.expression import Constraint, Expression
from nacc.ir.node import Array, Draw, Node, Variable, ordered
from nacc.ir.sparse import data_node
from nacc.program.program import Program, make_program
from nacc.streaming.remote import RemoteData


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


def inputs_of(expression: Expression) -> list[Expression]:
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
            pending += [(each, False) for each in inputs_of(expression)]
    return list(done.values())


def repeat(expression: Expression, substitute: Callable[[Expression], Expression]) -> Expression:
    assert expression.recipe
    arguments, keywords = _substituted(expression.recipe[1:], substitute)
    token = current_place.set(expression.node.place)
    try:
        return expression.recipe.function(*arguments, **keywords)
    finally:
        current_place.reset(token)


def check_lengths(old: Expression, new: Expression, before: float) -> None:
    """Refuses if Python read a length that has changed, before the node with this serial."""
    for axis, serial in (old.lengths_taken or {}).items():
        if serial < before and old.shape[axis : axis + 1] != new.shape[axis : axis + 1]:
            raise NaccError(
                f"the length {old.shape[axis]} was read from data by len, .shape, .size or a loop "
                "while this was built, and as a plain number it cannot follow other data",
                "Write mean for a sum over len(X), -1 in a reshape, and X.shape[1] for `n, d = "
                "X.shape`. Or build the circuit again with these data.",
            )


def _following(roots: Sequence[Expression], leaves: dict[Node, Expression]) -> list[Expression]:
    """The roots over other leaves. Variables whose box or start changes join `leaves`."""
    fresh: dict[int, Expression] = {}

    def current(expression: Expression) -> Expression:
        if expression.node in leaves:
            leaf = leaves[expression.node]
            return Expression(leaf.node, boolean=True) if expression.boolean else leaf
        return fresh.get(id(expression), expression)

    steps = history(roots, lambda each: each.node in leaves)
    last = max(root.node.serial for root in roots)
    for expression in steps:
        changed = any(current(each) is not each for each in inputs_of(expression))
        if changed and expression.node not in leaves:
            fresh[id(expression)] = repeat(expression, current)
            if isinstance(expression.node, Variable):
                leaves[expression.node] = fresh[id(expression)]
    for expression in steps:
        check_lengths(expression, current(expression), last)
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
            array = arrays[name] if name in arrays else program.array_of(name)
            leaves[node] = Expression(data_node(name, array))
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
    later = {old: leaves.get(new.node, new) for old, new in program.successors.items()}
    by_name = {variable.name: variable for variable in rebuilt.variables}
    variables = tuple(by_name[each.name] for each in program.variables)
    return replace(
        rebuilt, variables=variables, workers=program.workers, successors=later | leaves
    ), objective


def updated(program: Program, expression: Expression) -> Expression:
    """An expression that was written before `program` was rebuilt, over the data it has now."""
    if not program.successors:
        return expression
    return _following([expression], dict(program.successors))[0]
