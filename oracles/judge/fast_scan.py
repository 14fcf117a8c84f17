"""Counts the fast tier's marks on the CPU. Their bits are compared as integers, which vectorises."""

from typing import Any

import numpy as np

from ...core.compile.memory import data, inlined, pointer, words
from .fast_marks import (
    ABOVE,
    LEFT,
    LEFTS,
    LEVELS,
    SPECIAL,
    SPECIALS,
    UNSPECIFIED,
    UNSPECIFIEDS,
    WORST,
    WORST_PLACE,
)

_RUN = 2048
_SPECIAL, _UNSPECIFIED, _LEFT = np.array([SPECIAL, UNSPECIFIED, LEFT], np.float32).view(np.int32)


@inlined
def _count_above(marks: Any, count: int, level: Any) -> Any:
    found = np.int32(0)
    for i in range(count):
        found = np.int32(found + np.int32(marks[i] > level))
    return found


def scan(arrays: int, part: int, parts: int) -> int:
    """The arrays are: the marks, their first place and count, the levels, the findings, the places left."""
    offset, total = words(data(arrays, 1))[0], words(data(arrays, 1))[1]
    levels, found = pointer(data(arrays, 2), np.int32), words(data(arrays, 3) + 256 * part)
    begin, end = total * part // parts, total * (part + 1) // parts
    places, left = words(data(arrays, 4) + 8 * begin), 0
    for start in range(begin, end, _RUN):
        marks, count = pointer(data(arrays, 0) + 4 * start, np.int32), min(_RUN, end - start)
        top, highest = np.int32(-1), np.uint32(0)
        for i in range(count):
            top = max(top, marks[i])
            highest = max(highest, np.uint32(marks[i]))
        if top > found[WORST]:
            i = 0
            while marks[i] != top:
                i += 1
            found[WORST], found[WORST_PLACE] = top, offset + start + i
        for level in range(LEVELS):
            if top > levels[level]:
                found[ABOVE + level] += _count_above(marks, count, levels[level])
        # As integers, the three negative marks lie below zero in the order SPECIAL, UNSPECIFIED, LEFT.
        if np.int32(highest) < 0:
            past_special = _count_above(marks, count, _SPECIAL)
            found[SPECIALS] += count - past_special
            if np.int32(highest) > _SPECIAL:
                found[UNSPECIFIEDS] += past_special - _count_above(marks, count, _UNSPECIFIED)
            if np.int32(highest) == _LEFT:
                for i in range(count):
                    places[left] = offset + start + i
                    left += marks[i] == _LEFT
    found[LEFTS] = left
    return 0
