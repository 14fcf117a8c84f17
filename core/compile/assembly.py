"""LLVM IR to machine code, for loops that have no Python in them.

Numba would optimise such a loop five times, and compile a second copy of it inside a wrapper.
"""

from collections.abc import Callable
from functools import cache
from typing import Any

from .cache import cached
from .compiler import announce, compiling, symbol, toolchain


def _target_machine() -> Any:
    """Numba's choice of CPU, which NUMBA_CPU_NAME and NUMBA_CPU_FEATURES can change."""
    from llvmlite import binding

    triple, cpu, features = toolchain()[-1]
    relocation = "static" if triple.startswith("x86") else "default"
    return binding.Target.from_triple(triple).create_target_machine(cpu, features, 3, relocation, jit=True)


_compiler = cache(_target_machine)


@cache
def _engine() -> Any:
    from llvmlite import binding
    from numba import config

    # An engine takes its target machine for itself.
    return binding.create_mcjit_compiler(
        binding.parse_assembly(""), _target_machine(), use_lmm=config.USE_LLVMLITE_MEMORY_MANAGER
    )


def _optimise(module: Any, nested: bool) -> None:
    """One loop of explicit vectors needs only tidying. All of -O3 takes longer than making the code does."""
    from llvmlite import binding

    builder = binding.create_pass_builder(_compiler(), binding.create_pipeline_tuning_options(3))
    if nested:
        passes = builder.getModulePassManager()
    else:
        passes = binding.create_new_module_pass_manager()
        passes.add_instruction_combine_pass()
        passes.add_simplify_cfg_pass()
        passes.add_loop_rotate_pass()
    passes.run(module, builder)


@compiling()
def assembled(name: str, key: object, make: Callable[[str], Any], nested: bool = False) -> int:
    """The address of the function that `make(symbol)` defines in an `llvmlite.ir.Module`.

    `key` must cover all that the code depends on, apart from the files of `COMPILER`. `nested` says that
    it has loops within loops.
    """
    from llvmlite import binding

    entry = symbol("loop", (name, key))

    def build() -> bytes:
        announce(name)
        machine, module = _compiler(), binding.parse_assembly(str(make(entry)))
        module.triple, module.data_layout = machine.triple, str(machine.target_data)
        module.verify()
        _optimise(module, nested)
        return bytes(machine.emit_object(module))

    engine = _engine()
    if not engine.get_function_address(entry):
        engine.add_object_file(binding.ObjectFileRef.from_data(cached((name, key, toolchain()), build)))
        engine.finalize_object()
    return int(engine.get_function_address(entry))
