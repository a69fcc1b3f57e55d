"""One ONNX node, as the function that translates it sees it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from nacc.errors import NaccError
from nacc.frontend.expression import Expression
from nacc.ir import build
from nacc.ir.evaluate import evaluate
from nacc.ir.node import Array, Node, Shape
from nacc.onnx_import.network import Store

SUPPORTED = "docs/onnx.md lists what is supported."
_MOST_SETTINGS = 1 << 12


class Tensor(NamedTuple):
    """`live` says that it depends on the network's input, and `dtype` is its type in ONNX."""

    node: Node
    live: bool
    dtype: np.dtype[Any]

    @property
    def whole(self) -> bool:
        return self.dtype.kind in "bi"


def constant_tensor(array: NDArray[Any]) -> Tensor:
    # Widening a signalling NaN warns, and NaN is about to be refused anyway.
    with np.errstate(invalid="ignore"):
        node = build.constant(array.astype(np.float64))
    if np.isnan(node.value).any():
        raise NaccError("a constant is NaN or missing", "Give it a finite value.")
    return Tensor(node, False, array.dtype)


@dataclass
class Call:
    """`call[k]` is input k as an expression. An attribute that is never asked for is refused.

    `dtype` is the type of the result. It starts as that of the first input.
    """

    tensors: Sequence[Tensor | None]
    attributes: dict[str, Any]
    output_count: int
    store: Store
    rehearsal: bool
    dtype: np.dtype[Any]
    asked: set[str] = field(default_factory=set)

    @property
    def opset(self) -> int:
        return self.store.network.opset

    @property
    def whole(self) -> bool:
        return self.dtype.kind in "bi"

    def has(self, position: int) -> bool:
        return position < len(self.tensors) and self.tensors[position] is not None

    def tensor(self, position: int) -> Tensor:
        tensor = self.tensors[position] if position < len(self.tensors) else None
        if tensor is None:
            raise NaccError(f"its input {position} is missing")
        return tensor

    def __getitem__(self, position: int) -> Expression:
        node, live, _ = self.tensor(position)
        if self.rehearsal:
            # A node without a value, so that nothing is folded and only shapes are worked out.
            node = Node((), node.shape)
            node.varies = live
        # ONNX means its broadcasts, that of a column against a vector included.
        return Expression(node, new_axis=True)

    def inputs(self) -> list[Expression]:
        return [self[position] for position in range(len(self.tensors))]

    def fixed(self, position: int) -> Expression:
        """An input that may not depend on the network's own."""
        if self.tensor(position).live:
            raise NaccError(
                f"its input {position} must be a constant, and depends on the network's input",
                SUPPORTED,
            )
        return self[position]

    def constant(self, position: int) -> Array:
        """The value of a small fixed input, such as a shape."""
        build.check_size(self.fixed(position).shape, _MOST_SETTINGS)
        return evaluate([self.tensor(position).node])[0]

    def scalar(self, position: int) -> float:
        value = self.constant(position)
        if value.size != 1:
            raise NaccError(f"its input {position} must be one number, not {value.size}")
        return float(value.item())

    def attribute(self, name: str, default: Any = None) -> Any:
        self.asked.add(name)
        return self.attributes.get(name, default)

    def choice(self, name: str, *supported: Any) -> Any:
        """An attribute that must have one of the `supported` values. The first is its default."""
        value = self.attribute(name, supported[0])
        if value not in supported:
            raise NaccError(f"{name}={value!r} is not supported", SUPPORTED)
        return value

    def integers(self, name: str, position: int | None = None, default: Shape = ()) -> Shape:
        """A short list that is an attribute, or in later opsets the input at `position`."""
        numbers = self.attribute(name, default)
        if position is not None and self.has(position):
            numbers = self.constant(position)
        numbers = np.ravel(numbers)
        if numbers.size > _MOST_SETTINGS or not np.isfinite(numbers).all() or (numbers % 1).any():
            raise NaccError(f"its {name} must be a short list of whole numbers")
        return tuple(map(int, numbers))

    def axis(self, default: int, rank: int) -> int:
        return build.normal_axis(self.attribute("axis", default), rank)

    def axes(self, position: int, rank: int, default: Shape = ()) -> Shape:
        listed = self.integers("axes", position, default)
        axes = tuple(build.normal_axis(axis, rank) for axis in listed)
        if len(set(axes)) < len(axes):
            raise NaccError(f"its axes {listed} name one axis twice")
        return axes


Operator = Callable[[Call], Expression | list[Expression]]
