"""An element-wise kernel: a formula over lanes, and how its operands lie in memory."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeAlias

import numpy as np

from ..formats import BF16, Format
from .lanes import DTYPES, Lanes, load, lookup, where

# One element of an operand: a real has one field, a complex two.
Record: TypeAlias = Sequence[Lanes]


@dataclass(frozen=True)
class Slot:
    """How one element of an operand lies in memory: `fields` neighbouring values of one type."""

    type: str
    fields: int = 1

    @cached_property
    def size(self) -> int:
        return DTYPES[self.type].itemsize * self.fields

    @cached_property
    def dtype(self) -> np.dtype[Any]:
        """A dtype for arrays that only kernels read."""
        return DTYPES[self.type] if self.fields == 1 else np.dtype(f"V{self.size}")

    def load(self, address: Lanes) -> Record:
        return load(address, self.type, self.fields)

    def placeholders(self, name: object) -> tuple[Lanes, ...]:
        """The fields of an argument, for tracing a formula."""
        return tuple(Lanes("argument", self.type, (), (name, i)) for i in range(self.fields))


def slot(fmt: Format) -> Slot:
    """How a format is stored. Those below 32 bits, and bool, travel as unsigned integers."""
    bits = fmt.part.bits
    kind = "f" if fmt.floating and bits >= 32 else "i" if fmt.name.startswith("int") else "u"
    return Slot(f"{kind}{bits}", fmt.bits // bits)


def widen(stored: Lanes, fmt: Format) -> Lanes:
    """The exact value of one stored component, as float32, or as float64 if it is one."""
    fmt = fmt.part
    if fmt.bits >= 32:
        return stored
    if fmt is BF16:
        return (stored.to("u32") << 16).view("f32")
    if not fmt.complete:
        return lookup(np.arange(256, dtype=np.uint8).view(fmt.dtype).astype(np.float32), stored.to("u64"))
    half = stored.to("u16")
    if fmt.bits == 8:  # move the fields to where float16 has them; the exponent's bias is corrected below
        size = half & 0x7F
        moved = size << (11 - fmt.precision)
        half = (half & 0x80) << 8 | (moved if fmt.infinities else where(size.equals(0x7F), 0x7E00, moved))
    value = half.view("f16").to("f32")
    return value if fmt.emin == -14 else value * 2.0 ** (fmt.emin + 14)


class Kernel:
    """`body` takes one record per input, then the uniforms, and gives one record per output.

    Uniforms are numbers of 8 bytes, the same for every element, that are given at each launch.
    """

    def __init__(
        self,
        name: str,
        inputs: Sequence[Slot],
        body: Callable[..., Sequence[Record]],
        uniforms: Slot | None = None,
        width: int = 0,  # the fewest elements at a time on the CPU, up to 64; more hide a long latency
    ) -> None:
        self.width = width
        self.name, self.inputs, self.body, self.uniforms = name, tuple(inputs), body, uniforms
        self.arguments = [slot.placeholders(i) for i, slot in enumerate(inputs)]
        self.constants = uniforms.placeholders("uniform") if uniforms else ()
        self.results = self.trace(self.arguments, self.constants)
        self.outputs = tuple(Slot(record[0].type, len(record)) for record in self.results)
        self.compiled: dict[object, Any] = {}  # each machine keeps its code here

    def trace(self, arguments: Sequence[Record], uniforms: Record) -> Sequence[Record]:
        return self.body(*arguments, uniforms) if self.uniforms else self.body(*arguments)

    @property
    def roots(self) -> list[Lanes]:
        return [x for record in self.results for x in record]
