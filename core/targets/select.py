"""The machine for a target's name. The CUDA libraries are imported only when CUDA is asked for."""

import os
from functools import cache
from importlib import import_module

from ..call import TARGETS
from ..errors import unknown
from .machine import Machine


@cache
def machine(target: str) -> Machine:
    if target == "cpu":
        from .cpu import Cpu

        return Cpu()
    if target == "cuda":
        if os.environ.get("NUMBA_ENABLE_CUDASIM") == "1":
            from .cuda import Simulator

            return Simulator()
        import_module(".ptx", __package__)  # it names the `cuda` extra, if that is missing
        from .gpu import Gpu

        return Gpu()
    raise unknown("target", target, TARGETS)
