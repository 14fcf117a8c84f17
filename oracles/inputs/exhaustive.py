"""Every combination of inputs, in blocks that cost next to nothing to make."""

from collections.abc import Iterator
from dataclasses import replace
from functools import lru_cache
from typing import Any

import numpy as np

from ...core.call import Call
from ...core.compile.kernel import Kernel, Slot
from ...core.formats import Format
from ...core.targets.machine import Machine, Tensor, restride
from .draw import Draw, from_double, from_ordinal, ordinal_range
from .elementwise import ElementwiseInputs

CALL = 2**22  # elements
_CALLS_PER_BLOCK = 8
_ROW = 4096
Interval = tuple[float, float] | None


def _count(fmt: Format, interval: Interval) -> int:
    first, last = ordinal_range(interval, fmt) if interval else (1, 2**fmt.width)
    return last - first + 1


@lru_cache(maxsize=4)
def _counter(on: Machine, fmt: Format) -> tuple[Kernel, Tensor]:
    """A kernel that adds a row's start to each column's number, and those numbers."""
    word = Slot(f"u{fmt.bits}")
    kernel = Kernel("counting", [word, word], lambda row, column: [[row[0] + column[0]]])
    return kernel, on.put(np.arange(_ROW).astype(fmt.raw))


def _values(on: Machine, start: int, stop: int, fmt: Format, interval: Interval) -> Any:
    if interval:
        return from_ordinal(np.arange(start, stop) + ordinal_range(interval, fmt)[0], fmt)
    if stop - start < CALL:
        return np.arange(start, stop).astype(fmt.raw).view(fmt.dtype)
    (kernel, columns), out = _counter(on, fmt), on.empty((CALL // _ROW, _ROW), fmt.dtype)
    on.map(kernel, [on.put(np.arange(start, stop, _ROW).astype(fmt.raw)[:, None]), columns], [out])
    return restride(out, (CALL,), (out.itemsize,))


def obstacle(oracle: object, op: str, fmt: Format, interval: Interval, most: int) -> str | None:
    """Why the inputs cannot all be tried, or None."""
    if not isinstance(oracle, ElementwiseInputs) or fmt.kind != "real":
        return f"{op} in {fmt} has no list of all inputs; use --search"
    if (total := _count(fmt, interval) ** oracle.arity) > most:
        power, limit = ((n - 1).bit_length() for n in (total, most))
        return f"{op} in {fmt} has 2^{power} inputs, and the limit is 2^{limit}; use --range or --search"
    return None


def _grid(oracle: ElementwiseInputs, fmt: Format, interval: Interval) -> tuple[int, int, int]:
    """The last input runs along a row. This gives the rows, those in a call, and the calls in a row."""
    count = _count(fmt, interval)
    return count ** (oracle.arity - 1), max(CALL // count, 1), -(-count // CALL)


def _call_count(oracle: ElementwiseInputs, fmt: Format, interval: Interval) -> int:
    rows, height, across = _grid(oracle, fmt, interval)
    return -(-rows // height) * across


def block_count(oracle: ElementwiseInputs, fmt: Format, interval: Interval) -> int:
    return -(-_call_count(oracle, fmt, interval) // _CALLS_PER_BLOCK)


def calls(oracle: ElementwiseInputs, draw: Draw, on: Machine) -> Iterator[Call]:
    """One block. All the patterns of a 32-bit input are made on the machine given; the rest, on the host."""
    first = draw.number * _CALLS_PER_BLOCK
    for number in range(first, min(first + _CALLS_PER_BLOCK, _call_count(oracle, draw.fmt, draw.range))):
        yield from _stretch(oracle, draw, on, number)


def _stretch(oracle: ElementwiseInputs, draw: Draw, on: Machine, number: int) -> Iterator[Call]:
    """Inputs as broadcast views. A derivative is taken along ones, or along typical directions."""
    fmt, count = draw.fmt, _count(draw.fmt, draw.range)
    rows, height, across = _grid(oracle, fmt, draw.range)
    band, column = divmod(number, across)
    columns = [_values(on, column * CALL, min((column + 1) * CALL, count), fmt, draw.range)]
    shape: tuple[int, ...] = columns[0].shape
    if oracle.arity > 1:
        row = np.arange(band * height, min((band + 1) * height, rows))
        every, shape = _values(on, 0, count, fmt, draw.range), (len(row), *shape)
        columns[:0] = [every[row // count**k % count, None] for k in reversed(range(oracle.arity - 1))]
    inputs = tuple(x if x.shape == shape else np.broadcast_to(x, shape) for x in columns)
    call = Call(draw.op, fmt, draw.mode, inputs, oracle.scalar_params(draw.params))
    if draw.mode == "forward":
        yield call
        return
    direction_format = draw.out_format if draw.mode == "vjp" else fmt
    ones = from_double([1], direction_format)
    short, along = rows * count <= 2**16, shape[-1]
    choices = [[ones]] if oracle.arity == 1 else []
    choices += [[draw.typical(along, direction_format) for _ in inputs]] if short or oracle.arity > 1 else []
    choices += [[draw.wide(along, direction_format) for _ in inputs]] if short else []
    for choice in choices:
        directions = tuple(np.broadcast_to(x, shape) for x in choice)
        yield (
            replace(call, tangents=directions) if draw.mode == "jvp" else replace(call, grads=directions[:1])
        )
