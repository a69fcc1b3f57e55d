"""The nodes of the DAG. Each holds a whole float64 array, never changes, and equals only itself.

Build them through `nacc.ir.build`, which checks shapes and folds constants.
"""

import itertools
import math
import operator
from collections.abc import Callable, Iterable, Sequence
from typing import Any, ClassVar, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from nacc.errors import current_place
from nacc.ir.origin import Origin
from nacc.ops import gates
from nacc.ops.dispatch import MissingRuleError, Rules
from nacc.ops.gates import Gate
from nacc.ops.reductions import REDUCTIONS, Reduction

Array = NDArray[np.float64]
Shape = tuple[int, ...]
Role = Literal["input", "bias"]

_serials = itertools.count()


def next_serial() -> int:
    return next(_serials)


def next_serials(count: int) -> list[int]:
    return list(itertools.islice(_serials, count))


def skip_serials(last: int) -> None:
    """Makes new nodes sort after those that came from another process."""
    gap = max(0, last - next(_serials))
    next(itertools.islice(_serials, gap, None))


class Node:
    """`varies` says that it depends on a variable; a node that does not is called fixed.

    Each class of operation holds all that is true of its structure. `kind` sorts operations as
    gates are sorted, with "move" for those that only copy elements.
    """

    __slots__ = ("__weakref__", "operands", "place", "serial", "shape", "varies")

    def __init__(self, operands: tuple[Node, ...], shape: Shape) -> None:
        self.operands = operands
        self.shape = shape
        self.place = current_place.get()
        # Operands exist before their users, so sorting by serial is a topological sort.
        self.serial = next(_serials)
        self.varies = False
        for operand in operands:
            if operand.varies:
                self.varies = True

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.serial} {self.shape}>"

    @property
    def kind(self) -> str:
        raise MissingRuleError(self)

    @property
    def parameters(self) -> list[Any]:
        """What it needs besides its operands, its shape and stored arrays, as JSON can hold it."""
        raise MissingRuleError(self)

    @classmethod
    def of(cls, operands: Sequence[Node], shape: Shape, *parameters: Any) -> Node:
        raise MissingRuleError(cls)

    def rebuilt(self, operands: Sequence[Node]) -> Node:
        """The same operation at the same place. A view's operand must keep its shape."""
        made = self.of(operands, self.shape, *self.parameters)
        made.place = self.place
        return made

    def operand_axes(self, axis: int) -> list[int | None]:
        """The axis of each operand that goes with this one of `work_shape`, if any does."""
        raise MissingRuleError(self)

    @property
    def work_shape(self) -> Shape:
        """Its axes, followed by those that it reduces."""
        return self.shape

    @property
    def is_product(self) -> bool:
        """Whether it multiplies two operands that both vary."""
        return False

    @property
    def is_linear(self) -> bool:
        """Whether it is an affine function of its varying operands."""
        return self.kind in ("arithmetic", "move") and not self.is_product


class Leaf(Node):
    __slots__ = ()
    kind = "leaf"
    parameters: ClassVar[list[Any]] = []


class Constant(Leaf):
    __slots__ = ("value",)

    def __init__(self, value: Array) -> None:
        super().__init__((), value.shape)
        self.value = value


class Data(Leaf):
    """An array that a program may replace by another of the same shape."""

    __slots__ = ("name", "origin", "value")
    is_held = True  # Whether its value is in memory.

    def __init__(self, name: str, value: Array, origin: Origin | None = None) -> None:
        super().__init__((), value.shape)
        self.name, self.origin = name, origin
        self.value = value


class Draw(NamedTuple):
    """A random start: normal(mean, scale) or uniform(lower, upper), with fixed parameters."""

    distribution: Literal["normal", "uniform"]
    first: Node
    second: Node


class Variable(Leaf):
    """Its box and start are fixed nodes that broadcast to its shape. They are not operands."""

    __slots__ = ("lower", "name", "role", "start", "upper")

    def __init__(
        self,
        name: str,
        role: Role,
        shape: Shape,
        box: tuple[Node, Node],
        start: Node | Draw | None,
    ) -> None:
        super().__init__((), shape)
        self.varies = True
        self.name = name
        self.role = role
        self.lower, self.upper = box
        self.start = start


class Map(Node):
    """A gate applied to operands that all have the node's shape: broadcasts are explicit views."""

    __slots__ = ("gate",)

    def __init__(self, gate: Gate, operands: tuple[Node, ...]) -> None:
        super().__init__(operands, operands[0].shape)
        self.gate = gate

    @property
    def parameters(self) -> list[Any]:
        return [self.gate.name]

    @classmethod
    def of(cls, operands: Sequence[Node], shape: Shape, *parameters: Any) -> Node:
        return Map(gates.named(*parameters), tuple(operands))

    def operand_axes(self, axis: int) -> list[int | None]:
        return [axis] * len(self.operands)

    @property
    def kind(self) -> str:
        return self.gate.kind

    @property
    def is_product(self) -> bool:
        return self.gate is gates.MULTIPLY and all(each.varies for each in self.operands)


class Masked(Map):
    """A mask times a value, as `where` writes it. What the mask drops need not be defined."""

    __slots__ = ()


class Guarded(Map):
    """`live * z + (1 - live)`, which stands for z wherever that is read."""

    __slots__ = ()


class Named(Map):
    """`value + 0`, with the function and the arguments that it was written with.

    It tells a pass what the gates do not show, such as that a sum of the k largest is convex.
    """

    __slots__ = ("arguments", "function")

    def __init__(self, value: Node, zeros: Node, function: str, arguments: Sequence[Node]) -> None:
        super().__init__(gates.ADD, (value, zeros))
        self.function, self.arguments = function, tuple(arguments)


class View(Node):
    """Element i is element `offset + i . strides` of the operand, flattened in C order.

    Strides may be zero (a broadcast) or negative, and windows may overlap.
    """

    __slots__ = ("offset", "strides")
    kind = "move"

    def __init__(self, operand: Node, shape: Shape, offset: int, strides: Shape) -> None:
        super().__init__((operand,), shape)
        self.offset = offset
        self.strides = strides

    @property
    def parameters(self) -> list[Any]:
        return [self.offset, self.strides]

    @classmethod
    def of(cls, operands: Sequence[Node], shape: Shape, *parameters: Any) -> Node:
        return View(operands[0], shape, parameters[0], tuple(parameters[1]))


class Reduce(Node):
    """Removes the sorted `axes`.

    As gates, the reduced elements are taken in C order and pair off with their neighbours, round
    by round, an odd last one waiting.
    """

    __slots__ = ("axes", "name")

    def __init__(self, name: str, operand: Node, axes: Shape) -> None:
        shape = tuple(length for axis, length in enumerate(operand.shape) if axis not in axes)
        super().__init__((operand,), shape)
        self.name = name
        self.axes = axes

    @property
    def parameters(self) -> list[Any]:
        return [self.name, self.axes]

    @classmethod
    def of(cls, operands: Sequence[Node], shape: Shape, *parameters: Any) -> Node:
        return Reduce(parameters[0], operands[0], tuple(parameters[1]))

    def operand_axes(self, axis: int) -> list[int | None]:
        return [[*self.kept_axes, *self.axes][axis]]

    @property
    def reduction(self) -> Reduction:
        return REDUCTIONS[self.name]

    @property
    def kind(self) -> str:
        return self.reduction.kind

    @property
    def kept_axes(self) -> Shape:
        return tuple(axis for axis in range(len(self.operands[0].shape)) if axis not in self.axes)

    @property
    def work_shape(self) -> Shape:
        return self.shape + tuple(self.operands[0].shape[axis] for axis in self.axes)

    @property
    def count(self) -> int:
        """How many elements make each of its own."""
        return math.prod(self.work_shape[len(self.shape) :])


class Contract(Node):
    """A two-operand einsum over the `labels` of the left, the right and the result.

    No label repeats within one of the three, and each stands in at least two.
    """

    __slots__ = ("labels", "lengths")
    kind = "arithmetic"

    def __init__(self, left: Node, right: Node, labels: tuple[str, str, str]) -> None:
        self.labels = labels
        self.lengths = dict(zip(labels[0] + labels[1], left.shape + right.shape, strict=True))
        super().__init__((left, right), tuple(self.lengths[label] for label in labels[2]))

    @property
    def parameters(self) -> list[Any]:
        return list(self.labels)

    @classmethod
    def of(cls, operands: Sequence[Node], shape: Shape, *parameters: Any) -> Node:
        return Contract(operands[0], operands[1], parameters)

    def operand_axes(self, axis: int) -> list[int | None]:
        label = self.product_labels[axis]
        return [own.index(label) if label in own else None for own in self.labels[:2]]

    @property
    def product_labels(self) -> str:
        """Those of its array of products: the result's, and then those that are summed."""
        kept = self.labels[2]
        return kept + "".join(label for label in self.lengths if label not in kept)

    @property
    def work_shape(self) -> Shape:
        return tuple(self.lengths[label] for label in self.product_labels)

    @property
    def is_product(self) -> bool:
        return all(each.varies for each in self.operands)

    def summed_axes(self, at: int) -> Shape:
        """The axes of operand `at` that the result lacks."""
        return tuple(
            axis for axis, label in enumerate(self.labels[at]) if label not in self.labels[2]
        )


class Concat(Node):
    __slots__ = ("axis",)
    kind = "move"

    def __init__(self, operands: tuple[Node, ...], axis: int) -> None:
        shape = list(operands[0].shape)
        shape[axis] = sum(operand.shape[axis] for operand in operands)
        super().__init__(operands, tuple(shape))
        self.axis = axis

    @property
    def parameters(self) -> list[Any]:
        return [self.axis]

    @classmethod
    def of(cls, operands: Sequence[Node], shape: Shape, *parameters: Any) -> Node:
        return Concat(tuple(operands), *parameters)

    def operand_axes(self, axis: int) -> list[int | None]:
        return [axis] * len(self.operands)


class Gather(Node):
    """`table[positions]` on the first axis. Positions are fixed, whole and known to be in range."""

    __slots__ = ()
    kind = "move"

    def __init__(self, table: Node, positions: Node) -> None:
        super().__init__((table, positions), positions.shape + table.shape[1:])

    @property
    def parameters(self) -> list[Any]:
        return []

    @classmethod
    def of(cls, operands: Sequence[Node], shape: Shape, *parameters: Any) -> Node:
        return Gather(*operands)

    def operand_axes(self, axis: int) -> list[int | None]:
        rank = len(self.operands[1].shape)
        return [None, axis] if axis < rank else [axis - rank + 1, None]


class Positions(Node):
    """Fixed numbers, checked to be whole and in [lowest, length). Negative ones wrap around."""

    __slots__ = ("length", "lowest")
    kind = "fixed"

    def __init__(self, operand: Node, lowest: int, length: int) -> None:
        super().__init__((operand,), operand.shape)
        self.lowest = lowest
        self.length = length

    @property
    def parameters(self) -> list[Any]:
        return [self.lowest, self.length]

    @classmethod
    def of(cls, operands: Sequence[Node], shape: Shape, *parameters: Any) -> Node:
        return Positions(operands[0], *parameters)

    def operand_axes(self, axis: int) -> list[int | None]:
        return [axis] * len(self.operands)


class Nonzero(Node):
    """The flat positions where a fixed mask holds. Their count is part of the graph."""

    __slots__ = ()
    kind = "fixed"

    def __init__(self, mask: Node, count: int) -> None:
        super().__init__((mask,), (count,))

    @property
    def parameters(self) -> list[Any]:
        return []

    @classmethod
    def of(cls, operands: Sequence[Node], shape: Shape, *parameters: Any) -> Node:
        return Nonzero(operands[0], *shape)


# Each class of operation, under the name that fingerprints and compiled modules give it.
OPERATIONS: Rules[type[Node]] = Rules(
    {
        each.__name__.lower(): each
        for each in (Map, View, Reduce, Contract, Concat, Gather, Positions, Nonzero)
    }
)


def operation_name(node: Node) -> str:
    """What a user would call it."""
    if isinstance(node, Map):
        return node.gate.name
    return node.name if isinstance(node, Reduce | Variable) else type(node).__name__.lower()


def viewed(node: Node) -> Node:
    """The node that holds a view's elements, or the node itself if it is no view."""
    while isinstance(node, View):
        node = node.operands[0]
    return node


def ordered(roots: Iterable[Node], stop: Callable[[Node], bool] | None = None) -> list[Node]:
    """The roots and all that they use, operands first. The walk ends where `stop` holds."""
    seen = set(roots)
    pending = list(seen)
    while pending:
        node = pending.pop()
        if stop is None or not stop(node):
            for operand in node.operands:
                if operand not in seen:
                    seen.add(operand)
                    pending.append(operand)
    return sorted(seen, key=operator.attrgetter("serial"))


def circuit_nodes(roots: Iterable[Node]) -> list[Node]:
    """The varying nodes under the roots, and as leaves the fixed nodes that they read."""
    return ordered(roots, stop=lambda node: not node.varies)
