"""Generated rows, and how they are laid along an op's axes."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from math import prod
from typing import TypeAlias

import numpy as np

from ...core.call import Array, Shape
from ...core.errors import InputError
from ...core.shapes import resolve_axes
from ..numbers.tiers import as_double
from .draw import Draw, from_double
from .hard import complex_of, nudged

# Past 8,192, where libraries change their blocking, and with a tail after a vector of any width.
LONG = 8_209
# A family gives an array of this shape, whose last axis is the one that is reduced.
Family: TypeAlias = Callable[[Draw, Shape], Array]
# A family, the length of its rows, and the share of the samples that it gets.
Plan: TypeAlias = Sequence[tuple[Family, int, float]]


def by_component(family: Family) -> Family:
    """A family of reals as one of any format."""

    def rows(draw: Draw, shape: Shape) -> Array:
        with np.errstate(all="ignore"):
            first = family(draw, shape)
            return from_double(
                first if draw.fmt.kind == "real" else complex_of(first, family(draw, shape)), draw.fmt
            )

    return rows


def exponents_by_row(draw: Draw, shape: Shape, low: int, high: int) -> Array:
    """One from `low` to `high` for each row, less up to 6 for each element."""
    return np.asarray(draw.integers(low, high, (*shape[:-1], 1)) - draw.integers(0, 6, shape))


def plain(draw: Draw, shape: Shape) -> Array:
    return draw.values(shape)


@by_component
def positive(draw: Draw, shape: Shape) -> Array:
    """Sums that only grow, so that rounding errors pile up."""
    return abs(draw.scaled(draw.integers(-4, 0, shape)))


@by_component
def banded(draw: Draw, shape: Shape) -> Array:
    """Rows of every size, whose elements are all large enough to count."""
    fmt = draw.fmt
    return draw.scaled(exponents_by_row(draw, shape, fmt.emin - fmt.precision + 4, fmt.emax - 1))


@by_component
def towering(draw: Draw, shape: Shape) -> Array:
    """So large that a typical number is lost beside them in float32, if the format reaches that far."""
    top = min(draw.fmt.emax - 3, 28)
    return draw.scaled(exponents_by_row(draw, shape, top // 2, top))


def sprinkled(draw: Draw, shape: Shape) -> Array:
    """Typical rows with about two edge values each."""
    return np.where(
        draw.integers(0, max(shape[-1] - 1, 0), shape) < 2, draw.edges(shape), draw.typical(shape)
    )


@by_component
def huge(draw: Draw, shape: Shape) -> Array:
    """Partial sums overflow, and many totals do not."""
    return draw.scaled(draw.integers(draw.fmt.emax - 1, draw.fmt.emax, shape), min(draw.fmt.precision, 3) - 1)


@by_component
def swamped(draw: Draw, shape: Shape) -> Array:
    """One large term, beside which each of the others is half an ulp or a little less."""
    fmt = draw.fmt
    top = draw.integers(fmt.emin + fmt.precision, fmt.emax - 1, (*shape[:-1], 1))
    small = nudged(draw, np.ldexp(np.ones(shape), top - fmt.precision), 1)
    first = np.arange(shape[-1]) == draw.pick([0, shape[-1] - 1], top.shape)
    return np.where(first, abs(draw.scaled(top)), small)


@by_component
def whole(draw: Draw, shape: Shape) -> Array:
    """Whole numbers, whose sums are exact in float32 and often ties in a narrower format."""
    return draw.integers(1, 2 ** min(draw.fmt.precision, 11), shape).astype(float)


@dataclass(frozen=True)
class Pairing:
    """The places along an axis, matched at random in pairs. One or two are left over."""

    partner: Array  # the first place of each one's pair
    sign: Array  # 1 for the first of a pair, -1 for the second, and 0 for one left over

    @staticmethod
    def of(draw: Draw, length: int) -> "Pairing":
        order, half = draw.shuffled(length), max(length - 1, 0) // 2
        partner, sign = np.arange(length), np.zeros(length)
        first, second = order[:half], order[half : 2 * half]
        partner[second], sign[first], sign[second] = first, 1, -1
        return Pairing(partner, sign)

    def repeat(self, x: Array, axis: int = -1) -> Array:
        return np.take(x, self.partner, axis)

    def cancel(self, x: Array, rest: Array, axis: int = -1) -> Array:
        """`x` with opposite values in each pair, and `rest` in the places left over. The axis is negative."""
        sign, x = self.sign.reshape(-1, *[1] * (-1 - axis)), self.repeat(x, axis)
        return np.where(sign == 0, rest, np.where(sign < 0, -x, x))


def probe_terms(draw: Draw, shape: Shape, length: int) -> Array:
    """Whole numbers that fill the format's bits, if sums of `length` of them stay exact in float32.

    There is room for two sets of complex products with `draw.units`. Only beyond 2^21 terms is any zero.
    """
    room = 2**21 / max(length, 1)
    top = max(min(2 ** min(draw.fmt.precision, 10), int(room)), 1)

    def component(draw: Draw, shape: Shape) -> Array:
        x = draw.integers(1, top, shape) * draw.pick([1.0, -1.0], shape)
        return x if room >= 1 else x * (draw.integers(0, int(2 / room), shape) == 0)

    return by_component(component)(draw, shape)


def probe(draw: Draw, shape: Shape) -> Array:
    """Large terms that cancel and leave a small sum, in which any term lost or rounded shows."""
    return Pairing.of(draw, shape[-1]).cancel(probe_terms(draw, shape, shape[-1]), draw.units(shape))


def cancelling(draw: Draw, shape: Shape) -> Array:
    return Pairing.of(draw, shape[-1]).cancel(towering(draw, shape), draw.typical(shape))


def as_gradient(draw: Draw, x: Array) -> Array:
    """In the output's format, which a user's kernel may widen."""
    return from_double(as_double(x), draw.out_format)


def from_rows(rows: Array, shape: Shape, axes: Sequence[int]) -> Array:
    """The inverse of `sums.as_rows`, as a view where it can be."""
    order = [*(i for i in range(len(shape)) if i not in axes), *axes]
    return rows.reshape([shape[i] for i in order]).transpose(np.argsort(order).tolist())


def row_at(x: Array, axes: Sequence[int], number: int) -> Array:
    """One row of `sums.as_rows(x, axes)`, in memory of its own."""
    place = iter(np.unravel_index(number, [n for i, n in enumerate(x.shape) if i not in axes]))
    return x[*(slice(None) if i in axes else next(place) for i in range(x.ndim)), ...].flatten()


def shape_for(op: str, axes: Sequence[int] | None, count: int, length: int) -> Shape:
    """A shape with these axes, that holds about `count` rows of about `length` elements."""
    if axes is None:
        return (length,) if length < 100 or length == LONG else (length // 19, 19)
    rank = max(max([-1, *axes]) + 1 - min([0, *axes]), len(axes) + 1)
    along = resolve_axes(op, axes, (1,) * rank)
    shape = [0] * rank
    for group, size in ((along, length), ([i for i in range(rank) if i not in along], count)):
        for i in group:  # the last of each takes what is left
            shape[i] = size if i == group[-1] else 2 if size > 3 else 1
            size //= shape[i] or 1
    return tuple(shape)


@dataclass(frozen=True)
class Batch:
    """The shape of one call's arrays, and the family that fills them."""

    draw: Draw
    family: Family
    shape: Shape
    axes: list[int]

    def fill(self, family: Family | None = None) -> Array:
        length = prod(self.shape[i] for i in self.axes)
        count = prod(n for i, n in enumerate(self.shape) if i not in self.axes)
        return from_rows((family or self.family)(self.draw, (count, length)), self.shape, self.axes).copy()


def repeats(draw: Draw, share: float, size: int) -> range:
    """How many calls of a fixed size make up this share of the samples. There are never very many."""
    return range(min(max(int(draw.samples * share / max(size, 1)), 1), 64))


def batches(draw: Draw, axes: Sequence[int] | None, plan: Plan) -> Iterator[Batch]:
    """Along these axes, or in the user's shape."""
    if draw.shapes:
        shape = draw.shapes[0]
        if any(other != shape for other in draw.shapes):
            raise InputError(f"the inputs of {draw.op} take one shape")
        for family in dict.fromkeys(family for family, _, _ in plan):
            share = sum(share for other, _, share in plan if other is family)
            yield from (
                Batch(draw, family, shape, resolve_axes(draw.op, axes, shape))
                for _ in repeats(draw, share, prod(shape))
            )
        return
    for family, length, share in plan:
        shape = shape_for(draw.op, axes, max(int(draw.samples * share) // max(length, 1), 1), length)
        # A sum of everything gives one result a call.
        for _ in repeats(draw, share, 4096) if axes is None else range(1):
            yield Batch(draw, family, shape, resolve_axes(draw.op, axes, shape))
