"""A parsed file: statements whose expressions are flat code for a stack machine.

Flat code needs no recursion, however long a sum or deep a chain of calls may be.
"""

from typing import Any, Literal, NamedTuple

from nacc.errors import Place, Source

# What each kind of term carries:
#   literal: its value       name, attribute: the name       binary, signed: the symbol
#   array, index: how many values it takes      slice: which of its three parts are written
#   call: the name, and for each argument its keyword or None
Kind = Literal[
    "literal", "name", "binary", "signed", "call", "attribute", "index", "slice", "array"
]
Term = tuple[Kind, Any, Place]
Code = list[Term]


class Statement(NamedTuple):
    """`code` leaves the statement's values on the stack, in the order in which they are written.

    `parts` names those values where they vary: which of shape, box and start a variable has, the
    relations of a constraint, or the parameters of a function.
    """

    kind: Literal["const", "data", "input", "bias", "assignment", "def", "for", "require", "output"]
    name: str
    place: Place
    code: Code
    parts: tuple[str, ...] = ()
    body: tuple[Statement, ...] = ()


class Module(NamedTuple):
    """Functions stand apart from the statements, so one may call another that is written later."""

    source: Source
    statements: tuple[Statement, ...]
    definitions: dict[str, Statement]
