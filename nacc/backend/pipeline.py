"""Numba's pipeline, changed so that LLVM optimises a loop and all that it calls just once.

Left alone, Numba optimises each function together with its callees and makes machine code for the
lot, so a function at the bottom of a deep loop is compiled again for every level above it.
"""

from collections.abc import Callable
from types import CodeType, SimpleNamespace
from typing import Any

import llvmlite.binding as llvm
from numba.core import codegen, compiler, typed_passes, untyped_passes

from nacc.backend import lowering
from nacc.backend.notice import compiling
from nacc.ir.collection import paused_collection

_DEFAULT_FLAGS = compiler.Flags().values()
_QUICKER = {
    typed_passes.NopythonTypeInference: lowering.QuickTyping,
    typed_passes.NativeLowering: lowering.QuickLowering,
}
_MOST_INLINED_BLOCKS = 8


class _Library(codegen.JITCodeLibrary):  # type: ignore[misc]
    def _optimize_functions(self, module: Any) -> None:
        module.data_layout = self._codegen._data_layout

    def _link_callees(self, module: Any) -> None:
        """Numba's own libraries come last, since only what is called already is taken from them."""
        callees = list(dict.fromkeys(self._linking_libraries))
        for callee in callees:
            if isinstance(callee, _InnerLibrary):
                further = dict.fromkeys(callee._linking_libraries)
                callees += [each for each in further if each not in callees]
        for callee in callees:
            if isinstance(callee, _InnerLibrary):
                module.link_in(callee._final_module, preserve=True)
        for callee in callees:
            if not isinstance(callee, _InnerLibrary):
                module.link_in(callee._get_module_for_linking(), preserve=True)


class _InnerLibrary(_Library):
    """Holds IR for its callers to link in, and never has machine code."""

    codegen = SimpleNamespace(set_env=lambda name, environment: None)

    def finalize(self) -> None:
        self._finalized = True

    def get_pointer_to_function(self, name: str) -> int:
        return 0

    def _get_module_for_linking(self) -> Any:
        """For a caller that Numba compiles in its usual way."""
        module = self._final_module.clone()
        self._link_callees(module)
        for function in _defined(module):
            function.linkage = llvm.Linkage.linkonce_odr
        return module


class _OutlinedLibrary(_InnerLibrary):
    def finalize(self) -> None:
        for function in _defined(self._final_module):
            function.add_function_attribute("noinline")
        super().finalize()


class _EntryLibrary(_Library):
    def _passes(self) -> tuple[Any, Any]:
        passes, builder = self._codegen._module_pass_manager(opt=2)
        return passes, builder

    def finalize(self) -> None:
        module = self._final_module
        own = {function.name for function in _defined(self._final_module)}
        self._link_callees(module)
        for number, function in enumerate(_defined(module)):
            # LLVM may change a private function's arguments. So it must lose its name too, or
            # the engine would offer it to later code that expects the original.
            if function.name not in own:
                function.name, function.linkage = f"nacc.{number}", llvm.Linkage.private
        passes, builder = self._passes()
        passes.run(module, builder)
        self._finalize_final_module()


class _LongLibrary(_EntryLibrary):
    def _passes(self) -> tuple[Any, Any]:
        for function in _defined(self._final_module):
            if sum(1 for _ in function.blocks) > _MOST_INLINED_BLOCKS:
                function.add_function_attribute("noinline")
        options = llvm.create_pipeline_tuning_options(speed_level=1)
        options.loop_vectorization, options.loop_unrolling = True, False
        builder = llvm.create_pass_builder(self._codegen._tm, options)
        return builder.getModulePassManager(), builder


def _defined(module: Any) -> list[Any]:
    return [function for function in module.functions if not function.is_declaration]


class _Flags(compiler.Flags):  # type: ignore[misc]
    """Numba hashes and compares its flags for each call that it types, one property at a time."""

    def values(self) -> dict[str, Any]:
        return {**_DEFAULT_FLAGS, **self._values}


class InnerPipeline(compiler.Compiler):  # type: ignore[misc]
    library_class: type[_Library] = _InnerLibrary

    def compile_extra(self, function: Callable[..., Any]) -> Any:
        library = self.library_class(self.state.targetctx.codegen(), function.__qualname__)
        library.enable_object_caching()
        self.state.library, self.state.flags = library, _Flags(self.state.flags)
        return super().compile_extra(function)

    def define_pipelines(self) -> list[Any]:
        """Without the passes that could find nothing to do, since each walks the function anew."""
        (pipeline,), code = super().define_pipelines(), self.state.func_id.code
        idle = {untyped_passes.WithLifting, untyped_passes.LiteralUnroll}
        if not any(isinstance(each, CodeType) for each in code.co_consts):
            idle.add(untyped_passes.InlineClosureLikes)
        if not self.state.flags.nrt:
            idle |= {typed_passes.NopythonRewrites, typed_passes.IRLegalization}
        pipeline.passes = [
            (_QUICKER.get(each, each), purpose)
            for each, purpose in pipeline.passes
            if each not in idle
        ]
        pipeline.finalize()
        return [pipeline]


class OutlinedPipeline(InnerPipeline):
    library_class = _OutlinedLibrary


class EntryPipeline(InnerPipeline):
    library_class = _EntryLibrary

    def compile_extra(self, function: Callable[..., Any]) -> Any:
        what = f"its own loop `{function.__name__}`, which later runs load from the cache"
        with compiling(what), paused_collection(is_rare=True):
            return _with_room(super().compile_extra, function)


class LongPipeline(EntryPipeline):
    library_class = _LongLibrary


def _with_room(function: Callable[[Any], Any], argument: Any) -> Any:
    """Calls from a frame so large that CPython puts it in a chunk with room for all deeper ones.

    Its usual chunks are small, and Numba's recursion would map and unmap one at every crossing.
    """
    return function(argument)


_with_room.__code__ = _with_room.__code__.replace(co_stacksize=1 << 16)
