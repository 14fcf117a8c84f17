"""Attention, rotary embeddings and running sums."""

import math

import numpy as np

from ....core.call import Array
from ....core.errors import InputError
from ..definition import bundled, limited, normal
from ..steps import softmax, wide


def _heads(
    batch: int = 1, kv_heads: int = 2, group: int = 2, length: int = 128, dim: int = 32
) -> tuple[Array, ...]:
    return tuple(normal(batch, kv_heads * n, length, dim) for n in (group, 1, 1))


def _with_tables(batch: int = 2, heads: int = 2, length: int = 64, dim: int = 64) -> tuple[Array, ...]:
    limited(batch, heads, length, dim)
    angles = np.outer(np.arange(length), 10000 ** (-np.arange(dim // 2) * 2 / dim))
    return normal(batch, heads, length, dim), *(f(angles).astype(np.float32) for f in (np.cos, np.sin))


def _rows(rows: int = 16, cols: int = 1024) -> tuple[Array, ...]:
    return (normal(rows, cols),)


@bundled(_heads, "q k v", causal="whether query i sees only the keys up to i")
def attention(q: Array, k: Array, v: Array, *, causal: bool = True) -> Array:
    """softmax(q k^T / sqrt(dim)) v, with grouped heads.

    Each is [batch, heads, length, dim]. Neighbouring heads of q share one of k and v.
    """
    keys, values = (wide(np.repeat(x, q.shape[-3] // x.shape[-3], -3)) for x in (k, v))
    scores = wide(q) @ keys.mT * (1 / math.sqrt(q.shape[-1]))
    if causal:
        scores = np.where(np.tri(q.shape[-2], k.shape[-2], dtype=bool), scores, -np.inf)
    return (softmax(scores) @ values).astype(q.dtype)


@bundled(_with_tables, "x", interleaved="whether a pair is two neighbours, and not one from each half")
def rope(x: Array, cos: Array, sin: Array, *, interleaved: bool = False) -> Array:
    """pairs of x, each turned by its angle.

    x is [batch, heads, length, dim], and the tables are [length, dim / 2].
    """
    if x.shape[-1] % 2:
        raise InputError(f"dim must be even, and is {x.shape[-1]}")
    a, b = (x[..., 0::2], x[..., 1::2]) if interleaved else np.split(x, 2, -1)
    turned = a * cos - b * sin, b * cos + a * sin  # each product may be rounded
    return np.stack(turned, -1 if interleaved else -2).reshape(x.shape)


@bundled(_rows, "x")
def cumsum(x: Array) -> Array:
    """the running sums of each row."""
    return np.cumsum(wide(x), -1).astype(x.dtype)
