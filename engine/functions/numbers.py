"""Arithmetic for the elementary functions, in two precisions.

float32 is worked out in float64 lanes, with short polynomials, to about 2^-27. float64 is worked out in
double words, to about 2^-54. A formula takes either, and the primitives follow the type of their argument.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypeAlias, overload

from ...core.compile.lanes import Lanes, fma, maximum, minimum, usually, where
from ..words import Scaled, Word, fast_two_sum, rounded

# A number with more precision than the input: float64 lanes for float32, and a double word for float64.
Wide: TypeAlias = Lanes | Word

# Its ulp is 1, so adding it rounds a float64 to an integer, which can then be read from the low bits.
ROUNDER = 1.5 * 2.0**52


def lift(x: Lanes) -> Wide:
    return Word(x) if x.type == "f64" else x.to("f64")


def clamp(x: Lanes, limit: float) -> Lanes:
    """x within ±limit. NaN stays."""
    return maximum(-limit, minimum(limit, x))


def leading(x: Wide) -> Lanes:
    return x.hi if isinstance(x, Word) else x


def constant_like(value: Sequence[float], model: Wide) -> Wide:
    """A constant, given as two words, in the precision of `model`."""
    hi, lo = (leading(model).like(x) for x in value[:2])
    return Word(hi, lo) if isinstance(model, Word) else hi


def scale(x: Wide, power: Lanes | float) -> Wide:
    """The exact product with a power of two."""
    return x.times(power) if isinstance(x, Word) else x * power


@overload
def choose(mask: Lanes, yes: Word, no: Word) -> Word: ...
@overload
def choose(mask: Lanes, yes: Wide | float, no: Wide | float) -> Wide: ...
def choose(mask: Lanes, yes: Wide | float, no: Wide | float) -> Wide:
    """`where`. One of the two may be a plain number."""
    if isinstance(yes, Word):
        model = yes
    elif isinstance(no, Word):
        model = no
    else:
        return where(mask, yes, no)
    pairs = zip(model.like(yes).fields, model.like(no).fields, strict=True)
    return Word(*(where(mask, x, y) for x, y in pairs))


@overload
def plus(large: Wide | float, small: Word) -> Word: ...
@overload
def plus(large: Wide | float, small: Wide) -> Wide: ...
def plus(large: Wide | float, small: Wide) -> Wide:
    """A cheaper sum, where |large| >= |small| or large is zero, and little cancels."""
    if not isinstance(small, Word):
        return large + small
    first = small.like(large)
    hi, lo = fast_two_sum(first.hi, small.hi)
    return Word(hi, sum((x for x in (first.lo, small.lo) if x is not None), lo))


def multiply_add(a: Wide, b: Wide | float, c: Wide | float) -> Wide:
    if isinstance(a, Word) or isinstance(b, Word) or isinstance(c, Word):
        return a * b + c
    return fma(a, b, c)


def polynomial(x: Lanes, terms: Sequence[float]) -> Lanes:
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
        if factor is None and self.shift is None:
            return x.rounded()
        hi, lo = x.fields
        shift = hi.like(0) if self.shift is None else self.shift
        far = Scaled.normal(Word(*fast_two_sum(hi, where(hi.isfinite(), lo, 0))), shift)
        if factor is None:
            return usually(shift.equals(0), [rounded(x)], [far.rounded()])[0]
        near = fma(hi, factor, lo * factor)
        # Just above the subnormals, lo * factor is rounded too coarsely.
        valid = shift.equals(0) & near.isfinite() & ((abs(near) > 2.0**-1000) | factor.equals(0))
        return usually(valid, [near], [(far * factor).rounded()])[0]
