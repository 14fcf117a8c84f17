"""Folds of large arrays on the CPU, with the running totals in vector registers.

A vector either lies along the folded axis, and then its lanes are merged into one total at the end, or it
lies across that axis, and each lane is a total of its own. `fold_plans` chooses.
"""

from collections.abc import Callable, Sequence
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from ..compile.kernel import Kernel
from ..compile.lowering import I32, I64
from ..compile.memory import data, strides, words
from ..compile.vector import Records, interleave
from .layouts import (
    FOLD_AXES,
    FOLD_BLOCK,
    FOLD_CHUNK,
    FOLD_COUNT,
    FOLD_LENGTH,
    FOLD_OPERANDS,
    FOLD_TILE,
    FOLD_WIDTH,
)


class Fold(Records):
    """Emits the steps of a fold, on one vector of running totals."""

    def __init__(self, builder: Any, step: Kernel) -> None:
        super().__init__(builder, FOLD_WIDTH)
        self.step = step
        total = step.inputs[0]
        self.cells = [cgutils.alloca_once(builder, self.tools.type(total.type)) for _ in range(total.fields)]

    def get(self) -> list[Any]:
        return [self.builder.load(cell) for cell in self.cells]

    def put(self, total: Sequence[Any]) -> None:
        for value, cell in zip(total, self.cells, strict=True):
            self.builder.store(value, cell)

    def stepped(self, operands: Sequence[Sequence[Any]]) -> list[Any]:
        return self.run(self.step, self.get(), *operands)

    def along(self, merge: Kernel, length: Any, read: Callable[[Any], Sequence[Sequence[Any]]]) -> list[Any]:
        """The total of `length` elements, in every lane. `read(i)` loads the operands from element i on."""
        b = self.builder
        left = b.and_(length, I64(FOLD_WIDTH - 1))
        self.put([ir.Constant(self.tools.type(self.step.inputs[0].type), None)] * len(self.cells))
        with cgutils.for_range_slice(b, I64(0), b.sub(length, left), I64(FOLD_WIDTH)) as (i, _):
            self.put(self.stepped(read(i)))
        with b.if_then(b.icmp_signed("!=", left, I64(0))):
            last = self.stepped(read(b.sub(length, I64(FOLD_WIDTH))))
            self.put(self.without_overlap(b.sub(I64(FOLD_WIDTH), left), last, self.get()))
        found = self.get()
        for level in reversed(range(FOLD_WIDTH.bit_length() - 1)):
            partners = [lane ^ (1 << level) for lane in range(FOLD_WIDTH)]
            found = self.run(merge, found, [self.tools.shuffle(x, x, partners) for x in found])
        return found

    def without_overlap(self, seen: Any, new: Sequence[Any], old: Sequence[Any]) -> list[Any]:
        """The last vector overlaps the one before it, so its first `seen` lanes stay as they were."""
        b, lanes = self.builder, ir.Constant(ir.VectorType(I32, FOLD_WIDTH), list(range(FOLD_WIDTH)))
        fresh = b.icmp_signed(">=", lanes, self.tools.splat(b.trunc(seen, I32)))
        return [b.select(fresh, x, y) for x, y in zip(new, old, strict=True)]


def _body(step: Kernel, merge: Kernel, moving: Sequence[bool], along: bool) -> Any:
    """`body(places, strides, count, length)` folds `length` elements into each of `count` totals."""
    operands, total = len(step.inputs), step.inputs[0]

    def codegen(context: Any, b: Any, signature: Any, args: Any) -> Any:
        e, (count, length) = Fold(b, step), args[2:]
        starts, across, down = (
            [b.load(e.tools.pointer(b.add(table, I64(8 * (first + k))), I64)) for k in range(operands)]
            for table, first in ((args[0], 0), (args[1], 0), (args[1], operands))
        )

        def moved(places: Sequence[Any], strides: Sequence[Any], times: Any) -> list[Any]:
            return [b.add(place, b.mul(stride, times)) for place, stride in zip(places, strides, strict=True)]

        def read(i: Any) -> list[Any]:
            return list(map(e.load, moved(places, down, i)[1:], step.inputs[1:], moving))

        if along:
            with cgutils.for_range(b, count) as row:
                places = moved(starts, across, row.index)
                found = e.along(merge, length, read)
                e.store(places[0], e.tools.pack([b.extract_element(x, I32(0)) for x in found]))
        else:
            with cgutils.for_range_slice(b, I64(0), count, I64(FOLD_WIDTH)) as (column, _):
                last = b.sub(count, I64(FOLD_WIDTH))
                first = b.select(b.icmp_signed("<", column, last), column, last)
                places = moved(starts, across, first)
                e.put(before := e.load(places[0], total))
                with cgutils.for_range(b, length) as row:
                    e.put(e.stepped(read(row.index)))
                e.store(
                    places[0], interleave(e.tools, e.without_overlap(b.sub(column, first), e.get(), before))
                )
        return context.get_dummy_value()

    def body(context: Any, places: Any, strides: Any, count: Any, length: Any) -> Any:
        return types.none(*[types.int64] * 4), codegen

    return intrinsic(body)


def task(step: Kernel, merge: Kernel, moving: Sequence[bool], along: bool) -> Callable[[int, int, int], int]:
    """`moving` tells, for each input but the total, whether it varies from lane to lane.

    The folded axis is cut into chunks, each with totals of its own, and the axis across it into tiles.
    The task's arrays are the plan, a row for each thread in which it keeps addresses, and the operands.
    """
    body, operands = _body(step, merge, moving, along), len(step.inputs)

    def fold(arrays: int, part: int, parts: int) -> int:
        plan, table = words(data(arrays, 0)), data(arrays, 1) + part * strides(arrays, 1)[0]
        places, steps = words(table), data(arrays, 0) + 8 * FOLD_OPERANDS
        across, down = words(steps), words(steps + 8 * operands)
        axes = words(steps + 16 * operands)
        tiles, chunks = (
            max(plan[FOLD_COUNT] // plan[FOLD_TILE], 1),
            (plan[FOLD_LENGTH] - 1) // plan[FOLD_CHUNK] + 1,
        )
        units = tiles * chunks
        for axis in range(plan[FOLD_AXES]):
            units *= axes[axis * (operands + 1)]
        for unit in range(units * part // parts, units * (part + 1) // parts):
            tile, chunk, rest = unit % tiles, unit // tiles % chunks, unit // tiles // chunks
            column, start = tile * plan[FOLD_TILE], chunk * plan[FOLD_CHUNK]
            count = plan[FOLD_COUNT] - column if tile == tiles - 1 else plan[FOLD_TILE]
            for k in range(operands):
                places[k] = data(arrays, 2 + k) + column * across[k] + (start if k else chunk) * down[k]
            for axis in range(plan[FOLD_AXES]):
                at = axis * (operands + 1)
                for k in range(operands):
                    places[k] += rest % axes[at] * axes[at + 1 + k]
                rest //= axes[at]
            left = min(plan[FOLD_CHUNK], plan[FOLD_LENGTH] - start)
            while left > 0:
                body(table, steps, count, min(left, plan[FOLD_BLOCK]))
                left -= plan[FOLD_BLOCK]
                for k in range(1, operands):
                    places[k] += plan[FOLD_BLOCK] * down[k]
        return 0

    return fold
