"""Makes nodes: checks shapes and limits, makes broadcasts explicit and folds constants."""

import functools
import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from nacc import limits
from nacc.errors import NaccError
from nacc.ir.evaluate import compute
from nacc.ir.node import (
    Array,
    Concat,
    Constant,
    Contract,
    Data,
    Gather,
    Map,
    Named,
    Node,
    Positions,
    Reduce,
    Shape,
    View,
    ordered,
)
from nacc.ir.strides import Affine, dense_strides, substitute, unflatten
from nacc.ops.gates import COMPARISONS, Gate
from nacc.ops.nearest import nearest
from nacc.ops.reductions import REDUCTIONS

# No pass puts a guard among the gates of these, so they stay the same functions of their arguments.
_DEFINED_EVERYWHERE = ("sort", "sum_largest", "bincount", "sparse_product")


def check_size(shape: Shape, limit: int = limits.STORED_ELEMENTS) -> None:
    if len(shape) > limits.AXES:
        raise NaccError(f"an array may have at most {limits.AXES} axes, not {len(shape)}")
    if math.prod(length or 1 for length in shape) > limit:
        raise NaccError(
            f"an array of shape {shape} is over the limit of {limit:,} elements",
            "Check the sizes, and look for a broadcast that you did not mean.",
        )


def plain_array(table: Any) -> Any:
    """The array in a frame or a column of pandas or polars. A column of text or dates is named."""
    labels = list(getattr(table, "columns", [getattr(table, "name", None)]))
    kinds = (
        list(table.dtypes)
        if hasattr(table, "columns") and hasattr(table, "dtypes")
        else [getattr(table, "dtype", "")]
    )
    for label, kind in zip(labels, kinds, strict=False):
        if advice := conversion_advice(str(kind)):
            column = "this column" if label in (None, "") else f"the column {label}"
            raise NaccError(f"{column} holds {kind}, not numbers", advice)
    return np.asarray(table)


def conversion_advice(kind: str) -> str:
    """How to make numbers of a column whose type has this name. Empty if it may hold them."""
    if kind.lower().startswith(("date", "time", "duration", "period")):
        return "Count from a start in some unit, as in (t - t.min()) / np.timedelta64(1, 'D')."
    if kind.lower().startswith(("str", "categor", "enum", "utf8", "large_str")):
        return "Leave it out, parse it with pd.to_numeric, or encode it with pd.get_dummies."
    return ""


def float_array(value: ArrayLike) -> Array:
    """A private, read-only float64 copy in C order, so that later writes cannot reach a circuit."""
    if np.ma.is_masked(value):
        raise NaccError("a masked array has missing values", "Fill them or leave their rows out.")
    value = plain_array(value) if hasattr(value, "to_numpy") else value
    try:
        array = np.asarray(value)
        if array.dtype.kind not in "biufO":
            raise TypeError(f"its type is {array.dtype}")
        check_size(array.shape)
        array = np.array(array, dtype=np.float64, order="C")
    except (TypeError, ValueError, OverflowError) as error:
        raise NaccError(
            f"expected real numbers, not this {type(value).__name__}: {error}"
        ) from None
    array.flags.writeable = False
    return array


def float_matrix(value: Any) -> Any:
    """A private float64 copy of a sparse matrix, in canonical CSR form."""
    from scipy.sparse import csr_array

    if value.ndim != 2 or 0 in value.shape or value.dtype.kind not in "biuf":
        raise NaccError(
            f"expected a sparse matrix of real numbers, not {value.dtype} of shape {value.shape}"
        )
    check_size((max(value.shape),))
    if hasattr(value, "check_format"):  # SciPy's compiled code trusts the indices.
        value.check_format()
    matrix = csr_array(value.astype(np.float64))
    matrix.sum_duplicates()
    matrix.eliminate_zeros()
    return matrix


def constant(value: ArrayLike) -> Constant:
    """NaN and infinities are refused later, unless `where` or the like has dropped them."""
    return Constant(np.array(value) if isinstance(value, float) else float_array(value))


def finish(node: Node) -> Node:
    """`node`, checked against the limits, or its value if all its operands are constants."""
    if node.shape:
        streams = node.varies or (node.size > limits.STORED_ELEMENTS and _reads_files(node))
        check_size(node.shape, limits.STREAMED_ELEMENTS if streams else limits.STORED_ELEMENTS)
    # A large constant waits until it is needed, as data do, so that building holds no large array.
    if node.varies or node.size > limits.FOLDED_ELEMENTS:
        return node
    values = [constant_value(operand) for operand in node.operands]
    known = [value for value in values if value is not None]
    if len(known) < len(values):
        return node
    value = compute(node, known)
    return Constant(nearest(node.gate, known, value) if isinstance(node, Map) else value)


def _reads_files(node: Node) -> bool:
    """Data that stay in their file come a block at a time, as does all that is made of them."""
    return any(isinstance(each, Data) and not each.is_held for each in ordered([node]))


def constant_value(node: Node) -> Array | None:
    """The value of a node that depends on neither variables nor data."""
    if isinstance(node, View) and isinstance(node.operands[0], Constant):
        return compute(node, [node.operands[0].value])
    return node.value if isinstance(node, Constant) else None


def apply(gate: Gate, *operands: Node) -> Node:
    """The gate on operands that broadcast together."""
    # A comparison of variables lasts only until its program is made.
    is_fixed = gate.kind == "fixed" and gate not in COMPARISONS
    if is_fixed and any(operand.varies for operand in operands):
        raise NaccError(
            f"`{gate.name}` takes constants and data only, and this depends on a variable",
            "It jumps, and nacc minimises continuous functions.",
        )
    if operands[0].shape != operands[-1].shape or len(operands) > 2:
        shape = functools.reduce(common_shape, [operand.shape for operand in operands])
        operands = tuple(broadcast(operand, shape) for operand in operands)
    return finish(Map(gate, operands))


def common_shape(left: Shape, right: Shape) -> Shape:
    rank = max(len(left), len(right))
    padded = [(1,) * (rank - len(shape)) + shape for shape in (left, right)]
    pairs = list(zip(*padded, strict=True))
    if any(first != second and 1 not in (first, second) for first, second in pairs):
        raise NaccError(
            f"the shapes {left} and {right} do not broadcast together",
            "Axes are matched from the last; each pair must be equal, or one of them 1.",
        )
    return tuple(second if first == 1 else first for first, second in pairs)


def simple_view(node: Node, shape: Shape, offset: int, strides: Shape) -> Node:
    """A view, merged with a view under it, or dropped if it changes nothing."""
    strides = tuple(s if length > 1 else 0 for s, length in zip(strides, shape, strict=True))
    if isinstance(node, View):
        inner, outer = Affine(node.offset, node.strides), Affine(offset, strides)
        if node.strides == dense_strides(node.shape):
            node, offset = node.operands[0], offset + inner.offset
        elif (indices := unflatten(outer, shape, node.shape)) is not None:
            offset, strides = substitute(inner, indices, len(shape))
            node = node.operands[0]
    if shape == node.shape and offset == 0 and strides == dense_strides(shape):
        return node
    return View(node, shape, offset, strides)


def view(node: Node, shape: Shape, offset: int, strides: Shape) -> Node:
    check_size(shape, limits.STREAMED_ELEMENTS)
    if 0 in shape:
        return Constant(np.zeros(shape))
    result = simple_view(node, shape, offset, strides)
    # A view that repeats a constant stays a view, so that no pass has to hold the repeats.
    if isinstance(result, View) and not result.varies and result.size <= result.operands[0].size:
        return finish(result)
    return result


def broadcast(node: Node, shape: Shape) -> Node:
    if node.shape == shape:
        return node
    if common_shape(node.shape, shape) != shape:
        raise NaccError(f"an array of shape {node.shape} does not broadcast to {shape}")
    return view(node, shape, 0, (0,) * (len(shape) - len(node.shape)) + dense_strides(node.shape))


def reshape(node: Node, shape: Shape) -> Node:
    """One length may be -1, for whatever is left."""
    known = math.prod(length for length in shape if length != -1)
    resolved = shape
    if shape.count(-1) == 1 and known > 0:
        resolved = tuple(node.size // known if length == -1 else length for length in shape)
    if math.prod(resolved) != node.size or any(length < 0 for length in resolved):
        raise NaccError(
            f"an array of shape {node.shape} cannot take the shape {shape}",
            f"The lengths must multiply to {node.size}; one of them may be -1.",
        )
    return view(node, resolved, 0, dense_strides(resolved))


def transpose(node: Node, order: Sequence[int]) -> Node:
    strides = dense_strides(node.shape)
    shape = tuple(node.shape[axis] for axis in order)
    return view(node, shape, 0, tuple(strides[axis] for axis in order))


def normal_axis(axis: int, rank: int) -> int:
    if not -rank <= axis < rank:
        raise NaccError(f"there is no axis {axis} in an array of {rank} axes", "Axes count from 0.")
    return axis % rank


def reduce(kind: str, node: Node, axes: Shape) -> Node:
    if not axes and kind != "norm":
        return node
    if any(node.shape[axis] == 0 for axis in axes) and not REDUCTIONS[kind].takes_empty:
        raise NaccError(f"an empty array has no {kind}", "Check the slice or mask that made it.")
    return finish(Reduce(kind, node, tuple(sorted(axes))))


def contract(left: Node, right: Node, subscripts: str) -> Node:
    """An einsum such as "ik,kj->ij". The caller has checked that the lengths agree."""
    operands, result = subscripts.split("->")
    left_labels, right_labels = operands.split(",")
    node = Contract(left, right, (left_labels, right_labels, result))
    if 0 in node.lengths.values():
        return broadcast(constant(0.0), node.shape)
    check_size(tuple(node.lengths.values()), limits.STREAMED_ELEMENTS)
    return finish(node)


def concat(nodes: Sequence[Node], axis: int) -> Node:
    if not nodes:
        raise NaccError("there is nothing to join", "Give at least one array.")
    first = nodes[0].shape
    axis = normal_axis(axis, len(first))
    for node in nodes:
        others = (node.shape[:axis], node.shape[axis + 1 :], len(node.shape))
        if others != (first[:axis], first[axis + 1 :], len(first)):
            raise NaccError(
                f"the shapes {first} and {node.shape} cannot be joined along axis {axis}",
                "All the other axes must have equal lengths.",
            )
    filled = tuple(node for node in nodes if node.size) or tuple(nodes)
    return filled[0] if len(filled) == 1 else finish(Concat(filled, axis))


def positions(node: Node, length: int, *, wrap: bool) -> Node:
    """Numbers that count along an axis of `length`, and from its end if negative and `wrap`."""
    if node.varies:
        raise NaccError(
            "an index or a label cannot depend on a variable", "Use constants or data here."
        )
    return finish(Positions(node, -length if wrap else 0, length))


def gather(table: Node, checked_positions: Node) -> Node:
    node = Gather(table, checked_positions)
    return finish(node) if node.size else Constant(np.zeros(node.shape))


def named(function: str, value: Node, *arguments: Node) -> Node:
    """The value, marked as this function of the arguments if it varies."""
    if not value.varies:
        return value
    return Named(value, broadcast(constant(0.0), value.shape), function, arguments)


def following(node: Node, operands: Sequence[Node], made: Mapping[Node, Node]) -> Node:
    """As `node.rebuilt`, for a pass that has `made` new nodes. It keeps a name if that is safe."""
    if not (isinstance(node, Named) and node.function in _DEFINED_EVERYWHERE):
        return node.rebuilt(operands)

    def current(argument: Node) -> Node:
        # The gates may have read through an argument that only moves elements.
        if argument in made or not isinstance(argument, View | Gather):
            return made.get(argument, argument)
        inner = tuple(map(current, argument.operands))
        return argument if inner == argument.operands else argument.rebuilt(inner)

    renamed = Named(operands[0], operands[1], node.function, list(map(current, node.arguments)))
    renamed.place = node.place
    return renamed
