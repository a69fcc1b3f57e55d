"""Writes a program as .nac text, with its loops and functions expanded."""

import functools
import itertools
import unicodedata
from collections import Counter
from collections.abc import Sequence

import numpy as np

from nacc.ir import build
from nacc.ir.arrays import product_axes
from nacc.ir.node import (
    Concat,
    Constant,
    Contract,
    Data,
    Draw,
    Gather,
    Map,
    Node,
    Nonzero,
    Positions,
    Reduce,
    Shape,
    Variable,
    View,
    ordered,
)
from nacc.language import spelling
from nacc.language.library import BUILTINS, CONSTANTS
from nacc.language.loading import load_call
from nacc.language.spelling import Text, call, infix
from nacc.ops import gates
from nacc.ops.dispatch import MissingRuleError
from nacc.program.program import Program, region_nodes

_RESERVED = {*CONSTANTS, "const", "def", "for", "in", "require"}
_LONGEST_INLINE = 60


def write_program(program: Program) -> str:
    """Text that parses to the same function. Data that no file holds are written out in full."""
    return _Printer(program).text()


class _Printer:
    def __init__(self, program: Program) -> None:
        self._program = program
        self._lines: list[str] = []
        self._texts: dict[Node, Text] = {}
        self._data = {node: name for name, node in program.data.items()}
        self._taken = set(_RESERVED)
        self._counter = itertools.count(1)
        self._names: dict[Node, str] = {}
        self._aliases: list[str] = []
        named = [(name, value.node) for name, value in program.names.items()]
        variables = [(variable.name, variable) for variable in program.variables]
        for name, node in (*variables, *program.data.items(), *named):
            if name not in self._taken and _is_name(name):
                self._taken.add(name)
                if self._names.setdefault(node, name) != name:
                    self._aliases.append(f"{name} = {self._names[node]}")

    def text(self) -> str:
        program = self._program
        regions = [node for variable in program.variables for node in region_nodes(variable)]
        _, *excesses = program.roots
        roots = [*program.roots, *regions, *program.variables, *self._names]
        nodes = ordered(roots, stop=program.given.__contains__)
        uses = Counter(operand for node in nodes for operand in node.operands)
        # Variables are declared in the order of the point, after all that their boxes may use.
        fixed = [node for node in nodes if not node.varies]
        computed = [node for node in nodes if node.varies and not isinstance(node, Variable)]
        for node in (*fixed, *program.variables, *computed):
            self._texts[node] = self._statement(node, shared=uses[node] > 1)
        for constraint, excess in zip(program.constraints, excesses, strict=True):
            relation = "==" if constraint.equality else "<="
            self._lines.append(f"require {self._texts[excess]} {relation} 0")
        return "\n".join(
            [*self._lines, *self._aliases, f"output {self._texts[program.output]}", ""]
        )

    def _statement(self, node: Node, *, shared: bool) -> Text:
        """How later lines refer to the node, once any line of its own is written."""
        if isinstance(node, Variable):
            line = f"{node.role} {{}}{self._declaration(node)}"
        elif node in self._data:
            line = f"data {{}} = {self._source(node)}"
        else:
            text = self._expression(node)
            is_brief = len(text.words) <= _LONGEST_INLINE and not shared
            if node not in self._names and (is_brief or _is_broadcast(node)):
                return text
            line = f"{'const ' * isinstance(node, Constant)}{{}} = {text}"
        fresh = (f"t{number}" for number in self._counter)
        name = self._names.get(node) or next(each for each in fresh if each not in self._taken)
        self._lines.append(line.replace("{}", name, 1))
        return Text(name)

    def _source(self, node: Node) -> str | Text:
        if node in self._program.given:
            return spelling.literal(self._program.given[node])
        if isinstance(node, Data):
            return load_call(self._program, node.name) or spelling.literal(node.value)
        return self._expression(node)

    def _declaration(self, variable: Variable) -> str:
        lower, upper, *start = (str(self._compact(node)) for node in region_nodes(variable))
        words = str(list(variable.shape)) if variable.shape else ""
        if (lower, upper) != ("-inf", "inf"):
            words += f" in [{lower}, {upper}]"
        if isinstance(variable.start, Draw):
            return f"{words} = {call(variable.start.distribution, *start)}"
        return f"{words} = {start[0]}" if start else words

    def _compact(self, node: Node, shape: Shape | None = None) -> Text:
        """The node less its repeats, for a place where broadcasting will restore them."""
        if not isinstance(node, View) or not _is_broadcast(node) or node in self._names:
            return self._texts[node]
        if shape is None:
            shape = tuple(itertools.dropwhile((1).__eq__, _unrepeated(node)))
        strides = node.strides[len(node.shape) - len(shape) :]
        return self._view(node.operands[0], shape, node.offset, strides)

    def _view(self, operand: Node, shape: Shape, offset: int, strides: Shape) -> Text:
        return spelling.view(self._texts[operand], operand.shape, shape, offset, strides)

    def _expression(self, node: Node) -> Text:
        operands = [self._texts[operand] for operand in node.operands]
        if isinstance(node, Constant | Data):
            return spelling.literal(node.value)
        if isinstance(node, Map):
            return _gate(node.gate, self._broadcasting(node, operands))
        if isinstance(node, View) and not node.varies and node.size > 1 and not any(node.strides):
            element = self._view(node.operands[0], (), node.offset, ())
            return infix(element, "*", call("ones", node.shape))
        if isinstance(node, View):
            return self._view(node.operands[0], node.shape, node.offset, node.strides)
        if isinstance(node, Reduce):
            axes = node.axes[0] if len(node.axes) == 1 else node.axes
            return call(_known(node.name), operands[0], *[f"axis={axes}"] * bool(node.shape))
        if isinstance(node, Contract):
            return _contraction(node, operands)
        if isinstance(node, Concat):
            return call("concat", f"[{', '.join(map(str, operands))}]", f"axis={node.axis}")
        if isinstance(node, Gather):
            return spelling.subscript(*operands)
        if isinstance(node, Positions):
            return infix(operands[0], "%", Text(str(node.length))) if node.lowest else operands[0]
        if not isinstance(node, Nonzero):
            raise MissingRuleError(node)
        mask = infix(call("reshape", operands[0], -1), "!=", Text("0"))
        return spelling.subscript(call("arange", node.operands[0].size), mask)

    def _broadcasting(self, node: Map, operands: list[Text]) -> list[Text]:
        shapes = [_unrepeated(operand) for operand in node.operands]
        if node.shape in shapes:
            return [self._compact(operand) for operand in node.operands]
        if functools.reduce(build.common_shape, shapes) == node.shape:
            return list(map(self._compact, node.operands, shapes, strict=True))
        return operands


def _gate(gate: gates.Gate, operands: Sequence[Text]) -> Text:
    if gate is gates.NEGATE:
        return spelling.negated(operands[0])
    if gate.symbol:
        return infix(operands[0], gate.symbol, operands[1])
    return call(_known(gate.name), *operands)


def _known(name: str) -> str:
    if name not in BUILTINS:
        raise MissingRuleError(name)
    return name


def _contraction(node: Contract, operands: Sequence[Text]) -> Text:
    left, right, result = node.labels
    is_product = 0 < len(left) <= 2 and 0 < len(right) <= 2 and left[-1] == right[0]
    if is_product and result == left[:-1] + right[1:]:
        return infix(operands[0], "@", operands[1])
    labels, summed = product_axes(node)
    factors = []
    for text, own, operand in zip(operands, (left, right), node.operands, strict=True):
        order = [own.index(label) for label in labels if label in own]
        shape = tuple(node.lengths[label] if label in own else 1 for label in labels)
        moved = tuple(operand.shape[axis] for axis in order)
        factors.append(spelling.reshaped(spelling.transposed(text, order), moved, shape))
    return call("sum", infix(factors[0], "*", factors[1]), f"axis={summed}")


def _unrepeated(node: Node) -> Shape:
    if not isinstance(node, View):
        return node.shape
    return tuple(np.where(np.array(node.strides) != 0, node.shape, 1).tolist())


def _is_broadcast(node: Node) -> bool:
    return _unrepeated(node) != node.shape


def _is_name(name: str) -> bool:
    return name.replace("\u00b7", " ").isidentifier() and unicodedata.is_normalized("NFC", name)
