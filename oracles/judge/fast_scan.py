"""Counts the fast tier's marks on the CPU. Their bits are compared as integers, which vectorises."""

from typing import Any

import numpy as np

from ...core.compile.memory import data, inlined, pointer, words
from .fast_marks import (
    ABOVE,
    CAP,
    ERROR_SUM,
    EXCESS_SUM,
    LEFT,
    LEFTS,
    LEVELS,
    SHIFT_32,
    SPECIAL,
    SPECIALS,
    STEPS,
    UNSPECIFIED,
    UNSPECIFIEDS,
    WORST,
    WORST_PLACE,
)

_RUN = 2048
_SPECIAL, _UNSPECIFIED, _LEFT = np.array([SPECIAL, UNSPECIFIED, LEFT], np.float32).view(np.int32)
# Floats near 192 lie one step apart. So adding 192 rounds a mark to whole steps, which the bits then count.
_OFFSET = np.float32(192)
# A run of marks up to 8 sums to at most 2^30 steps, so 32 bits hold it.
_OFFSET_BITS, _SMALL, _CAP = np.array([_OFFSET, 8, CAP], np.float32).view(np.int32)


@inlined
def _count_above(marks: Any, count: int, level: Any) -> Any:
    found = np.int32(0)
    for i in range(count):
        found = np.int32(found + np.int32(marks[i] > level))
    return found


@inlined
def _add_large(marks: Any, errors: Any, count: int, found: Any) -> None:
    steps, excess = np.int64(0), np.int64(0)
    for i in range(count):
        steps += np.int32(np.rint(min(max(errors[i], np.float32(0)), np.float32(CAP)) * np.float32(STEPS)))
        excess += np.int32(max(marks[i], _CAP) - _CAP) >> SHIFT_32
    found[ERROR_SUM] += steps
    found[EXCESS_SUM] += excess


def scan(arrays: int, part: int, parts: int) -> int:
    """The arrays are: the marks, their first place and count, the levels, the findings, the places left."""
    offset, total = words(data(arrays, 1))[0], words(data(arrays, 1))[1]
    levels, found = pointer(data(arrays, 2), np.int32), words(data(arrays, 3) + 256 * part)
    begin, end = total * part // parts, total * (part + 1) // parts
    places, left = words(data(arrays, 4) + 8 * begin), 0
    for start in range(begin, end, _RUN):
        marks, count = pointer(data(arrays, 0) + 4 * start, np.int32), min(_RUN, end - start)
        errors = pointer(data(arrays, 0) + 4 * start, np.float32)
        top, highest, steps = np.int32(-1), np.uint32(0), np.int32(0)
        for i in range(count):
            top = max(top, marks[i])
            highest = max(highest, np.uint32(marks[i]))
            steps = np.int32(steps + np.float32(errors[i] + _OFFSET).view(np.int32))
        if top > found[WORST]:
            i = 0
            while marks[i] != top:
                i += 1
            found[WORST], found[WORST_PLACE] = top, offset + start + i
        for level in range(LEVELS):
            if top > levels[level]:
                found[ABOVE + level] += _count_above(marks, count, levels[level])
        # As integers, the three negative marks lie below zero in the order SPECIAL, UNSPECIFIED, LEFT.
        specials, unspecifieds, earlier = 0, 0, left
        if np.int32(highest) < 0:
            past_special = _count_above(marks, count, _SPECIAL)
            specials = count - past_special
            if np.int32(highest) > _SPECIAL:
                unspecifieds = past_special - _count_above(marks, count, _UNSPECIFIED)
            if np.int32(highest) == _LEFT:
                for i in range(count):
                    places[left] = offset + start + i
                    left += marks[i] == _LEFT
        found[SPECIALS] += specials
        found[UNSPECIFIEDS] += unspecifieds
        if top > _SMALL:
            _add_large(marks, errors, count, found)
        else:  # taking the negative marks out here is cheaper than testing each mark
            negative = SPECIAL * specials + UNSPECIFIED * unspecifieds + LEFT * (left - earlier)
            found[ERROR_SUM] += np.int32(steps - count * _OFFSET_BITS) - int(negative) * STEPS
    found[LEFTS] = left
    return 0
