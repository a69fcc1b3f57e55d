"""Declares variables from Python, keeping the call so that a box can follow data of a new shape."""

import functools
from collections.abc import Callable
from typing import Any, Protocol

from nacc.api.frames import defer_frames
from nacc.frontend import declare
from nacc.frontend.expression import Expression, Operand, operation
from nacc.ir.node import Draw


class Declarer(Protocol):
    def __call__(
        self,
        name: str,
        shape: Operand = (),
        *,
        lower: Operand | None = None,
        upper: Operand | None = None,
        start: Operand | Draw | None = None,
    ) -> Expression: ...


def _beside_frames(declarer: Callable[..., Expression]) -> Declarer:
    """The user's own code builds on such a variable, at any later time."""

    @functools.wraps(declarer)
    def declared(*arguments: Any, **keywords: Any) -> Expression:
        defer_frames()
        return declarer(*arguments, **keywords)

    return declared


traced_input: Declarer = operation(declare.input)
input, bias = (operation(_beside_frames(each)) for each in (declare.input, declare.bias))
