"""Matrix products in plain floats. Their bits do not depend on the thread count."""

from math import prod

import numpy as np

from ...core.call import Array
from ...core.threads import one_blas_thread, threads

_ROWS, _DEPTH = 512, 1024  # of a tile
_SMALL = 2**20  # multiplications, below which BLAS does not repay holding it to one thread


def roundings(length: int) -> int:
    """The most roundings that a term of `multiply` passes through, whatever order BLAS adds in."""
    return min(length, _DEPTH) + length // _DEPTH + 1


def multiply(a: Array, b: Array) -> Array:
    """`a @ b`, of one dtype and one rank."""
    shape = (*np.broadcast_shapes(a.shape[:-2], b.shape[:-2]), a.shape[-2], b.shape[-1])
    out, length = np.empty(shape, a.dtype), a.shape[-1]

    @np.errstate(all="ignore")
    def tile(first: int) -> None:
        rows, total = a[..., first : first + _ROWS, :], out[..., first : first + _ROWS, :]
        np.matmul(rows[..., :_DEPTH], b[..., :_DEPTH, :], out=total)
        for k in range(_DEPTH, length, _DEPTH):
            total += rows[..., k : k + _DEPTH] @ b[..., k : k + _DEPTH, :]

    if prod(shape) * length < _SMALL:
        return np.asarray(np.einsum("...ij,...jk", a, b))
    from ..workers import each  # late, since most runs never need it

    with one_blas_thread():
        list(each(tile, range(0, shape[-2], _ROWS), threads()))
    return out
