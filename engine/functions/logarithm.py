"""log(2^k (1 + f)) = k log 2 + log(1 + f), with 1 + f near 1."""

from collections.abc import Sequence
from math import sqrt

from ...core.compile.lanes import Lanes, exponent_field, fma, minimum, power_of_two, usually, where
from ..words import Word, two_product, two_sum
from .coefficients import ATANH, LN2, LOG1P_32, LOG_32
from .numbers import plus, polynomial


def _assemble(k: Lanes, f: Word) -> Word:
    """For 1 + f in [sqrt(1/2), sqrt(2)]: log(1 + f) = 2 atanh(s / 2), with s = f / (1 + f / 2)."""
    s = f / plus(1, f.times(0.5))
    square = s.hi * s.hi
    near = Word(s.hi, fma(s.hi * square, polynomial(square, ATANH), s.fields[1]))
    whole, rest = two_product(k, k.like(LN2[0]))
    return plus(Word(whole, fma(k, LN2[1], rest)), near)


def log1p(x: Word) -> Word:
    """For finite x > -1. The result is not normalised: its low half may be 1% of it."""
    k = exponent_field(fma(x.hi, sqrt(0.5), sqrt(0.5))) + 1
    power = power_of_two(2 - k) * 0.25  # 2^-k, in two steps since it may be subnormal
    # power - 1 is rounded only where the logarithm is over 36.
    hi, lo = two_sum(x.hi * power, power - 1)
    return _assemble(k, Word(hi, lo if x.lo is None else fma(x.lo, power, lo)))


def _single(k: Lanes, f: Lanes, terms: Sequence[float]) -> Lanes:
    """k log 2 + log(1 + f) in float32. The argument k comes multiplied by 2^23, as from `_binade`."""
    return fma(k, LN2[0] * 2.0**-23, fma(polynomial(f, terms) * f, f, f))


def _binade(x: Lanes, least: float) -> Lanes:
    """k 2^23 as an integer, for the float32 x = 2^k m with m in [least, 2 least)."""
    return (x.view("i32") - x.like(least).view("i32")) & -(2**23)


def _edges(x: Lanes, pole: float, inside: Lanes) -> Lanes:
    """`inside`, with the special values: -inf at the pole, NaN below it, and inf at inf."""
    return where(
        x > pole, where(x.isinf(), x, inside), where(x.equals(pole), x.like(-float("inf")), float("nan"))
    )


def _log_normal(x: Lanes, shift: Lanes | None = None) -> Lanes:
    """log(x 2^shift), for a positive normal x."""
    if x.type == "f32":
        k = _binade(x, 2 / 3)
        f = (x.view("i32") - k).view("f32") - 1
        return _single(k.to("f32") if shift is None else fma(shift, 2.0**23, k.to("f32")), f, LOG_32)
    offset = x.like(1).bits - x.like(sqrt(0.5)).bits
    moved = x.bits + offset
    k = exponent_field(moved.view("f64"))
    f = ((moved & (2**52 - 1)) + x.like(sqrt(0.5)).bits).view("f64") - 1
    return _assemble(k if shift is None else k + shift, Word(f)).rounded()


def any_log(x: Lanes) -> Lanes:
    """log x in the type of x, for any x."""
    small = x < (2.0**-126 if x.type == "f32" else 2.0**-1022)
    rare = _log_normal(where(small, x * 2.0**64, x), where(small, x.like(-64), 0))
    return usually(~small & (x < float("inf")), [_log_normal(x)], [_edges(x, 0, rare)])[0]


def any_log1p(x: Lanes) -> Lanes:
    """log(1 + x) in the type of x, for any x. The caller must restore the sign of a zero."""
    if x.type == "f64":
        return _edges(x, -1, log1p(Word(x)).rounded())
    # f is exact only if 1 + f is reduced to [3/4, 3/2). Just under x = 1/2, 1 + x would round up to 3/2
    # and give the wrong k, so those x count as 0 here.
    k = _binade(where(x < 0.5, minimum(x, 0), x) + 1, 0.75)
    quadruple = (x.like(4).view("i32") - k).view("f32")  # 4 * 2^-k, since 2^-k itself may be subnormal
    # Subtracting k from a tiny x's exponent is safe, since k is then zero.
    f = (x.view("i32") - k).view("f32") + fma(quadruple, 0.25, -1)
    inside = _single(k.to("f32"), f, LOG1P_32)
    return usually((x > -1) & (x < float("inf")), [inside], [_edges(x, -1, inside)])[0]
