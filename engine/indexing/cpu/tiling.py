"""How the CPU's work is cut into tiles.

A line is the run of indices along `dim` for one choice of the other coordinates. Threads share out whole
lines, or windows of a line's slots, and neither changes the order of a cell's updates. Long lines with few
slots are also cut into chunks with totals of their own, and their number depends on the shapes alone.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import cache, lru_cache
from math import ceil, prod
from typing import Any, NamedTuple

from ....core.call import Shape
from ....core.compile.kernel import Kernel, Slot
from ....core.compile.lanes import ordered
from ....core.targets.cpu import parts_for
from ....core.targets.layouts import ceil_div
from ....core.targets.machine import dense_strides
from ..indexer import LARGE, three_lengths, three_strides
from ..reductions import Reduction
from .layouts import LoopOptions
from .plans import Plan, Stage, View, plan

Plans = Sequence[Plan]

_TILE = 2**15  # bytes of totals that stay in the L1 cache
_CACHED = 2**19  # and in the L2 cache
_WORK = 8  # lane operations for an update
_CHUNK = 2**14  # the fewest updates that get totals of their own
_CHUNKS = 64
_WINDOWS = 8  # at most, since each window reads all the indices
_AHEAD = 128  # elements: enough to hide a miss in every cache and in the TLB
_SHORT = 2**9  # elements; fewer take less time than the call does, in any loop
_STREAM = 1024  # elements. Misses in a table would otherwise starve the hardware's prefetch of the indices.
_UNCACHED = 2**19  # indices, from which they and their operands come from beyond the L2 cache
_ACROSS = 16  # lines side by side, so that a row of a tile fills whole cache lines
_NOTHING = Kernel("check indices", [], lambda: [])


def _order(tile: Shape, view: View) -> list[int]:
    return sorted(range(3), key=lambda axis: (tile[axis] > 1, -abs(view.strides[axis])))


@cache
def _length(kernel: Kernel) -> int:
    return len(ordered(kernel.roots))


def _indexed_view(view: View) -> View:
    """A table as a loop over indices sees it: the index, not the position, moves along `dim`."""
    first, jump, last = view.strides
    return view._replace(strides=(first, 0, last), jump=jump)


class _Layout:
    """A call's arrays, from the indices on, each as three axes."""

    def __init__(self, dim: int, shape: Shape, slots: int, index_size: int, strides: Sequence[Shape]) -> None:
        self.lengths, self.slots, self.index = three_lengths(shape, dim), slots, f"i{8 * index_size}"
        self.cells = (self.lengths[0], slots, self.lengths[2])
        self.size, self.dim, self.shape, self.given = prod(shape), dim, shape, strides
        self.parts = parts_for(_WORK * (self.size + prod(self.cells) // 4))

    def view(self, k: int) -> View:
        strides = three_strides(self.shape, self.given[k], self.dim)
        assert strides is not None
        return View(k, strides)

    def indexed(
        self,
        kernel: Kernel,
        options: LoopOptions,
        tile: Shape,
        views: Sequence[View],
        reach: int,
        window: int = 0,
        coming: Sequence[View] = (),
    ) -> Stage:
        """A loop over indices, in the order in which they lie. It reaches `reach` bytes of the tables.

        `coming` are the lines of tables that are needed after each line of indices.
        """
        order = _order(tile, views[0])
        options = options._replace(indices=self.index, windowed=window > 0)
        strides = [x for view in views for x in (view.strides[order[2]], view.jump)]
        known = tuple(x if 0 <= x <= 16 else None for x in strides)  # so that few loops are ever compiled
        plain = len(kernel.inputs) == 1 and None not in known[::2]  # a gather, which compiles quickly
        if self.size >= (_SHORT if plain else LARGE) and _length(kernel) < 60:
            ahead = _AHEAD if reach > 2 * _CACHED else 0
            by_rows = tile[order[2]] < 8 * ahead
            options = options._replace(width=8, ahead=ahead, by_rows=by_rows, known=known)
            if self.size >= _UNCACHED:
                warmed = [] if ahead or order[2] != 1 else [x for view in coming for x in self.paced(view)]
                options, views = options._replace(stream=_STREAM, warmed=len(warmed)), [*views, *warmed]
        lengths = (self.lengths[0], 0, self.lengths[2]) if window else self.lengths
        return Stage(kernel, options, lengths, tile, views, order, self.slots, window)

    def paced(self, table: View) -> list[View]:
        """A view that crosses a line of the table as the loop crosses one of indices, if that pays."""
        (outer, length, _), (first, step, last) = self.lengths, table.strides
        pace = self.slots * step / length
        return [table._replace(strides=(first, ceil(pace), last))] if outer > 1 and 0.5 <= pace <= 8 else []

    def dense(self, kernel: Kernel, lengths: Shape, tile: Shape, views: Sequence[View]) -> Stage:
        """A loop without indices."""
        vectors = max(self.size, prod(self.cells)) >= _SHORT and _length(kernel) < 200
        scalars = tuple(k for k in range(1, len(kernel.inputs)) if not any(views[k].strides))
        options = LoopOptions(width=16, scalars=scalars) if vectors else LoopOptions()
        return Stage(kernel, options, lengths, tile, views, _order(tile, views[0]))

    def sweep(
        self,
        kernel: Kernel,
        tables: int,
        views: Sequence[View],
        reach: int = 0,
        coming: Sequence[View] = (),
        writes: bool = False,
    ) -> Plan:
        """A plan for a loop whose elements do not depend on each other."""
        tile = list(self.lengths)
        axis = next((k for k in _order(self.lengths, views[0]) if tile[k] >= 4 * self.parts), 1)
        tile[axis] = ceil_div(tile[axis], self.parts)
        stage = self.indexed(
            kernel, LoopOptions(tables=tables, updates=writes), tuple(tile), views, reach, coming=coming
        )
        return plan(tuple(map(ceil_div, self.lengths, tile)), [stage], self.parts)

    def check(self, wanted: bool) -> Plans:
        """A pass that only looks for bad indices."""
        return [self.sweep(_NOTHING, 0, [self.view(0)])] if wanted else []


@lru_cache(256)
def look_up_plans(kernel: Kernel, tables: int, check: bool, _threads: int, *arrays: Any) -> Plans:
    """`arrays` describes the indices, the tables, the operands and the output."""
    layout = _Layout(*arrays)
    views = [layout.view(k) for k in range(len(layout.given))]
    following = [x._replace(offset=x.strides[0]) for x in views[1 : 1 + tables]]
    views[1 : 1 + tables] = map(_indexed_view, views[1 : 1 + tables])
    reach = layout.slots * layout.lengths[2] * kernel.inputs[0].size
    return [*layout.check(check), layout.sweep(kernel, tables, views, reach, following)]


@lru_cache(256)
def check_plans(_threads: int, *arrays: Any) -> Plans:
    return _Layout(*arrays).check(True)


@lru_cache(256)
def put_plans(stored: Slot, _threads: int, *arrays: Any) -> Plans:
    """`arrays` describes the indices, the table and the operand."""
    layout = _Layout(*arrays)
    views = [layout.view(0), _indexed_view(layout.view(1)), layout.view(2)]
    reach = layout.slots * layout.lengths[2] * stored.size
    return [layout.sweep(_replacing(stored), 1, views, reach, writes=True)]


@cache
def _replacing(stored: Slot) -> Kernel:
    return Kernel(f"put {stored.size} bytes", [stored] * 2, lambda _, new: [new])


class _Cut(NamedTuple):
    """A tile's extents."""

    down: int  # lines, before `dim`
    across: int  # and after it
    chunk: int  # updates of each line
    window: int  # slots of each line


def _cut(layout: _Layout, size: int, whole_lines: bool) -> _Cut:
    """For totals of `size` bytes. The chunk decides the order of a sum, so it ignores the thread count."""
    (outer, length, inner), slots = layout.lengths, layout.slots
    halves = 2 if outer * inner == 1 and length >= 2 * slots else 1  # windows would read each index twice
    worthwhile = max(length // (8 * slots), halves)  # each chunk's totals must be emptied and merged
    most = min(_CHUNKS // (outer * ceil_div(inner, 256)), worthwhile, length * inner // _CHUNK)
    chunks = 1 if whole_lines else 1 << (max(most, 1).bit_length() - 1)
    parts = ceil_div(layout.parts, chunks)
    fitting, shared = (
        _CACHED // (slots * size) // _ACROSS,
        ceil_div(inner, ceil_div(parts, outer) * _ACROSS),
    )
    # Totals that overflow the cache even in the narrowest tile gain nothing by it. Long rows read faster.
    across = min(inner, (min(fitting, shared) or shared) * _ACROSS)
    down = max(min(_TILE // (slots * across * size), outer // (4 * parts)), 1)
    windows = min(parts // (ceil_div(outer, down) * ceil_div(inner, across)), _WINDOWS)
    if whole_lines or chunks > 1 or slots * across * size <= _CACHED:
        windows = 1
    return _Cut(down, across, ceil_div(length, chunks), ceil_div(slots, max(windows, 1)))


def _closing(layout: _Layout, reduction: Reduction, views: Sequence[View], chunks: int, room: int) -> Plan:
    """Merge the chunks' totals, which are the first view and lie `room` bytes apart, and finish them."""
    (outer, slots, inner), totals = layout.cells, views[0]._replace(steps=None)
    parts = parts_for(_WORK * chunks * slots * inner) if outer == 1 else 1
    share = ceil_div(slots, parts)
    stages = [layout.dense(reduction.finish, layout.cells, (outer, share, inner), [totals, *views[1:]])]
    if chunks > 1:
        first, later = (View(totals.array, (step, *totals.strides[1:]), offset=step) for step in (0, room))
        lengths, tile = ((chunks - 1, outer * n, inner) for n in (slots, share))
        merge = layout.dense(reduction.merge, lengths, tile, [first, later])
        order = (0, 1, 2) if inner > 1 else (0, 2, 1)  # the chunks outermost, so that rows are long
        stages.insert(0, replace(merge, options=merge.options._replace(updates=True), order=order))
    return plan((1, ceil_div(slots, share), 1), stages, parts)


@lru_cache(256)
def reduce_plans(
    reduction: Reduction, operands: int, check: bool, _threads: int, *arrays: Any
) -> tuple[int, Plans]:
    """The bytes of totals, which are one more array, and the plans.

    `arrays` describes the indices, the operands, then the tables and outputs. Where there are none of
    those, the last operand receives the running totals.
    """
    layout, size = _Layout(*arrays), reduction.slot.size
    (outer, length, inner), last = layout.lengths, len(layout.given)
    updates, tables = (
        [layout.view(k) for k in ks] for ks in (range(1 + operands), range(1 + operands, last))
    )
    down, across, chunk, window = _cut(layout, size, not tables)
    chunks, windows, cells = ceil_div(length, chunk), ceil_div(layout.slots, window), (down, window, across)
    grid = (ceil_div(outer, down), chunks * windows, ceil_div(inner, across))
    # A few totals are held until every index has been seen. Otherwise each thread reuses one tile of them.
    few = chunks > 1 or (check and prod(layout.cells) * size <= layout.size)
    held = few and windows == 1 and bool(tables)
    strides = dense_strides(layout.cells if held else cells, size)
    room = ceil_div(strides[0] * (outer if held else down) + 64, 64) * 64  # no two threads share a cache line
    steps = (down * strides[0], room, across * strides[2]) if held else (0, 0, 0)
    totals = View(last, strides, steps, per_thread=0 if held else room)
    if windows > 1:
        updates = [x._replace(steps=(down * x.strides[0], 0, across * x.strides[2])) for x in updates]
    stages = [
        layout.dense(reduction.fill, (outer, 0, inner), cells, [totals]),
        layout.indexed(
            reduction.step if tables else reduction.recording_step,
            LoopOptions(tables=1, updates=True),
            (down, chunk, across),
            [updates[0], _indexed_view(totals), *updates[1:]],
            window * across * size,
            window if windows > 1 else 0,
            () if held else tables,
        ),
    ]
    if held:
        return room * chunks, [
            plan(grid, stages, layout.parts),
            _closing(layout, reduction, [totals, *tables], chunks, room),
        ]
    if tables:
        stages.append(layout.dense(reduction.finish, layout.cells, cells, [totals, *tables]))
    main = plan(grid, stages, layout.parts)
    # A tile is written once its own indices are checked. With several tiles, check them all beforehand.
    return room * main.parts, [*layout.check(check and grid[0] * grid[2] > 1), main]
