"""Writes a variant as one Numba function: a loop nest for each statement."""

import math
from collections.abc import Mapping

from nacc.backend.loops.statements import Access, Apply, Buffer, LoopStatement
from nacc.backend.source import expressions
from nacc.backend.source.expressions import Code
from nacc.backend.source.names import Lines, Namespace
from nacc.backend.source.variant import Variant
from nacc.errors import Place
from nacc.ir.node import Node, Shape, Variable, viewed
from nacc.ir.strides import Affine, unflatten
from nacc.ops.dispatch import MissingRuleError
from nacc.program.program import Program
from nacc.transform.algebra import Argument, LibraryCall, Order

# The names that a body has a use of its own for.
LOCALS = ("point", "width", "gradient", "result", "total")
_COUNTERS = "ijklmnpqrs"
_LONGEST_COMMENT = 200
_SHORTEST_VECTOR = 4


class Body:
    """`constants` are the module's names for the fixed arrays."""

    def __init__(
        self,
        program: Program,
        variant: Variant,
        constants: Mapping[Argument, str],
        namespace: Namespace,
        source: Lines,
    ) -> None:
        self._program, self._variant, self._source = program, variant, source
        self._namespace = Namespace(namespace.taken)
        self._lines: list[str] = []
        self._comment = ""
        self._names: dict[Buffer, str] = {variant.result: "result"}
        self._shapes: dict[Buffer, Shape] = {}
        self._begun: set[Buffer] = set()
        self._temporaries = 0
        for argument, buffer in variant.arguments.items():
            if isinstance(argument.written, Variable):
                self._names[buffer] = self._namespace.claim(argument.written.name)
                self._say(f"{self._names[buffer]} = {self._slice('point', argument.written)}")
            else:
                self._names[buffer] = constants.get(argument, "width")
        statements = [*variant.forward, *variant.backward]
        for statement in statements:
            buffer = statement.target.buffer
            if buffer not in self._names and (wish := variant.names.get(_node(buffer))):
                self._names[buffer] = self._namespace.claim(wish)
        rank = max(len(statement.lengths) for statement in statements)
        self._counters = [
            self._namespace.claim(_COUNTERS[at % len(_COUNTERS)]) for at in range(rank)
        ]

    def lines(self) -> list[str]:
        variant = self._variant
        for statement in variant.forward:
            self._write(statement, "")
        self._lines += ["", "if gradient.size == 0:", "    return result"]
        copies = self._share_gradients()
        for statement in variant.backward:
            if statement not in copies:
                self._write(statement, "backward, ")
        for variable, buffer in variant.gradients.items():
            if buffer.size == 1:
                self._say(f"gradient[{self._program.offsets[variable]}] = {self._names[buffer]}")
        return [*self._lines, "return result"]

    def _share_gradients(self) -> set[LoopStatement]:
        """An array that would only be copied into the gradient is computed there instead."""
        copies, forward = set(), {each.target.buffer for each in self._variant.forward}
        for variable, buffer in self._variant.gradients.items():
            name = self._names[buffer] = self._namespace.claim(f"d_{variable.name}")
            self._shapes[buffer] = variable.shape
            if buffer.size > 1:
                self._say(f"{name} = {self._slice('gradient', variable)}")
            (copy,) = buffer.writers
            read = copy.terms[-1]
            if not (isinstance(read, Access) and read[1:] == copy.target[1:]):
                continue
            held = read.buffer
            is_free = held.writers and held not in forward and held not in self._shapes
            if is_free and held.size == buffer.size:
                self._names[held], self._shapes[held] = name, variable.shape
                copies.add(copy)
        return copies

    def _slice(self, vector: str, variable: Variable) -> str:
        start = self._program.offsets[variable]
        if variable.size == 1:
            return f"{vector}[{start}]"
        reshape = f".reshape({variable.shape})" * (len(variable.shape) > 1)
        return f"{vector}[{start}:{start + variable.size}]{reshape}"

    def _say(self, line: str, depth: int = 0) -> None:
        self._lines.append("    " * depth + line)

    def _annotate(self, place: Place | None, direction: str) -> None:
        if place:
            text = self._source[place][:_LONGEST_COMMENT].replace("\t", " ")
            # A carriage return would end the comment, and what followed would be code.
            comment = (
                f"# {direction}line {place.line}: {text if text.isprintable() else repr(text)}"
            )
            if comment != self._comment:
                self._lines += ["", comment]
                self._comment = comment

    def _write(self, statement: LoopStatement, direction: str) -> None:
        buffer, lengths = statement.target.buffer, statement.lengths
        node = _node(buffer)
        self._annotate(node.place if buffer in self._shapes else viewed(node).place, direction)
        if buffer not in self._names:
            self._temporaries += 1
            self._names[buffer] = self._namespace.claim(f"t{self._temporaries}")
        if statement.call:
            self._call(statement, statement.call)
            return
        order = _loop_order(statement)
        counters = [""] * len(lengths)
        for axis, counter in zip(order, self._counters, strict=False):
            counters[axis] = counter
        kept = [axis for axis in order if axis not in statement.reduced]
        # A local total stays in a register, where an element of an array would not.
        has_total = len(kept) < len(order) and order[: len(kept)] == kept and buffer.size > 1
        collects = len(kept) < len(order) and not has_total
        empty = expressions.number(0.0 if statement.reduction == "sum" else -math.inf).text
        self._begin(buffer, empty if collects or statement.clears or 0 in lengths else None)
        if 0 in lengths:
            return
        target = self._element(statement.target, lengths, counters)
        for depth, axis in enumerate(order):
            if has_total and depth == len(kept):
                self._say(f"total = {empty}", depth)
            self._say(f"for {counters[axis]} in range({lengths[axis]}):", depth)
        into, term = "total" if has_total else target, self._expression(statement, counters)
        if (has_total or collects) and statement.reduction == "max":
            self._say(f"{into} = np.maximum({into}, {term})", len(order))
        else:
            adds = has_total or collects or statement.adds
            self._say(f"{into} {'+=' if adds else '='} {term}", len(order))
        if has_total:
            self._say(f"{target} = total", len(kept))

    def _call(self, statement: LoopStatement, call: LibraryCall) -> None:
        """A routine of the library becomes a function that fills the result."""
        buffer = statement.target.buffer
        self._begin(buffer, None, "np.int64" if isinstance(call, Order) else "")
        # A merge sort has no use for the extremes.
        operands = statement.reads()[: 1 if isinstance(call, Order) else None]
        names = [self._names[access.buffer] for access in (*operands, statement.target)]
        self._say(f"{call.routine}({', '.join([*names, *map(str, call.numbers)])})")

    def _begin(self, buffer: Buffer, fill: str | None, kind: str = "") -> None:
        """Before its first statement, makes room for an array and fills it if need be."""
        if buffer in self._begun:
            return
        self._begun.add(buffer)
        name, shape = self._names[buffer], self._shape(buffer)
        size = shape[0] if len(shape) == 1 else shape
        if buffer.size == 1 or buffer in self._shapes:
            if fill:
                self._say(f"{name}{'[:]' * (buffer.size > 1)} = {fill}")
        elif fill in (None, "0.0"):
            self._say(f"{name} = np.{'zeros' if fill else 'empty'}({size}{kind and ', '}{kind})")
        else:
            self._say(f"{name} = np.full({size}, {fill})")

    def _expression(self, statement: LoopStatement, counters: list[str]) -> str:
        texts: list[Code] = []
        for term in statement.terms:
            if isinstance(term, Access):
                texts.append(Code(self._element(term, statement.lengths, counters)))
            elif isinstance(term, Apply):
                texts.append(expressions.applied(term.gate, [texts[at] for at in term.operands]))
            elif isinstance(term, float):
                texts.append(expressions.number(term))
            else:
                raise MissingRuleError(term)
        return texts[-1].text

    def _shape(self, buffer: Buffer) -> Shape:
        return self._shapes.get(buffer, _node(buffer).shape)

    def _element(self, access: Access, lengths: Shape, counters: list[str]) -> str:
        name, shape = self._names[access.buffer], self._shape(access.buffer)
        if access.buffer.size == 1:
            return name
        strides = tuple(
            s if c else 0 for s, c in zip(access.position.strides, counters, strict=True)
        )
        position = Affine(access.position.offset, strides)
        rows = [self._element(access.rows, lengths, counters)] if access.rows else []
        indices = unflatten(position, lengths, shape[len(rows) :])
        if indices is not None and (not rows or math.prod(shape[1:]) == access.row_length):
            return f"{name}[{', '.join(rows + [expressions.index(i, counters) for i in indices])}]"
        offsets = [f"{access.row_length} * {row}" for row in rows]
        return f"{name}.flat[{' + '.join([*offsets, expressions.index(position, counters)])}]"


def _node(buffer: Buffer) -> Node:
    assert buffer.node
    return buffer.node


def _loop_order(statement: LoopStatement) -> list[int]:
    """The axes that need a loop, outermost first. LLVM vectorises only the innermost.

    That takes neighbouring elements and no running sum, which it may not reorder.
    """
    accesses = [statement.target, *statement.reads()]

    def strides(axis: int) -> list[int]:
        return [abs(access.position.strides[axis]) for access in accesses]

    def drawbacks(axis: int) -> tuple[bool, int, bool, int]:
        length, jumps = statement.lengths[axis], sum(stride > 1 for stride in strides(axis))
        return length < _SHORTEST_VECTOR, jumps, axis in statement.reduced, -length

    axes = [axis for axis, length in enumerate(statement.lengths) if length > 1]
    innermost = min(axes, key=drawbacks, default=None)
    is_sum = innermost in statement.reduced

    def depth(axis: int) -> tuple[bool, bool, int]:
        return axis == innermost, is_sum and axis in statement.reduced, -max(strides(axis))

    return sorted(axes, key=depth)
