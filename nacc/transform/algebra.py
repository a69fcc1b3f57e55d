"""The lowered DAG: a few more types of node, and a builder that merges equal nodes."""

import math
from collections.abc import Callable, Hashable, Sequence
from typing import ClassVar, NamedTuple

from nacc.ir.build import check_size, simple_view
from nacc.ir.node import Gather, Map, Node, Reduce, Shape, View
from nacc.ir.strides import Affine, dense_strides
from nacc.ops import gates
from nacc.ops.gates import Gate

LONGEST_TABLE = 1 << 32  # Kernels hold a gather's positions in 32 bits.


class Argument(Node):
    """An array that the kernel is given: a variable, a fixed node, or the width (None)."""

    __slots__ = ("whole", "written")

    def __init__(self, written: Node | None, *, varies: bool = False, whole: bool = False) -> None:
        super().__init__((), written.shape if written else ())
        self.written = written
        self.varies = varies
        self.whole = whole


class Uniform(Node):
    """An array that holds one number throughout."""

    __slots__ = ("number",)

    def __init__(self, number: float, shape: Shape) -> None:
        super().__init__((), shape)
        self.number = number


class Part(NamedTuple):
    """An array, and the flat position that each of its elements takes in a larger one."""

    node: Node
    position: Affine


class Assemble(Node):
    """The sum of its parts, each in its position, and 0 elsewhere.

    It is both the transpose of a view and, when the parts `tile` it exactly, a concatenation.
    """

    __slots__ = ("parts", "tile")

    def __init__(self, shape: Shape, parts: tuple[Part, ...], *, tile: bool) -> None:
        super().__init__(tuple(part.node for part in parts), shape)
        self.parts = parts
        self.tile = tile


class Scatter(Node):
    """The transpose of a gather: rows are added at their positions, in order."""

    __slots__ = ()

    def __init__(self, rows: Node, positions: Node, shape: Shape) -> None:
        super().__init__((rows, positions), shape)


class LibraryCall(Node):
    """What a `routine` of the kernels' library makes of whole arrays and a few `numbers`.

    Its `lines` need nothing from each other, and are cut into `parts` that threads can share. The
    routine may use `room` words after the result. `cost` is its work for each element.
    """

    __slots__ = ("numbers", "parts", "room")
    routine: ClassVar[str]
    cost: ClassVar[int]
    MOST_PARTS, PART_WORK = 32, 150_000

    def __init__(self, operands: tuple[Node, ...], shape: Shape, numbers: Shape, lines: int = 1):
        super().__init__(operands, shape)
        self.numbers, self.room = numbers, 0
        self.parts = max(1, min(self.MOST_PARTS, lines, self.work // self.PART_WORK))

    @property
    def work(self) -> int:
        return self.cost * self.size


class Scan(LibraryCall):
    """Cumulative sums along an axis, from its start if `step` is 1, and from its end if -1."""

    __slots__ = ("axis", "step")
    routine, cost = "running_sums", 4

    def __init__(self, terms: Node, shape: Shape, axis: int, step: int) -> None:
        lines, width = math.prod(shape[:axis]), math.prod(shape[axis + 1 :])
        super().__init__((terms,), shape, (lines, shape[axis], width, step), lines)
        self.axis, self.step = axis, step


class Order(LibraryCall):
    """The flat positions that sort each row of a matrix, given the rows' `extremes`.

    Equal elements keep their order.
    """

    __slots__ = ()
    routine, cost = "sorting_order", 40
    DIGIT_BITS = 11
    COUNTS = 2 << DIGIT_BITS

    def __init__(self, elements: Node, shape: Shape, extremes: Sequence[Node]) -> None:
        super().__init__((elements, *extremes), shape, shape, shape[0])
        self.room = self.parts * (2 * shape[1] + self.COUNTS)
        self.varies = False  # It is constant wherever it has a derivative.


class SparseProduct(LibraryCall):
    """A vector times a fixed matrix: the values, rows and columns of its entries, row by row."""

    __slots__ = ()
    routine, cost = "sparse_product", 12

    def __init__(self, operands: tuple[Node, ...], shape: Shape) -> None:
        super().__init__(operands, shape, (operands[1].size,), shape[0])

    @property
    def work(self) -> int:
        return self.cost * self.operands[1].size


class Tournament(LibraryCall):
    """The work of a soft maximum: each element's share, and then the value."""

    __slots__ = ()
    routine, cost = "tournament", 1
    SHORTEST = 16

    def __init__(self, vector: Node, hard_maximum: Node) -> None:
        super().__init__((vector, hard_maximum), (vector.size + 1,), (vector.size,))
        self.room = 7 * vector.size + 1


class Winner(Node):
    """The value of a tournament, through which the gradient goes straight to the vector."""

    __slots__ = ()

    def __init__(self, vector: Node, tournament: Tournament) -> None:
        super().__init__((vector, tournament), ())


class Algebra:
    """Makes lowered nodes. It simplifies only where no bit of any finite result can change."""

    def __init__(self) -> None:
        self._known: dict[Hashable, Node] = {}

    def merged(self, key: Hashable, make: Callable[[], Node]) -> Node:
        if key not in self._known:
            self._known[key] = make()
        return self._known[key]

    def uniform(self, number: float, shape: Shape) -> Node:
        return self.merged((number.hex(), shape), lambda: Uniform(number, shape))

    def apply(self, gate: Gate, *given: Node | float) -> Node:
        """A number stands for an array of the other operands' shape."""
        shape = next(each.shape for each in given if isinstance(each, Node))
        operands = tuple(z if isinstance(z, Node) else self.uniform(z, shape) for z in given)
        first, last = operands[0], operands[-1]
        numbers = [operand.number for operand in operands if isinstance(operand, Uniform)]
        if gate.kind == "arithmetic" and len(numbers) == len(operands):
            return self.uniform(_FOLDS[gate](*numbers), first.shape)
        if gate is gates.NEGATE and (positive := _negated(first)):
            return positive
        if gate is gates.MULTIPLY and numbers and abs(numbers[0]) == 1:
            other = last if isinstance(first, Uniform) else first
            return other if numbers[0] > 0 else self.apply(gates.NEGATE, other)
        if gate in (gates.ADD, gates.SUBTRACT) and (positive := _negated(last)):
            return self.apply(gates.SUBTRACT if gate is gates.ADD else gates.ADD, first, positive)
        if gate is gates.ADD and (positive := _negated(first)):
            return self.apply(gates.SUBTRACT, last, positive)
        return self.merged((gate, operands), lambda: Map(gate, operands))

    def times(self, left: Node, right: Node | float) -> Node:
        return self.apply(gates.MULTIPLY, left, right)

    def view(self, node: Node, shape: Shape, position: Affine) -> Node:
        if isinstance(node, Uniform):
            return self.uniform(node.number, shape)
        view = simple_view(node, shape, *position)
        if not isinstance(view, View):
            return view
        return self.merged((view.operands, shape, view.offset, view.strides), lambda: view)

    def reshape(self, node: Node, shape: Shape) -> Node:
        return (
            node if shape == node.shape else self.view(node, shape, Affine(0, dense_strides(shape)))
        )

    def transpose(self, node: Node, order: Sequence[int]) -> Node:
        steps, shape = dense_strides(node.shape), tuple(node.shape[axis] for axis in order)
        return self.view(node, shape, Affine(0, tuple(steps[axis] for axis in order)))

    def broadcast(self, node: Node, shape: Shape, axes: Sequence[int]) -> Node:
        """Repeats `node` along the `axes` of `shape` that it lacks."""
        own = iter(dense_strides(node.shape))
        strides = tuple(0 if axis in axes else next(own) for axis in range(len(shape)))
        return self.view(node, shape, Affine(0, strides))

    def reduce(self, kind: str, node: Node, axes: Shape) -> Node:
        if all(node.shape[axis] == 1 for axis in axes):
            kept = tuple(length for axis, length in enumerate(node.shape) if axis not in axes)
            return self.reshape(node, kept)
        return self.merged((kind, node, axes), lambda: Reduce(kind, node, axes))

    def assemble(self, shape: Shape, parts: Sequence[Part], *, tile: bool) -> Node:
        return self.merged((shape, *parts), lambda: Assemble(shape, tuple(parts), tile=tile))

    def concat(self, nodes: Sequence[Node], axis: int) -> Node:
        length = sum(node.shape[axis] for node in nodes)
        shape = (*nodes[0].shape[:axis], length, *nodes[0].shape[axis + 1 :])
        strides, parts, offset = dense_strides(shape), [], 0
        for node in nodes:
            steps = tuple(s if n > 1 else 0 for s, n in zip(strides, node.shape, strict=True))
            parts.append(Part(node, Affine(offset, steps)))
            offset += node.shape[axis] * strides[axis]
        return self.assemble(shape, parts, tile=True)

    def gather(self, table: Node, positions: Node) -> Node:
        check_size(table.shape[:1], LONGEST_TABLE)
        return self.merged((Gather, table, positions), lambda: Gather(table, positions))

    def scan(self, terms: Node, axis: int, step: int = 1) -> Node:
        key = (Scan, terms, axis, step)
        return self.merged(key, lambda: Scan(_unshaped(terms), terms.shape, axis, step))

    def sort(self, rows: Node) -> Node:
        """Each row of a matrix in order."""
        extremes = [self.reduce("max", z, (1,)) for z in (rows, self.apply(gates.NEGATE, rows))]
        elements = _unshaped(rows)
        order = self.merged((Order, rows), lambda: Order(elements, rows.shape, extremes))
        return self.gather(self.reshape(rows, (rows.size,)), order)


_FOLDS: dict[Gate, Callable[..., float]] = {
    gates.ADD: float.__add__,
    gates.SUBTRACT: float.__sub__,
    gates.MULTIPLY: float.__mul__,
    gates.NEGATE: float.__neg__,
}


def _unshaped(node: Node) -> Node:
    """What a mere reshape is a view of, since a routine can read that without a copy."""
    is_reshape = isinstance(node, View) and node.strides == dense_strides(node.shape)
    return node.operands[0] if is_reshape and node.size == node.operands[0].size else node


def _negated(node: Node) -> Node | None:
    return node.operands[0] if isinstance(node, Map) and node.gate is gates.NEGATE else None
