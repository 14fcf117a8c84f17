"""Scans, and sums of constants, whose roundings all pull one way."""

import numpy as np
import torch

from .kernel import BF16, F16, F32, NARROW_SUM, Problem, array, declare, in_order, lanes, normal, running

KERNELS = []
sound, faulty, itself = declare(KERNELS, "sums")


def cumsum(x):
    return torch.cumsum(x, dim=-1)


def masked_cumsum(x, keep):
    return torch.cumsum(x * keep, dim=-1)


def numpy_mean(x):
    return x.astype(np.float32).mean(axis=-1).astype(x.dtype)


def total(x):
    return x.sum(dim=-1)


def series(dtype):
    return lambda rows=8, length=1024: (normal(dtype, rows, length, grad=True),)


def masked(dtype):
    return lambda rows=8, length=1024: (normal(dtype, rows, length), torch.rand(rows, length) < 0.5)


def constants(dtype):
    return lambda rows=4, length=8192: (torch.full((rows, length), 0.1, dtype=dtype),)


def numpy_constants(dtype):
    return lambda rows=4, length=4096: (array(torch.full((rows, length), 1 / 3, dtype=dtype)),)


CUMSUM = Problem("cumsum", cumsum, series)
MASKED = Problem("masked-cumsum", masked_cumsum, masked)
CONSTANTS = Problem("constants", total, constants)
NUMPY = Problem("constants-numpy", numpy_mean, numpy_constants)

itself(CUMSUM, BF16)
itself(MASKED, F32)
itself(CONSTANTS, F32)
itself(NUMPY, F16)


@sound(CUMSUM, BF16, F16, F32)
def cumsum_by_tiles(x, carry=lambda sums: sums.cumsum(-1)):
    within = lanes(x.float(), 128).cumsum(-1)
    before = torch.nn.functional.pad(carry(within[..., -1]), (1, 0))[:, :-1]
    return (within + before[..., None]).flatten(1)[:, : x.shape[-1]].to(x.dtype)


@faulty(cumsum_by_tiles, "dropped-terms missing-gradient", F16)
def cumsum_carries_one_tile(x):
    return cumsum_by_tiles(x, carry=lambda sums: sums)


@faulty(cumsum_by_tiles, NARROW_SUM, F32)
def cumsum_narrow_carry(x):
    return cumsum_by_tiles(x, carry=lambda sums: sums.cumsum(-1).bfloat16().float())


@faulty(cumsum_by_tiles, "shifted dropped-terms missing-gradient", BF16)
def cumsum_exclusive(x):
    return torch.nn.functional.pad(cumsum_by_tiles(x), (1, 0))[:, :-1]


@sound(MASKED, BF16, F32)
def masked_cumsum_in_order(x, keep):
    return running(torch.where(keep, x, 0), -1).to(x.dtype)


@sound(MASKED, F32)
def masked_cumsum_by_doubling(x, keep):
    sums, reach = torch.where(keep, x, 0), 1
    while reach < x.shape[-1]:
        sums, reach = sums + torch.nn.functional.pad(sums[:, :-reach], (reach, 0)), 2 * reach
    return sums


@faulty(masked_cumsum_in_order, NARROW_SUM, BF16)
def masked_cumsum_narrow(x, keep):
    return running(torch.where(keep, x, 0), -1, x.dtype).to(x.dtype)


@faulty(masked_cumsum_in_order, "unwritten", F32)
def masked_cumsum_masks_store(x, keep):
    return torch.where(keep, masked_cumsum_in_order(x, keep), 0)


@sound(CONSTANTS, BF16, F32)
def constants_in_order(x):
    return in_order(x, -1).to(x.dtype)


@faulty(constants_in_order, f"{NARROW_SUM} scale", BF16)
def constants_narrow_lanes(x):
    """On constant rows every sum is off by the same factor."""
    return in_order(lanes(x, 32), -2, x.dtype).sum(-1).to(x.dtype)


@faulty(constants_in_order, "dropped-terms scale shifted", F32)
def constants_skips_last(x):
    return x[:, :-1].sum(-1)


@sound(NUMPY, F16, F32)
def mean_numpy_in_order(x):
    return (np.add.accumulate(x.astype(np.float32), axis=-1)[:, -1] * (1 / x.shape[-1])).astype(x.dtype)


@faulty(mean_numpy_in_order, f"{NARROW_SUM} scale overflow", F16)
def mean_numpy_narrow(x):
    return np.add.accumulate(x, axis=-1)[:, -1] / x.dtype.type(x.shape[-1])


@faulty(mean_numpy_in_order, "wrong-constant scale", F32)
def mean_numpy_divides_by_one_less(x):
    return x.sum(-1) / max(x.shape[-1] - 1, 1)
