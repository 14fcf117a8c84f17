"""The inputs of softmax."""

from collections.abc import Iterator, Sequence
from math import inf, log
from types import MappingProxyType

import numpy as np

from ...core.call import Array, Call, Params, Shape
from ..graph.boxes import cut, shape_of
from ..numbers.tiers import as_double
from . import blocks, families
from .draw import Draw, from_double
from .rows import Axes, RowGenerator

# A row that is longer than this holds only this many distinct values, since mpmath works out e^x for each.
_LEVELS = 24
_SHORT = 67


def _low(draw: Draw) -> float:
    """So far below any typical number that its exponential is zero."""
    return -min(draw.fmt.largest, 4096)


def _leveled(draw: Draw, shape: Shape, exponents: tuple[int, int], order: int = 0) -> Array:
    """Random values in these binades; sorted if `order` is 1, and in reverse if it is -1."""
    if shape[-1] <= _SHORT:
        x = draw.scaled(draw.integers(*exponents, shape))
    else:
        x = draw.scaled(draw.integers(*exponents, _LEVELS))[draw.bits(shape, np.uint8) % _LEVELS]
    return from_double(np.sort(x)[..., ::order] if order else x, draw.fmt)


def _random(draw: Draw, shape: Shape) -> Array:
    return _leveled(draw, shape, (-4, 1))


def _small(draw: Draw, shape: Shape) -> Array:
    """So close together that every term counts."""
    return _leveled(draw, shape, (-4, -1))


def _rising(draw: Draw, shape: Shape) -> Array:
    """A kernel that works in tiles meets a new maximum in most of them."""
    return _leveled(draw, shape, (-2, 2), 1)


def _falling(draw: Draw, shape: Shape) -> Array:
    return _leveled(draw, shape, (-2, 2), -1)


def _outlying(draw: Draw, shape: Shape) -> Array:
    """One element outweighs the rest; in half of the rows, by more than e^x can span in float32."""
    top = from_double(draw.pick([12.0, 192.0], (shape[0], 1)), draw.fmt)
    return np.where(families.few_places(draw, shape, 1), top, _random(draw, shape))


def _sparse(draw: Draw, shape: Shape) -> Array:
    """A few elements count, the last among them. The sum has so few terms that its bound is tight."""
    live = families.few_places(draw, shape, 4)
    live[:, -1:] = True
    return np.where(live, _random(draw, shape), from_double([_low(draw)], draw.fmt))


def _flat(draw: Draw, shape: Shape) -> Array:
    """A probe: each term of the sum is 1, so that a lost one shows."""
    return np.broadcast_to(from_double(draw.pick([0.0, 3.0, -5.0], (shape[0], 1)), draw.fmt), shape)


def _masked(draw: Draw, shape: Shape) -> Array:
    """As in attention. By rows, the mask trails, leads, alternates, or leaves only the end, or both ends."""
    low = from_double([-inf if draw.fmt.infinities else -draw.fmt.largest, -draw.fmt.largest], draw.fmt)
    row, place = np.indices(shape, sparse=True)
    edge = draw.integers(0, max(shape[-1] - 1, 0), (shape[0], 1))
    last = place == shape[-1] - 1
    masks = [place <= edge, place >= edge, place % 2 == edge % 2, last, last | (place == 0)]
    return np.where(np.choose(row % 5, masks), _random(draw, shape), low[(row // 5 % 3 == 1).astype(int)])


def _shifted(draw: Draw, shape: Shape) -> Array:
    """Close together, and so far from zero that e^x itself overflows or underflows."""
    top = min(draw.fmt.emax - 1, draw.fmt.precision + 8)
    middle = draw.scaled(draw.integers(min(6, top), top, (shape[0], 1)))
    return from_double(middle + as_double(_leveled(draw, shape, (-4, 3))), draw.fmt)


def _steep(draw: Draw, shape: Shape) -> Array:
    """Results of every size, down to the subnormals and below."""
    reach = -log(draw.fmt.tiny) * 0.6
    return from_double(draw.integers(-(2**40), 2**40, shape) * (reach / 2**40), draw.fmt)


class Logits(RowGenerator):
    plans = MappingProxyType(
        {
            "typical": [(families.plain, 5, 0.3), (_small, 67, 0.02), (_flat, 8209, 0)],
            "wide": [(families.plain, 3, 0.1), (families.banded, 4, 0.1)],
            "edges": [(families.plain, 2, 0.1), (families.sprinkled, 5, 0.05)],
            "hard": [(_shifted, 5, 0.05), (_steep, 3, 0.1), (_masked, 5, 0.05)],
        }
    )
    patterns = (_sparse, _random, _rising, _falling, _outlying, _flat)
    most_axes = 1

    def axes_of(self, params: Params) -> Axes:
        return [params["axis"]]

    def params_for(self, axes: Sequence[int]) -> Params:
        return {"axis": axes[0]}

    def operands(self, family: families.Family, shape: Shape) -> tuple[Array, Array | None]:
        draw = self.draw
        # `_masked` takes 15 rows to show all its kinds.
        rows = blocks.by_box(lambda box: family(draw, shape_of(box)), shape, [-1], 30 * shape[-1])
        if draw.mode == "forward":
            return rows, None
        return rows, blocks.by_box(lambda box: self._directions(cut(rows, box)), shape, [-1])

    def _directions(self, rows: Array) -> Array:
        draw, shape = self.draw, rows.shape
        if shape[-1] > _SHORT:  # two directions for each level, so that the pairs are few as well
            level = rows.view(draw.fmt.raw) % np.uint8(61)
            return np.asarray(draw.typical(122)[2 * level + draw.bits(shape, np.uint8) % 2])
        if draw.inputs != "hard":
            return draw.values(shape)
        # By rows: constant directions, whose derivative is zero; ones of any size; and typical ones.
        typical, kind = draw.typical(shape), draw.integers(0, 3, (shape[0], 1))
        return np.where(kind == 0, typical[:, :1], np.where(kind == 1, families.banded(draw, shape), typical))

    def special(self) -> Iterator[Call]:
        yield from super().special()
        if self.draw.inputs == "hard":  # long enough that a mask covers whole tiles
            yield self.call(_masked, self.shape_for(10, 300))
            yield self.call(_masked, self.shape_for(5, 4099))
            yield self.call(_shifted, self.shape_for(4, 300))
