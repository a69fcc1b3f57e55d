"""Numba's typing and lowering, with a short way for the plain statements that fill nacc's loops.

The general way resolves each overload again, and copies an array's whole structure to read one
element. That takes time twice: to write the instructions, and for LLVM to remove them.
"""

import operator
from typing import Any

from numba.core import cgutils, lowering, typed_passes, types
from numba.core.compiler_machinery import register_pass
from numba.core.types.misc import unliteral

# The names of llvmlite's instructions, for floats and for integers.
_ARITHMETIC = {
    **dict.fromkeys((operator.add, operator.iadd), ("fadd", "add")),
    **dict.fromkeys((operator.sub, operator.isub), ("fsub", "sub")),
    **dict.fromkeys((operator.mul, operator.imul), ("fmul", "mul")),
}
_COMPARISONS = {
    operator.lt: "<",
    operator.le: "<=",
    operator.gt: ">",
    operator.ge: ">=",
    operator.eq: "==",
}
_EXTREMES: dict[object, str] = {min: "<", max: ">"}
_PLAIN_PAIRS = ((types.float64,) * 2, (types.int64,) * 2)
_signatures: dict[tuple[Any, ...], Any] = {}


class _Lower(lowering.Lower):  # type: ignore[misc]
    def lower_getitem(self, kind: Any, expression: Any, array: Any, index: Any, call: Any) -> Any:
        if (start := self._element(array, index, 2)) is not None:
            return self.context.cast(
                self.builder, self._row(call.return_type, array, start), call.return_type, kind
            )
        if (pointer := self._element(array, index)) is None:
            return super().lower_getitem(kind, expression, array, index, call)
        return self.context.cast(self.builder, self.builder.load(pointer), call.return_type, kind)

    def lower_setitem(self, array: Any, index: Any, value: Any, call: Any) -> Any:
        is_number = isinstance(self.typeof(value.name), types.Number)
        if not is_number or (pointer := self._element(array, index)) is None:
            return super().lower_setitem(array, index, value, call)
        return self.builder.store(self._cast_var(value, self.typeof(array.name).dtype), pointer)

    def lower_expr(self, kind: Any, expression: Any) -> Any:
        is_size = expression.op == "getattr" and expression.attr == "size"
        if is_size and kind == types.intp and self._is_plain(expression.value, 1):
            return self._field(expression.value, "nitems")
        return super().lower_expr(kind, expression)

    def lower_binop(self, kind: Any, expression: Any, operation: Any) -> Any:
        call, builder = self.fndesc.calltypes[expression], self.builder
        if call.args not in _PLAIN_PAIRS or not (
            operation in _ARITHMETIC or operation in _COMPARISONS
        ):
            return super().lower_binop(kind, expression, operation)
        operands = [self._cast_var(each, call.args[0]) for each in (expression.lhs, expression.rhs)]
        is_whole = call.args[0] == types.int64
        if operation in _COMPARISONS:
            result = self._compare(_COMPARISONS[operation], call.args[0], *operands)
        else:
            # As in Numba, integers are taken not to overflow.
            instruction = getattr(builder, _ARITHMETIC[operation][is_whole])
            result = instruction(*operands, flags=["nsw"] * is_whole)
        return self.context.cast(builder, result, call.return_type, kind)

    def lower_call(self, kind: Any, expression: Any) -> Any:
        call = self.fndesc.calltypes[expression]
        relation = _extreme(self.typeof(expression.func.name), call.args)
        if not relation or len(expression.args) != 2:
            return super().lower_call(kind, expression)
        first, second = (self._cast_var(each, call.return_type) for each in expression.args)
        wins = self._compare(relation, call.return_type, second, first)
        result = self.builder.select(wins, second, first)
        return self.context.cast(self.builder, result, call.return_type, kind)

    def _compare(self, relation: str, kind: Any, left: Any, right: Any) -> Any:
        compare = self.builder.icmp_signed if kind == types.int64 else self.builder.fcmp_ordered
        return compare(relation, left, right)

    def _is_plain(self, array: Any, rank: int) -> bool:
        kind = self.typeof(array.name)
        is_plain = type(kind) is types.Array and kind.ndim == rank and kind.layout == "C"
        return bool(is_plain and kind.aligned and isinstance(kind.dtype, types.Number))

    def _field(self, array: Any, name: str) -> Any:
        model = self.context.data_model_manager[self.typeof(array.name)]
        return self.builder.extract_value(self.loadvar(array.name), model.get_field_position(name))

    def _element(self, array: Any, index: Any, rank: int = 1) -> Any:
        """The address of `array[index]`, or None unless those are a plain array and one integer."""
        kind, builder = self.typeof(index.name), self.builder
        if not (self._is_plain(array, rank) and isinstance(kind, types.Integer)):
            return None
        if self.context.enable_boundscheck:
            return None
        at, shape = self._cast_var(index, types.intp), self._field(array, "shape")
        if kind not in types.unsigned_domain:
            wrapped = builder.add(at, builder.extract_value(shape, 0))
            at = builder.select(builder.icmp_signed("<", at, at.type(0)), wrapped, at)
        at = builder.mul(at, builder.extract_value(shape, 1)) if rank == 2 else at
        return builder.gep(self._field(array, "data"), [at])

    def _row(self, kind: Any, matrix: Any, start: Any) -> Any:
        builder, model = self.builder, self.context.data_model_manager[kind]
        length = builder.extract_value(self._field(matrix, "shape"), 1)
        fields = {name: self._field(matrix, name) for name in ("meminfo", "itemsize")}
        fields |= {"nitems": length, "data": start, "shape": cgutils.pack_array(builder, [length])}
        fields["strides"] = cgutils.pack_array(builder, [fields["itemsize"]])
        row = model.get_value_type()(None)
        for name, field in fields.items():
            row = builder.insert_value(row, field, model.get_field_position(name))
        self.incref(kind, row)
        return row


def _extreme(function: Any, arguments: Any) -> str | None:
    """The relation that picks the second operand, if this is `min` or `max` of a plain pair."""
    if type(function) is types.Function and tuple(arguments) in _PLAIN_PAIRS:
        return _EXTREMES.get(function.typing_key)
    return None


class _Remembering:
    """A typing context that resolves each built-in function once for each list of types."""

    def __init__(self, context: Any, *, allocates: bool) -> None:
        self._context, self._allocates = context, allocates

    def __getattr__(self, name: str) -> Any:
        return getattr(self._context, name)

    def resolve_function_type(self, function: Any, arguments: Any, keywords: Any) -> Any:
        if keywords or type(function) is not types.Function:
            return self._context.resolve_function_type(function, arguments, keywords)
        if _extreme(function, plain := [unliteral(each) for each in arguments]):
            return plain[0](*plain)
        # An overload is compiled with its caller's flags, of which only this one varies.
        if (key := (function, self._allocates, *arguments)) not in _signatures:
            _signatures[key] = self._context.resolve_function_type(function, arguments, keywords)
        return _signatures[key]


@register_pass(mutates_CFG=True, analysis_only=False)
class QuickTyping(typed_passes.NopythonTypeInference):  # type: ignore[misc]
    _name = "nacc_typing"

    def run_pass(self, state: Any) -> Any:
        context = state.typingctx
        state.typingctx = _Remembering(context, allocates=state.flags.nrt)
        try:
            return super().run_pass(state)
        finally:
            state.typingctx = context


@register_pass(mutates_CFG=True, analysis_only=False)
class QuickLowering(typed_passes.NativeLowering):  # type: ignore[misc]
    _name = "nacc_lowering"
    lowering_class = _Lower
