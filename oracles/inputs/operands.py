"""New values for the float arrays of a user's example. They keep what a kernel may rely on."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.lib.stride_tricks import as_strided

from ...core.call import Array, Shape
from ...core.formats import of
from ..graph.boxes import Box, cut
from . import blocks
from .draw import Draw

_ROWS = 8
_MASKED = -1e4  # at or below this an entry is a mask's, as -1e9 or the dtype's least number are
# From a draw and standard normal values in rows: other values, which are then scaled like the example's.
Pattern = Callable[[Draw, Array], Array]


def normal(draw: Draw, shape: Shape) -> Array:
    """Near enough: a sum of three uniform numbers. It is the same on every machine, unlike a logarithm."""
    a, b, c = draw.bits((3, *shape), np.uint16)
    return np.asarray((a.astype(np.float32) + b + c - np.float32(98302.5)) * np.float32(1 / 32767.3))


def in_rows(make: Callable[[Box], Array], shape: Shape) -> Array:
    """A large array is made in blocks of whole rows, with enough of them for patterns that take turns."""
    return blocks.by_box(make, shape, [-1], _ROWS * shape[-1])


def laid_out_like(example: Array, make: Callable[[Box], Array]) -> Array:
    """With the example's dtype and strides. `make` gives the values in a box. None overflows on the way."""
    fmt = of(example.dtype)

    def converted(box: Box) -> Array:
        values = make(box)
        if fmt.emax < 127:
            values = np.where(np.isinf(values), values, values.clip(-fmt.largest, fmt.largest))
        return np.asarray(values.astype(example.dtype, order="C"))

    values = in_rows(converted, example.shape)
    if example.flags.c_contiguous or min(example.strides) <= 0:
        return values
    span = sum(stride * (n - 1) for stride, n in zip(example.strides, example.shape, strict=True))
    found = as_strided(np.zeros(span // example.itemsize + 1, fmt.raw), example.shape, example.strides)
    found[...] = values.view(fmt.raw)
    return found.view(example.dtype)


@dataclass(frozen=True)
class Operand:
    """One float array of the example."""

    array: Array

    @cached_property
    def _sample(self) -> Array:
        """Some of its rows."""
        rows = self.array.reshape(-1, self.array.shape[-1])
        return rows[:: max(len(rows) // max(2**14 // rows.shape[1], 2), 1)].astype(float)

    @cached_property
    def _numbers(self) -> Array:
        return np.asarray(self._sample[(self._sample > _MASKED) & (self._sample < np.inf)])

    @cached_property
    def structured(self) -> bool:
        """Whether it is a scalar, a mask, positions, probabilities or a table. Those keep their values."""
        if self.array.size < 2 or 0 in self.array.strides or not self._numbers.size:
            return True
        rows, numbers = self._sample, self._numbers
        if numbers.min() == numbers.max():
            return numbers.size < rows.size
        whole = (numbers == np.rint(numbers)).all() and abs(numbers).max() < 2**24
        half = rows.shape[1] // 2
        # A rotary table holds each angle twice, and a kernel may read only one of them.
        twice = (
            half > 1
            and (rows[:, :1] != rows).any()
            and (
                np.array_equal(rows[:, :half], rows[:, half:]) or np.array_equal(rows[:, ::2], rows[:, 1::2])
            )
        )
        shares = len(rows) > 1 and half and numbers.min() >= 0 and np.allclose(rows.sum(-1), 1, atol=0.02)
        return bool((whole and numbers.min() >= 0) or twice or shares)

    @cached_property
    def centre(self) -> float:
        return float(self._numbers.mean())

    @cached_property
    def spread(self) -> float:
        return float(self._numbers.std()) or abs(self.centre) / 4 or 1.0

    @cached_property
    def size(self) -> float:
        return float(np.hypot(self.centre, self._numbers.std())) or 1.0

    def typical(self, noise: Array) -> Array:
        """Like the example's values, and on the same side of zero. Weights that are all one now differ."""
        low, high = self._numbers.min(), self._numbers.max()
        values = noise * np.asarray(self.spread, self._work) + np.asarray(self.centre, self._work)
        if self.has_both_signs:
            return np.asarray(values)
        values = np.copysign(values, 1 if low >= 0 else -1)
        return np.asarray(np.minimum(values, high) if self.is_share else values)

    @cached_property
    def has_both_signs(self) -> bool:
        return bool(self._numbers.min() < 0 < self._numbers.max())

    @cached_property
    def is_share(self) -> bool:
        """Whether it lies between 0 and 1, as a probability or a decay must."""
        return bool(0 <= self._numbers.min() < self._numbers.max() <= 1)

    @property
    def _work(self) -> type:
        return float if self.array.itemsize == 8 else np.float32

    def redrawn(self, values: Callable[[Array], Array], noise: Callable[[Box], Array]) -> Array:
        """With `values` of the noise, and the example's masks."""

        def masked_as_before(box: Box) -> Array:
            new = values(noise(box))
            if self._numbers.size < self._sample.size or self._sample.size < self.array.size:
                old: Array = cut(self.array, box).astype(self._work, copy=False)
                if not (kept := old > _MASKED).all():
                    return np.where(kept, new, old)
            return new

        return laid_out_like(self.array, masked_as_before)


def _places(noise: Array) -> Array:
    return np.linspace(-1, 1, noise.shape[-1], dtype=np.float32)


def _one_in(draw: Draw, count: int, shape: Shape) -> Array:
    return np.asarray(draw.bits(shape, np.uint16) < 2**16 // count)


def outliers(draw: Draw, noise: Array) -> Array:
    return np.asarray(
        np.where(_one_in(draw, min(max(noise.shape[-1], 4), 256), noise.shape), noise * 40, noise)
    )


def heavy_ends(draw: Draw, noise: Array) -> Array:
    """A row's last element is by far its largest, or its first is. A sum that drops it is far off."""
    rows = noise.reshape(-1, noise.shape[-1]).copy()
    rows[::2, -1], rows[1::4, 0] = 16 + rows[::2, -1], 16 + rows[1::4, 0]
    return rows.reshape(noise.shape)


def ramps(draw: Draw, noise: Array) -> Array:
    """Rows that rise and fall by turns, so that a running maximum changes in every block, or never."""
    signs = (1 - 2 * (np.arange(noise[..., 0].size, dtype=np.float32) % 2)).reshape(*noise.shape[:-1], 1)
    return np.asarray(noise + 12 * signs * _places(noise))


def constant_rows(draw: Draw, noise: Array) -> Array:
    """Every other row."""
    rows = noise.reshape(-1, noise.shape[-1]).copy()
    rows[::2] = rows[::2, :1]
    return rows.reshape(noise.shape)


def sparse(draw: Draw, noise: Array) -> Array:
    """A few terms in a row hide none of their errors in a long sum. Some rows are all zero."""
    return np.asarray(np.where(_one_in(draw, max(noise.shape[-1] // 3, 2), noise.shape), noise, 0))


def uneven_rows(draw: Draw, noise: Array) -> Array:
    """A statistic taken from the wrong row is far off."""
    return np.asarray(
        noise * np.ldexp(np.float32(1), draw.integers(-8, 3, (*noise.shape[:-1], 1)).astype(np.int32))
    )


def masks(draw: Draw, shape: Shape) -> Array:
    """By turns a row's entries are masked at its start, at its end and at random. One is always left."""
    length, rows = shape[-1], np.arange(np.prod(shape[:-1], dtype=int)).reshape(*shape[:-1], 1)
    places, cut = np.arange(length), draw.integers(length // 2, max(length - 1, length // 2), rows.shape)
    hidden = np.where(
        rows % 3 == 0, places < cut, np.where(rows % 3 == 1, places > cut, _one_in(draw, 2, shape))
    )
    return np.asarray(hidden & (places != cut))


def cancelling(draw: Draw, noise: Array) -> Array:
    """Down each column: a large term, a small one and the first negated. A narrow sum loses the small."""
    rows = noise.reshape(-1, noise.shape[-1]).copy()
    count = len(rows[2::4])
    rows[: 4 * count : 4] *= 256
    rows[2::4] = -rows[: 4 * count : 4]
    return rows.reshape(noise.shape)
