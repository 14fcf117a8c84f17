"""Arrays and calls to their bit-for-bit records, and back."""

import math
import zlib
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from ...core import formats
from ...core.call import Array, Call, Mode, Outputs
from ...core.errors import InputError
from ...core.ops import SIGNATURES
from ...core.signature import Operand
from ..results import Excerpt, Layout, Stored, Witness
from .arrays import bytes_of, in_blocks, unpadded

# A layout may spread an array over this many elements.
MAX_SPREAD = 2**28
MOST_STORED = 2**12  # elements of a call that a report or a case file spells out
_HEAD = 16  # elements in an excerpt


def layout_of(array: Array) -> Layout | None:
    if array.flags.c_contiguous:
        return None
    strides = [stride // array.itemsize for stride in array.strides]
    return Layout(strides, -sum(min(0, s * (n - 1)) for s, n in zip(strides, array.shape, strict=True)))


def lay_out(array: Array, layout: Layout | None) -> Array:
    """The same elements in a new buffer, placed as `layout` says."""
    if layout is None or array.size == 0:
        return array
    if len(layout.strides) != array.ndim:
        raise InputError(f"the layout has {len(layout.strides)} strides for {array.ndim} axes")
    reach = [s * (n - 1) for s, n in zip(layout.strides, array.shape, strict=True)]
    if layout.offset + sum(r for r in reach if r < 0) < 0:
        raise InputError("the layout reaches before the start of its buffer; raise its offset")
    size = layout.offset + sum(r for r in reach if r > 0) + 1
    if max(size, *map(abs, layout.strides), 0) > MAX_SPREAD:
        raise InputError(f"the layout spreads over more than {MAX_SPREAD:,} elements")
    buffer = np.zeros(size, array.dtype)[layout.offset :]
    view = np.ndarray(
        array.shape,
        array.dtype,
        buffer.base,
        layout.offset * array.itemsize,
        [s * array.itemsize for s in layout.strides],
    )
    view[...] = array
    if any(x.tobytes() != y.tobytes() for x, y in zip(in_blocks(view), in_blocks(array), strict=True)):
        raise InputError("the layout puts different values in one place")
    return view


def hex_words(array: Array) -> str:
    raw = formats.of(array.dtype).raw
    words = np.ascontiguousarray(array).reshape(-1).view(raw).astype(raw.newbyteorder(">"))
    return words.tobytes().hex(" ", raw.itemsize)


def store(array: Array) -> Stored:
    return Stored(formats.of(array.dtype).name, list(array.shape), hex_words(array), layout_of(array))


def _excerpt(array: Array) -> Stored:
    if array.size <= _HEAD:
        return store(array)
    crc = 0
    for data in bytes_of(array):
        crc = zlib.crc32(data, crc)
    kept = Excerpt(hex_words(array.flat[:_HEAD]), crc)
    return Stored(formats.of(array.dtype).name, list(array.shape), "", layout_of(array), kept)


def size_of(witness: Witness) -> int:
    return sum(math.prod(x.shape) for x in witness.arrays)


def abridged(witness: Witness) -> Witness:
    """As a report keeps it."""
    if not witness.whole or size_of(witness) <= MOST_STORED:
        return witness

    def cut(x: Stored) -> Stored:
        return replace(_excerpt(restore(replace(x, layout=None))), layout=x.layout)

    groups: dict[str, Any] = {
        key: {name: cut(x) for name, x in getattr(witness, key).items()}
        for key in ("inputs", "tangents", "grads")
    }
    return replace(witness, **groups, grad=witness.grad and cut(witness.grad))


def restore(stored: Stored) -> Array:
    fmt = formats.find(stored.dtype)
    try:
        words = np.frombuffer(bytes.fromhex(stored.bits), fmt.raw.newbyteorder(">"))
        array = words.astype(fmt.raw).view(fmt.dtype).reshape(stored.shape)
    except ValueError:
        raise InputError(f"the stored bits are no {fmt} array of shape {stored.shape}") from None
    return lay_out(unpadded(array), stored.layout)


def store_call(call: Call, most: int = MOST_STORED) -> dict[str, Any]:
    """The fields of a witness that record its call; of one with more than `most` elements, excerpts."""
    op, keep = SIGNATURES[call.op], store if sum(x.size for x in call.arrays) <= most else _excerpt

    def named(operands: Sequence[Operand], arrays: Outputs) -> dict[str, Stored]:
        return {own.name: keep(x) for own, x in zip(operands, arrays, strict=False) if x is not None}

    grads = named(op.outputs, call.grads)
    return {
        "inputs": named(op.inputs, call.inputs),
        "params": dict(call.params),
        "tangents": named(op.inputs, call.tangents),
        "grad": None if op.outputs[1:] else grads.pop(op.outputs[0].name, None),
        "grads": grads,
    }


def call_of(witness: Witness, op: str, dtype: str, mode: Mode) -> Call:
    """The call of a witness that is whole."""
    tangents = [witness.tangents.get(name) for name in witness.inputs] if mode == "jvp" else []
    grads = (
        [witness.grad or witness.grads.get(y.name) for y in SIGNATURES[op].outputs] if mode == "vjp" else []
    )
    return Call(
        op,
        formats.find(dtype),
        mode,
        tuple(restore(x) for x in witness.inputs.values()),
        witness.params,
        tuple(restore(t) if t else None for t in tangents),
        tuple(restore(g) if g else None for g in grads),
    )
