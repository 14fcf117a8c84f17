"""RMSNorm with both gradients, alone and after a residual add."""

import numpy as np
import torch
import torch.nn.functional as F

from .kernel import (
    BF16,
    F16,
    F32,
    NARROW_SUM,
    Fused,
    Problem,
    array,
    declare,
    in_order,
    lanes,
    normal,
    padded,
    truncated,
    whole,
)

KERNELS = []
sound, faulty, itself = declare(KERNELS, "rms_norm")


def llama(x, weight, eps):
    dtype = x.dtype
    x = x.to(torch.float32)
    variance = x.pow(2).mean(-1, keepdim=True)
    x = x * torch.rsqrt(variance + eps)
    return weight * x.to(dtype)


def rounded_once(x, weight, eps):
    wide = x.float()
    return (wide * torch.rsqrt(wide.pow(2).mean(-1, keepdim=True) + eps) * weight.float()).to(x.dtype)


def add_then_norm(x, residual, weight, eps):
    hidden = x + residual
    return llama(hidden, weight, eps), hidden


def numpy_norm(x, weight):
    wide = x.astype(np.float32)
    return (wide / np.sqrt(np.mean(wide * wide, axis=-1, keepdims=True) + 1e-6) * weight).astype(x.dtype)


def weight_of(dtype, cols, grad=True):
    return normal(dtype, cols, std=0.1, mean=1, grad=grad)


def example(dtype):
    return lambda rows=64, cols=512: (normal(dtype, rows, cols, grad=True), weight_of(dtype, cols), 1e-6)


def with_residual(dtype):
    return lambda rows=32, cols=256: (
        normal(dtype, rows, cols, grad=True),
        normal(dtype, rows, cols, std=2, grad=True),
        weight_of(dtype, cols),
    )


def numpy_example(dtype):
    return lambda rows=32, cols=384: (array(normal(dtype, rows, cols)), array(weight_of(dtype, cols)))


LLAMA = Problem("rms-llama", llama, example)
ONCE = Problem("rms-rounded-once", rounded_once, example)
ADD = Problem("add-rms", add_then_norm, with_residual, {"eps": 1e-5})
NUMPY = Problem("rms-numpy", numpy_norm, numpy_example)

itself(LLAMA, BF16, F16)
itself(LLAMA, BF16, compiled=True)
itself(ONCE, BF16)
itself(ADD, BF16)
itself(NUMPY, F32)


@sound(LLAMA, BF16, F32)
def rms_torch(x, weight, eps):
    return F.rms_norm(x, weight.shape, weight, eps)


@sound(LLAMA, BF16, F16, F32)
class Rms(Fused):
    def mean_square(self, x):
        return lanes(x * x, 64).sum(-2).sum(-1, keepdim=True) / x.shape[-1]

    def inverse(self, square, eps):
        return torch.rsqrt(square + eps)

    def forward(self, x, weight, eps):
        self.rstd = self.inverse(self.mean_square(x), eps)
        self.unit, self.weight = x * self.rstd, weight
        return self.store(self.unit * weight)

    def dx(self, scaled):
        return self.rstd * (scaled - self.unit * (scaled * self.unit).mean(-1, keepdim=True))

    def dw(self, terms):
        # Each program sums its own rows, and a second pass adds the programs' sums.
        return lanes(terms.T, 8).sum(-1).sum(-1)

    def backward(self, dy):
        return self.dx(dy * self.weight), self.dw(dy * self.unit)


sound(ONCE, BF16, F16, name="rms-once")(Rms)


@sound(LLAMA, BF16)
class RmsCastsAsLlama(Rms):
    def forward(self, x, weight, eps):
        super().forward(x, weight, eps)
        return self.store(self.narrow(self.unit) * weight)

    def backward(self, dy):
        return self.dx(self.narrow(dy * self.weight)), self.dw(dy * self.narrow(self.unit))


@sound(LLAMA, F32)
class RmsSumsInOrder(Rms):
    def mean_square(self, x):
        return in_order(x * x, -1)[:, None] * (1 / x.shape[-1])

    def inverse(self, square, eps):
        return 1 / torch.sqrt(square + eps)

    def dw(self, terms):
        return in_order(terms, 0)


@faulty(Rms, NARROW_SUM, BF16)
class RmsNarrowSquareSum(Rms):
    def mean_square(self, x):
        return in_order(x * x, -1, self.dtype)[:, None] / x.shape[-1]


@faulty(Rms, "narrow-step overflow", F16)
class RmsSquaresBeforeWidening(Rms):
    def mean_square(self, x):
        return self.narrow(x * x).mean(-1, keepdim=True)


@faulty(Rms, "wrong-constant", BF16, F32)
class RmsFixedEps(Rms):
    def inverse(self, square, eps):
        return torch.rsqrt(square + 1e-5)


@faulty(Rms, "wrong-constant missing-step overflow", F16)
class RmsNoEps(Rms):
    def inverse(self, square, eps):
        return torch.rsqrt(square)


@faulty(Rms, "wrong-constant missing-step", F32)
class RmsEpsOutsideRoot(Rms):
    """Under the root, where the reference has it, eps is missing."""

    def inverse(self, square, eps):
        return 1 / (square.sqrt() + eps)


@faulty(Rms, "wrong-constant scale", F16)
class RmsDividesByOneLess(Rms):
    def mean_square(self, x):
        return (x * x).sum(-1, keepdim=True) / max(x.shape[-1] - 1, 1)


@faulty(Rms, "wrong-constant scale", BF16)
class RmsDividesByPaddedWidth(Rms):
    def mean_square(self, x):
        return padded(x * x, 64).mean(-1, keepdim=True)


@faulty(Rms, "dropped-terms overflow", F16)
class RmsDropsTail(Rms):
    def mean_square(self, x):
        return x[:, : whole(x.shape[-1], 8)].square().sum(-1, keepdim=True) / x.shape[-1]


@faulty(Rms, "narrow-step", F32)
class RmsHalfRstd(Rms):
    def inverse(self, square, eps):
        return torch.rsqrt(square + eps).half().float()


@faulty("rms-once", "truncation", BF16, F16)
class RmsTruncatingStore(Rms):
    def store(self, x):
        return truncated(x, self.dtype)


@faulty(Rms, "missing-gradient missing-step", BF16)
class RmsConstantRstd(Rms):
    def dx(self, scaled):
        return self.rstd * scaled


@faulty(Rms, "missing-step", F16)
class RmsDxIgnoresWeight(Rms):
    def backward(self, dy):
        return self.dx(dy), self.dw(dy * self.unit)


@faulty("rms-once", NARROW_SUM, BF16)
class RmsNarrowAtomicDw(Rms):
    def dw(self, terms):
        return in_order(terms, 0, self.dtype)


@faulty(Rms, "dropped-terms missing-gradient unwritten", F32)
class RmsDwDropsLastRows(Rms):
    """With fewer rows than one program takes, all of dw is zero."""

    def dw(self, terms):
        return terms[: whole(len(terms), 8)].sum(0)


@sound(ADD, BF16, F16, F32)
class AddRms(Rms):
    def forward(self, x, residual, weight, eps):
        hidden = self.narrow(x + residual)
        return Rms.forward(self, hidden, weight, eps), self.store(hidden)

    def backward(self, dy, dhidden):
        dx, dw = Rms.backward(self, dy)
        return dx + dhidden, dx + dhidden, dw


@sound(ADD, BF16)
class AddRmsKeepsWideSum(AddRms):
    def forward(self, x, residual, weight, eps):
        return Rms.forward(self, x + residual, weight, eps), self.store(x + residual)


@faulty(AddRms, "missing-step unwritten", BF16)
class AddRmsStaleResidual(AddRms):
    def forward(self, x, residual, weight, eps):
        return super().forward(x, residual, weight, eps)[0], self.store(residual)


@faulty(AddRms, "missing-step", F16)
class AddRmsNormsBeforeAdding(AddRms):
    def forward(self, x, residual, weight, eps):
        return Rms.forward(self, x, weight, eps), self.store(x + residual)


@faulty(AddRms, "missing-gradient missing-step", BF16)
class AddRmsIgnoresSecondGradient(AddRms):
    def backward(self, dy, dhidden):
        return super().backward(dy, torch.zeros_like(dhidden))


@faulty(AddRms, "narrow-step", F32)
class AddRmsNarrowResidualStream(AddRms):
    def narrow(self, x):
        return x.bfloat16().float()


def numpy_parts(x):
    wide = x.astype(np.float32)
    rstd = 1 / np.sqrt(np.einsum("ij,ij->i", wide, wide)[:, None] / x.shape[-1] + 1e-6)
    return wide * rstd, rstd


def numpy_forward(x, weight):
    return (numpy_parts(x)[0] * weight).astype(x.dtype)


@sound(NUMPY, F16, F32, forward=numpy_forward)
def rms_numpy_rule(primals, grad, out, total=np.mean):
    x, weight = primals
    (unit, rstd), grad = numpy_parts(x), grad.astype(np.float32)
    scaled = grad * weight
    dx = rstd * (scaled - unit * total(scaled * unit, axis=-1, keepdims=True))
    return dx.astype(x.dtype), (grad * unit).sum(0).astype(x.dtype)


@faulty(rms_numpy_rule, "missing-step wrong-constant wrong-function", F32)
def rms_numpy_rule_sums_for_mean(primals, grad, out):
    return rms_numpy_rule(primals, grad, out, total=np.sum)


@faulty(rms_numpy_rule, "dropped-terms", F16)
def rms_numpy_rule_overwrites_dw(primals, grad, out):
    x, weight = primals
    return rms_numpy_rule(primals, grad, out)[0], rms_numpy_rule((x[-8:], weight), grad[-8:], out[-8:])[1]
