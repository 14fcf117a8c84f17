"""A row's arrays. Each process makes them from short patterns, which is faster than sending them."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import lru_cache
from math import prod
from typing import Any

import numpy as np

from ...core.call import Array, Call, Shape
from ...core.formats import Format
from .workloads import Operand, Work

# A prime, so that rows of any usual width differ; long enough that no branch predictor learns it.
PERIOD = 65_521
SAMPLE = 4096
SPARE = 2**26  # bytes of earlier rows' arrays that are kept for later ones
# Arrays by their operand, dtype and first values.
Kept = dict[tuple[Operand, np.dtype[Any], bytes], Any]


@dataclass(frozen=True)
class Recipe:
    pattern: Call  # the row's call, with one period of values for each array
    work: Work
    out_shape: Shape
    out_format: Format

    def build(self, held: Kept | None = None, put: Callable[[Array], Any] = np.asarray) -> Call:
        """The whole call. `held` keeps its arrays, as `put` gives them, for a next call that shares some."""
        call, operands, held = self.pattern, self.work.operands, {} if held is None else held
        sources: list[tuple[Array | None, Operand]]
        sources = [*zip(call.inputs, operands, strict=True), *zip(call.tangents, operands, strict=False)]
        sources += [(grad, Operand(self.out_shape)) for grad in call.grads]
        keys = [None if x is None else (operand, x.dtype, x[:256].tobytes()) for x, operand in sources]
        spare = 0
        for old in [old for old in reversed(held) if old not in keys]:
            if (spare := spare + prod(old[0].shape) * old[1].itemsize) > SPARE:
                del held[old]
        for key, (pattern, operand) in zip(keys, sources, strict=True):
            if key and pattern is not None:  # it goes last, as the latest to be used
                held[key] = held.pop(key) if key in held else put(_spread(pattern, operand))
        arrays: list[Any] = [key and held[key] for key in keys]
        inputs, rest = tuple(arrays[: len(operands)]), tuple(arrays[len(operands) :])
        return replace(
            call, inputs=inputs, tangents=rest[: len(call.tangents)], grads=rest[len(call.tangents) :]
        )


def _spread(pattern: Array, operand: Operand) -> Array:
    if operand.values == "indices":  # a period would reach too few of the slots
        return np.random.default_rng(int(pattern[0])).integers(0, operand.extent, operand.shape)
    size = prod(operand.shape)
    # JAX shares an array's memory only where it starts on a cache line, and all kernels gain from that.
    space = np.empty(size * pattern.itemsize + 64, np.uint8)
    flat = space[-space.ctypes.data % 64 :][: size * pattern.itemsize].view(pattern.dtype)
    whole = size - size % pattern.size
    flat[:whole].reshape(-1, pattern.size)[:] = pattern
    flat[whole:] = pattern[: size - whole]
    return flat.reshape(operand.shape[::-1]).T if operand.transposed else flat.reshape(operand.shape)


@lru_cache(maxsize=16)
def pattern_of(values: str, fmt: Format, seed: int) -> Array:
    """One period of an operand's values; for indices, their seed."""
    random = np.random.default_rng(seed)
    if values == "indices":
        return np.array([seed])
    if not fmt.floating:
        return random.integers(0, 2 if fmt.kind == "bool" else 100, PERIOD).astype(fmt.dtype)
    if values == "factors":  # near one, so that a product of 2^24 stays finite
        return np.exp(random.uniform(-1, 1, PERIOD) * 2.0**-10).astype(fmt.dtype)
    if values == "terms":
        # Mostly positive, so that a sum does not cancel to noise; small, so that float16 holds 2^24 of them.
        sizes, signs = random.uniform(1, 2, (2, PERIOD)) * max(2.0**-11, fmt.normal), [-1, 1, 1, 1]
    else:
        sizes, signs = 2 ** random.uniform(-4, 4, (2, PERIOD)), [1] if values == "positive" else [-1, 1]
    real, imaginary = sizes * random.choice(signs, sizes.shape)
    return (real + 1j * imaginary if fmt.kind == "complex" else real).astype(fmt.dtype)  # type: ignore[no-any-return]


@lru_cache(maxsize=64)
def sample_places(size: int) -> Array:
    """The flat places at which an output is verified: both ends, and others all over."""
    if size <= SAMPLE:
        return np.arange(size)
    inner = np.random.default_rng(0).integers(0, size, SAMPLE - 128)
    return np.concatenate([np.arange(64), inner, np.arange(size - 64, size)])
