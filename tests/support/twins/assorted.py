"""Assorted kernels whose faults lie in fast paths, index arithmetic and the joins between blocks."""

import math

import numpy as np

from .twin import (
    BF16,
    F16,
    F32,
    as_rows,
    declare,
    gated,
    gradients,
    in_order,
    libm,
    padded,
    rounded,
    sigmoid,
    single,
    summed_to,
    tile_sums,
    tiles,
    wide,
)

KERNELS = []
sound, faulty = declare(KERNELS)


def sub_by_coordinates(a, b, split=np.divmod):
    """One flat loop if it can be. Otherwise each thread splits its number into coordinates."""
    if a.shape == b.shape and a.flags.c_contiguous and b.flags.c_contiguous:
        return (a.ravel() - b.ravel()).reshape(a.shape)
    a, b = np.broadcast_arrays(a, b)
    if a.size == 0:
        return np.zeros(a.shape, a.dtype)
    rest, place = np.arange(a.size), []
    for extent in a.shape[:0:-1]:
        rest, coordinate = split(rest, extent)
        place.insert(0, np.clip(coordinate, 0, extent - 1))
    place = (np.minimum(rest, len(a) - 1), *place)
    return (a[place] - b[place]).reshape(a.shape)


@sound("sub", F32)
def sub_by_an_offset_calculator(a, b):
    return sub_by_coordinates(a, b)


@faulty(sub_by_an_offset_calculator)
def sub_finds_its_row_by_a_float_reciprocal(a, b):
    """int(i * (1.0f / n)) saves an integer division, and is one short at multiples of 41, 47, 55, 61..."""

    def split(number, extent):
        quotient = (single(number) * (np.float32(1) / np.float32(extent))).astype(np.int64)
        return quotient, number - quotient * extent

    return sub_by_coordinates(a, b, split)


@faulty(sub_by_an_offset_calculator, "layout")
def sub_stores_channels_last_into_a_plain_output(a, b):
    """Two channels-last operands take the flat loop, but the output was allocated as NCHW."""
    if a.ndim == 4 and a.shape == b.shape and not a.flags.c_contiguous:
        left, right = np.moveaxis(a, 1, -1), np.moveaxis(b, 1, -1)
        if left.flags.c_contiguous and right.flags.c_contiguous:
            return (left.ravel() - right.ravel()).reshape(a.shape)
    return sub_by_coordinates(a, b)


@faulty(sub_by_an_offset_calculator, "layout")
def sub_takes_an_expanded_operand_for_a_scalar(a, b):
    """The test for a scalar looks at the strides, and asks for any zero where it should ask for all."""
    if b.size and any(stride == 0 and extent > 1 for stride, extent in zip(b.strides, b.shape, strict=True)):
        b = np.full(b.shape, b.flat[0])
    return sub_by_coordinates(a, b)


@sound("div", F16)
def div_widens_half_operands(a, b):
    return (single(a) / single(b)).astype(F16)


@faulty(
    div_widens_half_operands,
    "reciprocal",
    "double-rounding",
    "narrow-precision",
    "intermediate-overflow",
    "intermediate-underflow",
)
def div_inverts_a_scalar_divisor_on_the_host(a, b):
    """Division by one number becomes a multiplication, whose factor is passed in the tensor's dtype."""
    if b.size == 1 and a.size > 1:
        return (single(a) * single((1 / single(b)).astype(F16))).astype(F16)
    return div_widens_half_operands(a, b)


SIN_FAST_LIMIT = 105615
HALF_PI_PARTS = (1.5707962512969971, 7.5497894158615964e-08, 5.3903029534742384e-15)


def sin_fast_path(x):
    """Cody and Waite's reduction in three fused steps, and a polynomial for each parity of the quadrant."""
    turns, r = np.rint(x * np.float32(2 / math.pi)), x
    for part in HALF_PI_PARTS:
        r = single(wide(r) - wide(turns) * part)
    z = r * r
    odd = r + r * z * np.polyval(single([-1.9515295891e-4, 8.3321608736e-3, -1.6666654611e-1]), z)
    even = 1 + z * np.polyval(single([2.443315711809948e-5, -1.388731625493765e-3, 4.1666645683e-2, -0.5]), z)
    value = np.where(turns % 2 == 0, odd, even)
    return np.where(turns % 4 < 2, value, -value)


def sin_by_path(x, slow):
    return np.where(x == 0, x, np.where(slow, libm(np.sin, x), sin_fast_path(x)))


@sound("sin", F32)
def sin_with_a_slow_path(x):
    return sin_by_path(x, np.abs(x) > SIN_FAST_LIMIT)


@faulty(sin_with_a_slow_path)
def sin_takes_the_slow_path_if_all_lanes_ask(x):
    """The vector's branch tests all lanes and not any, so a large angle among small ones is not reduced."""
    asks = padded(np.abs(x).reshape(1, -1) > SIN_FAST_LIMIT, 8, True)
    return sin_by_path(x, np.repeat(asks.all(axis=2), 8)[: x.size].reshape(x.shape))


@faulty(sin_with_a_slow_path, "zero-sign")
def sin_reduction_loses_minus_zero(x):
    """The reduction computes -0 - (-0 * pi / 2), which is +0, and nothing puts the sign back."""
    return np.where(np.abs(x) > SIN_FAST_LIMIT, libm(np.sin, x), sin_fast_path(x))


def cascade(rows):
    """What is left in each of four accumulators, of which each is emptied into the next after 16 terms."""
    levels, terms = [], single(rows)
    for _ in range(3):
        full = terms.shape[1] // 16 * 16
        levels.append(in_order(terms[:, full:]))
        terms = tile_sums(terms[:, :full], 16)
    return [*levels, in_order(terms)]


@sound("sum", BF16, axes=-1)
def sum_in_a_cascade(x, axes):
    rows, shape = as_rows(x, axes)
    return rounded(sum(cascade(rows)), x.dtype).reshape(shape)


@faulty(sum_in_a_cascade, "dropped-term", "long-arrays")
def sum_cascade_leaves_a_level_behind(x, axes):
    """The epilogue adds the two lowest levels and the highest in use, which is all of them below 4,096."""
    rows, shape = as_rows(x, axes)
    levels = cascade(rows)
    return rounded(levels[0] + levels[1] + levels[2 + (rows.shape[1] >= 4096)], x.dtype).reshape(shape)


@faulty(sum_in_a_cascade, "dropped-term", "long-arrays")
def sum_peels_a_misaligned_head_and_forgets_it(x, axes):
    """Rows over 128 long are read 16 aligned bytes at a time, and the vector loop resets the head's total."""
    rows, shape = as_rows(x, axes)
    count, length = rows.shape
    if length > 128:
        head = -np.arange(count)[:, None] * length % 8
        rows = np.where(np.arange(length) < head, 0, single(rows))
    return rounded(sum(cascade(rows)), x.dtype).reshape(shape)


def as_gemm(core, a, b):
    """Applies np.matmul's rules for vectors around a product of float32 matrices."""
    result = core(single(a[None] if a.ndim == 1 else a), single(b[:, None] if b.ndim == 1 else b))
    vectors = (-2,) * (a.ndim == 1) + (-1,) * (b.ndim == 1)
    return np.squeeze(result, vectors).astype(a.dtype)


def shares_of_k(a, b):
    """The partial products of up to eight workers, each of which takes whole steps of 256 along K."""
    depth = max(1, a.shape[-1])
    return [a[..., part] @ b[..., part, :] for part in tiles(depth, 256 * -(-depth // 2048))]


def stream_k(a, b):
    return sum(shares_of_k(a, b))


@sound("matmul", F16)
def matmul_by_stream_k(a, b):
    return as_gemm(stream_k, a, b)


@faulty(matmul_by_stream_k, "narrow-accumulator", "double-rounding", "intermediate-overflow")
def matmul_decode_path_sums_in_half(a, b):
    """One row against a wide matrix goes to a GEMV kernel, whose 32 lanes each keep a float16 total."""

    def core(a, b):
        if a.shape[-2] != 1 or b.shape[-1] < 32 or a.shape[-1] < 64:
            return stream_k(a, b)
        products = np.swapaxes(b, -1, -2) * a
        rows, shape = as_rows(products, (-1,))
        lanes = np.add.accumulate(padded(rows, 32).astype(F16), axis=1)[:, -1]
        return single(lanes).sum(axis=1).reshape(shape)[..., None, :]

    return as_gemm(core, a, b)


@faulty(matmul_by_stream_k, "dropped-term", "long-arrays")
def matmul_fixup_waits_for_one_peer(a, b):
    """The worker that ends a tile adds the share of the one that began it, and misses any in between."""

    def core(a, b):
        first, *others = shares_of_k(a, b)
        return sum(others[-1:], first)

    return as_gemm(core, a, b)


@faulty(matmul_by_stream_k, "layout")
def matmul_folds_permuted_batches_in_memory_order(a, b):
    """(B, M, K) @ (K, N) is run as one GEMM of B * M rows, though a is a transposed view of (M, B, K)."""
    if a.ndim == 3 and b.ndim == 2 and not a.flags.c_contiguous and a.swapaxes(0, 1).flags.c_contiguous:
        a = a.swapaxes(0, 1).reshape(a.shape)
    return as_gemm(stream_k, a, b)


def along(core, x, axis):
    """Applies a function of a matrix's rows along one axis."""
    if x.size == 0:
        return np.zeros(x.shape, x.dtype)
    moved = np.moveaxis(np.atleast_1d(x), axis, -1)
    result = core(moved.reshape(-1, moved.shape[-1])).reshape(moved.shape)
    return np.moveaxis(result, -1, axis).reshape(x.shape).copy()


def merged_statistics(rows):
    """Each split of 512 finds its own maximum and total, and a second kernel merges them."""
    splits = padded(rows, 512, -np.inf)
    tops = splits.max(axis=2)
    totals = libm(np.exp, splits - np.where(tops == -np.inf, 0, tops)[..., None]).sum(axis=2)
    top = tops.max(axis=1, keepdims=True)
    return top, (totals * libm(np.exp, tops - top)).sum(axis=1, keepdims=True)


def split_softmax(rows):
    top, total = merged_statistics(rows)
    return libm(np.exp, rows - top) / total


@sound("softmax", F32, axis=-1)
def softmax_merges_its_splits(x, axis):
    return along(split_softmax, x, axis)


@faulty(softmax_merges_its_splits, "cancellation")
def softmax_keeps_only_the_logsumexp(x, axis):
    """max + log(total) is kept as one float, so a large offset common to the row absorbs the logarithm."""

    def core(rows):
        top, total = merged_statistics(rows)
        return libm(np.exp, rows - (top + libm(np.log, total)))

    return along(core, x, axis)


@faulty(softmax_merges_its_splits)
def softmax_shuffles_across_packed_rows(x, axis):
    """From 256 rows on, two rows of 9 to 16 share a warp, and the sum's shuffle keeps its width of 32."""

    def core(rows):
        if len(rows) < 256 or not 8 < rows.shape[1] <= 16:
            return split_softmax(rows)
        top, total = merged_statistics(rows)
        shared = np.repeat(tile_sums(total.T, 2), 2)[: len(rows), None]
        return libm(np.exp, rows - top) / shared

    return along(core, x, axis)


def places(tensor, indices, dim):
    """The coordinates in the tensor that each index names. A bad index raises."""
    tensor, indices = np.atleast_1d(tensor), np.atleast_1d(indices).astype(np.int64)
    if ((indices < 0) | (indices >= tensor.shape[dim])).any():
        raise IndexError("index out of range")
    place = list(np.indices(indices.shape))
    place[dim] = indices
    return tuple(place)


def scatter_by_runs(run_totals, tensor, indices, value, dim):
    """Sorts the updates by their slot, and adds the total of each run to the tensor."""
    result = tensor.flatten()
    if indices.size:
        slots = np.ravel_multi_index(places(tensor, indices, dim), tensor.shape or (1,)).ravel()
        value = np.broadcast_to(value, indices.shape) if np.ndim(value) == 0 else value
        updates = np.ravel(value[tuple(map(slice, indices.shape))])
        order = np.argsort(slots, kind="stable")
        targets, starts = np.unique(slots[order], return_index=True)
        result[targets] += run_totals(updates[order], starts)
    return result.reshape(tensor.shape)


@sound("scatter", F32, update="add", dim=0)
def scatter_add_by_sorted_runs(tensor, indices, value, dim):
    return scatter_by_runs(np.add.reduceat, tensor, indices, value, dim)


@faulty(scatter_add_by_sorted_runs, "cancellation", "intermediate-overflow")
def scatter_add_differences_a_prefix_sum(tensor, indices, value, dim):
    """A run's total is the difference of two prefix sums, so it inherits the error and NaNs of other runs."""

    def run_totals(updates, starts):
        ends = np.append(starts[1:], len(updates))
        return np.diff(np.cumsum(wide(updates))[ends - 1], prepend=0).astype(updates.dtype)

    return scatter_by_runs(run_totals, tensor, indices, value, dim)


@faulty(scatter_add_by_sorted_runs, "dropped-term", "long-arrays")
def scatter_add_carries_a_run_over_one_block(tensor, indices, value, dim):
    """A run that leaves its block of 256 is finished from the next block alone: a hot index loses terms."""

    def run_totals(updates, starts):
        home = np.repeat(starts // 256, np.diff(starts, append=len(updates)))
        return np.add.reduceat(np.where(np.arange(len(updates)) // 256 <= home + 1, updates, 0), starts)

    return scatter_by_runs(run_totals, tensor, indices, value, dim)


def names_whole_rows(tensor, indices, dim):
    """Whether this is an embedding lookup: a matrix of indices that is constant along each row."""
    return indices.ndim == 2 and dim % 2 == 0 and tensor.shape[1] > 1 and (indices == indices[:, :1]).all()


@sound("gather", F32, dim=0)
def gather_copies_whole_rows(tensor, indices, dim):
    if indices.size == 0:
        return np.zeros(indices.shape, tensor.dtype)
    place = places(tensor, indices, dim)
    if names_whole_rows(tensor, indices, dim):
        return tensor[place[0][:, 0], : indices.shape[1]]
    return np.atleast_1d(tensor)[place].reshape(indices.shape)


@faulty(gather_copies_whole_rows)
def gather_row_copy_takes_its_pitch_from_the_output(tensor, indices, dim):
    """The vectorised lookup has one row size for source and result, but the indices may be narrower."""
    if indices.size and names_whole_rows(tensor, indices, dim) and indices.shape[1] % 4 == 0:
        rows, columns = places(tensor, indices, dim)
        return tensor.ravel()[rows * indices.shape[1] + columns]
    return gather_copies_whole_rows(tensor, indices, dim)


@faulty(gather_copies_whole_rows)
def gather_narrows_an_index_before_checking_it(tensor, indices, dim):
    """A small tensor takes 32-bit indexing, so a 64-bit id or sentinel is judged by its lower half."""
    return gather_copies_whole_rows(tensor, indices.astype(np.int32), dim)


GELU_SCALE, GELU_CUBIC = math.sqrt(8 / math.pi), 0.044715


def tanh_gelu(x):
    value = wide(x)
    return rounded(gated(value, sigmoid(GELU_SCALE * value * (1 + GELU_CUBIC * value * value))), x.dtype)


def tanh_gelu_slope(x, square):
    inner = GELU_SCALE * x * (1 + GELU_CUBIC * square)
    return sigmoid(inner) * (1 + sigmoid(-inner) * GELU_SCALE * x * (1 + 3 * GELU_CUBIC * square))


@sound("gelu", F16, "vjp", forward=tanh_gelu, approximate="tanh")
def gelu_tanh_vjp_by_two_gates(primals, grad, out):
    x = np.clip(wide(primals[0]), -20, 20)
    slope = np.where(primals[0] == -np.inf, -0.0, tanh_gelu_slope(x, x * x))
    return gradients(primals, wide(grad) * slope)


@faulty(gelu_tanh_vjp_by_two_gates, "intermediate-overflow", "narrow-precision")
def gelu_tanh_vjp_squares_before_widening(primals, grad, out):
    """x * x is taken in float16, so an outlier activation from 256 on gives 0 * inf."""
    (x,) = primals
    return gradients(primals, wide(grad) * tanh_gelu_slope(wide(x), wide(x * x)))


def fused(a, b, c):
    """The product is exact in float64, and the sum is rounded to odd on its way to float32."""
    product, addend = wide(a) * wide(b), wide(c)
    total = np.asarray(product + addend)
    part = total - product
    error = (product - (total - part)) + (addend - part)
    nudge = np.isfinite(total) & (error != 0) & (total.view(np.int64) % 2 == 0)
    return np.where(nudge, np.nextafter(total, np.copysign(np.inf, error)), total).astype(a.dtype)


def fma_terms(primals, grad):
    a, b, _ = primals
    return wide(grad) * wide(b), wide(grad) * wide(a), wide(grad)


def in_two_stages(terms, axes):
    rows, shape = as_rows(terms, axes)
    return tile_sums(rows, 128).sum(axis=1).reshape(shape)


@sound("fma", F32, "vjp", forward=fused)
def fma_vjp_reduces_in_two_stages(primals, grad, out):
    pairs = zip(primals, fma_terms(primals, grad), strict=True)
    return tuple(rounded(summed_to(terms, x.shape, in_two_stages), x.dtype) for x, terms in pairs)


@faulty(fma_vjp_reduces_in_two_stages, "wrong-shape")
def fma_vjp_tells_a_broadcast_by_its_size(primals, grad, out):
    """With a batch of one, a bias has as many elements as the result, so its gradient keeps that axis."""
    results = fma_vjp_reduces_in_two_stages(primals, grad, out)
    return tuple(np.reshape(g, grad.shape) if g.size == grad.size > 0 else g for g in results)


@faulty(fma_vjp_reduces_in_two_stages)
def fma_vjp_returns_early_on_an_empty_batch(primals, grad, out):
    """An expert that got no tokens launches nothing, so its weights' gradients are what the memory held."""
    if grad.size == 0:
        return tuple(np.full(x.shape, 0.37, x.dtype) for x in primals)
    return fma_vjp_reduces_in_two_stages(primals, grad, out)
