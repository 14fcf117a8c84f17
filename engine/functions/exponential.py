"""e^x = 2^(k / 16) e^r, with |r| <= log(2) / 32. The power comes from a table of 16 entries.

float32 has no table: there e^x = 2^k e^r. Errors are relative, in units of u = 2^-53.
"""

from math import log
from typing import NamedTuple, TypeVar

import numpy as np

from ...core.compile.lanes import Lanes, fma, lookup, maximum, minimum, power_of_two, usually, where
from ..words import Scaled, Word, ldexp
from .coefficients import EXP, EXP2_SHORT, EXP_32, LN2, SIXTEENTHS
from .numbers import ROUNDER, Shifted, Wide, clamp, polynomial

N = TypeVar("N", Lanes, Scaled)
_LOG2_E = 1 / LN2[0]
_NEAR = 400  # the largest exponent kept in the word itself; even squared, its low half does not underflow
# Adding k << 48 to a float's bits multiplies it by 2^(k // 16), and adds k % 16, which is taken off here.
_STEPS = np.array(SIXTEENTHS[0]).view(np.uint64) - (np.arange(16, dtype=np.uint64) << np.uint64(48))
_TAILS = np.array(SIXTEENTHS[1])


class Power(NamedTuple):
    """step (1 + excess), where |excess| < 0.022. It is within u / 50, nearly all from rounding the excess."""

    step: Lanes
    excess: Lanes

    def rounded(self) -> Lanes:
        return fma(self.step, self.excess, self.step)

    def word(self) -> Word:
        hi = self.rounded()
        return Word(hi, fma(self.step, self.excess, self.step - hi))


def _reduce(x: Word) -> tuple[Lanes, Lanes]:
    """The bits of k + `ROUNDER`, and the excess, for |x| < 2^21."""
    biased = fma(x.hi, 16 * _LOG2_E, ROUNDER)
    k = biased - ROUNDER
    r = fma(k, -LN2[0] / 16, x.hi)  # exact: a multiple of 2^-58 below 2^-5, unless k is zero
    rest = fma(k, -LN2[1] / 16, lookup(_TAILS, biased.bits & 15))
    rest = rest if x.lo is None else rest + x.lo
    whole = r + rest
    return biased.bits, r + fma(whole * whole, polynomial(whole, EXP), rest)


def _step(k: Lanes) -> Lanes:
    return (lookup(_STEPS, k & 15) + (k << 48)).view("f64")


def exp_near(x: Word) -> Power:
    """e^x, for |x| < 707."""
    k, excess = _reduce(x)
    return Power(_step(k), excess)


def _exp_far(x: Word) -> tuple[Power, Lanes]:
    """e^x as a number in (0.97, 2) and an exponent, for |x| < 2^21."""
    k, excess = _reduce(x)
    return Power(_step(k & 15), excess), ((k >> 4 << 4).view("f64") - ROUNDER) * (1 / 16)


def exp_shifted(x: Wide) -> Shifted:
    """e^x. Lanes give 2^-26 for |x| < 700, and a word gives 2^-58 for |x| < 2^21.

    In a sum with 1 the shift can be ignored, since a negative shift means that the number is below
    2^-399 already.
    """
    if isinstance(x, Lanes):
        biased = fma(x, _LOG2_E, ROUNDER + 1023)
        r = fma(x, _LOG2_E, (ROUNDER + 1023) - biased)
        return Shifted(polynomial(r, (1, *EXP2_SHORT)) * (biased.bits << 52).view("f64"))
    power, k = _exp_far(x)
    near = clamp(k, _NEAR)
    return Shifted(power.word().times(power_of_two(near)), k - near)


def exp(x: N) -> N:
    """e^x for any x, in its own type.

    float32 and float64 lanes are within 1 ulp. `Scaled` is within 2^-58 for |x| up to 2^20, and a larger
    finite x is treated as ±2^20.
    """
    if isinstance(x, Lanes):
        return _single(x) if x.type == "f32" else _double(x)
    hi, lo = x.word.times(power_of_two(maximum(minimum(x.exponent, 900), -900))).fields
    power, k = _exp_far(Word(clamp(hi, 2.0**20), where(abs(hi) < 2.0**20, lo, 0)))
    top, rest = power.word().fields
    infinite = x.word.hi.isinf()
    return Scaled.normal(Word(where(infinite, maximum(hi, 0), top), where(infinite, 0, rest)), k)


def _double(x: Lanes) -> Lanes:
    power, k = _exp_far(Word(clamp(x, 750)))
    return usually(abs(x) < 700, [exp_near(Word(x)).rounded()], [ldexp(power.rounded(), k)])[0]


def exp_times(x: Lanes, factor: Lanes) -> Lanes:
    """e^x factor, for any x. In float64, rounding e^x first costs u, so it is within 1.52 ulp."""
    if x.type == "f32":
        return exp_shifted(clamp(x, 200).to("f64")).times(factor)
    far = (exp_shifted(Word(clamp(x, 1500))).scaled() * factor).rounded()
    return usually(abs(x) < 700, [exp_near(Word(x)).rounded() * factor], [far])[0]


def _single(x: Lanes) -> Lanes:
    rounder, ln2 = 1.5 * 2.0**23, x.like(log(2)).detail
    biased = fma(x, _LOG2_E, rounder)
    k = biased - rounder
    r = fma(k, ln2 - LN2[0], fma(k, -ln2, x))
    near = (polynomial(r, (1, 1, *EXP_32)).bits + (biased.bits << 23)).view("f32")
    return usually(abs(x) < 87, [near], [exp_shifted(clamp(x, 110).to("f64")).times().to("f32")])[0]
