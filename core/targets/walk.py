"""The one CPU loop over arrays: broadcasting, strides and tails, for every kernel.

The elements are cut into boxes of rows and columns that fit the cache. An operand that is contiguous
over a box goes to the kernel as it lies; any other passes through a buffer.
"""

from typing import Any

from ..compile.memory import call, copy_bytes, data, helper, inlined, rank, scratch, shape, strides, words

# The arrays are: the kernel's description, its uniforms, the inputs and the outputs.
FIRST = 2
# A description is: the kernel's address, its width, the number of inputs, the number of operands, whether
# it folds, whether it may stream, and each operand's element size.
SIZES = 6
MAX_OPERANDS = 8
_BUFFER = 16384
_BUFFERS = _BUFFER * MAX_OPERANDS
# An axis is a row of: its length, and each operand's stride.
_ROW = 1 + MAX_OPERANDS
_AXES = 8 * _ROW * 66
_TABLE = 8 * _ROW
_STREAM_FROM = 1 << 24  # bytes; a larger output would only push its inputs out of the cache


@inlined
def _swap(axes: Any, i: int, j: int) -> None:
    for k in range(_ROW):
        axes[i * _ROW + k], axes[j * _ROW + k] = axes[j * _ROW + k], axes[i * _ROW + k]


@helper
def _find_axes(arrays: int, operands: int, axes: Any) -> int:
    """The output's axes, innermost first, merged where every operand allows. There are at least two."""
    last = FIRST + operands - 1
    count = 0
    for back in range(1, rank(arrays, last) + 1):
        length = shape(arrays, last)[rank(arrays, last) - back]
        if length == 1:
            continue
        axes[count * _ROW] = length
        for k in range(operands):
            axis = rank(arrays, FIRST + k) - back
            present = axis >= 0 and shape(arrays, FIRST + k)[axis] != 1
            axes[count * _ROW + 1 + k] = strides(arrays, FIRST + k)[axis] if present else 0
        i = count
        while i and abs(axes[i * _ROW + operands]) < abs(axes[(i - 1) * _ROW + operands]):
            _swap(axes, i, i - 1)
            i -= 1
        count += 1
    merged = min(count, 1)
    for i in range(1, count):
        inner = (merged - 1) * _ROW
        joins = True
        for k in range(1, operands + 1):
            joins &= axes[i * _ROW + k] == axes[inner + k] * axes[inner]
        if joins:
            axes[inner] *= axes[i * _ROW]
        else:
            _swap(axes, i, merged)
            merged += 1
    for i in range(merged * _ROW, 2 * _ROW):
        axes[i] = i % _ROW == 0
    return max(merged, 2)


@inlined
def _copy(to: int, to_step: int, source: int, source_step: int, count: int, size: int) -> None:
    for i in range(count):
        copy_bytes(to + i * to_step, source + i * source_step, size)  # one instruction, for a constant size


@helper
def _move(
    to: int,
    to_row: int,
    to_column: int,
    source: int,
    row: int,
    column: int,
    rows: int,
    columns: int,
    size: int,
) -> None:
    """Copy a box of elements between two layouts."""
    dense = to_column == size and column == size and columns * size >= 32
    if not dense and rows > 1 and (columns < 8 or 0 < abs(row) < abs(column)):
        to_row, to_column, row, column, rows, columns = to_column, to_row, column, row, columns, rows
    for i in range(rows):
        a, b = to + i * to_row, source + i * row
        if to_column == size and column == size:
            copy_bytes(a, b, columns * size)
        elif to_column == size and column == 0 and columns > 32:  # one value, doubled until it fills the row
            copy_bytes(a, b, size)
            done = size
            while done < columns * size:
                copy_bytes(a + done, a, min(done, columns * size - done))
                done *= 2
        elif size == 1:
            _copy(a, to_column, b, column, columns, 1)
        elif size == 2:
            _copy(a, to_column, b, column, columns, 2)
        elif size == 4:
            _copy(a, to_column, b, column, columns, 4)
        elif size == 8:
            _copy(a, to_column, b, column, columns, 8)
        elif size == 16:
            _copy(a, to_column, b, column, columns, 16)
        else:
            _copy(a, to_column, b, column, columns, size)


@inlined
def _box(axes: Any, count: int, operands: int, room: int, width: int) -> tuple[int, int]:
    """The rows and columns of a box. The axis that best serves as its rows is moved to second place."""
    second, transposed = 1, False
    for i in range(1, count):
        for k in range(1, operands + 1):
            if abs(axes[k]) >= 64 and 0 < abs(axes[i * _ROW + k]) < 64 and not transposed:
                second, transposed = i, True
        if not transposed and axes[0] * axes[second * _ROW] < room and axes[i * _ROW] > axes[second * _ROW]:
            second = i
    _swap(axes, 1, second)
    columns = min(axes[0], max(room // min(axes[_ROW], 32), width) if transposed else room)
    if columns < axes[0]:
        columns -= columns % width
    rows = 1 if columns >= 256 and columns % width == 0 and not transposed else room // columns
    return min(rows - rows % width if rows > width else rows, axes[_ROW]), columns


def walk(arrays: int, part: int, parts: int) -> int:
    """Run a kernel on this thread's share of the boxes.

    A folding kernel's first input is its output, and its other inputs have one more axis in front. It
    runs once for each step along that axis, in order.
    """
    description = words(data(arrays, 0))
    kernel, width, inputs, operands, folds = (
        description[0],
        description[1],
        description[2],
        description[3],
        description[4],
    )
    axes = words(scratch(_AXES))
    count = _find_axes(arrays, operands, axes)
    widest, total = 1, 1
    for k in range(operands):
        widest = max(widest, description[SIZES + k])
    for i in range(count):
        total *= axes[i * _ROW]
    share = (total + parts - 1) // parts
    room = min(_BUFFER // widest, share + width - 1) // width * width
    box_rows, box_columns = _box(axes, count, operands, room, width)
    across, down = (axes[0] + box_columns - 1) // box_columns, (axes[_ROW] + box_rows - 1) // box_rows
    boxes = total // (axes[0] * axes[_ROW]) * across * down
    depth = shape(arrays, FIRST + 1)[0] if folds else 1
    streams = description[5] and total * description[SIZES + operands - 1] >= _STREAM_FROM

    buffers, table = scratch(_BUFFERS), scratch(_TABLE)
    places, held = words(scratch(_TABLE)), words(scratch(_TABLE))
    words(table)[operands] = data(arrays, 1)
    held_size = 0
    for box in range(boxes * part // parts, boxes * (part + 1) // parts):
        rest, column = box // across, box % across * box_columns
        rest, row = rest // down, rest % down * box_rows
        for k in range(operands):
            places[k] = data(arrays, FIRST + k) + column * axes[1 + k] + row * axes[_ROW + 1 + k]
        for i in range(2, count):
            for k in range(operands):
                places[k] += rest % axes[i * _ROW] * axes[i * _ROW + 1 + k]
            rest //= axes[i * _ROW]
        rows, columns = min(box_rows, axes[_ROW] - row), min(box_columns, axes[0] - column)
        whole = rows * columns % width == 0
        if held_size != rows * _BUFFER + columns:
            held_size = rows * _BUFFER + columns
            for k in range(operands):
                held[k] = 0
        for step in range(depth):
            stream = streams
            for k in range(operands):
                size, row_step, column_step = description[SIZES + k], axes[_ROW + 1 + k], axes[1 + k]
                at = places[k]
                if folds and 0 < k < inputs:
                    at += step * strides(arrays, FIRST + k)[0]
                if whole and column_step == size and (rows == 1 or row_step == columns * size):
                    words(table)[k] = at
                    stream &= k < inputs or at % 16 == 0
                    continue
                words(table)[k] = buffer = buffers + (0 if folds and k >= inputs else k) * _BUFFER
                stream &= k < inputs
                if k < inputs and held[k] != at:  # a broadcast operand stays in its buffer
                    _move(buffer, columns * size, size, at, row_step, column_step, rows, columns, size)
                    held[k] = at
            call(kernel, table, rows * columns, stream)
        for k in range(inputs, operands):
            if words(table)[k] != places[k]:
                size = description[SIZES + k]
                _move(
                    places[k],
                    axes[_ROW + 1 + k],
                    axes[1 + k],
                    words(table)[k],
                    columns * size,
                    size,
                    rows,
                    columns,
                    size,
                )
    return 0
