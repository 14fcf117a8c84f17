"""An oracle's exact values as plain float64, for work that decides no verdict."""

from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from ...core.call import Array, Call
from ...oracles.numbers.exact import PRECISIONS, Undecided
from ...oracles.numbers.tiers import PRECISE, ExactTier, double_words
from ...oracles.oracle import Expected, Oracle, Standard, expected_of


class Estimate(NamedTuple):
    """Flat arrays, one element for each of an output's."""

    value: Array  # float64 or complex128
    rest: Array  # the exact value less `value`
    scale: Array  # the sum of the terms' magnitudes; NaN where the result is unspecified


def _expected(oracle: Oracle, call: Call, standard: Standard) -> Sequence[Expected | None]:
    if oracle.compiled:
        return expected_of(oracle, PRECISE, call, standard)
    for precision in PRECISIONS:
        with suppress(Undecided):
            return expected_of(oracle, ExactTier(precision), call, standard)
    return [None] * len(oracle.signature.returned(call.mode))


def estimates(oracle: Oracle, call: Call, standard: Standard) -> list[Estimate | None]:
    found: list[Estimate | None] = []
    for reference in _expected(oracle, call, standard):
        if reference is None:
            found.append(None)
            continue
        value, rest = double_words(reference.value)
        if reference.scale is None:
            scale = np.where(np.isnan(value), 0, abs(value))
        else:
            scale = double_words(np.broadcast_to(reference.scale, reference.value.shape))[0]
        found.append(Estimate(value, rest, scale))
    return found
