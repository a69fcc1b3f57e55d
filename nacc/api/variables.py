"""Declares variables from Python, keeping the call so that a box can follow data of a new shape."""

from typing import Protocol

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


input: Declarer = operation(declare.input)
bias: Declarer = operation(declare.bias)
