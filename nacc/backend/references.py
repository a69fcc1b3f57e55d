"""Named tuples that compiled code takes by address.

Numba passes a tuple as all the words of all its arrays, at every call. For the solvers' states that
is over a hundred, and handling them took half of the compile time.
"""

import hashlib
from typing import Any

from numba import types
from numba.core import cgutils, imputils
from numba.core.typing import templates
from numba.extending import (
    NativeValue,
    infer_getattr,
    lower_getattr_generic,
    models,
    register_model,
    typeof_impl,
    unbox,
)


def by_reference[Class: type[tuple[Any, ...]]](named_tuple: Class) -> Class:
    """Python makes such tuples, and compiled code may only read their fields and pass them on."""

    def type_of(value: tuple[Any, ...], context: Any) -> _Reference:
        fields = [typeof_impl(field, context) for field in value]
        return _Reference(types.NamedTuple(fields, named_tuple))

    typeof_impl.register(named_tuple, type_of)
    return named_tuple


class _Reference(types.Type):  # type: ignore[misc]
    def __init__(self, target: Any) -> None:
        self.target = target
        super().__init__(f"&{target}")

    @property
    def key(self) -> Any:
        return self.target

    @property
    def mangling_args(self) -> tuple[str, tuple[()]]:
        """The fields would make each symbol thousands of characters long."""
        digest = hashlib.sha256(self.name.encode()).hexdigest()[:16]
        return f"{self.target.instance_class.__name__}_{digest}", ()


register_model(_Reference)(models.OpaqueModel)


@infer_getattr
class _ReferenceFields(templates.AttributeTemplate):  # type: ignore[misc]
    key = _Reference

    def generic_resolve(self, reference: _Reference, name: str) -> Any:
        return dict(zip(reference.target.fields, reference.target, strict=True)).get(name)


@lower_getattr_generic(_Reference)  # type: ignore[untyped-decorator]
def _read(context: Any, builder: Any, reference: _Reference, address: Any, name: str) -> Any:
    position = reference.target.fields.index(name)
    kind = reference.target[position]
    pointers = builder.bitcast(address, context.get_value_type(kind).as_pointer().as_pointer())
    pointer = builder.load(cgutils.gep_inbounds(builder, pointers, position))
    field = builder.load(pointer)
    # This lets LLVM hoist the loads out of a loop that stores to an array.
    for load in (pointer, field):
        load.set_metadata("invariant.load", builder.module.add_metadata([]))
    return imputils.impl_ret_borrowed(context, builder, kind, field)


@unbox(_Reference)  # type: ignore[untyped-decorator]
def _unbox(reference: _Reference, value: Any, boxing: Any) -> Any:
    """A table of the fields' addresses, on the stack of the wrapper that Python calls."""
    builder, context = boxing.builder, boxing.context
    native = boxing.unbox(reference.target, value)
    fields = cgutils.unpack_tuple(builder, native.value)
    addresses = [
        builder.bitcast(cgutils.alloca_once_value(builder, field), cgutils.voidptr_t)
        for field in fields
    ]
    table = cgutils.alloca_once_value(builder, cgutils.pack_array(builder, addresses))

    def release() -> None:
        if native.cleanup:
            native.cleanup()
        if context.enable_nrt:
            context.nrt.decref(builder, reference.target, native.value)

    return NativeValue(builder.bitcast(table, cgutils.voidptr_t), native.is_error, release)
