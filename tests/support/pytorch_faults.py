"""Kernels of PyTorch for the CPU that are less exact in 16 bits than float32 work and one rounding.

Each has a small call, and its definition on arrays of mpmath numbers. Nothing here uses lastbit.
"""

from collections.abc import Callable
from typing import NamedTuple

import mpmath
import numpy as np
import torch
import torch.nn.functional as F


class Fault(NamedTuple):
    name: str
    operators: str  # a pattern for those in PyTorch's OpInfo table that show it
    kernel: Callable
    formula: Callable
    shapes: list
    wrt: int | None = None  # the operand whose gradient is wrong, or None for the values


sqrt, exp, log = (np.frompyfunc(f, 1, 1) for f in (mpmath.sqrt, mpmath.exp, mpmath.log))
SAME = [0] * 40  # one place, many times


def standardized(x, axis):
    centred = x - x.mean(axis, keepdims=True)
    return centred / sqrt((centred * centred).mean(axis, keepdims=True) + 1e-5)


def sliding(x, size):
    return np.lib.stride_tricks.sliding_window_view(x, size, -1)


def stretched(x, count):
    """Linear interpolation, with the corners aligned."""
    places = [mpmath.mpf(k * (len(x) - 1)) / (count - 1) for k in range(count)]
    return np.array([sum(y * max(1 - abs(at - k), 0) for k, y in enumerate(x)) for at in places])


def transposed(x, w):
    with torch.backends.mkldnn.flags(enabled=False, allow_tf32=None):
        return F.conv_transpose1d(x[None], w[None, None])[0]


FAULTS = [
    Fault(
        "a product with alpha is rounded",
        "add|sub|rsub|index_add",
        lambda a, b: torch.stack([torch.add(*rows, alpha=3) for rows in zip(a, b, strict=True)]),
        lambda a, b: a + 3 * b,
        [(16, 7)] * 2,
    ),
    Fault(
        "rsqrt rounds the root",
        "rsqrt",
        lambda x: torch.cat([y.rsqrt() for y in x.abs().split(7)]),
        lambda x: 1 / sqrt(abs(x)),
        [(700,)],
    ),
    Fault("a power of -2 rounds the square", "pow", lambda x: x**-2, lambda x: x**-2, [(2000,)]),
    Fault(
        "logit rounds the odds",
        "logit",
        lambda x: x.abs().clamp(max=0.875).logit(),
        lambda x: -log(1 / np.minimum(abs(x), 0.875) - 1),
        [(700,)],
    ),
    Fault(
        "xlogy rounds the logarithm",
        "xlogy|special.xlog1py|special.entr",
        lambda x, y: torch.xlogy(x, y.abs()),
        lambda x, y: x * log(abs(y)),
        [(2000,)] * 2,
    ),
    Fault(
        "softmax off the last axis rounds each exponential",
        "softmax|masked.softmax|masked.softmin|nn.functional.softmin",
        lambda x: x.softmax(0),
        lambda x: exp(x) / exp(x).sum(0),
        [(64, 7)],
    ),
    Fault(
        "batch norm rounds its statistics",
        ".*batch_norm.*|nn.functional.instance_norm",
        lambda x: F.batch_norm(x, None, None, training=True),
        lambda x: standardized(x, 0),
        [(16, 8)],
    ),
    Fault(
        "a norm's backward pass starts from rounded statistics",
        ".*(layer|group)_norm",
        lambda x: F.layer_norm(x, (4,)),
        lambda x: standardized(x, 1),
        [(16, 4)],
        0,
    ),
    Fault(
        "layer norm adds up its bias's gradient in 16 bits",
        ".*(layer|group)_norm",
        lambda x, b: F.layer_norm(x, (4,), torch.ones_like(b), b),
        lambda x, b: standardized(x, 1) + b,
        [(200, 4), (4,)],
        1,
    ),
    Fault(
        "an embedding's gradient is added up in 16 bits",
        "nn.functional.embedding.*",
        lambda x: F.embedding(torch.tensor(SAME), x),
        lambda x: x[SAME],
        [(1, 8)],
        0,
    ),
    Fault(
        "what goes to one index is added up in 16 bits",
        "_unsafe_masked_index.*|__getitem__|index_put|index_select|take",
        lambda x: x[torch.tensor(SAME)],
        lambda x: x[SAME],
        [(1, 8)],
        0,
    ),
    Fault(
        "the gradient of padding is added up in 16 bits",
        "nn.functional.pad.(reflect|replicate).*",
        lambda x: F.pad(x, (0, 39), "replicate"),
        lambda x: x[:, SAME],
        [(8, 1)],
        0,
    ),
    Fault(
        "the gradient of overlapping windows is added up in 16 bits",
        "(nn.functional.)?unfold.*",
        lambda x: x.unfold(0, 16, 1),
        lambda x: sliding(x, 16),
        [(32,)],
        0,
    ),
    Fault(
        "an average pool's gradient is added up in 16 bits",
        ".*avg_pool.*|nn.functional.(interpolate.area|local_response_norm)",
        lambda x: F.avg_pool2d(x, (1, 7), 1),
        lambda x: sliding(x, 7).mean(-1),
        [(4, 2, 32)],
        0,
    ),
    Fault(
        "a max pool's gradient is added up in 16 bits",
        ".*max_pool.*",
        lambda x: F.max_pool2d(x, (1, 16), 1),
        lambda x: sliding(x, 16).max(-1),
        [(4, 1, 32)],
        0,
    ),
    Fault(
        "an adaptive pool of three axes adds up in 16 bits",
        "nn.functional.(adaptive_avg_pool3d|interpolate.area)",
        lambda x: F.adaptive_avg_pool3d(x, (2, 1, 1)),
        lambda x: x.mean((2, 3), keepdims=True),
        [(8, 2, 6, 6)],
    ),
    Fault(
        "nll_loss adds up its terms in 16 bits",
        "nn.functional.nll_loss",
        lambda x: torch.stack([F.nll_loss(y[:, None], torch.tensor(SAME), reduction="sum") for y in x]),
        lambda x: -x.sum(1),
        [(8, len(SAME))],
    ),
    Fault(
        "a product's gradient divides the stored product, which may have left the range",
        "(masked.)?(cum)?prod",
        lambda x: (x * 2.0**-22).prod(1) * 2.0**120,
        lambda x: x.prod(1) * 2.0**-12,
        [(4, 6)],
        0,
    ),
    Fault(
        "interpolation rounds its weights",
        "nn.functional.(interpolate|upsample_).*",
        lambda x: F.interpolate(x[None, None], 30, mode="linear", align_corners=True)[0, 0],
        lambda x: stretched(x, 30),
        [(12,)],
    ),
    Fault(
        "a transposed convolution without oneDNN adds up its taps in 16 bits",
        "nn.functional.conv.*",  # the gradient of a convolution's input is one too
        transposed,
        np.convolve,
        [(32,), (16,)],
    ),
]
