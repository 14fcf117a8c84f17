"""Quantisers, which give the values and their scales; and a product of quantised matrices."""

import numpy as np

from ....core.call import Array
from ....core.formats import BF16, E4M3, E5M2, F16, F32, find
from ..definition import bundled, normal
from ..steps import wide

_INPUTS = (BF16, F16, F32)


def _matrices(m: int = 64, n: int = 64, k: int = 512) -> tuple[Array, ...]:
    a, b = (normal(rows, k, spread=4).astype(E4M3.dtype) for rows in (m, n))
    return a, b, *(abs(normal(rows, 1, spread=0.004, centre=0.01)) for rows in (m, n))


def _rows(rows: int = 32, cols: int = 512) -> tuple[Array, ...]:
    x = normal(rows, cols)
    x[1:2] = 0
    return (x,)


@bundled(_matrices, formats=(E4M3, E5M2), to=("the result's dtype", *map(str, _INPUTS)))
def scaled_matmul(a: Array, b: Array, scale_a: Array, scale_b: Array, *, to: str = "bfloat16") -> Array:
    """(a * scale_a) @ (b * scale_b)^T.

    a is [m, k] and b is [n, k]. Each row of either has a float32 scale, in [m, 1] and [n, 1].
    """
    return (wide(a) @ wide(b).mT * scale_a * scale_b.mT).astype(find(to).dtype)


@bundled(_rows, formats=_INPUTS, eps="the least that a row's largest magnitude counts as")
def quantize_int8(x: Array, *, eps: float = 0.0) -> dict[str, Array]:
    """int8, with a float32 scale for each row."""
    scale = np.maximum(abs(wide(x)).max(-1, keepdims=True), eps) / 127
    values = np.rint(wide(x) / np.where(scale == 0, 1, scale))
    return {"values": values.clip(-127, 127).astype(np.int8), "scale": scale}
