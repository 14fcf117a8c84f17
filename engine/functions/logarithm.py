"""log(2^k (1 + f)) = k log 2 + log(1 + f), with 1 + f near 1."""

from collections.abc import Sequence

from ...core.compile.lanes import Lanes, fma, minimum, usually, where
from .coefficients import ATANH, ATANH_WIDE, LN2, LOG1P_32, LOG_32
from .numbers import polynomial

# float64 reduces to [_LEAST, 2 _LEAST). Just over 3/4, so that log1p's f is exact even if 1 + x rounds up.
_LEAST = 0.75 + 2.0**-20


def _shortfall(f: Lanes, terms: Sequence[float]) -> tuple[Lanes, Lanes]:
    """Two factors of f - log(1 + f), from log(1 + f) = 2 atanh s with s = f / (2 + f), and 2 s = f - s f.

    They hold three roundings. For f up to 1/2 their product is under a quarter of the logarithm.
    """
    s = f / (f + 2)
    square = s * s
    return s, fma(-square, polynomial(square, terms), f)


def _double(k: Lanes, f: Lanes) -> Lanes:
    """k log 2 + log(1 + f) in float64. Within 1.7 ulp: k log 2 + f may be rounded in the next binade."""
    s, rest = _shortfall(f, ATANH)
    return fma(k, LN2[0], f) + fma(-s, rest, k * LN2[1])


def log1p_of_fraction(f: Lanes) -> Lanes:
    """For float64 in [0, 1], with no reduction. Within 1.2 ulp."""
    s, rest = _shortfall(f, ATANH_WIDE)
    return fma(-s, rest, f)


def _exponent(x: Lanes) -> tuple[Lanes, Lanes]:
    """For the float64 x = 2^k m, with m in [_LEAST, 2 _LEAST): k, and k 2^52 as an integer."""
    one = x.like(1).bits
    moved = x.bits + (one - x.like(_LEAST).bits)
    return ((moved >> 52) | x.like(2.0**52).bits).view("f64") - (2.0**52 + 1023), (moved >> 52 << 52) - one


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
    k, field = _exponent(x)
    return _double(k if shift is None else k + shift, (x.bits - field).view("f64") - 1)


def any_log(x: Lanes) -> Lanes:
    """log x in the type of x, for any x."""
    small = x < (2.0**-126 if x.type == "f32" else 2.0**-1022)
    rare = _log_normal(where(small, x * 2.0**64, x), where(small, x.like(-64), 0))
    return usually(~small & (x < float("inf")), [_log_normal(x)], [_edges(x, 0, rare)])[0]


def any_log1p(x: Lanes) -> Lanes:
    """log(1 + x) in the type of x, for any x. The caller must restore the sign of a zero."""
    # f is exact only if 1 + f is reduced to about [3/4, 3/2).
    if x.type == "f64":
        k, field = _exponent(x + 1)
    else:  # just under x = 1/2, 1 + x would round up to 3/2 and give the wrong k, so those x count as 0 here
        field = _binade(where(x < 0.5, minimum(x, 0), x) + 1, 0.75).bits
        k = field.view("i32").to("f32")
    quadruple = (x.like(4).bits - field).view(x.type)  # 4 * 2^-k, since 2^-k itself may be subnormal
    # Subtracting k from a tiny x's exponent is safe, since k is then zero.
    f = (x.bits - field).view(x.type) + fma(quadruple, 0.25, -1)
    inside = _double(k, f) if x.type == "f64" else _single(k, f, LOG1P_32)
    return usually((x > -1) & (x < float("inf")), [inside], [_edges(x, -1, inside)])[0]
