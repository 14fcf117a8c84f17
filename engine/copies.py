"""Copies and conversions, on either machine."""

from functools import cache

from ..core.compile.kernel import Kernel, Record, slot, widen
from ..core.formats import Format, of
from ..core.targets.machine import Machine, Tensor
from .rounding import encode


@cache
def converter(old: Format, new: Format) -> Kernel:
    """One rounding. A complex number becomes real by dropping its imaginary part."""

    def body(x: Record) -> list[Record]:
        if old is new:
            return [x]
        parts = [encode(widen(part, old), new) for part in x]
        return [[*parts, parts[0].like(0)][: slot(new).fields]]

    return Kernel(f"copy {old} to {new}", [slot(old)], body)


def set_aside(on: Machine, x: Tensor) -> Tensor:
    """A copy of an input that the output is about to overwrite."""
    on.unrepeatable()  # a repeat that gave up half-way would start again from the overwritten input
    return convert(on, x, of(x.dtype))


def convert(on: Machine, x: Tensor, fmt: Format) -> Tensor:
    """A new, contiguous array."""
    out = on.empty(x.shape, fmt.dtype)
    on.map(converter(of(x.dtype), fmt), (x,), (out,))
    return out
