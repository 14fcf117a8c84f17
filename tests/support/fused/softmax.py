"""Softmax, log-softmax and logsumexp, with masks."""

import math

import numpy as np
import torch

from .kernel import (
    BF16,
    F16,
    F32,
    LOG2E,
    NARROW_SUM,
    Fused,
    Problem,
    array,
    declare,
    in_order,
    normal,
    online,
    padded,
    whole,
)

KERNELS = []
sound, faulty, itself = declare(KERNELS, "softmax")


def masked_softmax(x, keep, scale):
    scores = (x.float() * scale).masked_fill(~keep, -math.inf)
    return torch.softmax(scores, dim=-1).to(x.dtype)


def log_softmax(x):
    return torch.log_softmax(x.float(), dim=-1).to(x.dtype)


def numpy_softmax(x):
    weights = np.exp(x - x.max(axis=-1, keepdims=True))
    return weights / weights.sum(axis=-1, keepdims=True)


def numpy_logsumexp(x, keep):
    scores = np.where(keep, x.astype(np.float32), -np.inf)
    top = scores.max(axis=-1, keepdims=True)
    return (top[:, 0] + np.log(np.exp(scores - top).sum(axis=-1))).astype(x.dtype)


def left_padding(rows, cols):
    """Each row keeps its last element at least."""
    return torch.arange(cols) >= torch.randint(cols, (rows, 1))


def masked(dtype):
    return lambda rows=32, cols=256: (
        normal(dtype, rows, cols, std=4, grad=True),
        left_padding(rows, cols),
        0.25,
    )


def logits(dtype):
    return lambda rows=16, cols=1024: (normal(dtype, rows, cols, grad=True),)


def numpy_logits(dtype):
    return lambda rows=8, cols=2048: (array(normal(dtype, rows, cols)),)


def numpy_masked(dtype):
    return lambda rows=32, cols=256: (array(normal(dtype, rows, cols)), array(left_padding(rows, cols)))


MASKED = Problem("masked-softmax", masked_softmax, masked)
LOG = Problem("log-softmax", log_softmax, logits)
NUMPY = Problem("softmax-numpy", numpy_softmax, numpy_logits)
LOGSUMEXP = Problem("logsumexp-numpy", numpy_logsumexp, numpy_masked)

itself(MASKED, BF16, F32)
itself(LOG, F16)
itself(NUMPY, F32)
itself(LOGSUMEXP, F16)


@sound(MASKED, BF16, F16, F32)
class Softmax(Fused):
    """The backward pass starts from the stored output."""

    def statistics(self, scores):
        return online(scores, 64)

    def forward(self, x, keep, scale):
        scores = torch.where(keep, x * scale, -math.inf)
        top, total = self.statistics(scores)
        self.out, self.scale = self.narrow(torch.exp2((scores - top) * LOG2E) * (1 / total)), scale
        return self.store(self.out)

    def backward(self, dy):
        return (self.out * (dy - (dy * self.out).sum(-1, keepdim=True)) * self.scale,)


@faulty(Softmax, "missing-step", BF16)
class SoftmaxNoRescale(Softmax):
    def statistics(self, scores):
        return online(scores, 64, rescale=False)


@faulty(Softmax, "overflow", F16)
class SoftmaxMaskedFirstTile(Softmax):
    def statistics(self, scores):
        return online(scores, 64, guard=False)


@faulty(Softmax, NARROW_SUM, BF16)
class SoftmaxNarrowSum(Softmax):
    def statistics(self, scores):
        top = scores.amax(-1, keepdim=True)
        return top, in_order(torch.exp(scores - top), -1, self.dtype)[:, None]


@faulty(Softmax, "missing-step wrong-constant", F16)
class SoftmaxMultipliesByMask(Softmax):
    """A masked score behaves as 0, and not as -inf."""

    def forward(self, x, keep, scale):
        return super().forward(x * keep, torch.ones_like(keep), scale)


@faulty(Softmax, "scale missing-step wrong-constant", BF16)
class SoftmaxGradientForgetsScale(Softmax):
    def backward(self, dy):
        self.scale = 1
        return super().backward(dy)


@faulty(Softmax, "missing-gradient missing-step", F32)
class SoftmaxConstantSum(Softmax):
    def backward(self, dy):
        return (self.out * dy * self.scale,)


@sound(LOG, BF16, F16, F32)
class LogSoftmax(Fused):
    def statistics(self, x):
        return online(x, 256)

    def forward(self, x):
        top, total = self.statistics(x)
        self.out = x - top - torch.log(total)
        return self.store(self.out)

    def backward(self, dy):
        return (dy - torch.exp(self.out) * dy.sum(-1, keepdim=True),)


@faulty(LogSoftmax, "overflow missing-step", BF16)
class LogSoftmaxNoMax(LogSoftmax):
    def statistics(self, x):
        return 0, torch.exp(x).sum(-1, keepdim=True)


@faulty(LogSoftmax, "missing-step wrong-constant", F16)
class LogSoftmaxPadsWithZero(LogSoftmax):
    def statistics(self, x):
        return online(padded(x, 256), 256)


@faulty(LogSoftmax, "wrong-constant", F32)
class LogSoftmaxGuardsLog(LogSoftmax):
    """It takes the log of softmax + 1e-9, so an implicit 0 behaves as 1e-9."""

    def forward(self, x):
        super().forward(x)
        return self.store(torch.log(torch.exp(self.out) + 1e-9))


def numpy_forward(x):
    weights = np.exp(x - x.max(-1, keepdims=True))
    return weights * (1 / np.add.accumulate(weights, axis=-1)[:, -1:])


sound(NUMPY, F32, name="softmax-numpy-in-order")(numpy_forward)


@faulty("softmax-numpy-in-order", "overflow missing-step", F32)
def softmax_numpy_no_max(x):
    return np.exp(x) / np.exp(x).sum(-1, keepdims=True)


@faulty("softmax-numpy-in-order", "unwritten", F32)
def softmax_numpy_stores_one_block(x):
    out = numpy_softmax(x)
    out[:, 1024:] = 0
    return out


@faulty("softmax-numpy-in-order", "narrow-step", F32)
def softmax_numpy_half_weights(x):
    weights = np.exp(x - x.max(-1, keepdims=True)).astype(np.float16).astype(x.dtype)
    return weights / weights.sum(-1, keepdims=True)


@sound(NUMPY, F32, forward=numpy_forward)
def softmax_numpy_rule(primals, grad, out):
    return (out * (grad - (grad * out).sum(-1, keepdims=True)),)


@faulty(softmax_numpy_rule, "missing-gradient dropped-terms wrong-function", F32)
def softmax_numpy_rule_diagonal(primals, grad, out):
    """The sigmoid's rule, which is the Jacobian's diagonal."""
    return (grad * out * (1 - out),)


@sound(LOGSUMEXP, BF16, F16, F32)
def logsumexp_online(x, keep):
    top, total = online(torch.from_numpy(np.where(keep, x.astype(np.float32), -np.inf)), 32)
    return (top + torch.log(total))[:, 0].numpy().astype(x.dtype)


@faulty(logsumexp_online, "missing-step", BF16)
def logsumexp_ignores_mask(x, keep):
    return logsumexp_online(x, np.ones_like(keep))


@faulty(logsumexp_online, "shifted", F16)
def logsumexp_mask_opens_early(x, keep):
    return logsumexp_online(x, np.concatenate([keep[:, 1:], keep[:, -1:]], axis=1))


@faulty(logsumexp_online, "dropped-terms overflow", F32)
def logsumexp_drops_tail(x, keep):
    """A row whose unmasked elements all lie in the tail gives -inf."""
    return logsumexp_online(x, keep & (np.arange(x.shape[-1]) < whole(x.shape[-1], 32)))
