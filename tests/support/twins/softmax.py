"""Softmax in three passes and online, with masks, and its derivatives."""

import numpy as np

from .twin import BF16, F16, F32, as_rows, declare, in_order, libm, named_after, rounded, single, tiles, wide

KERNELS = []
sound, faulty = declare(KERNELS)

LOWEST = np.finfo(F32).min


def by_rows(core):
    """Makes a kernel of a function of float32 rows, of which there is at least one and none is empty."""

    @named_after(core)
    def kernel(x, axis):
        if x.size == 0:
            return x.copy()
        rows, shape = as_rows(x, [axis])
        out = rounded(core(single(rows)), x.dtype).reshape(*shape, -1)
        return np.moveaxis(out, -1, axis).reshape(x.shape)

    return kernel


def exp(x):
    return libm(np.exp, x)


def top(rows):
    return rows.max(axis=1, keepdims=True)


def total(rows):
    return rows.sum(axis=1, keepdims=True)


def weights(rows):
    return exp(rows - top(rows))


def normalised(rows):
    return rows / total(rows)


def online(rows, size=128, rescale=lambda old, new: exp(old - new), start=LOWEST):
    """A running maximum and sum. The maximum starts finite, so a tile of -inf gives no inf - inf."""
    peak, mass = np.full((len(rows), 1), start, F32), 0
    for tile in tiles(rows.shape[1], size):
        higher = np.maximum(peak, top(rows[:, tile]))
        mass = mass * rescale(peak, higher) + total(exp(rows[:, tile] - higher))
        peak = higher
    return exp(rows - peak) / mass


@sound("softmax", F32, axis=-1)
@by_rows
def softmax_in_three_passes(rows):
    return normalised(weights(rows))


@sound("softmax", F32, axis=-1)
@by_rows
def softmax_online(rows):
    return online(rows)


@sound("softmax", F32, axis=-1)
@by_rows
def softmax_by_exp2_and_reciprocal(rows):
    powers = libm(np.exp2, (rows - top(rows)) * 1.4426950408889634)
    return powers * (1 / total(powers))


@faulty(softmax_online, "long-arrays")
@by_rows
def softmax_online_never_rescales(rows):
    return online(rows, rescale=lambda old, new: 1)


@faulty(softmax_online, "long-arrays")
@by_rows
def softmax_online_rescales_in_base_two(rows):
    """The tiles use exp and the correction exp2, without its factor log2(e)."""
    return online(rows, size=1024, rescale=lambda old, new: np.exp2(old - new))


@faulty(softmax_online)
@by_rows
def softmax_online_is_nan_after_a_masked_tile(rows):
    """The maximum starts at -inf, so a row that opens with a masked tile meets inf - inf."""
    return online(rows, size=64, start=-np.inf)


@faulty(softmax_online)
@by_rows
def softmax_is_nan_after_a_masked_vector(rows):
    """The same with four lanes, as in [-inf, -inf, -inf, -inf, 10]."""
    return np.where(top(rows[:, :4]) == -np.inf, np.nan, normalised(weights(rows)))


@faulty(softmax_online, "dropped-term", "vector-tail", "long-arrays")
@by_rows
def softmax_stops_at_the_first_masked_tile(rows):
    """An early exit meant for causal masks, which loses what lies behind a gap."""
    masked = np.maximum.reduceat(rows, np.arange(0, rows.shape[1], 32), axis=1) == -np.inf
    ended = np.logical_or.accumulate(masked & np.logical_or.accumulate(~masked, axis=1), axis=1)
    return normalised(weights(np.where(ended[:, np.arange(rows.shape[1]) // 32], -np.inf, rows)))


@faulty(softmax_in_three_passes, "long-arrays")
@by_rows
def softmax_is_uniform_on_long_rows(rows):
    """The path for rows above 512 reads a buffer that nothing filled, though it does apply the mask."""
    return normalised(weights(np.where(np.isfinite(rows), 0, rows) if rows.shape[1] > 512 else rows))


@faulty(softmax_in_three_passes, "long-arrays")
@by_rows
def softmax_normalises_each_block_alone(rows):
    return np.hstack([normalised(weights(rows[:, tile])) for tile in tiles(rows.shape[1], 4096)])


@faulty(softmax_in_three_passes, "intermediate-overflow", "intermediate-underflow", "flushed-subnormals")
@by_rows
def softmax_subtracts_nothing(rows):
    return normalised(exp(rows))


@faulty(softmax_in_three_passes, "intermediate-underflow", "flushed-subnormals")
@by_rows
def softmax_maximum_starts_at_zero(rows):
    """A row that lies wholly below -104 gives 0 / 0."""
    return normalised(exp(rows - np.maximum(top(rows), 0)))


@faulty(softmax_in_three_passes, "intermediate-overflow", "long-arrays")
@by_rows
def softmax_maximum_is_of_the_first_block(rows):
    """Any shift gives the same result, until a later element is 89 above it."""
    first = top(rows[:, :256])
    return normalised(exp(rows - np.where(first == -np.inf, top(rows), first)))


@faulty(softmax_in_three_passes, "vector-tail")
@by_rows
def softmax_pads_with_zeros(rows):
    """The masked load has other=0 for -inf, so the padding takes a share."""
    return normalised(weights(np.pad(rows, [(0, 0), (0, -rows.shape[1] % 8)])))[:, : rows.shape[1]]


@faulty(softmax_in_three_passes, "dropped-term", "vector-tail", "long-arrays")
@by_rows
def softmax_sum_drops_a_partial_block(rows):
    powers = weights(rows)
    return powers / total(powers[:, : max(1, rows.shape[1] // 1024) * 1024])


@faulty(softmax_in_three_passes)
@by_rows
def softmax_adds_an_epsilon(rows):
    powers = weights(rows)
    return powers / (total(powers) + 1e-5)


@faulty(softmax_in_three_passes)
@by_rows
def softmax_clamps_its_exponent(rows):
    """A fast exp that stops at -87, so a masked element gets 1.6e-38."""
    return normalised(exp(np.maximum(rows - top(rows), -87)))


@faulty(softmax_in_three_passes)
@by_rows
def softmax_masks_with_minus_ten_thousand(rows):
    """Shows only in a masked row whose other elements are as low."""
    return normalised(weights(np.where(rows == -np.inf, -1e4, rows)))


@faulty(softmax_in_three_passes, "ignore-nan", "dropped-term")
@by_rows
def softmax_takes_nan_for_a_mask(rows):
    return normalised(weights(np.where(np.isnan(rows), -np.inf, rows)))


@faulty(softmax_in_three_passes, "narrow-precision", "flushed-subnormals", "intermediate-underflow")
@by_rows
def softmax_keeps_exponentials_in_float16(rows):
    return normalised(single(weights(rows).astype(F16)))


@sound("softmax", BF16, axis=-1)
@by_rows
def softmax_in_float32(rows):
    return normalised(weights(rows))


def narrow_steps(rows):
    powers = single(exp((rows - top(rows)).astype(BF16)))
    return powers / single(total(powers).astype(BF16))


@sound("softmax", BF16, axis=-1, allow="narrow-steps")
@by_rows
def softmax_declares_narrow_steps(rows):
    return narrow_steps(rows)


@faulty(softmax_in_float32)
@by_rows
def softmax_rounds_every_step(rows):
    return narrow_steps(rows)


@faulty(softmax_in_float32, "narrow-accumulator")
@by_rows
def softmax_sums_in_bfloat16(rows):
    powers = weights(rows)
    return powers / single(in_order(powers.astype(BF16)))[:, None]


@sound("softmax", F32, axis=0)
@by_rows
def softmax_down_columns(rows):
    return normalised(weights(wide(rows)))


@faulty(softmax_down_columns)
def softmax_ignores_its_axis(x, axis):
    return softmax_down_columns(x, -1)


@sound("softmax", F32, axis=1)
@by_rows
def softmax_over_channels(rows):
    return normalised(weights(rows))


@faulty(softmax_over_channels)
def softmax_flattens_from_its_axis_on(x, axis):
    """What ONNX did before opset 13."""
    return softmax_over_channels(x.reshape(len(x), x.size // max(1, len(x))), 1).reshape(x.shape)


def pulled_back(y, grad, part=slice(None)):
    """y (g - sum(y g)) along the last axis. The Jacobian is symmetric, so this is the jvp too."""
    terms = np.atleast_1d(y * grad)
    return (y * (grad - terms[..., part].sum(axis=-1, keepdims=True))).reshape(grad.shape)


def wide_softmax(x):
    powers = np.exp(wide(x) - np.atleast_1d(wide(x)).max(axis=-1, keepdims=True, initial=-np.inf))
    return (powers / powers.sum(axis=-1, keepdims=True)).reshape(x.shape)


@sound("softmax", F32, "jvp", forward=softmax_in_three_passes, axis=-1)
def softmax_jvp_in_float64(primals, tangents):
    return single(pulled_back(wide_softmax(primals[0]), wide(tangents[0])))


@faulty(softmax_jvp_in_float64, "missing-term", "dropped-term")
def softmax_jvp_is_only_the_diagonal(primals, tangents):
    y = wide_softmax(primals[0])
    return single(y * (1 - y) * tangents[0])


@sound("softmax", BF16, "vjp", forward=softmax_in_float32, axis=-1)
def softmax_vjp_from_the_output(primals, grad, out):
    return (rounded(pulled_back(wide(out), wide(grad)), BF16),)


@faulty(softmax_vjp_from_the_output, "dropped-term", "long-arrays", "vector-tail")
def softmax_vjp_sums_one_block(primals, grad, out):
    return (rounded(pulled_back(wide(out), wide(grad), slice(1024)), BF16),)


@faulty(softmax_vjp_from_the_output, "division-by-zero", "intermediate-underflow")
def softmax_vjp_is_nan_under_a_mask(primals, grad, out):
    """A rule for log-softmax used again, with y divided out and multiplied back."""
    y = wide(out)
    return (rounded(pulled_back(y, wide(grad)) / y * y, BF16),)
