"""The input classes of scatter and gather."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from math import prod
from typing import Any

import numpy as np

from ...core.call import Array, Call, Shape
from ...core.errors import InputError
from ..graph.boxes import Box, cut, shape_of
from ..numbers.axes import flat_places
from . import blocks, families
from .draw import cross, edge_values, from_double, join
from .generator import Generator
from .sizes import ALIGNED, LONG

_MAX_RANK = 30
_LONG_SUM = 10_007
_FACTORS = 12  # in a cell, on average, that are not 1 or -1: longer products would leave every format


def along_shape(shape: Shape, dim: int, length: int) -> Shape:
    return tuple(length if axis == dim % len(shape) else n for axis, n in enumerate(shape))


@dataclass(frozen=True)
class IndexGenerator(Generator):
    @property
    def arity(self) -> int:
        return len(self.draw.signature.inputs)

    @property
    def dim(self) -> int:
        if not -_MAX_RANK <= (dim := int(self.draw.params["dim"])) < _MAX_RANK:
            raise InputError(f"dim must be from {-_MAX_RANK} to {_MAX_RANK - 1}, not {dim}")
        return dim

    @property
    def update(self) -> str:
        """What the call's indices combine. A gather's gradient adds."""
        if self.arity == 2:
            return "add" if self.draw.mode == "vjp" else "none"
        return str(self.draw.params["update"])

    @property
    def sums(self) -> bool:
        return self.update == "add" and self.draw.fmt.floating and (self.arity, self.draw.mode) != (3, "vjp")

    def sampled(self) -> Iterator[Call]:
        draw = self.draw
        if draw.inputs == "edges":
            yield self._crossed()
            return
        lines = {"typical": (), "wide": (5,), "hard": (2, 3)}[draw.inputs]
        length = max(draw.samples // prod(self._shape(1, lines)) // (4 if draw.inputs == "hard" else 1), 1)
        # The exact product of many numbers of any size takes long to work out.
        spread = self.update == "mul" and draw.inputs != "typical"
        yield self._random(length, length // 4 + 1, lines, "uniform" if spread else "skewed")

    def ranked(self, shape: Shape) -> Iterator[Call]:
        draw, rank = self.draw, len(shape)
        # Odd ranks count their axes from the end.
        dims = [i - rank * (rank % 2) for i in range(rank)] if draw.every_axis else [self.dim]
        for dim in (dim for dim in dims if -rank <= dim < rank):
            other = IndexGenerator(draw.along({"dim": dim}))
            yield other._filled(
                shape, other._indices(along_shape(shape, dim, shape[dim] + 1), shape[dim], "skewed")
            )

    def on_matrices(self) -> Call:
        return self._random(19, 11, (37,), "skewed", np.int32)

    def of_length(self, length: int) -> Iterator[Call]:
        yield self._random(length, length // 3 + 1, (), "uniform")

    def of_width(self, width: int) -> Iterator[Call]:
        """As in an embedding: whole rows go by one index. The tensor's rows may be longer."""
        if width < 100:
            indices = self._indices(self._shape(9, (1,)), 5, "uniform")
            yield self._filled(
                self._shape(5, (width + 4,)), np.broadcast_to(indices, self._shape(9, (width,))).copy()
            )

    def long(self, length: int) -> Iterator[Call]:
        """So many slots, with updates among the last. At the greatest length, so many updates too."""
        shape = self._shape(length if length == LONG[-1] else 300)
        far = length - 1 - self._indices(shape, min(length, 8 * prod(shape)), "uniform")
        yield self._filled(self._shape(length), far)

    def special(self) -> Iterator[Call]:
        if self.draw.inputs == "hard":
            yield from self._out_of_range()
        if self.draw.inputs != "typical":
            return
        yield self._random(67, 256, (), "duplicate", np.uint8)
        yield self._random(131, 67, (), "skewed", np.int16)
        yield self._random(ALIGNED[0], 8, (ALIGNED[0],), "uniform")
        # The indices are narrower than the tensor on the other axes too.
        indices = self._indices(self._shape(7, (3, 2)), 128, "unique")
        yield self._filled(self._shape(128, (4, 5)), indices.astype(np.int8))
        if self.sums:
            yield self._probes()
            sparse = self._laid(families.sparse(self.draw, (4099,)))
            zeros = self._laid(np.zeros(1, sparse.dtype))
            yield self._call(zeros, np.zeros(sparse.shape, np.int64), sparse, (zeros, sparse))

    def _out_of_range(self) -> Iterator[Call]:
        """The indices that the conventions define; then, one at a time, some that must be refused."""
        draw, slots = self.draw, 5

        def holding(*odd: int) -> Call:
            call = self._random(len(odd) + 3, slots, (), "skewed")
            np.moveaxis(call.inputs[1], self.dim, -1)[..., 1 : 1 + len(odd)] = odd
            return call

        if "wrap-indices" in draw.allow:
            yield holding(-1, -2, -slots, -1)
        if {"drop-indices", "clip-indices"} & draw.allow:
            yield holding(slots, slots + 1, 2**16, -slots - 1, -1)
        elif draw.mode == "forward" and "unchecked-indices" not in draw.allow:
            # A kernel with no test at all fails at the first, and so never writes before its array.
            yield holding(slots)
            yield holding(-slots - 1 if "wrap-indices" in draw.allow else -1)
            yield holding(2**32 + 1)  # its lower half is in range

    def _laid(self, x: Array) -> Array:
        """The same line along `dim`, for each place on the other axes."""
        axis = along_shape((1,) * len(self._shape(1)), self.dim, -1)
        return np.broadcast_to(x.reshape(axis), self._shape(len(x))).copy()

    def _shape(self, length: int, lines: Shape = ()) -> Shape:
        """`lines` go on the side of `dim` that may have any number of axes."""
        fixed = ((2,) + (1,) * _MAX_RANK)[: self.dim if self.dim >= 0 else ~self.dim]
        return (*fixed, length, *lines) if self.dim >= 0 else (*lines, length, *fixed)

    def _run(self, shape: Shape, slots: int) -> int:
        """How many duplicates in a line share a cell: all, unless they are too many to be judged together."""
        length = shape[self.dim]
        return length if blocks.is_whole(shape) else min(length, max(blocks.BLOCK, -(-length // slots)))

    def _indices(self, shape: Shape, slots: int, pattern: str) -> Array:
        draw, dim = self.draw, self.dim
        if not prod(shape):
            return np.zeros(shape, np.int64)
        if pattern == "duplicate":
            run = self._run(shape, slots)
            cells = np.arange(-(-shape[dim] // run))
            cells = np.repeat(slots - 1 - cells * (slots // len(cells)), run)[: shape[dim]]
            return np.require(
                np.broadcast_to(cells.reshape(along_shape((1,) * len(shape), dim, -1)), shape),
                None,
                ["C", "W"],
            )
        if not blocks.is_whole(shape) and pattern != "unique":
            return blocks.by_shape(lambda own: self._indices(own, slots, pattern), shape)
        if pattern == "unique":  # as far as the slots allow
            order = draw.shuffled(max(slots, shape[dim]))[: shape[dim]].reshape(
                along_shape((1,) * len(shape), dim, -1)
            )
            found = order + draw.integers(0, slots - 1, along_shape(shape, dim, 1))
            return np.asarray(np.remainder(found, slots, out=found))
        uniform = draw.integers(0, slots - 1, shape)
        if pattern == "uniform":
            return uniform
        skewed = uniform * (draw.integers(1, 1024, shape) ** 4 >> 16) >> 24
        return np.where(draw.bits(shape, np.uint8) < 48, skewed, uniform)

    def _whole(self, shape: Shape) -> Array:
        draw, fmt = self.draw, self.draw.fmt
        if fmt.kind == "bool":  # mostly the value that leaves a cell as it is
            return (draw.bits(shape, np.uint8) < 40) ^ (self.update in ("mul", "min"))
        if draw.inputs == "typical":
            return draw.integers(-9 * (fmt.dtype.kind == "i"), 9, shape).astype(fmt.dtype)
        if draw.inputs == "wide":
            return draw.bits(shape, fmt.dtype)
        low, high = np.iinfo(fmt.dtype).min, np.iinfo(fmt.dtype).max
        return draw.pick(
            np.array([low, low + 1, 0, 1, 2, 3, high // 2, high // 2 + 1, high - 1, high], fmt.dtype), shape
        )

    def _hard(self, shape: Shape) -> Array:
        """Few distinct values, so that they tie and cancel; with the sizes that hurt this update."""
        draw, fmt = self.draw, self.draw.fmt
        step, big, half = 2.0**-fmt.precision, 2.0**fmt.emax, 2.0 ** (fmt.emax // 2 + 1)
        sizes = {
            "add": [0, 1, 1, 1 + 2 * step, step, step, step * step, 1.5 * big, big, fmt.tiny],
            "mul": [0, 1, 1.5, 3, 1 + 2 * step, 0.75, half, 1 / half, 1.25 * big, 1 / big],
        }.get(self.update, [0, 1, 1, 1 + 2 * step, fmt.tiny])
        parts = [draw.pick(from_double([*sizes, *np.negative(sizes)], fmt.part), shape) for _ in range(2)]
        return join(parts[0], parts[1], fmt) if fmt.kind == "complex" else parts[0]

    def _values(self, shape: Shape) -> Array:
        if not blocks.is_whole(shape):
            return blocks.by_shape(self._values, shape)
        if not self.draw.fmt.floating:
            return self._whole(shape)
        return self._hard(shape) if self.draw.inputs == "hard" else self.draw.values(shape)

    def _call(
        self, tensor: Array, indices: Array, value: Array, terms: Sequence[Array] | None = None
    ) -> Call:
        """`terms`, like the tensor and the value, are what is summed in any mode."""
        draw = self.draw
        if self.arity == 2:
            return draw.call([tensor, indices], grads=terms and terms[1:])
        tangents = [terms[0], None, terms[1]] if terms else None
        return draw.call([tensor, indices, value], tangents)

    def _filled(self, tensor_shape: Shape, indices: Array) -> Call:
        draw = self.draw
        tensor, value = self._values(tensor_shape), self._values(indices.shape)
        if self.update == "mul" and draw.fmt.floating:
            slots, plain = tensor.shape[self.dim], value

            def thinned(box: Box) -> Array:
                own = cut(indices, box)
                lines = along_shape(own.shape, self.dim, slots)
                cells = flat_places(lines, own.astype(np.int64, copy=False), self.dim).ravel()
                crowded = draw.bits(own.size) % (np.bincount(cells)[cells] + 1).astype(np.uint64) >= _FACTORS
                signs = from_double(draw.pick([1, -1, -1], own.shape), draw.fmt)
                return np.where(crowded.reshape(own.shape), signs, cut(plain, box))

            value = blocks.by_box(thinned, indices.shape, [self.dim])
        return self._call(tensor, indices, value, (tensor, value) if self.sums else None)

    def _random(self, length: int, slots: int, lines: Shape, pattern: str, dtype: Any = np.int64) -> Call:
        return self._filled(
            self._shape(slots, lines), self._indices(self._shape(length, lines), slots, pattern).astype(dtype)
        )

    def _probes(self) -> Call:
        """Long sums that are exact in any order, and so are held to half an ulp."""
        draw, half = self.draw, _LONG_SUM // 2
        # Slot 0 only grows, and a narrow accumulator stalls. The terms of slot 1 cancel in pairs, all but
        # one, so that losing any of them shows.
        growing = 1000 if draw.fmt.precision == 8 else min(2 ** (draw.fmt.precision + 1) + 100, 5000)
        units = draw.units(half + 1)
        terms = np.concatenate(
            [from_double(np.ones(growing), draw.fmt), units[:half], -units[:half], units[half:]]
        )
        order = draw.shuffled(len(terms))

        tensor, value = self._laid(np.zeros(2, draw.fmt.dtype)), self._laid(terms[order])
        return self._call(tensor, self._laid((order >= growing).astype(np.int64)), value, (tensor, value))

    def _crossed(self) -> Call:
        """Every pair of edge values meets alone in a cell, and then threes and fours meet at random."""
        draw = self.draw
        if not draw.fmt.floating:
            return self._random(600, 300, (), "skewed")
        first, second = cross([edge_values(draw.fmt)] * 2)
        if self.update == "none" or len(first) > 1024:
            some = draw.shuffled(len(first))[:1024]
            first, second = first[some], second[some]
        first, second, pairs = draw.with_payloads(first), draw.with_payloads(second), len(first)
        tensor, indices = (
            draw.edges(self._shape(pairs + 200)),
            pairs + draw.integers(0, 199, self._shape(pairs + 500)),
        )
        value = draw.edges(indices.shape)
        for array, start in ((tensor, first), (indices, np.arange(pairs)), (value, second)):
            np.moveaxis(array, self.dim, -1)[..., :pairs] = start
        return self._call(tensor, indices, value, (tensor, value) if self.sums else None)

    def _user_shapes(self) -> tuple[Shape, Shape]:
        draw, dim = self.draw, self.dim
        tensor, *rest = draw.shapes
        shape = rest[0] if rest else tensor
        if len(draw.shapes) > self.arity or any(other != shape for other in rest):
            raise InputError(f"{draw.op} takes one shape, or the tensor's and the one of its other inputs")
        if len(shape) != len(tensor) or not -len(tensor) <= dim < len(tensor):
            raise InputError(
                f"the shapes {tensor} and {shape} must have one rank, with an axis {dim} for dim"
            )
        if any(
            n > room for n, room in zip(along_shape(shape, dim, min(prod(shape), 1)), tensor, strict=True)
        ):
            raise InputError(
                f"indices of shape {shape} do not fit a tensor of shape {tensor} along dim {dim}"
            )
        return tensor, shape

    def shaped(self) -> Iterator[Call]:
        draw, (tensor, shape) = self.draw, self._user_shapes()
        slots, patterns = tensor[self.dim], ["skewed", "unique", "duplicate"]
        for k in range(min(max(-(-draw.samples // max(prod(shape), 1)), len(patterns)), 48)):
            yield self._filled(tensor, self._indices(shape, slots, patterns[k % len(patterns)]))
        if self.sums and draw.inputs == "typical" and draw.number == 0:
            yield from self._shaped_probes(tensor, shape)

    def _shaped_probes(self, tensor: Shape, shape: Shape) -> Iterator[Call]:
        """Ones, as many as the format can count; then terms that cancel, so that a lost one shows."""
        draw, dim, slots = self.draw, self.dim, tensor[self.dim]
        zeros, most = np.zeros(tensor, draw.fmt.dtype), min(draw.fmt.largest / 2, 2**23)
        run = self._run(shape, slots)

        def ones(box: Box) -> Array:
            return from_double(draw.integers(0, max(run - 1, 0), shape_of(box)) < most, draw.fmt)

        def signs(box: Box) -> Array:
            places = np.indices(shape_of(box), sparse=True)[dim] + box[dim].start
            return from_double(places % 2 * 2 - np.ones(shape_of(box)), draw.fmt)

        def sparse(box: Box) -> Array:
            rows = np.moveaxis(np.empty(shape_of(box), bool), dim, -1).shape
            return np.moveaxis(families.sparse(draw, rows), -1, dim).copy()

        for make in (ones, signs, sparse):
            value = blocks.by_box(make, shape, [dim] if make is sparse and run == shape[dim] else [])
            yield self._call(zeros, self._indices(shape, slots, "duplicate"), value, (zeros, value))
