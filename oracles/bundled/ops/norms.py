"""Norms along the last axis."""

import numpy as np

from ....core.call import Array
from ..definition import bundled, normal
from ..steps import rounded, wide


def _weighted(rows: int = 32, cols: int = 512) -> tuple[Array, ...]:
    return normal(rows, cols), normal(cols, spread=0.2, centre=1)


def _biased(rows: int = 32, cols: int = 512) -> tuple[Array, ...]:
    return *_weighted(rows, cols), normal(cols, spread=0.2)


@bundled(_weighted, "x weight", eps="added to the mean square", offset="added to the weight; Gemma's is 1")
def rms_norm(x: Array, weight: Array, *, eps: float = 1e-6, offset: float = 0.0) -> Array:
    """x over its root mean square, times weight."""
    h = wide(x)
    normed = h / np.sqrt(np.mean(h * h, -1, keepdims=True) + eps)
    scale = wide(weight) + offset if offset else wide(weight)
    return (rounded(normed, x) * scale).astype(x.dtype)  # Llama rounds before the weight


@bundled(_biased, "x weight bias", eps="added to the variance")
def layer_norm(x: Array, weight: Array, bias: Array, *, eps: float = 1e-5) -> Array:
    """x standardized, times weight, plus bias."""
    centred = wide(x) - np.mean(wide(x), -1, keepdims=True)
    variance = np.mean(centred * centred, -1, keepdims=True)
    normed = centred / np.sqrt(variance + eps)
    return (normed * wide(weight) + wide(bias)).astype(x.dtype)
