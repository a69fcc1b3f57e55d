"""Text to statements. An LALR parser reduces in postfix order, so each rule just appends a term."""

import functools
import math
import threading
import unicodedata
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from lark import Lark, Token, UnexpectedInput
from lark.lark import PostLex

from nacc import limits
from nacc.errors import NaccError, Place, Source
from nacc.files.text import unix_lines
from nacc.language.advice import syntax_error
from nacc.language.syntax import Code, Kind, Module, Statement

# What word processors and web pages put for plain signs. One character stands for one, so that
# columns stay right.
_PLAIN_SIGNS = {
    ord(typographic): plain
    for plain, forms in {
        "-": "\u2212\u2010\u2011\u2012\u2013\u2014",
        "*": "\u00d7\u00b7\u22c5\u2217\u2219",
        "/": "\u00f7\u2215\u2044",
        '"': "\u201c\u201d\u201e",
        "'": "\u2018\u2019",
        " ": "\u200b\ufeff\u2060",
    }.items()
    for typographic in forms
}
_RELATIONS = {"≤": "<=", "≥": ">=", "≠": "!="}
_lock = threading.Lock()


class _Builder(PostLex):
    """Lark's callbacks, named after the grammar's rules, and the state of the parse under way.

    The callback of an expression returns True, which tells it from a part that is left out.
    """

    always_accept = ("_END",)

    def reset(self, source: Source) -> None:
        self.source = source
        self.code: Code = []
        self.definitions: dict[str, Statement] = {}
        self.open: list[Token] = []
        self.closed = Token("", "")

    def process(self, stream: Iterator[Token]) -> Iterator[Token]:
        """Tracks brackets, since a line goes on inside them."""
        brackets = self.open
        for token in stream:
            kind = token.type
            if kind in ("LPAR", "LSQB", "LBRACE"):
                brackets.append(token)
                self._check_depth(token)
            elif kind == "_END" and brackets and brackets[-1] != "{" and token == "\n":
                continue
            yield token
            if kind in ("RPAR", "RSQB", "RBRACE"):
                # The rule that this bracket ends is reduced on seeing the next token.
                self.closed = brackets.pop()

    def _check_depth(self, token: Token) -> None:
        what, limit = (
            ("loops", limits.LOOP_DEPTH) if token == "{" else ("brackets", limits.BRACKET_DEPTH)
        )
        if len(self.open) > limit:
            raise NaccError(
                f"{what} are nested more than {limit:,} deep",
                "Give the inner parts names, one a line.",
                self.place(token),
            )

    def place(self, token: Any) -> Place:
        return Place(self.source, token.line, token.column, len(token))

    def _emit(self, kind: Kind, detail: Any, token: Token) -> bool:
        self.code.append((kind, detail, self.place(token)))
        return True

    def _identifier(self, token: Token) -> str:
        name: str = token.value
        if name.isascii():
            return name
        if not name.isidentifier():
            raise NaccError(
                f"{name} is not a name",
                "Use letters, digits and _ in a name, and write a power as x ** 2.",
                self.place(token),
            )
        return unicodedata.normalize("NFC", name)

    def number(self, children: list[Token]) -> bool:
        value = float(children[0])
        if value == math.inf:
            raise NaccError(
                "this number is too large", "Numbers end near 1.8e308.", self.place(children[0])
            )
        return self._emit("literal", value, children[0])

    def string(self, children: list[Any]) -> bool:
        # Taken from the source, since the name of a file or a column keeps its typographic signs.
        token = children[0]
        return self._emit(
            "literal", self.source.text[token.start_pos + 1 : token.end_pos - 1], token
        )

    def ellipsis(self, children: list[Token]) -> bool:
        return self._emit("literal", ..., children[0])

    def name(self, children: list[Token]) -> bool:
        return self._emit("name", self._identifier(children[0]), children[0])

    def binary(self, children: list[Token]) -> bool:
        symbol = children[1].value
        return self._emit("binary", _RELATIONS.get(symbol, symbol), children[1])

    def signed(self, children: list[Token]) -> bool:
        return self._emit("signed", children[0].value, children[0])

    def attribute(self, children: list[Token]) -> bool:
        return self._emit("attribute", children[1].value, children[1])

    def keyword(self, children: list[Token]) -> str:
        return self._identifier(children[0])

    def call(self, children: list[Any]) -> bool:
        keywords = tuple([None if child is True else child for child in children[1:]])
        return self._emit("call", (self._identifier(children[0]), keywords), children[0])

    def index(self, children: list[Any]) -> bool:
        return self._emit("index", len(children) - 1, self.closed)

    def array(self, children: list[Any]) -> bool:
        return self._emit("array", len(children), self.closed)

    def slice(self, children: list[Any]) -> bool:
        return self._emit("slice", tuple(map(bool, children)), self.open[-1])

    def step(self, children: list[Any]) -> bool:
        return bool(children[0])

    def _statement(self, kind: Any, token: Token, parts: tuple[str, ...] = ()) -> Statement:
        code, self.code = self.code, []
        return Statement(kind, self._identifier(token), self.place(token), code, parts)

    def const(self, children: list[Token]) -> Statement:
        return self._statement("const", children[0])

    def data(self, children: list[Token]) -> Statement:
        return self._statement("data", children[1])

    def assignment(self, children: list[Token]) -> Statement:
        return self._statement("assignment", children[0])

    def output(self, children: list[Token]) -> Statement:
        return self._statement("output", children[0])

    def require(self, children: list[Token]) -> Statement:
        relations = tuple(_RELATIONS.get(token, token.value) for token in children[2::2])
        return self._statement("require", children[0], relations)

    def shape(self, children: list[Any]) -> str:
        if len(children) > 1:
            self.array(children)
        return "shape"

    def box(self, children: list[Any]) -> str:
        return "lower upper"

    def first(self, children: list[Any]) -> str:
        return "start"

    def variable(self, children: list[Any]) -> Statement:
        role, name, *parts = children
        return self._statement(role.value, name, tuple(" ".join(filter(None, parts)).split()))

    def definition(self, children: list[Any]) -> None:
        parameters = tuple(map(self._identifier, children[1:-1]))
        function = self._statement("def", children[0], parameters)
        if len(set(parameters)) < len(parameters):
            raise NaccError("two parameters have one name", "Rename one of them.", function.place)
        earlier = self.definitions.setdefault(function.name, function)
        if earlier is not function:
            raise NaccError(
                f"{function.name} is already defined, on line {earlier.place.line}",
                "Give each function its own name.",
                function.place,
            )

    def loop_head(self, children: list[Token]) -> Statement:
        return self._statement("for", children[0])

    def loop(self, children: list[Any]) -> Statement:
        head: Statement = children[0]
        return head._replace(body=children[1])

    def start(self, children: list[Statement | None]) -> tuple[Statement, ...]:
        return tuple(filter(None, children))


def grammar_text(name: str) -> str:
    # A wheel holds the grammar inside the package, and a checkout beside it.
    folders = (parent / "grammar" for parent in Path(__file__).parents[1:3])
    return (next(folder for folder in folders if folder.is_dir()) / name).read_text("utf-8")


@functools.cache
def _parser() -> tuple[Lark, _Builder]:
    builder, text = _Builder(), grammar_text("nac.lark")
    return Lark(text, parser="lalr", transformer=builder, postlex=builder), builder


def parse(text: str, name: str) -> Module:
    """`name` is what messages call the text."""
    source = Source(name, unix_lines(text))
    if len(text) > limits.SOURCE_BYTES:
        raise NaccError(
            f"{name} is over the limit of {limits.SOURCE_BYTES:,} characters",
            "Use arrays or loops for what repeats, and load large tables from files.",
        )
    with _lock:
        parser, builder = _parser()
        builder.reset(source)
        try:
            statements: Any = parser.parse(source.text.translate(_PLAIN_SIGNS) + "\n")
            return Module(source, statements, builder.definitions)
        except UnexpectedInput as error:
            unclosed = builder.place(builder.open[-1]) if builder.open else None
            raise syntax_error(error, source, unclosed) from None
        finally:
            builder.reset(Source("", ""))
