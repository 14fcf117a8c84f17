"""Matrix products: tiles, split-K, batches, layouts and the precision of tensor cores."""

import math

import numpy as np

from .twin import (
    BF16,
    C64,
    F16,
    F32,
    bits,
    cut,
    declare,
    from_bits,
    gradients,
    named_after,
    rounded,
    single,
    tiles,
    wide,
)

KERNELS = []
sound, faulty = declare(KERNELS)


def as_matrices(a, b):
    return a[None] if a.ndim == 1 else a, b[:, None] if b.ndim == 1 else b


def on_matrices(core):
    """Makes a kernel of a function of two stacks of matrices, which it gets in float32 or wider."""

    @named_after(core)
    def kernel(a, b):
        work = np.promote_types(a.dtype, F32)
        out = core(*(x.astype(work, copy=False) for x in as_matrices(a, b)))
        added = tuple(axis for axis, x in ((-2, a), (-1, b)) if x.ndim == 1)
        return rounded(out.squeeze(added), a.dtype)

    return kernel


def over(a, b, part):
    """The product over a part of K."""
    return a[..., part] @ b[..., part, :]


def accumulated(a, b, parts, store=F32):
    total = over(a, b, slice(0))
    for part in parts:
        total = single((total + over(a, b, part)).astype(store))
    return total


def splits(length, count):
    return tiles(length, max(1, -(-length // count)))


@sound("matmul", F32)
@on_matrices
def matmul_in_tiles(a, b):
    out = over(a, b, slice(0))
    for rows in tiles(a.shape[-2], 64):
        for columns in tiles(b.shape[-1], 64):
            out[..., rows, columns] = a[..., rows, :] @ b[..., columns]
    return out


@sound("matmul", F32)
@on_matrices
def matmul_in_steps_of_k(a, b):
    return accumulated(a, b, tiles(a.shape[-1], 32))


@sound("matmul", F32, factory=True)
def matmul_split_k_by_atomics():
    random = np.random.default_rng(0)

    def shuffled(a, b):
        parts = splits(a.shape[-1], 8)
        return accumulated(a, b, [parts[i] for i in random.permutation(len(parts))])

    return on_matrices(shuffled)


@sound("matmul", F32)
@on_matrices
def matmul_in_float64(a, b):
    return wide(a) @ wide(b)


@faulty(matmul_in_tiles, "long-arrays", "vector-tail")
@on_matrices
def matmul_later_tiles_read_the_first(a, b):
    """The tile's offset is missing from the pointer into b."""
    return a @ b[..., np.arange(b.shape[-1]) % 64]


@faulty(matmul_in_tiles, "long-arrays", "vector-tail", "dropped-term")
@on_matrices
def matmul_swizzle_skips_the_last_group(a, b):
    """Row tiles of 32 go in groups of eight, and a last group that is short is never launched."""
    out = a @ b
    out[..., max(1, -(-a.shape[-2] // 32) // 8) * 256 :, :] = 0
    return out


@faulty(matmul_in_tiles, "long-arrays", "vector-tail")
@on_matrices
def matmul_keeps_its_accumulator_between_tiles(a, b):
    """A persistent block goes on to the next 128 rows without clearing its registers."""
    out = a @ b
    for rows in tiles(a.shape[-2], 128)[1:]:
        out[..., rows, :] += out[..., rows.start - 128 : rows.stop - 128, :]
    return out


@faulty(matmul_in_tiles, "long-arrays", "vector-tail")
@on_matrices
def matmul_offsets_are_sixteen_bits(a, b):
    """Offsets into a wrap at 65,536."""
    return a.ravel()[np.arange(a.size) % 65536].reshape(a.shape) @ b


@faulty(matmul_in_steps_of_k, "dropped-term", "vector-tail")
@on_matrices
def matmul_drops_a_partial_step(a, b):
    return over(a, b, slice(max(32, a.shape[-1] // 32 * 32)))


@faulty(matmul_in_steps_of_k, "dropped-term", "vector-tail")
@on_matrices
def matmul_masks_a_full_last_step(a, b):
    """The last step's mask is k < K % 16, which is empty where K is a multiple of 16."""
    return a @ b if a.shape[-1] % 16 else over(a, b, slice(-16))


@faulty(matmul_in_steps_of_k, "vector-tail")
@on_matrices
def matmul_masks_only_one_operand(a, b):
    """Loads of b past K are clamped, in the belief that a's zeros undo them. An infinity there gives NaN."""
    if a.shape[-1] % 8 == 0:
        return a @ b
    return a @ b + 0 * b[..., -1:, :]


@faulty(matmul_in_steps_of_k, "dropped-term", "long-arrays")
@on_matrices
def matmul_pipeline_reads_a_stale_stage(a, b):
    """Three buffers of 64 and a missing wait: the fourth step still sees the first tile of b."""
    k = np.arange(a.shape[-1])
    return a @ b[..., np.where(k // 64 == 3, k - 192, k), :]


@faulty(matmul_in_steps_of_k)
@on_matrices
def matmul_over_nothing_stores_nothing(a, b):
    """An early return for K = 0, which leaves what the allocator had there."""
    return a @ b if a.shape[-1] else a @ b + 1


@faulty(matmul_in_steps_of_k, "dropped-term")
@on_matrices
def matmul_skips_zeros(a, b):
    """As the reference BLAS once did, so 0 times infinity is lost."""
    met = single(a != 0) @ single(~np.isfinite(b))
    return np.where(met > 0, a @ b, a @ np.where(np.isfinite(b), b, 0))


@faulty(matmul_split_k_by_atomics, "dropped-term", "vector-tail", "long-arrays")
@on_matrices
def matmul_split_k_drops_the_remainder(a, b):
    length = a.shape[-1]
    return over(a, b, slice(length // 4 * 4 if length >= 512 else length))


@faulty(matmul_split_k_by_atomics, "dropped-term", "lost-update", "long-arrays")
@on_matrices
def matmul_split_k_stores_and_does_not_add(a, b):
    return accumulated(a, b, tiles(a.shape[-1], 2048)[-1:])


@faulty(matmul_in_float64)
@on_matrices
def matmul_batch_stride_of_b_is_zero(a, b):
    """Written for a weight that all batches share."""
    return a @ (np.broadcast_to(b[:1], b.shape) if b.ndim > 2 else b)


@faulty(matmul_in_float64)
@on_matrices
def matmul_broadcasts_batches_by_modulo(a, b):
    """Wrong for batches of (2, 1) against (2, 3), as with heads that share their keys."""
    batch = np.broadcast_shapes(a.shape[:-2], b.shape[:-2])
    return a @ np.resize(b, batch + b.shape[-2:])


@faulty(matmul_in_float64, "layout")
@on_matrices
def matmul_ignores_a_transposed_b(a, b):
    if b.ndim == 2 and b.flags.f_contiguous:
        b = b.T.reshape(b.shape)
    return a @ b


@sound("matmul", F32, allow="tf32")
@on_matrices
def matmul_declares_tf32(a, b):
    return cut(a, 11) @ cut(b, 11)


def nearest_tf32(x):
    near = cut(x, 11, np.rint)
    return np.where(np.isinf(near), cut(x, 11), near)


@sound("matmul", F32, allow="tf32")
@on_matrices
def matmul_declares_rounded_tf32(a, b):
    return nearest_tf32(a) @ nearest_tf32(b)


@faulty(matmul_in_float64, "tf32")
@on_matrices
def matmul_in_tf32(a, b):
    return cut(a, 11) @ cut(b, 11)


@faulty(matmul_in_float64, "tf32", "long-arrays")
@on_matrices
def matmul_in_tf32_for_long_k(a, b):
    """Tensor cores are chosen only where they pay, and there the bound on a dense sum is slack."""
    return nearest_tf32(a) @ nearest_tf32(b) if a.shape[-1] >= 2048 else a @ b


@faulty(matmul_in_float64, "tf32")
@on_matrices
def matmul_in_tf32_for_aligned_shapes(a, b):
    aligned = math.gcd(*a.shape[-2:], b.shape[-1]) % 8 == 0
    return cut(a, 11) @ cut(b, 11) if aligned else a @ b


@faulty(matmul_in_float64, "narrow-precision")
@on_matrices
def matmul_splits_into_two_bfloat16(a, b):
    """Each operand as a high and a low bfloat16, which hold 16 bits between them."""
    return cut(a, 16) @ cut(b, 16)


@faulty(matmul_declares_tf32, "narrow-precision")
@on_matrices
def matmul_takes_bfloat16_for_tf32(a, b):
    return single(a.astype(BF16)) @ single(b.astype(BF16))


@faulty(matmul_declares_tf32)
@on_matrices
def matmul_tf32_mask_makes_nan_infinite(a, b):
    """A NaN whose payload lies in the 13 low bits is left with none."""
    a, b = (np.where(np.isnan(x), from_bits(bits(x) & 0xFFFFE000, F32), cut(x, 11)) for x in (a, b))
    return a @ b


@sound("matmul", F16)
@on_matrices
def matmul_accumulates_in_float32(a, b):
    return a @ b


@faulty(matmul_accumulates_in_float32, "narrow-accumulator", "double-rounding", "intermediate-overflow")
@on_matrices
def matmul_accumulates_in_float16(a, b):
    return accumulated(a, b, tiles(a.shape[-1], 16), store=F16)


@sound("matmul", BF16)
@on_matrices
def matmul_split_k_with_a_wide_workspace(a, b):
    return accumulated(a, b, splits(a.shape[-1], 4))


@faulty(matmul_split_k_with_a_wide_workspace, "narrow-accumulator", "double-rounding", "long-arrays")
@on_matrices
def matmul_split_k_adds_into_bfloat16(a, b):
    return accumulated(a, b, tiles(a.shape[-1], 1024), store=BF16)


@sound("matmul", C64)
@on_matrices
def complex_matmul(a, b):
    return wide(a) @ wide(b)


@faulty(complex_matmul, "conjugate")
def complex_dot_conjugates(a, b):
    """Two vectors go to cdotc in place of cdotu."""
    return complex_matmul(a.conj() if a.ndim == b.ndim == 1 else a, b)


def backward_terms(primals, grad):
    """Both gradients in float64, before the sum over broadcast batches."""
    a, b = as_matrices(*map(wide, primals))
    batch = np.broadcast_shapes(a.shape[:-2], b.shape[:-2])
    grad = wide(grad).reshape(*batch, a.shape[-2], b.shape[-1])
    left, right = grad @ b.mT, a.mT @ grad
    return left[..., 0, :] if primals[0].ndim == 1 else left, right[..., 0] if primals[1].ndim == 1 else right


@sound("matmul", F32, "vjp", forward=matmul_in_float64)
def matmul_vjp(primals, grad, out):
    return gradients(primals, *backward_terms(primals, grad))


@faulty(matmul_vjp, "dropped-term", "lost-update")
def matmul_vjp_keeps_one_batch_of_a_shared_weight(primals, grad, out):
    left, right = backward_terms(primals, grad)
    return gradients(primals, left, right[-1:] if right.ndim > primals[1].ndim else right)


@faulty(matmul_vjp)
def matmul_vjp_does_not_transpose_a_square(primals, grad, out):
    """It tells from the shape whether b is stored transposed."""
    a, b = primals
    return matmul_vjp((a, b.mT if b.ndim > 1 and b.shape[-1] == b.shape[-2] else b), grad, out)
