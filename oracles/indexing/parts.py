"""A long scatter or gather, in parts: a few lines along `dim` at a time, or some cells of one line."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import pairwise

import numpy as np

from ...core.call import Array, Call
from ..graph.boxes import Box, along, cut, tiles, whole
from ..graph.parts import PART, Part, places_of
from .places import bad_index


def parts(call: Call) -> Iterator[Part]:
    tensor, indices = call.inputs[:2]
    dim = call.params["dim"] % tensor.ndim
    line = tensor.shape[dim] + indices.shape[dim]
    for box in tiles(along(whole(tensor.shape), [dim], [range(line)]), PART, [dim]):
        # The indices may be narrower than the tensor, so that some lines have no updates.
        own, theirs = (
            tuple(range(min(r.start, n), min(r.stop, n)) for r, n in zip(box, x.shape, strict=True))
            for x in (tensor, indices)
        )
        lines = replace(call, inputs=(cut(tensor, own), cut(indices, theirs)))
        if line <= PART or not own[dim] or bad_index(lines, ()):  # conventions differ on where it goes
            yield _part(call, own, theirs, None)
        else:
            for cells, updates in _by_cells(lines.inputs[1].reshape(-1), tensor.shape[dim]):
                yield _part(call, along(own, [dim], [cells]), theirs, updates)


def _by_cells(indices: Array, slots: int) -> Iterator[tuple[range, Array]]:
    """Runs of a line's cells, each with the places of its updates in their order."""
    ends = np.bincount(indices.astype(np.intp, copy=False), minlength=slots)
    np.cumsum(np.add(ends, 1, out=ends), out=ends)  # of each cell's members
    cuts = np.unique([0, *np.searchsorted(ends, np.arange(PART, ends[-1], PART)), slots])
    firsts = np.append(0, ends[cuts[1:] - 1] - cuts[1:])
    del ends
    runs = np.arange(len(cuts) - 1, dtype=np.min_scalar_type(len(cuts)))
    order = np.argsort(np.repeat(runs, np.diff(cuts))[indices], kind="stable")
    for cells, updates in zip(pairwise(cuts.tolist()), pairwise(firsts), strict=True):
        yield range(*cells), order[slice(*updates)]


def _part(call: Call, own: Box, theirs: Box, updates: Array | None) -> Part:
    """On these boxes of the tensor and of the indices. With `updates`, only at those places along `dim`."""
    (tensor, indices, *value), dim = call.inputs, call.params["dim"] % call.inputs[0].ndim

    def each(x: Array | None, like_tensor: bool) -> Array:
        if x is None:
            return x  # type: ignore[return-value]
        x = cut(x, own if like_tensor else theirs)
        return x if like_tensor or updates is None else np.moveaxis(np.moveaxis(x, dim, 0)[updates], 0, dim)

    of_cells = places_of(own, tensor.shape)
    if updates is None:
        at, of_updates = each(indices, False), places_of(theirs, indices.shape)
    else:
        at = each(indices, False).astype(np.int64) - own[dim].start
        grid = list(np.ix_(*along(theirs, [dim], [range(1)])))
        grid[dim] = updates.reshape([-1 if axis == dim else 1 for axis in range(indices.ndim)])
        of_updates = np.asarray(np.ravel_multi_index(grid, indices.shape)) if at.size else at
    small = replace(
        call,
        inputs=(each(tensor, True), at, *(each(x, False) for x in value)),
        tangents=tuple(each(t, k == 0) for k, t in enumerate(call.tangents)),
        grads=tuple(each(g, bool(value)) for g in call.grads),
    )
    if call.mode == "vjp":
        return Part(small, {0: of_cells, 2: of_updates} if value else {0: of_cells})
    return Part(small, {0: of_cells if value else of_updates})
