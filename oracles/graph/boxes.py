"""Boxes of elements: cutting an array into tiles, and which elements of its arguments a box depends on.

The values in a box are an array that broadcasts to the box's shape, so a broadcast costs no memory.
"""

from collections.abc import Iterator, Mapping, Sequence
from itertools import accumulate, product
from math import prod
from typing import TypeAlias

import numpy as np
from numpy.lib.stride_tricks import as_strided

from ...core.call import Array, Shape
from .nodes import Node, Sliding, ordered

Box: TypeAlias = tuple[range, ...]  # each has a step of one


def whole(shape: Shape) -> Box:
    return tuple(map(range, shape))


def single(index: Sequence[int]) -> Box:
    return tuple(range(i, i + 1) for i in index)


def element(shape: Shape, flat: int) -> Box:
    """The one element at this place in C order."""
    return single([int(i) for i in np.unravel_index(flat, shape)])


def shape_of(box: Box) -> Shape:
    return tuple(map(len, box))


def size_of(box: Box) -> int:
    return prod(map(len, box))


def key_of(box: Box, within: Box | None = None) -> tuple[slice, ...]:
    """For indexing an array, or the values in a larger box."""
    starts = [0] * len(box) if within is None else [r.start for r in within]
    return tuple(slice(r.start - start, r.stop - start) for r, start in zip(box, starts, strict=True))


def cut(array: Array, box: Box) -> Array:
    return array[key_of(box)] if box else array


def filled(values: Array, box: Box) -> Array:
    return values if values.shape == (shape := shape_of(box)) else np.broadcast_to(values, shape)


def along(box: Box, axes: Sequence[int], places: Sequence[range]) -> Box:
    """With other ranges on these axes."""
    new = dict(zip(axes, places, strict=True))
    return tuple(new.get(i, r) for i, r in enumerate(box))


def pieces(places: range, most: int) -> list[range]:
    """Of about equal length."""
    step = -(-len(places) // max(-(-len(places) // most), 1)) or 1
    return [places[start : start + step] for start in range(0, len(places), step)]


def tiles(box: Box, most: int, uncut: Sequence[int] = ()) -> Iterator[Box]:
    """In C order, of at most so many elements unless the axes that stay `uncut` have more."""
    room, cuts = max(most // max(prod(len(box[i]) for i in uncut), 1), 1), []
    for axis in reversed(range(len(box))):
        cuts.append([box[axis]] if axis in uncut else pieces(box[axis], room))
        room = room if axis in uncut else max(room // max(len(box[axis]), 1), 1)
    return product(*reversed(cuts))


def _groups(a: Shape, b: Shape) -> Iterator[tuple[slice, slice]]:
    """The shortest runs of axes of two shapes that hold the same elements."""
    i = j = 0
    while i < len(a) or j < len(b):
        first, left, right = (i, j), 1, 1
        while left != right or left == 1:
            if i < len(a) and (left <= right or j == len(b)):
                left, i = left * a[i], i + 1
            elif j < len(b):
                right, j = right * b[j], j + 1
            else:
                break
        yield slice(first[0], i), slice(first[1], j)


def _flat(index: Sequence[int], shape: Shape) -> int:
    place = 0
    for i, n in zip(index, shape, strict=True):
        place = place * n + i
    return place


def reshaped(box: Box, old: Shape, new: Shape) -> Box:
    """A box in the new shape that holds these elements, and has no gap within any group of axes."""
    found: list[range] = []
    for own, others in _groups(old, new):
        first, last = (_flat([r[end] for r in box[own]], old[own]) for end in (0, -1))
        step, apart = prod(new[others]), False
        for n in new[others]:
            step //= n
            low, high = first // step % n, last // step % n
            found.append(range(n) if apart else range(low, high + 1))
            apart |= low != high
    return tuple(found)


def split_for_reshape(node: Node, box: Box, most: int) -> list[Box]:
    """Parts of the box, if that spares many elements: a run across two rows would take both whole."""
    old = node.args[0].shape
    if size_of(reshaped(box, node.shape, old)) > max(most, 1.5 * size_of(box)):
        for own, theirs in _groups(node.shape, old):
            axis = max(range(own.start, own.stop), key=node.shape.__getitem__)
            if prod(node.shape[own]) != node.shape[axis]:
                continue
            places, part = box[axis], old[theirs]
            if size_of(reshaped((places,), (prod(part),), part)) <= 1.2 * len(places):
                continue
            row = next(
                n for k in range(len(part)) if places[0] // (n := prod(part[k + 1 :])) != places[-1] // n
            )
            ends = [places.start, -(-places.start // row) * row, places.stop // row * row, places.stop]
            return [along(box, [axis], [run]) for run in map(range, ends, ends[1:]) if run]
    return [box]


def hull(places: range) -> range:
    return range(min(places[0], places[-1]), max(places[0], places[-1]) + 1) if places else range(0)


def landing(places: range, within: range) -> range:
    """Which of the `places` lie within these, by their own numbers."""
    low, high = (
        end - places.start for end in (within.start, within.stop - 1)[:: 1 if places.step > 0 else -1]
    )
    return range(max(-(-low // places.step), 0), min(high // places.step + 1, len(places)))


def parts_of(node: Node) -> list[range]:
    """Where each argument of a `concat` lies."""
    ends = list(accumulate((x.shape[node.detail] for x in node.args), initial=0))
    return list(map(range, ends, ends[1:]))


def reduced_axes(node: Node) -> tuple[int, ...]:
    """The axes of its first argument that a step works along."""
    axes = node.ndim - 1 if node.op == "matmul" else node.detail
    axes = node.detail[0] if node.op in ("max", "argsort") else axes
    return axes if isinstance(axes, tuple) else (axes,)


def within(box: Box, shape: Shape) -> Box:
    """The box in an array that broadcasts to the one that it is in."""
    return tuple(range(1) if n == 1 else r for r, n in zip(box, shape, strict=True))


def _covered(sliding: Sliding, box: Box) -> Box:
    """From some taps of some windows to the places that they read."""
    taps, own = box[sliding.taps], box[sliding.axis]
    first, last = (own[end] * sliding.stride + taps[end] * sliding.dilation for end in (0, -1))
    return along(box, [sliding.axis], [range(first, last + 1)])


def _covering(sliding: Sliding, box: Box, shape: Shape) -> Box:
    """From some places to the windows whose taps read them. All the windows have this shape."""
    taps, own, step = box[sliding.taps], box[sliding.axis], sliding.stride
    starts = range(own.start - taps[-1] * sliding.dilation, own.stop - taps[0] * sliding.dilation)
    return along(box, [sliding.axis], [landing(range(0, shape[sliding.axis] * step, step), starts)])


def sources(node: Node, box: Box) -> list[Box | None]:
    """The box of each argument on which this one depends; None where it needs nothing."""
    if node.elementwise or node.op == "detach":
        return [box] * len(node.args)
    x = node.args[0]
    match node.op:
        case "rule":
            return [box, *[None] * len(node.args[1:])]
        case "broadcast":
            return [within(box, x.shape)]
        case "reshape":
            return [reshaped(box, node.shape, x.shape)]
        case "permute":
            return [tuple(box[node.detail.index(i)] for i in range(x.ndim))]
        case "slice":
            axis, places = node.detail
            return [along(box, [axis], [hull(places[box[axis].start : box[axis].stop])])]
        case "spread" | "concat":
            axis, parts = (node.detail, parts_of(node)) if node.op == "concat" else _spread_parts(node)
            own = [landing(places, box[axis]) for places in parts]
            return [along(box, [axis], [r]) if r else None for r in own]
        case "window":
            return [within(_covered(node.detail, box), x.shape)]
        case "stagger":
            covering = _covering(node.detail, box, x.shape)
            return [covering if size_of(covering) else None]
        case "matmul":
            inner = range(x.shape[-1])
            left, right = (*box[:-1], inner), (*box[:-2], inner, box[-1])
            return [within(left, x.shape), within(right, node.args[1].shape)]
        case "cumsum":
            return [along(box, [node.detail], [range(box[node.detail].stop)])]
    axes = reduced_axes(node)
    rows = along(box, axes, [range(x.shape[i]) for i in axes])
    return [rows, *(within(box if node.op == "gather" else rows, index.shape) for index in node.args[1:])]


def needed(wanted: Mapping[Node, Box]) -> dict[Node, Box]:
    """For each node on which these boxes depend, one box that holds all that they need of it."""
    found = dict(wanted)
    for node in reversed(ordered(wanted)):
        if node.args and node in found:
            for x, box in zip(node.args, sources(node, found[node]), strict=True):
                if box is not None:
                    both = zip(box, found.get(x, box), strict=True)
                    found[x] = tuple(range(min(r.start, s.start), max(r.stop, s.stop)) for r, s in both)
    return found


def _spread_parts(node: Node) -> tuple[int, list[range]]:
    return node.detail[0], [node.detail[1]]


def _reached_from(node: Node, k: int, box: Box) -> Box:
    x, every = node.args[k], whole(node.shape)
    if node.elementwise or node.op in ("detach", "rule"):
        return box
    match node.op:
        case "reshape":
            return reshaped(box, x.shape, node.shape)
        case "permute":
            return tuple(box[i] for i in node.detail)
        case "slice":
            return along(box, node.detail[:1], [landing(node.detail[1], box[node.detail[0]])])
        case "window":
            taps = node.detail.taps
            return _covering(node.detail, along(box, [taps], [every[taps]]), node.shape)
        case "stagger":
            return _covered(node.detail, box)
        case "spread" | "concat":
            axis, parts = (node.detail, parts_of(node)) if node.op == "concat" else _spread_parts(node)
            return along(box, [axis], [hull(parts[k][box[axis].start : box[axis].stop])])
    free = (
        [node.ndim - 1 - k] if node.op == "matmul" else [] if node.op == "broadcast" else reduced_axes(node)
    )
    return tuple(every[i] if i in free or x.shape[i] == 1 else r for i, r in enumerate(box))


def reached(node: Node, changed: Sequence[Box | None]) -> Box | None:
    """The reverse of `sources`: a box that holds all that depends on these boxes of the arguments."""
    found = [_reached_from(node, k, box) for k, box in enumerate(changed) if box is not None]
    if not (found := [box for box in found if size_of(box)]):
        return None
    return tuple(
        range(min(r.start for r in own), max(r.stop for r in own)) for own in zip(*found, strict=True)
    )


def overlap(a: Box, b: Box) -> bool:
    return all(r.start < s.stop and s.start < r.stop for r, s in zip(a, b, strict=True))


def _moved_by_reshape(node: Node, box: Box, source: Box, values: Array) -> Array:
    if (shape := shape_of(box)) and values.size == 1:
        return values.reshape((1,) * len(shape))
    values, old = filled(values, source), node.args[0].shape
    if values.size == prod(shape):
        return values.reshape(shape)
    # The source holds more than the box. Within each group of axes, the box is a strided part of it.
    groups = list(_groups(node.shape, old))
    values = values.reshape([size_of(source[theirs]) for _, theirs in groups])
    starts, strides = [], []
    for (own, theirs), stride in zip(groups, values.strides, strict=True):
        here, there = ([r.start for r in part] for part in (box[own], source[theirs]))
        starts.append(slice(_flat(here, node.shape[own]) - _flat(there, old[theirs]), None))
        strides += [stride * prod(node.shape[own][i + 1 :]) for i in range(len(here))]
    return _strided(values[*starts], shape, strides)


def _strided(values: Array, shape: Shape, strides: Sequence[int]) -> Array:
    if values.dtype.isbuiltin == 2:  # `as_strided` cannot name a dtype of ml_dtypes
        return as_strided(values.view(f"u{values.itemsize}"), shape, strides).view(values.dtype)
    return as_strided(values, shape, strides)


def _windows(sliding: Sliding, box: Box, values: Array) -> Array:
    """A view of the values at the places that the box has `_covered`."""
    strides = list(values.strides)
    strides[sliding.taps] *= values.shape[sliding.taps] > 1
    strides[sliding.taps] += strides[sliding.axis] * sliding.dilation
    strides[sliding.axis] *= sliding.stride
    return _strided(values, shape_of(box), strides)


def _staggered(sliding: Sliding, box: Box, source: Box, values: Array) -> Array:
    covered = _covered(sliding, source)
    both = tuple(range(min(r.start, s.start), max(r.stop, s.stop)) for r, s in zip(box, covered, strict=True))
    found = np.zeros(shape_of(both), values.dtype)
    _windows(sliding, source, found[key_of(covered, both)])[...] = values
    return found[key_of(box, both)]


def moved(node: Node, box: Box, boxes: Sequence[Box | None], arrays: Sequence[Array | None]) -> Array:
    """The values of a view in a box, from those of its `sources`."""
    if node.op in ("spread", "concat"):
        axis, parts = (node.detail, parts_of(node)) if node.op == "concat" else _spread_parts(node)
        found = np.zeros(shape_of(box), next((x.dtype for x in arrays if x is not None), float))
        for places, source, values in zip(parts, boxes, arrays, strict=True):
            if source is not None:
                landed = places[source[axis].start : source[axis].stop]
                np.moveaxis(found, axis, 0)[landed[0] - box[axis].start :: landed.step][: len(landed)] = (
                    np.moveaxis(np.asarray(values), axis, 0)
                )
        return found
    source, values = boxes[0], arrays[0]
    if node.op == "stagger" and source is None:
        return np.zeros(shape_of(box))
    assert source is not None and values is not None
    match node.op:
        case "reshape":
            return _moved_by_reshape(node, box, source, values)
        case "window":
            return _windows(node.detail, box, filled(values, source))
        case "stagger":
            return _staggered(node.detail, box, source, values)
        case "permute":
            return values.transpose(node.detail)
        case "slice":
            axis, places = node.detail
            return values[*[slice(None)] * axis, :: places.step]
    return values


def scattered(values: Array, index: Array, axis: int, places: range) -> Array:
    """The sums of the values that an index sends to each of these places along an axis."""
    found = np.zeros((*values.shape[:axis], len(places) + 1, *values.shape[axis + 1 :]), values.dtype)
    index = index - places.start
    if index.size == values.shape[axis]:  # whole rows, as of an embedding, of which few land here
        landing = np.flatnonzero((index >= 0) & (index < len(places)))
        values, index = values.take(landing, axis), index.take(landing, axis)
    key: list[Array] = list(np.indices(values.shape, sparse=True))
    key[axis] = np.where((index >= 0) & (index < len(places)), index, len(places))  # the last takes the rest
    np.add.at(found, tuple(key), values)
    return found[*[slice(None)] * axis, :-1]
