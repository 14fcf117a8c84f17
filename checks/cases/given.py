"""From the literals that a user gives to the calls of an op."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from math import prod
from pathlib import Path

import numpy as np

from ...core import formats
from ...core.call import Array, Call, Params, Shape
from ...core.errors import InputError
from ...core.formats import Format
from ...core.ops import SIGNATURES
from ...core.signature import Signature
from ...oracles.ops import ORACLES
from ..io.arrays import check_shape, convert, naming
from ..io.document import flaw
from ..io.literals import Literal, Operand, plain, read_operand


def read_inputs(
    op: str, fmt: Format, params: Params, literals: Sequence[Literal], folder: Path, keep_files: bool = False
) -> list[Operand]:
    """Each in the dtype that the signature gives it, unless it names one.

    With `keep_files`, an array file keeps its own dtype too.
    """
    signature, operands = SIGNATURES[op], []
    params = signature.read_params(params)
    for own, literal in zip(signature.inputs, literals, strict=True):
        with naming(f"input {own.name}"):
            wanted = None if own.indices else own.format(fmt, params)
            operands.append(read_operand(literal, wanted, folder, keep_files and own.dtype is None))
    return operands


def _in_dtypes(op: Signature, fmt: Format, params: Params, inputs: Sequence[Array]) -> tuple[Array, ...]:
    """Arrays of different dtypes stay as they are, unless the user named a dtype that is wider than all."""
    for own, x in zip(op.inputs, inputs, strict=True):
        found, wanted = formats.of(x.dtype), own.format(fmt, params)
        if own.indices and found.kind != "integer":
            raise InputError(f"input {own.name} of {op.name} is {found}, and must have an integer dtype")
        if not (own.indices or (found is wanted if own.dtype else formats.holds(wanted, found))):
            raise InputError(f"input {own.name} of {op.name} is {found}, and must be {wanted}")
    shared = [formats.of(x.dtype) for own, x in zip(op.inputs, inputs, strict=True) if own.dtype is None]
    if not shared or formats.narrowest_holding(shared) is fmt:
        return tuple(inputs)
    return tuple(x if own.dtype else convert(x, fmt) for own, x in zip(op.inputs, inputs, strict=True))


def forward_call(op: str, fmt: Format, operands: Sequence[Operand], given: Params) -> Call:
    """A call whose dtypes, shapes and params are known to fit."""
    signature = SIGNATURES[op]
    signature.common_format([fmt])  # it refuses a dtype that the op lacks
    inputs, given = signature.unwrap(signature, operands, given)
    params = signature.read_params(given)
    call = Call(signature.name, fmt, "forward", _in_dtypes(signature, fmt, params, inputs), params)
    for due in filter(None, signature.due(call)):
        with naming("the output"):
            check_shape(due.shape)
    return call


def _differentiable(forward: Call) -> Signature:
    if "vjp" not in (op := SIGNATURES[forward.op]).modes(forward.fmt):
        raise InputError(f"{op.name} has no derivative in {forward.fmt}")
    return op


def jvp_call(forward: Call, literals: Mapping[str, Literal], folder: Path) -> Call:
    """The tangents are by the name of their input. One that is left out is zero."""
    tangents = list[Array | None]()
    for own, x in zip(_differentiable(forward).inputs, forward.inputs, strict=True):
        with naming(f"tangent {own.name}"):
            literal, fmt = literals.get(own.name, "0"), formats.of(x.dtype)
            tangents.append(read_like(literal, fmt, x.shape, folder) if own.differentiable else None)
    return replace(forward, mode="jvp", tangents=tuple(tangents))


def vjp_call(
    forward: Call, literals: Mapping[str, Literal], folder: Path, widened: Format | None = None
) -> Call:
    """The gradients are by the name of their output, and likewise. A widened result's is as wide."""
    op, grads = _differentiable(forward), list[Array | None]()
    flat = ORACLES[forward.op].traced
    for own, due in zip(op.outputs, op.due(replace(forward, mode="jvp"), widened), strict=True):
        with naming(f"grad {own.name}" if op.outputs[1:] else "grad"):
            grads.append(due and read_like(literals.get(own.name, "0"), *due, folder, flat))
    return replace(forward, mode="vjp", grads=tuple(grads))


def read_like(literal: Literal, fmt: Format, shape: Shape, folder: Path, flat: bool = False) -> Array:
    """An array whose format and shape are known. A single number fills it; with `flat`, so does one list."""
    array = plain(read_operand(literal, fmt, folder))
    try:
        array = convert(array, fmt)
    except InputError as error:
        raise flaw(literal, error) from None
    if array.shape == shape:
        return array
    if flat and array.shape == (prod(shape),):
        return array.reshape(shape)
    if array.ndim and (array.size or 0 not in shape):
        raise flaw(literal, f"its shape is {array.shape}, and must be {shape}")
    return np.full(shape, array) if array.size else array.reshape(shape)
