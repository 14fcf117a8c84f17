"""The CPU task that finds equal indices, with a hash table for each line."""

import numpy as np

from ....core.compile.memory import data, inlined, words

_GOLDEN = np.uint64(0x9E3779B97F4A7C15)  # 2^64 over the golden ratio


@inlined
def _hashed(index: int, bits: int) -> int:
    """Two rounds, since one alone would crowd the indices of some strides together."""
    mixed = np.uint64(index) * _GOLDEN
    return int(np.int64((mixed ^ mixed >> np.uint64(32)) * _GOLDEN >> np.uint64(64 - bits)))


def find_firsts(arrays: int, part: int, parts: int) -> int:
    """The arrays are the plan, int64 indices, the contiguous result, and each thread's tables.

    The plan holds the indices' three lengths and strides, and the bits of a hash. A table holds positions,
    or -1, and is at most half full. Those of the lines after `dim` lie side by side.
    """
    plan, firsts = words(data(arrays, 0)), words(data(arrays, 2))
    outer, length, inner, bits = plan[0], plan[1], plan[2], plan[6]
    table = words(data(arrays, 3) + 8 * part * (inner << bits))
    for block in range(outer * part // parts, outer * (part + 1) // parts):
        for i in range(inner << bits):
            table[i] = -1
        for position in range(length):
            for column in range(inner):
                line = data(arrays, 1) + block * plan[3] + column * plan[5]
                index = words(line + position * plan[4])[0]
                place = _hashed(index, bits)
                first = table[place * inner + column]
                while first >= 0 and words(line + first * plan[4])[0] != index:
                    place = (place + 1) & ((1 << bits) - 1)
                    first = table[place * inner + column]
                if first < 0:
                    table[place * inner + column] = first = position
                firsts[(block * length + position) * inner + column] = first
    return 0
