"""What a caller passes, as arrays of one format on one machine."""

from collections.abc import Sequence
from contextlib import suppress
from functools import cache
from math import inf
from typing import Any

import numpy as np

from ..core import formats
from ..core.call import Array, Params, Shape
from ..core.errors import InputError
from ..core.formats import F64, Format, holds
from ..core.shapes import MAX_RANK, check_rank
from ..core.signature import Signature
from ..core.targets.machine import DeviceArray, Machine, Tensor, restride
from ..core.targets.select import machine
from .copies import convert

_INDICES = frozenset(np.dtype(fmt.name) for fmt in formats.INTEGERS)


def on_device(x: object) -> bool:
    if isinstance(x, dict):
        return any(map(on_device, x.values()))
    return isinstance(x, DeviceArray)


def _is_plain(x: object) -> bool:
    """Python numbers and lists have no dtype of their own, and take that of the arrays beside them."""
    return isinstance(x, int | float | complex | list | tuple) and not isinstance(x, np.generic)


def as_array(x: Any, what: str) -> Tensor:
    """A host array, or a device array as it is."""
    if isinstance(x, DeviceArray):
        check_rank(x.shape, what)
        return x
    if isinstance(x, np.ndarray) and type(x) is not np.ndarray and np.ma.isMaskedArray(x):
        raise InputError(f"{what} is a masked array, and the engine would ignore its mask")
    try:
        array: Array = np.asarray(x)
        if array.dtype == object and _is_plain(x):  # integers beyond 64 bits
            array = _as_floats(x, F64)
        formats.of(array.dtype)
    except (ValueError, TypeError, RuntimeError) as error:
        cause = "its rows differ in length" if "inhomogeneous" in str(error) else error
        raise InputError(f"{what} is no array of numbers: {cause}") from None
    check_rank(array.shape, what)
    return array if array.dtype.isnative else array.astype(array.dtype.newbyteorder("="))


def _as_float(x: Any, fmt: Format) -> Any:
    """An integer as a float64 that rounds to `fmt` as the integer itself does."""
    if not isinstance(x, int | np.integer):
        return x
    size, cut = abs(int(x)), max(abs(int(x)).bit_length() - 53, 0)
    if fmt.part is not F64:  # to odd: the last bit says whether any was lost
        size = (size >> cut | bool(size % 2**cut)) << cut
    return (float(size) if size < 2**1024 - 2**970 else inf) * (-1 if x < 0 else 1)


def _as_floats(x: Any, fmt: Format) -> Array:
    objects = np.array(x, object)
    return np.reshape([_as_float(one, fmt) for one in objects.flat], objects.shape)


def _plain_in_format(x: Any, array: Array, fmt: Format, what: str) -> Array:
    """`array` is NumPy's reading of `x`, which rounds an integer above 2^53 if it stands beside a float."""
    wide = array.astype(np.result_type(array, np.float64))
    exact = not (abs(wide.real) >= 2**53).any()
    if fmt.floating:
        return np.asarray(convert(machine("cpu"), wide if exact else _as_floats(x, fmt), fmt))
    array = array if exact else np.array(x, object)
    with np.errstate(invalid="ignore"), suppress(OverflowError, ValueError):
        cast = array.astype(fmt.dtype)
        if np.array_equal(cast, array):
            return cast
    raise InputError(f"{what} holds a value that is no {fmt}")


def in_format(on: Machine, x: Any, fmt: Format, what: str) -> Tensor:
    """`x` on the machine, in `fmt`. Only a plain number is ever rounded, and then once."""
    if type(x) is np.ndarray and x.dtype is fmt.dtype:
        return on.put(x)
    array = as_array(x, what)
    own = formats.of(array.dtype)
    if _is_plain(x) and own is not fmt and (fmt.kind == "complex" or own.kind != "complex"):
        assert isinstance(array, np.ndarray)
        return on.put(_plain_in_format(x, array, fmt, what))
    if not holds(fmt, own):
        raise InputError(f"{what} is {own}, and must be {fmt}")
    placed = array if isinstance(array, DeviceArray) else on.put(array)
    return placed if own is fmt else convert(on, placed, fmt)


def _positions(on: Machine, x: Any, what: str) -> Tensor:
    array = as_array(x, what)
    if _is_plain(x) and not array.size:
        array = np.empty(array.shape, np.int64)
    if formats.of(array.dtype).kind != "integer":
        raise InputError(f"{what} is {array.dtype}, and must have an integer dtype")
    return array if isinstance(array, DeviceArray) else on.put(array)


@cache
def _formats_by_dtype(op: Signature) -> dict[np.dtype[Any], Format]:
    return {fmt.dtype: fmt for fmt in op.formats}


def _ready(op: Signature, inputs: Sequence[Any]) -> Format | None:
    """The format, if the inputs are host arrays that need no conversion."""
    dtype: Any = getattr(inputs[0], "dtype", None)
    for k, own in enumerate(op.inputs):
        x = inputs[k]
        if (
            type(x) is not np.ndarray
            or x.ndim > MAX_RANK
            or not (x.dtype in _INDICES if own.indices else x.dtype is dtype)
        ):
            return None
    fmt = _formats_by_dtype(op).get(dtype)
    return fmt if fmt is not None and fmt.dtype is dtype else None


def bind(
    op: Signature, on: Machine, inputs: Sequence[Any], given: Params
) -> tuple[Format, Params, Sequence[Tensor]]:
    """The format, the complete params and the inputs."""
    if len(inputs) != len(op.inputs):
        raise InputError(
            f"{op.name} takes {len(op.inputs)} inputs ({', '.join(op.input_names)}), not {len(inputs)}"
        )
    if ready := _ready(op, inputs):
        return ready, op.read_params(given), inputs if on.target == "cpu" else [on.put(x) for x in inputs]
    inputs, given = op.unwrap(op, inputs, given)
    named = [
        (x, f"input {own.name} of {op.name}", own.indices) for own, x in zip(op.inputs, inputs, strict=True)
    ]
    found = [(formats.of(as_array(x, what).dtype), _is_plain(x)) for x, what, index in named if not index]
    fmt = op.common_format([f for f, plain in found if not plain], [f for f, plain in found if plain])
    arrays = [_positions(on, x, what) if index else in_format(on, x, fmt, what) for x, what, index in named]
    return fmt, op.read_params(given), arrays


def shaped(on: Machine, x: Any, fmt: Format, shape: Shape, what: str) -> Tensor:
    """A tangent or a gradient of this shape. A plain number stands for an array full of it."""
    array = in_format(on, x, fmt, what)
    if array.shape == shape:
        return array
    if array.ndim:
        raise InputError(f"{what} has shape {array.shape}, and must have {shape}")
    return restride(array, shape, (0,) * len(shape))


def bind_tangents(
    op: Signature, on: Machine, fmt: Format, inputs: Sequence[Tensor], tangents: Sequence[Any]
) -> list[Tensor | None]:
    """One for each input. None means zero, and an index input's may be left out."""
    if len(tangents) == len(op.tangent_names):
        given = iter(tangents)
        tangents = [next(given) if own.differentiable else None for own in op.inputs]
    if len(tangents) != len(inputs):
        wanted = ", ".join(op.tangent_names)
        raise InputError(f"the jvp of {op.name} takes a tangent for each of {wanted}; got {len(tangents)}")
    return [
        shaped(on, 0 if t is None else unwrapped(t), fmt, x.shape, f"the tangent of {own.name}")
        if own.differentiable
        else None
        for own, x, t in zip(op.inputs, inputs, tangents, strict=True)
    ]


def unwrapped(x: Any) -> Any:
    """The array inside `{"vector": array}`. A tangent or a gradient may be wrapped as its input is."""
    return next(iter(x.values())) if isinstance(x, dict) and len(x) == 1 else x
