"""Arrays on their way to and from files: their limits, their conversion, and their writing."""

import json
import math
import re
import warnings
import zipfile
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from ...core import formats
from ...core.call import Array, Shape
from ...core.errors import InputError
from ...core.files import replacing
from ...core.formats import Format
from ...core.shapes import check_rank
from ...oracles.numbers.rounding import to_format

MAX_ELEMENTS = 2**28  # in one array
BLOCK = 2**16  # elements that are read or converted at a time

NAMED = (".npz", ".safetensors")
RAW = (".bin", ".raw", ".dat")
SUFFIXES = (".npy", *NAMED, *RAW)

NOTE = "lastbit.json"
SAFETENSORS_NAMES = {
    formats.find(re.sub("^F[68]_", "", name).replace("F4", "fp4")): name
    for names in (
        "BOOL I8 I16 I32 I64 U8 U16 U32 U64 BF16 F16 F32 F64 C64",
        "F4 F6_E2M3 F6_E3M2 F8_E4M3 F8_E5M2 F8_E8M0 F8_E4M3FNUZ F8_E5M2FNUZ",
    )
    for name in names.split()
}


@contextmanager
def naming(place: object) -> Iterator[None]:
    """Puts `place` before the message of any `InputError`, unless it is empty."""
    try:
        yield
    except InputError as error:
        error.args = (f"{place}: {error}",) if place else error.args
        raise


def check_shape(shape: Shape) -> None:
    check_rank(shape)
    if min(shape, default=0) < 0:
        raise InputError(f"{shape} is no shape")
    if math.prod(size or 1 for size in shape) > MAX_ELEMENTS:
        raise InputError(f"an array of shape {shape} is beyond the limit of {MAX_ELEMENTS:,} elements")


def in_blocks(array: Array) -> Iterator[Array]:
    """The elements in C order, as flat and contiguous blocks. A contiguous array is not copied."""
    flat = array.reshape(-1) if array.flags.c_contiguous else array.flat
    return (flat[start : start + BLOCK] for start in range(0, array.size, BLOCK))


def bytes_of(array: Array) -> Iterator[memoryview]:
    return (block.view(np.uint8).data for block in in_blocks(array))


def unpacked(data: bytes | memoryview) -> bytes:
    """A byte for each value of 4 bits. Two share one, the first in its low half, as in PyTorch."""
    pairs = np.frombuffer(data, np.uint8)
    return np.stack([pairs & 15, pairs >> 4], -1).tobytes()


def from_codes(array: Array, fmt: Format, shape: Shape) -> Array:
    """Few libraries have the storage formats, so their bits may come as uint8, 4-bit ones packed too."""
    if fmt not in formats.STORAGE or array.dtype != np.uint8:
        return array
    if fmt.width == 4 and array.ndim and (*array.shape[:-1], 2 * array.shape[-1]) == shape:
        return np.frombuffer(unpacked(array.tobytes()), fmt.dtype).reshape(shape).copy()
    return array.view(fmt.dtype)


def unpadded(array: Array) -> Array:
    """The array, unless a byte has more bits than its format. ml_dtypes would read those as a sign."""
    fmt = formats.NAMES.get(array.dtype.name)
    if fmt and fmt.padding and (top := int(array.view(np.uint8).max(initial=0))) >> fmt.width:
        raise InputError(
            f"it holds the byte {top:#x}; {fmt} is one value a byte, in the low {fmt.width} bits"
        )
    return array


def own_format(dtype: np.dtype) -> Format:
    """The format that a file's dtype claims. Only bfloat16 is saved as two void bytes."""
    if dtype.name == "void8":
        raise InputError("it holds one-byte values of no stated type; name the dtype, such as e4m3 or e5m2")
    return formats.BF16 if dtype.name == "void16" else formats.of(dtype)


def holds_bits(dtype: np.dtype, fmt: Format) -> bool:
    """Whether this is how a program without the narrow format would dump it."""
    narrow = fmt.kind == "real" and fmt.bits <= 16 and dtype.itemsize * 8 == fmt.bits
    return narrow and (dtype.kind in "iu" or dtype.name == "void8")


def convert(array: Array, fmt: Format, exact: bool = False) -> Array:
    """A file's array in `fmt`: its bits where it is a dump of them, else its values, rounded once.

    With `exact`, and for integers, a value that `fmt` does not hold is refused.
    """
    if array.dtype == fmt.dtype:
        return array
    if holds_bits(array.dtype, fmt) or own_format(array.dtype) is fmt:
        return unpadded(array.view(fmt.dtype))
    fortran = np.isfortran(array)
    return converted(in_blocks(array.T if fortran else array), array.dtype, array.shape, fmt, exact, fortran)


def converted(
    blocks: Iterable[Array],
    dtype: np.dtype,
    shape: Shape,
    fmt: Format | None,
    exact: bool = False,
    fortran: bool = False,
) -> Array:
    """As `convert`, for an array that comes in flat blocks. With no `fmt` it keeps its dtype."""
    source = fmt if fmt is None or holds_bits(dtype, fmt) else own_format(dtype)
    if fmt and source and source.kind == "complex" and fmt.kind != "complex":
        raise InputError(f"it holds {source}, and {fmt} is not complex")
    result, start = np.empty(math.prod(shape), fmt.dtype if fmt else dtype), 0
    order: Any = "F" if fortran else "C"
    for block in blocks:
        own = block = unpadded(block.view(source.dtype)) if source else block
        if fmt and source is not fmt:
            block, changed = _rounded(own, fmt, exact or not fmt.floating)
            if changed is not None:
                at = [int(i) for i in np.unravel_index(start + changed, shape, order)]
                raise InputError(
                    f"it holds {source}, and its element {at}, {own[changed]}, is no {fmt} value"
                )
        result[start : start + len(block)] = block
        start += len(block)
    return result.reshape(shape, order=order)


def _rounded(block: Array, fmt: Format, exact: bool) -> tuple[Array, int | None]:
    """With `exact`, also the place of the first value that this changes."""
    with np.errstate(all="ignore"), warnings.catch_warnings(action="ignore"):
        if formats.of(block.dtype).kind == "real":
            block = block.astype(np.float64)
        result = to_format(block, fmt) if fmt.floating else block.astype(fmt.dtype)
        if not fmt.nan and np.isnan(block).any():
            raise InputError(f"it holds a NaN, and {fmt} has none")
        if not exact:
            return result, None
        wide = result.astype(np.float64) if fmt.kind == "real" else result
        changed = _differ(block.real, wide.real) | _differ(block.imag, wide.imag)
    return result, int(changed.argmax()) if changed.any() else None


def _differ(x: Array, y: Array) -> Array:
    found: Array = (x != y) & ~(np.isnan(x) & np.isnan(y))
    if (x.dtype.kind == "f") != (y.dtype.kind == "f"):
        # NumPy compares an integer with a float in float64. Python compares them exactly.
        large = abs(x.astype(np.float64)) >= 2.0**53
        found[large] = x[large].astype(object) != y[large].astype(object)
    return found


def save(path: Path, arrays: Mapping[str, Array], note: str | None = None) -> None:
    """Write arrays in C order, in the format that the suffix names. Raw bytes follow one another.

    NumPy's formats have no bfloat16 or float8, so there these go as void bytes, as `np.save` has it.
    """
    suffix = path.suffix.lower()
    if suffix == ".npy" and len(arrays) != 1:
        raise InputError(f"{path}: a .npy file holds one array, not {len(arrays)}; name a .npz file")
    with replacing(path) as file:
        if suffix == ".safetensors":
            _write_safetensors(file, arrays, note)
        elif suffix == ".npz":
            with zipfile.ZipFile(file, "w") as archive:
                for name, x in arrays.items():
                    with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                        np.save(member, _portable(x))
                if note is not None:
                    archive.writestr(zipfile.ZipInfo(NOTE), note)
        elif suffix == ".npy":
            np.save(file, _portable(*arrays.values()))
        else:
            file.writelines(data for x in arrays.values() for data in bytes_of(x))


def _write_safetensors(file: BinaryIO, arrays: Mapping[str, Array], note: str | None) -> None:
    """The library would hold two more copies of the arrays."""
    header: dict[str, Any] = {} if note is None else {"__metadata__": {NOTE: note}}
    # With the widest first, every array is aligned.
    ordered, end = sorted(arrays.items(), key=lambda item: (-item[1].itemsize, item[0])), 0
    for name, x in ordered:
        fmt, shape = formats.of(x.dtype), x.shape
        if fmt is formats.C128:  # there is none, so its parts make a last axis
            fmt, shape = formats.F64, (*shape, 2)
        # The 4-bit and 6-bit types are packed, which not every shape can be.
        dtype = "U8" if fmt.padding else SAFETENSORS_NAMES[fmt]
        header[name] = {"dtype": dtype, "shape": shape, "data_offsets": [end, end := end + x.nbytes]}
    text = json.dumps(header, separators=(",", ":")).encode()
    text += b" " * (-len(text) % 8)
    file.write(len(text).to_bytes(8, "little") + text)
    file.writelines(data for _, x in ordered for data in bytes_of(x))


def _portable(array: Array) -> Array:
    array = np.array(array, order="C", copy=None)
    return array if array.dtype.isbuiltin == 1 else array.view(f"V{array.itemsize}")
