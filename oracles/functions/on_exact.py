"""The primitives in mpmath's intervals.

A result near a rational limit, as e^x is near 1, is kept as that limit plus a rest. Subtracting the limit
cancels bits, so the function is worked out with that many more.
"""

import math
from collections.abc import Callable
from fractions import Fraction
from functools import cache
from typing import Any

from ..numbers.exact import Exact, Undecided, intervals
from .taylor import MILLS_REACH, SATURATION

_GUARD = 32
_MOST_EXTRA = 2**14  # bits. With fewer than it needs, an interval is only wider.
_EXP_BINADES = 1100  # of x. The exponent of e^x is an integer of as many bits.


def _binade(x: Exact) -> int:
    """About log2 |x|, for a number that is not special."""
    if x.rest is None:
        return int(x.rational.numerator.bit_length() - x.rational.denominator.bit_length())
    return int(max(exponent + bits for _, _, exponent, bits in x.interval()._mpi_))


def _enclose(
    x: Exact, function: Callable[[Any, Any], Any], extra: int = 0, limit: Fraction = Fraction(0)
) -> Exact:
    """`function(context, x)`, as `limit` plus a rest, worked out with `extra` more bits."""
    # Each precision's context is cached, so round up to a multiple of 128 bits.
    precision = x.precision + _GUARD + -(-min(max(extra, 0), _MOST_EXTRA) // 128) * 128
    context = intervals(precision)
    value = function(
        context, Exact(x.rational, None if x.rest is None else context.convert(x.rest), precision).interval()
    )
    # mpmath's directed rounding of a transcendental function is not proved, so it gets a margin.
    rest = Exact(-limit, value * _margin(precision), precision).interval()
    return x.enclosing(+x.context.convert(rest), limit)


@cache
def _margin(precision: int) -> Any:
    context = intervals(precision)
    return 1 + context.mpf([-1, 1]) / 2 ** (precision - _GUARD // 2)


def _beside(x: Exact) -> Exact | None:
    """x (1 ± x), for an x so small that no precision in use would see more."""
    if _binade(x) > -max(x.precision, 4000):
        return None
    return x.enclosing(x.interval() * (1 + x.interval() * x.context.mpf([-1, 1])))


def exponential(x: Exact) -> tuple[Exact, Exact]:
    if x.special:
        return x.constant(math.exp(x.rational)), x.constant(math.expm1(x.rational))
    if (binade := _binade(x)) < 0:
        whole = 1 + (_beside(x) or _enclose(x, lambda iv, t: iv.exp(t), -binade, Fraction(1)) - 1)
    elif binade < _EXP_BINADES:
        whole = _enclose(x, lambda iv, t: iv.exp(t), binade - _GUARD // 2)
    elif x < -(2**30):
        whole = x.enclosing(x.context.mpf([0, x.context.ldexp(1, -(2**30))]))
    else:
        raise Undecided
    return whole, whole - 1


def saturating_exponential(x: Exact) -> tuple[Exact, Exact]:
    far = not x.special and _binade(x) > 13 and abs(x) > SATURATION
    return exponential(x.constant(SATURATION * x.sign()) if far else x)


def log(x: Exact) -> Exact:
    if x.special or x.sign() <= 0:
        return x.constant(-math.inf if x.iszero() else math.inf if x.stand_in() == math.inf else math.nan)
    return x.constant(0.0) if (x - 1).iszero() else _enclose(x, lambda iv, t: iv.log(t))


def log1p(x: Exact) -> Exact:
    if x.special or _binade(x) > -2:
        return x if x.iszero() else log(x + 1)
    return _beside(x) or _enclose(x, lambda iv, t: iv.log(1 + t), -2 * _binade(x), x.rational)


def sin(x: Exact, quarters: int) -> Exact:
    if x.special:
        return (
            x.constant(math.nan) if not x.iszero() else [x, x.constant(1), -x, x.constant(-1)][quarters % 4]
        )
    binade, name = _binade(x), "cos" if quarters % 2 else "sin"
    if binade > _MOST_EXTRA:
        return x.enclosing(x.context.mpf([-1, 1]))
    limit = Fraction(0) if binade >= 0 else Fraction(1) if quarters % 2 else x.rational
    value = _enclose(x, lambda iv, t: getattr(iv, name)(t), max(binade, -2 * binade), limit)
    return -value if quarters % 4 >= 2 else value


@cache
def _points(precision: int) -> Any:
    from mpmath import MPContext

    context = MPContext()
    context.prec = precision
    return context


def _monotone(function: Callable[[Any, Any], Any]) -> Callable[[Any, Any], Any]:
    """For a function that mpmath's intervals lack. `_enclose` widens what the two ends give."""

    def over(iv: Any, t: Any) -> Any:
        mp = _points(iv.prec + _GUARD)
        ends = [function(mp, mp.make_mpf(end)) for end in set(t._mpi_)]
        return iv.mpf([min(ends), max(ends)])

    return over


def near_mills(a: Exact) -> Exact:
    if a.isnan():
        return a
    return _enclose(a, _monotone(lambda mp, t: mp.ncdf(-t) / mp.npdf(t)))


def _mills_tail(iv: Any, t: Any) -> Any:
    """The asymptotic series, whose error is less than the first term left out."""
    total, term, n = iv.mpf(0), iv.mpf(1), 1
    while abs(term).b > iv.ldexp(1, -iv.prec):
        total, term, n = total + term, -term * n / (t * t), n + 2
    return (total + term * iv.mpf([-1, 1])) / t


def mills(a: Exact) -> Exact:
    if a.isinf():
        return a.constant(math.inf if a.signbit() else 0.0)
    if a.special or _binade(a) <= MILLS_REACH.bit_length():
        return near_mills(a)
    if a > MILLS_REACH:
        return _enclose(a, _mills_tail)
    raise Undecided


def density_at_zero(model: Exact) -> Exact:
    return model.enclosing(_density(model.precision))


@cache
def _density(precision: int) -> Any:
    context = intervals(precision)
    return 1 / context.sqrt(2 * context.pi)


def _odd(x: Exact, function: Callable[[Any, Any], Any]) -> Exact:
    return x if x.special else _enclose(x, _monotone(function), -2 * _binade(x), x.rational)


def small_tanh(x: Exact) -> Exact:
    return _odd(x, lambda mp, t: mp.tanh(t))


def small_integral(x: Exact) -> Exact:
    return _odd(x, lambda mp, t: mp.erf(t / mp.sqrt(2)) * mp.sqrt(mp.pi / 2))
