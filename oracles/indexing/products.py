"""The exact product of each cell's members, and its derivatives. All arrays are flat."""

from collections.abc import Collection

import numpy as np

from ...core.call import Array
from ...core.formats import Format
from ..bounds import accumulator, roundings
from ..numbers.tiers import Tier, plus
from ..oracle import Expected
from ..reductions import segments
from .places import Places
from .totals import size_unless

_COMPLEX_ROUNDINGS = 2.25  # the textbook product is within sqrt(5) u (Brent, Percival and Zimmermann)


def _products(tier: Tier, places: Places, x: Array) -> Array:
    cells = places.cells
    if x.dtype == float:  # only the parity of the factors 1 and -1 matters
        plain = abs(x) == 1
        plain[: places.size] = False
        signs = 1 - 2 * (places.count(plain & (x < 0)) % 2)
        x, cells = x[~plain], cells[~plain]
        x[: places.size] *= signs
    return segments.reduce_segments(tier, segments.times, tier.load(x), cells)


def _errors(fmt: Format, allow: Collection[str], wide: Array, narrow: int) -> tuple[Array, Array]:
    """The slack and floor of so many products in the accumulator, and in the format."""
    each = _COMPLEX_ROUNDINGS if fmt.kind == "complex" else 1
    bound = roundings(wide * each, accumulator(fmt, allow)).then(roundings(narrow * each, fmt))
    return np.asarray(bound.slack), (wide + narrow) * each / 2


def product(tier: Tier, fmt: Format, allow: Collection[str], places: Places, x: Array) -> Expected:
    total = _products(tier, places, x)
    if x.dtype == object:
        return Expected(total)
    # What a chain of complex products makes of an infinity depends on their order.
    finite = places.count(~np.isfinite(x)) == 0
    unspecified = ~finite & (places.counts > 1) & (fmt.kind == "complex")
    measured = np.where(finite, total, tier.load(np.zeros(1, x.dtype)))
    scale = tier.map(size_unless, measured, unspecified.astype(float))
    return Expected(total, scale, *_errors(fmt, allow, places.counts - 1, 0))


def _others(tier: Tier, factors: Array, ranks: Array, lengths: Array, one: Array) -> Array:
    """For each factor, the product of the others in its run. `ranks` are places in runs of `lengths`."""
    found = np.repeat(one, len(factors))
    if len(shared := np.flatnonzero(lengths > 1)):
        # Neighbours are paired. A factor's others are its partner, and the others of the pair.
        leads = shared[ranks[shared] % 2 == 0]
        paired = ranks[leads] + 1 < lengths[leads]
        left, pairs = leads[paired], factors[leads]
        pairs[paired] = tier.map(segments.times, factors[left], factors[left + 1])
        found[leads] = _others(tier, pairs, ranks[leads] // 2, (lengths[leads] + 1) // 2, one)
        both = np.stack([left, left + 1])
        found[both] = tier.map(segments.times, found[left], factors[both[::-1]])
    return found


def _terms(tier: Tier, places: Places, x: Array, directions: Array) -> tuple[Array, Array]:
    """For each member, its direction times the product of the others; and the size of that."""
    unspecified = (places.count(~(np.isfinite(x) & np.isfinite(directions))) > 0)[places.cells]
    # Beside a zero or an infinite factor, a direction that is not finite need not reach the result.
    regular = (places.count(~np.isfinite(x) | (x == 0)) == 0)[places.cells]
    directions = np.where(regular | np.isfinite(directions), directions, 0)
    order, counts = np.argsort(places.cells, kind="stable"), places.counts
    ranks = np.arange(len(x)) - np.repeat(np.cumsum(counts) - counts, counts)
    factors = tier.load(np.where(unspecified, 1, x)[order])
    others = np.empty_like(factors)
    others[order] = _others(tier, factors, ranks, np.repeat(counts, counts), tier.load(np.ones(1, x.dtype)))
    terms = tier.map(segments.times, tier.load(directions), others)
    return terms, tier.map(size_unless, terms, unspecified.astype(float))


def product_jvp(
    tier: Tier, fmt: Format, allow: Collection[str], places: Places, x: Array, tangents: Array
) -> Expected:
    """Each update takes a product and a sum, and the whole product may be rounded and divided."""
    total, size = (
        segments.reduce_segments(tier, plus, y, places.cells) for y in _terms(tier, places, x, tangents)
    )
    return Expected(total, size, *_errors(fmt, allow, 2 * (places.counts - 1), 2))


def product_vjp(
    tier: Tier, fmt: Format, allow: Collection[str], places: Places, x: Array, grad: Array
) -> Expected:
    """By member. The whole product may be rounded to the format, and multiplied and divided there."""
    errors = _errors(fmt, allow, places.counts[places.cells], 2)
    return Expected(*_terms(tier, places, x, grad[places.cells]), *errors)
