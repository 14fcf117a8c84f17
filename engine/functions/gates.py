"""The logistic and normal distribution functions, which gate x in the activations.

Each has a short formula for the x that are near zero, and in its far tail is an exponential with a shift.
All work in float64, and errors are in units of u, as in `numbers`.
"""

from collections.abc import Callable
from dataclasses import dataclass
from math import prod

import numpy as np

from ...core.compile.lanes import Lanes, fma, lookup, maximum, minimum, usually, where
from ..words import Word, fast_two_sum, two_product, two_sum
from .coefficients import DENSITY, MILLS
from .exponential import exp_near, exp_shifted
from .numbers import Shifted, choose, clamp, polynomial, product, spoilt_by

Formula = Callable[[Lanes], Word]
Product = Callable[[Lanes, Lanes], Lanes]
Tail = Callable[[Lanes], Shifted]


@dataclass(frozen=True)
class Reach:
    """The short formula holds for |x| < `near`. Beyond `far` the tail underflows, whatever its factor."""

    near: float  # in float32 it underflows here already
    far: float

    def times(self, x: Lanes, factor: Lanes, short: Product, tail: Tail, rises: bool = True) -> Lanes:
        """A function times a factor. `tail` is the function far below zero. If it `rises`, it ends at 1."""
        if x.type == "f32":
            return short(clamp(x, self.near).to("f64"), factor.to("f64"))
        far = (tail(clamp(x, self.far)).scaled() * factor).rounded()
        return usually(abs(x) < self.near, [short(x, factor)], [where(x > 0, factor, far) if rises else far])[
            0
        ]

    def word_times(self, x: Lanes, factor: Lanes, short: Formula, tail: Tail) -> Lanes:
        """The same for a function that rises, and whose short formula gives a word."""
        if x.type == "f32":
            return self.times(x, factor, lambda x, factor: short(x).rounded() * factor, tail)
        word, low, near = short(x), tail(clamp(x, self.far)), abs(x) < self.near
        usual, outside = product(word, factor), choose(x > 0, Word(x.like(1)), low.word)
        rare = low.with_number(choose(near, word, outside), x <= -self.near).scaled() * factor
        return usually(abs(spoilt_by(usual, x)) < self.near, [usual], [rare.rounded()])[0]


def _ordered_sum(x: Lanes, constant: float) -> tuple[Lanes, Lanes]:
    """`two_sum` of two positive numbers, in fewer steps."""
    return fast_two_sum(maximum(x, constant), minimum(x, constant))


def _exp_plus_one(x: Word) -> Word:
    """Within u / 20. It is not normalised: its low half may be 2% of it."""
    step, excess = exp_near(x)
    hi, lo = _ordered_sum(step, 1)
    return Word(hi, fma(step, excess, lo))


def _times(e: Shifted, factor: Word) -> Shifted:
    return e.with_number(factor * e.word)


@dataclass(frozen=True)
class Logistic:
    """s = 1 / (1 + e^-v), where v is `argument(x)`. `stretch(x)` is x dv/dx."""

    reach: Reach = Reach(600, 1500)
    argument: Formula = Word
    stretch: Formula = Word

    def times(self, x: Lanes, factor: Lanes) -> Lanes:
        """s factor. Only the divisor and the quotient are rounded, so it is within 1.55 ulp."""
        return self.reach.times(
            x,
            factor,
            lambda x, factor: factor / _exp_plus_one(-self.argument(x)).rounded(),
            lambda x: exp_shifted(self.argument(x)),
        )

    def gated_slope(self, x: Lanes, factor: Lanes) -> Lanes:
        """The derivative of x s, which is s (1 + stretch (1 - s)). Rounding the bracket costs u."""

        def short(x: Lanes) -> Word:
            total, stretch = _exp_plus_one(-self.argument(x)), self.stretch(x)
            s = 1 / total.rounded()
            s_low = s * fma(-s, total.fields[1], fma(-s, total.hi, 1))
            other, other_low = fast_two_sum(s.like(1), -s)
            small = stretch.hi * (other_low - s_low)
            small = small if stretch.lo is None else fma(stretch.lo, other, small)
            return Word(s, s_low) * Word(fma(stretch.hi, other, 1), small)

        return self.reach.word_times(
            x, factor, short, lambda x: _times(exp_shifted(self.argument(x)), self.stretch(x) + 1)
        )


def logistic_slope(x: Lanes, factor: Lanes, rate: int = 1) -> Lanes:
    """rate^2 factor / (e^v + 2 + e^-v), with v = rate |x|.

    Rounding the divisor costs u. e^-v is at most a quarter of it, and is within 1.5 u: 1.95 ulp in all.
    """

    def short(a: Lanes, factor: Lanes) -> Lanes:
        power = exp_near(Word(a * rate))
        both, first = fast_two_sum(power.step, 1 / power.rounded())
        hi, second = _ordered_sum(both, 2)
        return factor / ((hi + fma(power.step, power.excess, first + second)) * rate**-2)

    def tail(a: Lanes) -> Shifted:
        return _times(exp_shifted(Word(a * -rate)), Word(a.like(rate**2)))

    return Reach(600 / rate, 1500 / rate).times(abs(x), factor, short, tail, rises=False)


_MILLS = [np.array(row) for row in MILLS]
_ASYMPTOTIC = [float(prod(range(-1, -2 * n, -2))) for n in range(1, 9)]  # from a = 28 on, within u / 300


def _gaussian(a: Lanes) -> Word:
    return Word(*two_product(a * -0.5, a))


def normal(x: Lanes, factor: Lanes, slope: bool = False) -> Lanes:
    """The factor times Phi(x); or times the derivative of x Phi(x), which has the same symmetry.

    Phi(-a) is e^(-a^2 / 2) times Mills's ratio, which is smooth and comes in 16 pieces. The value at a
    piece's centre is multiplied exactly. The rest is under a quarter of the result, and costs 1.3 u.
    """

    def short(x: Lanes) -> Word:
        a = abs(x)
        piece = ((a + 2).bits + 2**49) >> 50  # a + 2, rounded to three bits
        d = a - ((piece << 50).view("f64") - 2)
        hi, lo, *terms = (lookup(row, piece & 15) for row in _MILLS)
        if slope:
            less, error = two_product(a, a.like(-DENSITY[0]))
            hi, lost = two_sum(hi, less)
            lo = fma(a, -DENSITY[1], lo) + (error + lost)
        rest, (step, excess) = polynomial(d, terms), exp_near(_gaussian(a))
        lower = Word(hi, fma(d, rest, fma(excess, fma(d, rest, hi), lo))) * step
        top, lost = fast_two_sum(a.like(1), -lower.hi)
        return choose(x < 0, lower, Word(top, lost - lower.fields[1]))

    def tail(x: Lanes) -> Shifted:
        inverse = Word(-x).reciprocal()
        square = inverse.hi * inverse.hi
        ratio = inverse + inverse.hi * square * polynomial(square, _ASYMPTOTIC)
        density = Word(*map(x.like, DENSITY))
        return _times(exp_shifted(_gaussian(x)), (ratio + x if slope else ratio) * density)

    return Reach(27.9, 56).word_times(x, factor, short, tail)
