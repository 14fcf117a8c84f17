"""Logarithms of a softmax along the last axis. As in PyTorch, the sum and its logarithm may be rounded."""

import numpy as np

from ....core.call import Array
from ..definition import bundled, limited, normal
from ..steps import rounded, saved, wide


def _logits(rows: int = 32, cols: int = 512) -> tuple[Array, ...]:
    return (normal(rows, cols, spread=2),)


def _labelled(ignore_index: int, /, rows: int = 32, cols: int = 512) -> tuple[Array, ...]:
    labels = np.random.randint(0, cols, limited(rows, cols)[0], np.int64)
    labels[:2] = (cols - 1, 0)[:rows]
    labels[2::5] = ignore_index
    return *_logits(rows, cols), labels


@bundled(_logits, "x")
def log_softmax(x: Array) -> Array:
    """x - logsumexp(x)."""
    shifted = wide(x) - wide(x).max(-1, keepdims=True)
    total = rounded(np.exp(shifted).sum(-1, keepdims=True), x)
    y = shifted - rounded(np.log(total), x)
    return saved("log_softmax", y.astype(x.dtype), x)


@bundled(_logits, "x")
def logsumexp(x: Array) -> Array:
    """log(sum(exp(x))) of each row."""
    top = wide(x).max(-1, keepdims=True)
    top = np.where(np.isinf(top), 0, top)
    total = rounded(np.exp(wide(x) - top).sum(-1, keepdims=True), x)
    y = top + rounded(np.log(total), x)
    return saved("logsumexp", y.astype(x.dtype), x)[..., 0]


@bundled(
    _labelled,
    "logits",
    ignore_index="the label of rows that do not count",
    reduction=("mean, sum or none", "mean", "sum", "none"),
)
def cross_entropy(
    logits: Array, labels: Array, *, ignore_index: int = -100, reduction: str = "mean"
) -> Array:
    """-log_softmax(logits) at each row's label."""
    counted = labels != ignore_index
    places = np.where(counted, labels, 0)[..., None]
    picked = np.take_along_axis(log_softmax(logits), places, -1)[..., 0]
    losses = np.where(counted, -wide(picked), 0)
    if reduction != "none":
        losses = losses.sum() / (counted.sum().astype(losses.dtype) if reduction == "mean" else 1)
    return losses.astype(logits.dtype)
