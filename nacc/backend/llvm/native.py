"""Turns IR into loaded machine code with llvmlite, Numba's back end, for Numba's target."""

import hashlib
import os
from functools import cache
from pathlib import Path
from typing import Any

import llvmlite
import llvmlite.binding as llvm

from nacc.backend.loops.tiling import Processor
from nacc.files import cache as disk


@cache
def _target() -> tuple[str, str]:
    """The processor's name and features, chosen by the same settings as Numba's."""
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    name = os.environ.get("NUMBA_CPU_NAME", llvm.get_host_cpu_name())
    features = "" if name == "generic" else llvm.get_host_cpu_features().flatten()
    return name, os.environ.get("NUMBA_CPU_FEATURES", features)


def processor() -> Processor:
    return Processor(8, 32) if "+avx512f" in _target()[1].split(",") else Processor(4, 16)


def _machine() -> Any:
    name, features = _target()
    target = llvm.Target.from_triple(llvm.get_process_triple())
    return target.create_target_machine(name, features, opt=2, codemodel="jitdefault", jit=True)


def _compile(text: str) -> bytes:
    """The emitter has vectorised, unrolled and hoisted already, so a few passes are enough."""
    machine = _machine()
    with llvm.create_context() as context, llvm.parse_assembly(text, context) as module:
        module.triple, module.data_layout = machine.triple, str(machine.target_data)
        passes = llvm.create_new_module_pass_manager()
        passes.add_sroa_pass()
        passes.add_sccp_pass()
        passes.add_simplify_cfg_pass()
        passes.run(module, llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options()))
        code: bytes = machine.emit_object(module)
    return code


@cache
def _toolchain() -> bytes:
    versions = (llvmlite.__version__, llvm.llvm_version_info, llvm.get_process_triple(), _target())
    return repr(versions).encode() + Path(__file__).read_bytes()


class Library:
    """The functions of one module. Their code lives for as long as this object does."""

    def __init__(self, text: str) -> None:
        key = hashlib.sha256(_toolchain() + text.encode()).hexdigest()
        code = disk.read(key)
        if code is None:
            code = _compile(text)
            disk.write(key, code)
        self.engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), _machine())
        self.engine.add_object_file(llvm.ObjectFileRef.from_data(code))
        self.engine.finalize_object()

    def address(self, name: str) -> int:
        address: int = self.engine.get_function_address(name)
        return address
