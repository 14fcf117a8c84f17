"""The exact sum of each cell's members."""

from functools import partial

import numpy as np

from ...core.call import Array, Budget, Measure
from ...core.formats import Format
from ..bounds import accumulator, excusing_overflow, is_probe, reach_of, sum_bound
from ..numbers.real import Complex, Real, where
from ..numbers.tiers import Tier
from ..oracle import Expected, Standard
from ..reductions.segments import components, float_sums, segment_sums, times
from .places import Places


def sum_budget(fmt: Format) -> Budget:
    measure: Measure = "norm" if fmt.kind == "complex" else "terms"
    return Budget(0.5, measure, "half an ulp, plus what any order of summation may leave")


def totals(tier: Tier, places: Places, x: Array) -> Array:
    """`x` holds the members, as floats or as numbers."""
    return segment_sums(tier, places.cells, places.size, x)


def magnitudes(tier: Tier, places: Places, x: Array, unspecified: Array) -> Array:
    """A close upper bound on the sum of the magnitudes of the members' finite parts."""
    parts = [np.where(np.isfinite(part), abs(part), 0) for part in components(x)]
    exponents = np.clip(np.frexp(places.top(np.maximum(parts[0], parts[-1])))[1], -1000, 1000)
    powers = np.ldexp(1.0, exponents)
    scaled = [part / powers[places.cells] for part in parts]
    sizes = np.bincount(places.cells, scaled[0] if len(parts) == 1 else np.hypot(*scaled), places.size)
    sizes = sizes * (1 + (places.counts + len(parts) - 2) * 2.0**-52)
    found: Array = tier.map(times, np.where(unspecified, np.nan, sizes), powers)
    return found


def size_unless(x: Real | Complex, unspecified: Real) -> Real:
    return where(unspecified.iszero(), abs(x), float("nan"))


@np.errstate(all="ignore")
def summed(
    tier: Tier, fmt: Format, standard: Standard, places: Places, x: Array, derivative: bool, total: Array
) -> Expected:
    """The members' `total`, with its bounds. It is flat, by cell."""
    allow = standard.allow
    if x.dtype == object:
        return Expected(total)
    unspecified = places.count(~np.isfinite(x)) > 0
    if not derivative:  # with one part infinite, there is no norm to measure the other by
        unspecified &= (fmt.kind == "complex") & (places.counts > 2)
    magnitude = np.bincount(places.cells, sum(map(abs, components(x))), places.size)
    probe = is_probe(fmt, allow, places.count(x != np.rint(x)) == 0, magnitude)
    # An exact sum is measured in its own ulps, so that one lost term shows.
    own = np.where(probe[places.cells], 0, x)
    own[: places.size] = np.where(probe, float_sums(places.cells, x, places.size), own[: places.size])
    bound = sum_bound(fmt, allow, places.count(x != 0))
    found = Expected(total, magnitudes(tier, places, own, unspecified), *bound.unless(probe))
    add = partial(np.bincount, places.cells, minlength=places.size)
    return excusing_overflow(tier, found, standard, accumulator(fmt, allow), lambda: reach_of(x, add))
