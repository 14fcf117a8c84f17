"""Plans for the CPU: a grid of tiles, and the loops that run on each tile, written out as numbers."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from importlib import import_module
from math import prod
from typing import NamedTuple

import numpy as np

from ...core.call import Array, Shape
from ...core.compile.cache import sources
from ...core.compile.compiler import COMPILER, native
from ...core.compile.kernel import Kernel
from ...core.compile.lanes import fingerprint
from ...core.targets.cpu import compile_task

# A box is what one call of a loop covers. Its header holds three lengths from the outermost, the number of
# slots, and a window: its first slot, its length and the address of spare cells. Each operand has a row:
# its address, three strides, and the stride that an index is multiplied by.
HEADER, ROW = 7, 5
SPARE_CELLS = 16
# A plan is the grid's three lengths, the number of stages, then the stages. A stage is its loop's address,
# its operand count, the number of slots, a window's length; for each axis of the box its axis of the grid,
# a tile's length and the whole length (0: every tile has all of it); and for each operand its array, an
# offset, its step from thread to thread, its step along each axis of the grid, and the rest of its row.
PLAN, STAGE, OPERAND = 4, 13, 10
FIRST = 2  # the arrays are the plan, a status word, then the operands

_CODE = (
    *COMPILER,
    "core/compile/memory.py",
    "core/compile/vector.py",
    *(f"engine/indexing/{x}.py" for x in ("loops", "plans", "tiles")),
)


class Style(NamedTuple):
    """All that a loop is compiled for, beside its kernel."""

    indices: str = ""  # the type of the indices, if there are any
    tables: int = 0  # how many of the first inputs the indices reach
    updates: bool = False  # whether the first output goes where the first input was
    width: int = 1  # elements in a vector; with indices, in an unrolled turn
    windowed: bool = False
    ahead: int = 0  # how many elements early a table is fetched
    by_rows: bool = False  # whether rows are short, so that it is fetched for a later row
    known: tuple[int | None, ...] = ()  # each operand's last stride and index stride, where compiled in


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
    style: Style
    lengths: Shape
    tile: Shape
    views: Sequence[View]
    order: Sequence[int] = (0, 1, 2)  # the grid's axes, from the box's outermost
    slots: int = 0
    window: int = 0

    def words(self) -> list[int]:
        words = [_address(self.kernel, self.style), len(self.views), self.slots, self.window]
        words += [x for axis in self.order for x in (axis, self.tile[axis], self.lengths[axis])]
        for view in self.views:
            steps = view.steps or [s * n for s, n in zip(view.strides, self.tile, strict=True)]
            strides = [view.strides[axis] for axis in self.order]
            words += [FIRST + view.array, view.offset, view.per_thread, *steps, *strides, view.jump]
        return words


_loops: dict[object, int] = {}  # equal formulas share a loop, whatever their names


def _address(kernel: Kernel, style: Style) -> int:
    if style not in kernel.compiled:
        key = (sources(*_CODE), fingerprint(kernel.roots), kernel.inputs, kernel.outputs, style)
        if key not in _loops:
            _loops[key] = native(
                kernel.name, key, lambda: import_module(".loops", __package__).box_loop(kernel, style), 3
            )
        kernel.compiled[style] = _loops[key]
    return int(kernel.compiled[style])


@cache
def tile_task() -> int:
    return compile_task("tile loop", sources(*_CODE), lambda: import_module(".tiles", __package__).run_tiles)


def plan(grid: Shape, stages: Sequence[Stage], parts: int) -> tuple[Array, int]:
    """The plan, and the number of threads that it can keep busy."""
    words = [*grid, len(stages), *(word for stage in stages for word in stage.words())]
    return np.array(words, np.int64), min(parts, prod(grid))
