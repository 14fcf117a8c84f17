"""Causal flash attention, forward and backward, with grouped heads."""

import math

import torch
import torch.nn.functional as F

from .kernel import BF16, F16, F32, LOG2E, NARROW_SUM, Fused, Problem, declare, normal, tf32, tiles, whole

KERNELS = []
sound, faulty, itself = declare(KERNELS, "attention")


def explicit(q, k, v):
    length = q.shape[-2]
    scores = q @ k.transpose(-2, -1) / math.sqrt(q.shape[-1])
    future = torch.ones(length, length, dtype=torch.bool).triu(1)
    weights = torch.softmax(scores.masked_fill(future, -math.inf), dim=-1, dtype=torch.float32)
    return weights.to(q.dtype) @ v


def sdpa(q, k, v):
    return F.scaled_dot_product_attention(q, k, v, is_causal=True)


def grouped(q, k, v):
    return F.scaled_dot_product_attention(q, k, v, is_causal=True, enable_gqa=True)


def example(dtype, grad=True):
    return lambda heads=2, length=96, dim=32: tuple(
        normal(dtype, 1, heads, length, dim, grad=grad) for _ in "qkv"
    )


def grouped_example(dtype):
    return lambda heads=2, group=2, length=64, dim=16: tuple(
        normal(dtype, 1, count, length, dim, grad=True) for count in (heads * group, heads, heads)
    )


EXPLICIT = Problem("attention", explicit, example)
SDPA = Problem("sdpa", sdpa, example)
SDPA_FORWARD = Problem("sdpa-forward", sdpa, lambda dtype: example(dtype, grad=False))
GROUPED = Problem("grouped-sdpa", grouped, grouped_example)

itself(EXPLICIT, BF16, F32)
itself(SDPA, F32)
itself(SDPA_FORWARD, BF16)
itself(GROUPED, F32)
sound(EXPLICIT, F16, name="attention-torch")(sdpa)


@sound(SDPA, BF16, F16, F32)
class Flash(Fused):
    """As FlashAttention 2: base-2 exponentials, P and dS rounded for their products, and P recomputed."""

    def factor(self, dim):
        return dim**-0.5

    def visible(self, rows, cols):
        return cols <= rows

    def blocks(self, length):
        return tiles(length, 32)

    def dot(self, a, b):
        return a @ b

    def spread(self, x, group):
        return x.repeat_interleave(group, 1)

    def collect(self, x, group):
        return x.unflatten(1, (-1, group)).sum(2)

    def scores(self, tile):
        positions = torch.arange(self.q.shape[-2])
        scores = self.dot(self.q, self.k[..., tile, :].mT) * (self.scale * LOG2E)
        return torch.where(self.visible(positions[:, None], positions[tile]), scores, -math.inf)

    def accumulate(self, out, rescale, more):
        return out * rescale + more

    def saved(self, logsumexp):
        return logsumexp

    def forward(self, q, k, v):
        self.group, self.scale = q.shape[1] // k.shape[1], self.factor(q.shape[-1])
        self.q, self.k, self.v = q, self.spread(k, self.group), self.spread(v, self.group)
        top = torch.full_like(q[..., :1], -math.inf)
        total, out = torch.zeros_like(top), torch.zeros_like(q)
        for tile in self.blocks(q.shape[-2]):
            scores = self.scores(tile)
            new = torch.maximum(top, scores.amax(-1, keepdim=True))
            weights, rescale = torch.exp2(scores - new), torch.exp2(top - new)
            top, total = new, total * rescale + weights.sum(-1, keepdim=True)
            out = self.accumulate(out, rescale, self.dot(self.narrow(weights), self.v[..., tile, :]))
        self.out, self.logsumexp = self.narrow(out / total), self.saved(top + torch.log2(total))
        return self.store(self.out)

    def delta(self, dout):
        return (dout * self.out).sum(-1, keepdim=True)

    def add_dq(self, dq, more):
        return dq + more

    def backward(self, dout):
        dq, dk, dv = map(torch.zeros_like, (self.q, self.k, self.v))
        delta = self.delta(dout)
        for tile in self.blocks(self.q.shape[-2]):
            weights = torch.exp2(self.scores(tile) - self.logsumexp)
            dscores = self.narrow(weights * (self.dot(dout, self.v[..., tile, :].mT) - delta))
            dv[..., tile, :] = self.dot(self.narrow(weights).mT, dout)
            dk[..., tile, :] = self.dot(dscores.mT, self.q)
            dq = self.add_dq(dq, self.dot(dscores, self.k[..., tile, :]))
        return dq * self.scale, self.collect(dk, self.group) * self.scale, self.collect(dv, self.group)


sound(EXPLICIT, BF16, F16, name="flash-like-explicit")(Flash)
sound(GROUPED, BF16, F16, name="flash-grouped")(Flash)


@faulty(Flash, "shifted", BF16)
class FlashSeesNextToken(Flash):
    def visible(self, rows, cols):
        return cols <= rows + 1


@faulty("flash-like-explicit", "shifted dropped-terms missing-gradient", F16)
class FlashHidesDiagonal(Flash):
    """The last key is seen by no query, and gets no gradient."""

    def visible(self, rows, cols):
        return (cols < rows) | (cols == 0)


@faulty("flash-like-explicit", "missing-step", BF16)
class FlashMasksWholeBlocksOnly(Flash):
    def visible(self, rows, cols):
        return cols // 32 <= rows // 32


@faulty(Flash, "missing-step", F16)
class FlashNoRescale(Flash):
    def accumulate(self, out, rescale, more):
        return out + more


@faulty(Flash, "dropped-terms unwritten missing-gradient", BF16)
class FlashDropsLastKeys(Flash):
    """The last keys' gradients stay zero."""

    def blocks(self, length):
        return tiles(whole(length, 32) or length, 32)


@faulty(Flash, "wrong-constant", F16)
class FlashScalesByPaddedDim(Flash):
    def factor(self, dim):
        return max(16, 1 << (dim - 1).bit_length()) ** -0.5


@faulty("flash-like-explicit", "wrong-constant missing-step wrong-function", BF16)
class FlashForgetsLog2e(Flash):
    def scores(self, tile):
        return super().scores(tile) / LOG2E


@faulty(Flash, "tf32 narrow-step", F32)
class FlashTf32(Flash):
    def dot(self, a, b):
        return tf32(a) @ tf32(b)


@faulty(Flash, NARROW_SUM, F32)
class FlashNarrowAccumulator(Flash):
    def accumulate(self, out, rescale, more):
        return (out * rescale + more).bfloat16().float()


@faulty(Flash, "narrow-step overflow", F32)
class FlashSavesHalfLogsumexp(Flash):
    def saved(self, logsumexp):
        return logsumexp.half().float()


@faulty(Flash, "missing-gradient missing-step", BF16)
class FlashNoDelta(Flash):
    def delta(self, dout):
        return 0


@faulty(Flash, "dropped-terms unwritten missing-gradient", F16)
class FlashOverwritesDq(Flash):
    """The last block of keys is hidden from the early queries, whose gradients end as zero."""

    def add_dq(self, dq, more):
        return more


@faulty("flash-like-explicit", "scale missing-step wrong-constant", F16)
class FlashDkForgetsScale(Flash):
    def backward(self, dout):
        dq, dk, dv = super().backward(dout)
        return dq, dk / self.scale, dv


@faulty("flash-grouped", "shifted", BF16)
class FlashHeadsByRemainder(Flash):
    def spread(self, x, group):
        return x.repeat(1, group, 1, 1)

    def collect(self, x, group):
        return x.unflatten(1, (group, -1)).sum(1)


@faulty("flash-grouped", "dropped-terms missing-gradient", F16)
class FlashKeepsOneHeadsGradient(Flash):
    def collect(self, x, group):
        return x[:, ::group]
