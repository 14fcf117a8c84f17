"""sin(x + quarters pi / 2), for any x."""

from functools import cache
from math import pi

import numpy as np

from ...core.call import Array
from ...core.compile.lanes import Lanes, fma, lookup, usually, where
from ..words import Word, two_product, two_sum
from .coefficients import COS, HALF_PI, SIN, SIN_SHORT, TWO_OVER_PI
from .numbers import ROUNDER, Shifted, choose, polynomial

_NEAR = 2.0**30
_FIRST = 1023 + 30  # its exponent field


@cache
def _quarter_turns() -> Array:
    """For each exponent from `_NEAR` up: ulp / (pi / 2) modulo 4, in four pieces of 51 bits."""
    digits, point, rows = int(TWO_OVER_PI, 16), 4 * len(TWO_OVER_PI), []
    for field in range(_FIRST, 2048):
        rest = (digits << field >> 1075) + (2 << point)
        rest = rest % (4 << point) - (2 << point)
        for bits in (51, 102, 153, 204):
            piece = (rest + (1 << (point - bits - 1))) >> (point - bits)
            rest -= piece << (point - bits)
            rows.append(piece * 2.0**-bits)
    return np.array(rows)


def _reduce(x: Lanes) -> tuple[Lanes, Word]:
    """k + `ROUNDER` and r, with x = k pi / 2 + r, for |x| < `_NEAR`."""
    biased = fma(x, 2 / pi, ROUNDER)
    k = ROUNDER - biased
    middle, low = two_product(k, k.like(HALF_PI[1]))
    hi, lo = two_sum(fma(k, HALF_PI[0], x), middle)  # the fma is exact: a multiple of 2^-53 below 1
    return biased, Word(hi, lo + fma(k, HALF_PI[2], low))


def _reduce_far(x: Lanes) -> tuple[Lanes, Word]:
    """The same modulo 4, for larger x (Payne and Hanek). No float64 is within 2^-62 of a quarter turn."""
    row = where(abs(x) >= _NEAR, (abs(x).bits >> 52) - _FIRST, 0) << 2
    # x's significand as a signed integer. x - x turns an infinity into NaN.
    whole = ((x.bits & (2**63 + 2**52 - 1)) | x.like(2.0**52).bits).view("f64") + (x - x)
    first, second, third, fourth = (Word(whole) * lookup(_quarter_turns(), row + i) for i in range(4))
    # Each step down to `two_sum` is exact: its result is a multiple of 2^-51 of at most 4.
    top = fma((first.hi * 0.25).rint(), -4, first.hi) + first.fields[1]
    biased = (top + second.hi) + ROUNDER
    rest = Word(*two_sum(top - (biased - ROUNDER), second.hi)) + second.fields[1] + third + fourth.hi
    return biased, rest * Word(x.like(HALF_PI[0]), x.like(HALF_PI[1]))


def _sine_double(biased: Lanes, r: Word, quarters: int) -> Word:
    """The sine from a reduced argument. The result is not normalised: its low half may be a ninth of it."""
    hi, lo = r.fields
    square, half = hi * hi, hi * -0.5
    top = fma(half, hi, 1)
    sin = Word(hi, fma(hi * square, polynomial(square, SIN), lo * top))
    cos = Word(top, fma(square * square, polynomial(square, COS), fma(-lo, hi, fma(half, hi, 1 - top))))
    quadrant = biased.bits + quarters
    chosen, sign = choose((quadrant & 1).equals(0), sin, cos), quadrant >> 1 << 63
    return Word(*((part.bits ^ sign).view("f64") for part in chosen.fields))


def _sine_single(x: Lanes, quarters: int) -> Lanes:
    """The sine to float32 accuracy, by one odd polynomial on [-pi / 2, pi / 2]. sin(-0) is -0."""
    if quarters % 2:
        biased = fma(x, 1 / pi, 0.5) + ROUNDER
        k = (biased - ROUNDER) - 0.5
    else:
        biased = fma(x, 1 / pi, ROUNDER)
        k = biased - ROUNDER
    r = fma(k, -2 * HALF_PI[1], fma(k, -2 * HALF_PI[0], x))
    signed = (r.bits ^ (biased.bits << 63)).view("f64")
    return (signed if quarters < 2 else -signed) * polynomial(r * r, (1, *SIN_SHORT))


def sine(x: Lanes, quarters: int) -> Shifted:
    wide = x.to("f64")
    near = abs(x) < _NEAR
    biased, r = _reduce_far(wide)
    if x.type == "f32":
        return Shifted(
            *usually(near, [_sine_single(wide, quarters)], [_sine_double(biased, r, quarters).rounded()])
        )
    usual = _reduce(x)
    biased, hi, lo = usually(near, [usual[0], *usual[1].fields], [biased, *r.fields])
    return Shifted(_sine_double(biased, Word(hi, lo), quarters))
