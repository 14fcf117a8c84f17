"""Numbers wider than the machine's, built from lanes: double words, and double words with an exponent."""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import dataclass
from math import frexp
from typing import Generic, Self, TypeVar

from ..core.compile.lanes import (
    Lanes,
    by_multiplier,
    constant,
    exponent_field,
    fma,
    maximum,
    minimum,
    power_of_two,
    where,
)
from .number import Real


def two_sum(a: Lanes, b: Lanes) -> tuple[Lanes, Lanes]:
    """The rounded sum and its exact error (Knuth)."""
    total = a + b
    from_b = total - a
    return total, (a - (total - from_b)) + (b - from_b)


def accumulate(hi: Lanes, lo: Lanes, term: Lanes, lost: Lanes | None = None) -> list[Lanes]:
    """A step of a compensated sum. The error of `two_sum` joins the low word, with what the term `lost`."""
    total = hi + term
    from_term = total - hi
    error = by_multiplier(by_multiplier(hi - (total - from_term)) + by_multiplier(term - from_term))
    return [total, lo + (error if lost is None else error + lost)]


def fast_two_sum(a: Lanes, b: Lanes) -> tuple[Lanes, Lanes]:
    """`two_sum`, where a is a multiple of b's ulp, as when |a| >= |b| (Dekker)."""
    total = a + b
    return total, b - (total - a)


def two_product(a: Lanes, b: Lanes) -> tuple[Lanes, Lanes]:
    """The rounded product and its error. The error fits a float unless it underflows, so fma is exact."""
    product = a * b
    return product, fma(a, b, -product)


def ldexp(x: Lanes, exponent: Lanes) -> Lanes:
    """x * 2^exponent in float64. It takes two factors, since 2^exponent alone may be out of range."""
    half = (exponent * 0.5).rint()
    return x * power_of_two(half) * power_of_two(exponent - half)


Part = TypeVar("Part", bound=Real)


class Field(ABC, Generic[Part]):
    """Derives subtraction and the reflected operators from +, *, negation and `reciprocal`.

    `Part` is the simpler type that the number is built from, and that it accepts as an operand.
    """

    @abstractmethod
    def __add__(self, other: Self | Part | float) -> Self: ...

    @abstractmethod
    def __mul__(self, other: Self | Part | float) -> Self: ...

    @abstractmethod
    def __neg__(self) -> Self: ...

    @abstractmethod
    def reciprocal(self) -> Self: ...

    def __radd__(self, other: Part | float) -> Self:
        return self + other

    def __rmul__(self, other: Part | float) -> Self:
        return self * other

    def __sub__(self, other: Self | Part | float) -> Self:
        return self + -other

    def __rsub__(self, other: Part | float) -> Self:
        return -self + other

    def __rtruediv__(self, other: Part | float) -> Self:
        return self.reciprocal() if other == 1 else self.reciprocal() * other


@dataclass(frozen=True, eq=False)
class Word(Field[Lanes]):
    """hi + lo, with about twice the precision of either, while nothing overflows or underflows.

    The error of a sum is small beside its terms. For a sum of two exact products it is small even beside
    the result, however much they cancel.
    """

    hi: Lanes
    lo: Lanes | None = None  # None where it is known to be zero, which saves the work

    def like(self, other: Word | Lanes | float) -> Word:
        return other if isinstance(other, Word) else Word(self.hi.like(other))

    def __neg__(self) -> Word:
        return Word(-self.hi, None if self.lo is None else -self.lo)

    def __add__(self, other: Word | Lanes | float) -> Word:
        y = self.like(other)
        hi, lo = two_sum(self.hi, y.hi)
        rest = [part for part in (self.lo, y.lo) if part is not None]
        return Word(*fast_two_sum(hi, lo + sum(rest[1:], rest[0]))) if rest else Word(hi, lo)

    def __mul__(self, other: Word | Lanes | float) -> Word:
        y = self.like(other)
        hi, lo = two_product(self.hi, y.hi)
        lo = lo if y.lo is None else fma(self.hi, y.lo, lo)
        return Word(hi, lo if self.lo is None else fma(self.lo, y.hi, lo))

    def __truediv__(self, other: Word | Lanes | float) -> Word:
        return self * self.like(other).reciprocal()

    def reciprocal(self) -> Word:
        """One Newton step from the float reciprocal, whose residual fma gives exactly."""
        hi = 1 / self.hi
        residual = fma(-hi, self.hi, 1)
        return Word(hi, hi * (residual if self.lo is None else fma(-hi, self.lo, residual)))

    def sqrt(self) -> Word:
        hi = self.hi.sqrt()
        residual = fma(-hi, hi, self.hi)
        return Word(hi, (residual if self.lo is None else residual + self.lo) / (hi + hi))

    def times(self, power: Lanes | float) -> Word:
        """The exact product with a power of two."""
        return Word(self.hi * power, None if self.lo is None else self.lo * power)

    @property
    def fields(self) -> tuple[Lanes, Lanes]:
        return self.hi, self.hi.like(0) if self.lo is None else self.lo

    def rounded(self) -> Lanes:
        return self.hi if self.lo is None else self.hi + self.lo


_ZERO_EXPONENT = -(2.0**40)  # a zero's exponent; so low that a sum always takes the other term's


@dataclass(frozen=True, eq=False)
class Scaled(Field[Lanes]):
    """word * 2^exponent in float64, with the word near 1: nothing overflows or underflows.

    Zeros, infinities and NaN behave as in IEEE 754.
    """

    word: Word
    exponent: Lanes  # a whole number

    @staticmethod
    def of(x: Lanes | float) -> Scaled:
        if not isinstance(x, Lanes):
            mantissa, exponent = frexp(x)
            return Scaled(Word(constant(mantissa, "f64")), constant(exponent if x else _ZERO_EXPONENT, "f64"))
        x = x.to("f64")
        return Scaled.normal(Word(x), x.like(0))

    @staticmethod
    def normal(word: Word, exponent: Lanes) -> Scaled:
        """word * 2^exponent, with the word scaled to near 1."""
        # One step brings a subnormal only up to 2^-52, so a plain float gets a second.
        for _ in range(1 if word.lo is not None else 2):
            shift = minimum(maximum(exponent_field(word.hi), -1022), 1022)
            word, exponent = word.times(power_of_two(-shift)), exponent + shift
        return Scaled(word, where(word.hi.equals(0), _ZERO_EXPONENT, exponent))

    def like(self, other: Scaled | Lanes | float) -> Scaled:
        return other if isinstance(other, Scaled) else Scaled.of(other)

    def __neg__(self) -> Scaled:
        return Scaled(-self.word, self.exponent)

    def __add__(self, other: Scaled | Lanes | float) -> Scaled:
        y = self.like(other)
        top = maximum(self.exponent, y.exponent)
        a, b = (x.word.times(power_of_two(maximum(x.exponent - top, -800))) for x in (self, y))
        return Scaled.normal(_or_plain(a + b, a.hi + b.hi), top)

    def __mul__(self, other: Scaled | Lanes | float) -> Scaled:
        y = self.like(other)
        return Scaled(_or_plain(self.word * y.word, self.word.hi * y.word.hi), self.exponent + y.exponent)

    def __truediv__(self, other: Scaled | Lanes | float) -> Scaled:
        return self * self.like(other).reciprocal()

    def reciprocal(self) -> Scaled:
        word = _or_plain(self.word.reciprocal(), 1 / self.word.hi)
        return Scaled(word, where(word.hi.equals(0), _ZERO_EXPONENT, -self.exponent))

    def sqrt(self) -> Scaled:
        half = (self.exponent * 0.5).rint()
        word = self.word.times(power_of_two(self.exponent - half - half))
        return Scaled(_or_plain(word.sqrt(), word.hi.sqrt()), half)

    @property
    def fields(self) -> tuple[Lanes, ...]:
        return *self.word.fields, self.exponent

    def rounded(self) -> Lanes:
        """Within 0.75 ulp: a subnormal result is rounded twice."""
        hi = self.word.hi
        x = where(hi.equals(0), hi, self.word.rounded())
        return ldexp(x, minimum(maximum(self.exponent, -1400), 1400))


def fields(x: Real) -> tuple[Lanes, ...]:
    """The lanes in which `x` is stored."""
    if isinstance(x, Lanes):
        return (x,)
    assert isinstance(x, Word | Scaled)
    return x.fields


def normalised(x: Real) -> Real:
    """A double word whose low half has collected errors, with that half below the high one's ulp again."""
    return Word(*two_sum(*x.fields)) if isinstance(x, Word) else x


def rounded(x: Real) -> Lanes:
    """`x` as one float."""
    if isinstance(x, Lanes):
        return x
    assert isinstance(x, Word | Scaled)
    return x.rounded()


def _or_plain(word: Word, plain: Lanes) -> Word:
    """`word`, but `plain` where the double-word steps lost a zero's sign or made NaN of an infinity."""
    hi, lo = word.fields
    valid = (hi + lo).isfinite() & (hi.differs(0) | plain.differs(0))
    return Word(where(valid, hi, plain), where(valid, lo, 0))
