"""The exact sum of each cell's members."""

from functools import partial

import numpy as np

from ...core.call import Array, Budget, Measure
from ...core.formats import Format
from .. import sums
from ..bounds import accumulator, excusing_overflow, is_probe, reach_of, sum_bound
from ..numbers.real import Complex, Real, where
from ..numbers.tiers import Tier, plus
from ..oracle import Expected, Standard
from .places import Places

_LONG = 256  # terms; a longer sum is first condensed by exact float64 arithmetic


def sum_budget(fmt: Format) -> Budget:
    measure: Measure = "norm" if fmt.kind == "complex" else "terms"
    return Budget(0.5, measure, "half an ulp, plus what any order of summation may leave")


def _parts(x: Array) -> tuple[Array, ...]:
    return (x.real, x.imag) if x.dtype.kind == "c" else (x,)


def _float_sums(cells: Array, x: Array, count: int) -> Array:
    found = np.stack([np.bincount(cells, part, count) for part in _parts(x)], -1)
    return found.astype(float, copy=False).view(x.dtype)[:, 0]


def _fits(places: Places, x: Array) -> bool:
    """Whether float64 adds these exactly: all are multiples of a unit, and no sum reaches 2^53 of it."""
    most = max(np.bincount(places.cells, abs(part)).max(initial=0) for part in _parts(x))
    if not 2.0**-900 < most < 2.0**900:
        return False
    unit = np.ldexp(1.0, np.frexp(most)[1] - 52)
    return all((np.rint(part / unit) * unit == part).all() for part in _parts(x))


def _condensed(places: Places, x: Array) -> tuple[Array, Array]:
    """Fewer terms with the same sums, and their cells."""
    long = (places.counts > _LONG)[places.cells] & (sum(map(abs, _parts(x))) < 2.0**990)
    terms, cells = [x[~long]], [places.cells[~long]]
    owners = places.cells[long]
    for part, direction in zip(_parts(x[long]), (1, 1j), strict=False):
        # Split each term into halves of up to 27 bits, and group them in bands of 4 binades. Then 2^21
        # halves from one band fit in 53 bits, so float64 adds them exactly.
        high = (part.copy().view(np.uint64) & np.uint64(2**64 - 2**26)).view(float)
        rounds = (len(part) >> 21) + 1
        keys = (owners * rounds + (np.arange(len(part)) >> 21)) * 512 + (high.view(np.int64) >> 54 & 511)
        distinct, bands = np.unique(keys, return_inverse=True)
        terms += [np.bincount(bands, half) * direction for half in (high, part - high)]
        cells += [distinct // (512 * rounds)] * 2
    return np.concatenate(terms), np.concatenate(cells)


def totals(tier: Tier, places: Places, x: Array) -> Array:
    """`x` holds the members, as floats or as numbers."""
    cells = places.cells
    if x.dtype.kind in "fc" and len(x) > _LONG:
        if _fits(places, x):
            return tier.load(_float_sums(cells, x, places.size))
        if places.counts.max() > _LONG:
            x, cells = _condensed(places, x)
    return sums.reduce_segments(tier, plus, tier.load(x), cells)


def magnitudes(tier: Tier, places: Places, x: Array, unspecified: Array) -> Array:
    """A close upper bound on the sum of the magnitudes of the members' finite parts."""
    parts = [np.where(np.isfinite(part), abs(part), 0) for part in _parts(x)]
    exponents = np.clip(np.frexp(places.top(np.maximum(parts[0], parts[-1])))[1], -1000, 1000)
    powers = np.ldexp(1.0, exponents)
    scaled = [part / powers[places.cells] for part in parts]
    sizes = np.bincount(places.cells, scaled[0] if len(parts) == 1 else np.hypot(*scaled), places.size)
    sizes = sizes * (1 + (places.counts + len(parts) - 2) * 2.0**-52)
    found: Array = tier.map(sums.times, np.where(unspecified, np.nan, sizes), powers)
    return found


def size_unless(x: Real | Complex, unspecified: Real) -> Real:
    return where(unspecified.iszero(), abs(x), float("nan"))


@np.errstate(all="ignore")
def summed(
    tier: Tier, fmt: Format, standard: Standard, places: Places, x: Array, derivative: bool
) -> Expected:
    """Flat, by cell."""
    total, allow = totals(tier, places, x), standard.allow
    if x.dtype == object:
        return Expected(total)
    unspecified = places.count(~np.isfinite(x)) > 0
    if not derivative:  # with one part infinite, there is no norm to measure the other by
        unspecified &= (fmt.kind == "complex") & (places.counts > 2)
    magnitude = np.bincount(places.cells, sum(map(abs, _parts(x))), places.size)
    probe = is_probe(fmt, allow, places.count(x != np.rint(x)) == 0, magnitude)
    # An exact sum is measured in its own ulps, so that one lost term shows.
    own = np.where(probe[places.cells], 0, x)
    own[: places.size] = np.where(probe, _float_sums(places.cells, x, places.size), own[: places.size])
    bound = sum_bound(fmt, allow, places.count(x != 0))
    found = Expected(total, magnitudes(tier, places, own, unspecified), *bound.unless(probe))
    add = partial(np.bincount, places.cells, minlength=places.size)
    return excusing_overflow(tier, found, standard, accumulator(fmt, allow), lambda: reach_of(x, add))
