"""The error that users see, and the place in their source that it points at."""

from contextvars import ContextVar
from typing import NamedTuple


class Source(NamedTuple):
    """A program's text, under the name that messages show."""

    name: str
    text: str


class Place(NamedTuple):
    """A stretch of one source line. Lines and columns count from 1."""

    source: Source
    line: int
    column: int
    length: int = 1

    def __str__(self) -> str:
        return f"{self.source.name}:{self.line}:{self.column}"

    @property
    def text(self) -> str:
        """The whole line."""
        lines = self.source.text.split("\n", self.line)
        return lines[self.line - 1] if self.line <= len(lines) else ""

    def excerpt(self) -> str:
        """The line, cut to fit a terminal, above a row that marks the stretch."""
        first = max(0, self.column - 81)
        shown = self.text[first : first + 120].replace("\t", " ")
        indent = self.column - 1 - first
        marks = "^" * max(1, min(self.length, len(shown) - indent))
        return f"    {shown}\n    {' ' * indent}{marks}"


# The language sets this while it builds an expression, so that nodes and errors are located
# without every function of the builder taking a place.
current_place: ContextVar[Place | None] = ContextVar("current_place", default=None)


# Tracing sets this, to learn of the errors that the traced function catches.
raised: ContextVar[list[NaccError] | None] = ContextVar("raised", default=None)


class NaccError(Exception):
    """Something is wrong with what the user supplied. `advice` says what to do about it."""

    def __init__(self, message: str, advice: str = "", place: Place | None = None) -> None:
        super().__init__(message, advice, place)
        self.message = message
        self.advice = advice
        self.place = place or current_place.get()
        if (noted := raised.get()) is not None:
            noted.append(self)

    def __str__(self) -> str:
        lines = [self.message]
        if self.place:
            lines = [f"{self.place}: {self.message}", self.place.excerpt()]
        if self.advice:
            lines.append(self.advice)
        return "\n".join(lines)
