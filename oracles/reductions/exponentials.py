"""Long sums of exponentials in the exact tier: a thousand times as quick as term by term.

e^x is e^k, for the whole number k nearest to x, times one entry from a table for each digit of x - k. mpmath
gives the numbers whose powers fill the tables. All else is arithmetic on long whole numbers. Each is
a row of *limbs*, highest first, so short that float64 adds their products without rounding.
"""

from collections.abc import Iterator, Sequence
from fractions import Fraction
from functools import cache, lru_cache, reduce
from itertools import accumulate, count, islice, pairwise, repeat, zip_longest
from operator import add

import numpy as np

from ...core.call import Array
from ...core.compile.kernel import Kernel, Record, Slot
from ...core.compile.lanes import Lanes
from ...core.targets.select import machine
from ...core.threads import one_blas_thread
from ..functions.on_exact import exponential
from ..numbers.exact import Exact, power

WIDEST = 4096  # the most that two finite x may differ by
FINEST = 768  # the highest precision, since the code for a product grows with its square
_DIGIT, _LIMB = 14, 16  # bits
_GUARD = 40  # bits, which cover the roundings in taking powers


def _powers(x: Fraction, most: int, bits: int) -> list[int]:
    """e^(j x) 2^bits for j from 0 to `most`, each to within 2. No j x may be above 1."""
    bits += _GUARD
    base = int(exponential(Exact.of(x, bits + 8))[0].estimate() * 2**bits)
    return [y >> _GUARD for y in accumulate(repeat(base, most), lambda y, z: y * z >> bits, initial=2**bits)]


@lru_cache(maxsize=16)
def _table(place: int, limbs: int) -> Array:
    """e^(d / 2^(14 place)), at index d, which may be negative. The first limb is the whole part."""
    step, bits = power(-_DIGIT * place), _LIMB * (limbs - 1)
    entries = _powers(step, 2**_DIGIT, bits) + _powers(-step, 2**_DIGIT, bits)[:0:-1]
    words = np.frombuffer(b"".join(x.to_bytes(2 * limbs) for x in entries), ">u2")
    return words.astype(np.uint16).view(f"V{2 * limbs}")


def _digits(x: Array, exponent: int, bits: int) -> Iterator[Array]:
    """All of x, as whole numbers below 2^bits, in units of 2^exponent, 2^(exponent - bits) and so on."""
    for unit in count(exponent, -bits):
        # Cut towards zero, since a digit that is rounded up could overflow.
        yield (digit := np.trunc(np.ldexp(x, -unit)))
        if not (x := x - np.ldexp(digit, unit)).any():
            return


def _product(a: Record, b: Record) -> list[Record]:
    """Less its lowest limbs, which come to under 2 `len(a)` units of the last limb but one."""
    a, b = ([x.to("u64") for x in factor] for factor in (a, b))
    found, carry = list[Lanes](), a[0].like(0)
    for place in reversed(range(len(a))):
        column = sum((a[k] * b[place - k] for k in range(place + 1)), carry)
        found, carry = [column.to("u16"), *found], column >> _LIMB
    return [found]


@cache
def _kernel(limbs: int) -> Kernel:
    return Kernel("a product of long numbers", [Slot("u16", limbs)] * 2, _product)


def _times(a: Array, b: Array) -> Array:
    machine("cpu").map(_kernel(a.itemsize // 2), [a, b], [found := np.empty_like(a)])
    return found


def _joined(limbs: Array, bits: int) -> Array:
    """As Python's integers."""
    return np.asarray(sum(limb << bits * k for k, limb in enumerate(limbs[::-1])), object)


class Exponentials:
    """e^(x - shift), for a flat array of floats that are finite or -inf."""

    def __init__(self, x: Array, shift: float, precision: int) -> None:
        # Terms that are exactly 1 stay rational, so that 1 plus a tiny rest is still known to exceed 1.
        ones, others = np.flatnonzero(x == shift), np.flatnonzero((x != shift) & (x > -np.inf))
        whole = np.rint(x[others])
        top = whole.max() if len(others) else shift
        order = np.argsort(depths := (top - whole).astype(np.int16), kind="stable")
        self.order, self.precision = np.concatenate([ones, others[order]]), precision
        self.factor = exponential(Exact.of(float(top), precision) - shift)[0]

        # The terms now lie in runs: the ones, and then those of each k. A run's e^(k - top) is in `scales`.
        sizes = np.bincount(depths)
        self.runs = list(pairwise(np.cumsum([0, len(ones), *sizes[sizes > 0]]).tolist()))
        self.bits = precision + 3 * len(sizes) // 2
        self.scales = np.array(_powers(Fraction(-1), len(sizes), self.bits), object)[np.flatnonzero(sizes)]

        limbs = precision * 7 // 8 // _LIMB  # the first precision must tell a float64 error to 60 bits
        rest = np.concatenate([np.zeros(len(ones)), (x[others] - whole)[order]])
        digits = list(islice(_digits(rest, -_DIGIT, _DIGIT), _LIMB * limbs // _DIGIT + 1))
        places = [k for k, digit in enumerate(digits, 1) if digit.any()] or [1]
        entries = (_table(k, limbs).take(digits[k - 1].astype(np.intp)) for k in places)
        self.limbs = reduce(_times, entries).view(np.uint16).reshape(-1, limbs).astype(float).T
        # Each product loses 2 `limbs` units of the last limb but one, and each entry far less. e^(1/2) < 2.
        self.error = 5 * limbs * len(places) * power(-_LIMB * (limbs - 2))

    def total(self, added: Sequence[Array], taken: Sequence[Array] = ()) -> Exact:
        """The sum, with each term times a weight: the `added` less the `taken`, which are finite and flat."""
        parts = [sign * x[self.order] for sign, some in ((1, added), (-1, taken)) for x in some]
        bits = 53 - _LIMB - (len(parts) * len(self.order)).bit_length()  # so that no sum below is rounded
        exponent = max(int(np.frexp(abs(x).max())[1]) for x in parts) - bits
        columns = zip_longest(*(_digits(x, exponent, bits) for x in parts), fillvalue=0)
        weights = np.array([reduce(add, column) for column in columns])
        with one_blas_thread():
            sums = np.stack([self.limbs[:, i:j] @ weights[:, i:j].T for i, j in self.runs], -1)
        sizes = np.add.reduceat(abs(weights), [i for i, _ in self.runs[1:]], 1)
        sums, sizes = (x.astype(np.int64).astype(object) for x in (sums, sizes))
        ones, *others = _joined(_joined(sums, _LIMB), bits) * power(-_LIMB * (len(self.limbs) - 1))

        unit, size = power(exponent - bits * (len(weights) - 1)), _joined(sizes, bits).dot(self.scales)
        found = Exact.of(ones * unit, self.precision)
        if not size:
            return found
        rest = found.enclosing(found.context.mpf([-1, 1])) * (size * self.error) + np.dot(others, self.scales)
        return found + self.factor * found.enclosing(rest.interval()) * (unit * power(-self.bits))
