"""Runs the fast tier and counts its marks: in cache-sized slices on the CPU, or whole on a GPU."""

from collections.abc import Sequence
from functools import cache
from importlib import import_module
from typing import Any, NamedTuple

import numpy as np

from ...core.call import Array
from ...core.compile.cache import sources
from ...core.compile.kernel import Kernel, Record, Slot
from ...core.compile.lanes import maximum, minimum, where
from ...core.targets.cpu import compile_task, parts_for, run_task
from ...core.targets.machine import Machine, Tensor, dense_strides, restride, take
from ...core.targets.select import machine
from .fast_marks import (
    ABOVE,
    CAP,
    ERROR_SUM,
    EXCESS_SUM,
    LEFT,
    LEFTS,
    LEVELS,
    SHIFT_32,
    SHIFT_64,
    SPECIAL,
    SPECIALS,
    STEPS,
    UNSPECIFIED,
    UNSPECIFIEDS,
    WORST,
    WORST_PLACE,
)

_SLICE = 2**19
_COLUMNS = 2**13
_LOW_BITS = 13


class Counted(NamedTuple):
    worst: int | None  # the first place with the largest error found
    largest: int  # that error's bits, which order as the errors do
    left: Array  # the places left to the precise tier, in order
    sampled: Array  # the marks at the places asked for
    specials: int
    unspecified: int
    above: list[int]  # how many errors exceed each level
    sums: tuple[int, int]  # as `error_sums` gives them


def error_sums(errors: Array) -> tuple[int, int]:
    """A tally's `error_sum` and `excess_sum` for these float64 errors. NaN counts as none."""
    steps, excess = np.fmax(errors, 0), 0
    if steps.max(initial=0) > CAP:
        excess = int(((steps[steps > CAP].view(np.int64) - np.float64(CAP).view(np.int64)) >> SHIFT_64).sum())
        np.minimum(steps, CAP, out=steps)
    steps *= STEPS
    # Whole numbers up to 2^26, so float64 adds those of the largest array exactly.
    return int(np.rint(steps, out=steps).sum()), excess


def _gathered(found: Array, left: Array, sampled: Array) -> Counted:
    top, totals = found[:, WORST].max(), found.sum(0).tolist()
    worst = int(found[found[:, WORST] == top, WORST_PLACE].min()) if top >= 0 else None
    above, sums = totals[ABOVE:][:LEVELS], (totals[ERROR_SUM], totals[EXCESS_SUM])
    return Counted(worst, int(top), left, sampled, totals[SPECIALS], totals[UNSPECIFIEDS], above, sums)


@cache
def _scan() -> int:
    key = sources(
        "oracles/judge/fast_scan.py",
        "oracles/judge/fast_marks.py",
        "core/call.py",
        "core/compile/memory.py",
        "core/compile/compiler.py",
    )
    return compile_task("the fast tier's count", key, lambda: import_module(".fast_scan", __package__).scan)


def count_in_slices(
    kernel: Kernel, operands: Sequence[Any], limits: Array, levels: Array, sample: Array, errors: Array | None
) -> Counted:
    length = len(operands[0])
    row = operands[0].size // length
    rows = max(_SLICE // row, 1)
    buffer, places = (np.empty(min(rows, length) * row, dtype) for dtype in (np.float32, np.int64))
    parts = parts_for(8 * len(buffer))
    found = np.zeros((parts, 32), np.int64)  # a thread's row has its own cache lines
    found[:, WORST] = -1
    left, sampled, span = [np.empty(0, np.int64)], [np.empty(0, np.float32)], np.zeros(2, np.int64)
    cuts = np.searchsorted(sample, np.arange(0, length + rows, rows) * row).tolist()
    for k, first in enumerate(range(0, length, rows)):
        pieces = [x[first : first + rows] for x in operands]
        start, count = span[:] = first * row, pieces[-1].size
        machine("cpu").map(kernel, pieces, [buffer[:count].reshape(pieces[-1].shape)], limits)
        run_task(_scan(), (buffer, span, levels, found, places), parts)
        left += [places[count * i // parts :][:n].copy() for i, n in enumerate(found[:, LEFTS].tolist()) if n]
        if cuts[k] < cuts[k + 1]:
            sampled.append(buffer[sample[cuts[k] : cuts[k + 1]] - start])
        if errors is not None:
            np.maximum(errors[start : start + count], buffer[:count], out=errors[start : start + count])
    return _gathered(found, np.concatenate(left), np.concatenate(sampled))


@cache
def _column(levels: tuple[float, ...]) -> Kernel:
    """One step down a column of marks. The total holds the findings, and then the number of the row.

    WORST holds the error's bits plus one, so that a total of zeros means that nothing is found yet.
    The two sums would overflow 32 bits, so their high parts are summed apart, after the findings.
    """

    def step(total: Record, marks: Record) -> list[Record]:
        (mark,), (worst, place, *counts, row) = marks, total
        size = mark.view("i32") + 1
        steps = (minimum(maximum(mark, 0), CAP) * STEPS).rint().to("i32")
        excess = (maximum(mark, CAP).view("i32") - mark.like(CAP).view("i32")) >> SHIFT_32
        terms = [
            *(mark.equals(x).to("i32") for x in (SPECIAL, UNSPECIFIED, LEFT)),
            *(x & (2**_LOW_BITS - 1) for x in (steps, excess)),
            *((mark > x).to("i32") for x in levels),
            *(x >> _LOW_BITS for x in (steps, excess)),
        ]
        counts = [count + term for count, term in zip(counts, terms, strict=True)]
        return [[where(size > worst, size, worst), where(size > worst, row, place), *counts, row + 1]]

    return Kernel("the fast tier's count", [Slot("i32", ABOVE + LEVELS + 3), Slot("f32")], step)


def count_on(
    on: Machine, kernel: Kernel, operands: Sequence[Tensor], limits: Array, levels: Array, sample: Array
) -> Counted:
    shape, count = operands[0].shape, operands[0].size
    marks, step = on.empty((count,), np.dtype(np.float32)), _column(tuple(levels.tolist()))
    on.map(kernel, operands, [restride(marks, shape, dense_strides(shape, 4))], limits)
    totals = on.zeros((_COLUMNS,), step.inputs[0].dtype)
    rows, rest = divmod(count, _COLUMNS)
    for first, depth, width in ((0, rows, _COLUMNS), (rows, 1, rest)):
        part = restride(marks, (depth, width), (4 * _COLUMNS, 4), 4 * first * _COLUMNS)
        on.fold(step, restride(totals, (width,), totals.strides), [part])
    found = on.get(totals).view(np.int32).reshape(_COLUMNS, -1).astype(np.int64)
    found[:, WORST] -= 1
    found[:, [ERROR_SUM, EXCESS_SUM]] += found[:, -3:-1] << _LOW_BITS
    found[:, WORST_PLACE] = found[:, WORST_PLACE] * _COLUMNS + np.arange(_COLUMNS)
    left = np.flatnonzero(on.get(marks) == LEFT if found[:, LEFTS].any() else [])
    return _gathered(found, left, take(marks, sample))
