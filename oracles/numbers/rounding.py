"""All rounding outside the engine: of one exact number, in integer arithmetic, and of float64 arrays.

The first is the definition, and property tests hold the second equal to it.
"""

import math
from collections.abc import Callable
from fractions import Fraction

import numpy as np

from ...core.call import Array
from ...core.formats import F64, Format


def round_bits(value: Fraction | float, fmt: Format) -> int:
    """The bits of `value` in a real format: one rounding, ties to even. All NaNs give one quiet NaN.

    As in ml_dtypes, NaN gives -0 where there is no NaN, and a number with no sign or no zero to hold it NaN.
    """
    special = isinstance(value, float) and (value == 0 or not math.isfinite(value))
    negative = math.copysign(1, value) < 0 if special else value < 0
    if value != value or (negative and not fmt.signed) or (value == 0 and not fmt.zero):
        return _nan(fmt)
    size = 0 if value == 0 else _beyond(fmt) if special else _magnitude(-value if negative else value, fmt)
    if size == _beyond(fmt) and not fmt.complete:
        if fmt.nan:
            return _nan(fmt)
        size -= 1
    return size | (_sign_bit(fmt) if negative and (size or fmt.negative_zero) else 0)


def from_bits(bits: int, fmt: Format) -> Fraction | float:
    """The value of a bit pattern in a real format. Only zeros, infinities and NaN come as floats."""
    negative, magnitude = divmod(int(bits), _sign_bit(fmt))
    sign = -1 if negative else 1
    if magnitude == 0 and fmt.zero:
        return math.nan if negative and not fmt.negative_zero else sign * 0.0
    if magnitude >= _beyond(fmt):
        return sign * math.inf if fmt.infinities and magnitude == _beyond(fmt) else math.nan
    magnitude += _missing(fmt)
    binade = max((magnitude >> (fmt.precision - 1)) - 1, 0)
    units = sign * (magnitude - (binade << (fmt.precision - 1)))
    quantum = fmt.emin + binade - fmt.precision + 1
    return Fraction(units << quantum) if quantum >= 0 else Fraction(units, 1 << -quantum)


def _sign_bit(fmt: Format) -> int:
    """In a format with no sign, the bit above its last."""
    return 1 << (fmt.width - fmt.signed)


def _missing(fmt: Format) -> int:
    """How many patterns zero and the subnormals would have taken, in a format that lacks them."""
    return 0 if fmt.zero else 1 << (fmt.precision - 1)


def _beyond(fmt: Format) -> int:
    """The magnitude that follows the largest number's: infinity, NaN, or one that the format lacks."""
    return (
        ((fmt.emax - fmt.emin + 2) << (fmt.precision - 1))
        - _missing(fmt)
        - (fmt.complete and not fmt.infinities)
    )


def _nan(fmt: Format) -> int:
    if fmt.infinities:
        return _beyond(fmt) | 1 << (fmt.precision - 2)
    return _beyond(fmt)  # where every magnitude is a number, this is the sign bit alone


def floor_log2(x: Fraction | float) -> int:
    """Of |x|, which is finite and not zero."""
    top, bottom = x.as_integer_ratio()
    top = abs(top)
    guess = top.bit_length() - bottom.bit_length()
    return guess - (top << max(-guess, 0) < bottom << max(guess, 0))


def _magnitude(size: Fraction | float, fmt: Format) -> int:
    (top, bottom), exponent = size.as_integer_ratio(), max(floor_log2(size), fmt.emin)
    shift = fmt.precision - 1 - exponent
    top, bottom = top << max(shift, 0), bottom << max(-shift, 0)
    units, rest = divmod(top, bottom)
    if 2 * rest + (units & 1) > bottom:  # past halfway, or halfway and odd
        units += 1
    # The leading bit of `units` adds one to the exponent field, as does a carry out of the fraction.
    return min(max(((exponent - fmt.emin) << (fmt.precision - 1)) + units - _missing(fmt), 0), _beyond(fmt))


def _quantum(x: Array, fmt: Format) -> Array:
    """log2 of the ulp of each float64, in a format."""
    return np.asarray(
        np.maximum(np.where(x == 0, fmt.emin, np.frexp(x)[1] - 1), fmt.emin) - fmt.precision + 1
    )


def ulp_of(x: Array, fmt: Format) -> Array:
    return np.asarray(np.ldexp(1.0, _quantum(x, fmt)))


@np.errstate(all="ignore")
def rounded(x: Array, fmt: Format, whole: Callable[[Array], Array] = np.rint) -> Array:
    """float64 values, rounded to a real format and given as float64.

    `whole` takes a magnitude, counted in ulps, to a whole number. Scaling is exact, so only it rounds.
    """
    quantum = _quantum(x, fmt)
    size = np.ldexp(whole(np.ldexp(abs(x), -quantum)), quantum)
    found = np.copysign(np.where(size > fmt.largest, fmt.overflow, size), x)
    if not fmt.signed:
        found = np.where(x > 0, np.maximum(found, fmt.tiny), np.nan)
    return np.asarray(found if fmt.negative_zero else found + 0.0)


@np.errstate(all="ignore")
def to_format(x: Array, fmt: Format) -> Array:
    """An array in a float format, rounded once. ml_dtypes converts by way of float32, which rounds twice."""
    result = np.empty_like(x, fmt.dtype)
    if fmt.kind == "complex":
        result.real, result.imag = to_format(x.real, fmt.part), to_format(x.imag, fmt.part)
        return result
    wide = x.astype(np.float64)
    result[...] = rounded(wide, fmt)
    if x.dtype.kind in "iu" and fmt is not F64:
        large = abs(wide) >= 2.0**53  # float64 has rounded these already
        result.view(fmt.raw)[large] = [round_bits(Fraction(n), fmt) for n in x[large].tolist()]
    return result
