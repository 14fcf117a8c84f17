"""Hand-written rules for element-wise ops. The forward kernels are all sound."""

import math

import numpy as np

from .arithmetic import complex_mul_by_annex_g
from .twin import (
    BF16,
    C64,
    F16,
    F32,
    declare,
    gated,
    gradients,
    libm,
    normal_cdf,
    rounded,
    sigmoid,
    single,
    wide,
)

KERNELS = []
sound, faulty = declare(KERNELS)


def forward(function):
    return lambda x: libm(function, x)


def mul(a, b):
    return a * b


def div(a, b):
    return a / b


def bell(x):
    """e / (1 + e)^2 with e = exp(-|x|), the slope of the sigmoid, in steps of x's dtype."""
    small = libm(np.exp, -np.abs(x))
    total = x.dtype.type(1) + small
    return small / (total * total)


@sound("exp", F32, "vjp", forward=forward(np.exp))
def exp_vjp_from_the_output(primals, grad, out):
    return (grad * out,)


@sound("exp", BF16, "vjp", forward=forward(np.exp))
def exp_vjp_from_a_narrow_output(primals, grad, out):
    return (rounded(single(grad) * single(out), BF16),)


@faulty(exp_vjp_from_the_output)
def exp_vjp_zeroes_a_nan_gradient(primals, grad, out):
    """Loss scaling waits for that NaN to skip the step."""
    return (np.where(np.isnan(grad), 0, grad * out),)


@faulty(exp_vjp_from_the_output)
def exp_vjp_zeroes_an_infinite_gradient(primals, grad, out):
    return (np.where(np.isinf(grad), 0, grad * out),)


@faulty(exp_vjp_from_the_output, "narrow-precision")
def exp_vjp_saves_its_output_in_bfloat16(primals, grad, out):
    return (grad * single(out.astype(BF16)),)


@faulty(exp_vjp_from_the_output)
def exp_vjp_ignores_the_gradient(primals, grad, out):
    """Passes every test that calls sum().backward()."""
    return (out.copy(),)


@sound("tanh", F32, "vjp", forward=forward(np.tanh))
def tanh_vjp_in_two_steps(primals, grad, out):
    small = libm(np.exp, -2 * np.abs(primals[0]))
    return (grad * (4 * small / (1 + small) ** 2),)


@faulty(tanh_vjp_in_two_steps, "cancellation", "flushed-subnormals")
def tanh_vjp_cancels(primals, grad, out):
    return (grad * (1 - out * out),)


@sound("tanh", BF16, "vjp", forward=forward(np.tanh))
def tanh_vjp_in_float32(primals, grad, out, gain=4):
    return (rounded(single(grad) * (gain * bell(2 * single(primals[0]))), BF16),)


@faulty(tanh_vjp_in_float32)
def tanh_vjp_is_four_percent_low(primals, grad, out):
    return tanh_vjp_in_float32(primals, grad, out, gain=4 * 0.96)


@sound("sigmoid", F32, "jvp", forward=forward(sigmoid))
def sigmoid_jvp_in_two_steps(primals, tangents):
    return tangents[0] * bell(primals[0])


@sound("sigmoid", F16, "jvp", forward=forward(sigmoid), allow="narrow-steps")
def sigmoid_jvp_declares_narrow_steps(primals, tangents):
    return tangents[0] * bell(primals[0])


@faulty(sigmoid_jvp_in_two_steps, "cancellation")
def sigmoid_jvp_cancels(primals, tangents):
    s = sigmoid(primals[0])
    return tangents[0] * (s * (1 - s))


@sound("softplus", F16, "vjp", forward=forward(lambda x: np.logaddexp(0, x)))
def softplus_vjp_in_float32(primals, grad, out):
    return (rounded(single(grad) * sigmoid(single(primals[0])), F16),)


@faulty(softplus_vjp_in_float32, "saturation")
def softplus_vjp_clamps_an_infinite_gradient(primals, grad, out):
    """A saturating store, which hides the overflow that loss scaling looks for."""
    return (np.clip(softplus_vjp_in_float32(primals, grad, out)[0], -65504, 65504),)


@faulty(softplus_vjp_in_float32, "intermediate-overflow")
def softplus_vjp_divides_infinities(primals, grad, out):
    large = libm(np.exp, single(primals[0]))
    return (rounded(single(grad) * (large / (1 + large)), F16),)


@sound("silu", F32, "vjp", forward=forward(lambda x: gated(x, sigmoid(x))))
def silu_vjp_rounds_its_slope(primals, grad, out):
    return (grad * libm(lambda x: sigmoid(x) + x * bell(x), primals[0]),)


@faulty(silu_vjp_rounds_its_slope, "missing-term")
def silu_vjp_holds_the_gate_constant(primals, grad, out):
    return (grad * libm(sigmoid, primals[0]),)


@sound("gelu", F32, "vjp", forward=forward(lambda x: gated(x, normal_cdf(x))), approximate="none")
def gelu_vjp_in_float64(primals, grad, out, peak=(2 * math.pi) ** -0.5):
    x = wide(primals[0])
    return (single(grad * (normal_cdf(x) + x * peak * np.exp(-x * x / 2))),)


@faulty(gelu_vjp_in_float64)
def gelu_vjp_with_a_short_constant(primals, grad, out):
    return gelu_vjp_in_float64(primals, grad, out, peak=0.3989)


@sound("cos", F32, "jvp", forward=forward(np.cos))
def cos_jvp(primals, tangents):
    return -tangents[0] * libm(np.sin, primals[0])


@faulty(cos_jvp, "wrong-sign")
def cos_jvp_has_no_minus(primals, tangents):
    return -cos_jvp(primals, tangents)


@sound("log", F32, "vjp", forward=forward(np.log))
def log_vjp_in_two_steps(primals, grad, out):
    return (grad * (1 / primals[0]),)


@faulty(log_vjp_in_two_steps)
def log_vjp_adds_an_epsilon(primals, grad, out):
    return (grad / (primals[0] + 1e-8),)


@sound("rsqrt", F32, "vjp", forward=forward(lambda x: 1 / np.sqrt(x)))
def rsqrt_vjp_in_two_steps(primals, grad, out):
    return (grad * (-0.5 * out / primals[0]),)


@faulty(rsqrt_vjp_in_two_steps, "intermediate-overflow", "intermediate-underflow", "flushed-subnormals")
def rsqrt_vjp_cubes_its_input(primals, grad, out):
    """x^3 overflows at 7e12, where the slope is an ordinary 3e-20."""
    (x,) = primals
    return (grad * (-0.5 / np.sqrt(x * x * x)),)


@sound("mul", F32, "jvp", forward=mul)
def mul_jvp_in_two_terms(primals, tangents):
    return tangents[0] * primals[1] + primals[0] * tangents[1]


@faulty(mul_jvp_in_two_terms, "missing-term", "dropped-term")
def mul_jvp_has_one_term(primals, tangents):
    return tangents[0] * primals[1]


@faulty(mul_jvp_in_two_terms)
def mul_jvp_swaps_its_tangents(primals, tangents):
    return tangents[0] * primals[0] + primals[1] * tangents[1]


@sound("div", F32, "jvp", forward=div)
def div_jvp_in_float64(primals, tangents):
    a, b = map(wide, primals)
    return single((tangents[0] - a / b * tangents[1]) / b)


@faulty(div_jvp_in_float64)
def div_jvp_divides_once(primals, tangents):
    a, b = map(wide, primals)
    return single((tangents[0] - a * tangents[1]) / b)


@sound("div", F32, "vjp", forward=div)
def div_vjp_in_two_steps(primals, grad, out):
    a, b = primals
    return gradients(primals, grad / b, grad * single(-a / wide(b) ** 2))


@faulty(div_vjp_in_two_steps, "intermediate-overflow", "intermediate-underflow", "flushed-subnormals")
def div_vjp_squares_the_divisor(primals, grad, out):
    a, b = primals
    return gradients(primals, grad / b, grad * (-a / (b * b)))


@faulty(div_vjp_in_two_steps, "wrong-sign")
def div_vjp_has_no_minus(primals, grad, out):
    left, right = div_vjp_in_two_steps(primals, grad, out)
    return left, -right


@sound("mul", C64, "vjp", forward=complex_mul_by_annex_g)
def complex_mul_vjp(primals, grad, out):
    return gradients(primals, wide(grad) * primals[1], wide(grad) * primals[0])


@sound("mul", C64, "vjp", forward=complex_mul_by_annex_g, allow="conjugate")
def complex_mul_vjp_declares_conjugation(primals, grad, out):
    return complex_mul_vjp([np.conj(z) for z in primals], grad, out)


@faulty(complex_mul_vjp, "conjugate")
def complex_mul_vjp_conjugates(primals, grad, out):
    return complex_mul_vjp_declares_conjugation(primals, grad, out)


@faulty(complex_mul_vjp_declares_conjugation, "missing-conjugate")
def complex_mul_vjp_forgets_to_conjugate(primals, grad, out):
    return complex_mul_vjp(primals, grad, out)
