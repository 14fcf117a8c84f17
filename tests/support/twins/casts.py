"""Conversions, most of them written on the bits as kernels write them."""

import numpy as np

from .twin import (
    BF16,
    E4M3,
    E5M2,
    F16,
    F32,
    F64,
    bits,
    cut,
    declare,
    flushed,
    from_bits,
    rounded,
    saturated,
    single,
    truncated,
    wide,
)

KERNELS = []
sound, faulty = declare(KERNELS)


def upper_half(x):
    """Adds just under a half, and the last kept bit, so that a tie goes to even."""
    return (bits(x) + 0x7FFF + (bits(x) >> 16 & 1)) >> 16


def bfloat16(pattern, is_nan):
    return from_bits(np.where(is_nan, 0x7FC0, pattern), BF16)


@sound("cast", F32, to="bfloat16")
def to_bfloat16_on_bits(x):
    return bfloat16(upper_half(x), np.isnan(x))


@faulty(to_bfloat16_on_bits)
def to_bfloat16_without_nan_test(x):
    """0x7fffffff gives -0, and 0x7f800001 infinity."""
    return from_bits(upper_half(x), BF16)


@faulty(to_bfloat16_on_bits)
def to_bfloat16_misses_signalling_nans(x):
    return bfloat16(upper_half(x), bits(x) & 0x7FC00000 == 0x7FC00000)


@faulty(to_bfloat16_on_bits)
def to_bfloat16_misses_negative_nans(x):
    """The bits are compared as a signed integer, with the sign still on."""
    return bfloat16(upper_half(x), x.view(np.int32) > 0x7F800000)


@faulty(to_bfloat16_on_bits, "truncation", "saturation")
def to_bfloat16_by_shifting(x):
    return bfloat16(bits(x) >> 16, np.isnan(x))


@faulty(to_bfloat16_on_bits, "ties-away")
def to_bfloat16_adds_a_half(x):
    return bfloat16((bits(x) + 0x8000) >> 16, np.isnan(x))


@faulty(to_bfloat16_on_bits)
def to_bfloat16_rounds_ties_down(x):
    """The last kept bit is not added, so only ties go wrong."""
    return bfloat16((bits(x) + 0x7FFF) >> 16, np.isnan(x))


@faulty(to_bfloat16_on_bits)
def to_bfloat16_loses_the_carry(x):
    """The fraction is rounded apart from the exponent, so 1.999 gives 1."""
    return bfloat16(bits(x) >> 16 & 0xFF80 | upper_half(x) & 0x7F, np.isnan(x))


@sound("cast", F64, to="bfloat16")
def double_to_bfloat16_by_odd_float32(x):
    return rounded(x, BF16)


@faulty(double_to_bfloat16_by_odd_float32, "double-rounding")
def double_to_bfloat16_by_float32(x):
    return single(x).astype(BF16)


@sound("cast", F32, to="float16")
def to_float16(x):
    return x.astype(F16)


@faulty(to_float16, "flushed-subnormals")
def to_float16_has_no_subnormals(x):
    return flushed(x.astype(F16))


@faulty(to_float16, "truncation")
def to_float16_truncates_subnormals(x):
    """The branch for subnormals shifts the fraction and forgets to round."""
    return np.where(np.abs(x) < 2.0**-14, truncated(x, F16), x.astype(F16))


@faulty(to_float16)
def to_float16_overflows_early(x):
    """Tests against 65504 before rounding, though all below 65520 round to it."""
    return np.where(np.abs(x) > 65504, x * np.inf, x).astype(F16)


@faulty(to_float16, "double-rounding")
def to_float16_has_no_sticky_bit(x):
    """Looks at three bits past the last, so a number just above a tie counts as one."""
    return cut(x, 14).astype(F16)


@faulty(to_float16, "zero-sign")
def to_float16_underflows_to_plus_zero(x):
    return np.where((x != 0) & (np.abs(x) <= 2.0**-25), 0, x).astype(F16)


def fields(x):
    pattern = bits(x).astype(np.int32)
    return np.where(pattern >> 15, -1.0, 1.0), pattern >> 10 & 31, pattern & 1023


@sound("cast", F16, to="float32")
def from_float16_by_fields(x):
    sign, exponent, fraction = fields(x)
    size = np.ldexp(fraction + 1024.0 * (exponent > 0), np.maximum(exponent, 1) - 25)
    return single(sign * np.where(exponent == 31, np.where(fraction, np.nan, np.inf), size))


@faulty(from_float16_by_fields)
def from_float16_gives_subnormals_a_leading_one(x):
    sign, exponent, fraction = fields(x)
    return single(np.where((exponent == 0) & (fraction > 0), sign * (fraction + 1024) * 2.0**-25, x))


@faulty(from_float16_by_fields)
def from_float16_rebiases_infinity(x):
    """The top exponent is treated like any other, so infinity is 65536."""
    sign, exponent, fraction = fields(x)
    return single(np.where(exponent == 31, sign * (fraction + 1024) * 64, x))


@sound("cast", F32, to="float8_e4m3fn")
def to_e4m3(x):
    return x.astype(E4M3)


@faulty(to_e4m3, "saturation")
def to_e4m3_saturates(x):
    return saturated(x, E4M3)


@faulty(to_e4m3)
def to_e4m3_stops_at_240(x):
    """Keeps the top exponent for NaN, as an IEEE format would."""
    return np.where(np.abs(x) >= 248, np.nan, x).astype(E4M3)


@sound("cast", F32, to="float8_e4m3fn", allow="saturate")
def to_e4m3_declares_saturation(x):
    return saturated(x, E4M3)


@faulty(to_e4m3_declares_saturation)
def to_e4m3_clamps_nan(x):
    """fminf and fmaxf pass over a NaN, so the clamp makes it a number."""
    return saturated(np.where(np.isnan(x), 448, x), E4M3)


@sound("cast", F32, to="float8_e5m2")
def to_e5m2(x):
    return x.astype(E5M2)


@faulty(to_e5m2, "double-rounding")
def to_e5m2_by_float16(x):
    """Tempting, since e5m2 is the upper byte of a float16."""
    return single(x.astype(F16)).astype(E5M2)


@sound("cast", F64, to="float32")
def double_to_float32(x):
    return single(x)


@faulty(double_to_float32)
def double_to_float32_rounds_up(x):
    """The rounding mode that some interval code left behind."""
    near = single(x)
    return np.where(wide(near) < x, np.nextafter(near, F32.type(np.inf)), near)
