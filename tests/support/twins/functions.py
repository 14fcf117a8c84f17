"""Elementary functions and activations: short constants and polynomials, cancellation, overflow."""

import math

import numpy as np

from .twin import (
    BF16,
    F16,
    F32,
    cut,
    declare,
    erfc,
    flushed,
    gated,
    libm,
    normal_cdf,
    rounded,
    sigmoid,
    single,
    truncated,
    wide,
)

KERNELS = []
sound, faulty = declare(KERNELS)

LN2 = math.log(2)
LN2_IN_TWO = (0.693359375, LN2 - 0.693359375)  # the first has nine bits, so its multiples are exact


@sound("exp", BF16)
def exp_in_float32(x):
    return rounded(np.exp(single(x)), BF16)


@faulty(exp_in_float32, "truncation", "saturation")
def exp_truncates(x):
    return truncated(np.exp(wide(x)), BF16)


@sound("exp", F32)
def exp_by_polynomial(x, degree=7, ln2=LN2_IN_TWO, scale=np.ldexp):
    rest = np.clip(x, -110, 90)
    whole = np.rint(np.nan_to_num(rest) / LN2)
    for part in ln2:
        rest = rest - whole * part
    total = F32.type(0)
    for power in range(degree, -1, -1):
        total = total * rest + 1 / math.factorial(power)
    return scale(total, whole.astype(np.int32))


@faulty(exp_by_polynomial)
def exp_polynomial_is_short(x):
    return exp_by_polynomial(x, degree=5)


@faulty(exp_by_polynomial)
def exp_reduces_by_one_constant(x):
    """Right near zero, and tens of ulps off near 80."""
    return exp_by_polynomial(x, ln2=[LN2])


@faulty(exp_by_polynomial, "intermediate-overflow")
def exp_scale_overflows(x):
    """2^128 is built as a float32, so results between 2.4e38 and 3.4e38 are infinite."""
    return exp_by_polynomial(x, scale=lambda y, k: np.where(k > 127, y * np.inf, np.ldexp(y, k)))


@faulty(exp_by_polynomial, "flushed-subnormals")
def exp_has_no_subnormal_results(x):
    return flushed(exp_by_polynomial(x))


@faulty(exp_by_polynomial)
def exp_clamp_swallows_nan(x):
    """maxps gives its second operand for a NaN."""
    return exp_by_polynomial(np.where(x > -110, x, -110))


@sound("log", F32)
def log_in_float64(x):
    return libm(np.log, x)


@faulty(log_in_float64)
def log_with_short_ln2(x):
    return single(np.log2(wide(x)) * 0.69315)


@faulty(log_in_float64, "cancellation")
def log_cancels_above_one(x):
    """The fraction is in [1/2, 1) and not around 1, so ln 2 is taken off and added back."""
    fraction, exponent = np.frexp(x)
    return libm(np.log, fraction) + single(exponent) * LN2


@faulty(log_in_float64)
def log_does_not_normalise_subnormals(x):
    return libm(np.log, np.where((x > 0) & (x < 2.0**-126), (wide(x) + 2.0**-126) / 2, x)).astype(F32)


@sound("log1p", F32)
def log1p_corrects_the_rounded_sum(x):
    u = 1 + wide(x)
    return single(np.where((u == 1) | (u == np.inf), x, np.log(u) * x / (u - 1)))


@faulty(log1p_corrects_the_rounded_sum, "cancellation", "flushed-subnormals")
def log1p_adds_one_first(x):
    return np.where(x == 0, x, libm(np.log, 1 + x))


@faulty(log1p_corrects_the_rounded_sum)
def log1p_returns_x_too_soon(x):
    return np.where(np.abs(x) < 1e-4, x, libm(np.log1p, x))


@sound("sin", F32)
def sin_in_float64(x):
    return libm(np.sin, x)


@faulty(sin_in_float64, "cancellation")
def sin_reduces_by_a_float64_pi(x):
    """Good to about 1e8. Beyond that it takes more bits of pi."""
    return single(np.sin(np.fmod(wide(x), 2 * np.pi)))


@sound("cos", F16)
def cos_in_float32(x):
    return rounded(np.cos(single(x)), F16)


@faulty(cos_in_float32, "cancellation")
def cos_as_shifted_sin(x):
    """Adding pi / 2 in float32 rounds the argument, which shows near the zeros."""
    return rounded(libm(np.sin, single(x) + math.pi / 2), F16)


@sound("tanh", F32)
def tanh_by_expm1(x):
    small = libm(np.expm1, -2 * np.abs(x))
    return np.copysign(small / (small + 2), x)


@faulty(tanh_by_expm1, "intermediate-overflow")
def tanh_divides_infinities(x):
    large = libm(np.expm1, 2 * x)
    return large / (large + 2)


@faulty(tanh_by_expm1, "cancellation", "flushed-subnormals")
def tanh_from_sigmoid(x):
    return np.copysign(2 * sigmoid(2 * x) - 1, x)


@faulty(tanh_by_expm1)
def tanh_is_one_too_soon(x):
    """A threshold taken over from a float16 kernel."""
    return np.where(np.abs(x) > 5, np.sign(x), tanh_by_expm1(x))


@sound("sigmoid", BF16)
def sigmoid_in_float32(x):
    return rounded(sigmoid(single(x)), BF16)


@sound("sigmoid", BF16, allow="narrow-steps")
def sigmoid_declares_narrow_steps(x):
    return sigmoid(x)


@faulty(sigmoid_in_float32)
def sigmoid_rounds_every_step(x):
    return sigmoid(x)


@faulty(sigmoid_in_float32)
def sigmoid_is_two_percent_low(x):
    return rounded(0.98 * sigmoid(single(x)), BF16)


@sound("sigmoid", F32)
def sigmoid_of_the_magnitude(x):
    return sigmoid(x)


@faulty(sigmoid_of_the_magnitude, "intermediate-overflow", "flushed-subnormals")
def sigmoid_denominator_overflows(x):
    """Zero below -88.7, where the result is subnormal."""
    return 1 / (1 + libm(np.exp, -x))


@faulty(sigmoid_of_the_magnitude, "cancellation", "flushed-subnormals")
def sigmoid_from_tanh(x):
    return 0.5 + 0.5 * libm(np.tanh, x / 2)


@sound("softplus", F32)
def softplus_with_a_threshold(x, threshold=20):
    return np.where(x > threshold, x, libm(np.log1p, libm(np.exp, x)))


@sound("softplus", F16, allow="narrow-steps")
def softplus_declares_narrow_steps(x):
    return np.maximum(x, 0) + libm(np.log1p, libm(np.exp, -np.abs(x)))


@faulty(softplus_with_a_threshold)
def softplus_threshold_is_low(x):
    return softplus_with_a_threshold(x, threshold=10)


@faulty(softplus_with_a_threshold, "intermediate-overflow")
def softplus_has_no_threshold(x):
    return softplus_with_a_threshold(x, threshold=np.inf)


@sound("silu", F16)
def silu_in_float32(x):
    return rounded(gated(single(x), sigmoid(single(x))), F16)


@faulty(silu_in_float32)
def silu_is_nan_at_minus_infinity(x):
    return rounded(single(x) * sigmoid(single(x)), F16)


@faulty(silu_in_float32, "intermediate-underflow", "flushed-subnormals")
def silu_gate_underflows(x):
    """A sigmoid kernel and then a product: the stored gate is subnormal below -10, and zero below -17."""
    return gated(x, libm(sigmoid, x))


def tanh_gate(x, cubic=0.044715):
    return sigmoid(math.sqrt(8 / math.pi) * (x + cubic * x * x * x))


@sound("gelu", F32, approximate="none")
def gelu_by_erfc(x, root_half=0.5**0.5):
    return gated(x, libm(erfc, -x * root_half) / 2)


@faulty(gelu_by_erfc, "cancellation", "flushed-subnormals")
def gelu_by_one_plus_erf(x):
    return gated(x, (1 + single(1 - erfc(wide(x) / math.sqrt(2)))) / 2)


@faulty(gelu_by_erfc)
def gelu_takes_the_tanh_form(x):
    return libm(lambda w: gated(w, tanh_gate(w)), x)


@faulty(gelu_by_erfc)
def gelu_with_a_short_constant(x):
    return gelu_by_erfc(x, root_half=0.7071)


@faulty(gelu_by_erfc)
def gelu_has_sixteen_good_bits(x):
    return cut(libm(lambda w: gated(w, normal_cdf(w)), x), 16, np.rint)


@sound("gelu", F32, approximate="tanh")
def gelu_tanh_by_sigmoid(x):
    return gated(x, tanh_gate(x))


@faulty(gelu_tanh_by_sigmoid)
def gelu_tanh_with_a_short_cubic(x):
    return gated(x, tanh_gate(x, cubic=0.0447))
