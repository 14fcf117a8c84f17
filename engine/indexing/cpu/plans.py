"""Plans for the CPU: a grid of tiles, and the loops that run on each tile, written out as numbers."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from importlib import import_module
from math import prod
from typing import NamedTuple

import numpy as np

from ....core.call import Array, Shape
from ....core.compile.assembly import assembled
from ....core.compile.cache import sources
from ....core.compile.kernel import Kernel
from ....core.compile.lanes import fingerprint
from ....core.targets.cpu import compile_task
from ....core.targets.layouts import CACHE_LINE, whole_lines
from .layouts import FIRST_OPERAND, HEADER, ROW, SPARE_CELLS, STACK_BYTES, LoopOptions

_CODE = tuple(f"engine/indexing/cpu/{name}.py" for name in ("layouts", "loops", "tiles"))


class Plan(NamedTuple):
    words: Array
    parts: int  # the threads that it can keep busy
    heap: int  # each one's bytes of workspace


class View(NamedTuple):
    """An operand. Strides and steps are by axis of the grid."""

    array: int
    strides: Shape
    steps: Shape | None = None  # from tile to tile, where that does not follow from the strides
    jump: int = 0
    per_thread: int = 0
    offset: int = 0


@dataclass(frozen=True)
class Stage:
    kernel: Kernel
    options: LoopOptions
    lengths: Shape
    tile: Shape
    views: Sequence[View]
    order: Sequence[int] = (0, 1, 2)  # the grid's axes, from the box's outermost
    slots: int = 0
    window: int = 0

    def words(self) -> list[int]:
        words = [_address(self.kernel, self.options), len(self.views), self.slots, self.window]
        words += [x for axis in self.order for x in (axis, self.tile[axis], self.lengths[axis])]
        for view in self.views:
            steps = view.steps or [s * n for s, n in zip(view.strides, self.tile, strict=True)]
            strides = [view.strides[axis] for axis in self.order]
            words += [FIRST_OPERAND + view.array, view.offset, view.per_thread, *steps, *strides, view.jump]
        return words


def _address(kernel: Kernel, options: LoopOptions) -> int:
    if options not in kernel.compiled:
        key = (sources(*_CODE), fingerprint(kernel.roots), kernel.inputs, kernel.outputs, options)
        kernel.compiled[options] = assembled(
            kernel.name,
            key,
            lambda symbol: import_module(".loops", __package__).box_loop(kernel, options, symbol),
            nested=True,
        )
    return int(kernel.compiled[options])


@cache
def tile_task() -> int:
    return compile_task("tile loop", sources(*_CODE), lambda: import_module(".tiles", __package__).run_tiles)


@cache
def firsts_task() -> int:
    key = sources("engine/indexing/cpu/duplicates.py")
    return compile_task("equal indices", key, lambda: import_module(".duplicates", __package__).find_firsts)


def plan(grid: Shape, stages: Sequence[Stage], parts: int) -> Plan:
    box = HEADER + ROW * max(len(stage.views) for stage in stages)
    cell = max((stage.kernel.inputs[0].size for stage in stages if stage.window), default=0)
    spare = -(-cell * SPARE_CELLS // 8)
    size = 8 * (box + spare)
    heap = whole_lines(size) + CACHE_LINE if size > STACK_BYTES else 0  # no two threads share a cache line
    words = [*grid, len(stages), box, spare, heap, *(word for stage in stages for word in stage.words())]
    return Plan(np.array(words, np.int64), min(parts, prod(grid)), heap)
