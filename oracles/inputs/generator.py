"""The one generator. It decides which calls an input class has; a kind of op says how to make each.

The kinds are `elementwise`, `rows` for reductions, `matrices` and `indices`.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from ...core.call import Array, Call, Shape
from .draw import Draw
from .sizes import AROUND_TILES, CUBES, LONG, RANKS, WIDTHS


@dataclass(frozen=True)
class Generator(ABC):
    draw: Draw

    def calls(self) -> Iterator[Call]:
        """The first is a plain one, whose size follows the number of samples."""
        draw = self.draw
        if draw.shapes:  # a kernel for one shape is given no other
            yield from self.shaped()
            return
        yield from self.sampled()
        if draw.number == 0 and draw.inputs == "typical":
            for shape in (*RANKS, *CUBES):
                yield from self.ranked(shape)
            yield from _in_each_layout(self.on_matrices())
            yield from _permuted(next(self.ranked(RANKS[3]), None), (1, 0, 2))  # the sequence comes first
            yield from _permuted(next(self.ranked(RANKS[4]), None), (0, 2, 3, 1))  # the channels come last
            for length in (0, 1, *AROUND_TILES):
                yield from self.of_length(length)
            for width in WIDTHS:
                yield from self.of_width(width)
            for length in LONG:
                yield from self.long(length)
        if draw.number == 0:
            yield from self.special()

    @abstractmethod
    def sampled(self) -> Iterator[Call]:
        """The class's random values, about `draw.samples` of them."""

    @abstractmethod
    def shaped(self) -> Iterator[Call]:
        """The same, and the probes, in the user's shapes."""

    @abstractmethod
    def ranked(self, shape: Shape) -> Iterator[Call]:
        """Calls of about this shape, along each axis if the draw allows. None where the op does not fit."""

    @abstractmethod
    def on_matrices(self) -> Call:
        """A call whose arrays have at least two axes, so that they can be transposed."""

    @abstractmethod
    def of_length(self, length: int) -> Iterator[Call]:
        """Calls in which each axis that a kernel would tile has this length in turn."""

    @abstractmethod
    def of_width(self, width: int) -> Iterator[Call]:
        """Calls as a model makes them, on a batch of rows this wide."""

    @abstractmethod
    def long(self, length: int) -> Iterator[Call]:
        """The same for a length at which the other axes must be short."""

    @abstractmethod
    def special(self) -> Iterator[Call]:
        """What else the class holds for this kind of op, whatever the number of samples."""


def _strided(x: Array) -> Array:
    spread = np.zeros((*x.shape[:-1], 3 * x.shape[-1] + 1), x.dtype)[..., 1::3]
    spread[...] = x
    return spread


def _padded(x: Array) -> Array:
    """A slice of a wider array: each row is dense, and does not start where the last one ends."""
    wider = np.zeros((*x.shape[:-1], x.shape[-1] + 3), x.dtype)[..., 1:-2]
    wider[...] = x
    return wider


def _reversed(x: Array) -> Array:
    return np.ascontiguousarray(x[..., ::-1])[..., ::-1]


def _expanded(x: Array) -> Array:
    """Its first column stands for all the others, by a stride of zero."""
    column = x[..., :1].copy()
    return np.ndarray(x.shape, x.dtype, column, strides=(*column.strides[:-1], 0))


def _only(odd: Array, layout: Callable[[Array], Array], x: Array) -> Array:
    return layout(x) if x is odd and x.ndim else x


def _stored_as(order: Sequence[int], x: Array) -> Array:
    return x.transpose(order).copy().transpose(np.argsort(order)) if x.ndim == len(order) else x


def _permuted(call: Call | None, order: Sequence[int]) -> Iterator[Call]:
    """With the axes in this order in memory."""
    if call:
        yield call.map(partial(_stored_as, order))


def _in_each_layout(call: Call) -> Iterator[Call]:
    """All arrays strided, padded, reversed and transposed; and then each alone transposed, and expanded."""
    for layout in (_strided, _padded, _reversed, np.asfortranarray):
        yield call.map(lambda x, layout=layout: layout(x) if x.ndim else x)  # type: ignore[misc]
    for odd in call.arrays:
        if len(call.arrays) > 1:
            yield call.map(partial(_only, odd, np.asfortranarray))
        yield call.map(partial(_only, odd, _expanded))
