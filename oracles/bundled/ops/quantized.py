"""Quantisers, which give the values and their scales; and a product of quantised matrices."""

from typing import Any

import numpy as np

from ....core.call import Array
from ....core.formats import BF16, E2M1, E4M3, E5M2, E8M0, F16, F32, Format, find
from ..definition import bundled, normal
from ..steps import binade, blocks, wide

_INPUTS = (BF16, F16, F32)
_MX: dict[str, Any] = {
    "rule": ("floor, as OCP specifies; or rceil, under which nothing saturates", "floor", "rceil"),
    "block": "how many neighbours in a row share a scale",
}


def _matrices(m: int = 64, n: int = 64, k: int = 512) -> tuple[Array, ...]:
    a, b = (normal(rows, k, spread=4).astype(E4M3.dtype) for rows in (m, n))
    return a, b, *(abs(normal(rows, 1, spread=0.004, centre=0.01)) for rows in (m, n))


def _rows(rows: int = 32, cols: int = 512) -> tuple[Array, ...]:
    x = normal(rows, cols)
    x[1:2] = 0
    return (x,)


def _edged(block: int, /, rows: int = 32, cols: int = 512) -> tuple[Array, ...]:
    """In every other block, the largest magnitude is zero, or at or beside where a rule changes its scale."""
    steps = np.array([0, 2.0**-23, 2.0**-10, 2.0**-7])  # to the next number in each dtype
    edges = np.array([*(2 - steps), 0, *(1.5 + steps), *(1.75 + steps)])
    x = normal(rows, cols)
    own = blocks(x, block).reshape(-1, block)[::2]
    k = np.arange(len(own))
    largest = edges[k % len(edges)] * (-1) ** k
    own[:] = np.rint(own.clip(-1, 1) * 32) / 32  # with many ties
    own[k, k % block] = largest
    own *= np.where(largest, 2.0 ** (k % 7 - 3), 0)[:, None]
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


@bundled(_edged, formats=_INPUTS, to=("the values' dtype", E4M3.name, E5M2.name), **_MX)
def quantize_mxfp8(
    x: Array, *, rule: str = "floor", block: int = 32, to: str = E4M3.name
) -> dict[str, Array]:
    """float8, with a power of two for each block."""
    return _microscaled(x, find(to), rule, block)


@bundled(_edged, formats=_INPUTS, **_MX)
def quantize_mxfp4(x: Array, *, rule: str = "floor", block: int = 32) -> dict[str, Array]:
    """float4, with a power of two for each block."""
    return _microscaled(x, E2M1, rule, block)


def _microscaled(x: Array, fmt: Format, rule: str, block: int) -> dict[str, Array]:
    rows = blocks(wide(x), block)
    amax = np.maximum(abs(rows).max(-1), E8M0.tiny * 2.0**fmt.emax)
    scales = binade(amax) / 2.0**fmt.emax  # the largest lands in the format's top binade
    if rule == "rceil":
        scales = np.where(np.ceil(amax / scales) > fmt.largest, 2 * scales, scales)
    scales = scales.astype(E8M0.dtype)
    values = (rows / wide(scales)[..., None]).clip(-fmt.largest, fmt.largest)
    return {"values": values.astype(fmt.dtype).reshape(x.shape), "scales": scales}


@bundled(
    _edged,
    formats=_INPUTS,
    tensor_scale="a factor in all scales; usually the tensor's amax / (448 * 6)",
    min_scale="the least scale of a block, as in torchao; 0 for no limit",
    block=_MX["block"],
)
def quantize_nvfp4(
    x: Array, *, tensor_scale: float = 1.0, min_scale: float = 2**-6, block: int = 16
) -> dict[str, Array]:
    """float4, with a float8 scale for each block."""
    rows = blocks(wide(x), block)
    scales = (abs(rows).max(-1) / 6 / tensor_scale).clip(min_scale, 448).astype(E4M3.dtype)
    divisors = wide(scales)[..., None] * tensor_scale
    values = (rows / np.where(divisors == 0, np.inf, divisors)).clip(-6, 6)
    return {"values": values.astype(E2M1.dtype).reshape(x.shape), "scales": scales}
