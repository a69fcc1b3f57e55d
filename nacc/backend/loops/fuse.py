"""Cuts the lowered DAG into statements, storing as few nodes as it can.

Nodes are visited from the results down, each with the list of its uses. A node is either inlined
into all of them or stored, which starts new statements.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Container, Mapping, Sequence
from typing import Literal, NamedTuple

from nacc.backend.loops.statements import (
    Access,
    Apply,
    Buffer,
    LoopStatement,
    Term,
    Window,
    Within,
)
from nacc.ir.node import Gather, Map, Node, Reduce, Shape, View, ordered
from nacc.ir.strides import Affine, dense_strides, injective, substitute, unflatten
from nacc.ops import gates
from nacc.ops.dispatch import Rules
from nacc.transform.algebra import Argument, Assemble, LibraryCall, Part, Scatter, Uniform, Winner

LARGEST_STATEMENT = 96
# Computing a cheap expression of the inputs again beats a round trip through memory.
RECOMPUTED_COST, RECOMPUTED_USES, RECOMPUTED_SIZE = 36, 8, 16
# But an array this short stays in cache, and the trip is worth only a few operations.
CACHED_SIZE, CACHED_COST = 1 << 15, 5
INLINED_PARTS = 4
_REDUCTIONS: Rules[Literal["sum", "max"]] = Rules(sum="sum", max="max")


class Use(NamedTuple):
    """A statement reads a node at a flat position. In a window, indices count from its start."""

    statement: LoopStatement
    position: Affine
    window: Window | None = None

    @property
    def lengths(self) -> Shape:
        return (
            tuple(stop - start for start, stop in self.window)
            if self.window
            else self.statement.lengths
        )

    def access(self, buffer: Buffer) -> Access:
        offset, strides = self.position
        shift = sum(
            start * stride for (start, _), stride in zip(self.window or (), strides, strict=False)
        )
        return Access(buffer, Affine(offset - shift, strides), self.window)


def fuse(
    results: Sequence[tuple[Node, Buffer]],
    sources: Mapping[Argument, Buffer],
    kept: Container[Node] = (),
) -> list[LoopStatement]:
    """Statements, in an order that can run, which write each result to its buffer.

    The `kept` nodes are stored, even where inlining them would pay.
    """
    return _Fusion(sources, kept).run(results)


def _dense(shape: Shape) -> Affine:
    return Affine(0, dense_strides(shape))


class _Fusion:
    def __init__(self, sources: Mapping[Argument, Buffer], kept: Container[Node]) -> None:
        self.kept = kept
        self.buffers = dict[Node, Buffer](sources.items())
        self.uses: dict[Node, dict[Use, None]] = defaultdict(dict)
        self.inlined: dict[tuple[Node, Use], list[tuple[Node, Use]]] = {}
        self.sizes: Counter[LoopStatement] = Counter()
        self.roots: list[tuple[LoopStatement, Node]] = []
        self.scatters: dict[LoopStatement, Node] = {}
        self.recipes: dict[Node, frozenset[Map] | None] = {}

    def run(self, results: Sequence[tuple[Node, Buffer]]) -> list[LoopStatement]:
        nodes = ordered(node for node, _ in results)
        for node in nodes:
            self.recipes[node] = self._recipe(node)
        for node, buffer in reversed(results):
            self._start(LoopStatement(node.shape, Access(buffer, _dense(node.shape))), node)
        for node in reversed(nodes):
            if isinstance(node, Uniform) and _WHOLE in self.uses[node]:
                self._store(node)
            elif self.uses[node] and node.operands:
                self._decide(node)
        for statement, node in reversed(self.roots):
            if statement.call:
                statement.terms = [Access(self.buffers[each], _dense(())) for each in node.operands]
            else:
                self._write_terms(statement, node)
            statement.target.buffer.writers.append(statement)
        return [statement for statement, _ in reversed(self.roots)]

    def _recipe(self, node: Node) -> frozenset[Map] | None:
        """The gates that give `node` from sources and broadcast values alone, if they are few."""
        if not node.operands or (isinstance(node, View) and node.size > node.operands[0].size):
            return frozenset()
        if not isinstance(node, Map | View) and not _is_shifts(node):
            return None
        recipe = frozenset([node] if isinstance(node, Map) else [])
        for operand in node.operands:
            if (below := self.recipes[operand]) is None:
                return None
            recipe |= below
        most = CACHED_COST if node.size <= CACHED_SIZE else RECOMPUTED_COST
        return recipe if sum(each.gate.cost for each in recipe) <= most else None

    def _decide(self, node: Node) -> None:
        uses = list(self.uses[node])
        if self._worth_inlining(node, uses):
            expansions = [_expand(node, use) for use in uses]
            if None not in expansions:
                for use, expansion in zip(uses, expansions, strict=True):
                    self._inline(node, use, expansion or [])
                return
        self._store(node)

    def _worth_inlining(self, node: Node, uses: list[Use]) -> bool:
        if _WHOLE in uses or node in self.kept:
            return False
        if isinstance(node, View | Winner) or (isinstance(node, Map) and node.gate is gates.HOLD):
            return True
        if isinstance(node, Assemble) and len(node.shape) > 1:
            # Windows would cut a stage over rows in two, so an image's are used only at the end.
            is_last = all(use.statement.target.buffer.home for use in uses)
            return is_last and self.recipes[node] is not None
        if any(math.prod(use.lengths) > node.size for use in uses):
            return False
        if isinstance(node, Map) and node.gate.cost == 1 and _reads_memory(node):
            return True
        if any(self.sizes[use.statement] > LARGEST_STATEMENT for use in uses):
            return False
        if len(uses) == 1:
            return True
        return (
            self.recipes[node] is not None
            and len(uses) <= RECOMPUTED_USES
            and node.size >= RECOMPUTED_SIZE
        )

    def _inline(self, node: Node, use: Use, expansion: list[tuple[Node, Use]]) -> None:
        self.inlined[node, use] = expansion
        self.sizes[use.statement] += len(expansion)
        for operand, inner in expansion:
            self.uses[operand][inner] = None
        if isinstance(node, Gather):
            self.uses[node.operands[0]][_WHOLE] = None
            self.uses[node.operands[1]][_WHOLE] = None

    def _store(self, node: Node) -> None:
        buffer = self.buffers[node] = Buffer(node.size, node=node)
        if isinstance(node, Reduce):
            array, own = node.operands[0], iter(dense_strides(node.shape))
            strides = tuple(0 if a in node.axes else next(own) for a in range(len(array.shape)))
            statement = LoopStatement(array.shape, Access(buffer, Affine(0, strides)), node.axes)
            statement.reduction = _REDUCTIONS[node.name]
            self._start(statement, array)
        elif isinstance(node, Assemble):
            self._store_parts(node, buffer)
        elif isinstance(node, LibraryCall):
            buffer.size += node.room
            self.roots.append((LoopStatement((), Access(buffer, _dense(())), call=node), node))
            for operand in node.operands:
                self.uses[operand][_WHOLE] = None
        elif isinstance(node, Scatter):
            rows, positions = node.operands
            self.uses[positions][_WHOLE] = None
            target = Access(buffer, _dense(rows.shape))
            self._start(LoopStatement(rows.shape, target, adds=True, clears=True), rows)
            self.scatters[self.roots[-1][0]] = node
        else:
            statement = LoopStatement(node.shape, Access(buffer, _dense(node.shape)))
            use = Use(statement, _dense(node.shape))
            self.roots.append((statement, node))
            self._inline(node, use, _expand(node, use) or [])

    def _store_parts(self, node: Assemble, buffer: Buffer) -> None:
        first = node.parts[0]
        covered = node.tile or (
            first.node.size == node.size and injective(first.position, first.node.shape)
        )
        for number, part in reversed(list(enumerate(node.parts))):
            statement = LoopStatement(part.node.shape, Access(buffer, part.position))
            statement.adds = not node.tile and (number > 0 or not covered)
            statement.clears = number == 0 and not covered
            self._start(statement, part.node)

    def _start(self, statement: LoopStatement, node: Node) -> None:
        self.roots.append((statement, node))
        self.uses[node][Use(statement, _dense(node.shape))] = None

    def _write_terms(self, statement: LoopStatement, root: Node) -> None:
        numbers: dict[tuple[Node, Use], int] = {}

        def append(term: Term) -> int:
            statement.terms.append(term)
            return len(statement.terms) - 1

        # A statement's size is bounded, and so is this recursion.
        def number(node: Node, use: Use) -> int:
            if (node, use) not in numbers:
                numbers[node, use] = make(node, use)
            return numbers[node, use]

        def make(node: Node, use: Use) -> int:
            if isinstance(node, Uniform):
                return append(node.number)
            if (node, use) not in self.inlined:
                return append(use.access(self.buffers[node]))
            if isinstance(node, Gather):
                return append(self._indirect(use, node.shape, *node.operands))
            expansion = self.inlined[node, use]
            operands = [number(operand, inner) for operand, inner in expansion]
            if isinstance(node, Assemble):
                total = append(-0.0)
                for operand, (_, inner) in zip(operands, expansion, strict=True):
                    part = append(Within(inner.window, operand)) if inner.window else operand
                    total = append(Apply(gates.ADD, (total, part)))
                return total
            if isinstance(node, Map) and node.gate is not gates.HOLD:
                return append(Apply(node.gate, tuple(operands)))
            return operands[0]

        whole = Use(statement, _dense(root.shape))
        number(root, whole)
        if scatter := self.scatters.get(statement):
            statement.target = self._indirect(whole, root.shape, scatter, scatter.operands[1])

    def _indirect(self, use: Use, shape: Shape, table: Node, positions: Node) -> Access:
        """Where the element of `table[positions]` that `use` reads lies in the table."""
        indices = unflatten(use.position, use.lengths, shape)
        assert indices is not None
        split, rank = len(positions.shape), len(use.lengths)
        row = use._replace(position=substitute(_dense(positions.shape), indices[:split], rank))
        within = use._replace(position=substitute(_dense(shape[split:]), indices[split:], rank))
        return within.access(self.buffers[table])._replace(
            rows=row.access(self.buffers[positions]), row_length=math.prod(shape[split:])
        )


# The use of a node that must be in memory, as the table of a gather must.
_WHOLE = Use(LoopStatement((), Access(Buffer(0), Affine(0, ()))), Affine(0, ()))


def _reads_memory(node: Map) -> bool:
    """Whether its operands are in memory anyway, so that computing it twice stores nothing more."""
    if node.gate is gates.EQUAL:  # The winners of a maximum, which has read the same operand.
        return True
    held = (
        operand.operands[0] if isinstance(operand, View) else operand for operand in node.operands
    )
    return all(
        isinstance(each, Argument | Uniform | Reduce) or each.size < node.size for each in held
    )


def _is_shifts(node: Node) -> bool:
    """Whether it is made of a few unbroken boxes."""
    return (
        isinstance(node, Assemble)
        and len(node.parts) <= INLINED_PARTS
        and all(_box(part, node.shape) for part in node.parts)
    )


def _box(part: Part, shape: Shape) -> Window | None:
    """The box of `shape` that the part fills in C order, if it does."""
    indices = unflatten(part.position, part.node.shape, shape)
    if indices is None or any(sum(map(abs, index.strides)) > 1 for index in indices):
        return None
    box = tuple((low, high + 1) for low, high in (i.span(part.node.shape) for i in indices))
    steps = zip(dense_strides(shape), box, strict=True)
    wanted = [stride for stride, (start, stop) in steps if stop - start > 1]
    return box if [stride for stride in part.position.strides if stride] == wanted else None


def _expand(node: Node, use: Use) -> list[tuple[Node, Use]] | None:
    """The uses of its operands that inlining `node` makes, or None if it cannot be inlined."""
    if isinstance(node, Assemble):
        return _expand_shifts(node, use)
    if isinstance(node, Winner):
        vector, tournament = node.operands
        return [(tournament, use._replace(position=use.position._replace(offset=vector.size)))]
    if isinstance(node, View) and node.strides == dense_strides(node.shape):
        moved = Affine(use.position.offset + node.offset, use.position.strides)
        return [(node.operands[0], use._replace(position=moved))]
    if not isinstance(node, Map | View | Gather):
        return None
    indices = unflatten(use.position, use.lengths, node.shape)
    if indices is None:
        return None
    if isinstance(node, View):
        moved = substitute(Affine(node.offset, node.strides), indices, len(use.lengths))
        return [(node.operands[0], use._replace(position=moved))]
    return [] if isinstance(node, Gather) else [(operand, use) for operand in node.operands]


def _expand_shifts(node: Assemble, use: Use) -> list[tuple[Node, Use]] | None:
    lengths, steps = use.statement.lengths, dense_strides(node.shape)
    if (
        not _is_shifts(node)
        or use.position.strides != steps
        or max(lengths, default=0) < RECOMPUTED_SIZE
    ):
        return None
    if (indices := unflatten(use.position, use.lengths, node.shape)) is None:
        return None
    whole = tuple((0, length) for length in lengths)
    expansion = []
    for part in node.parts:
        box, window, offset, strides = _box(part, node.shape) or (), [], 0, []
        own = dense_strides(tuple(stop - start for start, stop in box))
        for (start, stop), step, (first, last), index in zip(
            box, own, use.window or whole, indices, strict=True
        ):
            begins = first + start - index.offset
            low, high = max(first, begins), min(last, begins + stop - start)
            window.append((low, high))
            offset += (low - begins) * step
            strides.append(step if high - low > 1 else 0)
        if all(low < high for low, high in window):
            limits = None if tuple(window) == whole else tuple(window)
            expansion.append(
                (part.node, Use(use.statement, Affine(offset, tuple(strides)), limits))
            )
    return expansion
