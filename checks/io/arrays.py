"""Array files: .npy, .npz, safetensors and raw bytes. Nothing is unpickled, and no header is trusted."""

import io
import math
import re
import warnings
import zipfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from ...core import formats
from ...core.call import Array, Shape
from ...core.errors import InputError, unknown
from ...core.files import replacing
from ...core.formats import Format
from ...oracles.numbers.rounding import to_format

MAX_ELEMENTS = 2**28  # in one array
MAX_BYTES = 2**32  # in one file, unpacked
MAX_AXES = 32

NAMED = (".npz", ".safetensors")
RAW = (".bin", ".raw", ".dat")
SUFFIXES = (".npy", *NAMED, *RAW)

_NOTE = "lastbit.json"


@dataclass
class Archive:
    """A file's arrays, in their own dtypes. A .npy file holds one, named ""."""

    arrays: dict[str, Array]
    note: str | None = None  # what `save` was given

    def pick(self, key: str | None) -> Array:
        if key is None and len(self.arrays) == 1:
            return next(iter(self.arrays.values()))
        if key is None:
            raise InputError(f"it holds {len(self.arrays)} arrays; name one of {sorted(self.arrays)[:20]}")
        if key not in self.arrays:
            raise unknown("array", key, sorted(self.arrays)[:200])
        return self.arrays[key]


@contextmanager
def naming(place: object) -> Iterator[None]:
    """Puts `place` before the message of any `InputError`."""
    try:
        yield
    except InputError as error:
        error.args = (f"{place}: {error}",)
        raise


def check_shape(shape: Shape) -> None:
    if len(shape) > MAX_AXES:
        raise InputError(f"an array may have at most {MAX_AXES} axes, not {len(shape)}")
    if min(shape, default=0) < 0:
        raise InputError(f"{shape} is no shape")
    if math.prod(size or 1 for size in shape) > MAX_ELEMENTS:
        raise InputError(f"an array of shape {shape} is beyond the limit of {MAX_ELEMENTS:,} elements")


def is_raw(path: Path) -> bool:
    return path.suffix.lower() not in (".npy", *NAMED)


def read_bytes(path: Path) -> bytes:
    try:
        if not path.is_file():
            raise InputError("it is not a regular file" if path.exists() else "there is no such file")
        if path.stat().st_size > MAX_BYTES:
            raise InputError(f"it is larger than the limit of {MAX_BYTES:,} bytes")
        return path.read_bytes()
    except OSError as error:
        raise InputError(error.strerror) from None


def load(path: Path) -> Archive:
    """The arrays in a .npy, .npz or safetensors file. Errors leave it to the caller to name the file."""
    suffix = path.suffix.lower()
    if is_raw(path):
        raise InputError(f"its name must end in one of {', '.join(SUFFIXES)}; pickles are never read")
    data = read_bytes(path)
    try:
        if suffix == ".npy":
            return Archive({"": _npy(data)})
        return _npz(data) if suffix == ".npz" else _safetensors(path, data)
    except (InputError, MemoryError):
        raise
    except Exception as error:  # zipfile, zlib, ast and tokenize each have their own ways to fail
        raise InputError(f"it is damaged, cut short or no {suffix} file ({str(error)[:200]})") from None


def _npy(data: bytes) -> Array:
    # NumPy writes float8_e5m2 as '<f1', which it cannot read.
    header = io.BytesIO(data[:16384].replace(b"'descr': '<f1'", b"'descr': '|V1'", 1))
    npy = np.lib.format
    read = npy.read_array_header_1_0 if npy.read_magic(header) == (1, 0) else npy.read_array_header_2_0
    with warnings.catch_warnings(action="ignore"):
        shape, fortran, dtype = read(header)
    if dtype.hasobject:
        raise InputError("it holds pickled objects, which are never read; save an array of numbers")
    if dtype.kind != "V" or dtype.names or dtype.subdtype or dtype.itemsize not in (1, 2):
        formats.of(dtype)
    return from_bytes(memoryview(data)[header.tell() :], dtype, shape, fortran)


def _npz(data: bytes) -> Archive:
    with zipfile.ZipFile(io.BytesIO(data)) as file:
        if sum(member.file_size for member in file.infolist()) > MAX_BYTES:
            raise InputError(f"it unpacks to more than the limit of {MAX_BYTES:,} bytes")
        archive = Archive({})
        for member in file.infolist():
            with naming(member.filename), file.open(member) as stream:
                if member.filename == _NOTE:
                    archive.note = stream.read(member.file_size).decode()
                elif member.filename.removesuffix(".npy") in archive.arrays:
                    raise InputError("it is there twice")
                else:
                    archive.arrays[member.filename.removesuffix(".npy")] = _npy(stream.read(member.file_size))
    return archive


def _safetensors(path: Path, data: bytes) -> Archive:
    import safetensors

    arrays = {}
    for name, tensor in sorted(safetensors.deserialize(data)):  # type: ignore[no-untyped-call]
        with naming(name):
            fmt = formats.find("fp4" if tensor["dtype"] == "F4" else re.sub("^F[68]_", "", tensor["dtype"]))
            arrays[name] = from_bytes(_unpacked(tensor["data"], fmt), fmt.dtype, tuple(tensor["shape"]))
    with safetensors.safe_open(path, "numpy") as file:
        return Archive(arrays, (file.metadata() or {}).get(_NOTE))


def _unpacked(data: bytes, fmt: Format) -> bytes:
    """With a byte for each value. Two of 4 bits share one, the first in its low half, as in PyTorch."""
    if not fmt.padding:
        return data
    if 8 % fmt.width:
        raise InputError(f"safetensors does not say how {fmt} is packed; save it as uint8, one value a byte")
    pairs = np.frombuffer(data, np.uint8)
    return np.stack([pairs & 15, pairs >> 4], -1).tobytes()


def from_codes(array: Array, fmt: Format, shape: Shape) -> Array:
    """Few libraries have the storage formats, so their bits may come as uint8, 4-bit ones packed too."""
    if fmt not in formats.STORAGE or array.dtype != np.uint8:
        return array
    if fmt.width == 4 and array.ndim and (*array.shape[:-1], 2 * array.shape[-1]) == shape:
        return from_bytes(_unpacked(array.tobytes(), fmt), fmt.dtype, shape)
    return array.view(fmt.dtype)


def unpadded(array: Array) -> Array:
    """The array, unless a byte has more bits than its format. ml_dtypes would read those as a sign."""
    fmt = formats.NAMES.get(array.dtype.name)
    if fmt and fmt.padding and (top := int(array.view(np.uint8).max(initial=0))) >> fmt.width:
        raise InputError(
            f"it holds the byte {top:#x}; {fmt} is one value a byte, in the low {fmt.width} bits"
        )
    return array


def from_bytes(
    data: bytes | memoryview, dtype: np.dtype, shape: Shape | None, fortran: bool = False
) -> Array:
    """The array that is exactly these bytes, in native byte order. With no shape it is flat."""
    shape = (len(data) // dtype.itemsize,) if shape is None else shape
    check_shape(shape)
    if len(data) != (needed := math.prod(shape) * dtype.itemsize):
        raise InputError(
            f"it has {len(data):,} bytes of data where {dtype} of shape {shape} needs {needed:,}"
        )
    array = np.frombuffer(data, dtype).reshape(shape, order="F" if fortran else "C")
    if dtype.kind == "b" and array.view(np.uint8).max(initial=0) > 1:
        raise InputError("it holds a bool that is neither 0 nor 1")
    return unpadded(array).astype(dtype if dtype.isnative else dtype.newbyteorder("="))


def own_format(array: Array) -> Format:
    """The format that a file's array claims. Only bfloat16 is saved as two void bytes."""
    if array.dtype.name == "void8":
        raise InputError("it holds one-byte values of no stated type; name the dtype, such as e4m3 or e5m2")
    return formats.BF16 if array.dtype.name == "void16" else formats.of(array.dtype)


def holds_bits(array: Array, fmt: Format) -> bool:
    """Whether this is how a program without the narrow format would dump it."""
    narrow = fmt.kind == "real" and fmt.bits <= 16 and array.itemsize * 8 == fmt.bits
    return narrow and (array.dtype.kind in "iu" or array.dtype.name == "void8")


def convert(array: Array, fmt: Format, exact: bool = False) -> Array:
    """A file's array in `fmt`: its bits where it is a dump of them, else its values, rounded once.

    With `exact`, and for integers, a value that `fmt` does not hold is refused.
    """
    if array.dtype == fmt.dtype:
        return array
    if holds_bits(array, fmt):
        return unpadded(array.view(fmt.dtype))
    source = own_format(array)
    array = array.view(source.dtype)
    if source is fmt:
        return array
    if source.kind == "complex" and fmt.kind != "complex":
        raise InputError(f"it holds {source}, and {fmt} is not complex")
    with np.errstate(all="ignore"), warnings.catch_warnings(action="ignore"):
        if source.kind == "real":
            array = array.astype(np.float64)
        result = to_format(array, fmt) if fmt.floating else array.astype(fmt.dtype)
        if not fmt.nan and np.isnan(array).any():
            raise InputError(f"it holds a NaN, and {fmt} has none")
        if exact or not fmt.floating:
            _same(array, result.astype(np.float64) if fmt.kind == "real" else result, source, fmt)
    return result


def _same(array: Array, result: Array, source: Format, fmt: Format) -> None:
    changed = np.zeros(array.shape, bool)
    for before, after in ((array.real, result.real), (array.imag, result.imag)):
        changed |= (before != after) & ~(np.isnan(before) & np.isnan(after))
    if changed.any():
        at = tuple(int(i) for i in np.unravel_index(changed.argmax(), array.shape))
        raise InputError(f"it holds {source}, and its element {list(at)}, {array[at]}, is no {fmt} value")


def read_file(path: Path, fmt: Format | None, key: str | None = None, shape: Shape | None = None) -> Array:
    """One array, in the file's own dtype. Raw bytes have none, and are read as `fmt` and `shape`."""
    if not is_raw(path) or (shape is None and path.suffix.lower() not in RAW):
        return load(path).pick(key)
    if fmt is None:
        raise InputError("raw bytes do not say what they hold; name the dtype")
    return from_bytes(read_bytes(path), fmt.dtype, shape)


def save(path: Path, arrays: Mapping[str, Array], note: str | None = None) -> None:
    """Write arrays in C order, in the format that the suffix names. Raw bytes follow one another.

    NumPy's formats have no bfloat16 or float8, so there these go as void bytes, as `np.save` has it.
    """
    suffix = path.suffix.lower()
    arrays = {name: np.array(x, order="C", copy=None) for name, x in arrays.items()}
    if suffix == ".npy" and len(arrays) != 1:
        raise InputError(f"{path}: a .npy file holds one array, not {len(arrays)}; name a .npz file")
    with replacing(path) as file:
        if suffix == ".safetensors":
            from safetensors.numpy import save as serialize

            # safetensors has no complex128, so its parts make a last axis.
            parted = {k: x[..., None].view(np.float64) for k, x in arrays.items() if x.dtype == np.complex128}
            # Its 4-bit and 6-bit types are packed, which not every shape can be.
            padded = {k: x.view(np.uint8) for k, x in arrays.items() if formats.of(x.dtype).padding}
            file.write(serialize({**arrays, **parted, **padded}, None if note is None else {_NOTE: note}))
        elif suffix == ".npz":
            with zipfile.ZipFile(file, "w") as archive:
                for name, x in arrays.items():
                    with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                        np.save(member, _portable(x))
                if note is not None:
                    archive.writestr(zipfile.ZipInfo(_NOTE), note)
        elif suffix == ".npy":
            np.save(file, _portable(*arrays.values()))
        else:
            file.writelines(x.tobytes() for x in arrays.values())


def _portable(array: Array) -> Array:
    return array if array.dtype.isbuiltin == 1 else array.view(f"V{array.itemsize}")
