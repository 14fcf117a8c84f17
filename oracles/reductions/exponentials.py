"""Long sums of exponentials in the exact tier, in Python's integers: 500 times as quick as term by term.

e^x is e^k, for the whole number k nearest to x, times one entry from a table for each digit of x - k.
mpmath gives each e^k, and the number whose powers fill a table.
"""

from fractions import Fraction
from functools import lru_cache
from itertools import accumulate, repeat

import numpy as np

from ...core.call import Array
from ..functions.on_exact import exponential
from ..numbers.exact import Exact, power

_DIGIT = 14  # bits
_HALF = 2 ** (_DIGIT - 1)
_GUARD = 32  # bits, which cover the 2^13 roundings in filling a table


@lru_cache(maxsize=32)
def _table(place: int, precision: int) -> Array:
    """e^(d / 2^(14 place)) times 2^precision, to within 2. A digit d is its own index, of either sign."""
    bits = precision + _GUARD

    def powers(sign: int) -> list[int]:
        base = int(exponential(Exact.of(sign * power(-_DIGIT * place), bits + 8))[0].estimate() * 2**bits)
        found = accumulate(repeat(base, _HALF), lambda x, y: x * y >> bits)
        return [x >> _GUARD for x in found]

    return np.array([2**precision, *powers(1), *powers(-1)[::-1]], object)


class Exponentials:
    """e^(x - shift), for a flat array of floats that are finite or -inf."""

    def __init__(self, x: Array, shift: float, precision: int) -> None:
        # Terms that are exactly 1 stay rational, so that 1 plus a tiny rest is still known to exceed 1.
        self.precision, self.ones = precision, np.flatnonzero(x == shift)
        others = np.flatnonzero((x != shift) & (x > -np.inf))
        self.others = others[np.argsort(x[others])]
        whole = np.rint(rest := x[self.others])
        self.starts = np.flatnonzero(np.diff(whole, prepend=-np.inf))
        self.factors = [exponential(Exact.of(k, precision) - shift)[0] for k in whole[self.starts].tolist()]

        rest, entries = rest - whole, list[Array]()
        for place in range(1, precision // _DIGIT + 2):
            digits = np.rint(rest := rest * 2**_DIGIT)
            if digits.any() or not entries:
                entries.append(_table(place, precision)[digits.astype(np.intp)])
            if not (rest := rest - digits).any():
                break
        self.mantissas, self.unit = entries[0], power(-precision * min(len(entries), 2))
        for k, entry in enumerate(entries[1:]):  # the last product keeps all its bits
            self.mantissas = (self.mantissas >> precision if k else self.mantissas) * entry
        # Each entry is off by 2 units and each shift by 1, what is left of x is below 1, and e^(1/2) < 2.
        self.error = (6 * len(entries) + 2) * power(-precision)

    def total(self, weights: Array | None = None, unit: Fraction = Fraction(1)) -> Exact:
        """The sum, with each term times its weight, a Python integer, and times `unit`."""
        ones = len(self.ones) if weights is None else weights[self.ones].sum()
        found = Exact.of(ones * unit, self.precision)
        if not self.factors:
            return found
        terms, sizes = self.mantissas, np.diff(self.starts, append=len(self.others))
        if weights is not None:
            weights = weights[self.others]
            terms, sizes = terms * weights, np.add.reduceat(abs(weights), self.starts)
        either_way = found.enclosing(found.context.mpf([-1, 1])) * self.error
        sums = np.add.reduceat(terms, self.starts)
        for factor, own, size in zip(self.factors, sums, sizes.tolist(), strict=True):
            found += factor * (either_way * size + own * self.unit) * unit if size else 0
        return found
