"""A kernel in NumPy for each bundled reference. With `fault`, it breaks as real ones do."""

import math

import ml_dtypes
import numpy as np

E4M3, E2M1 = ml_dtypes.float8_e4m3fn, ml_dtypes.float4_e2m1fn


def f32(*arrays):
    return [x.astype(np.float32) for x in arrays]


def rms_norm(x, weight, eps, fault=False):
    """Llama's. The fault keeps the sum in the dtype."""
    (h,) = f32(x)
    total = np.cumsum(x * x if fault else h * h, -1)[..., -1:].astype(np.float32)
    return (h * (total / x.shape[-1] + eps) ** -0.5).astype(x.dtype) * weight


def rms_norm_vjp(primals, grad, out, eps, fault=False):
    """The fault leaves out the path through the mean square."""
    x, weight, g = f32(*primals, grad)
    inverse = ((x * x).mean(-1, keepdims=True) + eps) ** -0.5
    pull = 0 if fault else (g * weight * x).mean(-1, keepdims=True) * inverse**2
    return ((g * weight - x * pull) * inverse).astype(grad.dtype), (g * x * inverse).sum(0).astype(grad.dtype)


def layer_norm(x, weight, bias, eps, fault=False):
    """The fault divides by n - 1."""
    h, weight, bias = f32(x, weight, bias)
    inverse = (h.var(-1, ddof=int(fault), keepdims=True) + eps) ** -0.5
    return ((h - h.mean(-1, keepdims=True)) * inverse * weight + bias).astype(x.dtype)


def swiglu(gate, up, fault=False):
    """The fault truncates as it stores."""
    g, u = f32(gate, up)
    y = g / (1 + np.exp(-g)) * u
    return ((y.view(np.uint32) & 0xFFFF0000).view(np.float32) if fault else y).astype(gate.dtype)


def geglu(gate, up, fault=False):
    """By the sigmoid of twice the argument. The fault is the quick approximation."""
    g, u = f32(gate, up)
    z = 1.702 * g if fault else math.sqrt(8 / math.pi) * g * (1 + 0.044715 * g * g)
    return (g / (1 + np.exp(-z)) * u).astype(gate.dtype)


def _online(x, rescales=True):
    """Each row's maximum and the logarithm of its sum, from blocks of 16."""
    top, total = np.full((len(x), 1), -1e30, np.float32), 0
    for start in range(0, x.shape[1], 16):
        (block,) = f32(x[:, start : start + 16])
        old, top = top, np.maximum(top, block.max(-1, keepdims=True))
        total = total * (np.exp(old - top) if rescales else 1) + np.exp(block - top).sum(-1, keepdims=True)
    return top, np.log(total)


def log_softmax(x, fault=False):
    """The fault drops the tail from the sum."""
    top, log = _online(x[:, : x.shape[1] // 16 * 16] if fault else x)
    return (x.astype(np.float32) - top - log).astype(x.dtype)


def logsumexp(x, fault=False):
    """The fault forgets to rescale the sum when the maximum rises."""
    return np.add(*_online(x, not fault))[:, 0].astype(x.dtype)


def cross_entropy(logits, labels, ignore_index, fault=False):
    """The fault counts the ignored rows in the mean."""
    kept = labels != ignore_index
    top, log = _online(logits[kept])
    losses = top[:, 0] - logits[kept, labels[kept]].astype(np.float32) + log[:, 0]
    return np.asarray(losses.sum() / (len(labels) if fault else len(losses)), logits.dtype)


def attention(q, k, v, fault=False):
    """Flash attention, causal. The fault deals the heads out by turns."""
    heads, length, (wide,) = np.arange(q.shape[1]), q.shape[2], f32(q)
    shared = heads % k.shape[1] if fault else heads // (q.shape[1] // k.shape[1])
    top, total, out = np.float32(-np.inf), 0, 0
    for start in range(0, length, 8):
        keys, values = f32(*(x[:, shared, start : start + 8] for x in (k, v)))
        seen = np.arange(length)[:, None] >= start + np.arange(keys.shape[2])
        scores = np.where(seen, wide @ keys.mT * (math.log2(math.e) / math.sqrt(q.shape[3])), -np.inf)
        old, top = top, np.maximum(top, scores.max(-1, keepdims=True))
        weights, decay = np.exp2(scores - top), np.exp2(old - top)
        total = total * decay + weights.sum(-1, keepdims=True)
        out = out * decay + weights.astype(q.dtype).astype(np.float32) @ values
    return (out / total).astype(q.dtype)


def rope(x, cos, sin, fault=False):
    """Eager, with every step in the dtype. The fault turns the other way."""
    first, second = np.split(x, 2, -1)
    turned = np.concatenate([second, -first] if fault else [-second, first], -1)
    return x * np.tile(cos, 2) + turned * np.tile(sin, 2)


def cumsum(x, fault=False):
    """In blocks of 8. The fault carries the total in the dtype."""
    out, carry = np.empty_like(x), 0
    for start in range(0, x.shape[1], 8):
        out[:, start : start + 8] = sums = x[:, start : start + 8].astype(np.float32).cumsum(-1) + carry
        carry = sums[:, -1:].astype(x.dtype if fault else np.float32).astype(np.float32)
    return out


def adamw(param, grad, exp_avg, exp_avg_sq, step, lr, beta1, beta2, eps, weight_decay, fault=False):
    """Fused, and not in place. The fault has eps under the root."""
    p, g, m, v = f32(param, grad, exp_avg, exp_avg_sq)
    m, v = m + (1 - beta1) * (g - m), beta2 * v + (1 - beta2) * g * g
    square = v / (1 - beta2**step)
    update = m / (1 - beta1**step) / (np.sqrt(square + eps) if fault else np.sqrt(square) + eps)
    return (p - lr * (update + weight_decay * p)).astype(param.dtype), *(
        x.astype(exp_avg.dtype) for x in (m, v)
    )


def scaled_matmul(a, b, scale_a, scale_b, to, fault=False):
    """The fault scales the rows by the scales of the columns."""
    scales = scale_b * scale_a.T if fault else scale_a * scale_b.T
    return (np.einsum("mk,nk->mn", *f32(a, b)) * scales).astype(to)


def quantize_int8(x, fault=False):
    """By the reciprocal. The fault casts without rounding."""
    (h,) = f32(x)
    amax = abs(h).max(-1, keepdims=True)
    scaled = h * np.where(amax > 0, 127 / amax, 0)
    return (scaled if fault else np.rint(scaled)).astype(np.int8), amax * (1 / 127)


def _codes(x, emax, by_logarithm=False):
    """The blocks over their scales, and the scales' bits."""
    rows = x.astype(np.float32).reshape(len(x), -1, 32)
    amax = abs(rows).max(-1)
    field = np.floor(np.log2(amax)) + 127 if by_logarithm else amax.view(np.int32) >> 23
    codes = np.maximum(field - emax, 0).astype(np.int32)
    return np.ldexp(rows, 127 - codes[..., None]).reshape(x.shape), codes.astype(np.uint8)


def quantize_mxfp8(x, fault=False):
    """The fault takes a float32 logarithm, which rounds up just under a power of two."""
    scaled, codes = _codes(x, 8, fault)
    return scaled.clip(-448, 448).astype(E4M3), codes


def quantize_mxfp4(x, fault=False):
    """It packs two values in a byte. The fault rounds ties away from zero."""
    scaled, codes = _codes(x, 2)
    ties = [0.25, 0.75, 1.25, 1.75, 2.5, 3.5, 5]
    down, up = (np.searchsorted(ties, abs(scaled), side) for side in ("left", "right"))
    bits = (up if fault else np.where(up % 2, down, up)) + 8 * (scaled < 0)
    return (bits[:, ::2] + 16 * bits[:, 1::2]).astype(np.uint8), codes


def quantize_nvfp4(x, fault=False):
    """The fault divides by the scale before it is rounded."""
    rows = x.astype(np.float32).reshape(len(x), -1, 16)
    exact = (abs(rows).max(-1) * (1 / 6)).clip(2**-6, 448)
    scales = exact.astype(E4M3)
    inverse = 1 / (exact if fault else scales.astype(np.float32))
    return (rows * inverse[..., None]).astype(E2M1).reshape(x.shape), scales
