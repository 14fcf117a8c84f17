"""float64 matrix products by NumPy's BLAS.

A threaded BLAS gives other bits at other thread counts, so it runs on one thread, on tiles that depend on
the shapes alone, and the tiles are shared among threads.
"""

from concurrent.futures import ThreadPoolExecutor
from itertools import product
from math import nan
from typing import Any

import numpy as np

from ...core.call import Array
from ...core.compile.kernel import Kernel, Record, Slot
from ...core.compile.lanes import where
from ...core.targets.select import machine
from ...core.threads import one_blas_thread, threads
from ..words import Word, two_sum

_ROWS, _COLUMNS = 256, 512
_WORK = 2**23  # the fewest multiplications that are worth a thread
# 2^10 products of two whole numbers up to 2^21 add up exactly, in any order.
_DEPTH, _HEAD_BITS = 2**10, 21


def multiply(a: Array, b: Array, out: Array) -> None:
    """out = a @ b, where the batch axes broadcast."""
    a, b = (np.broadcast_to(x, (1, *out.shape[:-2], *x.shape[-2:])) for x in (a, b))
    out, (rows, columns) = out[None], out.shape[-2:]
    longest = int(np.argmax(out.shape[:-2]))
    work = out.size * a.shape[-1]
    step = max(out.shape[longest] * _WORK // work, 1)

    def tile(corner: tuple[int, ...]) -> None:
        batch: Any = (*[slice(None)] * longest, slice(corner[0], corner[0] + step), ...)
        i, j = slice(corner[1], corner[1] + _ROWS), slice(corner[2], corner[2] + _COLUMNS)
        with np.errstate(all="ignore"):
            np.matmul(a[*batch, i, :], b[*batch, :, j], out=out[*batch, i, j])

    corners = list(
        product(range(0, out.shape[longest], step), range(0, rows, _ROWS), range(0, columns, _COLUMNS))
    )
    workers = min(threads(), len(corners), work // _WORK)
    with one_blas_thread():
        if workers < 2:
            for corner in corners:
                tile(corner)
        else:
            with ThreadPoolExecutor(workers) as pool:
                list(pool.map(tile, corners))


def _split(x: Array, axis: int) -> tuple[Array, Array, Array]:
    """|x|, and x as head + tail. Along `axis`, the heads are 21-bit multiples of one power of two."""
    size = abs(x)
    rounder = np.ldexp(1.5, np.frexp(size.max(axis, keepdims=True))[1] + 52 - _HEAD_BITS)
    head = x + rounder  # rounds x to a multiple of the rounder's ulp; both subtractions are exact
    head -= rounder
    return size, head, x - head


def _join(total: Record, *records: Record) -> list[Record]:
    exact, first, second, terms, a_sum, a_tail, b_sum, b_tail = (x for record in records for x in record)
    # The two inexact products are off by at most _DEPTH * 2^-53 times `bound`; 1% more covers their sum.
    bound = a_sum * b_tail + a_tail * b_sum
    valid = (bound * (_DEPTH * 1.01 * 2.0**-53) <= terms * 2.0**-56) | terms.equals(0)
    return [(Word(*total) + Word(*two_sum(where(valid, exact, nan), first + second))).fields]


_JOIN = Kernel("join split products", [Slot("f64", n) for n in (2, 1, 1, 1, 1, 2, 2)], _join)


def multiply_wide(a: Array, b: Array, out: Array) -> None:
    """a @ b within 2^-56 of the terms' magnitudes before it is rounded; NaN where that cannot be shown.

    Each operand is split so that the product of the heads is exact (Ozaki). The other products are so small
    that their errors do not matter, unless an element's terms are far below its row's and column's largest.
    """
    total = np.zeros(out.shape, complex)
    exact, first, second, terms = np.empty((4, *out.shape))
    for start in range(0, a.shape[-1], _DEPTH):
        left, right = a[..., start : start + _DEPTH], b[..., start : start + _DEPTH, :]
        (a_size, a_head, a_tail), (b_size, b_head, b_tail) = _split(left, -1), _split(right, -2)
        multiply(a_head, b_head, exact)
        multiply(a_head, b_tail, first)
        multiply(a_tail, right, second)
        multiply(a_size, b_size, terms)
        # A complex array carries a pair: a sum of magnitudes, and the largest tail. |head| <= 2 |x|.
        row = 2 * a_size.sum(-1, keepdims=True) + 1j * abs(a_tail).max(-1, keepdims=True)
        column = b_size.sum(-2, keepdims=True) + 1j * abs(b_tail).max(-2, keepdims=True)
        machine("cpu").map(_JOIN, [total, exact, first, second, terms, row, column], [total])
    out[...] = total.real
