"""The primitives in double words, within about 2^-73.

A series has a radius proved in advance. The steps before and after it use balls, which track their own
errors. So for a small x, a result such as e^x stays 1 plus a remainder whose sign is known.
"""

from collections.abc import Sequence
from fractions import Fraction
from math import inf, nan, sqrt

from ...core.compile.lanes import Lanes, constant, fma, maximum, minimum, power_of_two, where
from ..numbers.real import where as either
from ..numbers.word_ball import Span, WordBall
from . import taylor
from .taylor import ATANH, COS, EXP, INTEGRAL, SATURATION, SIN, TANH, Series, constant_words

_ZERO, _ONE = constant(0, "f64"), Span(constant(1, "f64"))


def _plain(x: WordBall) -> Span:
    """With its exponent multiplied in, for |x| < 2^1000. Below 2^-400 only its sign is kept."""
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
    return x.choose(ordinary, WordBall.of(otherwise))


def exponential(x: WordBall) -> tuple[WordBall, WordBall]:
    lead = x.span.hi
    far = (x.exponent >= 15) | lead.isinf()
    inside = _plain(x).filled()
    edge = Span(where(lead < 0, -SATURATION, SATURATION)).filled()
    near = Span(*(where(far, a, b) for a, b in zip(edge, inside, strict=True)))
    k = (near.hi * (1 / constant_words("log 2")[0])).rint()
    r = near + Span(-k) * _known("log 2")
    ratio = _ONE + r * _series(r, EXP, 16, 5)  # (e^r - 1) / r
    whole = WordBall.normal(_ONE + r * ratio, k)
    less = (x * _ball(ratio)).choose(k.equals(0), whole - 1)
    finite = lead.isfinite()
    return _special(finite, whole, maximum(0, lead)), _special(finite, less, maximum(-1, lead))


def _logarithm(gap: WordBall, small: WordBall | None) -> WordBall:
    """log(gap). `small` is gap - 1, where that is known better."""
    lead = gap.span.hi
    k = gap.exponent + where(lead > sqrt(2), 1, 0)
    f = WordBall(gap.span, gap.exponent - k) - 1
    f = f if small is None else small.choose(k.equals(0), f)
    # With s = f / (2 + f), log(1 + f) = 2 atanh s = f (1 - s) (1 + s^2 series).
    s = _plain(f) * _plain(1 / (f + 2))
    series = _series(s * s, ATANH, 14, 3)
    ratio = _ONE + -s * (_ONE + -s * (_ONE + -s) * series)
    result = f * _ball(ratio)
    result = result.choose(k.equals(0), _ball(Span(k) * _known("log 2") + _plain(result)))
    edge = where(lead.equals(0), -inf, where(lead.equals(inf), inf, nan))
    return _special((lead > 0) & (lead < inf), result, edge)


def log(x: WordBall) -> WordBall:
    return _logarithm(x, None)


def log1p(x: WordBall) -> WordBall:
    return _logarithm(x + 1, x)


def _odd(x: WordBall, series: Series, count: int, doubled: int) -> WordBall:
    square = _plain(x * x)
    return x * _ball(_ONE + square * _series(square, series, count, doubled))


def sin(x: WordBall, quarters: int) -> WordBall:
    assert x.span.lo is None and x.span.radius is None
    small = (x.exponent < -1) & x.isfinite()
    value = x.span.hi * power_of_two(minimum(maximum(x.exponent, -1), 1023))
    k, whole, m, c = taylor.quarter_turns(value)
    turns = (
        Span(whole) + Span(m) * Span(c[0]) + Span(m) * Span(c[1]) + Span(m * c[2], None, m.like(2.0**-155))
    )
    r = x.choose(small, _ball(turns * _known("pi / 2")))
    odd, negative = taylor.quadrant(where(small, 0, k), quarters)
    square = _plain(r * r)
    rests = _series(square, SIN, 10, 4).filled(), _series(square, COS, 10, 4).filled()
    rest = Span(*(where(odd, a, b) for a, b in zip(*rests, strict=True)))
    size = either(odd, r, 1) * _ball(_ONE + square * rest)
    return _special(x.isfinite(), (-size).choose(negative, size), value.like(nan))


def mills(a: WordBall) -> WordBall:
    hi, lo, radius = _plain(a).filled()
    offset, terms, lows = taylor.mills_row(hi)
    error = taylor.mills_bounds().error(len(terms), len(lows))
    # The slope is under 1 in size.
    return _ball(Span(*_horner(Span(offset), terms, lows), fma(terms[0], error, 1.01 * (radius + abs(lo)))))


def density_at_zero(model: WordBall) -> WordBall:
    return _ball(_known("density"))


def small_tanh(x: WordBall) -> WordBall:
    return _odd(x, TANH, 3, 1)


def small_integral(x: WordBall) -> WordBall:
    return _odd(x, INTEGRAL, 3, 1)
