import numpy as np
from lastbit.core.targets import pool

BYTES = np.dtype(np.uint8)


def test_memory_is_used_again_only_when_every_view_is_gone():
    first = pool.empty((pool.LARGE + 3,), BYTES)
    address, view = first.ctypes.data, first[5:].view(np.int8)[::2]
    del first
    second = pool.empty((pool.LARGE + 3,), BYTES)
    assert not np.shares_memory(second, view)
    del view
    assert pool.empty((pool.LARGE + 3,), BYTES).ctypes.data == address


def test_what_lies_idle_is_bounded():
    for extra in range(20):
        pool.empty((2**26 + extra,), BYTES)
    assert 2**26 < sum(block.size for block in pool._idle.values()) <= 516 * 2**20
