"""The calls of any element-wise op, filled from a few distinct inputs, since mpmath is slow."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from math import log

import numpy as np

from ...core.call import Array, Call, Shape
from ..inputs.draw import Draw, cross, edge_values, from_double
from ..inputs.elementwise import ElementwiseGenerator, ElementwiseInputs
from ..inputs.hard import complex_of, nudged
from ..numbers.tiers import as_double

_DISTINCT = 100  # tuples of inputs in a class, unless the user names a count
_REPEATS = 20  # of each, so that it meets many directions
# Where activations bend: relu6 at 6, hardswish at ±3, a hard sigmoid at ±2.5, softplus's cut at 20.
_KINKS = np.array([0, *(side * x for x in (*np.arange(1, 13) / 2, 7, 8, 10, 20) for side in (1, -1))])


def _awkward(draw: Draw, shape: Shape) -> Array:
    """Where formulas cancel: near 0, near 1, and where e^x leaves the precision or the range."""
    fmt, p = draw.fmt, draw.fmt.precision
    options = [
        draw.scaled(draw.integers(max(-p - 2, fmt.emin), -p // 2, shape)),
        nudged(draw, draw.pick([1.0, -1.0], shape), 8),
        draw.integers(p * 2**10 // 2, (p + 4) * 2**10, shape) * draw.pick([-1, 1], shape) * log(2) / 2**10,
        draw.integers(-(2**20), 2**20, shape) * (log(fmt.tiny) / 2**20),
    ]
    return from_double(np.choose(draw.integers(0, 3, shape), options), fmt.part)


def _awkward_complex(draw: Draw, count: int) -> Array:
    """Awkward parts beside each other, beside themselves and on the axes; and points on the unit circle."""
    x, y, z = (as_double(_awkward(draw, (count,))) for _ in range(3))
    small = draw.scaled(draw.integers(-3 * draw.fmt.precision, -draw.fmt.precision // 2, count))
    # This rational form of the circle rounds alike on every machine.
    slope = as_double(draw.typical(count, draw.fmt.part))
    circle = (1 - slope * slope) / (1 + slope * slope), 2 * slope / (1 + slope * slope)
    pairs = [(x, y), (small, small), (x, small), (small, y), (z, 0 * z), (0 * z, z), circle]
    options = [complex_of(*pair) for pair in (*pairs, (circle[0] - 1, circle[1]))]
    return np.asarray(np.choose(np.arange(count) % len(options), options))


@dataclass(frozen=True)
class PooledGenerator(ElementwiseGenerator):
    distinct: int

    @staticmethod
    def of(draw: Draw, oracle: ElementwiseInputs, default: bool) -> "PooledGenerator":
        if not default:
            return PooledGenerator(draw, oracle, draw.samples)
        return PooledGenerator(replace(draw, samples=_DISTINCT * _REPEATS), oracle, _DISTINCT)

    @cached_property
    def _pools(self) -> list[Array]:
        """For each input, so few values that all their combinations, which broadcasts bring, are few too."""
        side = max(round(self.distinct ** (1 / self.oracle.arity)), 2)
        return [self._values(side) for _ in range(self.oracle.arity)]

    def _values(self, count: int) -> Array:
        return self.draw.confine(self.draw.values(count))

    def _call(self, inputs: Sequence[Array], grads: Sequence[Array] | None = None) -> Call:
        """The inputs are in the user's range already, and must not be drawn again."""
        return replace(self.draw.call(inputs, grads=grads), inputs=tuple(inputs))

    def _random(self, shapes: Sequence[Shape]) -> Call:
        return self._call([self.draw.pick(*pair) for pair in zip(self._pools, shapes, strict=True)])

    def sampled(self) -> Iterator[Call]:
        """Here nothing broadcasts, so each tuple can have values of its own."""
        draw, arity = self.draw, self.oracle.arity
        if draw.inputs in ("edges", "hard"):
            return super().sampled()
        columns = self._pools if arity == 1 else [self._values(self.distinct) for _ in range(arity)]
        order = draw.shuffled(draw.samples) % len(columns[0])
        return iter([self._call([x[order] for x in columns])])

    def _probes(self, small: int) -> Iterator[Call]:
        """No sum of unknown terms is exact. But one that only grows still stalls a narrow accumulator."""
        count = min(2 ** (self.draw.fmt.precision + 3), 5000)
        inputs = [
            pool[:2] if k == small else np.tile(pool[:2], (count, 1)) for k, pool in enumerate(self._pools)
        ]
        yield self._call(inputs, [np.ones((count, 2), self.draw.out_format.dtype)])

    def _edge_columns(self) -> list[Array]:
        """Of more than two real parts, each edge of each input beside a few of the others'."""
        draw, arity, edges = self.draw, self.oracle.arity, edge_values(self.draw.fmt)
        if arity <= (1 if draw.fmt.kind == "complex" else 2):
            columns = cross([edges] * arity)
        else:
            columns = [np.tile(edges, 8)[draw.shuffled(8 * len(edges))] for _ in range(arity)]
        return [draw.confine(x) for x in columns]

    def _hard_columns(self) -> list[Array]:
        draw, arity, count = self.draw, self.oracle.arity, max(self.distinct * 3 // 4, 16)
        is_complex = draw.fmt.kind == "complex"
        hard = [
            _awkward_complex(draw, count) if is_complex else _awkward(draw, (count,)) for _ in range(arity)
        ]
        families = [[as_double(x) for x in hard], [_KINKS] * arity]
        if arity > 1:
            same = as_double(draw.typical(8))
            families += [[same] * arity, [same * (-1) ** k for k in range(arity)]]
            for odd in range(arity):
                others = [as_double(draw.typical(len(_KINKS))) for _ in range(arity)]
                families.append([_KINKS if k == odd else x for k, x in enumerate(others)])
        columns = (
            draw.confine(from_double(np.concatenate(x), draw.fmt)) for x in zip(*families, strict=True)
        )
        # Four kinds of direction follow one another, and each input meets them all.
        return [np.repeat(x, 1 if draw.mode == "forward" else 4) for x in columns]
