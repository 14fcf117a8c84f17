"""An oracle's exact values as plain float64, for work that decides no verdict."""

from typing import NamedTuple

import numpy as np

from ...core.call import Array, Call
from ...oracles.numbers.tiers import PRECISE, PreciseTier, Tier, double_words
from ...oracles.oracle import Oracle, Standard, expected_of


class Estimate(NamedTuple):
    """Flat arrays, one element for each of an output's."""

    value: Array  # float64 or complex128
    rest: Array  # the exact value less `value`
    scale: Array  # the sum of the terms' magnitudes; NaN where the result is unspecified


def _words(tier: Tier, numbers: Array) -> tuple[Array, Array]:
    """The filter for narrow formats has no second word."""
    if isinstance(tier, PreciseTier):
        return double_words(numbers)
    return (value := tier.nearby(numbers).flatten()), np.zeros_like(value)


def estimates(oracle: Oracle, call: Call, standard: Standard) -> list[Estimate | None]:
    found: list[Estimate | None] = []
    tier = oracle.filter_under(standard, call) or PRECISE
    for reference in expected_of(oracle, tier, call, standard):
        if reference is None:
            found.append(None)
            continue
        value, rest = _words(tier, reference.value)
        if reference.scale is None:
            scale = np.where(np.isnan(value), 0, abs(value))
        else:
            scale = _words(tier, np.broadcast_to(reference.scale, reference.value.shape))[0]
        found.append(Estimate(value, rest, scale))
    return found
