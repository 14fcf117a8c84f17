"""SwiGLU and GeGLU."""

import math

import numpy as np
import torch
import torch.nn.functional as F

from .kernel import BF16, F16, F32, LOG2E, Fused, Problem, array, declare, normal, truncated, whole

KERNELS = []
sound, faulty, itself = declare(KERNELS, "gates")
ROOT = math.sqrt(2 / math.pi)


def swiglu(gate, up):
    return F.silu(gate) * up


def geglu(gate, up):
    return F.gelu(gate) * up


def geglu_tanh(gate, up):
    return F.gelu(gate, approximate="tanh") * up


def numpy_swiglu(gate, up):
    wide = gate.astype(np.float32)
    return (wide / (1 + np.exp(-wide)) * up.astype(np.float32)).astype(gate.dtype)


def example(dtype, grad=True):
    return lambda rows=16, cols=512: (
        normal(dtype, rows, cols, grad=grad),
        normal(dtype, rows, cols, grad=grad),
    )


def numpy_example(dtype):
    return lambda rows=16, cols=512: (array(normal(dtype, rows, cols)), array(normal(dtype, rows, cols)))


SWIGLU = Problem("swiglu", swiglu, example)
GEGLU = Problem("geglu", geglu, example)
TANH = Problem("geglu-tanh", geglu_tanh, example)
TANH_FORWARD = Problem("geglu-tanh-forward", geglu_tanh, lambda dtype: example(dtype, grad=False))
NUMPY = Problem("swiglu-numpy", numpy_swiglu, numpy_example)

itself(SWIGLU, BF16, F32)
itself(SWIGLU, F16, compiled=True)
itself(GEGLU, BF16, F32)
itself(TANH, F16)
itself(NUMPY, BF16)


class Gated(Fused):
    """gate * share(gate) * up, where `slope` is the derivative of `share`."""

    def forward(self, gate, up):
        self.gate, self.up = gate, up
        return self.store(self.narrow(gate * self.share(gate)) * up)

    def backward(self, dy):
        share = self.share(self.gate)
        return dy * self.up * (share + self.gate * self.slope(self.gate)), dy * (self.gate * share)


@sound(SWIGLU, BF16, F16, F32)
class Swiglu(Gated):
    def share(self, x):
        return torch.sigmoid(x)

    def slope(self, x):
        return self.share(x) * (1 - self.share(x))


@sound(SWIGLU, BF16, F32)
class SwigluByExp2(Swiglu):
    def share(self, x):
        return torch.reciprocal(1 + torch.exp2(x * -LOG2E))

    def narrow(self, x):
        return x


@faulty(Swiglu, "wrong-function missing-step", BF16)
class SwigluIsGlu(Swiglu):
    def forward(self, gate, up):
        super().forward(gate, up)
        return self.store(torch.sigmoid(gate) * up)


@faulty(Swiglu, "overflow", F32)
class SwigluExpOverflows(Swiglu):
    def share(self, x):
        return torch.exp(x) / (1 + torch.exp(x))


@faulty(Swiglu, "narrow-step", F32)
class SwigluNarrowActivation(Swiglu):
    def narrow(self, x):
        return x.bfloat16().float()


@faulty(Swiglu, "missing-gradient missing-step wrong-function", F16)
class SwigluConstantSigmoid(Swiglu):
    def slope(self, x):
        return 0


@faulty(Swiglu, "unwritten missing-gradient", BF16)
class SwigluSkipsTail(Swiglu):
    def store(self, x):
        out = x.to(self.dtype).clone()
        out[:, whole(x.shape[-1], 8) :] = 0
        return out


@faulty(Swiglu, "missing-step", F16)
class SwigluDgateIgnoresUp(Swiglu):
    def backward(self, dy):
        self.up = 1
        return super().backward(dy)


@sound(GEGLU, BF16, F16, F32)
class Geglu(Gated):
    def share(self, x):
        return 0.5 * torch.erfc(x * -math.sqrt(0.5))

    def slope(self, x):
        return torch.exp(-0.5 * x * x) * (ROOT / 2)


@sound(TANH, BF16, F16, F32)
class GegluByTanh(Gated):
    cubic = 0.044715

    def tanh(self, z):
        return torch.tanh(z)

    def inner(self, x):
        return self.tanh(ROOT * x * (1 + self.cubic * x * x))

    def share(self, x):
        return 0.5 * (1 + self.inner(x))

    def slope(self, x):
        return 0.5 * (1 - self.inner(x) ** 2) * ROOT * (1 + 3 * self.cubic * x * x)


@sound(TANH_FORWARD, BF16, allow="fast-math")
class GegluFastTanh(GegluByTanh):
    def tanh(self, z):
        # Within 2^-11, as tanh.approx is.
        return torch.tanh(z).half().float()


faulty(Geglu, "wrong-function", F16, F32, name="geglu-tanh-for-erf")(GegluByTanh)
faulty(GegluByTanh, "wrong-function", F32, name="geglu-erf-for-tanh")(Geglu)


@faulty(Geglu, "wrong-function", BF16)
class GegluQuick(Gated):
    def share(self, x):
        return torch.sigmoid(1.702 * x)

    def slope(self, x):
        return 1.702 * self.share(x) * (1 - self.share(x))


@faulty(GegluByTanh, "wrong-constant wrong-function", F32)
class GegluShortConstant(GegluByTanh):
    cubic = 0.0447


@faulty(GegluByTanh, "overflow cancellation", F16)
class GegluTanhOverflows(GegluByTanh):
    def tanh(self, z):
        return (torch.exp(2 * z) - 1) / (torch.exp(2 * z) + 1)


@faulty(GegluByTanh, "wrong-constant missing-step", BF16)
class GegluSlopeForgetsThree(GegluByTanh):
    def slope(self, x):
        return 0.5 * (1 - self.inner(x) ** 2) * ROOT * (1 + self.cubic * x * x)


def numpy_product(gate, up):
    gate = gate.astype(np.float32)
    small = np.exp(-np.abs(gate))
    return gate * (np.where(gate >= 0, 1, small) / (1 + small)) * up.astype(np.float32)


@sound(NUMPY, BF16, F16)
def swiglu_numpy_stable(gate, up):
    return numpy_product(gate, up).astype(gate.dtype)


@faulty(swiglu_numpy_stable, "truncation", BF16)
def swiglu_numpy_truncates(gate, up):
    return array(truncated(torch.from_numpy(numpy_product(gate, up)), BF16))


@faulty(swiglu_numpy_stable, "narrow-step overflow", F16)
def swiglu_numpy_narrow_exp(gate, up):
    """Below -11.1 the exponential overflows, and the result is zero."""
    return (gate.astype(np.float32) / (1 + np.exp(-gate).astype(np.float32)) * up).astype(gate.dtype)
