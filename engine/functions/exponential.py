"""e^x = 2^k e^r, with |r| <= log(2) / 2."""

from math import log
from typing import TypeVar

from ...core.compile.lanes import Lanes, fma, maximum, minimum, power_of_two, usually, where
from ..words import Scaled, Word, fast_two_sum, ldexp
from .coefficients import EXP, EXP2_SHORT, EXP_32, LN2
from .numbers import ROUNDER, Shifted, Wide, clamp, plus, polynomial

N = TypeVar("N", Lanes, Scaled)
_LOG2_E = 1 / LN2[0]
_NEAR = 400  # the largest exponent kept in the word itself; even squared, its low half does not underflow


def _reduce(x: Word) -> tuple[Lanes, Word]:
    """k and e^r - 1, for |x| < 2^21."""
    k = fma(x.hi, _LOG2_E, ROUNDER) - ROUNDER
    r = fma(k, -LN2[0], x.hi)  # exact: a multiple of 2^-54 below 1/2, unless k is zero
    rest = k * -LN2[1] if x.lo is None else fma(k, -LN2[1], x.lo)
    square, p = r * r, polynomial(r, EXP)
    hi = fma(square, p, r)
    return k, Word(hi, fma(square, p, r - hi) + fma(rest, hi, rest))


def exp_shifted(x: Wide, rate: float = 1) -> Shifted:
    """e^(rate x), where rate is a power of two or its negative.

    |rate x| must be below 700 for lanes and 2^21 for a word. In a sum with 1 the shift can be
    ignored, since a negative shift means that the number is below 2^-400 already.
    """
    if isinstance(x, Lanes):
        biased = fma(x, rate * _LOG2_E, ROUNDER + 1023)
        r = fma(x, rate * _LOG2_E, (ROUNDER + 1023) - biased)
        return Shifted(polynomial(r, (1, *EXP2_SHORT)) * (biased.bits << 52).view("f64"))
    k, excess = _reduce(x.times(rate))
    near = clamp(k, _NEAR)
    return Shifted(plus(1, excess).times(power_of_two(near)), k - near)


def expm1(x: Lanes) -> Word:
    """e^x - 1 as a word, for x in [-700, 0]."""
    k, excess = _reduce(Word(x))
    power = power_of_two(k)
    return plus(Word(*fast_two_sum(k.like(-1), power)), excess.times(power))


def exp(x: N) -> N:
    """e^x for any x, in its own type.

    float32 and float64 lanes are within 1 ulp. `Scaled` is within 2^-54 for |x| up to 2^20, and a larger
    finite x is treated as ±2^20.
    """
    if isinstance(x, Lanes):
        return _single(x) if x.type == "f32" else _double(x)
    hi, lo = x.word.times(power_of_two(maximum(minimum(x.exponent, 900), -900))).fields
    k, excess = _reduce(Word(clamp(hi, 2.0**20), where(abs(hi) < 2.0**20, lo, 0)))
    top, rest = fast_two_sum(*plus(1, excess).fields)
    infinite = x.word.hi.isinf()
    return Scaled.normal(Word(where(infinite, maximum(hi, 0), top), where(infinite, 0, rest)), k)


def _double(x: Lanes) -> Lanes:
    k, excess = _reduce(Word(clamp(x, 750)))
    mantissa = plus(1, excess).rounded()
    return usually(abs(x) < 700, [mantissa * power_of_two(k)], [ldexp(mantissa, k)])[0]


def _single(x: Lanes) -> Lanes:
    rounder, ln2 = 1.5 * 2.0**23, x.like(log(2)).detail
    biased = fma(x, _LOG2_E, rounder)
    k = biased - rounder
    r = fma(k, ln2 - LN2[0], fma(k, -ln2, x))
    near = (polynomial(r, (1, 1, *EXP_32)).bits + (biased.bits << 23)).view("f32")
    return usually(abs(x) < 87, [near], [exp_shifted(clamp(x, 110).to("f64")).times().to("f32")])[0]
