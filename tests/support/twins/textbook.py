"""Activations by their usual formulas, under `textbook`: it excuses their cancellation, and nothing more."""

import math

import numpy as np

from .twin import BF16, F32, declare, erfc, libm, rounded, single, truncated

KERNELS = []
sound, faulty = declare(KERNELS)

ERF = {"approximate": "none", "allow": "textbook"}
TANH = {"approximate": "tanh", "allow": "textbook"}
ROOT_HALF, ROOT_2_BY_PI = math.sqrt(0.5), math.sqrt(2 / math.pi)


def wrong(twin, *causes):
    """It must fail on typical inputs, and not just on an odd one. The formula itself cancels."""
    return faulty(twin, *causes, "cancellation", "flushed-subnormals", inputs="typical")


def erf(x):
    return libm(lambda w: 1 - erfc(w), x)


@sound("gelu", F32, **ERF)
def textbook_gelu(x, root_half=ROOT_HALF):
    return 0.5 * x * (1 + erf(x * root_half))


@sound("gelu", F32, **TANH)
def textbook_gelu_tanh(x, factor=ROOT_2_BY_PI, cubic=0.044715):
    return 0.5 * x * (1 + libm(np.tanh, factor * (x + cubic * x * x * x)))


@wrong(textbook_gelu)
def textbook_gelu_with_a_short_root(x):
    return textbook_gelu(x, root_half=0.707)


@wrong(textbook_gelu)
def textbook_gelu_takes_the_tanh_form(x):
    return textbook_gelu_tanh(x)


@wrong(textbook_gelu_tanh)
def textbook_gelu_tanh_with_a_short_cubic(x):
    return textbook_gelu_tanh(x, cubic=0.0447)


@wrong(textbook_gelu_tanh)
def textbook_gelu_tanh_with_a_short_factor(x):
    return textbook_gelu_tanh(x, factor=0.797)


@sound("gelu", BF16, **ERF)
def textbook_gelu_in_float32(x):
    return rounded(textbook_gelu(single(x)), BF16)


@wrong(textbook_gelu_in_float32, "truncation")
def textbook_gelu_truncates(x):
    return truncated(textbook_gelu(single(x)), BF16)


@wrong(textbook_gelu_in_float32)
def textbook_gelu_rounds_every_step(x):
    return textbook_gelu_declares_narrow_steps(x)


@sound("gelu", BF16, approximate="none", allow=["textbook", "narrow-steps"])
def textbook_gelu_declares_narrow_steps(x):
    half, one, root_half = map(BF16.type, (0.5, 1, ROOT_HALF))
    return half * x * (one + erf(x * root_half))


@sound("gelu", F32, "vjp", forward=textbook_gelu, **ERF)
def textbook_gelu_backward(primals, grad, out, root_half=ROOT_HALF, height=ROOT_2_BY_PI / 2):
    (x,) = primals
    return (grad * (0.5 * (1 + erf(x * root_half)) + x * height * libm(np.exp, -0.5 * x * x)),)


@sound("gelu", F32, "vjp", forward=textbook_gelu_tanh, **TANH)
def textbook_gelu_tanh_backward(primals, grad, out, factor=ROOT_2_BY_PI, cubic=0.044715, power=3):
    (x,) = primals
    y = libm(np.tanh, factor * (x + cubic * x * x * x))
    return (grad * (0.5 * (1 + y) + 0.5 * x * (1 - y * y) * factor * (1 + power * cubic * x * x)),)


@wrong(textbook_gelu_backward)
def textbook_gelu_backward_with_a_short_root(primals, grad, out):
    return textbook_gelu_backward(primals, grad, out, root_half=0.707)


@wrong(textbook_gelu_backward, "missing-term")
def textbook_gelu_backward_lacks_the_density(primals, grad, out):
    return textbook_gelu_backward(primals, grad, out, height=0)


@wrong(textbook_gelu_backward)
def textbook_gelu_backward_takes_the_tanh_form(primals, grad, out):
    return textbook_gelu_tanh_backward(primals, grad, out)


@wrong(textbook_gelu_tanh_backward)
def textbook_gelu_tanh_backward_with_a_short_cubic(primals, grad, out):
    return textbook_gelu_tanh_backward(primals, grad, out, cubic=0.0447)


@wrong(textbook_gelu_tanh_backward)
def textbook_gelu_tanh_backward_with_a_short_factor(primals, grad, out):
    return textbook_gelu_tanh_backward(primals, grad, out, factor=0.797)


@wrong(textbook_gelu_tanh_backward, "missing-term")
def textbook_gelu_tanh_backward_lacks_the_cubic(primals, grad, out):
    return textbook_gelu_tanh_backward(primals, grad, out, power=0)
