"""The updates that choose one member of each cell: assign, min and max. All arrays are flat."""

from collections.abc import Collection

import numpy as np

from ...core.call import Array, Budget
from ...core.formats import F64, Format
from ..bounds import roundings, sum_bound
from ..inputs.draw import to_ordinal
from ..numbers.real import Real
from ..numbers.tiers import Tier
from ..oracle import Expected
from .places import Places, load, plain
from .totals import magnitudes, size_unless, totals

COPY = Budget(0, "flat", "each element is a copy")


def copied(tier: Tier, x: Array, unspecified: Array | None = None) -> Expected:
    if unspecified is None:
        return Expected(load(tier, x))
    return Expected(tier.load(x), tier.map(size_unless, x, unspecified.astype(float)))


def _identical(x: Array, y: Array) -> Array:
    if x.dtype.kind == "c":
        return _identical(x.real, y.real) & _identical(x.imag, y.imag)
    return np.asarray(((x == y) & (np.signbit(x) == np.signbit(y))) | ((x != x) & (y != y)))


def assigned(tier: Tier, allow: Collection[str], places: Places, x: Array, derivative: bool) -> Expected:
    last = places.last()
    found = copied(tier, x[last], places.count(~np.isfinite(x)) > 0 if derivative else None)

    def nearest(got: Array) -> Array:
        seen = plain(got)[places.cells]
        match = places.last(x == seen if derivative or "zero-sign" in allow else _identical(x, seen))
        return load(tier, x[np.where(match >= places.size, match, last)])

    return Expected(found.value, found.scale, nearest=nearest if "any-duplicate" in allow else None)


def assign_vjp(
    tier: Tier, allow: Collection[str], places: Places, grad: Array, seen: Array | None
) -> Expected:
    """By member."""
    members, winners = np.arange(len(places.cells)), places.last()
    if "any-duplicate" in allow and seen is not None:
        shown = places.last(seen != 0)
        winners = np.where(shown >= places.size, shown, winners)
    won = winners[places.cells] == members
    if "gradient-to-duplicates" in allow:
        won |= members >= places.size
    each = grad[places.cells]
    return copied(tier, np.where(won, each, 0), ~np.isfinite(each))


def winners(places: Places, x: Array, update: str) -> Array:
    """The member that is each cell's result. NaN beats all, and -0 is below +0."""
    if x.dtype == object:
        best = np.arange(places.size)
        for member, cell in enumerate(places.cells):
            low, high = (member, best[cell]) if update == "min" else (best[cell], member)
            best[cell] = member if x[low] < x[high] else best[cell]
        return best
    ranks = to_ordinal(x, F64)
    keys = np.where(np.isnan(x), np.iinfo(np.int64).max, ~ranks if update == "min" else ranks)
    return places.last(keys == places.top(keys)[places.cells])


def ties(places: Places, x: Array, update: str) -> tuple[Array, Array]:
    """The members that equal their cell's result, and the cells whose result is not finite."""
    best = winners(places, x, update)
    tied = x == x[best][places.cells]
    tied[best] = True
    return tied, ~np.isfinite(x[best])


def _quotient(x: Real, y: Real) -> Real:
    return x / y


def _share(grad: Real, weight: Real, total: Real) -> Real:
    return grad * (weight / total)


def _split_error(fmt: Format, count: Array) -> Array:
    """The count, its reciprocal and the product may each be rounded to the format."""
    return np.where(count > 1, roundings(3, fmt).slack, 0.0)


def extreme_jvp(
    tier: Tier, fmt: Format, allow: Collection[str], places: Places, x: Array, tangents: Array, update: str
) -> Expected:
    """The mean of the tied members' tangents; but anything between the least and the largest is right."""
    tied, unspecified = ties(places, x, update)
    sure = (~unspecified & (places.count(tied) == 1))[places.cells]  # that the winner's tangent is the result
    unspecified |= places.count(~np.isfinite(tangents)) > 0
    count = places.count(tied)
    terms = np.where(tied & (sure | np.isfinite(tangents)), tangents, 0)
    total = totals(tier, places, terms)
    slack = _split_error(fmt, count) + sum_bound(fmt, allow, count).slack
    if "gradient-to-ties" in allow:
        return Expected(total, magnitudes(tier, places, terms, unspecified), slack, (count - 1) / 2)
    low, high = (sign * places.top(np.where(tied, sign * tangents, -np.inf)) for sign in (-1, 1))
    scale = tier.map(size_unless, np.maximum(-low, high), unspecified.astype(float))
    mean = tier.map(_quotient, total, count.astype(float))

    def nearest(got: Array) -> Array:
        return np.where(np.isnan(plain(got)), mean, tier.load(np.clip(plain(got), low, high)))

    return Expected(mean, scale, slack, np.where(count > 1, count / 2, 0), nearest)


def extreme_vjp(
    tier: Tier,
    fmt: Format,
    allow: Collection[str],
    places: Places,
    arrays: tuple[Array, Array, Array | None],
    update: str,
) -> Expected:
    """By member. The ties share the gradient: in the proportions that were seen, or else evenly."""
    (x, grad, seen), cells = arrays, places.cells
    tied, unspecified = ties(places, x, update)
    each, count = grad[cells], places.count(tied)[cells]
    sure = tied & (count == 1) & ~unspecified[cells]  # that the whole gradient goes here
    unspecified = unspecified[cells] | ~np.isfinite(each)
    each = np.where(sure | np.isfinite(each), each, 0)
    if "gradient-to-ties" in allow:
        return copied(tier, np.where(tied, each, 0), unspecified)
    weights = tied.astype(float)
    if seen is not None:
        shown = np.where(tied & (count > 1) & np.isfinite(seen), np.maximum(seen * np.sign(each), 0), 0)
        shown[np.isnan(shown)] = 0
        weights = np.where((places.top(shown) > 0)[cells], shown, weights)
    value = tier.map(_share, each, weights, totals(tier, places, weights)[cells])
    # Among subnormals, each share's rounding moves the others' proportions.
    relative = weights / places.top(weights)[cells]
    floor = np.where(count > 1, count / 2 * relative / np.bincount(cells, relative)[cells], 0)
    scale = tier.map(size_unless, value, unspecified.astype(float))
    return Expected(value, scale, _split_error(fmt, count) * tied, floor)
