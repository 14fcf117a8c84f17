"""Places in arrays: rows along any axes, and the elements that indices name."""

from collections.abc import Collection, Sequence
from math import prod

import numpy as np

from ...core.call import Array, Shape


def as_rows(x: Array, axes: Collection[int]) -> Array:
    """`x` with `axes` joined into one, which comes last."""
    kept = [i for i in range(x.ndim) if i not in axes]
    shape = (*(x.shape[i] for i in kept), prod(x.shape[i] for i in axes))
    return x.transpose([*kept, *axes]).reshape(shape)


def from_rows(rows: Array, shape: Shape, axes: Sequence[int]) -> Array:
    """The inverse of `as_rows`, as a view where it can be."""
    order = [*(i for i in range(len(shape)) if i not in axes), *axes]
    return rows.reshape([shape[i] for i in order]).transpose(np.argsort(order).tolist())


def flat_places(shape: Shape, indices: Array, dim: int) -> Array:
    """For each index, the place in C order of the element that it names along `dim`."""
    grid: list[Array] = list(np.indices(indices.shape, sparse=True))
    grid[dim] = indices
    return np.asarray(sum(x * prod(shape[axis + 1 :]) for axis, x in enumerate(grid)))
