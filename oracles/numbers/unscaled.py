"""The narrow filter's numbers, in the form that `precise_full` measures."""

from __future__ import annotations

from ...core.compile.kernel import Record
from ...core.compile.lanes import Lanes, constant, maximum, where
from .real import Constant
from .word_ball import Span, WordBall


class Unscaled(WordBall):
    """One float64 and its radius. Narrow formats stay far inside its range, so the exponent is always zero.

    That makes a verdict several times as quick. It has only the operations that a verdict needs.
    """

    @staticmethod
    def of(x: Lanes, radius: Lanes | None = None) -> Unscaled:
        return Unscaled(Span(x, None, radius), constant(0, "f64"))

    @staticmethod
    def unpack(fields: Record) -> Unscaled:
        return Unscaled.of(*fields)

    def constant(self, value: Constant) -> Unscaled:
        assert value == float(value)
        return Unscaled.of(constant(float(value), "f64"))

    def add(self, other: WordBall) -> Unscaled:
        # The rounding error is found exactly, so an exact difference keeps a radius of zero, and shows a tie.
        hi, lo, radius = (self.span + other.span).filled()
        exact = self.span.radius is None and other.span.radius is None
        return Unscaled.of(hi, abs(lo) if exact else (radius + abs(lo)) * (1 + 2.0**-50))

    def __neg__(self) -> Unscaled:
        return Unscaled.of(-self.span.hi, self.span.radius)

    def __abs__(self) -> Unscaled:
        return Unscaled.of(abs(self.span.hi), self.span.radius)

    def norm(self, other: WordBall) -> Unscaled:
        (x, _, r), (y, _, s) = self.span.filled(), other.span.filled()
        size = (x * x + y * y).sqrt()
        # On an axis it is exact, unless a square underflows.
        on_axis = (x.equals(0) | y.equals(0)) & size.equals(abs(x + y))
        return Unscaled.of(size, (r + s + where(on_axis, 0, size * 2.0**-51 + 2.0**-500)) * (1 + 2.0**-50))

    def pick(self, mask: Lanes, other: WordBall) -> Unscaled:
        span = super().pick(mask, other).span
        return Unscaled.of(span.hi, span.radius)

    def size_bounds(self) -> tuple[Lanes, Lanes]:
        size, radius = abs(self.span.hi), self.span.filled()[2]
        radius = where(
            radius.equals(0), 0, radius * (1 + 2.0**-50) + size * 2.0**-51
        )  # for the two roundings
        return maximum(size - radius, 0), size + radius
