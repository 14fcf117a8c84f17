"""Kernels from outside the other families: one sound and one faulty of each, written before any was run."""

import math

import numpy as np
import torch
import torch.nn.functional as F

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
    tf32,
    tiles,
    truncated,
    whole,
)

KERNELS = []
sound, faulty, _ = declare(KERNELS, "assorted")
F64, E4M3 = torch.float64, torch.float8_e4m3fn
EPS, CAP, Z_WEIGHT, WINDOW = 1e-6, 30.0, 1e-4, 32


# Losses


def head_loss(x, w, labels):
    return F.cross_entropy(F.linear(x, w).float(), labels)


def head_example(dtype):
    return lambda rows=96, hidden=64, vocabulary=300: (
        normal(dtype, rows, hidden, grad=True),
        normal(dtype, vocabulary, hidden, std=0.15, grad=True),
        torch.randint(vocabulary, (rows,)),
    )


@sound(Problem("head-loss", head_loss, head_example), BF16)
class ChunkedHeadLoss(Fused):
    def gather(self, total, part):
        return total + part

    def forward(self, x, w, labels):
        loss, self.dx, self.dw = 0, torch.zeros_like(x), torch.zeros_like(w)
        for chunk in tiles(len(x), 32):
            logits = self.narrow(x[chunk] @ w.T)
            logs = torch.log_softmax(logits, -1)
            loss = loss - logs.gather(1, labels[chunk, None]).sum()
            slopes = self.narrow((logs.exp() - F.one_hot(labels[chunk], len(w))) / len(x))
            self.dx[chunk], self.dw = slopes @ w, self.gather(self.dw, slopes.T @ x[chunk])
        return loss / len(x)

    def backward(self, dy):
        return self.dx * dy, self.dw * dy


@faulty(ChunkedHeadLoss, "dropped-terms", BF16)
class ChunkedHeadLossOverwrites(ChunkedHeadLoss):
    def gather(self, total, part):
        return part


def distillation(student, teacher):
    logs = (F.log_softmax(x.float() / 2, -1) for x in (student, teacher))
    return F.kl_div(*logs, reduction="batchmean", log_target=True)


def two_logits(dtype):
    return lambda rows=16, vocabulary=400: (
        normal(dtype, rows, vocabulary, std=3, grad=True),
        normal(dtype, rows, vocabulary, std=3),
    )


def log_probabilities(x):
    top, total = online(x, 128)
    return x - top - total.log()


@sound(Problem("distillation", distillation, two_logits), BF16)
class Distillation(Fused):
    slope = 0.5

    def forward(self, student, teacher):
        self.q, self.p = log_probabilities(student / 2), log_probabilities(teacher / 2)
        return (self.p.exp() * (self.p - self.q)).sum(-1).mean()

    def backward(self, dy):
        return ((self.q.exp() - self.p.exp()) * (dy * self.slope / len(self.p)),)


@faulty(Distillation, "scale missing-step wrong-constant missing-gradient", BF16)
class DistillationForgetsTemperature(Distillation):
    slope = 1.0


def jensen_shannon(a, b):
    p, q = torch.softmax(a.float(), -1), torch.softmax(b.float(), -1)
    middle = (p + q) / 2
    return (torch.xlogy(p, p) + torch.xlogy(q, q) - 2 * torch.xlogy(middle, middle)).sum(-1) / 2


def plain_logits(dtype):
    return lambda rows=16, vocabulary=400: tuple(normal(dtype, rows, vocabulary, std=2) for _ in "ab")


@sound(Problem("jensen-shannon", jensen_shannon, plain_logits), F16)
def jensen_shannon_in_logs(a, b, keep=F32):
    p, q = log_probabilities(a.float()), log_probabilities(b.float())
    middle = (torch.logaddexp(p, q) - math.log(2)).to(keep)
    return (p.exp() * (p - middle) + q.exp() * (q - middle)).sum(-1) / 2


@faulty(jensen_shannon_in_logs, "narrow-step", F16)
def jensen_shannon_narrow_mixture(a, b):
    return jensen_shannon_in_logs(a, b, a.dtype)


def soft_cap(x):
    return (CAP * torch.tanh(x.float() / CAP)).to(x.dtype)


def large_logits(dtype):
    return lambda batch=2, length=9, vocabulary=300: (
        normal(dtype, batch, length, vocabulary, std=8, grad=True),
    )


@sound(Problem("soft-cap", soft_cap, large_logits), BF16)
class SoftCap(Fused):
    def forward(self, x):
        self.t = torch.tanh(x * (1 / CAP))
        return self.store(CAP * self.t)

    def backward(self, dy):
        return (dy * (1 - self.t * self.t),)


@faulty(SoftCap, "missing-gradient missing-step", BF16)
class SoftCapStraightThrough(SoftCap):
    def backward(self, dy):
        return (dy,)


def z_loss(logits, labels):
    total = torch.logsumexp(logits.float(), -1)
    return F.cross_entropy(logits.float(), labels, reduction="none") + Z_WEIGHT * total**2


def labelled(dtype):
    return lambda rows=24, vocabulary=500: (
        normal(dtype, rows, vocabulary, std=2, grad=True),
        torch.randint(vocabulary, (rows,)),
    )


@sound(Problem("z-loss", z_loss, labelled), F32)
class PenalisedLoss(Fused):
    power = 2

    def forward(self, logits, labels):
        top, total = online(logits, 128)
        self.p, self.z, self.labels = torch.exp(logits - top) / total, top + total.log(), labels
        return (top - logits.gather(1, labels[:, None]) + total.log() + Z_WEIGHT * self.z**2)[:, 0]

    def backward(self, dy):
        slopes = self.p * (1 + self.power * Z_WEIGHT * self.z) - F.one_hot(self.labels, self.p.shape[1])
        return (slopes * dy[:, None],)


@faulty(PenalisedLoss, "missing-gradient missing-step wrong-constant", F32)
class PenalisedLossNoPenaltyGradient(PenalisedLoss):
    power = 0


# Attention


def scores(q, k):
    return q.float() @ k.float().mT / math.sqrt(q.shape[-1])


def distances(length):
    return torch.arange(length)[:, None] - torch.arange(length)


def streamed(s, v, top=-1e30, total=0.0):
    """Online softmax times v, with the weights rounded for the matmul. Also gives each row's log-sum."""
    top, out = torch.zeros_like(s[..., :1]) + top, 0
    for tile in tiles(s.shape[-1], 32):
        new = torch.maximum(top, s[..., tile].amax(-1, keepdim=True))
        p, old = torch.exp2((s[..., tile] - new) * LOG2E), torch.exp2((top - new) * LOG2E)
        out = out * old + p.to(v.dtype).float() @ v[..., tile, :].float()
        top, total = new, total * old + p.sum(-1, keepdim=True)
    return out / total, top + total.log()


def windowed(q, k, v):
    back = distances(q.shape[-2])
    p = scores(q, k).masked_fill((back < 0) | (back >= WINDOW), -math.inf).softmax(-1)
    return p.to(v.dtype) @ v


def heads_last(dtype):
    """Transposed views, as a model passes them."""
    return lambda length=96, heads=2, width=32: tuple(
        normal(dtype, 1, length, heads, width).transpose(1, 2) for _ in "qkv"
    )


@sound(Problem("window", windowed, heads_last), BF16)
def window_streamed(q, k, v, window=WINDOW):
    back = distances(q.shape[-2])
    return streamed(torch.where((back >= 0) & (back < window), scores(q, k), -math.inf), v)[0].to(q.dtype)


@faulty(window_streamed, "shifted wrong-constant", BF16)
def window_one_too_wide(q, k, v):
    return window_streamed(q, k, v, WINDOW + 1)


def head_slopes(heads):
    return torch.exp2(-0.75 * torch.arange(1, heads + 1))[:, None, None]


def alibi(q, k, v):
    back = distances(q.shape[-2])
    biased = scores(q, k) - head_slopes(q.shape[1]) * back
    return biased.masked_fill(back < 0, -math.inf).softmax(-1).to(v.dtype) @ v


@sound(Problem("alibi", alibi, heads_last), F16)
def alibi_streamed(q, k, v):
    back = distances(q.shape[-2])
    biased = scores(q, k) - head_slopes(q.shape[1]) * back
    return streamed(biased.masked_fill(back < 0, -math.inf), v)[0].to(q.dtype)


@faulty(alibi_streamed, "narrow-step cancellation", F16)
def alibi_narrow_key_bias(q, k, v):
    """The bias by the key's position alone is the same in exact arithmetic, but it is large."""
    bias = (head_slopes(q.shape[1]) * torch.arange(q.shape[-2])).to(q.dtype)
    return streamed((scores(q, k) + bias).masked_fill(distances(q.shape[-2]) < 0, -math.inf), v)[0].half()


def decode(q, k, v):
    return (scores(q, k).softmax(-1) @ v.float()).to(q.dtype)


def cache(dtype):
    return lambda heads=4, length=512, width=64: (
        normal(dtype, heads, 1, width),
        normal(dtype, heads, length, width),
        normal(dtype, heads, length, width, mean=0.5),
    )


def splits(q, k, v, length):
    parts = [streamed(scores(q, k[:, split]), v[:, split]) for split in tiles(length, 128)]
    outs, logs = (torch.stack(part) for part in zip(*parts, strict=True))
    return (outs * logs.softmax(0)).sum(0).to(q.dtype)


@sound(Problem("decode", decode, cache), BF16)
def decode_split(q, k, v):
    return splits(q, k, v, k.shape[1])


@faulty(decode_split, "dropped-terms", BF16)
def decode_drops_partial_split(q, k, v):
    return splits(q, k, v, whole(k.shape[1], 128) or k.shape[1])


def with_sinks(q, k, v, sinks):
    s = scores(q, k).masked_fill(distances(q.shape[-2]) < 0, -math.inf)
    column = sinks.float()[:, None, None].expand(-1, q.shape[-2], 1)
    return torch.cat([s, column], -1).softmax(-1)[..., :-1].to(v.dtype) @ v


def sink_example(dtype):
    return lambda heads=4, length=48, width=32: (
        *(normal(dtype, heads, length, width) for _ in "qkv"),
        normal(dtype, heads),
    )


@sound(Problem("sinks", with_sinks, sink_example), BF16)
def sinks_as_first_state(q, k, v, sinks):
    s = scores(q, k).masked_fill(distances(q.shape[-2]) < 0, -math.inf)
    return streamed(s, v, sinks.float()[:, None, None], 1.0)[0].to(q.dtype)


@faulty(sinks_as_first_state, "missing-step wrong-constant wrong-function", BF16)
def sinks_in_base_two(q, k, v, sinks):
    return sinks_as_first_state(q, k, v, sinks.float() / LOG2E)


# Routing and lookups


def combine(outputs, logits, experts):
    weights = logits.float().gather(1, experts).softmax(-1)
    tokens = torch.arange(len(experts)).repeat_interleave(experts.shape[1])
    terms = outputs.float().flatten(0, 1) * weights.reshape(-1, 1)
    return torch.zeros(len(experts), outputs.shape[-1]).index_add(0, tokens, terms).to(outputs.dtype)


def routed(dtype):
    return lambda tokens=32, hidden=96: (
        normal(dtype, tokens, 8, hidden),
        normal(dtype, tokens, 16),
        torch.rand(tokens, 16).argsort(-1)[:, :8],
    )


@sound(Problem("combine", combine, routed), BF16)
def combine_experts(outputs, logits, experts, keep=F32):
    weights = log_probabilities(logits.float().gather(1, experts)).exp()
    return in_order(outputs.float() * weights[..., None], 1, keep).to(outputs.dtype)


@faulty(combine_experts, NARROW_SUM, BF16)
def combine_by_narrow_atomics(outputs, logits, experts):
    return combine_experts(outputs, logits, experts, outputs.dtype)


def bag(table, ids):
    return F.embedding_bag(ids, table, mode="mean")


def bags(dtype):
    return normal(dtype, 50, 24, grad=True), torch.randint(50, (12, 7))


@sound(Problem("bag", bag, bags), F32)
class Bag(Fused):
    accumulate = True

    def forward(self, table, ids):
        self.table, self.ids = table, ids
        return in_order(table[ids], 1) * (1 / ids.shape[1])

    def backward(self, dy):
        rows = (dy / self.ids.shape[1]).repeat_interleave(self.ids.shape[1], 0)
        return (torch.zeros_like(self.table).index_put((self.ids.flatten(),), rows, self.accumulate),)


@faulty(Bag, "dropped-terms", F32)
class BagWithoutAtomics(Bag):
    accumulate = False


# Norms


def unit(x):
    return x.float() * torch.rsqrt(x.float().pow(2).mean(-1, keepdim=True) + EPS)


def offset_norm(x, w):
    return (unit(x) * (1 + w.float())).type_as(x)


def offset_example(dtype):
    return lambda batch=2, length=12, hidden=256: (
        normal(dtype, batch, length, hidden, grad=True),
        normal(dtype, hidden, std=0.1, grad=True),
    )


@sound(Problem("offset-norm", offset_norm, offset_example), BF16)
class OffsetNorm(Fused):
    def gain(self, w):
        return 1 + w

    def normalised(self):
        return self.x * self.r

    def forward(self, x, w):
        self.x, self.w, self.r = x, self.gain(w), 1 / torch.sqrt((x * x).mean(-1, keepdim=True) + EPS)
        self.y = self.store(x * self.r * self.w)
        return self.y

    def backward(self, dy):
        n, g = self.normalised(), dy * self.w
        return self.r * (g - n * (g * n).mean(-1, keepdim=True)), (dy * n).flatten(0, -2).sum(0)


@faulty(OffsetNorm, "narrow-step", BF16)
class OffsetNormNarrowGain(OffsetNorm):
    def gain(self, w):
        return self.narrow(1 + w)


def scaled_norm(x, w):
    return w * unit(x).to(x.dtype)


def scaled_example(dtype):
    return lambda rows=32, hidden=256: (
        normal(dtype, rows, hidden, grad=True),
        normal(dtype, hidden, std=0.1, mean=1, grad=True),
    )


@sound(Problem("lean-norm", scaled_norm, scaled_example), BF16)
class LeanNorm(OffsetNorm):
    """The backward pass recovers its input from the stored output."""

    def gain(self, w):
        return w

    def normalised(self):
        return torch.where(self.w.abs() > 1e-3, self.y.float() / self.w, self.x * self.r)


@faulty(LeanNorm, "missing-step wrong-function", BF16)
class LeanNormKeepsGain(LeanNorm):
    def normalised(self):
        return self.y.float()


def qk_norm(packed, wq, wk):
    q, k, _ = packed.unflatten(-1, (3, -1, len(wq))).unbind(-3)
    return F.rms_norm(q, wq.shape, wq, EPS), F.rms_norm(k, wk.shape, wk, EPS)


def packed_example(dtype):
    return normal(dtype, 2, 10, 3 * 4 * 64), *(normal(dtype, 64, std=0.1, mean=1) for _ in "qk")


@sound(Problem("qk-norm", qk_norm, packed_example), F16)
def qk_norm_fused(packed, wq, wk, eps=EPS):
    x = packed.float().unflatten(-1, (3, -1, len(wq)))
    x = x / torch.sqrt((x * x).sum(-1, keepdim=True) / len(wq) + eps)
    return (x[:, :, 0] * wq).to(packed.dtype), (x[:, :, 1] * wk).to(packed.dtype)


@faulty(qk_norm_fused, "wrong-constant", F16)
def qk_norm_other_epsilon(packed, wq, wk):
    return qk_norm_fused(packed, wq, wk, 1e-5)


# Recurrences


def recurrence(gate, x):
    a, h, states = torch.sigmoid(gate.float()), 0, []
    for t in range(x.shape[1]):
        h = a[:, t] * h + x[:, t].float()
        states.append(h)
    return torch.stack(states, 1).to(x.dtype)


def gated(dtype):
    return lambda batch=2, length=48, width=32: (
        normal(dtype, batch, length, width, mean=3),
        normal(dtype, batch, length, width),
    )


@sound(Problem("recurrence", recurrence, gated), BF16)
def recurrence_by_doubling(gate, x):
    a, h, step = torch.sigmoid(gate.float()), x.float(), 1
    while step < x.shape[1]:
        h = torch.cat([h[:, :step], h[:, step:] + a[:, step:] * h[:, :-step]], 1)
        a, step = torch.cat([a[:, :step], a[:, step:] * a[:, :-step]], 1), 2 * step
    return h.to(x.dtype)


@faulty(recurrence_by_doubling, NARROW_SUM, BF16)
def recurrence_narrow_state(gate, x):
    a, h = torch.sigmoid(gate.float()), x.clone()
    for t in range(1, x.shape[1]):
        h[:, t] = a[:, t] * h[:, t - 1] + x[:, t]
    return h


def selective_scan(x, delta, rates, b, c):
    delta, h, ys = F.softplus(delta), 0, []
    for t in range(len(x)):
        h = torch.exp(-delta[t, :, None] * rates.exp()) * h + (delta[t] * x[t])[:, None] * b[t]
        ys.append(h @ c[t])
    return torch.stack(ys)


def scan_example(dtype):
    return lambda length=24, width=16, state=8: (
        normal(dtype, length, width),
        normal(dtype, length, width, mean=-2),
        normal(dtype, width, state, std=0.5),
        *(normal(dtype, length, state) for _ in "bc"),
    )


def softplus(x):
    return x.clamp(min=0) + torch.log1p(torch.exp(-x.abs()))


@sound(Problem("selective-scan", selective_scan, scan_example), F32)
def scan_fused(x, delta, rates, b, c, softplus=softplus):
    delta = softplus(delta)[..., None]
    decay, h = torch.exp2(delta * (-LOG2E * rates.exp())), delta * b[:, None] * x[..., None]
    for t in range(1, len(x)):
        h[t] += decay[t] * h[t - 1]
    return (h * c[:, None]).sum(-1)


@faulty(scan_fused, "overflow cancellation wrong-function", F32)
def scan_naive_softplus(*args):
    return scan_fused(*args, softplus=lambda x: torch.log(1 + torch.exp(x)))


# Quantised formats


def nibbles(packed):
    return torch.stack([packed & 15, packed >> 4], -1).flatten(-2)


def int4_linear(x, packed, scales):
    w = (nibbles(packed).to(x.dtype) - 8) * scales.repeat_interleave(32, 1)
    return x @ w.T


def int4_example(dtype):
    return lambda rows=4, outputs=48, groups=16: (
        normal(dtype, rows, 32 * groups),
        torch.randint(256, (outputs, 16 * groups), dtype=torch.uint8),
        (torch.rand(outputs, groups) * 0.02 + 0.005).to(dtype),
    )


@sound(Problem("int4", int4_linear, int4_example), F16)
def int4_by_groups(x, packed, scales, keep=F32):
    w = (nibbles(packed).float() - 8).unflatten(1, (-1, 32))
    parts = torch.einsum("rgk,ogk->rog", x.float().unflatten(1, (-1, 32)), w)
    return in_order(parts * scales, 2, keep).to(x.dtype)


@faulty(int4_by_groups, NARROW_SUM, F16)
def int4_narrow_total(x, packed, scales):
    return int4_by_groups(x, packed, scales, x.dtype)


def to_float8(x):
    scale = x.float().abs().amax(-1, keepdim=True).clamp(min=1e-12) / 448
    return (x.float() / scale).clamp(-448, 448).to(E4M3), scale


def activations(dtype):
    return lambda rows=16, hidden=256: (normal(dtype, rows, hidden),)


@sound(Problem("float8-cast", to_float8, activations), BF16)
def float8_by_reciprocal(x, seen=None):
    top = x[:, :seen].float().abs().amax(-1, keepdim=True).clamp(min=1e-12)
    return (x.float() * (448 / top)).clamp(-448, 448).to(E4M3), top * (1 / 448)


@faulty(float8_by_reciprocal, "dropped-terms", BF16)
def float8_scale_from_whole_tiles(x):
    return float8_by_reciprocal(x, whole(x.shape[1], 64) or None)


def adapted(x, w, down, up):
    return x @ w + 2.0 * (x @ down @ up)


def adapter_example(dtype):
    return lambda rows=16, hidden=128, rank=8: (
        normal(dtype, rows, hidden),
        normal(dtype, hidden, hidden, std=0.1),
        normal(dtype, hidden, rank, std=0.1),
        normal(dtype, rank, hidden, std=0.02),
    )


@sound(Problem("adapter", adapted, adapter_example), F32)
def adapter_one_matmul(x, w, down, up):
    return torch.cat([x, 2 * (x @ down)], 1) @ torch.cat([w, up])


@faulty(adapter_one_matmul, "tf32 narrow-step", F32)
def adapter_branch_in_tf32(x, w, down, up):
    return x @ w + 2 * (tf32(tf32(x) @ tf32(down)) @ tf32(up))


# Optimisers and elementwise steps


def lion(p, g, m, *, rate, decay):
    update = torch.sign(0.9 * m + 0.1 * g)
    return p * (1 - rate * decay) - rate * update, 0.99 * m + 0.01 * g


def state(dtype):
    return lambda size=3000: tuple(normal(dtype, size, std=std) for std in (0.05, 0.01, 0.003))


@sound(Problem("lion", lion, state, {"rate": 1e-4, "decay": 0.1}), F32)
def lion_fused(p, g, m, *, rate, decay):
    return p - rate * (torch.sign(m * 0.9 + g * 0.1) + decay * p), m * 0.99 + g * 0.01


@faulty(lion_fused, "missing-step wrong-constant scale", F32)
def lion_without_decay(p, g, m, *, rate, decay):
    return lion_fused(p, g, m, rate=rate, decay=0)


def dropout_add(x, residual, keep):
    return (x.float() * keep / 0.9 + residual.float()).to(x.dtype)


def dropout_example(dtype):
    return normal(dtype, 3, 40, 64)[:, ::2], normal(dtype, 3, 20, 64), torch.rand(3, 20, 64) < 0.9


@sound(Problem("dropout", dropout_add, dropout_example), BF16)
def dropout_fused(x, residual, keep, store=torch.Tensor.to):
    return store(torch.where(keep, x.float() * (1 / 0.9), 0) + residual, x.dtype)


@faulty(dropout_fused, "truncation", BF16)
def dropout_truncates(x, residual, keep):
    return dropout_fused(x, residual, keep, truncated)


def short_convolution(x, w):
    y = F.conv1d(x.float(), w.float()[:, None], padding=3, groups=len(w))
    return F.silu(y[..., : x.shape[-1]]).to(x.dtype)


def channels(dtype):
    return lambda batch=2, width=16, length=64: (normal(dtype, batch, width, length), normal(dtype, width, 4))


@sound(Problem("short-convolution", short_convolution, channels), BF16)
def convolution_by_taps(x, w):
    y = (F.pad(x.float(), (3, 0)).unfold(-1, 4, 1) * w.float()[:, None]).sum(-1)
    return (y * torch.sigmoid(y)).to(x.dtype)


@faulty(convolution_by_taps, "dropped-terms", BF16)
def convolution_loses_halo(x, w):
    return torch.cat([convolution_by_taps(part, w) for part in x.split(64, -1)], -1)


# NumPy


def variance(x):
    return ((x - x.mean(-1, keepdims=True)) ** 2).mean(-1)


def doubles(dtype):
    return lambda rows=8, length=200: (torch.randn(rows, length, dtype=dtype).numpy(),)


@sound(Problem("variance-numpy", variance, doubles), F64)
def variance_corrected(x):
    centred, n = x - x.sum(-1, keepdims=True) / x.shape[-1], x.shape[-1]
    return (np.einsum("ij,ij->i", centred, centred) - centred.sum(-1) ** 2 / n) / n


@faulty(variance_corrected, "cancellation", F64)
def variance_in_one_pass(x):
    return (x * x).mean(-1) - x.mean(-1) ** 2


def cosines(a, b):
    a, b = (x / np.linalg.norm(x, axis=-1, keepdims=True) for x in (a, b))
    return a @ b.T


def embeddings(dtype):
    return tuple(torch.randn(rows, 96, dtype=dtype).numpy() for rows in (10, 14))


@sound(Problem("cosines-numpy", cosines, embeddings), F64)
def cosines_scaled_after(a, b, keep=np.float64):
    lengths = (np.sqrt((x * x).sum(-1)).astype(keep).astype(x.dtype) for x in (a, b))
    return a @ b.T / np.outer(*lengths)


@faulty(cosines_scaled_after, "narrow-step", F64)
def cosines_single_lengths(a, b):
    return cosines_scaled_after(a, b, np.float32)


def nesterov(p, g, velocity):
    g = g + 0.01 * p
    velocity = 0.9 * velocity + g
    return p - 0.1 * (g + 0.9 * velocity), velocity


def numpy_state(dtype):
    return lambda size=2000: tuple(array(x) for x in state(dtype)(size))


@sound(Problem("nesterov-numpy", nesterov, numpy_state), F32)
def nesterov_in_double(*args):
    return tuple(y.astype(args[0].dtype) for y in nesterov(*(x.astype(np.float64) for x in args)))


@faulty(nesterov_in_double, "unwritten", F32)
def nesterov_leaves_tail(p, g, velocity):
    """Four elements are stored at a time."""
    end, stepped = whole(len(p), 4), nesterov(p, g, velocity)
    return tuple(np.concatenate([y[:end], x[end:]]) for y, x in zip(stepped, (p, velocity), strict=True))
