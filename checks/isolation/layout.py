"""Arrays as the bytes in memory that they are."""

import numpy as np

from ...core.call import Array

_BLOCK = 2**16  # bytes that are compared at a time, so that no large array is copied


def span(array: Array) -> tuple[Array, int]:
    """The bytes from an array's lowest element to its highest, and where its first element lies in them."""
    if array.flags.c_contiguous:
        return array.reshape(-1).view(np.uint8), 0
    reach = [stride * (n - 1) for stride, n in zip(array.strides, array.shape, strict=True)]
    lowest = array[tuple(slice(-1, None) if r < 0 else slice(1) for r in reach)].reshape(1).view(np.uint8)
    size = sum(map(abs, reach)) + array.itemsize
    return np.lib.stride_tricks.as_strided(lowest, (size,), (1,)), -sum(r for r in reach if r < 0)


def duplicate(array: Array) -> Array:
    """A copy with the same strides."""
    if not array.size:
        return array.copy()
    own, first = span(array)
    return np.ndarray(array.shape, array.dtype, own.copy(), first, array.strides)


def same_bits(x: Array, y: Array) -> bool:
    if x.shape != y.shape or x.dtype != y.dtype:
        return False
    if x.nbytes <= _BLOCK:
        return x.tobytes() == y.tobytes()
    raw = [z.view(f"V{z.itemsize}") for z in (x, y)]
    blocks = np.nditer(raw, ["external_loop", "buffered"], buffersize=_BLOCK // x.itemsize)
    return all(a.tobytes() == b.tobytes() for a, b in blocks)
