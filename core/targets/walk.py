"""The one CPU loop over arrays: broadcasting, strides and tails, for every kernel.

The elements are cut into boxes of rows and columns that fit the cache. The kernel reads or writes an
operand in place if it is contiguous over the box, and otherwise through a buffer.

`axes` is a table with a row for each axis: its length, then each operand's stride. `pitch` is a row's length.
"""

from typing import Any

from ..compile.memory import (
    call,
    copy_bytes,
    data,
    fence,
    helper,
    inlined,
    rank,
    scratch,
    shape,
    strides,
    words,
)
from .layouts import (
    BUFFER,
    CACHE_LINE,
    FIRST_OPERAND,
    FOLDS,
    HEAP,
    INPUTS,
    KERNEL,
    OPERANDS,
    SIZES,
    STACK_BYTES,
    WIDTH,
)

_STREAM_FROM = 1 << 25  # bytes in all. The output then bypasses the cache, where it would evict the inputs.


@inlined
def _swap(axes: Any, pitch: int, i: int, j: int) -> None:
    for k in range(pitch):
        axes[i * pitch + k], axes[j * pitch + k] = axes[j * pitch + k], axes[i * pitch + k]


@helper
def _find_axes(arrays: int, operands: int, axes: Any) -> int:
    """The output's axes, innermost first, merged where every operand allows. There are at least two."""
    last, pitch = FIRST_OPERAND + operands - 1, 1 + operands
    count = 0
    for back in range(1, rank(arrays, last) + 1):
        length = shape(arrays, last)[rank(arrays, last) - back]
        if length == 1:
            continue
        axes[count * pitch] = length
        for k in range(operands):
            axis = rank(arrays, FIRST_OPERAND + k) - back
            present = axis >= 0 and shape(arrays, FIRST_OPERAND + k)[axis] != 1
            axes[count * pitch + 1 + k] = strides(arrays, FIRST_OPERAND + k)[axis] if present else 0
        i = count
        while i and abs(axes[i * pitch + operands]) < abs(axes[(i - 1) * pitch + operands]):
            _swap(axes, pitch, i, i - 1)
            i -= 1
        count += 1
    merged = min(count, 1)
    for i in range(1, count):
        inner = (merged - 1) * pitch
        joins = True
        for k in range(1, operands + 1):
            joins &= axes[i * pitch + k] == axes[inner + k] * axes[inner]
        if joins:
            axes[inner] *= axes[i * pitch]
        else:
            _swap(axes, pitch, i, merged)
            merged += 1
    for i in range(merged * pitch, 2 * pitch):
        axes[i] = i % pitch == 0
    return max(merged, 2)


@inlined
def _copy(to: int, to_step: int, source: int, source_step: int, count: int, size: int) -> None:
    for i in range(count):
        copy_bytes(to + i * to_step, source + i * source_step, size)  # one instruction, for a constant size


@helper
def move(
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
        elif to_column == size and column == 0 and columns > 32:  # a broadcast: copy once, then keep doubling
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
    """The rows and columns of a box. `room` is the most elements that it may hold.

    The axis chosen for the rows is moved to second place: the one along which a transposed operand is
    contiguous, so that whole cache lines are used, and otherwise a long one.
    """
    second, transposed, pitch = 1, False, 1 + operands
    for i in range(1, count):
        for k in range(1, operands + 1):
            if abs(axes[k]) >= 64 and 0 < abs(axes[i * pitch + k]) < 64 and not transposed:
                second, transposed = i, True
        if (
            not transposed
            and axes[0] * axes[second * pitch] < room
            and axes[i * pitch] > axes[second * pitch]
        ):
            second = i
    _swap(axes, pitch, 1, second)
    columns = min(axes[0], max(room // min(axes[pitch], 32), width) if transposed else room)
    if columns < axes[0]:
        columns -= columns % width
    rows = 1 if columns >= 256 and columns % width == 0 and not transposed else room // columns
    return min(rows - rows % width if rows > width else rows, axes[pitch]), columns


@inlined
def _is_plain(arrays: int, description: Any, axes: Any) -> bool:
    """Whether all operands are contiguous along the first axis, and no output is an input."""
    plain = True
    for k in range(description[OPERANDS]):
        plain &= axes[1 + k] == description[SIZES + k]
        for output in range(max(k + 1, description[INPUTS]), description[OPERANDS]):
            plain &= data(arrays, FIRST_OPERAND + k) != data(arrays, FIRST_OPERAND + output)
    return plain


@inlined
def _run_plain(arrays: int, description: Any, table: int, start: int, stop: int) -> None:
    """With no boxes and no buffers: the last vector goes over some elements again."""
    width = description[WIDTH]
    whole = (stop - start) // width * width
    for first, count in ((start, whole), (stop - width, stop - start - whole)):
        for k in range(description[OPERANDS]):
            words(table)[k] = data(arrays, FIRST_OPERAND + k) + first * description[SIZES + k]
        call(description[KERNEL], table, count, 0)


def walk(arrays: int, part: int, parts: int) -> int:
    """Run a kernel on this thread's share of the boxes.

    A folding kernel's first input is its output, and its other inputs have one more axis in front. It
    runs once for each step along that axis, in order.
    """
    description = words(data(arrays, 0))
    kernel, width, folds = description[KERNEL], description[WIDTH], description[FOLDS]
    inputs, operands, buffer_size = description[INPUTS], description[OPERANDS], description[BUFFER]
    pitch = 1 + operands
    buffers = scratch(STACK_BYTES)
    if description[HEAP]:
        start = data(arrays, FIRST_OPERAND + operands)
        buffers = start + -start % CACHE_LINE + part * description[HEAP]
    # For each operand: the address that the kernel gets, that of the box, and that of what its buffer holds.
    table = buffers + operands * buffer_size
    places, held = words(table + 8 * pitch), words(table + 16 * pitch)
    axes = words(table + 24 * pitch)
    count = _find_axes(arrays, operands, axes)
    widest, total, traffic = 1, 1, 0
    for k in range(operands):
        widest = max(widest, description[SIZES + k])
        traffic += description[SIZES + k] * (axes[1 + k] != 0)
    for i in range(count):
        total *= axes[i * pitch]
    share = (total + parts - 1) // parts
    streams = not folds and total * traffic >= _STREAM_FROM
    words(table)[operands] = data(arrays, 1)
    if (
        total == axes[0]
        and not (folds or streams)
        and share > width + 64
        and _is_plain(arrays, description, axes)
    ):
        start, stop = total * part // parts, total * (part + 1) // parts
        # Cuts at whole cache lines keep the vectors as aligned as the arrays are.
        _run_plain(arrays, description, table, start & -64, total if part == parts - 1 else stop & -64)
        return 0
    room = min(buffer_size // widest, share + width - 1) // width * width
    box_rows, box_columns = _box(axes, count, operands, room, width)
    across, down = (axes[0] + box_columns - 1) // box_columns, (axes[pitch] + box_rows - 1) // box_rows
    boxes = total // (axes[0] * axes[pitch]) * across * down
    depth = shape(arrays, FIRST_OPERAND + 1)[0] if folds else 1

    held_size = 0
    for box in range(boxes * part // parts, boxes * (part + 1) // parts):
        rest, column = box // across, box % across * box_columns
        rest, row = rest // down, rest % down * box_rows
        for k in range(operands):
            places[k] = data(arrays, FIRST_OPERAND + k) + column * axes[1 + k] + row * axes[pitch + 1 + k]
        for i in range(2, count):
            for k in range(operands):
                places[k] += rest % axes[i * pitch] * axes[i * pitch + 1 + k]
            rest //= axes[i * pitch]
        rows, columns = min(box_rows, axes[pitch] - row), min(box_columns, axes[0] - column)
        whole = rows * columns % width == 0
        if held_size != rows * room + columns:
            held_size = rows * room + columns
            for k in range(operands):
                held[k] = 0
        for step in range(depth):
            stream = streams
            for k in range(operands):
                size, row_step, column_step = description[SIZES + k], axes[pitch + 1 + k], axes[1 + k]
                at = places[k]
                if folds and 0 < k < inputs:
                    at += step * strides(arrays, FIRST_OPERAND + k)[0]
                if whole and column_step == size and (rows == 1 or row_step == columns * size):
                    words(table)[k] = at
                    stream &= k < inputs or at % 16 == 0
                    continue
                words(table)[k] = buffer = buffers + (0 if folds and k >= inputs else k) * buffer_size
                stream &= k < inputs
                if k < inputs and held[k] != at:  # a broadcast operand stays in its buffer
                    move(buffer, columns * size, size, at, row_step, column_step, rows, columns, size)
                    held[k] = at
            call(kernel, table, rows * columns, stream)
        for k in range(inputs, operands):
            if words(table)[k] != places[k]:
                size = description[SIZES + k]
                move(
                    places[k],
                    axes[pitch + 1 + k],
                    axes[1 + k],
                    words(table)[k],
                    columns * size,
                    size,
                    rows,
                    columns,
                    size,
                )
    if streams:
        fence()  # once, since waiting after each box would stall the loads of the next
    return 0
