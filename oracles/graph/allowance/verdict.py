"""The three tests of a kernel's errors.

Each element must be within its limit. The errors together must be no larger than their variance says.
And they must not add up to one factor, as a truncation or a slightly wrong constant gives.
"""

from collections.abc import Sequence
from math import sqrt
from typing import NamedTuple

import numpy as np

from ....core.call import Array
from ....core.compile.lanes import Lanes, maximum, minimum, where
from ....core.formats import Format
from .estimate import MARGIN, SIGMAS, SQUARED
from .steps import Lane

_NO_LIMIT = 2.0**1000


class Marks(NamedTuple):
    """For each element of a tile."""

    exact: Array
    variance: Array
    systematic: Array
    limit: Array
    share: Array  # the error over the limit; negative where the element is unspecified
    ulps: Array  # negative where the comparison is not between finite numbers
    error: Array


def mark(x: Lane, more: Sequence[Lane], given: Sequence[Lanes]) -> list[Lanes]:
    got, exact, (normal, scale, most, reach) = more[0].value, x.value, given[:4]
    variance, systematic, worst = x.errors or [exact.like(0)] * 3
    likely = where((worst > 1 / SQUARED) & (worst < SQUARED), SIGMAS * variance.sqrt() + systematic, np.inf)
    limit = minimum(likely, MARGIN * worst)
    error = got - exact if x.low is None else got - exact - x.low
    size, finite = abs(error), error.isfinite()
    share = where(got.equals(exact) & ~finite, 0, where(size.equals(0), 0, minimum(size / limit, np.inf)))
    share = where(~(abs(exact) <= reach) | (limit > most), -1, share)
    binade = maximum(abs(exact), normal).bits & 0x7FF << 52
    inverse = (binade.like(0x7FE << 52) - binade).view("f64")  # 1 / 2^k, with no division
    ulps = where(scale > 0, size * inverse * scale, size)
    ulps = where(finite & (share >= 0), minimum(ulps, 2.0**127), -1)
    return [exact, variance, systematic, limit, share.to("f32"), ulps.to("f32"), error]


def mark_numbers(fmt: Format, infinities: bool) -> list[float]:
    if not fmt.floating:
        return [1, 0, _NO_LIMIT, np.inf]
    return [
        fmt.normal,
        2.0 ** (fmt.precision - 1),
        min(max(fmt.largest, 2.0**128), _NO_LIMIT),
        np.inf if infinities else fmt.largest,
    ]


class Statistics(NamedTuple):
    """Each is 1 at its limit."""

    noise: float = 0  # the root mean square of the errors, in standard deviations
    scale: float = 0  # the factor that fits them best
    factor: float = 0  # that factor less one
    beyond: float = 0  # the share of elements that are off by more than two standard deviations


def statistics(sample: Marks) -> Statistics:
    usable = (sample.variance > 0) & (sample.ulps >= 0) & (sample.share <= 1)
    if not (count := int(np.count_nonzero(usable))):
        return Statistics()
    exact, variance, systematic, error = (
        x[usable] for x in (sample.exact, sample.variance, sample.systematic, sample.error)
    )
    # An allowance that is nearly all systematic says little about its random part.
    sigma = np.sqrt(variance + np.square(systematic / 4))
    excess, size = np.maximum(abs(error) - systematic, 0) / sigma, exact / sigma
    # A few elements may have a large mean square by chance.
    noise = sqrt(excess @ excess / (count * MARGIN**2 + 120))
    if not 0 < (weight := size @ size) < np.inf:
        return Statistics(noise, beyond=float(np.mean(excess > 2)))
    pull = size @ (error / sigma)
    scale = (abs(pull) - abs(size) @ (systematic / sigma)) / sqrt(weight) / max(SIGMAS, sqrt(count) / 2)
    return Statistics(noise, float(scale), float(pull / weight), float(np.mean(excess > 2)))
