"""Where an array lies in memory."""

import numpy as np

from ...core.call import Array


def span(array: Array) -> tuple[Array, int]:
    """The bytes from an array's lowest element to its highest, and where its first element lies in them."""
    if array.flags.c_contiguous:
        return array.reshape(-1).view(np.uint8), 0
    reach = [stride * (n - 1) for stride, n in zip(array.strides, array.shape, strict=True)]
    lowest = array[tuple(slice(-1, None) if r < 0 else slice(1) for r in reach)].reshape(1).view(np.uint8)
    size = sum(map(abs, reach)) + array.itemsize
    return np.lib.stride_tricks.as_strided(lowest, (size,), (1,)), -sum(r for r in reach if r < 0)
