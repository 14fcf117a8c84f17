"""Which element of the tensor each index names."""

from collections.abc import Callable, Collection
from dataclasses import dataclass, replace
from functools import cached_property
from math import prod
from typing import Any

import numpy as np

from ...core.call import Array, Call, Outputs, Shape
from ...core.formats import of
from ..numbers.tiers import Tier, as_double
from ..oracle import Expected


@dataclass(frozen=True)
class Observed(Call):
    """A vjp with the gradients that an implementation gave, which show how it split one among ties."""

    seen: Outputs = ()

    @property
    def arrays(self) -> tuple[Array, ...]:
        return *super().arrays, *(x for x in self.seen if x is not None)


def plain(x: Array) -> Array:
    """Floats as float64 or complex128; anything else as it is."""
    return x if x.dtype.kind in "iubO" else as_double(x)


def load(tier: Tier, x: Array) -> Array:
    """Integers and bools are their own exact values."""
    return x if x.dtype.kind in "iub" else tier.load(x)


class Places:
    """The *members* of a cell are the tensor's element, then the updates that go there, in their order."""

    def __init__(self, call: Call, allow: Collection[str], ignored: Array | None = None) -> None:
        tensor, indices = call.inputs[:2]
        self.shape, self.size, self.dim = tensor.shape, tensor.size, call.params["dim"] % tensor.ndim
        self.index_shape, slots = indices.shape, tensor.shape[self.dim]
        along = np.minimum(indices, slots) if indices.dtype == np.uint64 else indices
        along = along.astype(np.int64, copy=False)
        if "wrap-indices" in allow:
            along = np.where(along < 0, along + slots, along)
        good = (along >= 0) & (along < slots)
        self.refused = None if "drop-indices" in allow or good.all() else ~good.all(self.dim, keepdims=True)
        grid: list[Array] = list(np.indices(indices.shape, sparse=True))
        grid[self.dim] = along
        flat = sum(x * prod(tensor.shape[axis + 1 :]) for axis, x in enumerate(grid))
        good = (good if ignored is None else good & ~ignored).ravel()
        self.kept: Array | slice = slice(None) if good.all() else np.flatnonzero(good)
        self.targets: Array = np.ravel(flat)[self.kept]

    @cached_property
    def cells(self) -> Array:
        """Each member's cell: first the tensor's elements, then the updates."""
        return np.concatenate([np.arange(self.size), self.targets])

    @cached_property
    def counts(self) -> Array:
        return np.bincount(self.targets, minlength=self.size) + 1

    def members(self, of_tensor: Array, of_updates: Array) -> Array:
        return np.concatenate([plain(of_tensor).ravel(), plain(of_updates).ravel()[self.kept]])

    def count(self, among: Array) -> Array:
        """How many of each cell's members are among these."""
        return np.bincount(self.cells[among], minlength=self.size)

    def top(self, keys: Array) -> Array:
        """The largest of each cell's members' keys."""
        best = keys[: self.size].copy()
        np.maximum.at(best, self.targets, keys[self.size :])
        return best

    def last(self, among: Array | bool = True) -> Array:
        """Each cell's last member that is among these, or -1."""
        return self.top(np.where(among, np.arange(len(self.cells)), -1))

    def by_index(self, of_updates: Array, fill: float | Array = 0) -> Array:
        """In the shape of the indices, with `fill` for those that were dropped."""
        if isinstance(self.kept, slice):
            return of_updates.reshape(self.index_shape)
        full = np.empty(prod(self.index_shape), of_updates.dtype)
        full[...], full[self.kept] = fill, of_updates
        return full.reshape(self.index_shape)

    def of_tensor(self, tier: Tier, found: Expected) -> Expected:
        """From flat arrays, of the cells or of the members, to the tensor's shape."""
        found = _changed(found, lambda x, _: x[: self.size].reshape(self.shape))
        if self.refused is None:
            return found
        lines = np.zeros(self.shape, bool)
        lines[tuple(slice(None if k == self.dim else n) for k, n in enumerate(self.index_shape))] = (
            self.refused
        )
        return _refuse(tier, found, lines)

    def of_indices(self, tier: Tier, found: Expected, dtype: np.dtype[Any]) -> Expected:
        """From flat arrays that end with the updates. One that was dropped gets a zero of this dtype."""
        fills = {}
        if not isinstance(self.kept, slice):
            fills = {"value": load(tier, np.zeros(1, dtype)), "scale": tier.load(np.zeros(1))}
        found = _changed(
            found, lambda x, name: self.by_index(x[len(x) - len(self.targets) :], fills.get(name, 0))
        )
        return found if self.refused is None else _refuse(tier, found, self.refused)


def _changed(found: Expected, change: Callable[[Array, str], Array]) -> Expected:
    arrays: dict[str, Any] = {
        name: change(x, name) for name, x in vars(found).items() if isinstance(x, np.ndarray)
    }
    nearest, scale_for = found.nearest, found.scale_for
    return Expected(
        **arrays,
        nearest=nearest and (lambda got: change(nearest(got.ravel()), "value")),
        scale_for=scale_for and (lambda got: change(scale_for(got.ravel()), "scale")),
    )


def _refuse(tier: Tier, found: Expected, lines: Array) -> Expected:
    """A bad index should have raised an error, so no result in its line is right."""

    def contrary(got: Array) -> Array:
        other = (
            tier.load(np.where(got != got, 0, np.nan).astype(plain(got).dtype))
            if of(got.dtype).floating
            else ~got
        )
        return np.where(lines, other, found.value if found.nearest is None else found.nearest(got))

    return replace(found, nearest=contrary)


def focused(call: Call, on_tensor: bool, index: int) -> tuple[Call, int]:
    """The call on the one cell that holds an element of the tensor, or that an index names.

    A line with a bad index is kept whole, since conventions differ on where that update goes.
    """
    tensor, indices = call.inputs[:2]
    dim = call.params["dim"] % tensor.ndim
    place = np.unravel_index(index, (tensor if on_tensor else indices).shape)
    line = tuple(slice(None) if axis == dim else i for axis, i in enumerate(place))
    reached = all(i < n for axis, (i, n) in enumerate(zip(place, indices.shape, strict=True)) if axis != dim)
    along, at = indices[line] if reached else np.empty(0, indices.dtype), int(place[dim])
    slots: slice = slice(None)
    positions = np.arange(len(along))
    if not len(along) or 0 <= along.min() <= along.max() < tensor.shape[dim]:
        slot = at if on_tensor else int(along[at])
        alone = not on_tensor and (
            len(call.inputs) == 2 or (call.params["update"], call.mode) == ("add", "vjp")
        )
        slots, positions = slice(slot, slot + 1), np.array([at]) if alone else np.flatnonzero(along == slot)
        along, at = (
            np.zeros(len(positions), along.dtype),
            0 if on_tensor else int(np.searchsorted(positions, at)),
        )

    def cut(x: Array | None, like_tensor: bool) -> Array:
        if x is None:
            return x  # type: ignore[return-value]
        return (
            x[line][slots].copy() if like_tensor else x[line][positions] if reached else np.empty(0, x.dtype)
        )

    def each(arrays: Outputs) -> tuple[Array, ...]:
        return tuple(cut(x, k == 0) for k, x in enumerate(arrays))

    inputs = each(call.inputs)
    small = replace(
        call,
        inputs=(inputs[0], along.copy(), *inputs[2:]),
        params={**call.params, "dim": 0},
        tangents=each(call.tangents),
        grads=tuple(cut(g, len(inputs) == 3) for g in call.grads),
    )
    return replace(small, seen=each(small.seen)) if isinstance(small, Observed) else small, at


def along_shape(shape: Shape, dim: int, length: int) -> Shape:
    return tuple(length if axis == dim % len(shape) else n for axis, n in enumerate(shape))
