"""Matmul with a bias, and a simulated tensor core."""

import numpy as np
import torch
import torch.nn.functional as F

from .kernel import (
    BF16,
    F16,
    F32,
    NARROW_SUM,
    Problem,
    array,
    declare,
    in_order,
    lanes,
    normal,
    tf32,
    truncated,
    whole,
)

KERNELS = []
sound, faulty, itself = declare(KERNELS, "matmul")


def linear(x, weight, bias):
    return F.linear(x, weight, bias)


def product(a, b):
    return a @ b


def wide_product(a, b):
    return a.float() @ b.float()


def numpy_affine(a, b, bias):
    return (a.astype(np.float32) @ b.astype(np.float32) + bias.astype(np.float32)).astype(a.dtype)


def layer(dtype):
    return lambda m=24, n=32, k=1024: (
        normal(dtype, m, k),
        normal(dtype, n, k, std=k**-0.5),
        normal(dtype, n, std=0.1),
    )


def signed(dtype):
    return lambda m=8, n=8, k=4096: (normal(dtype, m, k), normal(dtype, k, n))


def positive(dtype):
    return lambda m=8, n=8, k=4096: (torch.rand(m, k).to(dtype), torch.rand(k, n).to(dtype))


def numpy_example(dtype):
    return lambda m=32, n=32, k=256: tuple(
        map(array, (normal(dtype, m, k), normal(dtype, k, n, std=k**-0.5), normal(dtype, n, std=0.1)))
    )


LINEAR = Problem("linear", linear, layer)
SIGNED = Problem("matmul", product, signed)
POSITIVE = Problem("matmul-positive", product, positive)
WIDE = Problem("matmul-wide", wide_product, signed)
WIDE_POSITIVE = Problem("matmul-wide-positive", wide_product, positive)
NUMPY = Problem("matmul-numpy", numpy_affine, numpy_example)

itself(LINEAR, BF16, F16)
itself(SIGNED, F32)
itself(WIDE_POSITIVE, BF16)
itself(NUMPY, F32)


def partial_products(x, weight, size):
    """One float32 product for each tile of K."""
    return torch.einsum("mtk,ntk->tmn", lanes(x.float(), size), lanes(weight.float(), size))


@sound(LINEAR, BF16, F16, F32)
def linear_split_k(x, weight, bias):
    return (in_order(partial_products(x, weight, 32), 0) + bias.float()).to(x.dtype)


@faulty(linear_split_k, NARROW_SUM, BF16)
@faulty(linear_split_k, f"{NARROW_SUM} overflow", F16)
def linear_narrow_accumulator(x, weight, bias):
    return (in_order(partial_products(x, weight, 16), 0, x.dtype) + bias.float()).to(x.dtype)


@sound(LINEAR, F32, name="linear-tf32-allowed", allow="tf32")
@faulty(linear_split_k, "tf32 narrow-step", F32)
def linear_tf32(x, weight, bias):
    return tf32(x) @ tf32(weight).T + bias


@faulty(linear_split_k, "tf32 narrow-step truncation", F32)
def linear_truncated_tf32(x, weight, bias):
    return tf32(x, nearest=False) @ tf32(weight, nearest=False).T + bias


@faulty(linear_split_k, "narrow-step", F32)
def linear_bfloat16_operands(x, weight, bias):
    return linear_split_k(x.bfloat16().float(), weight.bfloat16().float(), bias)


@faulty(linear_split_k, "wrong-constant", F16)
def linear_bias_in_each_split(x, weight, bias):
    """The bias counts once for each split of K."""
    return (partial_products(x, weight, 512) + bias.float()).sum(0).to(x.dtype)


@faulty(linear_split_k, "truncation", BF16)
def linear_truncating_store(x, weight, bias):
    return truncated(x.float() @ weight.float().T + bias.float(), x.dtype)


def toward_zero(x, exponent):
    """Keeps whole multiples of 2^exponent."""
    return np.ldexp(np.trunc(np.ldexp(x, -exponent)), exponent)


def tensor_core(a, b, block=16, fraction=25):
    """An H100's: exact products and the accumulator are aligned to the largest, truncated, and added."""
    a, b = a.double().numpy(), b.double().numpy()
    total = np.zeros((len(a), b.shape[1]))
    for start in range(0, len(b), block):
        products = a.T[start : start + block, :, None] * b[start : start + block, None, :]
        terms = np.concatenate([total[None], products])
        # frexp's exponent is one above the leading bit's.
        total = toward_zero(terms, np.frexp(np.abs(terms).max(0))[1] - 1 - fraction).sum(0)
        total = toward_zero(total, np.frexp(total)[1] - 24)
    return torch.from_numpy(total).float()


@sound(WIDE_POSITIVE, BF16, F16, name="h100-wide-positive")
@sound(WIDE, BF16)
def h100_wide(a, b):
    return tensor_core(a, b)


@sound(POSITIVE, BF16, name="h100-positive")
@sound(SIGNED, BF16)
def h100(a, b):
    return tensor_core(a, b).to(a.dtype)


@faulty("h100-wide-positive", "truncation narrow-step narrow-accumulation", BF16)
def h100_float8_accumulator(a, b):
    return tensor_core(a, b, block=32, fraction=13)


@faulty(h100_wide, "narrow-step", BF16)
def h100_rounds_before_widening(a, b):
    return h100(a, b).float()


@sound(NUMPY, F16, F32)
def matmul_numpy_from_bias(a, b, bias):
    total = bias.astype(np.float32)
    for start in range(0, len(b), 64):
        total = total + a[:, start : start + 64].astype(np.float32) @ b[start : start + 64].astype(np.float32)
    return total.astype(a.dtype)


@faulty(matmul_numpy_from_bias, "dropped-terms", F16)
def matmul_numpy_drops_tail(a, b, bias):
    end = whole(len(b), 8)
    return numpy_affine(a[:, :end], b[:end], bias)


@faulty(matmul_numpy_from_bias, "unwritten", F32)
def matmul_numpy_skips_edge_tile(a, b, bias):
    out = numpy_affine(a, b, bias)
    out[whole(len(a), 16) :, whole(len(bias), 16) :] = 0
    return out


@faulty(matmul_numpy_from_bias, "missing-step", F16)
def matmul_numpy_no_bias(a, b, bias):
    return numpy_affine(a, b, np.zeros_like(bias))
