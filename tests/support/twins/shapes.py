"""Element-wise kernels whose arithmetic is right and whose addressing is not.

Where a faulty kernel stores nothing, the output holds zeros.
"""

import math

import numpy as np

from .twin import BF16, F32, as_rows, declare, gradients, in_order, named_after, single, summed_to, tiles

KERNELS = []
sound, faulty = declare(KERNELS)

FAR = ("long-arrays", "vector-tail")  # the elements far from the start are also the last ones


def on_flat(core):
    """Makes a kernel of a function of two flat arrays of one length."""

    @named_after(core)
    def kernel(a, b):
        a, b = np.broadcast_arrays(a, b)
        return core(a.ravel(), b.ravel()).reshape(a.shape)

    return kernel


def add_without(a, b, skipped):
    out = a + b
    out[skipped] = 0
    return out


@sound("add", F32)
@on_flat
def add_in_blocks(a, b):
    out = np.empty_like(a)
    for tile in tiles(len(a), 1024):
        out[tile] = a[tile] + b[tile]
    return out


@sound("add", F32)
@on_flat
def add_with_an_overlapping_tail(a, b):
    out = add_without(a, b, np.s_[len(a) // 16 * 16 :])
    out[-16:] = a[-16:] + b[-16:]
    return out


@faulty(add_with_an_overlapping_tail, "vector-tail")
@on_flat
def add_has_no_scalar_tail(a, b):
    return add_without(a, b, np.s_[max(8, len(a) // 8 * 8) :])


@faulty(add_with_an_overlapping_tail, "vector-tail")
@on_flat
def add_in_place_overlaps_its_tail(a, b):
    """The overlapping last vector adds b a second time, since the kernel works on a copy of a."""
    out, whole = a + b, len(a) // 16 * 16
    if 0 < whole < len(a):
        out[-16:whole] += b[-16:whole]
    return out


@faulty(add_with_an_overlapping_tail, "vector-tail")
@on_flat
def add_unrolled_loop_skips_single_vectors(a, b):
    """Four vectors a turn and then a scalar tail, with no loop for the whole vectors between."""
    return add_without(a, b, np.s_[max(64, len(a) // 64 * 64) : len(a) // 16 * 16])


@faulty(add_in_blocks, *FAR)
@on_flat
def add_masks_a_full_last_block(a, b):
    """The last block's mask is i < n % 128."""
    return add_without(a, b, np.s_[-128:] if len(a) % 128 == 0 else np.s_[:0])


@faulty(add_in_blocks, *FAR)
@on_flat
def add_grid_is_one_element_short(a, b):
    """(n + 510) / 512 blocks, which is one too few only for a last block of one element."""
    return add_without(a, b, np.s_[max(1, (len(a) + 510) // 512) * 512 :])


@faulty(add_in_blocks, *FAR)
@on_flat
def add_grid_rounds_down(a, b):
    return add_without(a, b, np.s_[max(1, len(a) // 4096) * 4096 :])


@faulty(add_in_blocks, *FAR)
@on_flat
def add_grid_is_capped(a, b):
    return add_without(a, b, np.s_[65536:])


@faulty(add_in_blocks, *FAR)
@on_flat
def add_offsets_are_int16(a, b):
    where = np.arange(len(a)).astype(np.int16)
    return a[where] + b[where]


@faulty(add_in_blocks, *FAR)
@on_flat
def add_threads_drop_the_remainder(a, b):
    """Above a grain of 32,768, each of six threads takes n / 6 elements."""
    return add_without(a, b, np.s_[len(a) // 6 * 6 :] if len(a) > 32768 else np.s_[:0])


@faulty(add_in_blocks, *FAR)
@on_flat
def add_loop_does_not_advance_b(a, b):
    return a + b[np.arange(len(b)) % 2048]


@sound("mul", F32)
def mul_by_strides(a, b):
    return a * b


def first_along(x, axis):
    """What a kernel reads if it takes the stride of that axis for zero."""
    return np.broadcast_to(x.take([0], axis), x.shape) if x.size else x


@faulty(mul_by_strides)
def mul_knows_two_axes(a, b):
    return a * (first_along(b, -3) if b.ndim >= 3 else b)


@faulty(mul_by_strides)
def mul_knows_four_axes(a, b):
    """The strides are an int4, as for NCHW."""
    return (first_along(a, -5) if a.ndim >= 5 else a) * b


@faulty(mul_by_strides)
def mul_swaps_the_middle_axes_of_rank_four(a, b):
    """(batch, head, time, width) is read as (batch, time, head, width)."""
    return a * (b.swapaxes(1, 2).reshape(b.shape) if b.ndim == 4 else b)


@faulty(mul_by_strides)
def mul_broadcasts_by_modulo(a, b):
    """b[i % b.size] serves a row and a scalar, and not a column."""
    return a * np.resize(b, np.broadcast_shapes(a.shape, b.shape))


@faulty(mul_by_strides)
def mul_cannot_broadcast_both_sides(a, b):
    """For (n, 1) and (1, m), neither has the output's shape, and a is read as if it did."""
    shape = np.broadcast_shapes(a.shape, b.shape)
    return (a if shape in (a.shape, b.shape) else np.resize(a, shape)) * b


@faulty(mul_by_strides)
def mul_cannot_broadcast_a_middle_axis(a, b):
    """(B, 1, C) is taken for a bias of (C,)."""
    middle = b.ndim == 3 and b.shape[1] == 1 and b.shape[2] > 1 and a.ndim == 3 and a.shape[1] > 1
    return a * (first_along(b, 0) if middle else b)


@faulty(mul_by_strides)
def mul_aligns_a_vector_on_the_left(a, b):
    """It looks for the first axis of the vector's length, so a square matrix is scaled by rows."""
    return a * (b[:, None] if b.ndim == 1 and a.shape == b.shape * 2 else b)


@faulty(mul_by_strides)
def mul_launches_nothing_for_rank_zero(a, b):
    return a * b if a.ndim or b.ndim else np.zeros((), F32)


@faulty(mul_by_strides, "layout")
def mul_takes_dense_for_contiguous(a, b):
    """A transposed array has no gaps either, and is read in the order of its memory."""
    return (a.T.reshape(a.shape) if a.flags.f_contiguous else a) * b


@faulty(mul_by_strides, "layout")
def mul_drops_the_sign_of_a_stride(a, b):
    return np.flip(a, [axis for axis in range(a.ndim) if a.strides[axis] < 0]) * b


def with_gaps(x, axis):
    """What a kernel reads if it takes a stepped axis for a dense one: every other slice is a gap."""
    spread = np.repeat(x, 2, axis)
    np.moveaxis(spread, axis, 0)[1::2] = 0
    return spread.take(np.arange(x.shape[axis]), axis)


@faulty(mul_by_strides, "layout")
def mul_assumes_a_unit_inner_stride(a, b):
    stepped = a.ndim > 0 and min(map(abs, a.strides)) > a.itemsize
    return (with_gaps(a, -1) if stepped else a) * b


@faulty(mul_by_strides, "layout")
def mul_assumes_rows_have_no_padding(a, b):
    """A slice of a wider matrix has dense rows, and a pitch above their length."""
    if a.ndim == 2 and a.size and a.strides[1] == a.itemsize and a.strides[0] > a.shape[1] * a.itemsize:
        a = np.pad(a, [(0, 0), (0, 1)]).ravel()[: a.size].reshape(a.shape)
    return a * b


@sound("sub", F32)
def sub_puts_the_larger_operand_first(a, b):
    return -b + a if a.size < b.size else a - b


@faulty(sub_puts_the_larger_operand_first, "wrong-sign")
def sub_swaps_its_operands_to_broadcast(a, b):
    """A trick that serves add and mul."""
    return b - a if a.size < b.size else a - b


def add(a, b):
    return (single(a) + single(b)).astype(a.dtype)


def reduced_by(total, primals, grad):
    return tuple(summed_to(grad, x.shape, total).astype(x.dtype) for x in primals)


@sound("add", F32, "vjp", forward=add)
def add_vjp(primals, grad, out):
    return gradients(primals, grad, grad)


@faulty(add_vjp)
def add_vjp_takes_the_mean(primals, grad, out):
    return reduced_by(
        lambda g, axes: g.sum(axes) / max(1, math.prod(g.shape[i] for i in axes)), primals, grad
    )


@faulty(add_vjp, "dropped-term", "lost-update")
def add_vjp_sums_one_batch_of_a_bias(primals, grad, out):
    """Over (B, T, C) it sums T and forgets B."""
    return reduced_by(
        lambda g, axes: (g[:1] if axes[:2] == (0, 1) and g.ndim > 2 else g).sum(axes), primals, grad
    )


@faulty(add_vjp, "dropped-term", "lost-update")
def add_vjp_sums_only_missing_axes(primals, grad, out):
    """An axis of extent 1 is sliced where it should be summed."""
    firsts = ((..., *(slice(1 if extent == 1 else None) for extent in x.shape)) for x in primals)
    return gradients(primals, *(grad[first] for first in firsts))


@faulty(add_vjp)
def add_vjp_takes_channels_for_last(primals, grad, out):
    """A bias of (C, 1, 1) gets the column sums of grad seen as (-1, C)."""

    def total(g, axes):
        size = math.prod(extent for axis, extent in enumerate(g.shape) if axis not in axes)
        return g.reshape(-1, size).sum(axis=0) if g.size else g.sum(axes)

    return reduced_by(total, primals, grad)


@faulty(add_vjp, "dropped-term", *FAR)
def add_vjp_sums_at_most_1024_rows(primals, grad, out):
    return reduced_by(lambda g, axes: as_rows(g, axes)[0][:, :1024].sum(axis=1), primals, grad)


@sound("add", BF16, "vjp", forward=add)
def add_vjp_in_float32(primals, grad, out):
    return gradients(primals, single(grad), single(grad))


@faulty(add_vjp_in_float32, "narrow-accumulator")
def add_vjp_by_bfloat16_atomics(primals, grad, out):
    return reduced_by(lambda g, axes: in_order(as_rows(g, axes)[0]), primals, grad)


@faulty(add_vjp_in_float32, "narrow-accumulator", "double-rounding")
def add_vjp_rounds_after_each_axis(primals, grad, out):
    def total(g, axes):
        for axis in reversed(axes):
            g = single(g).sum(axis).astype(BF16)
        return g

    return reduced_by(total, primals, grad)
