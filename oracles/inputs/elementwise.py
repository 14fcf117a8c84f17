"""The input classes of element-wise ops."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from math import prod

import numpy as np

from ...core.call import Array, Call, Params, Shape
from ...core.errors import InputError
from ...core.formats import Format
from ...core.ops import SIGNATURES
from ..graph.boxes import cut, shape_of
from . import blocks, families
from .draw import Draw, cross, edge_values, from_double, join, nan_values
from .generator import Generator
from .sizes import ALIGNED, BROADCASTS, OUTER

_LONG_SUM, _SPARSE_SUM = 10_007, 300


class ElementwiseInputs:
    """What an element-wise oracle says of its inputs."""

    name: str

    @property
    def arity(self) -> int:
        return len(SIGNATURES[self.name].inputs)

    def hard(self, draw: Draw, count: int) -> list[Sequence[Array]]:
        """Families of hard inputs, each `count` values for every input, as float64 or in the format.

        In a complex format, real families serve for both components.
        """
        raise NotImplementedError

    def typical(self, draw: Draw, shapes: Sequence[Shape]) -> Sequence[Array]:
        """Typical inputs inside the op's domain."""
        return [draw.typical(shape) for shape in shapes]

    def trailing(self, params: Params) -> Sequence[int]:
        """How many axes of length one each input gains at its end before it broadcasts."""
        return [0] * self.arity

    def scalar_params(self, params: Params) -> Params:
        """The params of the same op on single numbers."""
        return params

    def components(self, params: Params) -> Sequence[Shape]:
        """For each input, the last axes that belong to one operand, such as a vector's."""
        return [()] * self.arity


@dataclass(frozen=True)
class ElementwiseGenerator(Generator):
    oracle: ElementwiseInputs

    def sampled(self) -> Iterator[Call]:
        listed = self.draw.inputs in ("edges", "hard")
        return self._listed() if listed else self.of_length(self.draw.samples)

    def shaped(self) -> Iterator[Call]:
        draw, shapes = self.draw, self._user_shapes()
        if draw.inputs in ("edges", "hard"):
            return self._listed()
        size = max(prod(draw.out_shape(*shapes)), 1)
        return (self._random(shapes) for _ in range(min(-(-draw.samples // size), 64)))

    def ranked(self, shape: Shape) -> Iterator[Call]:
        yield self._batched([shape] * self.oracle.arity)

    def on_matrices(self) -> Call:
        return next(self.ranked((19, 37)))

    def of_length(self, length: int) -> Iterator[Call]:
        yield self._random(self._shapes_for(length))

    def of_width(self, width: int) -> Iterator[Call]:
        yield self._batched([(3, width), *[(width,)] * (self.oracle.arity - 1)])

    def long(self, length: int) -> Iterator[Call]:
        return self.of_length(length)

    def special(self) -> Iterator[Call]:
        draw, arity = self.draw, self.oracle.arity
        if draw.inputs == "edges":
            yield from self._nans()
        if draw.inputs == "typical":
            yield self._batched([(0, 3)] * arity)
            for tiled in () if any(self._components) else ((67, 131), ALIGNED):  # several tiles each way
                yield self._batched([tiled] * arity)
        if arity == 1 or draw.inputs not in ("typical", "wide"):
            return
        for small in range(arity):
            for whole, shape in BROADCASTS if draw.inputs == "typical" else BROADCASTS[2:3]:
                yield self._batched([shape if k == small else whole for k in range(arity)])
            if (draw.inputs, draw.mode) == ("typical", "vjp") and not any(self._components):
                yield from self._probes(small)
        for pair in OUTER if draw.inputs == "typical" else ():
            yield self._batched([pair[k % 2] for k in range(arity)])

    @property
    def _components(self) -> Sequence[Shape]:
        return self.oracle.components(self.draw.params)

    def _shapes_for(self, count: int) -> Sequence[Shape]:
        """Input shapes that give at least `count` elements. Their first axes are the same."""
        return [(-(-count // prod(max(self._components))), *shape) for shape in self._components]

    def _batched(self, shapes: Sequence[Shape]) -> Call:
        return self._random([shape + own for shape, own in zip(shapes, self._components, strict=True)])

    def _nans(self) -> Iterator[Call]:
        """Every NaN payload in each input in turn, beside ordinary numbers."""
        draw, nans = self.draw, nan_values(self.draw.fmt.part)
        if draw.fmt.kind == "complex":
            nans = join(nans, nans[::-1], draw.fmt)
        shapes = self._shapes_for(len(nans) * prod(max(self._components)))
        for odd in range(self.oracle.arity):
            yield draw.call(
                [np.resize(nans, s) if k == odd else draw.typical(s) for k, s in enumerate(shapes)]
            )

    def _user_shapes(self) -> Sequence[Shape]:
        draw = self.draw
        if len(draw.shapes) not in (1, self.oracle.arity):
            raise InputError(f"{draw.op} takes one shape, or one for each of its {self.oracle.arity} inputs")
        return draw.shapes * (self.oracle.arity // len(draw.shapes))

    def _random(self, shapes: Sequence[Shape]) -> Call:
        draw = self.draw
        inputs = (
            self.oracle.typical(draw, shapes)
            if draw.inputs == "typical"
            else [draw.wide(shape) for shape in shapes]
        )
        return draw.call(inputs)

    def _probes(self, small: int) -> Iterator[Call]:
        """Long gradient sums that are exact in any order, and so are held to half an ulp."""
        draw = self.draw
        # The terms cancel in pairs, all but one, so that losing any of them shows in the rounded sum.
        half, order = _LONG_SUM // 2, draw.shuffled(_LONG_SUM)
        inputs = [
            draw.units(()) if k == small else np.resize(draw.units(half), _LONG_SUM)[order]
            for k in range(self.oracle.arity)
        ]
        grad = draw.units(half + 1)
        yield draw.call(inputs, grads=[np.concatenate([grad[:half], -grad[:half], grad[half:]])[order]])
        # These only grow, and a narrow accumulator stalls.
        count = min(2 ** (draw.fmt.precision + 1) + 100, 5000)
        ones = from_double(np.ones((count, 2)), draw.fmt)
        yield draw.call([ones[0] if k == small else ones for k in range(self.oracle.arity)], grads=[ones])

        # So few terms are not zero that any bit lost from one of them shows.
        sparse = [draw.typical((3,) if k == small else (_SPARSE_SUM, 3)) for k in range(self.oracle.arity)]
        yield draw.call(sparse, grads=[families.sparse(draw, (3, _SPARSE_SUM)).T.copy()])

    def _listed(self) -> Iterator[Call]:
        """The classes that list their inputs, fitted to the shapes that the op or the user needs."""
        draw = self.draw
        if draw.inputs == "edges":
            columns = self._edge_columns()
            # A derivative meets each edge of its inputs along many directions, as these are drawn at random.
            rounds = 1 if draw.mode == "forward" else max(1000 // len(columns[0]), 1)
            columns = [draw.with_payloads(np.tile(x, rounds)) for x in columns]
        else:
            columns = self._hard_columns()
        count = len(columns[0])
        shapes = self._user_shapes() if draw.shapes else self._shapes_for(count)
        out_shape = draw.out_shape(*shapes)
        size = max(min(map(prod, shapes)), 1)
        if not draw.shapes and size < count:  # each value is repeated over a compound's components
            shapes = [(count, *shape[1:]) for shape in shapes]
            inputs = [
                np.repeat(x, prod(shape[1:])).reshape(shape) for x, shape in zip(columns, shapes, strict=True)
            ]
            yield draw.call(inputs)
            return
        order = draw.shuffled(count) if draw.shapes else np.arange(count)
        for start in range(0, min(count, 256 * size), size):
            inputs = [np.resize(x[order[start:]], shape) for x, shape in zip(columns, shapes, strict=True)]
            yield self._directed(inputs, out_shape) if draw.inputs == "hard" else draw.call(inputs)
            del inputs  # before the next are made

    def _edge_columns(self) -> list[Array]:
        return cross([edge_values(self.draw.fmt)] * self.oracle.arity)

    def _hard_columns(self) -> list[Array]:
        draw = self.draw
        count, fmt = max(draw.samples // 16, 16), draw.fmt

        def fitted(family: Sequence[Array], twin: Sequence[Array]) -> list[Array]:
            if fmt.kind == "real" or family[0].dtype.kind == "c":
                return [from_double(x, fmt) for x in family]
            return [
                join(from_double(x, fmt.part), from_double(y, fmt.part), fmt)
                for x, y in zip(family, twin, strict=True)
            ]

        with np.errstate(all="ignore"):
            families = self.oracle.hard(draw, count)
            twins = self.oracle.hard(draw, count) if fmt.kind == "complex" else families
        return [np.concatenate(column) for column in zip(*map(fitted, families, twins), strict=True)]

    def _directed(self, inputs: Sequence[Array], out_shape: Shape) -> Call:
        """Hard directions: typical ones, ones of any size, and the inputs themselves, whose terms cancel."""
        draw = self.draw

        def mixed(shape: Shape, fmt: Format, *more: Array) -> Array:
            if not blocks.is_whole(shape):
                return blocks.by_box(
                    lambda box: mixed(shape_of(box), fmt, *(cut(x, box) for x in more)), shape
                )
            options = np.stack(
                [draw.typical(shape, fmt), draw.typical(shape, fmt), draw.wide(shape, fmt), *more]
            )
            place = np.arange(prod(shape)).reshape(1, *shape) % len(options)
            return np.take_along_axis(options, place, 0)[0, ...]

        tangents = [mixed(x.shape, draw.fmt, x) for x in inputs] if draw.mode == "jvp" else None
        return draw.call(
            inputs, tangents, [mixed(out_shape, draw.out_format)] if draw.mode == "vjp" else None
        )
