"""The precise tier's short path, which passes most elements at a tenth of the cost of `rules.verdict`.

It works in plain float64 and never fails an element. It may only pass what `rules.verdict` passes, with the
same mark, so it hands on every element that a special rule could touch.
"""

from functools import reduce
from math import inf, nan
from operator import and_
from typing import NamedTuple

from ...core.compile.kernel import Record
from ...core.compile.lanes import Lanes, maximum, where
from ..numbers.real import Complex, parts
from ..numbers.word_ball import Span, WordBall
from . import marks
from .precise_full import Bounds, Setting, pick, scaled, too_wide
from .rules import bins_of, ulp_exponent, weight


class _Gap(NamedTuple):
    """How far one component is from its value."""

    plain: Lanes  # whether no special rule applies; if not, the rest means nothing
    overflows: Lanes  # it is rightly infinite
    flat: Bounds  # in its own ulps
    distance: Lanes  # in the unit's ulps, give or take `doubt`
    doubt: Lanes


def _ulp(x: WordBall, s: Setting) -> tuple[Lanes, Lanes]:
    """log2 ulp(x), and whether all of the ball is surely finite and has that ulp."""
    hi, lo, radius = x.span.filled()
    # A narrow ball can leave its binade only if `hi` is a power of two, and the rest points towards zero.
    inside = (abs(hi) > 1) | (lo * hi >= radius) | (x.exponent <= s.emin)
    sure = inside & (radius <= abs(hi) * 2.0**-55) & hi.isfinite()
    return ulp_exponent(maximum(x.exponent, s.emin), s.precision), sure


def _size(values: tuple[WordBall, ...], s: Setting) -> WordBall:
    """The value's magnitude, well enough to tell its binade."""
    if len(values) == 1:
        return abs(values[0])
    top = maximum(values[0].exponent, values[1].exponent)
    re, im = (scaled(v.span.hi, v.exponent - top) for v in values)
    near = WordBall.normal(Span((re * re + im * im).sqrt()), top)
    # Beside a power of two float64 cannot tell. A wide radius then makes `_ulp` unsure.
    edge = (near.span.hi < 1 + 2.0**-48) | (near.span.hi > 2 - 2.0**-48)
    return WordBall(Span(near.span.hi, None, where(edge & (top > s.emin - 2), 1, 0)), near.exponent)


def _gap(got: Lanes, value: WordBall, unit_ulp: Lanes, s: Setting) -> _Gap:
    hi, lo, radius = value.span.filled()
    exponent, (ulp, plain), zero = value.exponent, _ulp(value, s), got.equals(0)

    # Bring the result to the value's exponent, in two steps since one power of two might overflow.
    half = (maximum(exponent, -1200) * 0.5).rint()
    lined_up = scaled(scaled(got, -half), half - exponent)
    gap = abs((lined_up - hi) - lo)
    # A difference of floats within a factor of two is exact, as is one with a zero.
    exact = radius.equals(0) & (lined_up.equals(hi) | (lo.equals(0) & ((gap < 0.5) | zero)))
    doubt = where(exact, 0, radius + gap * 2.0**-50)

    # Take an infinity far past the threshold. Hand on the ends of the range, and a zero that needs a rule.
    overflows = (exponent > s.emax + 1) & got.equals(hi * inf)
    zero_ok = ~zero | ~(s.flags.flush | (s.flags.signed_zeros & (got.signbit() ^ hi.signbit())))
    in_range = (exponent < s.emax) & (zero | ((exponent > -990) & hi.differs(0)))
    plain &= overflows | (in_range & zero_ok & got.isfinite() & (gap <= 2))
    gap, doubt = (where(overflows, 0, x) for x in (gap, doubt))
    flat = scaled(gap - doubt, exponent - ulp), scaled(gap + doubt, exponent - ulp)

    # Take a tie only if the result is even, which is to say a whole number of double ulps.
    doubles = scaled(lined_up, exponent - ulp - 1)
    plain &= flat[1].differs(0.5) | doubles.rint().equals(doubles)
    return _Gap(plain, overflows, flat, scaled(gap, exponent - unit_ulp), scaled(doubt, exponent - unit_ulp))


def _errors(gaps: list[_Gap], s: Setting) -> tuple[Bounds, Bounds]:
    """The error in the measure that is judged, and in the other."""
    flat = reduce(maximum, [gap.flat[0] for gap in gaps]), reduce(maximum, [gap.flat[1] for gap in gaps])
    norm, doubt = gaps[0].distance, gaps[0].doubt
    if len(gaps) == 2:
        norm = (norm * norm + gaps[1].distance * gaps[1].distance).sqrt()
        doubt = doubt + gaps[1].doubt + norm * 2.0**-48
    whole = norm - doubt, norm + doubt
    error = pick(s.flags.flat, flat, whole)
    return error, error if len(gaps) == 1 else pick(s.flags.flat, whole, flat)


def plain_pass(got: Record, value: WordBall | Complex, scale: WordBall, s: Setting) -> tuple[Lanes, Record]:
    """Whether the element surely passes; and if so its code, its error and its other error."""
    size = _size(parts(value), s)
    unit_ulp, sure = _ulp(scale.pick(s.flags.scaled, size), s)
    gaps = [_gap(g, v, unit_ulp, s) for g, v in zip(got, parts(value), strict=True)]
    error, other = _errors(gaps, s)

    sure &= ~(s.flags.bounded | s.flags.saturate) & reduce(and_, [gap.plain for gap in gaps])
    sure &= (error[1] <= s.budget) & bins_of(error[0]).equals(bins_of(error[1]))
    sure &= ~too_wide(error) & ~too_wide(other)

    binned = reduce(and_, [~gap.overflows for gap in gaps])
    nonzero = scaled(size.span.hi, size.exponent - s.tiny_exponent) > 0.5
    decisive = scaled(size.span.hi, size.exponent - unit_ulp) > s.budget
    code = where(binned, bins_of(error[1]), marks.NO_BIN) + weight(where, nonzero, decisive)
    return sure, [code, *(where(binned, (low + high) * 0.5, nan) for low, high in (error, other))]
