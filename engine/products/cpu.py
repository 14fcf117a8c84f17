"""Plans for `boxes`: matrix products on the CPU, straight from the operands as they lie."""

from collections.abc import Sequence
from functools import cache
from importlib import import_module
from itertools import accumulate
from math import prod

import numpy as np

from ...core.call import Shape
from ...core.compile.assembly import assembled
from ...core.compile.cache import sources
from ...core.compile.compiler import vector_bytes
from ...core.compile.lanes import DTYPES, fingerprint
from ...core.formats import Format
from ...core.targets.cpu import BYTE, Cpu, compile_task, loop_of, parts_for
from ...core.targets.layouts import CACHE_LINE, ceil_div, whole_lines
from ...core.targets.machine import Tensor, merge_axes, restride, strides_in
from .layouts import BUFFERED_ROWS
from .methods import DEPTH, Method, methods

_CODE = ("engine/products/*.py", "core/targets/walk.py")
# By the numbers in a total: a tile's rows, and its vectors in each row. Half as many fit in 16 registers.
_TILES = {1: ((6, 4), (8, 2)), 2: ((4, 2),), 4: ((2, 2),)}
_BOX_ROWS, _BOX_ROW_BYTES = 264, 2**12


@cache
def _task() -> int:
    return compile_task(
        "matrix product", sources(*_CODE), lambda: import_module(".boxes", __package__).multiply
    )


def _lanes(method: Method) -> int:
    return vector_bytes() // DTYPES[method.step.inputs[0].type].itemsize


@cache
def _loops(method: Method, rows: int, columns: int) -> tuple[int, ...]:
    step, lanes = method.step, _lanes(method)
    key = sources(*_CODE), step.inputs, fingerprint([*step.roots, *method.merge.roots]), method.checked
    tile = assembled(
        step.name,
        (key, rows, columns),
        lambda symbol: import_module(".registers", __package__).tile_loop(method, rows, columns, symbol),
        nested=True,
    )
    sizes = (slot.size for slot in (*method.lift.inputs, *method.lift.outputs, step.inputs[0]))
    return loop_of(method.lift, lanes), loop_of(method.finish, lanes), tile, lanes, *sizes, rows, columns


def _tile(method: Method, n: int) -> Shape:
    """The widest that wastes little on columns which are not there."""
    shapes = _TILES.get(method.step.inputs[0].fields, ((1, 2),))
    tiles = [(rows, vectors * vector_bytes() // 64 * _lanes(method)) for rows, vectors in shapes]
    return next((tile for tile in tiles if -n % tile[1] <= n // 8), tiles[-1])


def _box(shape: Shape, tile: Shape, most: Shape, parts: int) -> Shape:
    """Boxes of one size that fit the cache, in a number that the threads can share evenly."""
    cuts = list(map(ceil_div, shape[-2:], most))
    while True:
        box = [
            ceil_div(ceil_div(n, cut), unit) * unit
            for n, cut, unit in zip(shape[-2:], cuts, tile, strict=True)
        ]
        count = prod(shape[:-2]) * prod(map(ceil_div, shape[-2:], box))
        if -count % parts <= count // 8 or box == list(tile):
            return tuple(box)
        cuts[box[0] == tile[0] or box[1] > max(box[0], tile[1])] += 1


def _attempt(on: Cpu, method: Method, operands: Sequence[Tensor], out: Tensor, terms: int) -> bool:
    total, packed, _ = method.step.inputs
    tile = _tile(method, out.shape[-1])
    parts = parts_for(terms * total.size * total.fields // 16 + 8 * (operands[0].size + out.size))
    rows, columns = _box(out.shape, tile, (_BOX_ROWS, _BOX_ROW_BYTES // total.size), parts)
    depth, spare = min(operands[0].shape[-1], DEPTH), 4 * CACHE_LINE  # what rounding up adds to a row

    def room(rows: int, columns: int, size: int) -> int:
        return rows * (columns * size + spare * packed.fields)

    left = max(room(rows, depth, packed.size), room(depth, rows, packed.size))
    buffer = room(BUFFERED_ROWS, max(rows, columns, depth), out.itemsize)
    sizes = buffer, left, room(depth, columns, packed.size), room(rows, columns, total.size)
    *offsets, size = accumulate(map(whole_lines, sizes))
    plan = np.array([*_loops(method, *tile), rows, columns, len(operands) // 2, *offsets], np.int64)
    return not on.run(_task(), (plan,), (on.empty((parts, size + CACHE_LINE), BYTE), out, *operands), parts)


def multiply(on: Cpu, fmt: Format, pairs: Sequence[tuple[Tensor, Tensor]], out: Tensor) -> None:
    """As `contraction.contract`, for operands that are not empty."""
    at, (m, n), flat = out.ndim - 2, out.shape[-2:], [x for pair in pairs for x in pair]
    # Each operand's stride along the output's rows or columns, and those along the summed axes.
    free = [x.strides[-1 if k % 2 else at] for k, x in enumerate(flat)]
    steps = [x.strides[at:-1] if k % 2 else x.strides[at + 1 :] for k, x in enumerate(flat)]
    summed, steps = merge_axes(flat[0].shape[at + 1 :], steps)
    if not summed:
        summed, steps = (1,), [(0,)] * len(flat)
    inner = summed.index(length := max(summed))
    outer = (*out.shape[:at], *summed[:inner], *summed[inner + 1 :])
    turned = n < min(m, 16)  # vectors lie along the rows of the output, so a narrow one is transposed
    if turned:
        m, n, out = n, m, restride(out, (*out.shape[:at], n, m), (*out.strides[:at], *out.strides[:-3:-1]))
    views = []
    for k in range(len(flat)):
        x, across, along = flat[k ^ turned], free[k ^ turned], steps[k ^ turned]
        lead = (*strides_in(x, x.shape)[:at], *along[:inner], *along[inner + 1 :])
        shape, strides = (
            ((length, n), (along[inner], across)) if k % 2 else ((m, length), (across, along[inner]))
        )
        views.append(restride(x, (*outer, *shape), (*lead, *strides)))
    terms = out.size * prod(summed) * len(pairs)
    blocks = len(pairs) * prod(outer[at:]) * ceil_div(length, DEPTH)
    for method in methods(fmt, terms, blocks):
        if _attempt(on, method(), views, out, terms):
            return
