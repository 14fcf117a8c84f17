"""XLA's gather, scatter and dynamic slices. Each reads or writes windows that start at given indices."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial, reduce
from typing import Any

import numpy as np

from .....core.call import Shape
from .....core.formats import INT64, Format
from ... import nodes
from ...nodes import Node, broadcast, cast, detach, reshape, where
from .. import indexing, shapes
from ..arithmetic import both, clamp, converted, equal
from ..recording import inputs_of, peek
from ..slots import Slot


def _known(index: Node) -> Node:
    """As a constant with no repeats, if it depends on no argument. `indexing` can then spot an `arange`."""
    if inputs_of(index) or not index.size:
        return cast(index, INT64)
    array = peek(index).astype(np.int64)
    for axis in range(array.ndim):
        first = array.take([0], axis)
        array = first if (array == first).all() else array
    return nodes.constant(array)


def _clamped(start: Node, last: int) -> tuple[Node, Node | None]:
    """A window's start, moved into the array; and where it was there already, unless it surely was."""
    start = _known(start)
    if start.op == "constant" and ((start.detail >= 0) & (start.detail <= last)).all():
        return start, None
    inside = clamp(start, 0, last)
    return inside, equal(inside, start)


def _column(indices: Node, k: int) -> Node:
    if (
        indices.op == "concat"
        and indices.detail == indices.ndim - 1
        and len(indices.args) == indices.shape[-1]
    ):
        return reshape(indices.args[k], indices.shape[:-1])
    return shapes.select(indices, -1, k)


@dataclass(frozen=True)
class _Windows:
    """As NumPy's advanced indexing, whose result has the axes (*batch, *axes)."""

    key: list[Node | None]
    axes: list[int]  # of the operand, along which a window lies
    main: int  # an axis that has an index in `key`, of the full shape
    inside: Node | None  # marks the windows that needed no clamping

    def places(self, window_dims: Sequence[int], ndim: int) -> list[int]:
        """Where XLA has each of the result's axes."""
        batch = [i for i in range(ndim) if i not in window_dims]
        return [*batch, *(window_dims[sorted(self.axes).index(axis)] for axis in self.axes)]


def _windows(
    shape: Shape, indices: Node, mapped: Sequence[int], batching: Mapping[int, int], sizes: Mapping[int, int]
) -> _Windows:
    """`sizes` has a window's length along each axis that it keeps. Along the others it takes one element."""
    batch = indices.shape[:-1]
    clamped = {
        axis: _clamped(_column(indices, k), shape[axis] - sizes.get(axis, 1)) for k, axis in enumerate(mapped)
    }
    main = max(mapped, key=lambda axis: clamped[axis][0].op != "constant", default=0)
    whole = [axis for axis, n in sizes.items() if n == shape[axis] and axis != main]
    cut = [axis for axis in sizes if axis not in whole]
    key: list[Node | None] = [None] * len(shape)
    for axis in (axis for axis in range(len(shape)) if axis not in whole):
        if axis in batching:
            start = shapes.places(shape[axis], len(batch) - 1 - batching[axis])
        else:
            start = clamped[axis][0] if axis in clamped else shapes.places(1, len(batch))
        start = reshape(start, (*start.shape[-len(batch) or start.ndim :], *[1] * len(cut)))
        if axis in cut:
            start = start + shapes.places(sizes[axis], len(cut) - 1 - cut.index(axis))
        key[axis] = broadcast(start, (*batch, *map(sizes.__getitem__, cut))) if axis == main else start
    marks = [reshape(mark, (*mark.shape, *[1] * len(sizes))) for _, mark in clamped.values() if mark]
    return _Windows(key, [*cut, *whole], main, reduce(both, marks) if marks else None)


def gather(
    fmt: Format,
    x: Node,
    indices: Node,
    *,
    dimension_numbers: Any,
    slice_sizes: Shape,
    mode: Any,
    fill_value: Any,
    **_: Any,
) -> Node:
    numbers = dimension_numbers
    batching = dict(zip(numbers.operand_batching_dims, numbers.start_indices_batching_dims, strict=True))
    gone = {*numbers.collapsed_slice_dims, *batching}
    sizes = {axis: n for axis, n in enumerate(slice_sizes) if axis not in gone}
    windows = _windows(x.shape, indices, numbers.start_index_map, batching, sizes)
    found = indexing.get(x, windows.key, apart=True)
    if windows.inside and mode.name != "CLIP":
        # Where a promise of bounds is broken, JAX reads the nearest element and gives it no gradient.
        outside = converted(float(fill_value), fmt) if mode.name == "FILL_OR_DROP" else detach(found)
        found = where(windows.inside, found, outside)
    return shapes.move(found, range(found.ndim), windows.places(numbers.offset_dims, found.ndim))


def scatter(
    add: bool,
    fmt: Format,
    x: Node,
    indices: Node,
    updates: Node,
    *,
    dimension_numbers: Any,
    mode: Any,
    **_: Any,
) -> Node:
    numbers = dimension_numbers
    batching = dict(zip(numbers.operand_batching_dims, numbers.scatter_indices_batching_dims, strict=True))
    kept = [axis for axis in range(x.ndim) if axis not in {*numbers.inserted_window_dims, *batching}]
    sizes = {axis: updates.shape[i] for axis, i in zip(kept, numbers.update_window_dims, strict=True)}
    windows = _windows(x.shape, indices, numbers.scatter_dims_to_operand_dims, batching, sizes)
    updates = nodes.permute(updates, windows.places(numbers.update_window_dims, updates.ndim))
    if windows.inside is None or mode.name == "CLIP":
        return indexing.put(x, windows.key, updates, add, apart=True)
    if add:
        return indexing.put(x, windows.key, where(windows.inside, updates, 0), add, apart=True)
    # A window out of bounds is dropped: it goes to one more row, which is then cut off.
    key, axis, index = list(windows.key), windows.main, windows.key[windows.main]
    assert index
    key[axis] = where(reshape(windows.inside, windows.inside.shape[: index.ndim]), index, x.shape[axis])
    return shapes.part(indexing.put(shapes.pad(x, axis, 0, 1), key, updates, apart=True), axis, 0, -1)


def _starts(x: Node, starts: Sequence[Node], sizes: Shape) -> list[Node | int]:
    clamped = (
        _clamped(start, n - size)[0] if size < n else 0
        for start, n, size in zip(starts, x.shape, sizes, strict=True)
    )
    return [int(peek(own)) if isinstance(own, Node) and not inputs_of(own) else own for own in clamped]


def dynamic_slice(fmt: Format, x: Node, *starts: Node, slice_sizes: Shape) -> Node:
    for axis, (start, size) in enumerate(zip(_starts(x, starts, slice_sizes), slice_sizes, strict=True)):
        if isinstance(start, Node):
            x = indexing.take(x, start + shapes.places(size), axis)
        else:
            x = shapes.part(x, axis, start, start + size)
    return x


def dynamic_update_slice(fmt: Format, x: Node, update: Node, *starts: Node) -> Node:
    whole = window = Slot(x)
    marks = []
    for axis, (start, size) in enumerate(zip(_starts(x, starts, update.shape), update.shape, strict=True)):
        if isinstance(start, Node) and size:  # the update is stretched over the whole axis, and masked
            offsets = shapes.places(x.shape[axis]) - start
            nearest = clamp(offsets, 0, size - 1)
            update = indexing.take(update, nearest, axis)
            marks.append(reshape(equal(nearest, offsets), (x.shape[axis], *[1] * (x.ndim - 1 - axis))))
        else:
            first = 0 if isinstance(start, Node) else start
            window = window.view(partial(shapes.part, axis=axis, start=first, stop=first + size))
    window.write(where(reduce(both, marks), update, window.node) if marks else update)
    return whole.node
