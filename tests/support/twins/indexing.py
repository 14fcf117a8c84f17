"""Scatter and gather: duplicates, the width of indices, and what becomes of an index out of range."""

import numpy as np

from .twin import BF16, F32, declare, rounded, single, wide

KERNELS = []
sound, faulty = declare(KERNELS)


def checked(indices, high, low=0):
    if np.any((indices < low) | (indices >= high)):
        raise IndexError("an index is out of range")
    return indices.astype(np.int64)


def offsets(shape, indices, dim):
    """Where each index points in a flat array of that shape."""
    coordinates = list(np.indices(indices.shape, sparse=True))
    coordinates[dim] = indices
    flat = 0
    for coordinate, extent in zip(coordinates, shape, strict=True):
        flat = flat * extent + coordinate
    return flat.ravel()


def slots(tensor, indices, dim):
    return offsets(tensor.shape, checked(indices, tensor.shape[dim]), dim)


def combined(tensor, where, value, update=np.add):
    out = tensor.flatten()
    update.at(out, where, value.ravel())
    return out.reshape(tensor.shape)


def added_in_range(tensor, indices, value, dim):
    indices = indices.astype(np.int64)
    keep = ((indices >= 0) & (indices < tensor.shape[dim])).ravel()
    return combined(tensor, offsets(tensor.shape, indices, dim)[keep], value.ravel()[keep])


def last_of_each(where):
    return len(where) - 1 - np.unique(where[::-1], return_index=True)[1]


@sound("scatter", F32, update="add", dim=0)
def scatter_add(tensor, indices, value, dim):
    return combined(tensor, slots(tensor, indices, dim), value)


@sound("scatter", F32, update="add", dim=0, factory=True)
def scatter_add_by_atomics():
    random = np.random.default_rng(0)

    def kernel(tensor, indices, value, dim):
        order = random.permutation(indices.size)
        return combined(tensor, slots(tensor, indices, dim)[order], value.ravel()[order])

    return kernel


@faulty(scatter_add, "lost-update", "dropped-term")
def scatter_add_is_not_atomic(tensor, indices, value, dim):
    out = tensor.flatten()
    out[slots(tensor, indices, dim)] += value.ravel()
    return out.reshape(tensor.shape)


@faulty(scatter_add, "lost-update", "dropped-term")
def scatter_add_conflicts_within_a_vector(tensor, indices, value, dim):
    """Gather, add and scatter in 16 lanes, with no test for two lanes that share a slot."""
    where = slots(tensor, indices, dim)
    keep = last_of_each(where + np.arange(len(where)) // 16 * tensor.size)
    return combined(tensor, where[keep], value.ravel()[keep])


@faulty(scatter_add, "dropped-term", "lost-update", "long-arrays", "vector-tail")
def scatter_add_grid_is_capped(tensor, indices, value, dim):
    return combined(tensor, slots(tensor, indices, dim)[:65536], value.ravel()[:65536])


@faulty(scatter_add, "dropped-term", "lost-update", "long-arrays")
def scatter_add_indices_are_int16(tensor, indices, value, dim):
    """An index past 32,767 turns negative, and the bounds test then skips it."""
    return added_in_range(tensor, checked(indices, tensor.shape[dim]).astype(np.int16), value, dim)


@faulty(scatter_add, "dropped-term", "lost-update")
def scatter_add_reads_uint8_as_signed(tensor, indices, value, dim):
    checked(indices, tensor.shape[dim])
    return added_in_range(tensor, indices.view(np.int8) if indices.dtype == np.uint8 else indices, value, dim)


@faulty(scatter_add, "dropped-term", "lost-update")
def scatter_add_takes_strides_from_the_indices(tensor, indices, value, dim):
    """Right only while the indices are as wide as the tensor."""
    shape = tensor.shape[:1] + indices.shape[1:]
    return combined(tensor, offsets(shape, checked(indices, len(tensor)), dim), value)


@faulty(scatter_add)
def scatter_add_skips_a_bad_index(tensor, indices, value, dim):
    return added_in_range(tensor, indices, value, dim)


@faulty(scatter_add)
def scatter_add_lets_the_extent_through(tensor, indices, value, dim):
    """The test has > for >=, and that one update lands outside the tensor."""
    return added_in_range(tensor, checked(indices, tensor.shape[dim] + 1), value, dim)


@sound("scatter", F32, update="add", dim=0, allow="wrap-indices")
def scatter_add_declares_wrapping(tensor, indices, value, dim):
    indices = checked(indices, len(tensor), -len(tensor))
    return scatter_add(tensor, np.where(indices < 0, indices + len(tensor), indices), value, dim)


@faulty(scatter_add_declares_wrapping, "dropped-term", "lost-update")
def scatter_add_wraps_by_the_magnitude(tensor, indices, value, dim):
    """abs(i) % n, the usual way round C's negative remainder."""
    return scatter_add(tensor, np.abs(checked(indices, len(tensor), -len(tensor))) % len(tensor), value, dim)


@faulty(scatter_add_declares_wrapping)
def scatter_add_wraps_large_indices_too(tensor, indices, value, dim):
    return scatter_add(tensor, indices.astype(np.int64) % len(tensor), value, dim)


@sound("scatter", F32, update="add", dim=0, allow="drop-indices")
def scatter_add_declares_dropping(tensor, indices, value, dim):
    return added_in_range(tensor, indices, value, dim)


@faulty(scatter_add_declares_dropping)
def scatter_add_clamps_and_does_not_drop(tensor, indices, value, dim):
    return added_in_range(tensor, np.minimum(indices.astype(np.int64), len(tensor) - 1), value, dim)


@sound("scatter", BF16, update="add", dim=-1)
def scatter_add_in_float32(tensor, indices, value, dim):
    return rounded(scatter_add(single(tensor), indices, single(value), dim), BF16)


@faulty(scatter_add_in_float32, "narrow-accumulator")
def scatter_add_in_bfloat16(tensor, indices, value, dim):
    return scatter_add(tensor, indices, value, dim)


def assigned(tensor, where, value, winners):
    out = tensor.flatten()
    out[where[winners]] = value.ravel()[winners]
    return out.reshape(tensor.shape)


@sound("scatter", F32, update="assign", dim=0)
def scatter_assign(tensor, indices, value, dim):
    where = slots(tensor, indices, dim)
    return assigned(tensor, where, value, last_of_each(where))


@sound("scatter", F32, update="assign", dim=0, allow="any-duplicate")
def scatter_assign_declares_any_winner(tensor, indices, value, dim):
    where = slots(tensor, indices, dim)
    return assigned(tensor, where, value, np.unique(where, return_index=True)[1])


@faulty(scatter_assign, "any-duplicate")
def scatter_assign_lets_the_first_win(tensor, indices, value, dim):
    return scatter_assign_declares_any_winner(tensor, indices, value, dim)


@sound("scatter", F32, "vjp", forward=scatter_assign, update="assign", dim=0)
def scatter_assign_vjp(primals, grad, out, winners=last_of_each):
    tensor, indices, value = primals
    where, kept, taken = slots(tensor, indices, 0), grad.flatten(), np.zeros(value.size, F32)
    won = winners(where)
    taken[won] = kept[where[won]]
    kept[where] = 0
    return kept.reshape(tensor.shape), None, taken.reshape(value.shape)


@faulty(scatter_assign_vjp, "gradient-to-duplicates")
def scatter_assign_vjp_pays_every_duplicate(primals, grad, out):
    return scatter_assign_vjp(primals, grad, out, winners=lambda where: slice(None))


def ordered(pattern):
    """Turns a float32's bits into an integer of the same order, -0 below +0, and back."""
    return pattern ^ (pattern >> 31 & 0x7FFFFFFF)


@sound("scatter", F32, update="max", dim=0)
def scatter_max_by_integer_atomics(tensor, indices, value, dim, key=ordered):
    where = slots(tensor, indices, dim)
    best = key(combined(key(tensor.view(np.int32)), where, key(value.view(np.int32)), np.maximum))
    return np.where(combined(np.isnan(tensor), where, np.isnan(value), np.logical_or), np.nan, best.view(F32))


@faulty(scatter_max_by_integer_atomics)
def scatter_max_compares_raw_bits(tensor, indices, value, dim):
    """atomicMax on the bits, which orders two negative numbers the wrong way round."""
    return scatter_max_by_integer_atomics(tensor, indices, value, dim, key=lambda pattern: pattern)


@faulty(scatter_max_by_integer_atomics, "ignore-nan")
def scatter_max_passes_over_nan(tensor, indices, value, dim):
    return scatter_max_by_integer_atomics(tensor, indices, np.where(np.isnan(value), -np.inf, value), dim)


@sound("scatter", F32, "vjp", forward=scatter_max_by_integer_atomics, update="max", dim=0)
def scatter_max_vjp(primals, grad, out, split=True):
    tensor, indices, value = primals
    where = slots(tensor, indices, 0).reshape(value.shape)
    own, won = (
        x.view(np.int32) == best.view(np.int32) for x, best in ((tensor, out), (value, out.ravel()[where]))
    )
    share = single(grad / combined(wide(own), where.ravel(), wide(won))) if split else grad
    return np.where(own, share, 0), None, np.where(won, share.ravel()[where], 0)


@faulty(scatter_max_vjp, "gradient-to-ties")
def scatter_max_vjp_pays_every_tie(primals, grad, out):
    return scatter_max_vjp(primals, grad, out, split=False)


@sound("gather", F32, dim=-1)
def gather(tensor, indices, dim):
    return tensor.ravel()[slots(tensor, indices, dim)].reshape(indices.shape)


@sound("gather", F32, dim=-1, allow="drop-indices")
def gather_declares_dropping(tensor, indices, dim):
    """A bad index reads a NaN that is put behind each line."""
    length, indices = tensor.shape[-1], indices.astype(np.int64)
    lines = np.concatenate([tensor, np.full((*tensor.shape[:-1], 1), np.nan, F32)], axis=-1)
    return gather(lines, np.where((indices < 0) | (indices > length), length, indices), dim)


@faulty(gather, "long-arrays", "vector-tail")
def gather_offsets_are_sixteen_bits(tensor, indices, dim):
    return tensor.ravel()[slots(tensor, indices, dim).astype(np.uint16)].reshape(indices.shape)


@faulty(gather)
def gather_wraps_a_negative_index(tensor, indices, dim):
    length = tensor.shape[dim]
    return gather(tensor, checked(indices, length, -length) % length, dim)


@faulty(gather, "long-arrays")
def gather_indices_pass_through_float16(tensor, indices, dim):
    """Autocast took the index tensor along, so odd indices above 2,048 are lost."""
    near = checked(indices, tensor.shape[dim]).astype(np.float16)
    return gather(tensor, np.minimum(wide(near), tensor.shape[dim] - 1), dim)


@faulty(gather, "zero-sign")
def gather_adds_into_zeros(tensor, indices, dim):
    return gather(tensor, indices, dim) + 0


@sound("gather", np.dtype(np.int64), dim=0)
def gather_integers(tensor, indices, dim):
    return gather(tensor, indices, dim)


@faulty(gather_integers, "narrow-precision")
def gather_integers_through_float64(tensor, indices, dim):
    return gather(np.minimum(wide(tensor), 2.0**63 - 1024), indices, dim).astype(np.int64)


@sound("gather", F32, "vjp", forward=gather, dim=-1)
def gather_vjp(primals, grad, out):
    return scatter_add(np.zeros_like(primals[0]), primals[1], grad, -1), None


@faulty(gather_vjp, "lost-update", "dropped-term")
def gather_vjp_assigns(primals, grad, out):
    return scatter_assign(np.zeros_like(primals[0]), primals[1], grad, -1), None
