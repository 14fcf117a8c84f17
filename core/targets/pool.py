"""Reuses the memory of large results, since touching fresh pages takes longer than most kernels do."""

import weakref
from math import prod
from typing import Any

import numpy as np

from ..call import Array, Shape

LARGE = 2**22  # bytes; malloc already reuses smaller blocks
_MOST_IDLE = 2**29 + 2**22
_LINE = 64

_idle: dict[
    int, Array
] = {}  # by id, oldest first. A finalizer may run at any time, so use only atomic steps.


def _release(block: Array) -> None:
    _idle[id(block)] = block
    total = 0
    for key, kept in reversed(_idle.copy().items()):
        if (total := total + kept.size) > _MOST_IDLE:
            _idle.pop(key, None)


def empty(shape: Shape, dtype: np.dtype[Any]) -> Array:
    size = prod(shape) * dtype.itemsize
    if size < LARGE:
        return np.empty(shape, dtype)
    fitting = (_idle.pop(key, None) for key, x in reversed(_idle.copy().items()) if x.size == size + _LINE)
    block = next((x for x in fitting if x is not None), None)
    if block is None:
        block = np.empty(size + _LINE, np.uint8)
    # Through a memoryview, so that every view of the result keeps `lease` alive, and not just `block`.
    lease = np.frombuffer(block.data, np.uint8)
    weakref.finalize(lease, _release, block).atexit = False
    return lease[-block.ctypes.data % _LINE :][:size].view(dtype).reshape(shape)
