"""Arrays and calls to their bit-for-bit records, and back."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ...core import formats
from ...core.call import Array, Call, Mode, Outputs
from ...core.errors import InputError
from ...core.ops import SIGNATURES
from ...core.signature import Operand
from ..results import Layout, Stored, Witness
from .arrays import unpadded

# A layout may spread an array over this many elements.
MAX_SPREAD = 2**28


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
    if view.tobytes() != array.tobytes():
        raise InputError("the layout puts different values in one place")
    return view


def hex_words(array: Array) -> str:
    raw = formats.of(array.dtype).raw
    words = np.ascontiguousarray(array).reshape(-1).view(raw).astype(raw.newbyteorder(">"))
    return words.tobytes().hex(" ", raw.itemsize)


def store(array: Array) -> Stored:
    return Stored(formats.of(array.dtype).name, list(array.shape), hex_words(array), layout_of(array))


def restore(stored: Stored) -> Array:
    fmt = formats.find(stored.dtype)
    try:
        words = np.frombuffer(bytes.fromhex(stored.bits), fmt.raw.newbyteorder(">"))
        array = words.astype(fmt.raw).view(fmt.dtype).reshape(stored.shape)
    except ValueError:
        raise InputError(f"the stored bits are no {fmt} array of shape {stored.shape}") from None
    return lay_out(unpadded(array), stored.layout)


def store_call(call: Call) -> dict[str, Any]:
    """The fields of a witness that record its call."""
    op = SIGNATURES[call.op]

    def named(operands: Sequence[Operand], arrays: Outputs) -> dict[str, Stored]:
        return {own.name: store(x) for own, x in zip(operands, arrays, strict=False) if x is not None}

    grads = named(op.outputs, call.grads)
    return {
        "inputs": named(op.inputs, call.inputs),
        "params": dict(call.params),
        "tangents": named(op.inputs, call.tangents),
        "grad": None if op.outputs[1:] else grads.pop(op.outputs[0].name, None),
        "grads": grads,
    }


def call_of(witness: Witness, op: str, dtype: str, mode: Mode) -> Call:
    """The call that a witness records."""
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
