"""The primitives in float64, within about 2^-44. Each radius is a bound proved in advance."""

from math import inf, nan, sqrt

from ...core.compile.lanes import (
    Lanes,
    copysign,
    exponent_field,
    fma,
    maximum,
    minimum,
    power_of_two,
    usually,
    where,
)
from ..numbers.float_ball import UNDERFLOW, FloatBall
from . import taylor
from .taylor import ATANH, COS, EXP, MILLS_REACH, MILLS_TAIL, SIN, UNIT, constant_words, horner

# Sooner than in the other tiers, so that e^±400 times a float32 stays in range.
_SATURATION = 400
_LEAST, _MOST = -746, 710  # e^x is zero and infinite in float64 from here on
_NARROW = 2.0**-10  # within this radius a function's slope changes by less than 1%
_EXCESS_ERROR = EXP.error(10) * EXP.reach / 0.84 + 8 * UNIT  # |e^r - 1| is at least 0.84 |r|


def _ball(x: FloatBall, mid: Lanes, radius: Lanes) -> FloatBall:
    """A function's value at x. At an infinity or NaN it is as certain as x is."""
    return FloatBall(mid, where(x.mid.isfinite(), radius, 0 if x.radius is None else x.radius))


def _underflow(x: FloatBall) -> Lanes:
    """For a function that is about x near zero, and exact at zero."""
    return where(x.mid.equals(0), 0, UNDERFLOW)


def _reduced(x: Lanes, least: float, most: float) -> tuple[Lanes, Lanes]:
    """k and r, with k log 2 + r equal to x after clamping."""
    ln2, near = constant_words("log 2"), maximum(least, minimum(most, x))
    k = (near * (1 / ln2[0])).rint()
    return k, fma(k, -ln2[1], fma(k, -ln2[0], near))


def _growth(x: FloatBall) -> Lanes | float:
    """How far e^x moves within the ball, relative to its value."""
    return 0 if x.radius is None else where(x.radius < _NARROW, x.radius * 1.01, inf)


def exponential(x: FloatBall) -> tuple[FloatBall, FloatBall]:
    k, r = _reduced(x.mid, _LEAST, _MOST)
    excess = fma(r * r, horner(r, EXP.terms[:10]), r)
    # 2^k may be out of range, so it comes in two factors. A factor of zero avoids a slow underflow.
    half = (k * 0.5).rint()
    first, second = power_of_two(half), where(x.mid > _LEAST, power_of_two(k - half), 0)
    whole = fma(excess, first, first) * second
    power = power_of_two(maximum(k, -100))
    less = where(k > 100, whole, where(x.mid.equals(0), x.mid, fma(excess, power, power - 1)))
    growth = _growth(x) if x.radius is None else where(x.mid + x.radius < _LEAST, 0, _growth(x))
    doubt = fma(whole, fma(abs(excess), 1.5 * _EXCESS_ERROR, growth), _underflow(x))
    return _ball(x, whole, fma(whole, 2 * UNIT, doubt)), _ball(x, less, fma(abs(less), 3 * UNIT, doubt))


def saturating_exponential(x: FloatBall) -> tuple[FloatBall, FloatBall]:
    size, (k, r) = abs(x.mid), _reduced(x.mid, -_SATURATION, _SATURATION)
    power, far = power_of_two(k), size > _SATURATION
    # Most bit patterns are clamped, or so small that the series' first term is enough.
    (series,) = usually(far | (size < 2.0**-24), [r.like(0.5)], [horner(r, EXP.terms[:10])])
    excess = fma(r * r, series, r) * power
    whole = where(size < inf, excess + power, maximum(0, x.mid))
    less = where(x.mid < inf, excess + (power - 1), x.mid)
    # Where x was clamped, the radius is nearly the value, which then says only: positive, and huge or tiny.
    doubt = fma(whole, where(far, 1 - 2.0**-20, _growth(x)), abs(excess) * _EXCESS_ERROR)
    return _ball(x, whole, fma(whole, 2 * UNIT, doubt)), _ball(x, less, fma(abs(less), 3 * UNIT, doubt))


def _logarithm(k: Lanes, f: Lanes, x: FloatBall, gap: Lanes, least: Lanes | float) -> FloatBall:
    """k log 2 + log(1 + f), where `gap` is the distance from x to the pole, and `least` the least radius."""
    twice = f / fma(f, 0.5, 1)  # log(1 + f) = 2 atanh(twice / 2)
    square = twice * twice * 0.25
    mid = fma(k, constant_words("log 2")[0], twice * fma(square, horner(square, ATANH.terms[:8]), 1))
    # The sum is at least as large as its second term, and half as large as its first.
    radius = fma(abs(mid), ATANH.error(8) * ATANH.reach + 16 * UNIT, least)
    ordinary = (gap > 0) & (gap < inf)
    if x.radius is None:
        radius = where(ordinary, radius, 0)
    else:
        radius = where(ordinary, radius + x.radius * 1.01 / (gap - x.radius), 0)
        radius = where((x.radius < abs(gap) * 0.5) | x.radius.equals(0), radius, inf)
    edge = where(gap.equals(0), -inf, where(gap.equals(inf), inf, nan))
    return FloatBall(where(ordinary, mid, edge), radius)


def log(x: FloatBall) -> FloatBall:
    # Scaled towards 1 first, since 2^-k is out of range at both ends.
    shift = where(x.mid < 1, 100, -100)
    scaled = x.mid * power_of_two(shift)
    k = exponent_field(scaled * sqrt(2))
    return _logarithm(k - shift, fma(scaled, power_of_two(-k), -1), x, x.mid, 0)


def log1p(x: FloatBall) -> FloatBall:
    gap = x.mid + 1
    scale, shift = where(gap > 2.0**100, 2.0**-100, 1), where(gap > 2.0**100, 100, 0)
    k = exponent_field(gap * scale * sqrt(2))
    power = power_of_two(-k)
    f = fma(x.mid * scale, power, fma(power, scale, -1))
    found = _logarithm(k + shift, f, x, gap, _underflow(x))
    return FloatBall(copysign(found.mid, x.mid), found.radius)


def sin(x: FloatBall, quarters: int) -> FloatBall:
    k, whole, m, c = taylor.quarter_turns(x.mid)
    r = fma(m, c[1], fma(m, c[0], whole)) * constant_words("pi / 2")[0]
    square = r * r
    odd, negative = taylor.quadrant(k, quarters)
    size = where(
        odd,
        fma(r * square, horner(square, SIN.terms[:6]), r),
        fma(square, horner(square, COS.terms[:7]), 1),
    )
    relative = fma(square, max(SIN.error(6), COS.error(7)) / 0.7, 16 * UNIT)
    mid = where(negative, -size, size)
    if quarters % 2 == 0:  # the reduction would lose the sign of a zero, and the last bits of a subnormal
        mid = where(abs(x.mid) < 2.0**-500, -x.mid if quarters % 4 else x.mid, mid)
    radius = fma(abs(size), relative, fma(abs(m), 2.0**-154, _underflow(x)))
    return _ball(x, mid, radius if x.radius is None else fma(x.radius, 1.01, radius))


def _mills(a: FloatBall, mid: Lanes, radius: Lanes) -> FloatBall:
    if a.radius is not None:  # the slope is less than the ratio's square (Birnbaum's inequality)
        radius = where(a.radius < (a.mid + 1) * _NARROW, fma(a.radius * mid, mid * 1.01, radius), inf)
    return FloatBall(mid, radius)


def near_mills(a: FloatBall) -> FloatBall:
    offset, terms, _ = taylor.mills_row(a.mid)
    return _mills(a, horner(offset, terms[:8]), terms[0] * taylor.mills_bounds().error(8))


def mills(a: FloatBall) -> FloatBall:
    near, inverse = near_mills(FloatBall(a.mid)), 1 / a.mid
    tail = inverse * horner(inverse * inverse, MILLS_TAIL.terms[:4])
    far = a.mid > MILLS_REACH
    radius = where(far, fma(tail, MILLS_TAIL.error(4) + 4 * UNIT, UNDERFLOW), near.doubt)
    found = _mills(a, where(far, tail, near.mid), radius)
    found = _ball(a, found.mid, found.doubt)
    return FloatBall(where(a.mid < 0, nan, found.mid), where(a.mid < 0, inf, found.doubt))


def density_at_zero(model: FloatBall) -> FloatBall:
    return FloatBall(model.mid.like(constant_words("density")[0]), model.mid.like(UNIT / 2))
