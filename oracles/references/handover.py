"""A definition's results as the judge's numbers, in either tier."""

from collections.abc import Sequence
from fractions import Fraction
from functools import lru_cache
from math import inf, nan
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from ...core.call import Array
from ..numbers.exact import FAR, Exact
from ..numbers.real import Complex
from ..numbers.tiers import ExactTier, Tier
from ..numbers.word_ball import SLOT
from .calculus import Missing

# A mantissa and an exponent. Unlike mpmath's numbers they need no precision, and go between processes.
Dyadic: TypeAlias = tuple[int, int]
Result: TypeAlias = Dyadic | Missing
ZERO: Dyadic = (0, 0)


class Parts(NamedTuple):
    """A result that may be complex."""

    re: Result
    im: Result = ZERO


def dyadic(x: Any) -> Dyadic:
    """A huge exponent is clamped, but only so far that no tangent brings the number back within 2^±FAR."""
    negative, mantissa, exponent, bits = x._mpf_
    return (-1) ** negative * int(mantissa), int(min(max(exponent + bits, -4 * FAR), 4 * FAR) - bits)


def result(x: Any) -> Result:
    return x if isinstance(x, Missing) else dyadic(x)


def parts_of(x: Any) -> Parts:
    return Parts(x, x) if isinstance(x, Missing) else Parts(dyadic(x.real), dyadic(x.imag))


def exact(x: Result, precision: int) -> Exact:
    zero = Exact.of(0, precision)
    if x is Missing.UNSPECIFIED:
        return zero.constant(nan)
    if x is Missing.OPEN:  # it has no bounds, so it gives no verdict and shows no value
        return zero.enclosing(zero.context.mpf([-inf, inf]))
    if abs(x[1] + x[0].bit_length()) > FAR:
        return zero.enclosing(zero.context.ldexp(zero.context.mpf(x[0]), x[1]))
    return zero.constant(x[0] * Fraction(2) ** x[1])


@lru_cache(maxsize=4096)
def _fields(x: Dyadic) -> tuple[float, float, float, float]:
    """Those of a `WordBall`, for a number that is not zero."""
    mantissa, shift = x[0], x[0].bit_length() - 1
    shift += abs(mantissa / (1 << shift)) == 2  # the high word must stay below 2 once it is rounded
    whole = Fraction(mantissa, 1 << shift)
    rest = whole - Fraction(high := float(whole))
    low = float(rest)
    if abs(low) < 2.0**-400 and rest:  # keep only its sign, as a ball does with a far smaller addend
        low = 2.0**-400 if rest > 0 else -(2.0**-400)
        return high, low, abs(low) * (1 - 2.0**-20), x[1] + shift
    return high, low, 0.0 if low == rest else abs(low) * 2.0**-52, x[1] + shift


def numbers(tier: Tier, results: Sequence[Result]) -> Array:
    if isinstance(tier, ExactTier):
        return np.fromiter((exact(x, tier.precision) for x in results), object, len(results))
    zero, lost = tier.load(np.array([0.0, nan])).view(float).reshape(2, -1).tolist()
    special: dict[Result, Any] = {ZERO: zero, Missing.UNSPECIFIED: lost, Missing.OPEN: (1.0, 0.0, inf, 0.0)}
    fields = [special.get(x) or _fields(x) for x in results]
    return np.array(fields, float).reshape(-1).view(SLOT.dtype)


def numbers_of_parts(tier: Tier, results: Sequence[Parts], is_complex: bool) -> Array:
    re = numbers(tier, [x.re for x in results])
    if not is_complex:
        return re
    joined: Array = tier.map(Complex, re, numbers(tier, [x.im for x in results]))
    return joined
