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
from .layouts import FIRST_OPERAND, HEADER, ROW, SPARE_CELLS, STATUS_WORDS, LoopOptions

_CODE = tuple(f"engine/indexing/cpu/{name}.py" for name in ("layouts", "loops", "tiles"))


class Plan(NamedTuple):
    words: Array
    parts: int  # the threads that it can keep busy
    workspace: int  # the words of zeroed memory that a run needs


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


def plan(grid: Shape, stages: Sequence[Stage], parts: int) -> Plan:
    box = HEADER + ROW * max(len(stage.views) for stage in stages)
    cell = max((stage.kernel.inputs[0].size for stage in stages if stage.window), default=0)
    own = (
        box + -(-cell * SPARE_CELLS // 8) + STATUS_WORDS
    )  # padded, so that no two threads share a cache line
    words = [*grid, len(stages), own, box, *(word for stage in stages for word in stage.words())]
    parts = min(parts, prod(grid))
    return Plan(np.array(words, np.int64), parts, STATUS_WORDS + parts * own)
