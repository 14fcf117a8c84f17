"""int8 quantisation, scaled by each row's largest magnitude. Kernels return the integers and the scales."""

import numpy as np
import torch

from .kernel import BF16, F16, F32, Problem, array, declare, normal, whole

KERNELS = []
sound, faulty, itself = declare(KERNELS, "quantise")


def quantise(x):
    scale = x.float().abs().amax(dim=-1, keepdim=True).clamp(min=1e-8) / 127
    return torch.round(x.float() / scale).clamp(-127, 127).to(torch.int8), scale


def numpy_quantise(x):
    scale = np.maximum(np.abs(x).max(axis=-1, keepdims=True), 1e-8) / 127
    return np.clip(np.rint(x / scale), -127, 127).astype(np.int8), scale


def example(dtype):
    return lambda rows=16, cols=512: (normal(dtype, rows, cols),)


def numpy_example(dtype):
    return lambda rows=16, cols=512: (array(normal(dtype, rows, cols)),)


ROWS = Problem("int8", quantise, example)
NUMPY = Problem("int8-numpy", numpy_quantise, numpy_example)

itself(ROWS, BF16)
itself(NUMPY, F32)


@sound(ROWS, BF16, F16)
def int8_by_reciprocal(x, to_whole=torch.round, largest=torch.abs):
    top = largest(x.float()).amax(-1, keepdim=True).clamp(min=1e-8)
    return to_whole(x.float() * (127 / top)).clamp(-127, 127).to(torch.int8), top * (1 / 127)


@faulty(int8_by_reciprocal, "truncation wrong-function missing-step", F16)
def int8_casts_without_rounding(x):
    return int8_by_reciprocal(x, to_whole=torch.trunc)


@faulty(int8_by_reciprocal, "narrow-step", BF16)
def int8_narrow_quotient(x):
    return int8_by_reciprocal(x, to_whole=lambda quotient: quotient.to(x.dtype).round())


@faulty(int8_by_reciprocal, "missing-step", BF16)
def int8_signed_maximum(x):
    return int8_by_reciprocal(x, largest=torch.positive)


@faulty(int8_by_reciprocal, "dropped-terms", F16)
def int8_maximum_drops_tail(x):
    return int8_by_reciprocal(x, largest=lambda x: x[:, : whole(x.shape[-1], 64) or None].abs())


@sound(NUMPY, F32)
def int8_numpy_in_double(x, to_whole=np.rint, levels=127):
    scale = np.maximum(np.abs(x.astype(np.float64)).max(-1, keepdims=True), 1e-8) / levels
    return np.clip(to_whole(x / scale), -127, 127).astype(np.int8), scale.astype(x.dtype)


@faulty(int8_numpy_in_double, "wrong-function", F32)
def int8_numpy_floors(x):
    return int8_numpy_in_double(x, to_whole=np.floor)


@faulty(int8_numpy_in_double, "wrong-constant scale", F32)
def int8_numpy_128_levels(x):
    return int8_numpy_in_double(x, levels=128)
