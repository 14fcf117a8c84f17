"""Ops that lastbit lacks, stated in mpmath: kinks, references that cancel, and complex numbers."""

import math

import numpy as np
from mpmath import mp

from .twin import BF16, C64, F32, F64, declare, erfc, gated, libm, normal_cdf, rounded, single, wide

KERNELS = []
sound, faulty = declare(KERNELS)


def relu(x):
    return max(x, mp.zero)


def rectified(x):
    return np.maximum(x, 0)


@sound(None, F32, "vjp", forward=rectified, reference=relu)
def relu_vjp_is_zero_at_the_kink(primals, grad, out):
    return (grad * (primals[0] > 0),)


@sound(None, F32, "vjp", forward=rectified, reference=relu)
def relu_vjp_is_a_half_at_the_kink(primals, grad, out):
    return (grad * np.heaviside(primals[0], F32.type(0.5)),)


@faulty(relu_vjp_is_zero_at_the_kink, "division-by-zero")
def relu_vjp_is_nan_at_the_kink(primals, grad, out):
    return (grad * (out / primals[0]),)


@faulty(relu_vjp_is_zero_at_the_kink)
def relu_vjp_masks_by_its_output(primals, grad, out):
    """out >= 0 holds everywhere."""
    return (grad * (out >= 0),)


@faulty(relu_vjp_is_zero_at_the_kink)
def relu_vjp_cleans_its_result(primals, grad, out):
    result = grad * (primals[0] > 0)
    return (np.where(np.isfinite(result), result, 0),)


def magnitude(x):
    return abs(x)


@sound(None, F32, "jvp", forward=lambda x: np.abs(x), reference=magnitude)
def abs_jvp_takes_a_side_at_the_kink(primals, tangents):
    return tangents[0] * np.copysign(1, primals[0])


@faulty(abs_jvp_takes_a_side_at_the_kink, "division-by-zero")
def abs_jvp_divides_by_the_magnitude(primals, tangents):
    return tangents[0] * (primals[0] / np.abs(primals[0]))


def leaky_relu(x):
    return x if x > 0 else x / 8


@sound(None, F32, "vjp", forward=lambda x: np.where(x > 0, x, x / 8), reference=leaky_relu)
def leaky_relu_vjp(primals, grad, out):
    return (np.where(primals[0] > 0, grad, grad / 8),)


@faulty(leaky_relu_vjp, "missing-term")
def leaky_relu_vjp_takes_neither_branch_at_zero(primals, grad, out):
    return (grad * (primals[0] > 0) + grad / 8 * (primals[0] < 0),)


@faulty(leaky_relu_vjp)
def leaky_relu_vjp_takes_both_branches_at_zero(primals, grad, out):
    return (grad * (primals[0] >= 0) + grad / 8 * (primals[0] <= 0),)


def hardtanh(x):
    return min(max(x, -mp.one), mp.one)


@sound(None, BF16, "vjp", forward=lambda x: libm(lambda w: np.clip(w, -1, 1), x), reference=hardtanh)
def hardtanh_vjp(primals, grad, out):
    return (rounded(single(grad) * (np.abs(single(primals[0])) <= 1), BF16),)


@faulty(hardtanh_vjp)
def hardtanh_vjp_has_no_upper_bound(primals, grad, out):
    return (rounded(single(grad) * (single(primals[0]) >= -1), BF16),)


def scaled_erfc(x):
    """1 - erf(30) cancels 1,300 bits. The clamp keeps that within reach of a higher precision."""
    x = min(max(x, mp.mpf(-9)), mp.mpf(30))
    return mp.exp(x * x) * (1 - mp.erf(x))


def erfcx(x):
    """exp(x^2) erfc(x) in float64, by its asymptotic series before erfc underflows."""
    series = np.polyval([105, -15, 3, -1, 1], 1 / (2 * x * x)) / (x * math.sqrt(math.pi))
    return np.where(x > 25, series, np.exp(x * x) * erfc(x))


@sound(None, F32, reference=scaled_erfc)
def erfcx_with_a_series(x):
    return single(erfcx(np.clip(wide(x), -9, 30)))


@faulty(erfcx_with_a_series, "intermediate-underflow")
def erfcx_is_zero_where_erfc_underflows(x):
    """It agrees with a reference that has cancelled to zero."""
    return np.where(erfc(wide(x)) == 0, 0, erfcx_with_a_series(x))


def log_normal_cdf(x):
    x = min(max(x, mp.mpf(-40)), mp.mpf(8))
    return mp.log((1 + mp.erf(x / mp.sqrt(2))) / 2)


@sound(None, F32, reference=log_normal_cdf)
def log_ndtr_by_erfcx(x):
    x = np.clip(wide(x), -40, 8)
    return single(
        np.where(x < 0, np.log(erfcx(-x / math.sqrt(2)) / 2) - x * x / 2, np.log1p(-normal_cdf(-x)))
    )


@faulty(log_ndtr_by_erfcx, "intermediate-underflow")
def log_ndtr_takes_the_log_of_zero(x):
    """-inf below -38.5, where the result is about -750."""
    return np.where(normal_cdf(wide(x)) == 0, -np.inf, log_ndtr_by_erfcx(x))


def hyperbolic_tangent(x):
    return mp.tanh(x)


@sound(None, F64, "jvp", forward=lambda x: np.tanh(x), reference=hyperbolic_tangent)
def tanh_jvp_by_cosh(primals, tangents):
    """The square doubles the error of NumPy's cosh, which depends on the CPU."""
    return tangents[0] * (1 / np.cosh(primals[0])) ** 2


def mish(x):
    return x * mp.tanh(mp.log1p(mp.exp(x)))


@sound(None, F32, reference=mish)
def mish_in_float64(x):
    return libm(lambda w: gated(w, np.tanh(np.logaddexp(0, w))), x)


@faulty(mish_in_float64, "cancellation", "flushed-subnormals")
def mish_adds_one_first(x):
    return gated(x, libm(np.tanh, libm(np.log, 1 + libm(np.exp, x))))


def lecun_tanh(x):
    return 1.7159 * mp.tanh(2 * x / 3)


@sound(None, BF16, reference=lecun_tanh, out_dtype="float32")
def lecun_tanh_widens_its_result(x):
    return 1.7159 * libm(np.tanh, single(x) / 1.5)


@faulty(lecun_tanh_widens_its_result, "narrow-precision", "double-rounding")
def lecun_tanh_widens_too_late(x):
    return single(lecun_tanh_widens_its_result(x).astype(BF16))


def complex_log1p(z):
    return mp.log(1 + z)


@sound(None, C64, reference=complex_log1p)
def complex_log1p_by_its_parts(z):
    z = wide(z)
    near = np.log1p(z.real * (2 + z.real) + z.imag**2) / 2 + 1j * np.arctan2(z.imag, 1 + z.real)
    return np.where(abs(z) < 0.5, near, np.log(1 + z)).astype(C64)


@faulty(complex_log1p_by_its_parts, "cancellation")
def complex_log1p_adds_one_first(z):
    """Even in complex128 it gives 1e-18j at 1e-18 + 1e-18j."""
    return np.log(1 + wide(z)).astype(C64)


@sound(None, C64, "vjp", forward=complex_log1p_by_its_parts, reference=complex_log1p)
def complex_log1p_vjp(primals, grad, out):
    return ((wide(grad) / (1 + wide(primals[0]))).astype(C64),)


@faulty(complex_log1p_vjp, "conjugate")
def complex_log1p_vjp_conjugates(primals, grad, out):
    return ((wide(grad) / (1 + wide(primals[0])).conj()).astype(C64),)
