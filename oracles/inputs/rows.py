"""The inputs of ops that work along rows: sum and softmax."""

from abc import abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations
from math import prod
from typing import ClassVar, TypeAlias

import numpy as np

from ...core.call import Array, Call, Params, Shape
from ...core.errors import InputError
from ...core.shapes import resolve_axes
from ..numbers.axes import from_rows
from . import blocks, families
from .draw import Draw
from .families import Family
from .generator import Generator
from .sizes import ALIGNED, LONG

# A family, the length of its rows, and the share of the samples that it gets.
Plan: TypeAlias = Sequence[tuple[Family, int, float]]
Axes: TypeAlias = Sequence[int] | None


def repeats(draw: Draw, share: float, size: int) -> range:
    """How many calls of a fixed size make up this share of the samples. There are never very many."""
    return range(min(max(int(draw.samples * share / max(size, 1)), 1), 64))


def _dense(x: Array) -> Array:
    return x.copy() if blocks.is_whole(x.shape) else np.require(x, requirements=["C", "W"])


@dataclass(frozen=True)
class RowGenerator(Generator):
    plans: ClassVar[Mapping[str, Plan]]  # by input class
    # For rows of every length. Each call has the first, and the others take turns.
    patterns: ClassVar[Sequence[Family]]
    most_axes: ClassVar[int]  # that one call can work along

    @abstractmethod
    def axes_of(self, params: Params) -> Axes: ...

    @abstractmethod
    def params_for(self, axes: Sequence[int]) -> Params: ...

    @abstractmethod
    def operands(self, family: Family, shape: Shape) -> tuple[Array, Array | None]:
        """From one family, the rows of the input; and those of its tangent or gradient, if any."""

    def call(self, family: Family, shape: Shape, params: Params | None = None) -> Call:
        draw, params = self.draw, params or self.draw.params
        axes = resolve_axes(draw.op, self.axes_of(params), shape)
        count = prod(n for i, n in enumerate(shape) if i not in axes)
        x, direction = self.operands(family, (count, prod(shape[i] for i in axes)))
        x = _dense(from_rows(x, shape, axes))
        if direction is None:
            return draw.call([x], params=params)
        direction = _dense(from_rows(direction, shape, axes))
        grads = [families.as_gradient(draw, direction)] if draw.mode == "vjp" else None
        return draw.call([x], [direction], grads, params)

    def shape_for(self, count: int, length: int) -> Shape:
        """A shape that holds about `count` rows of about `length` elements along the op's axes."""
        if (axes := self.axes_of(self.draw.params)) is None:
            return (length,) if length % 19 else (length // 19, 19)
        rank = max(max([-1, *axes]) + 1 - min([0, *axes]), len(axes) + 1)
        along, shape = resolve_axes(self.draw.op, axes, (1,) * rank), [0] * rank
        for group, size in ((along, length), ([i for i in range(rank) if i not in along], count)):
            for i in group:  # the last of each takes what is left
                shape[i] = size if i == group[-1] else 2 if size > 3 else 1
                size //= shape[i] or 1
        return tuple(shape)

    def sampled(self) -> Iterator[Call]:
        draw = self.draw
        for family, length, share in self.plans[draw.inputs]:
            shape = self.shape_for(max(int(draw.samples * share) // length, 1), length)
            # A sum of everything gives one result a call.
            for _ in repeats(draw, share, 4096) if self.axes_of(draw.params) is None else range(1):
                yield self.call(family, shape)

    def shaped(self) -> Iterator[Call]:
        draw, shape = self.draw, self.draw.shapes[0]
        if any(other != shape for other in draw.shapes):
            raise InputError(f"the inputs of {draw.op} take one shape")
        shares = dict.fromkeys(self.patterns if draw.inputs == "typical" else (), 0.0)
        for family, _, share in self.plans[draw.inputs]:
            shares[family] = shares.get(family, 0) + share
        for family, share in shares.items():
            yield from (self.call(family, shape) for _ in repeats(draw, share, prod(shape)))

    def ranked(self, shape: Shape) -> Iterator[Call]:
        draw, rank = self.draw, len(shape)
        own = self.axes_of(draw.params) or ()
        if len({axis % rank for axis in own if -rank <= axis < rank}) == len(own):
            yield self.call(families.plain, shape)
        for count in range(1, min(self.most_axes, 2 if rank < 5 else 1) + 1) if draw.every_axis else ():
            for axes in combinations(range(rank), count):
                # Odd ranks count their axes from the end.
                yield self.call(families.plain, shape, self.params_for([i - rank * (rank % 2) for i in axes]))

    def on_matrices(self) -> Call:
        return self.call(families.plain, self.shape_for(5, 38))

    def _patterned(self, count: int, length: int) -> Call:
        first, *others = self.patterns

        def family(draw: Draw, shape: Shape) -> Array:
            x = families.in_turn(*others)(draw, shape)
            x[:1] = first(draw, x[:1].shape)
            return x

        return self.call(family, self.shape_for(count, length))

    def of_length(self, length: int) -> Iterator[Call]:
        yield self._patterned(len(self.patterns) if length < 300 else 3, length)

    def of_width(self, width: int) -> Iterator[Call]:
        # Where there are many short rows, several share a warp.
        yield self._patterned(259 if width <= 32 else 3, width)

    def long(self, length: int) -> Iterator[Call]:
        yield self._patterned(2, length)
        if length == LONG[-1] and self.axes_of(self.draw.params) is not None:
            yield self.call(self.patterns[0], self.shape_for(length, 1))  # a row for each block of a grid

    def special(self) -> Iterator[Call]:
        draw = self.draw
        if draw.inputs != "typical":
            return
        if self.axes_of(draw.params) is None:  # its calls have one row, and so far only the first pattern
            yield from (self.call(family, (n,)) for family in self.patterns[1:] for n in (257, 4097))
            return
        yield self._patterned(len(self.patterns), 4099)
        yield self._patterned(131, 67)  # more than one tile of rows
        yield self._patterned(*ALIGNED)
        yield self.call(families.plain, self.shape_for(0, 3))
        if draw.every_axis:
            yield self.call(families.in_turn(*self.patterns), (2, 131, 5), self.params_for([1]))
