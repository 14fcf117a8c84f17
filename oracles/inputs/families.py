"""Families of values for the rows that an op sums or scans."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from math import prod
from typing import TypeAlias

import numpy as np

from ...core.call import Array, Shape
from ..numbers.tiers import as_double
from . import blocks
from .draw import Draw, from_double
from .hard import complex_of, nudged

# A family gives an array of this shape, whose last axis is the one that is reduced.
Family: TypeAlias = Callable[[Draw, Shape], Array]


def by_component(family: Family) -> Family:
    """A family of reals as one of any format."""

    def rows(draw: Draw, shape: Shape) -> Array:
        with np.errstate(all="ignore"):
            first = family(draw, shape)
            return from_double(
                first if draw.fmt.kind == "real" else complex_of(first, family(draw, shape)), draw.fmt
            )

    return rows


def in_blocks(family: Family, draw: Draw, shape: Shape) -> Array:
    """For an array of any size. A row that is longer than a block is made of several, end to end."""
    if family in (probe, sparse):  # these look at the whole row's length, and need little memory
        return family(draw, shape)
    return blocks.by_shape(partial(family, draw), shape)


def exponents_by_row(draw: Draw, shape: Shape, low: int, high: int) -> Array:
    """One from `low` to `high` for each row, less up to 6 for each element."""
    return np.asarray(draw.integers(low, high, (*shape[:-1], 1)) - draw.integers(0, 6, shape))


def plain(draw: Draw, shape: Shape) -> Array:
    return draw.values(shape)


@by_component
def positive(draw: Draw, shape: Shape) -> Array:
    """Sums that only grow, so that rounding errors pile up."""
    return abs(draw.scaled(draw.integers(-4, 0, shape)))


def rising(draw: Draw, shape: Shape) -> Array:
    """A running maximum changes all along such a row."""
    x = draw.typical(shape)
    return x if draw.fmt.kind == "complex" else from_double(np.sort(as_double(x)), draw.fmt)


def falling(draw: Draw, shape: Shape) -> Array:
    return rising(draw, shape)[..., ::-1]


def few_places(draw: Draw, shape: Shape, count: int) -> Array:
    """A mask with up to `count` places in each row. One of them is the first, the last or any."""
    places = draw.integers(0, max(shape[-1] - 1, 0), (*shape[:-1], count))
    places[..., 0] = np.choose(draw.integers(0, 2, shape[:-1]), [0, max(shape[-1] - 1, 0), places[..., 0]])
    mask = np.zeros(shape, bool)
    if mask.size:
        np.put_along_axis(mask, places, True, -1)
    return mask


def _at(mask: Array, values: Callable[[int], Array], rest: Array) -> Array:
    rest[mask] = values(int(mask.sum()))
    return rest


def sparse(draw: Draw, shape: Shape) -> Array:
    """A few full-width numbers among zeros. Only they can be rounded, so the bound is tight at any length."""
    return _at(few_places(draw, shape, 3), draw.typical, np.zeros(shape, draw.fmt.dtype))


def outlying(draw: Draw, shape: Shape) -> Array:
    """Small numbers, and one that outweighs them."""
    small = from_double(as_double(draw.typical(shape)) / 4, draw.fmt)
    return _at(few_places(draw, shape, 1), lambda n: from_double(draw.scaled(np.full(n, 7)), draw.fmt), small)


def in_turn(*families: Family) -> Family:
    """Rows from each of these families in turn, starting with any of them."""

    def rows(draw: Draw, shape: Shape) -> Array:
        count, first = prod(shape[:-1]), int(draw.integers(0, len(families) - 1, ()))
        x = np.empty((count, shape[-1]), draw.fmt.dtype)
        for k in range(min(len(families), count)):
            some = x[k :: len(families)]
            some[...] = families[(first + k) % len(families)](draw, some.shape)
        return x.reshape(shape)

    return rows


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

    def block(own: Shape) -> Array:
        return Pairing.of(draw, own[-1]).cancel(probe_terms(draw, own, shape[-1]), draw.units(own))

    return blocks.by_shape(block, shape)


def cancelling(draw: Draw, shape: Shape) -> Array:
    return Pairing.of(draw, shape[-1]).cancel(towering(draw, shape), draw.typical(shape))


def as_gradient(draw: Draw, x: Array) -> Array:
    """In the output's format, which a user's kernel may widen."""
    return blocks.mapped(lambda own: from_double(as_double(own), draw.out_format), x)
