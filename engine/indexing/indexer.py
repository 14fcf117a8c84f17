"""The indices of a scatter or gather, and the operations through them that each machine provides.

Every array is seen as three axes: those before `dim` merged into one, `dim`, and those after it.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from functools import cache, lru_cache
from math import prod
from typing import TYPE_CHECKING, ClassVar, Self

import numpy as np

from ...core import formats
from ...core.call import Shape
from ...core.compile.kernel import Kernel, Slot, slot
from ...core.errors import InputError
from ...core.formats import C128, F64, Format
from ...core.targets.machine import Machine, Tensor, extent, merge_axes, restride
from ..copies import convert, converter

if TYPE_CHECKING:
    from .reductions import Reduction

INT32, INT64 = np.dtype(np.int32), np.dtype(np.int64)
LARGE = 2**16  # from this many indices on, it is worth compiling code for their type and layout


@lru_cache(256)
def three_strides(shape: Shape, strides: Shape, dim: int) -> Shape | None:
    """The strides of the three axes, or None if the axes on one side of `dim` cannot be merged."""
    before, after = (merge_axes(shape[s], [strides[s]])[1][0] for s in (slice(dim), slice(dim + 1, None)))
    return None if len(before) > 1 or len(after) > 1 else (sum(before), strides[dim], sum(after))


def three_lengths(shape: Shape, dim: int) -> Shape:
    return prod(shape[:dim]), shape[dim], prod(shape[dim + 1 :])


def widest(fmt: Format) -> Format:
    return C128 if fmt.kind == "complex" else F64


def copy(on: Machine, source: Tensor, to: Tensor) -> None:
    on.map(converter(formats.of(source.dtype), formats.of(to.dtype)), (source,), (to,))


@cache
def _to_int64(dtype: np.dtype[np.generic]) -> Kernel:
    return Kernel(f"read {dtype} indices", [slot(formats.of(dtype))], lambda x: [[x[0].to("i64")]])


@cache
def _advance() -> Kernel:
    slots, line = [Slot("i64")] * 2, Slot("i64", 2)
    return Kernel("advance offsets", slots, lambda at, k, by: [[at[0] + k[0] * by[0] + by[1]]], line)


class Indexer(ABC):
    """The indices of one call. There is at least one.

    An index chooses one of `slots` positions along `dim`, and so names a *cell* of the tensor.
    A *table* has the shape `cells`: that of the indices, with the tensor's extent along `dim`. An *operand*
    has the shape of the indices. Both must have passed through `table` or `operand`, or be contiguous.
    No method writes to its outputs if an index is bad, unless they are `fresh`: new arrays that the caller
    will then drop.
    """

    # The indices are `sparse` if there are this many cells in all, and this many for each index.
    sparse_cells: ClassVar[int]
    sparse_ratio: ClassVar[int]

    def __init__(self, on: Machine, indices: Tensor, dim: int, slots: int) -> None:
        shape = indices.shape
        self.on, self.given, self.dim, self.slots = on, indices, dim, slots
        self.shape, self.cells = shape, (*shape[:dim], slots, *shape[dim + 1 :])
        self.checked = False
        self.indices = self.operand(
            indices if indices.dtype == INT32 and indices.size >= LARGE else self.long(indices)
        )
        if not slots:
            raise self.out_of_range(0)

    @property
    def sparse(self) -> bool:
        """Whether a pass over the cells would cost far more than the indices do."""
        return (
            self.slots >= self.sparse_ratio * self.shape[self.dim] and prod(self.cells) >= self.sparse_cells
        )

    def long(self, indices: Tensor) -> Tensor:
        if indices.dtype == INT64:
            return indices
        self.on.map(_to_int64(indices.dtype), (indices,), (out := self.on.empty(self.shape, INT64),))
        return out

    def trusted(self, indices: Tensor, slots: int) -> Self:
        """Other indices of this shape, which are known to be in range."""
        other = type(self)(self.on, indices, self.dim, slots)
        other.checked = True
        return other

    def has_three_axes(self, x: Tensor) -> bool:
        return x.ndim < 3 or three_strides(x.shape, x.strides, self.dim) is not None

    def operand(self, x: Tensor) -> Tensor:
        return x if self.has_three_axes(x) else convert(self.on, x, formats.of(x.dtype))

    def corner(self, x: Tensor) -> Tensor:
        """The part of a tensor that the indices can reach."""
        return x if x.shape == self.cells else restride(x, self.cells, x.strides)

    def table(self, x: Tensor) -> Tensor:
        return self.operand(self.corner(x))

    def reaching(self, x: Tensor) -> tuple[Self, Tensor]:
        """Indices, and a table that is a view of `x`, which name the same elements in any layout."""
        corner, on = self.corner(x), self.on
        if self.has_three_axes(corner):
            return self, corner
        self.check()
        offsets, (low, high) = on.zeros(self.shape, INT64), extent(corner)
        for axis, stride in enumerate(corner.strides):
            along = self.long(self.indices) if axis == self.dim else self.positions(axis)
            start = 0 if axis else -low  # offsets count from the lowest address
            on.map(_advance(), [offsets, along], [offsets], np.array([stride, start], np.int64))
        bytewise = self.trusted(offsets, high - low)
        return bytewise, restride(x, bytewise.cells, self._along(self.dim, 1), low)

    def _along(self, axis: int, stride: int) -> Shape:
        return tuple(stride * (k == axis) for k in range(len(self.shape)))

    def positions(self, axis: int) -> Tensor:
        """Each index's own coordinate, as an int64 operand."""
        return restride(self.count(self.shape[axis]), self.shape, self._along(axis, 8))

    def flipped(self, x: Tensor) -> Tensor:
        """An operand, backwards along `dim`."""
        strides = tuple(-s if axis == self.dim else s for axis, s in enumerate(x.strides))
        return restride(x, x.shape, strides, x.strides[self.dim] * (x.shape[self.dim] - 1))

    def out_of_range(self, flat: int) -> InputError:
        """The error for the index at this position in C order."""
        place = [int(i) for i in np.unravel_index(flat, self.shape)]
        offset = sum(i * stride for i, stride in zip(place, self.given.strides, strict=True))
        index = self.on.get(restride(self.given, (1,), (self.given.itemsize,), offset))[0]
        room = f"the tensor has extent {self.slots} along dim {self.dim}"
        return InputError(f"index {index} at indices{place} is out of range: {room}")

    @abstractmethod
    def count(self, length: int) -> Tensor:
        """0, 1, 2 and so on."""

    @abstractmethod
    def check(self) -> None:
        """Raise at a bad index."""

    @abstractmethod
    def firsts(self) -> Tensor:
        """For each index, the first position in its line that holds the same. No table is made."""

    @abstractmethod
    def put(self, stored: Slot, operand: Tensor, table: Tensor) -> None:
        """Write each element to its cell. The indices are checked, and equal ones have equal elements."""

    @abstractmethod
    def look_up(
        self, kernel: Kernel, tables: Sequence[Tensor], operands: Sequence[Tensor], out: Tensor, fresh: bool
    ) -> None:
        """`out = kernel(*elements of the tables that the indices name, *operands)`."""

    @abstractmethod
    def reduce(
        self,
        reduction: Reduction,
        operands: Sequence[Tensor],
        tables: Sequence[Tensor],
        outs: Sequence[Tensor],
        fresh: bool,
    ) -> None:
        """`outs = finish(the total of the operands sent to each cell, *tables)`."""

    @abstractmethod
    def running(self, reduction: Reduction, operand: Tensor) -> Tensor:
        """For each position, the total of the earlier ones that are sent to the same cell."""

    @abstractmethod
    def scatter(
        self, fmt: Format, update: str, value: Tensor, table: Tensor, out: Tensor, fresh: bool
    ) -> None:
        """The forward op, by whichever reductions suit this machine."""

    def reduce_wide(
        self, reduction: Reduction, operands: Sequence[Tensor], tables: Sequence[Tensor], out: Tensor
    ) -> None:
        """`reduce` in float64 or complex128. One compiled loop then serves all formats."""
        fmt = widest(formats.of(out.dtype))
        result = self.on.empty(out.shape, fmt.dtype)
        self.reduce(reduction, self.widened(fmt, operands), self.widened(fmt, tables), [result], True)
        copy(self.on, result, out)

    def widened(self, fmt: Format, arrays: Sequence[Tensor]) -> list[Tensor]:
        return [x if x.dtype == fmt.dtype else convert(self.on, x, fmt) for x in arrays]
