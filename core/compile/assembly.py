"""LLVM IR to machine code, for loops that have no Python in them.

Numba would optimise such a loop five times, and compile a second copy of it inside a wrapper.
"""

from collections.abc import Callable
from typing import Any

from . import host
from .compiler import linked

# One loop of explicit vectors needs only these. All of -O3 takes longer than making the code does.
_TIDYING = ("instruction_combine", "simplify_cfg", "loop_rotate")


def assembled(name: str, key: object, make: Callable[[str], Any], nested: bool = False) -> int:
    """The address of the function that `make(symbol)` defines in an `llvmlite.ir.Module`.

    `key` must cover all that the code depends on, apart from the files of `COMPILER`. `nested` says that
    it has loops within loops.
    """

    def optimised(entry: str) -> Any:
        machine, module = host.compiler(), host.llvm().parse_assembly(str(make(entry)))
        module.triple, module.data_layout = machine.triple, str(machine.target_data)
        module.verify()
        host.run_passes(module, None if nested else _TIDYING)
        return module

    return linked(name, key, optimised)
