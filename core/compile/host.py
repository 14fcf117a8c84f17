"""LLVM for the CPU of this process: what it has, code for it, and that code loaded."""

import os
import sys
import threading
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from functools import cache
from typing import Any, NamedTuple

from ..threads import around_fork

# Held while code is made or loaded. That covers Numba's import, which two threads must not both begin.
LOCK = threading.RLock()
_held_for_fork: list[ExitStack] = []


def _before_fork() -> None:
    """A lock that another thread holds at a fork stays held in the child for ever."""
    (held := ExitStack()).enter_context(LOCK)
    _held_for_fork.append(held)
    if "numba" in sys.modules:  # the program may be compiling functions of its own
        from numba.core.compiler_lock import global_compiler_lock

        held.enter_context(global_compiler_lock)


def _after_fork() -> None:
    _held_for_fork.pop().close()


around_fork(before=_before_fork, after_in_parent=_after_fork, after_in_child=_after_fork)


class Processor(NamedTuple):
    triple: str
    name: str
    features: str

    def has(self, feature: str) -> bool:
        return f"+{feature}" in self.features.split(",")

    @property
    def converts_half(self) -> bool:
        """Whether it has instructions between float16 and float32."""
        return self.has("f16c") or self.triple.startswith(("aarch64", "arm64"))


@cache
def llvm() -> Any:
    from llvmlite import binding

    binding.initialize_native_target()
    binding.initialize_native_asmprinter()
    binding.initialize_native_asmparser()
    return binding


@cache
def processor() -> Processor:
    """This CPU, unless NUMBA_CPU_NAME and NUMBA_CPU_FEATURES name another, as they do for Numba."""
    name = os.environ.get("NUMBA_CPU_NAME") or llvm().get_host_cpu_name()
    features = os.environ.get("NUMBA_CPU_FEATURES")
    if features is None and os.environ.get("NUMBA_CPU_NAME", "").lower() != "generic":
        with suppress(RuntimeError):  # LLVM cannot list them on every system
            features = llvm().get_host_cpu_features().flatten()
    return Processor(llvm().get_process_triple(), name, features or "")


def target_machine(cpu: Processor) -> Any:
    relocation = "static" if cpu.triple.startswith("x86") else "default"
    target = llvm().Target.from_triple(cpu.triple)
    return target.create_target_machine(cpu.name, cpu.features, 3, relocation, jit=True)


@cache
def compiler() -> Any:
    return target_machine(processor())


def run_passes(module: Any, names: Sequence[str] | None) -> None:
    """The passes of these names, or all of -O3."""
    builder = llvm().create_pass_builder(compiler(), llvm().create_pipeline_tuning_options(3))
    passes = builder.getModulePassManager() if names is None else llvm().create_new_module_pass_manager()
    for name in names or ():
        getattr(passes, f"add_{name}_pass")()
    passes.run(module, builder)


@cache
def _engine() -> Any:
    # An engine takes its target machine for itself.
    return llvm().create_mcjit_compiler(llvm().parse_assembly(""), target_machine(processor()))


def address_of(symbol: str) -> int:
    """0 if no code that is loaded defines it."""
    return int(_engine().get_function_address(symbol))


def load(code: bytes) -> None:
    _engine().add_object_file(llvm().ObjectFileRef.from_data(code))
    _engine().finalize_object()
