"""The input classes of element-wise ops."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from math import prod

import numpy as np

from ...core.call import Array, Call, Params, Shape
from ...core.errors import InputError
from ...core.formats import Format
from ...core.ops import SIGNATURES
from .draw import Draw, cross, edge_values, from_double, join, rearranged

# Lengths that leave a tail after a vector of any width.
_TAILS = (1, 7, 67)
_LONG_SUM = 10_007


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

    def shapes_for(self, count: int, params: Params) -> Sequence[Shape]:
        """Input shapes that give at least `count` elements. Their first axes are the same."""
        return [(count,)] * self.arity


@dataclass(frozen=True)
class Generator:
    oracle: ElementwiseInputs
    draw: Draw

    def calls(self) -> Iterator[Call]:
        draw = self.draw
        if draw.inputs in ("edges", "hard"):
            yield from self._listed()
        elif draw.shapes:
            shapes = self._user_shapes()
            size = max(prod(draw.out_shape(*shapes)), 1)
            yield from (self._random(shapes) for _ in range(min(-(-draw.samples // size), 64)))
        else:
            yield self._random(self.oracle.shapes_for(draw.samples, draw.params))
            if draw.number == 0:
                yield from self._varied()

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

    def _varied(self) -> Iterator[Call]:
        """Lengths and layouts: many faults show only in a vector's tail, or off the contiguous path."""
        draw = self.draw
        typical, n = draw.inputs == "typical", self.oracle.arity
        for length in _TAILS if typical else _TAILS[-1:]:
            yield self._random(self.oracle.shapes_for(length, draw.params))
        if any(self.oracle.trailing(draw.params)):
            return
        if typical:
            yield self._random([()] * n)
            yield self._random([(0, 3)] * n)
            yield from rearranged(self._random([(19, 37)] * n))
        for small in range(n if n > 1 else 0):
            for shape in ((37,), (19, 1), ()) if typical else ((37,),):
                yield self._random([shape if k == small else (19, 37) if shape else (67,) for k in range(n)])
            if typical and draw.mode == "vjp":
                yield from self._probes(small)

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

    def _listed(self) -> Iterator[Call]:
        """The classes that list their inputs, fitted to the shapes that the op or the user needs."""
        draw = self.draw
        if draw.inputs == "edges":
            columns = cross([edge_values(draw.fmt)] * self.oracle.arity)
        else:
            columns = self._hard_columns()
        count = len(columns[0])
        shapes = self._user_shapes() if draw.shapes else self.oracle.shapes_for(count, draw.params)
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
            options = np.stack(
                [draw.typical(shape, fmt), draw.typical(shape, fmt), draw.wide(shape, fmt), *more]
            )
            place = np.arange(prod(shape)).reshape(1, *shape) % len(options)
            return np.take_along_axis(options, place, 0)[0, ...]

        tangents = [mixed(x.shape, draw.fmt, x) for x in inputs] if draw.mode == "jvp" else None
        return draw.call(
            inputs, tangents, [mixed(out_shape, draw.out_format)] if draw.mode == "vjp" else None
        )
