"""The exact tier's number: a rational, plus an mpmath interval for whatever is not rational.

Keeping the two apart lets a saturating function be its limit plus a signed remainder. tanh(1e6) is then
known to lie below 1, which no precision would show if they were added up.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from fractions import Fraction
from functools import cache, lru_cache
from typing import Any

import numpy as np

from .real import Condition, Constant, Real
from .rounding import floor_log2

# In bits. An element that the last cannot decide is reported as `unsettled`.
PRECISIONS = (192, 768, 3072, 12288)
# No format comes near 2^±FAR, so an exponent beyond that is clamped, which keeps fractions short.
FAR = 2**14
ZERO = Fraction(0)


class Undecided(Exception):
    """The interval is too wide to answer. A higher precision may."""


@cache
def intervals(precision: int) -> Any:
    """A private mpmath context, since the precision of the public one is global."""
    from mpmath.ctx_iv import MPIntervalContext

    context = MPIntervalContext()
    context.prec = precision
    return context


@lru_cache(maxsize=256)
def _rational_interval(top: int, bottom: int, precision: int) -> Any:
    return intervals(precision).mpf(top) / bottom


def _ieee(operation: Callable[[Any, Any], Any], *operands: float) -> float:
    with np.errstate(all="ignore"):
        return float(operation(*map(np.float64, operands)))


class Exact(Real):
    """`rational + rest`. `rational` is a float only for a zero, an infinity or NaN, with no rest."""

    __slots__ = ("_bounds", "precision", "rational", "rest")

    def __init__(self, rational: Fraction | float, rest: Any = None, precision: int = PRECISIONS[0]) -> None:
        self.rational: Any = rational if rational or rest is not None or type(rational) is float else 0.0
        self.rest, self.precision = rest, precision
        self._bounds: tuple[Fraction, Fraction] | None = None

    def __repr__(self) -> str:
        return f"Exact({self.rational}, {self.rest})"

    @staticmethod
    def of(value: Constant, precision: int = PRECISIONS[0]) -> Exact:
        special = isinstance(value, float) and (value == 0 or not math.isfinite(value))
        return Exact(float(value) if special else Fraction(value), None, precision)

    def constant(self, value: Constant) -> Exact:
        return Exact.of(value, self.precision)

    @property
    def context(self) -> Any:
        return intervals(self.precision)

    def enclosing(self, interval: Any, rational: Fraction = ZERO) -> Exact:
        """`rational + interval`, at this number's precision."""
        return Exact(rational, interval, self.precision)

    def _interval_of(self, value: Fraction | float) -> Any:
        return _rational_interval(*value.as_integer_ratio(), self.precision)

    def interval(self) -> Any:
        """All of a finite number, as one interval."""
        if self.rest is not None and not self.rational:
            return self.rest
        whole = self._interval_of(self.rational)
        return whole if self.rest is None else whole + self.rest

    @property
    def special(self) -> bool:
        """Whether it is a zero, an infinity or NaN."""
        return type(self.rational) is float

    def sign(self) -> int:
        """-1, 0 or 1; 0 for NaN."""
        if self.rest is None:
            top = self.rational if self.special else self.rational.numerator
            return int(top > 0) - int(top < 0)
        # An end is (negative, mantissa, exponent, bits), and only zero has neither mantissa nor exponent.
        low, high = ((1 - 2 * end[0]) * bool(end[1] or end[2]) for end in self.interval()._mpi_)
        if low != high:
            raise Undecided
        return int(low)

    def stand_in(self) -> float:
        """A float that acts as this number does in arithmetic with a zero, an infinity or NaN."""
        return self.rational if self.special else float(self.sign())

    def _new(self, rational: Fraction, rest: Any) -> Exact:
        # A huge denominator moves into the interval, or a long sum of quotients would slow with each term.
        if rational.denominator.bit_length() > 64 * self.precision and rational.denominator.bit_count() > 1:
            whole = self._interval_of(rational)
            return self.enclosing(whole if rest is None else whole + rest)
        return Exact(rational, rest, self.precision)

    def add(self, other: Exact) -> Exact:
        if self.special and other.special:
            return self.constant(self.rational + other.rational)
        if self.special or other.special:
            odd, plain = (self, other) if self.special else (other, self)
            return plain if odd.rational == 0 else odd
        rests = [x for x in (self.rest, other.rest) if x is not None]
        return self._new(self.rational + other.rational, sum(rests[1:], rests[0]) if rests else None)

    def mul(self, other: Exact) -> Exact:
        if self.special or other.special:
            odd, plain = (self, other) if self.special else (other, self)
            try:
                return self.constant(self.stand_in() * other.stand_in())
            except Undecided:  # the other may cancel to zero. Then it encloses a zero of either sign, too.
                if odd.rational != 0:
                    raise
                return self.enclosing(plain.interval())
        rests = []
        if self.rest is not None:
            rests.append(self.rest * other.interval())
        if other.rest is not None and self.rational:
            rests.append(other.rest * self._interval_of(self.rational))
        return self._new(self.rational * other.rational, sum(rests[1:], rests[0]) if rests else None)

    def div(self, other: Exact) -> Exact:
        if self.special or other.special or not other.sign():
            return self.constant(_ieee(operator.truediv, self.stand_in(), other.stand_in()))
        if other.rest is None:
            return self.mul(Exact(1 / other.rational, None, self.precision))
        if abs(other.rest).b >= abs(self._interval_of(other.rational)).a:
            return self.enclosing(self.interval() / other.interval())
        limit = self.rational / other.rational
        return self._new(limit, (self - other * limit).interval() / other.interval())

    def sqrt(self) -> Exact:
        if self.special or self.sign() <= 0:
            return self.constant(_ieee(lambda x, _: np.sqrt(x), self.stand_in(), 0))
        top, bottom = map(math.isqrt, abs(self.rational).as_integer_ratio())
        if (root := Fraction(top, bottom)) ** 2 == self.rational and self.rest is None:
            return self.constant(root)
        whole = self.context.sqrt(self.interval())
        if root and root**2 == self.rational:
            return self.enclosing(self.rest / (whole + self._interval_of(root)), root)
        return self.enclosing(whole)

    def __neg__(self) -> Exact:
        return Exact(-self.rational, None if self.rest is None else -self.rest, self.precision)

    def __abs__(self) -> Exact:
        try:
            return -self if self.signbit() else self
        except Undecided:  # a value that cancels to zero has no sign to find
            return self.enclosing(abs(self.interval()))

    def choose(self, condition: Condition, other: Exact) -> Exact:
        return self if condition else other

    def isnan(self) -> np.bool:
        return np.bool_(self.special and math.isnan(self.rational))

    def isinf(self) -> np.bool:
        return np.bool_(self.special and math.isinf(self.rational))

    def iszero(self) -> np.bool:
        return np.bool_(self.stand_in() == 0)

    def signbit(self) -> np.bool:
        return np.bool_(math.copysign(1, self.stand_in()) < 0)

    def bounds(self) -> tuple[Fraction, Fraction]:
        """Rationals on either side of a finite number."""
        if self.rest is None:
            return (ZERO, ZERO) if self.special else (self.rational, self.rational)
        if self._bounds is None:
            low, high = (self.rational + _fraction(end) for end in self.rest._mpi_)
            self._bounds = low, high
        return self._bounds

    def estimate(self) -> Fraction | float:
        if self.rest is None:
            return self.rational  # type: ignore[no-any-return]
        low, high = self.bounds()
        return (low + high) / 2

    def binade(self, least: int) -> int:
        """floor(log2 |x|), or `least` if that is more."""
        if self.rest is None:
            return least if self.special else max(floor_log2(self.rational), least)
        low, high = self.bounds()
        if low <= 0 <= high:
            low, high = Fraction(0), max(-low, high)
        first, last = (max(floor_log2(x), least) if x else least for x in (low, high))
        if first != last:
            raise Undecided
        return first


def _fraction(raw: tuple[int, int, int, int]) -> Fraction:
    negative, mantissa, exponent, bits = raw
    if not mantissa and exponent:  # mpmath's infinities: a division by an interval that holds zero
        raise Undecided
    size = int(mantissa) * power(min(max(exponent + bits, -FAR), FAR) - bits)
    return -size if negative else size


@lru_cache(maxsize=4096)
def power(exponent: int) -> Fraction:
    return Fraction(2) ** exponent


def best_estimate(x: Exact) -> Fraction | float:
    try:
        return x.estimate()
    except Undecided:
        return float("nan")
