"""Large arrays, drawn a block at a time. Drawing takes tens of bytes for each element on the way."""

from collections.abc import Callable, Sequence
from math import prod

import numpy as np

from ...core.call import Array, Shape
from ..graph.boxes import Box, key_of, shape_of, tiles, whole

WHOLE = 2**22  # the most elements in an array that is drawn in one piece
BLOCK = 2**18


def is_whole(shape: Shape) -> bool:
    return prod(shape) <= WHOLE


def blocks_of(shape: Shape, uncut: Sequence[int] = (), most: int = 0) -> list[Box]:
    """The last comes first. So an array's head, which names it in a report, changes with its blocks."""
    if is_whole(shape):
        return [whole(shape)]
    return list(tiles(whole(shape), max(most, BLOCK), [axis % len(shape) for axis in uncut]))[::-1]


def by_box(make: Callable[[Box], Array], shape: Shape, uncut: Sequence[int] = (), most: int = 0) -> Array:
    first, *rest = blocks_of(shape, uncut, most)
    values = make(first)
    if not rest:
        return values
    found = np.empty(shape, values.dtype)
    found[key_of(first)] = values
    for box in rest:
        found[key_of(box)] = make(box)
    return found


def by_shape(make: Callable[[Shape], Array], shape: Shape, uncut: Sequence[int] = ()) -> Array:
    return by_box(lambda box: make(shape_of(box)), shape, uncut)


def mapped(change: Callable[[Array], Array], x: Array) -> Array:
    """For a change that takes each element alone."""
    return change(x) if is_whole(x.shape) else by_box(lambda box: change(x[key_of(box)]), x.shape)
