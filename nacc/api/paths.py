"""Follows both sides of an `if` on a variable, by calling the function once for each path."""

import functools
import math
import numbers
from collections.abc import Callable
from typing import Any

import numpy as np

from nacc.errors import NaccError
from nacc.frontend import choices, functions
from nacc.frontend.expression import Expression, decider, elementwise
from nacc.ops import gates

_MOST_PATHS = 128


def explored(function: Callable[..., Any]) -> Callable[..., Any]:
    """The same function, whose paths are joined by `where`. Each call has its own."""

    @functools.wraps(function)
    def on_every_path(*arguments: Any, **keywords: Any) -> Any:
        runs = 0

        def outcome(answers: list[bool]) -> Any:
            """The value on all the paths that begin with these answers."""
            nonlocal runs
            asked: list[Expression] = []

            def decide(condition: Expression) -> bool:
                asked.append(condition)
                if runs + len(asked) > _MOST_PATHS:
                    raise NaccError(
                        "this function has too many paths through its `if`s",
                        "Use np.where on arrays, or move the `if` into a function of one row.",
                    )
                return len(asked) > len(answers) or answers[len(asked) - 1]

            runs += 1
            token = decider.set(decide)
            try:
                value = function(*arguments, **keywords)
            finally:
                decider.reset(token)
            for depth in reversed(range(len(answers), len(asked))):
                other = outcome([*answers, *[True] * (depth - len(answers)), False])
                value = _joined(asked[depth], value, other)
            return value

        return outcome([])

    return on_every_path


def _joined(condition: Expression, chosen: Any, otherwise: Any) -> Any:
    if type(chosen) is type(otherwise) is tuple and len(chosen) == len(otherwise):
        return tuple(_joined(condition, *pair) for pair in zip(chosen, otherwise, strict=True))
    sides = (chosen, otherwise)
    is_barred = [isinstance(each, float) and not each < math.inf for each in sides]
    if all(is_barred):
        return chosen
    if any(is_barred) and (compared := choices.sides(condition)):
        return _within(*compared, sides[is_barred[0]], holds=is_barred[1])
    is_numeric = all(isinstance(each, Expression | numbers.Real | np.ndarray) for each in sides)
    if not is_numeric or np.shape(chosen) != np.shape(otherwise):
        raise NaccError(
            "the sides of this `if` on a variable do not return numbers of one shape",
            "Write the choice with np.where, and a chain such as 0 <= x <= 1 as two constraints.",
            condition.node.place,
        )
    return functions.where(condition, chosen, otherwise)


def _within(
    left: Expression, right: Expression, gate: gates.Gate, value: Any, *, holds: bool
) -> Expression:
    """A path that returns inf or NaN is outside the domain, so the value is undefined there."""
    margin = right - left if holds else left - right
    is_open = holds == (gate is gates.LESS)
    fence = functions.log(margin) if is_open else elementwise(gates.POWER, margin, 1.0)
    return functions.add(value, 0.0 * fence)
