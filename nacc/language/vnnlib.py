"""Reads a VNN-LIB specification, and joins it to a network as programs that must stay above 0.

The file describes the counterexamples. They are sorted by their box of inputs, and each box gets
one program: the least over its cases of the most by which any of a case's comparisons fails.
"""

import itertools
import math
import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from lark import Lark, Token, Transformer, UnexpectedInput

from nacc.errors import NaccError, Place, Source
from nacc.files.text import check_file, decoded, local_path, suggestion
from nacc.files.zipped import unzipped_bytes
from nacc.frontend import declare
from nacc.frontend.expression import Expression
from nacc.ir import build
from nacc.ir.node import Node
from nacc.language.parser import grammar_text
from nacc.onnx_import import onnx
from nacc.ops import gates
from nacc.program.program import Program, make_program

FILE_BYTES, MOST_CASES, MOST_DEPTH = 1 << 26, 10_000, 100
_VARIABLE = re.compile(r"([XY])_(0|[1-9][0-9]{0,8})")
_NUMBER = re.compile(r"[-+]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]+)?")
_IGNORED = ("set-logic", "set-info", "set-option", "check-sat", "get-model", "exit")
_ARITHMETIC = {"+": gates.ADD, "-": gates.SUBTRACT, "*": gates.MULTIPLY}


class _Form(NamedTuple):
    """A list in parentheses. `head` is its first word, or else its opening parenthesis."""

    head: Token
    items: tuple[Any, ...]
    depth: int


class _Forms(Transformer[Token, Any]):
    def start(self, forms: list[_Form]) -> list[_Form]:
        return forms

    def form(self, children: list[Any]) -> _Form:
        depth = 1 + max((each.depth for each in children if isinstance(each, _Form)), default=0)
        at = len(children) > 1 and isinstance(children[1], Token)
        return _Form(children[at], tuple(children[at + 1 :]), depth)


# A number, a variable as its letter and index, or an operator followed by its operands.
Term = float | tuple[Any, ...]
# The first term is at most the second.
Comparison = tuple[Term, Term]
Cases = list[list[Comparison]]


def read_specification(network: str | Path, path: str | Path, seed: int = 0) -> list[Program]:
    """One program for each box of inputs that is not empty."""
    check_file(path := local_path(path), FILE_BYTES)
    reader = _Reader(Source(str(path), decoded(unzipped_bytes(path, FILE_BYTES), path)))
    boxes: dict[bytes, Cases] = defaultdict(list)
    shared = np.repeat([[-np.inf], [np.inf]], reader.counts["X"], 1)
    common = _narrow(shared, reader.common)
    for case in reader.cases:
        box = shared.copy()
        rest = common + _narrow(box, case)
        if len(missing := np.argwhere(np.isinf(box))):
            side, index = missing[0]
            raise NaccError(
                f"{path} gives X_{index} no {('lower', 'upper')[side]} bound",
                f"Bound every input on both sides, as in (assert (<= X_{index} 1.0)).",
            )
        if (box[0] <= box[1]).all():
            boxes[box.tobytes()].append(rest)
    if not boxes:
        raise NaccError(
            f"{path} allows no input at all",
            "Look for a lower bound that is above its upper bound.",
        )
    return [
        _program(network, reader, np.frombuffer(box).reshape(2, -1), cases, seed)
        for box, cases in boxes.items()
    ]


def _narrow(box: Any, comparisons: Iterable[Comparison]) -> list[Comparison]:
    """Applies the comparisons of an input with a number, and returns the others."""
    others: list[Comparison] = []
    for comparison in comparisons:
        match comparison:
            case (float(bound), ("X", index)):
                box[0, index] = max(box[0, index], bound)
            case (("X", index), float(bound)):
                box[1, index] = min(box[1, index], bound)
            case _:
                others.append(comparison)
    return others


def _program(network: str | Path, reader: _Reader, box: Any, cases: Cases, seed: int) -> Program:
    lower, upper = box
    middle = np.clip(lower / 2 + upper / 2, lower, upper)
    x = declare.input("X", len(lower), lower=lower, upper=upper, start=middle)
    y = onnx(network, x)
    if y.size != reader.counts["Y"]:
        raise NaccError(
            f"{reader.source.name} declares {reader.counts['Y']} outputs, "
            f"and {Path(network).name} has {y.size}",
            "Check that the two files belong together.",
        )
    vectors = {"X": x.node, "Y": y.node}

    def node(term: Term) -> Node:
        if isinstance(term, float):
            return build.constant(term)
        name, *operands = term
        if name in vectors:
            return build.view(vectors[name], (), operands[0], ())
        return build.apply(_ARITHMETIC[name], *map(node, operands))

    def extreme(name: str, values: Sequence[Node]) -> Node:
        return build.reduce(name, build.concat([build.reshape(z, (1,)) for z in values], 0), (0,))

    # With no comparison left, every input of the box is a counterexample.
    rows = [[node(("-", *pair)) for pair in case or [(0.0, 0.0)]] for case in cases]
    output = extreme("min", [extreme("max", case) for case in rows])
    return make_program(Expression(output), names={"X": x, "Y": y}, seed=seed)


class _Reader:
    """The assertions as `common` comparisons and one of several `cases`."""

    def __init__(self, source: Source) -> None:
        self.source = source
        self.common: list[Comparison] = []
        self.cases: Cases = [[]]
        self._declared: dict[str, tuple[str, int]] = {}
        for form in self._parse():
            self._command(form)
        self.counts = {letter: self._count(letter) for letter in "XY"}

    def _parse(self) -> list[_Form]:
        parser = Lark(grammar_text("vnnlib.lark"), parser="lalr", transformer=_Forms())
        try:
            forms: Any = parser.parse(self.source.text)
        except UnexpectedInput as error:
            token: Any = getattr(error, "token", None)
            if token.type == "$END":
                raise self._error(token, "a parenthesis is never closed", "Add a `)`.") from None
            advice = (
                "Each command stands in one pair of parentheses, and a comment starts with `;`."
            )
            raise self._error(token, f"`{token}` is outside any command", advice) from None
        return list(forms)

    def _error(self, item: Token | _Form, message: str, advice: str = "") -> NaccError:
        token = item.head if isinstance(item, _Form) else item
        place = Place(self.source, token.line or 1, token.column or 1, len(token))
        return NaccError(message, advice, place)

    def _count(self, letter: str) -> int:
        indices = {index for name, index in self._declared.values() if name == letter}
        if (first := min(set(range(len(indices) + 1)) - indices)) < max(len(indices), 1):
            raise NaccError(
                f"{self.source.name} does not declare {letter}_{first}",
                f"Add (declare-const {letter}_{first} Real).",
            )
        return len(indices)

    def _command(self, form: _Form) -> None:
        if form.depth > MOST_DEPTH:
            raise self._error(form, f"this nests over {MOST_DEPTH} parentheses deep")
        match form.head, form.items:
            case "declare-const", (Token() as name, "Real") if found := _VARIABLE.fullmatch(name):
                self._declared[str(name)] = found[1], int(found[2])
            case "declare-const", _:
                advice = "Write (declare-const X_0 Real) for an input, and Y_0 for an output."
                raise self._error(form, "this is not a real input or output", advice)
            case "assert", (formula,):
                if len(cases := self._formula(formula)) == 1:
                    self.common += cases[0]
                else:
                    self.cases = self._conjunction(form, [self.cases, cases])
            case "assert", _:
                raise self._error(form, "assert takes one formula", "Join several with `and`.")
            case name, _ if name not in _IGNORED:
                advice = "nacc reads VNN-LIB 1.0, which has declare-const and assert."
                raise self._error(form, f"`{name}` is not a command that nacc knows", advice)

    def _formula(self, form: Token | _Form) -> Cases:
        name = form.head if isinstance(form, _Form) else None
        if isinstance(form, _Form) and form.items and name in ("and", "or"):
            parts = [self._formula(item) for item in form.items]
            return self._conjunction(form, parts) if name == "and" else [*itertools.chain(*parts)]
        if isinstance(form, _Form) and len(form.items) > 1 and name in ("<=", ">=", "="):
            pairs = list(itertools.pairwise(map(self._term, form.items)))
            return [pairs * (name != ">=") + [(b, a) for a, b in pairs] * (name != "<=")]
        if name in ("<", ">"):
            raise self._error(form, "a strict comparison is not supported", f"Write `{name}=`.")
        advice = "Use <=, >= or = on two terms, and join those with `and` and `or`."
        raise self._error(form, "this is not a formula that nacc knows", advice)

    def _conjunction(self, form: _Form, parts: Sequence[Cases]) -> Cases:
        if math.prod(map(len, parts)) > MOST_CASES:
            message = f"the disjunctions multiply to over {MOST_CASES:,} cases"
            raise self._error(form, message, "Split the specification into several.")
        return [list(itertools.chain(*choice)) for choice in itertools.product(*parts)]

    def _term(self, item: Token | _Form) -> Term:
        if isinstance(item, Token):
            if item in self._declared:
                return self._declared[item]
            if _NUMBER.fullmatch(item) and math.isfinite(number := float(item)):
                return number
            advice = suggestion(item, self._declared) or "Write numbers as -0.5 or 1e-3."
            raise self._error(item, f"`{item}` is neither declared nor a finite number", advice)
        if item.head not in _ARITHMETIC or not 0 < len(item.items) <= MOST_DEPTH // item.depth * 4:
            advice = "Use variables and numbers, with +, - and * on a few hundred at most."
            raise self._error(item, "this is not a term that nacc knows", advice)
        total, *rest = map(self._term, item.items)
        if item.head == "-" and not rest:
            return -total if isinstance(total, float) else ("-", 0.0, total)
        for term in rest:
            total = (str(item.head), total, term)
        return total
