"""What a sound sum may get wrong, in whatever order it adds its terms. Every op with a sum asks here.

Each addition rounds once in the accumulator, and no term passes through more than n - 1 of them. So a sum
of n terms is within ((1 + u)^(n-1) - 1) times the sum of their magnitudes, and is then rounded to the dtype.
Adding a zero is exact, so n counts only the terms that are not zero.
"""

from collections.abc import Callable, Collection
from dataclasses import replace
from math import nan
from typing import NamedTuple

import numpy as np

from ..core.call import Array
from ..core.formats import F32, Format
from .numbers.tiers import Tier, as_double
from .oracle import Expected, Standard

TF32_BITS = 11


class Bound(NamedTuple):
    """An error of up to `slack` times a magnitude, plus `floor` times the dtype's smallest subnormal."""

    slack: Array | float = 0.0
    floor: Array | float = 0.0

    def then(self, other: "Bound") -> "Bound":
        """This error, followed by the other."""
        return Bound(self.slack * (1 + other.slack) + other.slack, self.floor + other.floor)

    def unless(self, exact: Array | bool) -> tuple[Array, Array]:
        """The slack and the floor for an `Expected`: zero where there is no error."""
        return np.where(exact, 0.0, self.slack), np.where(exact, 0.0, self.floor)


def roundings(count: Array | float, fmt: Format) -> Bound:
    """(1 + u)^n - 1, which unlike the usual n u / (1 - n u) holds for every n. It is kept finite."""
    growth = np.asarray(count * np.log1p(2.0**-fmt.precision))
    return Bound(np.expm1(np.minimum(np.maximum(growth, 0, out=growth), 40, out=growth), out=growth))


def accumulator(fmt: Format, allow: Collection[str]) -> Format:
    """The real format in which a sound implementation adds."""
    return fmt.part if "narrow-accumulation" in allow or fmt.precision > F32.precision else F32


def sum_bound(fmt: Format, allow: Collection[str], terms: Array | int, term_ulps: float = 0) -> Bound:
    """Each term may itself be off by `term_ulps` of the dtype."""
    each = Bound(term_ulps * 2.0 ** (1 - fmt.precision), term_ulps * terms)
    return each.then(roundings(terms - 1, accumulator(fmt, allow)))


def dot_bound(fmt: Format, standard: Standard, terms: Array | int, pieces: int, products: bool) -> Bound:
    """For a sum of numbers or of products, made of `pieces` sums that may each be rounded to the dtype."""
    allow = standard.allow
    work, bound = accumulator(fmt, allow), sum_bound(fmt, allow, terms)
    if products:
        bound = bound.then(roundings(1, work))
        if standard.target == "cuda" and work.bits < 64:  # tensor cores truncate, which is a whole ulp
            bound = bound.then(roundings(terms + 2, work))
        if fmt.tiny**2 < work.tiny:  # a product may underflow
            bound = bound.then(Bound(floor=terms))
        if cuts_to_tf32(fmt, allow):  # both factors may be truncated, which is a whole ulp
            bound = bound.then(cut := Bound(2.0 ** (1 - TF32_BITS))).then(cut)
    if pieces > 1:
        bound = bound.then(roundings(1, fmt)).then(Bound(floor=pieces))
    if "flush-subnormals" in allow and work.emin == fmt.emin:  # each partial sum may be flushed
        bound = bound.then(Bound(floor=terms * 2.0**fmt.precision))
    return bound


def cuts_to_tf32(fmt: Format, allow: Collection[str]) -> bool:
    return "tf32" in allow and fmt.part is F32


def is_probe(fmt: Format, allow: Collection[str], whole: Array | np.bool, magnitude: Array | float) -> Array:
    """Which sums are probes: exact in any order, and so are held to their last rounding alone.

    Their terms are `whole` numbers, and the accumulator holds every whole number up to their `magnitude`.
    """
    return np.asarray(whole & (magnitude <= 2 ** min(accumulator(fmt, allow).precision, F32.precision)))


class Reach(NamedTuple):
    """How far a sum's partial sums can go, in plain float64."""

    up: Array  # the sum of its finite positive terms
    down: Array  # that of the negative ones, as a magnitude
    finite: Array | bool = True  # whether all its terms are


def reach_of(terms: Array, add: Callable[[Array], Array]) -> Reach:
    """`add` sums an array like `terms`, as the op does. Complex terms have no side, and may go to either."""
    finite = np.isfinite(terms)
    terms, none_lost = np.where(finite, terms, 0), add(~finite) == 0
    if terms.dtype.kind == "c":
        return Reach(size := add(abs(terms)), size, none_lost)
    return Reach(add(np.maximum(terms, 0)), add(np.maximum(-terms, 0)), none_lost)


def unspecified(tier: Tier, scale: Array, where: Array) -> Array:
    return np.where(where, tier.load(np.array(nan)), scale) if where.any() else scale


def excusing_overflow(
    tier: Tier, found: Expected, standard: Standard, held_in: Format, reach: Callable[[], Reach]
) -> Expected:
    """Leave unjudged an infinity or a NaN that some order gives, because a partial sum overflows.

    `held_in` is the narrowest format that a partial sum passes through. `reach` is called only if a result
    is not finite. An implementation that promises its own accuracy, as the engine does, is not excused.
    """
    scale, slack = found.scale, found.slack
    if scale is None or slack is None or standard.budget_binds_sums:
        return found

    @np.errstate(all="ignore")
    def scale_for(got: Array) -> Array:
        if np.isfinite(got := as_double(got)).all():
            return scale
        *sides, finite = reach()
        # The 1% margin covers the roundings in working out the reach.
        up, down = (side * (1 + slack) >= 0.99 * held_in.largest for side in sides)
        if got.dtype.kind == "c":
            return unspecified(tier, scale, ~np.isfinite(got) & (up | down))
        # NaN needs an overflow each way. One will do if a term is infinite, or if overflow gives NaN.
        lost = np.isnan(got) & np.where(finite & held_in.infinities, up & down, up | down)
        return unspecified(tier, scale, lost | (finite & np.isinf(got) & np.where(got > 0, up, down)))

    return replace(found, scale_for=scale_for)
