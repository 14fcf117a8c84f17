"""The numbers in which a formula is worked out, so that one rounding at the end is all that shows."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import reduce
from operator import or_
from typing import cast

from ..core.compile.kernel import Record, widen
from ..core.compile.lanes import Lanes, maximum, minimum, usually
from ..core.formats import BF16, F32, F64, Format
from .complexes import Complex
from .number import Number, Real
from .words import Scaled, Word, rounded


@dataclass(frozen=True)
class Arithmetic:
    lift: Callable[[Lanes], Real]
    # It serves while every operand is zero or within 2^±reach and no result is NaN; `beyond` does the rest.
    reach: int = 0
    beyond: Arithmetic | None = None

    def number(self, record: Record) -> Number:
        return from_parts([self.lift(x) for x in record])

    def serves(self, operands: Sequence[Record]) -> Lanes:
        sizes = [abs(x) for record in operands for x in record]
        # One less in its bits, a zero is NaN, which `minimum` passes over.
        below = [(size.bits - 1).view(size.type) for size in sizes]
        smallest = reduce(lambda least, x: minimum(x, least), below, sizes[0].like(1))
        return (smallest >= 2.0**-self.reach) & (reduce(maximum, sizes) <= 2.0**self.reach)

    def evaluate(self, formula: Callable[..., Sequence[Number]], operands: Sequence[Record]) -> list[Record]:
        """Each of the formula's results as float32 or float64 lanes, ready for `encode`."""
        results = [[rounded(x) for x in parts(z)] for z in formula(*map(self.number, operands))]
        if self.beyond is None:
            return list(results)
        usual = [x for record in results for x in record]
        rare = [x.to(usual[0].type) for record in self.beyond.evaluate(formula, operands) for x in record]
        sound = self.serves(operands) & ~reduce(or_, [x.isnan() for x in usual])
        merged = iter(usually(sound, usual, rare))
        return [[next(merged) for _ in record] for record in results]


def parts(z: Number) -> tuple[Real, ...]:
    """The one or two real components."""
    return (z.re, z.im) if isinstance(z, Complex) else (cast(Real, z),)


def from_parts(components: Sequence[Real]) -> Number:
    return Complex(components[0], components[1]) if len(components) == 2 else components[0]


def widened(records: Sequence[Record], fmts: Sequence[Format]) -> list[Record]:
    return [[widen(x, fmt) for x in record] for record, fmt in zip(records, fmts, strict=True)]


# float32, or float64 for that format. One +, -, *, / or square root is then correctly rounded in every
# format, since float32 has more than twice the precision of those below it, plus two bits.
NATIVE = Arithmetic(lambda x: x)
DOUBLE = Arithmetic(lambda x: x.to("f64"))
SCALED = Arithmetic(Scaled.of)
# The reaches leave room for a product of four operands, and for a double word's low half.
WORDS = Arithmetic(Word, 200, SCALED)
GUARDED = Arithmetic(NATIVE.lift, 30, DOUBLE)


def wide(fmt: Format) -> Arithmetic:
    """The cheapest arithmetic in which a few products and sums neither overflow nor lose a bit that shows."""
    return {F64: WORDS, F32: DOUBLE, BF16: GUARDED}.get(fmt.part, NATIVE)
