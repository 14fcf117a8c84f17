"""The compiled task of a product on the CPU.

A thread takes one box of the output at a time. For each block of terms it packs its rows of a and its columns
of b in the wide type, and runs the register tiles over them. No bit depends on the size of a box or a tile.

a has the shape (*batch, *summed, m, k), and b (*batch, *summed, k, n).
"""

from typing import Any

from ...core.compile.memory import call, data, helper, inlined, rank, scratch, shape, strides, words
from ...core.targets.walk import move
from .layouts import (
    A_ROW,
    A_STEP,
    B_STEP,
    BOX_COLUMNS,
    BOX_ROWS,
    BUFFERED_ROWS,
    C_ROW,
    FINISH,
    FIRST_PAIR,
    LANES,
    LEFT,
    LIFT,
    OUT,
    PACKED,
    PAIRS,
    PLAN,
    RIGHT,
    STORED,
    TILE,
    TILE_COLUMNS,
    TILE_ROWS,
    TOTAL,
    TOTALS,
    WORKSPACE,
    A,
    B,
    C,
)
from .methods import DEPTH


@inlined
def _up(count: int, unit: int) -> int:
    return (count + unit - 1) // unit * unit


@inlined
def _clear(start: int, size: int) -> None:
    """In whole words."""
    for i in range((size + 7) // 8):
        words(start)[i] = 0


@inlined
def _convert(loop: int, source: int, source_row: int, to: int, to_row: int, rows: int, columns: int) -> None:
    table = scratch(24)
    for i in range(rows):
        words(table)[0], words(table)[1] = source + i * source_row, to + i * to_row
        call(loop, table, columns, 0)


@helper
def _pack(
    plan: Any, buffer: int, to: int, source: int, row: int, column: int, rows: int, columns: int, wide: int
) -> int:
    """A block in rows of `wide` elements or more, which end in zeros. Gives the rows' stride."""
    size, whole = plan[STORED], _up(columns, plan[LANES])
    wide = _up(wide, plan[LANES])
    pitch = (
        _up(wide * plan[PACKED], 128) + 64
    )  # an odd number of cache lines, so that rows share no cache set
    if column == size and whole == columns:
        _convert(plan[LIFT], source, row, to, pitch, rows, columns)
    else:
        _clear(buffer, min(rows, BUFFERED_ROWS) * whole * size)
        for i in range(0, rows, BUFFERED_ROWS):
            count = min(BUFFERED_ROWS, rows - i)
            move(buffer, whole * size, size, source + i * row, row, column, count, columns, size)
            _convert(plan[LIFT], buffer, whole * size, to + i * pitch, pitch, count, whole)
    for i in range(rows if wide > whole else 0):
        _clear(to + i * pitch + whole * plan[PACKED], (wide - whole) * plan[PACKED])
    return pitch


@helper
def _finish(
    plan: Any, buffer: int, totals: int, pitch: int, to: int, row: int, column: int, rows: int, columns: int
) -> None:
    size, whole = plan[STORED], _up(columns, plan[LANES])
    if column == size and whole == columns:
        _convert(plan[FINISH], totals, pitch, to, row, rows, columns)
        return
    for i in range(0, rows, BUFFERED_ROWS):
        count = min(BUFFERED_ROWS, rows - i)
        _convert(plan[FINISH], totals + i * pitch, pitch, buffer, whole * size, count, whole)
        move(to + i * row, row, column, buffer, whole * size, size, count, columns, size)


@helper
def _offset(arrays: int, k: int, first: int, last: int, place: int) -> int:
    """Of the matrix at this flat place along the axes from `first` up to `last`."""
    offset = 0
    for axis in range(first, last):
        offset += place % shape(arrays, k)[axis] * strides(arrays, k)[axis]
        place //= shape(arrays, k)[axis]
    return offset


@inlined
def _count(arrays: int, k: int, first: int, last: int) -> int:
    count = 1
    for axis in range(first, last):
        count *= shape(arrays, k)[axis]
    return count


@helper
def _add_block(
    arrays: int, space: int, pair: int, a: int, b: int, rows: int, columns: int, depth: int, first: int
) -> int:
    plan, table, last = words(data(arrays, PLAN)), scratch(64), rank(arrays, pair) - 1
    tile, tall, wide = words(table), _up(rows, plan[TILE_ROWS]), _up(columns, plan[TILE_COLUMNS])
    left, right, size = space + plan[LEFT], space + plan[RIGHT], plan[PACKED]
    row, step = strides(arrays, pair)[last - 1], strides(arrays, pair)[last]
    if abs(row) < abs(step):  # a tile reads a one element at a time, so either layout serves
        tile[A_ROW], tile[A_STEP] = size, _pack(plan, space, left, a, step, row, depth, rows, tall)
    else:
        tile[A_ROW], tile[A_STEP] = _pack(plan, space, left, a, row, step, rows, depth, depth), size
        _clear(left + rows * tile[A_ROW], (tall - rows) * tile[A_ROW])
    step, column = strides(arrays, pair + 1)[last - 1], strides(arrays, pair + 1)[last]
    tile[B_STEP] = _pack(plan, space, right, b, step, column, depth, columns, wide)
    tile[C_ROW], status = wide * plan[TOTAL] + 64, 0
    for j in range(0, columns, plan[TILE_COLUMNS]):
        for i in range(0, rows, plan[TILE_ROWS]):
            tile[A], tile[B] = left + i * tile[A_ROW], right + j * size
            tile[C] = space + plan[TOTALS] + i * tile[C_ROW] + j * plan[TOTAL]
            status |= call(plan[TILE], table, depth, first)
    return status


def multiply(arrays: int, part: int, parts: int) -> int:
    plan, space = words(data(arrays, PLAN)), data(arrays, WORKSPACE) + part * strides(arrays, WORKSPACE)[0]
    space += -space % 64
    batch, last = rank(arrays, OUT) - 2, rank(arrays, FIRST_PAIR) - 1
    m, n, length = shape(arrays, OUT)[batch], shape(arrays, OUT)[batch + 1], shape(arrays, FIRST_PAIR)[last]
    down, across = (m - 1) // plan[BOX_ROWS] + 1, (n - 1) // plan[BOX_COLUMNS] + 1
    boxes = _count(arrays, OUT, 0, batch) * down * across
    for box in range(boxes * part // parts, boxes * (part + 1) // parts):
        matrix, i, j = (
            box // across // down,
            box // across % down * plan[BOX_ROWS],
            box % across * plan[BOX_COLUMNS],
        )
        rows, columns, first = min(plan[BOX_ROWS], m - i), min(plan[BOX_COLUMNS], n - j), 1
        for pair in range(FIRST_PAIR, FIRST_PAIR + 2 * plan[PAIRS], 2):
            of_a, of_b = strides(arrays, pair), strides(arrays, pair + 1)
            for summed in range(_count(arrays, pair, batch, last - 1)):
                a, b = data(arrays, pair) + i * of_a[last - 1], data(arrays, pair + 1) + j * of_b[last]
                a += _offset(arrays, pair, 0, batch, matrix) + _offset(arrays, pair, batch, last - 1, summed)
                b += _offset(arrays, pair + 1, 0, batch, matrix) + _offset(
                    arrays, pair + 1, batch, last - 1, summed
                )
                for k in range(0, length, DEPTH):
                    at_a, at_b, depth = a + k * of_a[last], b + k * of_b[last - 1], min(DEPTH, length - k)
                    if _add_block(arrays, space, pair, at_a, at_b, rows, columns, depth, first):
                        return 1
                    first = 0
        row, column = strides(arrays, OUT)[batch], strides(arrays, OUT)[batch + 1]
        to = data(arrays, OUT) + _offset(arrays, OUT, 0, batch, matrix) + i * row + j * column
        pitch = _up(columns, plan[TILE_COLUMNS]) * plan[TOTAL] + 64
        _finish(plan, space, space + plan[TOTALS], pitch, to, row, column, rows, columns)
    return 0
