"""An `Ordinary` number whose midpoint is a double word, for float64."""

from __future__ import annotations

from dataclasses import dataclass, replace
from fractions import Fraction
from math import isfinite
from typing import ClassVar, Self

from ...core.compile.lanes import Lanes, constant, maximum, minimum, power_of_two, where
from .float_ball import ROUNDING, FloatBall
from .ordinary import Ordinary
from .real import Constant
from .word_ball import Span, WordBall


@dataclass(frozen=True, eq=False)
class OrdinaryWords(Ordinary):
    """The midpoint is `mid` + `low`. `Ordinary` keeps the account of errors, and `Span` gives the words."""

    low: Lanes | None = None  # within half an ulp of `mid`; None is zero

    # With u = 2^-53, no step is off by more than 24 u^2 of its result. A sum's low words also lose 2 u^2 of
    # each operand that has one, which the rest of that operand's 64 u^2 covers.
    rounding: ClassVar[float] = 2.0**-100

    @property
    def _span(self) -> Span:
        return Span(self.mid, self.low)

    def _with(self, span: Span) -> Self:
        return replace(self, mid=span.hi, low=span.lo)

    @property
    def single(self) -> Ordinary:
        """Without the low word."""
        return Ordinary(self.mid, self.assumed, self.reach, self.relative + ROUNDING, self.radius)

    @property
    def rest(self) -> FloatBall:
        """The number less `mid`."""
        return FloatBall(self._span.filled()[1], self.error)

    @property
    def word_ball(self) -> WordBall:
        return WordBall.normal(Span(self.mid, self.low, self.error), self.mid.like(0))

    def derived_from_words(self, ball: WordBall) -> Self:
        # An exponent that is clamped here is far outside of what `derived` accepts.
        span = ball.span.times(power_of_two(minimum(maximum(ball.exponent, -500), 500)))
        return self.derived(FloatBall(span.hi, span.radius))._with(span)

    def constant(self, value: Constant) -> Self:
        rest = float(Fraction(value) - Fraction(float(value))) if isfinite(value) else 0
        return replace(super().constant(value), low=constant(rest, "f64") if rest else None)

    def add(self, other: Self) -> Self:
        # What cancellation leaves of a low word may have any size.
        return super().add(other)._with(self._span + other._span)._confined()

    def mul(self, other: Self) -> Self:
        return super().mul(other)._with(self._span * other._span)

    def div(self, other: Self) -> Self:
        first = Span(self.mid / other.mid)
        second = (self._span + -(first * other._span)).hi / other.mid
        return super().div(other)._with(first + Span(second))

    def sqrt(self) -> Self:
        first = Span(self.mid.sqrt())  # one step of Newton's method then gives the low word
        second = (self._span + -(first * first)).hi / (first.hi * 2)
        return super().sqrt()._with(first + Span(where(self.mid > 0, second, 0)))

    def __neg__(self) -> Self:
        return self._with(-self._span)

    def __abs__(self) -> Self:
        low = None if self.low is None else where(self.mid.signbit(), -self.low, self.low)
        return self._with(Span(abs(self.mid), low))

    def _mixed(self, mask: Lanes, other: Self) -> Self:
        low = where(mask, self._span.filled()[1], other._span.filled()[1])
        return replace(super()._mixed(mask, other), low=None if self.low is other.low is None else low)

    @property
    def _signed(self) -> Self:
        """The sums of words lose the sign of a zero."""
        return self._narrow if self.low is None else self._narrow._assuming(self.mid.differs(0))
