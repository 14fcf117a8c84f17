"""Faults of rounding and of special values in the basic operations."""

import numpy as np

from .twin import (
    BF16,
    C64,
    E4M3,
    F16,
    F32,
    F64,
    bits,
    cut,
    declare,
    flushed,
    from_bits,
    gradients,
    rounded,
    saturated,
    single,
    truncated,
    wide,
)

KERNELS = []
sound, faulty = declare(KERNELS)


@sound("add", BF16)
def add_in_float32(a, b):
    return rounded(single(a) + single(b), BF16)


@faulty(add_in_float32, "truncation", "saturation")
def add_truncates(a, b):
    return truncated(wide(a) + wide(b), BF16)


@faulty(add_in_float32, "ties-away")
def add_rounds_ties_away(a, b):
    return rounded((wide(a) + wide(b)) * (1 + 2.0**-40), BF16)


@faulty(add_in_float32, "flushed-subnormals")
def add_reads_subnormals_as_zero(a, b):
    return add_in_float32(flushed(a), flushed(b))


@faulty(add_in_float32, "zero-sign")
def add_starts_from_zero(a, b):
    """An n-ary add whose accumulator starts at +0, so -0 + -0 is +0."""
    return rounded(0 + single(a) + single(b), BF16)


@sound("sub", F32)
def sub_adds_the_negation(a, b):
    return a + -b


@faulty(sub_adds_the_negation, "zero-sign")
def sub_negates_the_reverse(a, b):
    return -(b - a)


@sound("mul", F16)
def mul_in_float32(a, b):
    return rounded(single(a) * single(b), a.dtype)


@faulty(mul_in_float32, "saturation")
def mul_saturates(a, b):
    return saturated(wide(a) * wide(b), F16)


@faulty(mul_in_float32, "flushed-subnormals")
def mul_flushes_its_result(a, b):
    return flushed(mul_in_float32(a, b))


@faulty(mul_in_float32)
def mul_short_cuts_a_zero(a, b):
    """Zero times infinity or NaN is zero, as under -ffinite-math-only."""
    return mul_in_float32(a, np.where((a == 0) & ~np.isfinite(b), np.copysign(F16.type(1), b), b))


@sound("mul", E4M3)
def mul_float8_in_float16(a, b):
    # Eight bits of product, and no exponent below 2^-18: exact unless it overflows both formats.
    return rounded(single(a).astype(F16) * single(b).astype(F16), E4M3)


@sound("mul", F32, allow="flush-subnormals")
def mul_declares_that_it_flushes(a, b):
    return flushed(flushed(a) * flushed(b))


@sound("mul", F64)
def mul_float64(a, b):
    return a * b


@faulty(
    mul_float64, "narrow-precision", "flushed-subnormals", "intermediate-overflow", "intermediate-underflow"
)
def mul_through_float_variables(a, b):
    """A template whose temporaries are declared float."""
    return wide(single(a) * single(b))


@sound("div", F32)
def div_in_float64(a, b):
    return single(wide(a) / wide(b))


@sound("div", F32, allow="reciprocal")
def div_declares_its_reciprocal(a, b):
    return a * (1 / b)


@faulty(div_in_float64, "reciprocal", "intermediate-overflow", "intermediate-underflow")
def div_by_reciprocal(a, b):
    return a * (1 / b)


@faulty(div_in_float64)
def div_adds_an_epsilon(a, b):
    return a / (b + F32.type(1e-12))


@faulty(div_in_float64, "intermediate-underflow", "flushed-subnormals")
def div_gives_zero_for_huge_divisors(a, b):
    """As __fdividef does above 2^126, where the reciprocal is flushed."""
    return np.where(np.abs(b) > 2.0**126, a * flushed(1 / b), a / b)


@faulty(div_in_float64)
def div_by_zero_gives_zero(a, b):
    return np.where(b == 0, F32.type(0), a / b)


@sound("reciprocal", F32)
def reciprocal_by_division(x):
    return 1 / x


@faulty(reciprocal_by_division)
def reciprocal_one_newton_step(x):
    """The 12-bit estimate of rcpps and one step, which leaves about 22 bits."""
    guess = cut(1 / wide(x), 12)
    return np.where(np.isfinite(x) & (x != 0), single(guess * (2 - x * guess)), 1 / x)


@sound("sqrt", F32)
def sqrt_float32(x):
    return np.sqrt(x)


@faulty(sqrt_float32)
def sqrt_as_x_times_rsqrt(x):
    """NaN at zero and at infinity."""
    return single(x * (1 / np.sqrt(wide(x))))


@faulty(sqrt_float32)
def sqrt_clamps_negatives(x):
    return np.sqrt(np.where(x < 0, F32.type(0), x))


@sound("rsqrt", F32)
def rsqrt_in_two_roundings(x):
    return 1 / np.sqrt(x)


@faulty(rsqrt_in_two_roundings)
def rsqrt_by_magic_constant(x):
    """The 0x5f3759df estimate and two Newton steps: 17 bits."""
    y = from_bits(0x5F3759DF - (bits(x) >> 1), F32)
    for _ in range(2):
        y = y * (1.5 - x * y * y / 2)
    return np.where((x >= 2.0**-126) & (x < np.inf), y, 1 / np.sqrt(x))


@sound("fma", F32)
def fma_rounds_to_odd(a, b, c):
    """The product is exact in float64, and an inexact sum is made odd so that it cannot pass for a tie."""
    product, addend = wide(a) * wide(b), wide(c)
    total = product + addend
    part = total - product
    error = (product - (total - part)) + (addend - part)
    move = np.isfinite(total) & (error != 0) & (bits(total) & 1 == 0)
    return single(np.where(move, np.nextafter(total, np.copysign(np.inf, error)), total))


@faulty(
    fma_rounds_to_odd, "double-rounding", "cancellation", "intermediate-overflow", "intermediate-underflow"
)
def fma_is_not_fused(a, b, c):
    return a * b + c


@faulty(fma_rounds_to_odd, "double-rounding")
def fma_through_float64(a, b, c):
    """The usual software fmaf, wrong where the float64 sum lands on a float32 tie."""
    return single(wide(a) * wide(b) + wide(c))


def joined(real, imag):
    result = np.empty(np.shape(real), C64)
    result.real, result.imag = real, imag
    return result


def unit(z):
    """Annex G's stand-in for an infinity: each component is 1 if infinite and else 0, with its sign."""
    return np.copysign(np.isinf(z.real), z.real), np.copysign(np.isinf(z.imag), z.imag)


def product(p, q, r, s):
    return p * r - q * s, p * s + q * r


@sound("mul", C64)
def complex_mul_by_annex_g(a, b):
    a, b = wide(a), wide(b)
    real, imag = product(a.real, a.imag, b.real, b.imag)
    lost = np.isnan(real) & np.isnan(imag) & (np.isinf(a) | np.isinf(b))
    left, right = (np.where(np.isinf(z), unit(z), np.nan_to_num([z.real, z.imag])) for z in (a, b))
    x, y = product(*left, *right)
    return joined(np.where(lost, np.inf * x, real), np.where(lost, np.inf * y, imag))


@faulty(complex_mul_by_annex_g)
def complex_mul_loses_infinities(a, b):
    """As under -fcx-limited-range: (inf + inf j) * 1 is NaN."""
    return joined(*product(wide(a.real), wide(a.imag), wide(b.real), wide(b.imag)))


@sound("div", C64)
def complex_div_by_annex_g(a, b):
    a, b = wide(a), wide(b)
    norm = b.real**2 + b.imag**2
    parts = np.array(product(a.real, a.imag, b.real, -b.imag)) / norm
    lost = np.isnan(parts).all(axis=0)
    (r, s), pole = unit(b), np.copysign(np.inf, b.real)
    for case, mended in (
        (b == 0, np.array([pole * a.real, pole * a.imag])),
        (np.isinf(a) & np.isfinite(b) & (b != 0), np.inf * np.array(product(*unit(a), b.real, -b.imag))),
        (np.isinf(b) & np.isfinite(a), 0 * np.array(product(a.real, a.imag, r, -s))),
    ):
        parts = np.where(lost & case, mended, parts)
    return joined(*parts)


@faulty(complex_div_by_annex_g, "intermediate-overflow", "intermediate-underflow", "flushed-subnormals")
def complex_div_by_the_textbook(a, b):
    """The divisor's squared norm leaves float32's range."""
    norm = b.real * b.real + b.imag * b.imag
    real, imag = product(a.real, a.imag, b.real, -b.imag)
    plain = np.isfinite(a) & np.isfinite(b) & (b != 0)
    return np.where(plain, joined(real / norm, imag / norm), complex_div_by_annex_g(a, b))


@sound("div_approx", F32, overload="scalar/quaternion")
def scalar_over_quaternion(a, b):
    return a[..., None] / b


@faulty(scalar_over_quaternion, "quaternion-inverse")
def scalar_times_quaternion_inverse(a, b):
    q = wide(b)
    return single(a[..., None] * q * [-1, -1, -1, 1] / np.sum(q * q, axis=-1, keepdims=True))


def vector_over_scalar(a, b):
    return a / b[..., None]


@sound("div_approx", F32, "vjp", forward=vector_over_scalar, overload="vector/scalar")
def vector_over_scalar_vjp(primals, grad, out, components=slice(None)):
    a, b = wide(primals[0]), wide(primals[1])[..., None]
    return gradients(primals, grad / b, (-(grad * a) / b**2)[..., components].sum(axis=-1))


@faulty(vector_over_scalar_vjp, "dropped-term", "lost-update")
def vector_over_scalar_vjp_assigns(primals, grad, out):
    """The loop over components has = for +=, so the last one is all that the scalar gets."""
    return vector_over_scalar_vjp(primals, grad, out, slice(-1, None))
