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
from ..numbers.float_ball import FloatBall
from . import taylor
from .taylor import ATANH, COS, EXP, SIN, UNIT, constant_words, horner

# x is clamped sooner than in the other tiers, so that e^±400 times a float32 stays in range.
_SATURATION = 400


def exponential(x: FloatBall) -> tuple[FloatBall, FloatBall]:
    ln2, size = constant_words("log 2"), abs(x.mid)
    near = maximum(-_SATURATION, minimum(_SATURATION, x.mid))
    k = (near * (1 / ln2[0])).rint()
    r = fma(k, -ln2[1], fma(k, -ln2[0], near))
    power, far = power_of_two(k), size > _SATURATION
    # Most bit patterns are clamped, or so small that the series' first term is enough.
    (series,) = usually(far | (size < 2.0**-24), [r.like(0.5)], [horner(r, EXP.terms[:10])])
    excess = fma(r * r, series, r) * power
    doubt = abs(excess) * (EXP.error(10) * EXP.reach / 0.84 + 8 * UNIT)  # |e^r - 1| is at least 0.84 |r|
    moved = 0 if x.radius is None else where(x.radius < 2.0**-10, x.radius * 1.01, inf)
    whole = where(size < inf, excess + power, maximum(0, x.mid))
    less = where(x.mid < inf, excess + (power - 1), x.mid)
    # Where x was clamped, the radius is nearly the value, which then says only: positive, and huge or tiny.
    doubt = fma(whole, where(far, 1 - 2.0**-20, moved), doubt)
    return FloatBall(whole, fma(whole, 2 * UNIT, doubt)), FloatBall(less, fma(abs(less), 3 * UNIT, doubt))


def _logarithm(k: Lanes, f: Lanes, x: FloatBall, gap: Lanes) -> FloatBall:
    """k log 2 + log(1 + f), where `gap` is the distance from x to the pole."""
    s = f / (f + 2)
    square = s * s
    mid = fma(k, constant_words("log 2")[0], (s + s) * fma(square, horner(square, ATANH.terms[:8]), 1))
    # The sum is at least as large as its second term, and half as large as its first.
    radius = abs(mid) * (ATANH.error(8) * ATANH.reach + 16 * UNIT)
    if x.radius is not None:
        radius += x.radius * 1.01 / maximum(gap - x.radius, 0)
    edge = where(gap.equals(0), -inf, where(gap.equals(inf), inf, nan))
    return FloatBall(where((gap > 0) & (gap < inf), mid, edge), radius)


def log(x: FloatBall) -> FloatBall:
    k = exponent_field(x.mid * sqrt(2))
    return _logarithm(k, fma(x.mid, power_of_two(-k), -1), x, x.mid)


def log1p(x: FloatBall) -> FloatBall:
    gap = x.mid + 1
    k = exponent_field(gap * sqrt(2))
    power = power_of_two(-k)
    found = _logarithm(k, fma(x.mid, power, power - 1), x, gap)
    return FloatBall(copysign(found.mid, x.mid), found.radius)


def sin(x: FloatBall, quarters: int) -> FloatBall:
    assert x.radius is None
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
    return FloatBall(
        mid if quarters else where(x.iszero(), x.mid, mid), fma(abs(size), relative, abs(m) * 2.0**-154)
    )


def mills(a: FloatBall) -> FloatBall:
    offset, terms, _ = taylor.mills_row(a.mid)
    # The slope is under 1 in size.
    return FloatBall(horner(offset, terms[:8]), fma(terms[0], taylor.mills_bounds().error(8), a.doubt))


def density_at_zero(model: FloatBall) -> FloatBall:
    return FloatBall(model.mid.like(constant_words("density")[0]), model.mid.like(UNIT / 2))
