"""Sums: their order, their tiles and tails, their accumulators and their axes.

A kernel that loses terms has `dropped-term`. If they are a row's last it has `vector-tail` too, and if only
long rows go wrong, `long-arrays`.
"""

import numpy as np

from .twin import (
    BF16,
    F16,
    F32,
    F64,
    as_rows,
    declare,
    flushed,
    in_order,
    named_after,
    padded,
    rounded,
    single,
    tile_sums,
    truncated,
    wide,
)

KERNELS = []
sound, faulty = declare(KERNELS)


def by_rows(core):
    """Makes a kernel of a function that sums each row of a matrix."""

    @named_after(core)
    def kernel(x, axes):
        rows, shape = as_rows(x, axes)
        return rounded(core(rows), x.dtype).reshape(shape)

    return kernel


@sound("sum", F32, axes=-1)
@by_rows
def sum_in_order(rows):
    return in_order(rows)


@sound("sum", F32, axes=-1)
@by_rows
def sum_pairwise(rows):
    while rows.shape[1] > 1:
        rows = tile_sums(rows, 2)
    return rows.sum(axis=1)


@sound("sum", F32, axes=-1)
@by_rows
def sum_in_eight_lanes(rows):
    return padded(rows, 8).sum(axis=1).sum(axis=1)


@sound("sum", F32, axes=-1)
@by_rows
def sum_in_blocks(rows):
    return in_order(tile_sums(rows, 256))


@sound("sum", F32, axes=-1, factory=True)
def sum_by_atomics():
    """The terms arrive in another order on each call."""
    random = np.random.default_rng(0)
    return by_rows(lambda rows: in_order(rows[:, random.permutation(rows.shape[1])]))


def compensated(rows):
    """A pairwise sum, and the sum of its rounding errors."""
    error = np.zeros(len(rows), rows.dtype)
    while rows.shape[1] > 1:
        left, right = np.moveaxis(padded(rows, 2), 2, 0)
        rows = left + right
        part = rows - left
        error += ((left - (rows - part)) + (right - part)).sum(axis=1)
    return rows.sum(axis=1), error


@sound("sum", F32, axes=-1)
@by_rows
def sum_compensated(rows):
    total, error = compensated(rows)
    return np.where(np.isfinite(error), total + error, total)


@faulty(sum_compensated)
@by_rows
def sum_compensates_an_infinity(rows):
    """The error term is inf - inf, so [inf, 1] gives NaN."""
    return np.add(*compensated(rows))


@faulty(sum_in_eight_lanes, "dropped-term", "vector-tail")
@by_rows
def sum_has_no_scalar_tail(rows):
    return rows[:, : rows.shape[1] // 8 * 8].sum(axis=1)


@faulty(sum_in_eight_lanes, "vector-tail")
@by_rows
def sum_tail_overlaps(rows):
    """The last vector is loaded from the row's end, which is fine for a map and counts twice in a sum."""
    length = rows.shape[1]
    if length < 8 or length % 8 == 0:
        return rows.sum(axis=1)
    return rows[:, : length // 8 * 8].sum(axis=1) + rows[:, -8:].sum(axis=1)


@faulty(sum_in_blocks, "dropped-term", "vector-tail", "long-arrays")
@by_rows
def sum_loses_a_full_last_block(rows):
    """The last block's length is taken as n % 256."""
    return (rows if rows.shape[1] % 256 else rows[:, :-256]).sum(axis=1)


@faulty(sum_in_blocks, "dropped-term", "long-arrays")
@by_rows
def sum_skips_a_term_between_blocks(rows):
    """A block ends at start + 1023, and that end is then taken as exclusive."""
    return np.delete(rows, np.s_[1023::1024], axis=1).sum(axis=1)


@faulty(sum_in_blocks, "dropped-term", "vector-tail", "long-arrays")
@by_rows
def sum_second_stage_is_one_warp(rows):
    return tile_sums(rows, 256)[:, :32].sum(axis=1)


@faulty(sum_in_blocks, "dropped-term", "lost-update", "long-arrays")
@by_rows
def sum_blocks_store_and_do_not_add(rows):
    return tile_sums(rows, 4096)[:, -1:].sum(axis=1)


@faulty(sum_in_blocks, "dropped-term", "vector-tail", "long-arrays")
@by_rows
def sum_length_is_sixteen_bits(rows):
    return rows[:, : rows.shape[1] % 65536].sum(axis=1)


@faulty(sum_in_blocks, "vector-tail", "long-arrays", "dropped-term")
@by_rows
def sum_grid_of_rows_is_capped(rows):
    """One block a row, along a grid axis that ends at 65,535."""
    return np.where(np.arange(len(rows)) < 65535, rows.sum(axis=1), 0)


@faulty(sum_in_blocks, "narrow-precision", "long-arrays", "flushed-subnormals")
@by_rows
def sum_reads_long_rows_as_float16(rows):
    """So that the row fits in shared memory."""
    return single(rows.astype(F16) if rows.shape[1] > 1024 else rows).sum(axis=1)


@faulty(sum_pairwise, "dropped-term", "vector-tail")
@by_rows
def sum_tree_needs_a_power_of_two(rows):
    """Halving an odd count of block totals loses the last of them."""
    totals = tile_sums(rows, 32)
    while (half := totals.shape[1] // 2) > 0:
        totals = totals[:, :half] + totals[:, half : 2 * half]
    return totals.sum(axis=1)


@faulty(sum_in_order, "dropped-term", "ignore-nan")
@by_rows
def sum_passes_over_nan(rows):
    return in_order(np.where(np.isnan(rows), 0, rows))


@faulty(sum_in_order)
@by_rows
def sum_of_nothing_is_nan(rows):
    """A mean kernel used again, with its result times n."""
    return wide(rows).sum(axis=1) / rows.shape[1] * rows.shape[1]


@faulty(sum_by_atomics, "flushed-subnormals")
@by_rows
def sum_flushes_as_atomic_add_does(rows):
    return flushed(in_order(flushed(rows)))


@faulty(sum_by_atomics, "dropped-term", "lost-update", "nondeterministic", "long-arrays", factory=True)
def sum_blocks_race():
    """A plain += where an atomic one is due: one block's total is lost, and not always the same one."""
    random = np.random.default_rng(0)

    def racing(rows):
        totals = tile_sums(rows, 128)
        if totals.shape[1] > 1:
            totals[:, random.integers(totals.shape[1])] = 0
        return totals.sum(axis=1)

    return by_rows(racing)


@sound("sum", BF16, axes=-1)
@by_rows
def sum_in_float32(rows):
    return single(rows).sum(axis=1)


@sound("sum", BF16, axes=-1, allow="narrow-accumulation")
@by_rows
def sum_declares_a_narrow_accumulator(rows):
    return in_order(rows)


@faulty(sum_in_float32, "narrow-accumulator")
@by_rows
def sum_accumulates_in_bfloat16(rows):
    return in_order(rows)


@faulty(sum_in_float32, "narrow-accumulator", "double-rounding", "long-arrays")
@by_rows
def sum_stores_narrow_block_totals(rows):
    """The workspace between the two stages has the input's dtype."""
    return single(tile_sums(rows, 512).astype(BF16)).sum(axis=1)


@faulty(sum_in_float32, "truncation", "saturation")
@by_rows
def sum_truncates_its_result(rows):
    return truncated(wide(rows).sum(axis=1), BF16)


@sound("sum", F16, axes=0)
@by_rows
def column_sum_in_float32(rows):
    return in_order(single(rows))


@faulty(column_sum_in_float32, "narrow-accumulator", "double-rounding", "intermediate-overflow")
@by_rows
def column_sum_adds_pairs_in_float16(rows):
    """One __hadd2 before the values are widened."""
    return single(tile_sums(rows, 2).astype(F16)).sum(axis=1)


@faulty(column_sum_in_float32, "vector-tail", "dropped-term", "long-arrays")
@by_rows
def column_sum_grid_rounds_down(rows):
    """max(1, columns / 32) blocks, so a last partial block of columns stays zero."""
    return np.where(np.arange(len(rows)) < max(32, len(rows) // 32 * 32), single(rows).sum(axis=1), 0)


@sound("sum", F64, axes=None)
@by_rows
def whole_sum_in_two_stages(rows):
    return tile_sums(rows, 1024).sum(axis=1)


@faulty(
    whole_sum_in_two_stages,
    "narrow-accumulator",
    "narrow-precision",
    "flushed-subnormals",
    "intermediate-overflow",
    "intermediate-underflow",
)
@by_rows
def whole_sum_has_float_shared_memory(rows):
    return wide(single(tile_sums(rows, 1024))).sum(axis=1)


@faulty(whole_sum_in_two_stages, "dropped-term", "vector-tail", "long-arrays")
@by_rows
def whole_sum_has_no_grid_stride_loop(rows):
    """At most 128 blocks of 256 threads, each of which reads one element."""
    return rows[:, : 128 * 256].sum(axis=1)


@sound("sum", F32, axes=1)
def sum_over_axis_one(x, axes):
    return x.sum(axis=axes)


@faulty(sum_over_axis_one)
def sum_takes_a_middle_axis_for_the_last(x, axes):
    """(outer, n, inner) is read as (outer, inner, n), which is the same while inner is 1."""
    return x.reshape(x.shape[:1] + x.shape[2:] + x.shape[1:2]).sum(axis=-1)


@sound("sum", F32, axes="0,2")
def sum_over_two_axes_in_turn(x, axes):
    return x.sum(axis=2).sum(axis=0)


@faulty(sum_over_two_axes_in_turn)
def sum_merges_axes_that_are_apart(x, axes):
    """The two axes are folded into one by a reshape, with no transpose before it."""
    return x.reshape(x.shape[0] * x.shape[2], x.shape[1], *x.shape[3:]).sum(axis=0)
