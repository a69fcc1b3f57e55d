"""Expressions: nodes that act as arrays, each with a record of the call that made it."""

import copy
import functools
import itertools
import sys
from collections.abc import Callable, Iterable, Iterator
from contextvars import ContextVar
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from nacc import limits
from nacc.errors import NaccError, Place, current_place
from nacc.frontend import indexing
from nacc.frontend.numpy_calls import NUMPY_FUNCTIONS, is_float
from nacc.frontend.operators import Operators, method_for
from nacc.frontend.places import calling_place
from nacc.ir import build
from nacc.ir.node import Node, Shape, next_serial
from nacc.ir.sparse import SparseData, is_sparse
from nacc.ops import gates
from nacc.ops.gates import Gate

type Operand = "Expression" | ArrayLike | list[Any] | tuple[Any, ...]

# All that `operation` has made, by name.
_OPERATIONS: dict[str, list[Callable[..., Expression]]] = {}


class Recipe(NamedTuple):
    """The call that made an expression. Repeating it on other data gives the shapes that follow."""

    function: Callable[..., Expression]
    arguments: tuple[Any, ...]
    keywords: dict[str, Any]

    def __reduce__(self) -> tuple[Any, ...]:
        """Many operations are closures, which pickle could not find by their names."""
        name = self.function.__qualname__
        number = _OPERATIONS[name].index(self.function)
        return _unpickled_recipe, (name, number, self.arguments, self.keywords)


def _unpickled_recipe(name: str, number: int, *parts: Any) -> Recipe:
    return Recipe(_OPERATIONS[name][number], *parts)


class Overwrite(NamedTuple):
    """`old += ...` or the like, which gave `new`. NumPy would have changed the array itself."""

    old: Expression
    new: Expression


# Tracing sets this, to learn of each.
overwrites: ContextVar[list[Overwrite] | None] = ContextVar("overwrites", default=None)
# And this, to answer an `if` on a variable.
decider: ContextVar[Callable[[Expression], bool] | None] = ContextVar("decider", default=None)


def _in_place(function: Any) -> Callable[..., Any]:
    def method(self: Expression, other: Any) -> Any:
        new = NUMPY_FUNCTIONS[function.__name__](self, other)
        if self.shape and (noted := overwrites.get()) is not None:
            noted.append(Overwrite(self, new))
        return new

    return method


class Constraint(Operators):
    """`excess <= 0`, or `excess == 0` for an equality, elementwise. An inequality is a mask too."""

    def __init__(self, excess: Expression, *, equality: bool) -> None:
        self.excess = excess
        self.equality = equality
        self.place: Place | None = current_place.get()

    def over(self, excess: Node) -> Constraint:
        """The same constraint, with an equal node in place of its own."""
        copied = copy.copy(self)
        copied.excess = Expression(excess)
        copied.excess.recipe = self.excess.recipe
        return self if excess is self.excess.node else copied

    @property
    def mask(self) -> Expression:
        if self.equality:
            raise NaccError(
                "`==` on variables is a constraint, and has no value", "Compare them by < or >."
            )
        return elementwise(gates.LESS_EQUAL, self.excess, 0.0)

    def astype(self, dtype: Any, copy: bool = True) -> Expression:
        return self.mask.astype(dtype)

    def __bool__(self) -> bool:
        return bool(self.mask)


class NoLengthError(NaccError, TypeError):
    """NumPy and Python ask for a length to tell arrays from scalars, and expect a TypeError."""


def _is_called_by_user() -> bool:
    """nacc's own functions are repeated on other data, and read their lengths afresh."""
    return not sys._getframe(2).f_globals.get("__name__", "").startswith("nacc.")


class _WatchedShape(tuple[int, ...]):
    """A shape that notes which of its lengths are read."""

    _owner: Expression

    def __new__(cls, owner: Expression) -> _WatchedShape:
        shape = super().__new__(cls, owner.node.shape)
        shape._owner = owner
        return shape

    def __getitem__(self, key: Any) -> Any:
        length = super().__getitem__(key)
        self._owner.note_lengths(np.arange(len(self))[key].ravel().tolist())
        return length

    def __iter__(self) -> Iterator[int]:
        self._owner.note_lengths(range(len(self)))
        return super().__iter__()

    def __reduce__(self) -> tuple[Any, ...]:
        return tuple, (self._owner.node.shape,)


class Expression(Operators):
    """An array-valued function of variables, data and constants.

    `boolean` marks a mask. `new_axis` says that the source made an axis of length 1 itself, so that
    broadcasting a column against a vector is intended. `lengths_taken` has the axes whose lengths
    the user's code has read, each with the serial number that a node made then would have.
    """

    dtype = np.dtype(np.float64)
    __slots__ = ("boolean", "lengths_taken", "new_axis", "node", "recipe")

    def __init__(self, node: Node, *, boolean: bool = False, new_axis: bool = False) -> None:
        self.node = node
        self.boolean = boolean
        self.new_axis = new_axis
        self.recipe: Recipe | None = None
        self.lengths_taken: dict[int, int] | None = None

    @property
    def shape(self) -> Shape:
        shape = self.node.shape
        return _WatchedShape(self) if shape and _is_called_by_user() else shape

    def watched_shape(self) -> Shape:
        return _WatchedShape(self)

    @property
    def ndim(self) -> int:
        return len(self.node.shape)

    @property
    def size(self) -> int:
        if self.node.shape and _is_called_by_user():
            self.note_lengths(range(self.ndim))
        return self.node.size

    @property
    def T(self) -> Expression:  # noqa: N802
        return self.transpose()

    def __len__(self) -> int:
        if not self.shape:
            raise NoLengthError("a scalar has no length")
        # SciPy leaves `matrix @ x` to x only if NumPy cannot make an array of it.
        if sys._getframe(1).f_globals.get("__name__", "").startswith("scipy.sparse."):
            raise NoLengthError("an expression is not a sequence of numbers")
        self.note_lengths([0], _is_called_by_user())
        return self.node.shape[0]

    def note_lengths(self, axes: Iterable[int], by_user: bool = True) -> None:
        """Python has taken these lengths as plain numbers, which could not follow other data."""
        pending = [(self, axis) for axis in axes] if by_user else []
        while pending:
            expression, axis = pending.pop()
            if axis not in (taken := expression.lengths_taken or {}):
                expression.lengths_taken = {**taken, axis: next_serial()}
                length = expression.node.shape[axis]
                arguments = expression.recipe.arguments if expression.recipe else ()
                for each in (each for each in arguments if isinstance(each, Expression)):
                    pending += [(each, at) for at, n in enumerate(each.node.shape) if n == length]

    def __iter__(self) -> Iterator[Expression]:
        self.note_lengths(range(self.ndim)[:1], _is_called_by_user())
        return (self[position] for position in range(len(self)))

    def __getitem__(self, key: Any) -> Expression:
        return index(self, key)

    def __bool__(self) -> bool:
        if (decide := decider.get()) and self.boolean and self.node.size == 1:
            return decide(self.reshape(()))
        raise NaccError(
            "an expression has no truth value",
            "Write where(a > b, a, b) for `a if a > b else b`, & for `and`, and a chain such as "
            "0 <= x <= 1 as two constraints.",
        )

    def __float__(self) -> float:
        raise NaccError(
            "an expression is not a number until the circuit is evaluated",
            "Use nacc's or NumPy's functions in place of math's, and nacc.stack to fill an array.",
        )

    def __repr__(self) -> str:
        return f"<nacc expression of shape {self.shape}>"

    def __format__(self, specification: str) -> str:
        """An objective that prints its value can still be traced."""
        return repr(self)

    def tolist(self) -> Any:
        return [part.tolist() for part in self] if self.ndim else self

    def __setitem__(self, key: Any, value: Any) -> None:
        raise NaccError(
            "an expression cannot be changed in place",
            "Write np.where(mask, new, old), or join the parts with np.concatenate.",
        )

    def take_frame_methods(self) -> None:
        if type(self) is Expression and self.node.shape and self.recipe:
            from nacc.frontend.labelled import Labelled

            self.__class__ = Labelled

    def astype(self, dtype: Any, copy: bool = True) -> Expression:
        if not (self.boolean or is_float(dtype)):
            raise NaccError(f"an expression cannot become an array of {dtype}", "Use floats.")
        return elementwise(gates.ADD, self, 0.0) if self.boolean else self.copy()

    def item(self) -> Expression:
        return self.reshape(())

    def copy(self) -> Expression:
        return array_of(self)

    def flatten(self) -> Expression:
        return array_of(self.ravel())

    def reshape(self, *shape: Any) -> Expression:
        result: Expression = NUMPY_FUNCTIONS["reshape"](
            self, shape[0] if len(shape) == 1 else shape
        )
        return result

    def transpose(self, *axes: Any) -> Expression:
        result: Expression = NUMPY_FUNCTIONS["transpose"](
            self, *(axes if len(axes) < 2 else [axes])
        )
        return result

    __iadd__, __isub__, __imul__ = map(_in_place, (np.add, np.subtract, np.multiply))
    __itruediv__, __ipow__ = map(_in_place, (np.divide, np.power))
    __eq__, __ne__ = method_for(np.equal), method_for(np.not_equal)
    __hash__ = object.__hash__
    squeeze, take, repeat = method_for(np.squeeze), method_for(np.take), method_for(np.repeat)
    cumprod, diagonal, trace = method_for(np.cumprod), method_for(np.diagonal), method_for(np.trace)
    sum, mean, std = method_for(np.sum), method_for(np.mean), method_for(np.std)
    max, min, clip, dot = (
        method_for(np.max),
        method_for(np.min),
        method_for(np.clip),
        method_for(np.dot),
    )
    var, cumsum, prod, ravel = (
        method_for(np.var),
        method_for(np.cumsum),
        method_for(np.prod),
        method_for(np.ravel),
    )


def operation[**Parameters](
    function: Callable[Parameters, Expression],
) -> Callable[Parameters, Expression]:
    """Records the call on its result. The outermost call wins, since it is what the user wrote."""

    @functools.wraps(function)
    def recorded(*arguments: Parameters.args, **keywords: Parameters.kwargs) -> Expression:
        kept, named = _snapshot(arguments), {key: _snapshot(each) for key, each in keywords.items()}
        inner = function(*kept, **named)
        result = Expression(inner.node, boolean=inner.boolean, new_axis=inner.new_axis)
        result.recipe = Recipe(recorded, kept, named)
        return result

    _OPERATIONS.setdefault(recorded.__qualname__, []).append(recorded)
    return recorded


def _snapshot(value: Any) -> Any:
    """What a recipe keeps of an argument, which its caller may change afterwards."""
    if type(value) is _WatchedShape:
        return tuple(value)
    if type(value) in (list, tuple):
        return type(value)(
            [each if type(each) in _UNCHANGING else _snapshot(each) for each in value]
        )
    is_mask = isinstance(value, Constraint)
    is_array = hasattr(value, "__array__") and not isinstance(value, np.generic)
    return as_expression(value) if is_array or is_mask or is_sparse(value) else value


_UNCHANGING = frozenset([Expression, Gate, float, int])


def as_expression(value: Operand) -> Expression:
    """Numbers and arrays become constants, and a list that holds expressions is stacked."""
    if isinstance(value, Expression):
        return value
    if isinstance(value, float):
        return Expression(build.constant(value))
    if isinstance(value, Constraint):
        return value.mask
    if hasattr(value, "to_numpy"):
        value = build.plain_array(value)
    if isinstance(value, list | tuple | np.ndarray) and holds_expressions(value):
        if isinstance(value, np.ndarray) and not value.ndim:
            return as_expression(value.item())
        parts = [as_expression(part) for part in value]
        rows = [build.reshape(part.node, (1, *part.shape)) for part in parts]
        return Expression(build.concat(rows, 0), boolean=all(part.boolean for part in parts))
    if is_sparse(value):
        matrix = build.float_matrix(value)
        if not np.isfinite(matrix.data).all():
            raise NaccError("a sparse matrix is not finite", "Fill in the value.")
        return Expression(SparseData("", matrix))
    node = build.constant(value)
    # NumPy's `a[:, None]` leaves a stride of 0 on the axis that it makes.
    new_axis = isinstance(value, np.ndarray) and 0 in value.strides
    return Expression(node, boolean=np.asarray(value).dtype == bool, new_axis=new_axis)


@operation
def array_of(parts: Operand) -> Expression:
    """As `as_expression`, but the array follows its parts when they are built again."""
    return as_expression(parts)


def holds_expressions(value: Any) -> bool:
    if isinstance(value, list | tuple) or (isinstance(value, np.ndarray) and value.dtype == object):
        return any(map(holds_expressions, value.flat if isinstance(value, np.ndarray) else value))
    return isinstance(value, Expression)


def whole_numbers(value: Any, purpose: str) -> Shape:
    """A number or a list of numbers that must be whole and known now, such as a shape."""
    array = build.constant_value(as_expression(value).node)
    if array is None:
        raise NaccError(
            f"{purpose} must be known at compile time, and this depends on data or a variable",
            "Use a const, or a length such as len(X).",
        )
    if array.ndim > 1 or array.size > limits.AXES:
        raise NaccError(f"{purpose} cannot be an array of shape {array.shape}")
    numbers = array.ravel().tolist()
    for number in numbers:
        if not number.is_integer():
            raise NaccError(f"{purpose} must be whole, not {number:.17g}", "Divide with //.")
    return tuple(map(int, numbers))


def whole_number(value: Any, purpose: str) -> int:
    if type(value) is int:
        return value
    numbers = whole_numbers(value, purpose)
    if len(numbers) != 1:
        raise NaccError(f"{purpose} must be one number, not {len(numbers)}")
    return numbers[0]


@operation
def elementwise(gate: Gate, *operands: Operand) -> Expression:
    """The gate, with NumPy's broadcasting less its classic trap."""
    expressions = [as_expression(operand) for operand in operands]
    first, last = expressions[0], expressions[-1]
    if first.node.shape != last.node.shape or len(expressions) > 2:
        for pair in itertools.permutations(expressions, 2):
            _refuse_silent_square(*pair)
    comparison = gate in gates.COMPARISONS
    node = build.apply(gate, *[expression.node for expression in expressions])
    if comparison and node.varies:
        node.place = node.place or calling_place()
    return Expression(
        node,
        boolean=comparison
        or (first.boolean and last.boolean and gate in (gates.MULTIPLY, gates.MAX)),
        new_axis=(first.new_axis and first.ndim >= last.ndim)
        or (last.new_axis and last.ndim >= first.ndim),
    )


def _refuse_silent_square(column: Expression, vector: Expression) -> None:
    if (
        vector.ndim == 1
        and column.shape == (vector.size, 1)
        and vector.size > 1
        and not column.new_axis
    ):
        length = vector.size
        raise NaccError(
            f"a ({length}, 1) array and a ({length},) vector would become {length} by {length}",
            "Write a[:, 0] to pair them row by row, or a[:, 0][:, None] if you mean every pair.",
        )


@operation
def index(array: Operand, key: Any) -> Expression:
    source = as_expression(array)
    keys = [_index_key(part) for part in (key if isinstance(key, tuple) else (key,))]
    new_axis = source.new_axis or any(part is None for part in keys)
    return Expression(indexing.index(source.node, keys), boolean=source.boolean, new_axis=new_axis)


def _index_key(key: Any) -> indexing.Key:
    if key is None or key is Ellipsis or type(key) is int:
        return key
    if isinstance(key, slice):
        ends = (key.start, key.stop, key.step)
        return slice(*(None if end is None else whole_number(end, "a slice") for end in ends))
    expression = as_expression(key)
    if expression.boolean:
        return indexing.Mask(expression.node)
    if not expression.shape and build.constant_value(expression.node) is not None:
        return whole_number(expression, "an index")
    return expression.node
