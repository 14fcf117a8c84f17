"""Exact sums and products of numbers that share a segment, in either tier."""

import numpy as np

from ...core.call import Array
from ..numbers.real import Number
from ..numbers.tiers import Formula, Tier, plus

_LONG = 256  # terms; a longer sum is first condensed by exact float64 arithmetic


def times(x: Number, y: Number) -> Number:
    return x * y


def reduce_segments(tier: Tier, combine: Formula, numbers: Array, segments: Array) -> Array:
    """Combine the numbers that share a segment. The results come in the order of the segments' values."""
    order = np.argsort(segments, kind="stable")
    numbers, segments = numbers[order], segments[order]
    starts = np.flatnonzero(np.diff(segments, prepend=segments[:1] - 1))
    lengths = np.diff(starts, append=len(segments))
    # In place: after each round, every `step`th number of a segment holds those that follow it.
    heads, rank = np.arange(len(segments)), np.arange(len(segments)) - np.repeat(starts, lengths)
    left, step = np.repeat(lengths, lengths) - rank, 1
    while (going := (rank & step == 0) & (left > step)).any():
        heads, rank, left = heads[going], rank[going], left[going]
        numbers[heads] = tier.map(combine, numbers[heads], numbers[heads + step])
        step *= 2
    return numbers[starts]


def components(x: Array) -> tuple[Array, ...]:
    return (x.real, x.imag) if x.dtype.kind == "c" else (x,)


def float_sums(cells: Array, x: Array, count: int) -> Array:
    found = np.stack([np.bincount(cells, part, count) for part in components(x)], -1)
    return found.astype(float, copy=False).view(x.dtype)[:, 0]


def _fits(cells: Array, x: Array) -> bool:
    """Whether float64 adds these exactly: all are multiples of a unit, and no sum reaches 2^53 of it."""
    most = max(np.bincount(cells, abs(part)).max(initial=0) for part in components(x))
    if not 2.0**-900 < most < 2.0**900:
        return False
    unit = np.ldexp(1.0, np.frexp(most)[1] - 52)
    return all((np.rint(part / unit) * unit == part).all() for part in components(x))


def _condensed(cells: Array, x: Array) -> tuple[Array, Array]:
    """Fewer terms with the same sums, and their cells."""
    long = (np.bincount(cells) > _LONG)[cells] & (sum(map(abs, components(x))) < 2.0**990)
    terms, homes, owners = [x[~long]], [cells[~long]], cells[long]
    for part, direction in zip(components(x[long]), (1, 1j), strict=False):
        # Split each term into halves of up to 27 bits, and group them in bands of 4 binades. Then 2^21
        # halves from one band fit in 53 bits, so float64 adds them exactly.
        high = (part.copy().view(np.uint64) & np.uint64(2**64 - 2**26)).view(float)
        rounds = (len(part) >> 21) + 1
        keys = (owners * rounds + (np.arange(len(part)) >> 21)) * 512 + (high.view(np.int64) >> 54 & 511)
        distinct, bands = np.unique(keys, return_inverse=True)
        terms += [np.bincount(bands, half) * direction for half in (high, part - high)]
        homes += [distinct // (512 * rounds)] * 2
    return np.concatenate(terms), np.concatenate(homes)


def segment_sums(tier: Tier, cells: Array, count: int, x: Array) -> Array:
    """The sums of floats or numbers by their cells, each of which has at least one term."""
    if x.dtype.kind in "fc" and len(x) > _LONG:
        if _fits(cells, x):
            return tier.load(float_sums(cells, x, count))
        if np.bincount(cells).max() > _LONG:
            x, cells = _condensed(cells, x)
    return reduce_segments(tier, plus, tier.load(x), cells)
