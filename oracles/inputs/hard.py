"""Pieces from which the arithmetic ops build their hard inputs and budgets."""

import numpy as np

from ...core.call import Array, Budget
from ..numbers.tiers import as_double
from .draw import Draw, from_double, nudge

ROUNDED = Budget(0.5, "flat", "IEEE 754 requires correct rounding")


def any_exponents(draw: Draw, count: int) -> Array:
    return draw.integers(draw.fmt.emin, draw.fmt.emax, count)


def end_exponents(draw: Draw, count: int) -> Array:
    """Exponents whose squares leave the format's range: the upper and lower halves of it, subnormals too."""
    fmt = draw.fmt
    high = draw.integers(fmt.emax // 2, fmt.emax, count)
    return np.where(
        draw.pick([True, False], count),
        high,
        draw.integers(fmt.emin - fmt.precision + 1, fmt.emin // 2, count),
    )


def nudged(draw: Draw, x: Array, most: int) -> Array:
    """`x` in the format, moved by up to `most` steps either way; as float64."""
    part = draw.fmt.part
    return as_double(nudge(from_double(x, part), draw.integers(-most, most, x.shape), part))


def complex_of(re: Array, im: Array) -> Array:
    return np.stack([re, im], -1).view(complex)[..., 0]


def near_ties(draw: Draw, count: int, shift: int) -> tuple[Array, Array]:
    """An odd mantissa x, and y below 2^shift such that x y is 2^(shift - 1) ± 1 or 3, modulo 2^shift."""
    precision = draw.fmt.precision
    xs = draw.integers(2 ** (precision - 1), 2**precision - 1, count) | 1
    rests = 2 ** (shift - 1) + draw.pick([1, -1, 3, -3], count)
    # Newton's iteration doubles the bits of an inverse modulo 2^64, which is where uint64 wraps.
    inverse = x = xs.view(np.uint64)
    for _ in range(5):
        inverse = inverse * (2 - x * inverse)
    return xs, ((inverse * rests.view(np.uint64)) & np.uint64(2**shift - 1)).view(np.int64)
