"""Programs to PTX and on to machine code, through numba-cuda. No GPU is needed."""

import re
from collections.abc import Callable
from importlib.util import find_spec
from typing import Any

from ..compile.cache import cached, sources
from ..compile.compiler import COMPILER, announce, folder_sources, renamed
from ..errors import InputError, unknown
from .grid import Program

if not find_spec("numba_cuda"):
    raise InputError(
        "the CUDA target needs numba-cuda: install lastbit's `cuda` extra, `pip install '.[cuda]'`"
    )
try:
    import numba_cuda
    from numba import cuda as cuda
except (ImportError, AttributeError) as error:
    raise InputError(f"numba-cuda does not load ({error}); reinstall lastbit's `cuda` extra") from None

Capability = tuple[int, int]
ENTRY = "lastbit"


def grid_stride(work: Callable[[Any, int], None]) -> Callable[[int, Any], None]:
    def kernel(count: int, words: Any) -> None:
        i = cuda.grid(1)
        while i < count:
            work(words, i)
            i += cuda.gridsize(1)

    return kernel


def _key(program: Program, capability: Capability) -> object:
    code = sources(COMPILER, "core/targets/grid.py", "core/targets/ptx.py")
    if program.make.__module__ != Program.__module__:
        code += folder_sources(program.make)
    functions = [function.key for function in program.functions]
    return (
        code,
        program.name,
        program.make.__qualname__,
        functions,
        program.parameters,
        capability,
        numba_cuda.__version__,
    )


def ptx(program: Program, capability: Capability) -> str:
    def build() -> bytes:
        from numba.cuda import extending, types
        from numba.cuda.cudadrv import nvrtc

        from ..compile.lowering import CudaLowering

        if capability not in (known := nvrtc.get_supported_ccs()):
            names = ["sm_{}{}".format(*x) for x in (capability, *known)]
            raise unknown("architecture", names[0], names[1:])
        announce(f"{program.name} for CUDA")
        functions = [function.intrinsic(extending, types, CudaLowering) for function in program.functions]
        work = cuda.jit(program.make(*functions), device=True, inline="always")
        signature = (types.int64, types.UniTuple(types.int64, program.parameters))
        code, _ = cuda.compile_ptx(renamed(grid_stride(work), key), signature, cc=capability)
        # Numba's own name for the kernel depends on what else the process has compiled.
        code = code.replace(re.findall(r"\.entry (\w+)", code)[0], ENTRY)
        return re.sub(r"(?m)^(.*NumbaEnv.*|\s*// (begin|end) inline asm)\n", "", code).encode()

    key = _key(program, capability)
    return cached(key, build).decode()


def cubin(program: Program, capability: Capability) -> bytes:
    """The machine code. It is linked here and not by the driver, which may be too old for the PTX."""

    def build() -> bytes:
        from cuda import core

        options = core.LinkerOptions(arch="sm_{}{}".format(*capability))
        code = core.ObjectCode.from_ptx(ptx(program, capability).encode())
        return bytes(core.Linker(code, options=options).link("cubin").code)

    return cached(("cubin", _key(program, capability)), build)
