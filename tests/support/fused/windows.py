"""Convolutions, pools, batch norm and top-k, written as loops over taps or over tiles."""

import itertools
import math

import torch
import torch.nn.functional as F

from .kernel import BF16, F32, NARROW_SUM, Problem, declare, normal, whole

KERNELS = []
sound, faulty, itself = declare(KERNELS, "windows")
TAPS = list(itertools.product(range(3), repeat=2))


def tap(x, i, j):
    """What one tap of a 3 x 3 window of stride 2 reads of a padded image."""
    return x[..., i : x.shape[-2] - 2 + i : 2, j : x.shape[-1] - 2 + j : 2]


def image(dtype, grad=False):
    return normal(dtype, 2, 4, 8, 10, grad=grad)


def with_filters(dtype):
    return image(dtype), normal(dtype, 4, 4, 3, 3)


CONV = Problem("conv", lambda x, w: F.conv2d(x, w, stride=2, padding=1), with_filters)
TRANSPOSED = Problem("transposed", lambda x, w: F.conv_transpose2d(x, w, None, 2, 1, 1), with_filters)
MAX_POOL = Problem("max-pool", lambda x: F.max_pool2d(x, 3, 2, 1), lambda dtype: (image(dtype),))
AVG_POOL = Problem(
    "avg-pool", lambda x: F.avg_pool2d(x, 3, 2, 1, count_include_pad=False), lambda dtype: (image(dtype),)
)


@sound(CONV, BF16)
def conv_by_taps(x, w, margins=(1, 1, 1, 1), held=F32):
    padded, total = F.pad(x.float(), margins), 0
    for i, j in TAPS:
        total = (total + torch.einsum("nchw,oc->nohw", tap(padded, i, j), w[..., i, j].float())).to(held)
    return total.to(x.dtype)


@faulty(conv_by_taps, "shifted", BF16)
def conv_flipped(x, w):
    return conv_by_taps(x, w.flip(2, 3))


@faulty(conv_by_taps, "shifted", BF16)
def conv_padded_as_tensorflow(x, w):
    return conv_by_taps(x, w, (0, 1, 0, 1))


@faulty(conv_by_taps, NARROW_SUM, BF16)
def conv_narrow_total(x, w):
    return conv_by_taps(x, w, held=x.dtype)


@sound(TRANSPOSED, BF16)
def transposed_by_taps(x, w, held=F32):
    total = torch.zeros(len(x), w.shape[1], 2 * x.shape[2] + 1, 2 * x.shape[3] + 1, dtype=held)
    for i, j in TAPS:
        tap(total, i, j).add_(torch.einsum("nchw,co->nohw", x.float(), w[..., i, j].float()).to(held))
    return total[..., 1:, 1:].to(x.dtype)


@faulty(transposed_by_taps, "unwritten dropped-terms", BF16)
def transposed_blank_output_padding(x, w):
    """It takes `output_padding` for a border of zeros."""
    return F.pad(transposed_by_taps(x, w)[..., :-1, :-1], (0, 1, 0, 1))


@faulty(transposed_by_taps, NARROW_SUM, BF16)
def transposed_narrow_atomics(x, w):
    return transposed_by_taps(x, w, x.dtype)


@sound(MAX_POOL, BF16)
def max_pool_by_taps(x, fill=-math.inf):
    return torch.stack([tap(F.pad(x, (1,) * 4, value=fill), i, j) for i, j in TAPS]).amax(0)


@faulty(max_pool_by_taps, "wrong-constant", BF16)
def max_pool_padded_with_zeros(x):
    return max_pool_by_taps(x, 0)


@sound(AVG_POOL, BF16)
def avg_pool_by_taps(x, counts_padding=False):
    total, count = (
        sum(tap(F.pad(y.float(), (1,) * 4), i, j) for i, j in TAPS) for y in (x, torch.ones_like(x))
    )
    return (total / (9 if counts_padding else count)).to(x.dtype)


@faulty(avg_pool_by_taps, "wrong-constant scale", BF16)
def avg_pool_whole_divisor(x):
    return avg_pool_by_taps(x, True)


def batch_norm(x, mean, variance):
    return F.batch_norm(x, mean, variance, training=True)


BATCH_NORM = Problem("batch-norm", batch_norm, lambda dtype: (image(dtype), torch.zeros(4), torch.ones(4)))


@sound(BATCH_NORM, F32)
def batch_norm_fused(x, mean, variance, correction=1):
    mean.lerp_(x.mean((0, 2, 3)), 0.1)
    variance.lerp_(x.var((0, 2, 3), correction=correction), 0.1)
    spread, centre = torch.var_mean(x, (0, 2, 3), correction=0, keepdim=True)
    return (x - centre) * torch.rsqrt(spread + 1e-5)


@faulty(batch_norm_fused, "wrong-constant missing-step scale", F32)
def batch_norm_biased_running_variance(x, mean, variance):
    return batch_norm_fused(x, mean, variance, 0)


TOP_K = Problem("top-k", lambda x: tuple(x.topk(8)), lambda dtype: (normal(dtype, 16, 300, grad=True),))


@sound(TOP_K, BF16)
def top_k_last_of_equals(x):
    places = x.detach().argsort(stable=True)[:, -8:].flip(1)
    return x.gather(1, places), places


@faulty(top_k_last_of_equals, "dropped-terms", BF16)
def top_k_without_tail(x):
    return top_k_last_of_equals(x[:, : whole(x.shape[1], 64)])


@faulty(top_k_last_of_equals, "shifted", BF16)
def top_k_places_by_search(x):
    """It looks each value up again, so equal values get one place."""
    values = top_k_last_of_equals(x)[0]
    return values, (x[:, None] == values[..., None]).int().argmax(-1)


@faulty(top_k_last_of_equals, "missing-step", BF16)
def top_k_gradient_to_all_equals(x):
    values, places = top_k_last_of_equals(x.detach())
    return values + ((x - x.detach())[:, None] * (x[:, None] == values[..., None])).sum(-1), places
