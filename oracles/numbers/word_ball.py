"""The precise tier's number: a ball, which is a midpoint with a radius that bounds its error.

The midpoint is a double word, the sum of two float64, and the ball has an exponent of its own.
Every rounding error is found exactly and added to the radius, so an exact result has radius zero and a
tie is decided here. The exponent keeps every step clear of overflow and underflow.

The midpoint never depends on a radius. An infinite radius means that nothing is known.

There is one liberty. An addend below 2^-400 of the other is replaced by one of that size, so that the sum
still shows its sign. The ball may then miss the true sum by 2^-420 of its size. If a later sum cancels, its
radius covers that.
"""

from __future__ import annotations

from dataclasses import dataclass
from fractions import Fraction
from math import inf, isfinite
from typing import cast

from ...core.compile.kernel import Record, Slot
from ...core.compile.lanes import Lanes, constant, exponent_field, fma, maximum, minimum, power_of_two, where
from .guess import chosen_radius, either, guess
from .real import Condition, Constant, Real
from .rounding import floor_log2

FIELDS = 4
SLOT = Slot("f64", FIELDS)
ZERO_EXPONENT = -(2.0**50)
_GAP = 400  # an addend this many binades below the other is known only by its sign
_SAFETY = 1 + 2.0**-47  # covers the roundings in working out a radius
# A radius is zero, infinite or between these, so that no product of two underflows.
_NARROWEST, _WIDEST = 2.0**-470, 2.0**470


def _exact_sum(a: Lanes, b: Lanes) -> tuple[Lanes, Lanes]:
    """The rounded sum and its rounding error, which is always a float (Knuth's two-sum)."""
    total = a + b
    a_share = total - b
    return total, (a - a_share) + (b - (total - a_share))


def _exact_product(a: Lanes, b: Lanes) -> tuple[Lanes, Lanes]:
    """The rounded product and its rounding error, which the fma finds exactly since it is a float."""
    product = a * b
    return product, fma(a, b, -product)


def odd_sum(a: Lanes, b: Lanes) -> Lanes:
    """a + b rounded to odd: if it is inexact, to the neighbour whose last bit is set.

    So it compares with any float whose last bit is clear just as the true sum does.
    """
    total, error = _exact_sum(a, b)
    inward = error.signbit() ^ total.signbit()
    return where(abs(error) > 0, where(inward, total.bits - 1, total.bits) | 1, total.bits).view("f64")


def _present(*terms: Lanes | None) -> list[Lanes]:
    return [x for x in terms if x is not None]


@dataclass(frozen=True, eq=False)
class Span:
    """hi + lo, give or take radius. None is a zero that is known while tracing, and costs nothing."""

    hi: Lanes
    lo: Lanes | None = None
    radius: Lanes | None = None

    @staticmethod
    def gather(hi: Lanes, small: list[Lanes], doubts: list[Lanes]) -> Span:
        """hi plus the small terms. The radius is the `doubts`, plus what two words cannot hold."""
        lo = small[0]
        for term in small[1:]:
            lo, lost = _exact_sum(lo, term)
            doubts = [*doubts, abs(lost)]
        if len(small) > 1:
            hi, lo = _exact_sum(hi, lo)
        return Span(hi, lo, sum(doubts[1:], doubts[0]) * _SAFETY if doubts else None)

    def __neg__(self) -> Span:
        return Span(-self.hi, None if self.lo is None else -self.lo, self.radius)

    def __add__(self, other: Span) -> Span:
        hi, error = _exact_sum(self.hi, other.hi)
        return Span.gather(hi, _present(self.lo, other.lo, error), _present(self.radius, other.radius))

    def __mul__(self, other: Span) -> Span:
        hi, error = _exact_product(self.hi, other.hi)
        small, doubts = [], []
        for x, y in ((self, other), (other, self)):
            if y.lo is not None:
                cross, lost = _exact_product(x.hi, y.lo)
                small.append(cross)
                doubts.append(abs(lost))
            if y.radius is not None:
                doubts.append(y.radius * (abs(x.hi) if x.radius is None else abs(x.hi) + x.radius))
        if self.lo is not None and other.lo is not None:
            doubts.append(abs(self.lo * other.lo))
        return Span.gather(hi, [*small, error], doubts)

    def times(self, power: Lanes | float) -> Span:
        """The exact product with a positive power of two."""
        return Span(self.hi * power, *(None if x is None else x * power for x in (self.lo, self.radius)))

    def filled(self) -> tuple[Lanes, Lanes, Lanes]:
        zero = self.hi.like(0)
        return self.hi, zero if self.lo is None else self.lo, zero if self.radius is None else self.radius


@dataclass(frozen=True, eq=False)
class WordBall(Real):
    """span * 2^exponent, with |hi| in [1, 2). If `hi` is zero, the exponent only scales the radius."""

    span: Span
    exponent: Lanes

    @staticmethod
    def of(x: Lanes, lo: Lanes | None = None) -> WordBall:
        """Exact float64 lanes, or the double word x + lo, where `lo` is within half an ulp of x."""
        subnormal = abs(x) < 2.0**-1022
        return WordBall.normal(Span(where(subnormal, x * 2.0**64, x), lo), where(subnormal, -64, 0))

    @staticmethod
    def normal(span: Span, exponent: Lanes) -> WordBall:
        """span * 2^exponent, rescaled into [1, 2). `hi` must not be subnormal."""
        zero = span.hi.equals(0)
        shift = where(zero, 0, minimum(maximum(exponent_field(span.hi), -1022), 1023))
        # Half of 2^(1 - shift), because 2^-1023 is not a normal number.
        scaled = span.times(power_of_two(1 - shift)).times(0.5)
        if span.radius is None or scaled.radius is None:
            return WordBall(scaled, where(zero, ZERO_EXPONENT, exponent + shift))
        radius = where(scaled.radius < _WIDEST, maximum(scaled.radius, _NARROWEST), inf)
        return WordBall(Span(scaled.hi, scaled.lo, where(span.radius.equals(0), 0, radius)), exponent + shift)

    @staticmethod
    def unpack(fields: Record) -> WordBall:
        return WordBall(Span(*fields[:3]), fields[3])

    @property
    def fields(self) -> Record:
        return *self.span.filled(), self.exponent

    def constant(self, value: Constant) -> WordBall:
        if not value or (isinstance(value, float) and not isfinite(value)):
            return WordBall(
                Span(constant(float(value), "f64")), constant(0 if value else ZERO_EXPONENT, "f64")
            )
        exponent = floor_log2(abs(Fraction(value)))
        rest = Fraction(value) / Fraction(2) ** exponent
        rest -= Fraction(hi := float(rest))
        rest -= Fraction(lo := float(rest))
        small = (constant(x, "f64") if x else None for x in (lo, float(abs(rest)) * _SAFETY))
        return WordBall(Span(constant(hi, "f64"), *small), constant(exponent, "f64"))

    @property
    def unknown(self) -> Lanes | None:
        return None if self.span.radius is None else ~(self.span.radius < inf)

    @property
    def sign_unsure(self) -> Lanes | None:
        """Whether the ball may hold zero, and is not just zero."""
        radius = self.span.radius
        return None if radius is None else ~(radius * _SAFETY < abs(self.span.hi)) & radius.differs(0)

    def unknown_where(self, condition: Lanes | None) -> WordBall:
        if condition is None:
            return self
        radius = where(condition, inf, self.span.filled()[2])
        return WordBall(Span(self.span.hi, self.span.lo, radius), self.exponent)

    @staticmethod
    def _or_special(span: Span, exponent: Lanes, plain: Lanes, unsure: Lanes | None) -> WordBall:
        """The ball, unless the result is a zero, an infinity or NaN. Then it is `plain`, as in IEEE 754.

        Where `unsure` holds, the operands leave open which of those it is, or its sign.
        """
        hi, lo, radius = span.filled()
        finite = plain.isfinite()
        ordinary = finite & (plain.differs(0) | hi.differs(0))
        radius = where(finite, radius, 0)
        if unsure is not None:
            radius = where(unsure, where(finite, radius + _NARROWEST, inf), radius)
        kept = Span(
            where(ordinary, hi, plain), where(ordinary, lo, 0), None if span.radius is None else radius
        )
        return WordBall.normal(kept, exponent)

    def aligned(self, top: Lanes) -> Span:
        """This number / 2^top. It must be under 2^1023, or have a midpoint of zero."""
        gap = top - self.exponent
        span = self.span.times(power_of_two(-maximum(minimum(gap, _GAP), -1023)))
        hi, _, radius = span.filled()
        # A far smaller number would underflow, so it is scaled down by 2^_GAP only. Its radius then grows
        # to nearly its size: the ball keeps its sign, and says only that it is tiny.
        return Span(hi, span.lo, where(gap > _GAP, maximum(abs(hi) * (1 - 2.0**-20), radius), radius))

    def add(self, other: WordBall) -> WordBall:
        # A midpoint of zero may have any exponent, and must not push the other addend out.
        ranks = [where(x.span.hi.equals(0), x.exponent + ZERO_EXPONENT, x.exponent) for x in (self, other)]
        top = where(ranks[0] > ranks[1], self.exponent, other.exponent)
        a, b = self.aligned(top), other.aligned(top)
        hi, lo, radius = (a + b).filled()
        # Once cancellation brings a replaced addend into view, the radius must cover the true one.
        radius = where(radius > abs(hi) * 2.0**-300, radius + 2.0**-310, radius)
        return self._or_special(Span(hi, lo, radius), top, a.hi + b.hi, either(self.unknown, other.unknown))

    def _product(self, other: WordBall, span: Span, exponent: Lanes, plain: Lanes) -> WordBall:
        if span.radius is not None:  # an exponent this large would be taken for that of a zero
            beyond = (abs(exponent) > -ZERO_EXPONENT / 4) & plain.differs(0)
            span = Span(span.hi, span.lo, where(beyond, inf, span.radius))
        return self._or_special(span, exponent, plain, either(self.sign_unsure, other.sign_unsure))

    def mul(self, other: WordBall) -> WordBall:
        plain = self.span.hi * other.span.hi
        return self._product(other, self.span * other.span, self.exponent + other.exponent, plain)

    def div(self, other: WordBall) -> WordBall:
        a, b = self.span, other.span
        # Long division in two digits. What remains after them, over the least divisor, is the radius.
        first = a.hi / b.hi
        rest, rest_lo, doubt = (a + -(Span(first) * b)).filled()
        second, (_, b_lo, b_radius) = rest / b.hi, b.filled()
        left = abs(fma(-second, b.hi, rest)) + abs(rest_lo) + doubt + abs(second) * (abs(b_lo) + b_radius)
        radius = left / maximum(abs(b.hi) * (1 - 2.0**-50) - b_radius, 0)
        finite = b.hi.isfinite()
        # Over an infinity the radius is zero, unless an operand's is infinite: then this product is NaN.
        radius = where(finite, radius * _SAFETY, (a.filled()[2] + b_radius) * 0)
        span = Span(*_exact_sum(first, where(finite, second, 0)), radius)
        return self._product(other, span, self.exponent - other.exponent, first)

    def sqrt(self) -> WordBall:
        return self.sqrt_of_squares().unknown_where(self.sign_unsure)

    def sqrt_of_squares(self) -> WordBall:
        half = (self.exponent * 0.5).rint()
        a = self.span.times(power_of_two(self.exponent - half - half))
        first = a.hi.sqrt()  # one step of Newton's method then gives the low word
        rest, _, doubt = (a + -(Span(first) * Span(first))).filled()
        second = rest / (first + first)
        radius = abs(second) * 2.0**-50 + doubt / (first + first) * (1 + 2.0**-22)
        hi, lo, radius = (where(a.hi.equals(0), 0, x) for x in (*_exact_sum(first, second), radius))
        if a.radius is not None:  # that radius is for a narrow ball. No two roots differ by more than this.
            radius = where(a.radius > abs(a.hi) * 2.0**-24, a.radius.sqrt() * (1 + 2.0**-22), radius)
        return self._or_special(Span(hi, lo, radius), half, first, self.unknown)

    def __neg__(self) -> WordBall:
        return WordBall(-self.span, self.exponent)

    def __abs__(self) -> WordBall:
        hi, lo = self.span.hi, self.span.lo
        span = Span(abs(hi), None if lo is None else where(hi.signbit(), -lo, lo), self.span.radius)
        return WordBall(span, self.exponent)

    def pick(self, mask: Lanes, other: WordBall) -> WordBall:
        """`choose`, for a caller that deals with an undecided mask itself."""
        a, b = self.span, other.span
        hi, lo, radius = (where(mask, x, y) for x, y in zip(a.filled(), b.filled(), strict=True))
        span = Span(
            hi, lo if _present(a.lo, b.lo) else None, radius if _present(a.radius, b.radius) else None
        )
        return WordBall(span, where(mask, self.exponent, other.exponent))

    def choose(self, condition: Condition, other: WordBall) -> WordBall:
        mask = cast("Lanes", condition)
        found = self.pick(mask, other)
        span = Span(found.span.hi, found.span.lo, chosen_radius(mask, found.span.radius))
        return WordBall(span, found.exponent)

    def isnan(self) -> Lanes:
        return guess(self.span.hi.isnan(), self.unknown)

    def isinf(self) -> Lanes:
        return guess(self.span.hi.isinf(), self.unknown)

    def isfinite(self) -> Lanes:
        return guess(self.span.hi.isfinite(), self.unknown)

    def iszero(self) -> Lanes:
        return guess(self.span.hi.equals(0), self.sign_unsure)

    def signbit(self) -> Lanes:
        return guess(self.span.hi.signbit(), self.sign_unsure)

    def __lt__(self, other: WordBall | Constant) -> Lanes:
        other = self.like(other)
        gap, exact = self - other, not _present(self.span.radius, other.span.radius)
        return guess(gap.span.hi < 0, None if exact else gap.sign_unsure)

    def is_exactly_zero(self) -> Lanes:
        return self.span.hi.equals(0) & self.span.filled()[2].equals(0)

    def size_bounds(self) -> tuple[Lanes, Lanes]:
        """Bounds on |x| / 2^exponent, each rounded to odd."""
        hi, lo, radius = abs(self).span.filled()
        return maximum(odd_sum(hi, odd_sum(lo, -radius)), 0), odd_sum(hi, odd_sum(lo, radius))

    def binades(self, least: Lanes) -> tuple[Lanes, Lanes]:
        """Bounds on floor(log2 |x|), or `least` if that is more."""
        low, high = (where(x > 0, exponent_field(x) + self.exponent, least) for x in self.size_bounds())
        return maximum(low, least), maximum(high, least)
