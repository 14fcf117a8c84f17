"""The primitives in double words, within about 2^-90.

A series has a radius proved in advance. The steps before and after it use balls, which track their own
errors. So for a small x, a result such as e^x stays 1 plus a remainder whose sign is known.
"""

from collections.abc import Sequence
from fractions import Fraction
from math import inf, nan, sqrt

from ...core.compile.lanes import Lanes, constant, fma, maximum, minimum, power_of_two, where
from ..numbers.guess import either
from ..numbers.word_ball import Span, WordBall
from . import taylor
from .taylor import (
    ATANH,
    COS,
    EXP,
    INTEGRAL,
    MILLS_REACH,
    MILLS_TAIL,
    SATURATION,
    SIN,
    TANH,
    Series,
    constant_words,
)

_ZERO, _ONE = constant(0, "f64"), Span(constant(1, "f64"))
_EXP_BINADES = 30  # of x, within which e^x is worked out
_NARROW = 2.0**-14  # a ball of this radius stays within the reach of each series


def _plain(x: WordBall) -> Span:
    """With its exponent multiplied in, for |x| < 2^1023. Below 2^-400 only its sign is kept."""
    return x.aligned(_ZERO)


def _ball(x: Span) -> WordBall:
    return WordBall.normal(x, _ZERO)


def _known(name: str) -> Span:
    hi, lo, rest, _ = constant_words(name)
    return Span(*(constant(x, "f64") for x in (hi, lo, 1.01 * abs(rest))))


def _horner(z: Span, terms: Sequence[Lanes | Fraction], lows: Sequence[Lanes | float]) -> tuple[Lanes, Lanes]:
    """In double words for the terms that have a low word. Each of those is larger than all that follows."""
    hi, lo = taylor.horner(z.hi, terms[len(lows) :]), None
    for term, low in reversed(list(zip(terms, lows, strict=False))):
        product, first = hi * z.hi, z.hi.like(term if isinstance(term, Lanes) else float(term))
        rest = fma(hi, z.hi, -product)
        rest = rest if z.lo is None else fma(hi, z.lo, rest)
        rest = rest if lo is None else fma(lo, z.hi, rest)
        hi = first + product
        lo = (product - (hi - first)) + (rest + low)
    assert lo is not None
    total = hi + lo
    return total, lo - (total - hi)


def _series(z: Span, series: Series, count: int, doubled: int) -> Span:
    lows = [float(term - Fraction(float(term))) for term in series.terms[:doubled]]
    radius = fma(z.filled()[2], series.slope(count), series.error(count, doubled))
    return Span(*_horner(z, series.terms[:count], lows), radius)


def _special(ordinary: Lanes, x: WordBall, otherwise: Lanes) -> WordBall:
    return x.pick(ordinary, WordBall.of(otherwise))


def _below(x: WordBall, exponent: int) -> Lanes:
    """Whether the midpoint is under 2^exponent in size."""
    return ((x.exponent < exponent) & x.span.hi.isfinite()) | x.span.hi.equals(0)


def _wide(x: WordBall) -> Lanes | None:
    """Whether the radius is too large for a series, in absolute terms."""
    return None if x.span.radius is None else ~(_plain(x).filled()[2] < _NARROW)


def _relatively_wide(x: WordBall) -> Lanes | None:
    return None if x.span.radius is None else either(x.sign_unsure, x.span.radius > _NARROW)


def _exponential(x: WordBall, inside: Lanes, edge: float) -> tuple[WordBall, WordBall]:
    """Where `inside` does not hold, a finite x counts as ±edge."""
    lead = x.span.hi
    outside = Span(where(lead < 0, -edge, edge)).filled()
    near = Span(*(where(inside, a, b) for a, b in zip(_plain(x).filled(), outside, strict=True)))
    k = (near.hi * (1 / constant_words("log 2")[0])).rint()
    r = near + Span(-k) * _known("log 2")
    ratio = _ONE + r * _series(r, EXP, 19, 9)  # (e^r - 1) / r
    whole = WordBall.normal(_ONE + r * ratio, k)
    less = (x * _ball(ratio)).pick(k.equals(0), whole - 1)
    finite = lead.isfinite()
    return _special(finite, whole, maximum(0, lead)), _special(finite, less, maximum(-1, lead))


def saturating_exponential(x: WordBall) -> tuple[WordBall, WordBall]:
    return _exponential(x, _below(x, SATURATION.bit_length() - 1), SATURATION)


def exponential(x: WordBall) -> tuple[WordBall, WordBall]:
    lead, inside = x.span.hi, _below(x, _EXP_BINADES)
    whole, less = _exponential(x, inside, 2**_EXP_BINADES)
    far = ~inside & lead.isfinite()
    huge = far & (lead > 0)
    # Far below zero, e^x is a zero with a radius of 2^-(2^30), which is larger than e^x.
    tiny = WordBall(Span(_ZERO, None, _ONE.hi), lead.like(-(2**_EXP_BINADES)))
    infinite, unknown = x.constant(inf), huge
    if (wide := _wide(x)) is not None and (very_wide := _relatively_wide(x)) is not None:
        unknown |= (inside & wide) | (~inside & very_wide)
    whole, less = infinite.pick(huge, tiny.pick(far, whole)), infinite.pick(huge, less)
    return whole.unknown_where(unknown), less.unknown_where(unknown)


def _logarithm(gap: WordBall, small: WordBall | None) -> WordBall:
    """log(gap). `small` is gap - 1, where that is known better."""
    lead = gap.span.hi
    k = gap.exponent + where(lead > sqrt(2), 1, 0)
    f = WordBall(gap.span, gap.exponent - k) - 1
    f = f if small is None else small.pick(k.equals(0), f)
    # With s = f / (2 + f), log(1 + f) = 2 atanh s = f (1 - s) (1 + s^2 series).
    s = _plain(f) * _plain(1 / (f + 2))
    series = _series(s * s, ATANH, 17, 6)
    ratio = _ONE + -s * (_ONE + -s * (_ONE + -s) * series)
    result = f * _ball(ratio)
    result = result.pick(k.equals(0), _ball(Span(k) * _known("log 2") + _plain(result)))
    edge = where(lead.equals(0), -inf, where(lead.equals(inf), inf, nan))
    return _special((lead > 0) & (lead < inf), result, edge).unknown_where(_relatively_wide(gap))


def log(x: WordBall) -> WordBall:
    return _logarithm(x, None)


def log1p(x: WordBall) -> WordBall:
    return _logarithm(x + 1, x)


def _odd(x: WordBall, series: Series, count: int, doubled: int) -> WordBall:
    square = _plain(x * x)
    return x * _ball(_ONE + square * _series(square, series, count, doubled))


def _quarter_turns(x: Lanes) -> tuple[Lanes, Span]:
    """x 2 / pi modulo 4, as a whole number and a rest."""
    k, whole, m, c = taylor.quarter_turns(x)
    last = Span(m * c[2], None, m.like(2.0**-155))
    return k, Span(whole) + Span(m) * Span(c[0]) + Span(m) * Span(c[1]) + last


def sin(x: WordBall, quarters: int) -> WordBall:
    small = _below(x, -1)
    hi, lo, radius = x.span.times(power_of_two(minimum(maximum(x.exponent, -1), 1023))).filled()
    k, turns = _quarter_turns(hi)
    if x.span.lo is not None:  # the low word of a large x is many turns itself
        more, rest = _quarter_turns(lo)
        carry = (turns.hi + rest.hi).rint()
        k, turns = k + more + carry, turns + Span(-carry) + rest
    if x.span.radius is not None:
        turns = Span(turns.hi, turns.lo, turns.filled()[2] + radius)
    r = x.pick(small, _ball(turns * _known("pi / 2")))
    odd, negative = taylor.quadrant(where(small, 0, k), quarters)
    square = _plain(r * r)
    rests = _series(square, SIN, 11, 6).filled(), _series(square, COS, 12, 6).filled()
    series = Span(*(where(odd, a, b) for a, b in zip(*rests, strict=True)))
    size = r.pick(odd, r.constant(1)) * _ball(_ONE + square * series)
    reached = _below(x, 1024)  # by the table of turns
    found = _special(reached, (-size).pick(negative, size), hi.like(nan))
    return found.unknown_where(either(~reached & x.span.hi.isfinite(), _wide(x)))


def near_mills(a: WordBall) -> WordBall:
    hi, lo, radius = _plain(a).filled()
    offset, terms, lows = taylor.mills_row(hi)
    z = Span(offset)
    if a.span.lo is not None:
        z += Span(lo * taylor.mills_scale(hi))
    error = taylor.mills_bounds().error(len(terms), len(lows))
    # The slope is less than the ratio's square (Birnbaum's inequality), and the ratio is near its first term.
    radius = fma(terms[0], error, radius * terms[0] * terms[0] * 1.1)
    return _ball(Span(*_horner(z, terms, lows), radius))


def mills(a: WordBall) -> WordBall:
    inverse = 1 / a
    tail = inverse * _ball(_series(_plain(inverse * inverse), MILLS_TAIL, 7, 3))
    lead, near = a.span.hi, _below(a, MILLS_REACH.bit_length() - 1)
    found = near_mills(a).unknown_where(_wide(a)).pick(near, tail.unknown_where(_relatively_wide(a)))
    return found.pick(lead >= 0, a.constant(nan)).unknown_where(either(lead < 0, a.unknown))


def density_at_zero(model: WordBall) -> WordBall:
    return _ball(_known("density"))


def small_tanh(x: WordBall) -> WordBall:
    return _odd(x, TANH, 3, 1)


def small_integral(x: WordBall) -> WordBall:
    return _odd(x, INTEGRAL, 3, 1)
