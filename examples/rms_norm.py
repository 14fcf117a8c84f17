"""An RMSNorm that passes `allclose`, beside its reference and its fix.

lastbit check --like examples/rms_norm.py:rms_norm --impl examples/rms_norm.py:fused \
    --args examples/rms_norm.py:example
"""

import numpy as np


def rms_norm(x, weight, eps=1e-6):
    wide = x.astype(np.float32)
    variance = (wide * wide).mean(-1, keepdims=True)
    return (wide / np.sqrt(variance + eps) * weight).astype(x.dtype)


def example(rows=64, cols=1024):
    rng = np.random.default_rng(0)
    return rng.standard_normal((rows, cols)).astype(np.float16), np.ones(cols, np.float16)


def _kernel(x, weight, eps, accumulator):
    wide = x.astype(np.float32)
    total = np.zeros((len(x), 1), accumulator)
    for start in range(0, x.shape[1], 64):
        total += np.square(wide[:, start : start + 64]).sum(-1, keepdims=True)
    return (wide * (total.astype(np.float32) / x.shape[1] + eps) ** -0.5 * weight).astype(x.dtype)


def fused(x, weight, eps=1e-6):
    return _kernel(x, weight, eps, x.dtype)


def fixed(x, weight, eps=1e-6):
    return _kernel(x, weight, eps, np.float32)
