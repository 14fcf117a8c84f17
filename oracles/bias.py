"""The test of stochastic rounding for bias, on the results of one call.

A value that lies the share f of the way from one number to the next must go to the next with the chance f.
So over any set of elements chosen by their exact values, the errors add up to about zero. Bernstein's
inequality says how nearly, if each element has a random number of its own.

Calls are never pooled, since a kernel with a fixed seed uses the same random numbers in each.
"""

from __future__ import annotations

from math import log

import numpy as np

from ..core.bias import Bias
from ..core.call import Array
from ..core.formats import Format
from .numbers.rounding import ulp_of

MOST = 2**17  # of a longer call, a sample is taken
_MOST_BEFORE = 1 / 32  # ulps of error before the rounding; beyond that, an element tells too little
_GRANTED = 2.0**-8 + 2.0**-12  # the bias of 8 random bits, on a value that float32 has rounded
_PARTS = 32
# The sets: each sign and both, with f in each whole, half, quarter and so on, down to one part.
_SIGNS = {"": (0, 1), "positive ": (0,), "negative ": (1,)}
_SETS = [(sign, k, _PARTS >> n) for sign in _SIGNS for n in range(6) for k in range(0, _PARTS, _PARTS >> n)]
_MEMBERS = np.array(
    [[s in _SIGNS[sign] and k <= i < k + n for s in (0, 1) for i in range(_PARTS)] for sign, k, n in _SETS]
)
# A false alarm has a chance of 1e-9 in a check of 2^16 calls: this is -log of each one-sided test's share.
_TAIL = log(2 * len(_SETS) * 2**16 / 1e-9)


def spacing(exact: Array, fmt: Format) -> Array:
    return ulp_of(np.nan_to_num(exact), fmt) if fmt.floating else np.ones_like(exact)


@np.errstate(all="ignore")
def bias_of(exact: Array, got: Array, before: Array, fmt: Format, needed: int) -> Bias:
    """From flat float64 arrays. `before` bounds each element's error before its rounding to `fmt`."""
    if not needed:  # rounding to nearest passes, though it is biased
        return Bias()
    ulp = spacing(exact, fmt)
    error, before, way = (got - exact) * np.sign(exact) / ulp, before / ulp, abs(exact) / ulp % 1
    usable = (way > 0) & (before <= _MOST_BEFORE) & (abs(error) < 1 + before)
    if fmt.floating:
        usable &= (abs(exact) < fmt.largest) & (fmt.zero | (exact > fmt.tiny))
    if not usable.any():
        return Bias(needed)
    error, slack, way = error[usable], before[usable] + _GRANTED, way[usable]
    cells = (exact[usable] < 0) * _PARTS + (way * _PARTS).astype(int)
    count, total, granted, variance = (
        (_MEMBERS * np.bincount(cells, x, 2 * _PARTS)).sum(-1)
        for x in (None, error, slack, way * (1 - way) + slack)
    )
    limit = granted + _TAIL / 3 + np.sqrt((_TAIL / 3) ** 2 + 2 * _TAIL * variance)
    k = int((abs(total) / limit).argmax()) if (abs(total) > limit).any() else 0
    sign, start, parts = _SETS[k]
    span = f" that lie {start / _PARTS:.3g} to {(start + parts) / _PARTS:.3g} ulp past a number"
    among = f"{sign}values{span * (parts < _PARTS)}" if k else ""
    return Bias(needed, len(way), float(total[k] / count[k]), float(limit[k] / count[k]), among)
