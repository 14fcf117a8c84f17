"""Layer norm with its three gradients."""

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
    normal,
    padded,
    tiles,
    whole,
)

KERNELS = []
sound, faulty, itself = declare(KERNELS, "layer_norm")


def layer_norm(x, weight, bias, eps=1e-5):
    return F.layer_norm(x, x.shape[-1:], weight, bias, eps)


def numpy_norm(x, weight, bias):
    mean = x.mean(axis=-1, keepdims=True)
    return (x - mean) / np.sqrt(x.var(axis=-1, keepdims=True) + 1e-5) * weight + bias


def operands(dtype, rows, cols, grad):
    return (
        normal(dtype, rows, cols, grad=grad),
        normal(dtype, cols, std=0.1, mean=1, grad=grad),
        normal(dtype, cols, std=0.1, grad=grad),
    )


def training(dtype):
    return lambda rows=128, cols=256: operands(dtype, rows, cols, True)


def inference(dtype):
    return lambda rows=16, cols=768: operands(dtype, rows, cols, False)


def numpy_example(dtype):
    return lambda rows=16, cols=768: tuple(map(array, operands(dtype, rows, cols, False)))


TRAINING = Problem("layer-norm", layer_norm, training)
INFERENCE = Problem("layer-norm-forward", layer_norm, inference)
NUMPY = Problem("layer-norm-numpy", numpy_norm, numpy_example)

itself(TRAINING, F32)
itself(TRAINING, F32, compiled=True)
itself(INFERENCE, BF16, F16)
itself(NUMPY, F32)


@sound(TRAINING, BF16, F16, F32)
class LayerNorm(Fused):
    def moments(self, x):
        mean = x.mean(-1, keepdim=True)
        return mean, (x - mean).square().mean(-1, keepdim=True)

    def forward(self, x, weight, bias, eps=1e-5):
        mean, variance = self.moments(x)
        self.rstd = torch.rsqrt(variance + eps)
        self.unit, self.weight = (x - mean) * self.rstd, weight
        return self.store(self.unit * weight + bias)

    def dx(self, scaled):
        along = (scaled * self.unit).mean(-1, keepdim=True)
        return (scaled - (self.unit * along + scaled.mean(-1, keepdim=True))) * self.rstd

    def over_rows(self, terms):
        return in_order(terms, 0)

    def backward(self, dy):
        return self.dx(dy * self.weight), self.over_rows(dy * self.unit), self.over_rows(dy)


@sound(TRAINING, BF16, F32)
class LayerNormWelford(LayerNorm):
    def merge(self, squares, delta, count, more):
        return squares + delta * delta * (count * more / (count + more))

    def moments(self, x):
        mean, squares = torch.zeros(2, len(x), 1)
        for tile in tiles(x.shape[-1], 64):
            count, more = tile.start, tile.stop - tile.start
            own, variance = super().moments(x[:, tile])
            squares = self.merge(squares + variance * more, own - mean, count, more)
            mean = mean + (own - mean) * (more / tile.stop)
        return mean, squares / x.shape[-1]


# On the CPU it sums the weight's and the bias's gradients in bfloat16.
faulty(LayerNorm, NARROW_SUM, BF16, name="layer-norm-torch")(layer_norm)


@faulty(LayerNormWelford, "missing-step dropped-terms", F32)
class LayerNormWelfordForgetsDelta(LayerNormWelford):
    def merge(self, squares, delta, count, more):
        return squares


@faulty(LayerNorm, "cancellation overflow", F32)
class LayerNormOnePass(LayerNorm):
    """The variance can come out negative, and its root NaN."""

    def moments(self, x):
        mean = x.mean(-1, keepdim=True)
        return mean, (x * x).mean(-1, keepdim=True) - mean * mean


@faulty(LayerNorm, "wrong-constant scale", BF16, F32)
class LayerNormUnbiased(LayerNorm):
    def moments(self, x):
        mean, variance = super().moments(x)
        return mean, variance * x.shape[-1] / max(x.shape[-1] - 1, 1)


@faulty(LayerNorm, "missing-step", F16)
class LayerNormUnmaskedLanes(LayerNorm):
    """Each padding lane adds mean^2 to the variance."""

    def moments(self, x):
        mean = x.mean(-1, keepdim=True)
        return mean, (padded(x, 128) - mean).square().sum(-1, keepdim=True) / x.shape[-1]


@faulty(LayerNorm, "narrow-step", BF16)
class LayerNormNarrowMean(LayerNorm):
    def moments(self, x):
        mean, variance = super().moments(x)
        return self.narrow(mean), variance


@faulty(LayerNorm, "wrong-constant missing-step overflow", F16)
class LayerNormBertEps(LayerNorm):
    def forward(self, x, weight, bias):
        return super().forward(x, weight, bias, 1e-12)


@faulty(LayerNorm, "missing-step", BF16)
class LayerNormNoBias(LayerNorm):
    def forward(self, x, weight, bias):
        return super().forward(x, weight, 0)


@faulty(LayerNorm, "missing-gradient missing-step", BF16, F32)
class LayerNormConstantMean(LayerNorm):
    def dx(self, scaled):
        return (scaled - self.unit * (scaled * self.unit).mean(-1, keepdim=True)) * self.rstd


@faulty(LayerNorm, NARROW_SUM, F16)
class LayerNormNarrowAtomics(LayerNorm):
    def over_rows(self, terms):
        return in_order(terms, 0, self.dtype)


@faulty(LayerNorm, "missing-gradient unwritten missing-step dropped-terms scale", F16)
class LayerNormZeroDb(LayerNorm):
    def backward(self, dy):
        dx, dw, db = super().backward(dy)
        return dx, dw, torch.zeros_like(db)


@sound(NUMPY, F32)
def layer_norm_numpy_in_double(x, weight, bias):
    return numpy_norm(x.astype(np.float64), weight, bias).astype(x.dtype)


@faulty(layer_norm_numpy_in_double, "wrong-constant missing-step", F32)
def layer_norm_numpy_eps_on_std(x, weight, bias):
    return (x - x.mean(-1, keepdims=True)) / (x.std(-1, keepdims=True) + 1e-5) * weight + bias


@faulty(layer_norm_numpy_in_double, "unwritten", F32)
def layer_norm_numpy_skips_last_rows(x, weight, bias):
    out = numpy_norm(x, weight, bias)
    out[whole(len(x), 4) :] = 0
    return out
