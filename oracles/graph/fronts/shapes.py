"""Operations that only move elements. An axis may count from the end."""

from collections.abc import Iterable, Sequence
from itertools import accumulate, pairwise
from math import prod
from operator import index
from typing import Any

import numpy as np

from ....core.call import Shape
from ....core.formats import Format
from .. import nodes
from ..nodes import Node, Term, broadcast, permute, sliced
from .arithmetic import converted
from .recording import Refused

Axes = int | Sequence[int] | None


def integers(given: Any) -> Shape:
    """From one integer or several."""
    return tuple(map(index, given)) if np.iterable(given) else (index(given),)


def axis_of(axis: int, ndim: int) -> int:
    if not -max(ndim, 1) <= axis < max(ndim, 1):
        raise IndexError(f"axis {axis} is out of range for an array of {ndim} axes")
    return index(axis) % max(ndim, 1)


def axes_of(axes: Axes, ndim: int) -> Shape:
    """None stands for all."""
    if axes is None or not ndim:
        return tuple(range(ndim))
    return tuple(axis_of(axis, ndim) for axis in integers(axes))


def reshape(x: Node, shape: Sequence[int]) -> Node:
    """One length may be -1."""
    rest = prod(n for n in shape if n != -1)
    found = [x.size // rest if n == -1 and rest else n for n in shape]
    if prod(found) != x.size or min(found, default=0) < 0:
        raise ValueError(f"an array of shape {x.shape} cannot be reshaped to {tuple(shape)}")
    return nodes.reshape(x, found)


def flat(x: Node) -> Node:
    return nodes.reshape(x, [x.size])


def resized(x: Node, axis: int, *lengths: int) -> Node:
    """With these axes in place of one."""
    return nodes.reshape(x, (*x.shape[:axis], *lengths, *x.shape[axis + 1 :]))


def unsqueeze(x: Node, axes: int | Sequence[int]) -> Node:
    ndim, lengths = x.ndim + len(integers(axes)), iter(x.shape)
    new = axes_of(axes, ndim)
    return nodes.reshape(x, [1 if i in new else next(lengths) for i in range(ndim)])


def squeeze(x: Node, axes: Axes = None) -> Node:
    gone = axes_of(axes, x.ndim)
    return nodes.reshape(x, [n for i, n in enumerate(x.shape) if n != 1 or i not in gone])


def expand(x: Node, shape: Sequence[int]) -> Node:
    """A length of -1 stays as it is."""
    old = (1,) * (len(shape) - x.ndim) + x.shape
    if len(shape) < x.ndim or any(n not in (-1, m) and m != 1 for n, m in zip(shape, old, strict=True)):
        raise ValueError(f"an array of shape {x.shape} cannot be broadcast to {tuple(shape)}")
    return broadcast(x, [m if n == -1 else n for n, m in zip(shape, old, strict=True)])


def transpose(x: Node, order: Sequence[int] | None = None) -> Node:
    own = range(x.ndim)[::-1] if order is None else axes_of(order, x.ndim)
    if sorted(own) != list(range(x.ndim)):
        raise ValueError(f"{order} is no order of {x.ndim} axes")
    return permute(x, own)


def swap(x: Node, a: int, b: int) -> Node:
    a, b = axis_of(a, x.ndim), axis_of(b, x.ndim)
    return permute(x, [{a: b, b: a}.get(i, i) for i in range(x.ndim)])


def move(x: Node, sources: Axes, places: Axes) -> Node:
    moved = dict(zip(axes_of(places, x.ndim), axes_of(sources, x.ndim), strict=True))
    rest = (i for i in range(x.ndim) if i not in moved.values())
    return permute(x, [moved[i] if i in moved else next(rest) for i in range(x.ndim)])


def part(
    x: Node, axis: int = 0, start: int | None = None, stop: int | None = None, step: int | None = 1
) -> Node:
    axis = axis_of(axis, x.ndim)
    return sliced(x, axis, range(x.shape[axis])[start:stop:step])


def select(x: Node, axis: int, place: int) -> Node:
    axis = axis_of(axis, x.ndim)
    if not -x.shape[axis] <= place < x.shape[axis]:
        raise IndexError(f"index {place} is out of range for axis {axis} of length {x.shape[axis]}")
    return resized(part(x, axis, place, place + 1 or None), axis)


def runs(lengths: Iterable[int]) -> list[tuple[int, int]]:
    """The start and the stop of each part of a split."""
    return list(pairwise(accumulate(lengths, initial=0)))


def flip(x: Node, axes: Axes = None) -> Node:
    for axis in axes_of(axes, x.ndim):
        x = part(x, axis, step=-1)
    return x


def diagonal(x: Node, offset: int = 0, first: int = 0, second: int = 1) -> Node:
    x = move(x, (first, second), (-2, -1))
    rows, cols = x.shape[-2:]
    count = max(min(rows + min(offset, 0), cols - max(offset, 0)), 0)
    start = offset if offset >= 0 else -offset * cols
    x = nodes.reshape(x, (*x.shape[:-2], rows * cols))
    return sliced(x, x.ndim - 1, range(start, start + count * (cols + 1), cols + 1))


def from_diagonal(x: Node, offset: int = 0, first: int = -2, second: int = -1) -> Node:
    n = x.shape[-1] + abs(offset)
    start = offset if offset >= 0 else -offset * n
    x = nodes.spread(x, x.ndim - 1, range(start, n * n, n + 1)[: x.shape[-1]], n * n)
    return move(resized(x, x.ndim - 1, n, n), (-2, -1), (first, second))


def join(parts: Sequence[Node], axis: int, fmt: Format) -> Node:
    axis = axis_of(axis, parts[0].ndim)
    if len({(x.ndim, x.shape[:axis], x.shape[axis + 1 :]) for x in parts}) > 1:
        raise ValueError(f"shapes {[x.shape for x in parts]} cannot be joined along axis {axis}")
    parts = [nodes.cast(x, fmt) for x in parts if x.shape[axis]] or [nodes.cast(parts[0], fmt)]
    return nodes.concat(parts, axis) if parts[1:] else parts[0]


def stack(parts: Sequence[Node], axis: int, fmt: Format) -> Node:
    return join([unsqueeze(x, axis) for x in parts], axis, fmt)


def roll(x: Node, shifts: int | Sequence[int], axes: Axes = None) -> Node:
    if axes is None:
        return nodes.reshape(roll(flat(x), shifts, 0), x.shape)
    for shift, axis in np.broadcast(integers(shifts), axes_of(axes, x.ndim)):
        cut = -int(shift) % max(x.shape[axis], 1)
        x = join([part(x, axis, cut), part(x, axis, 0, cut)], axis, x.fmt)
    return x


def tile(x: Node, counts: Sequence[int]) -> Node:
    ndim = max(x.ndim, len(counts))
    pairs = list(zip(*((1,) * (ndim - len(own)) + tuple(own) for own in (counts, x.shape)), strict=True))
    x = nodes.reshape(x, [m for _, n in pairs for m in (1, n)])
    return nodes.reshape(broadcast(x, [m for pair in pairs for m in pair]), [k * n for k, n in pairs])


def repeat(x: Node, count: int, axis: int) -> Node:
    """Each element so many times in a row."""
    axis = axis_of(axis, x.ndim)
    before, n, after = x.shape[:axis], x.shape[axis], x.shape[axis + 1 :]
    x = broadcast(resized(x, axis, n, 1), (*before, n, count, *after)) if count != 1 else x
    return nodes.reshape(x, (*before, n * count, *after))


def pad(
    x: Node, axis: int, before: int, after: int, mode: str = "constant", fill: Sequence[Term] = (0, 0)
) -> Node:
    """The modes have NumPy's names. A negative width cuts."""
    x = part(x, axis, max(-before, 0), x.shape[axis] + min(after, 0))
    n, widths = x.shape[axis], (max(before, 0), max(after, 0))
    if mode == "constant":
        shapes = [(*x.shape[:axis], width, *x.shape[axis + 1 :]) for width in widths]
        ends = [broadcast(converted(own, x.fmt), shape) for own, shape in zip(fill, shapes, strict=True)]
    elif mode == "edge":
        ends = [repeat(part(x, axis, at, at + 1), k, axis) for at, k in zip((0, n - 1), widths, strict=True)]
    elif mode in ("reflect", "symmetric", "wrap") and max(widths) <= n - (skip := int(mode == "reflect")):
        source = x if mode == "wrap" else flip(x, axis)
        ends = [
            part(source, axis, n - skip - widths[0], n - skip),
            part(source, axis, skip, skip + widths[1]),
        ]
    else:
        raise Refused(f"padding by {max(widths)} in mode {mode!r} is not supported")
    return join([ends[0], x, ends[1]], axis, x.fmt)


def places(n: int, trailing: int = 0) -> Node:
    """0 to n - 1, before so many axes of length one."""
    return nodes.constant(np.arange(n).reshape(n, *[1] * trailing))


def lower(rows: int, cols: int, offset: int = 0) -> Node:
    """Marks the lower triangle, in memory for a row and a column."""
    return places(cols) <= nodes.constant(np.arange(offset, rows + offset)[:, None])


def tril(x: Node, offset: int = 0) -> Node:
    return nodes.where(lower(x.shape[max(-2, -x.ndim)], x.shape[-1], offset), x, 0)


def triu(x: Node, offset: int = 0) -> Node:
    return nodes.where(lower(x.shape[max(-2, -x.ndim)], x.shape[-1], offset - 1), 0, x)
