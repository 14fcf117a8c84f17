"""Arithmetic for the elementary functions.

An error of n u is relative, with u = 2^-53, and comes to at most n ulps. So the 2 ulps of float64 leave 1.5 u
before the last rounding: one more rounding of the whole, and a few of terms that are small beside it.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypeAlias

from ...core.compile.lanes import Lanes, fma, maximum, minimum, usually, where
from ..words import Scaled, Word, fast_two_sum

# A number with more precision than the input: float64 lanes for float32, and a double word for float64.
Wide: TypeAlias = Lanes | Word

# Its ulp is 1, so adding it rounds a float64 to an integer, which can then be read from the low bits.
ROUNDER = 1.5 * 2.0**52


def clamp(x: Lanes, limit: float) -> Lanes:
    """x within ±limit. NaN stays."""
    return maximum(-limit, minimum(limit, x))


def choose(mask: Lanes, yes: Word, no: Word) -> Word:
    return Word(*(where(mask, x, y) for x, y in zip(yes.fields, no.fields, strict=True)))


def polynomial(x: Lanes, terms: Sequence[Lanes | float]) -> Lanes:
    """Horner's rule; in x^2 for the high terms of a long one, which shortens the chain of dependencies."""
    parts = [x.like(term) for term in terms]
    if len(parts) > 8:
        square, pairs = x * x, [parts[i : i + 2] for i in range(2, len(parts), 2)]
        *lower, high = [fma(pair[1], x, pair[0]) if len(pair) == 2 else pair[0] for pair in pairs]
        for part in reversed(lower):
            high = fma(high, square, part)
        parts = [*parts[:2], high]
    total = parts[-1]
    for part in parts[-2::-1]:
        total = fma(total, x, part)
    return total


def product(x: Word, factor: Lanes) -> Lanes:
    """x factor, rounded once, or twice if it is subnormal. Near overflow it is not finite, and is invalid."""
    # Scaled up, the product with the low half is not rounded among the subnormals.
    scale, (hi, lo) = 2.0 ** (30 if factor.type == "f32" else 60), x.fields
    large = factor * scale
    return fma(hi, large, lo * large) * (1 / scale)


def spoilt_by(result: Lanes, x: Lanes) -> Lanes:
    """x, or NaN where the result is not finite, so that one comparison tests both."""
    return fma(result, 0, x)


@dataclass(frozen=True)
class Shifted:
    """number * 2^shift. The shift is zero except where a double word would underflow or overflow."""

    number: Wide
    shift: Lanes | None = None

    def with_number(self, number: Wide, mask: Lanes | None = None) -> Shifted:
        """Another number with the same shift: everywhere, or only where `mask` holds."""
        return Shifted(
            number, self.shift if mask is None or self.shift is None else where(mask, self.shift, 0)
        )

    def times(self, factor: Lanes | None = None) -> Lanes:
        """The product with any float, or with 1, as float64 lanes."""
        x = self.number
        if not isinstance(x, Word):
            return x if factor is None else x * factor.to("f64")
        if factor is None:
            if self.shift is None:
                return x.rounded()
            return usually(self.shift.equals(0), [x.rounded()], [self.scaled().rounded()])[0]
        near = product(x, factor)
        valid = near.isfinite() if self.shift is None else spoilt_by(near, self.shift).equals(0)
        return usually(valid, [near], [(self.scaled() * factor).rounded()])[0]

    def scaled(self) -> Scaled:
        hi, lo = self.word.fields
        word = Word(*fast_two_sum(hi, where(hi.isfinite(), lo, 0)))
        return Scaled.normal(word, hi.like(0) if self.shift is None else self.shift)

    @property
    def word(self) -> Word:
        return self.number if isinstance(self.number, Word) else Word(self.number)
