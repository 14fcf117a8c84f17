"""The precision in which a formula is evaluated: wide enough that only the final rounding matters."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import reduce
from math import nan
from operator import or_
from typing import cast

from ..core.compile.kernel import Record, widen
from ..core.compile.lanes import Lanes, maximum, minimum, usually, where
from ..core.formats import BF16, F32, F64, Format
from .complexes import Complex
from .number import Number, Real
from .words import Scaled, Word, rounded


@dataclass(frozen=True)
class Arithmetic:
    """A number type for formulas, and what to do where its range is too small."""

    lift: Callable[[Lanes], Real]  # converts an exact input
    # `fallback` takes over where a result is NaN, or a non-zero operand lies outside 2^±max_exponent.
    max_exponent: int = 0
    fallback: Arithmetic | None = None

    def number(self, record: Record) -> Number:
        return from_parts([self.lift(x) for x in record])

    def in_range(self, operands: Sequence[Record]) -> Lanes:
        """Whether every operand is zero or within 2^±max_exponent."""
        sizes = [abs(x) for record in operands for x in record]
        # Subtracting 1 from the bits turns a zero into NaN, which `minimum` ignores.
        below = [(size.bits - 1).view(size.type) for size in sizes]
        smallest = reduce(lambda least, x: minimum(x, least), below, sizes[0].like(1))
        return (smallest >= 2.0**-self.max_exponent) & (reduce(maximum, sizes) <= 2.0**self.max_exponent)

    def marked(self, x: Lanes) -> Lanes:
        """NaN where an operand is out of range, so that no result that it reaches can look right."""
        return where(self.in_range([[x]]), x, nan)

    def evaluate(self, formula: Callable[..., Sequence[Number]], operands: Sequence[Record]) -> list[Record]:
        """Each of the formula's results as float32 or float64 lanes, ready for `encode`."""
        results = [[rounded(x) for x in parts(z)] for z in formula(*map(self.number, operands))]
        if self.fallback is None:
            return list(results)
        usual = [x for record in results for x in record]
        rare = [x.to(usual[0].type) for record in self.fallback.evaluate(formula, operands) for x in record]
        valid = self.in_range(operands) & ~reduce(or_, [x.isnan() for x in usual])
        merged = iter(usually(valid, usual, rare))
        return [[next(merged) for _ in record] for record in results]


def parts(z: Number) -> tuple[Real, ...]:
    """The one or two real components."""
    return (z.re, z.im) if isinstance(z, Complex) else (cast(Real, z),)


def from_parts(components: Sequence[Real]) -> Number:
    if len(components) == 1:
        return components[0]
    z: Complex[Real] = Complex(*components)
    return z


def widened(records: Sequence[Record], fmts: Sequence[Format]) -> list[Record]:
    return [[widen(x, fmt) for x in record] for record, fmt in zip(records, fmts, strict=True)]


# float32, or float64 for float64 inputs. One +, -, *, / or square root is then correctly rounded in every
# format: rounding twice is harmless if the first has 2p + 2 bits or more, where p is the final precision.
NATIVE = Arithmetic(lambda x: x)
DOUBLE = Arithmetic(lambda x: x.to("f64"))
SCALED = Arithmetic(Scaled.of)
# These limits leave room for a product of four operands, and for a double word's low half.
WORDS = Arithmetic(Word, 200, SCALED)
GUARDED = Arithmetic(NATIVE.lift, 30, DOUBLE)


def wide(fmt: Format) -> Arithmetic:
    """The cheapest arithmetic in which a few products and sums neither overflow nor lose accuracy."""
    return {F64: WORDS, F32: DOUBLE, BF16: GUARDED}.get(fmt.part, NATIVE)
