"""Taylor series with bounds on their error, and the constants and tables that the compiled tiers need."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from fractions import Fraction
from functools import cache
from math import factorial, prod
from typing import Any

import numpy as np

from ...core.call import Array
from ...core.compile.cache import cached, sources
from ...core.compile.lanes import Lanes, exponent_field, fma, lookup, maximum, minimum, power_of_two

SATURATION = 2**15
MILLS_REACH = 256  # of the table
SMALL = 2.0**-10
UNIT = 2.0**-53


@dataclass(frozen=True)
class Series:
    """For |z| <= reach. From the first term left out, each is under half of the one before."""

    terms: Sequence[Fraction]
    reach: float

    @staticmethod
    def of(term: Callable[[int], Fraction], reach: float) -> Series:
        return Series([term(n) for n in range(24)], reach)

    def size(self, n: int) -> float:
        return abs(float(self.terms[n])) * self.reach**n

    def error(self, count: int, doubled: int = 0) -> float:
        """A bound for Horner's rule on `count` terms, the first `doubled` of them in double words.

        In plain steps, term n meets its own rounding, one for each step, and one for each power of z.
        """
        plain = sum(self.size(n) * (2 * (n - doubled) + 2) * UNIT for n in range(doubled, count))
        return 2 * self.size(count) + 1.01 * plain + sum(map(self.size, range(count))) * 2.0**-96

    def slope(self, count: int) -> float:
        """A bound on the derivative of the first `count` terms."""
        return 1.01 * sum(n * self.size(n) for n in range(count)) / self.reach


# Each leaves out the leading terms, which the caller adds exactly.
EXP = Series.of(lambda n: Fraction(1, factorial(n + 2)), 0.35)  # (e^z - 1 - z) / z^2
ATANH = Series.of(lambda n: Fraction(1, 2 * n + 3), 0.03)  # (atanh s - s) / s^3 in s^2
SIN = Series.of(lambda n: Fraction((-1) ** (n + 1), factorial(2 * n + 3)), 0.62)  # (sin r - r) / r^3 in r^2
COS = Series.of(lambda n: Fraction((-1) ** (n + 1), factorial(2 * n + 2)), 0.62)  # (cos r - 1) / r^2 in r^2
TANH = Series([Fraction(-1, 3), Fraction(2, 15), Fraction(-17, 315), Fraction(62, 2835)], SMALL**2)
INTEGRAL = Series.of(lambda n: Fraction(-1, 2) ** (n + 1) / (factorial(n + 1) * (2 * n + 3)), SMALL**2)
# a M(a) in 1 / a^2, for Mills's ratio M. It diverges, but its error is less than the first term left out.
MILLS_TAIL = Series.of(lambda n: Fraction((-1) ** n * prod(range(1, 2 * n, 2))), 1.01 / MILLS_REACH**2)


def horner(z: Lanes, terms: Sequence[Lanes | Fraction]) -> Lanes:
    *lower, total = (x if isinstance(x, Lanes) else z.like(float(x)) for x in terms)
    for term in reversed(lower):
        total = fma(total, z, term)
    return total


def _stored(build: Callable[[Any], list[Any]]) -> Callable[[], Array]:
    """A table that mpmath works out once, and that is then kept beside the compiled code."""

    def fresh() -> bytes:
        from mpmath import MPContext

        return np.array(build(MPContext()), float).tobytes()

    key = (build.__name__, sources("oracles/functions/taylor.py"))
    return cache(lambda: np.frombuffer(cached(key, fresh)))


def _words(x: Any, count: int) -> list[float]:
    return [float(x), *_words(x - float(x), count - 1)] if count else []


@_stored
def _constants(mp: Any) -> list[Any]:
    mp.prec = 400
    return [_words(x, 4) for x in (+mp.ln2, mp.pi / 2, mp.npdf(0))]


def constant_words(name: str) -> list[float]:
    """Four floats whose sum is the constant, within 2^-200."""
    return list(map(float, _constants().reshape(3, 4)[["log 2", "pi / 2", "density"].index(name)]))


@_stored
def _turns(mp: Any) -> list[Any]:
    mp.prec, rows = 1400, []
    quarter = 2 / mp.pi
    for exponent in range(-1, 1024):
        turn = mp.ldexp(quarter, exponent - 52)
        turn -= 4 * mp.nint(turn / 4)
        first = mp.ldexp(mp.nint(mp.ldexp(turn, 50)), -50)
        rows.append([float(first), *_words(turn - first, 3)])
    return rows


def ulp_in_quarter_turns(unit: int) -> Fraction:
    """2^unit 2 / pi, modulo 4 or a multiple of it."""
    row = max(unit + 53, 0)
    return sum(map(Fraction, _turns()[4 * row : 4 * row + 4]), Fraction(0)) * Fraction(2) ** (unit + 53 - row)


def quarter_turns(x: Lanes) -> tuple[Lanes, Lanes, Lanes, list[Lanes]]:
    """k, whole, m and c, with x 2 / pi = k + whole + m (c[0] + c[1] + c[2] ± 2^-210) modulo 4.

    k is an integer that leaves at most 0.501, m is below 2^53, and c[i] is within 2^-(51 + 53 i).
    """
    exponent = minimum(maximum(exponent_field(x), -1), 1023)
    row = (exponent + (2.0**52 + 1)).bits << 2 & 0x1FFF
    first, *rest = (lookup(_turns(), row + i) for i in range(4))
    m = x * power_of_two(52 - exponent)
    # `first` is zero unless m is an integer. So these are multiples of 2^-50 below 8, and are exact.
    product = m * first
    whole = fma(m, first, -4 * (product * 0.25).rint())
    k = fma(m, rest[0], whole).rint()
    return k, whole - k, m, rest


def quadrant(k: Lanes, quarters: int) -> tuple[Lanes, Lanes]:
    """For sin(r + (k + quarters) pi / 2): whether it is ±sin r and not ±cos r, and whether it is minus."""
    # Adding 2^52 puts the whole number in the low bits; 64 keeps it positive, and is a multiple of 4.
    bits = (k + (2.0**52 + 64 + quarters)).bits
    return (bits & 1).equals(0), (bits & 2).equals(2)


# Mills's ratio is expanded about 32 nodes in each binade of a + 1, in the offset over that binade's start.
MILLS_TERMS, MILLS_DOUBLED = 16, 7
_COLUMNS = MILLS_TERMS + 1 + MILLS_DOUBLED


@_stored
def _mills(mp: Any) -> list[Any]:
    mp.prec, rows = 400, []
    for place in range(8 * 32 + 1):
        start = 2 ** (place // 32)
        a = mp.mpf(start) * (32 + place % 32) / 32 - 1
        # The ratio M satisfies M' = a M - 1.
        c = [ratio := mp.ncdf(-a) / mp.npdf(a), a * ratio - 1]
        for n in range(1, MILLS_TERMS):
            c.append((a * c[n] + c[n - 1]) / (n + 1))
        c = [term * start**n for n, term in enumerate(c)]
        rows.append([*map(float, c), *(_words(term, 2)[1] for term in c[:MILLS_DOUBLED])])
    return rows


@cache
def mills_bounds() -> Series:
    """Bounds on each row's terms, relative to its first. No term is over twice the one before."""
    rows = _mills().reshape(-1, _COLUMNS)[:, : MILLS_TERMS + 1]
    return Series([Fraction(1.001 * x) for x in abs(rows / rows[:, :1]).max(0)], 1.001 / 64)


def _mills_node(a: Lanes) -> Lanes:
    """The node nearest to a + 1, as the top 17 bits of a float. It is in the table for any a."""
    # Just under half, so that rounding a + 1 never picks a node over twice a.
    return ((minimum(abs(a), MILLS_REACH) + 1).bits + (2**46 - 2)) >> 47


def mills_scale(a: Lanes) -> Lanes:
    """The power of two that turns a distance from the nearest node into an offset."""
    return power_of_two(-exponent_field((_mills_node(a) << 47).view("f64")))


def mills_row(a: Lanes) -> tuple[Lanes, list[Lanes], list[Lanes]]:
    """The exact offset from the nearest node, that node's terms, and the low words of the first few."""
    rounded = _mills_node(a)
    row = (rounded - (1023 << 5)) * _COLUMNS
    columns = [lookup(_mills(), row + i) for i in range(_COLUMNS)]
    offset = (a - ((rounded << 47).view("f64") - 1)) * mills_scale(a)
    return offset, columns[:MILLS_TERMS], columns[MILLS_TERMS + 1 :]
