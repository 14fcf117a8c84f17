"""References, examples and twin kernels in NumPy. The tests of --like copy this file, as a user's own."""

import numpy as np


def rms_norm(x, weight, eps=1e-6):
    wide = x.astype(np.float32)
    return (wide / np.sqrt((wide * wide).mean(-1, keepdims=True) + eps) * weight).astype(x.dtype)


def example(rows=6, cols=40):
    rng = np.random.default_rng(0)
    return rng.standard_normal((rows, cols), np.float32), 1 + rng.random(cols, np.float32)


def fixed(a, w, eps=1e-6):
    wide = a.astype(np.float64)
    return (wide / np.sqrt((wide * wide).mean(-1, keepdims=True) + eps) * w).astype(a.dtype)


def rougher(a, w, eps=1e-6):
    """Sound, but less accurate than `fixed`."""
    return a * (1 / np.sqrt((a * a).mean(-1, keepdims=True) + np.float32(eps))) * w


def wrong_eps(a, w, eps=1e-6):
    return fixed(a, w, 10 * eps)


def wrong_tail(a, w, eps=1e-6):
    out = fixed(a, w, eps)
    out[:, a.shape[1] // 8 * 8 :] *= 1.01
    return out


def wrong_when_long(a, w, eps=1e-6):
    return fixed(a, w, eps) * np.float32(1 + 0.01 * (a.shape[1] > 4096))


def even_only(a, w, eps=1e-6):
    assert a.shape[1] % 2 == 0
    return fixed(a, w, eps)


def raises(a, w, eps=1e-6):
    raise ValueError("no kernel yet")


def _vjp(primals, grad, eps, accumulator):
    (x, w), g = (y.astype(np.float64) for y in primals), grad.astype(np.float64)
    scale = 1 / np.sqrt((x * x).mean(-1, keepdims=True) + eps)
    dx = scale * (g * w - x * scale**2 * (g * w * x).mean(-1, keepdims=True))
    dw = np.zeros(w.shape, accumulator)
    for row in g * x * scale:
        dw += row.astype(accumulator)
    return dx.astype(grad.dtype), dw.astype(grad.dtype)


def fixed_vjp(primals, grad, out, eps=1e-6):
    return _vjp(primals, grad, eps, np.float64)


def narrow_vjp(primals, grad, out, eps=1e-6):
    return _vjp(primals, grad, eps, grad.dtype)


def no_dw(primals, grad, out, eps=1e-6):
    return fixed_vjp(primals, grad, out, eps)[0], np.zeros_like(primals[1])


def only_dw(primals, grad, out, eps=1e-6):
    return 1.01 * fixed_vjp(primals, grad, out, eps)[1]


def cross_entropy(logits, labels):
    shifted = logits - logits.max(-1, keepdims=True)
    total = np.log(np.exp(shifted).sum(-1))
    return total - shifted[np.arange(len(labels)), labels], total


def off_by_one(logits, labels):
    return cross_entropy(logits, labels - 1)


def batch(rows=5, classes=7):
    rng = np.random.default_rng(0)
    return rng.standard_normal((rows, classes), np.float32), rng.integers(0, classes, rows)


def mean(x, count):
    return x.sum(-1) / count


def counted(rows=3, cols=20):
    return np.random.default_rng(0).standard_normal((rows, cols), np.float32), cols


def total(x):
    return x.sum(-1)


def shuffled(x):
    """Its bits vary between calls, as with atomics."""
    return np.random.default_rng().permuted(x, axis=-1).cumsum(-1)[:, -1]


def cancelling():
    x = np.random.default_rng(0).standard_normal((300, 64), np.float32)
    x[::40] -= x[::40].mean(-1, keepdims=True)
    return (x,)


def layer_norm(x, eps=1e-5):
    centred = x - x.mean(-1, keepdims=True)
    return centred / np.sqrt((centred * centred).mean(-1, keepdims=True) + eps)


def one_pass(x, eps):
    mean = x.mean(-1, keepdims=True)
    return (x - mean) / np.sqrt(np.maximum((x * x).mean(-1, keepdims=True) - mean * mean, 0) + eps)


def layer_norm_vjp(primals, grad, out, eps):
    projected = grad - grad.mean(-1, keepdims=True) - out * (grad * out).mean(-1, keepdims=True)
    return projected / np.sqrt(primals[0].var(-1, keepdims=True) + eps)
