"""Reads one array from a .npy, .npz, safetensors or raw file. Nothing is unpickled, and no header is trusted.

A large array is mapped a block at a time, and each block is converted into the result. No map outlives the
reading: a file may be overwritten while its array is in use, and Windows cannot replace a mapped file.
"""

import io
import json
import math
import mmap
import struct
import time
import warnings
import zipfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from pathlib import Path
from typing import IO, Any, BinaryIO

import numpy as np

from ...core import formats
from ...core.call import Array, Shape
from ...core.errors import InputError, unknown
from ...core.formats import Format
from . import kinds
from .arrays import (
    BLOCK,
    NAMED,
    NOTE,
    RAW,
    SAFETENSORS_NAMES,
    SUFFIXES,
    check_shape,
    converted,
    naming,
    unpacked,
    unpadded,
)

MAX_HEADER = 2**28  # bytes of a safetensors header, or of a note
_KINDS = {".npy": kinds.NPY, ".npz": kinds.NPZ, ".safetensors": kinds.SAFETENSORS}
_SETTLED = 2  # seconds; the coarsest clock that a file system stamps its files with

Bytes = bytes | memoryview


@dataclass(frozen=True)
class Tensor:
    """An array in a file, of which only the header has been read."""

    path: Path
    dtype: np.dtype
    shape: Shape
    start: int  # of its bytes, in the file or in the `member`
    fortran: bool = False
    packed: bool = False  # two values a byte
    member: zipfile.ZipInfo | None = None

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize // (1 + self.packed)

    def holding(self, size: int) -> "Tensor":
        """Itself, if it takes exactly this many bytes."""
        check_shape(self.shape)
        if size != (needed := self.nbytes) or (self.packed and math.prod(self.shape) % 2):
            raise InputError(
                f"it has {size:,} bytes of data where {self.dtype} of shape {self.shape} needs {needed:,}"
            )
        return self

    def read(self, fmt: Format | None = None) -> Array:
        """In native byte order, and in its own dtype unless it is to be converted to `fmt`."""
        dtype = self.dtype if self.dtype.isnative else self.dtype.newbyteorder("=")
        values = (self._values(data).astype(dtype, copy=False) for data in self._blocks())
        return converted(values, dtype, self.shape, fmt, fortran=self.fortran)

    def _values(self, data: Bytes) -> Array:
        array = np.frombuffer(unpacked(data) if self.packed else data, self.dtype)
        if self.dtype.kind == "b" and array.view(np.uint8).max(initial=0) > 1:
            raise InputError("it holds a bool that is neither 0 nor 1")
        return unpadded(array)

    def _blocks(self) -> Iterator[Bytes]:
        step, end = BLOCK * self.dtype.itemsize, self.start + self.nbytes
        with _opened(self.path) as file:
            if self.member:  # it has a checksum and may be compressed, so zipfile reads it
                (stream := _member(file, self.member)).read(self.start)
            else:
                (stream := file).seek(self.start)
            for at in range(self.start, end, step):
                count, skew = min(step, end - at), at % mmap.ALLOCATIONGRANULARITY
                if not self.member and self.nbytes > step:
                    window = mmap.mmap(file.fileno(), skew + count, access=mmap.ACCESS_READ, offset=at - skew)
                    yield memoryview(window)[skew:]
                elif len(data := stream.read(count)) == count:
                    yield data
                else:
                    raise EOFError("it ends within an array")


@dataclass(frozen=True)
class Archive:
    """A file's arrays by name; a .npy file holds one, named "". A fault in one leaves the others readable."""

    headers: Mapping[str, Callable[[], Tensor]]
    note: Callable[[], str | None] = lambda: None  # what `save` was given

    @contextmanager
    def tensor(self, key: str | None = None) -> Iterator[Tensor]:
        """An error in the block is put under the array's name."""
        if key is None and len(self.headers) != 1:
            raise InputError(f"it holds {len(self.headers)} arrays; name one of {sorted(self.headers)[:20]}")
        if (key := next(iter(self.headers)) if key is None else key) not in self.headers:
            raise unknown("array", key, sorted(self.headers)[:200])
        with naming(key):
            yield self.headers[key]()

    def read(self, key: str | None = None) -> Array:
        with self.tensor(key) as tensor:
            return tensor.read()


def is_raw(path: Path) -> bool:
    return path.suffix.lower() not in (".npy", *NAMED)


@contextmanager
def _opened(path: Path) -> Iterator[BinaryIO]:
    """Every failure is an `InputError`, which leaves it to the caller to name the file."""
    try:
        if not path.is_file():
            raise InputError("it is not a regular file" if path.exists() else "there is no such file")
        with path.open("rb") as file:
            yield file
    except (InputError, MemoryError):
        raise
    except Exception as error:  # zipfile, zlib, ast and tokenize each have their own ways to fail
        if isinstance(error, OSError) and error.filename:
            raise InputError(error.strerror) from None
        raise InputError(f"it is damaged, cut short or no {path.suffix} file ({str(error)[:200]})") from None


def read_small(path: Path) -> bytes:
    with _opened(path) as file:
        if kind := kinds.marked_kind(file):
            raise InputError(kinds.mistaken(kind, "a manifest"))
        file.seek(0)
        return file.read(MAX_HEADER)


def load(path: Path) -> Archive:
    """The names in a .npy, .npz or safetensors file. Many cases may ask for one, so the last few are kept."""
    with _opened(path):
        stat = path.stat()
        if abs(time.time() - stat.st_mtime) < _SETTLED:  # it could change again, and keep its stamp
            return _load.__wrapped__(path, ())
        return _load(path.absolute(), (stat.st_ino, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns))


@lru_cache(maxsize=8)
def _load(path: Path, stamp: object) -> Archive:
    with _opened(path) as file:
        suffix = path.suffix.lower()
        kind, wanted = kinds.marked_kind(file), _KINDS.get(suffix)
        if wanted is None:
            if kind := kinds.kind_of(file):
                raise InputError(kinds.mistaken(kind, "an array file under this name", array=True))
            raise InputError(f"its name must end in one of {', '.join(SUFFIXES)}")
        # An archive's first member does not tell what the others are.
        if kind != wanted and (wanted, kind) != (kinds.NPZ, kinds.ZIP) and (kind := kinds.kind_of(file)):
            raise InputError(kinds.mistaken(kind, wanted, array=True))
        if not (size := file.seek(0, io.SEEK_END)):
            raise InputError("it is empty")
        file.seek(0)
        if suffix == ".npy":
            tensor = _npy(path, file, size)
            return Archive({"": lambda: tensor})
        return _npz(path, file) if suffix == ".npz" else _safetensors(path, file, size)


def _npy(path: Path, stream: IO[bytes], size: int) -> Tensor:
    # NumPy writes float8_e5m2 as '<f1', which it cannot read.
    header = io.BytesIO(stream.read(16384).replace(b"'descr': '<f1'", b"'descr': '|V1'", 1))
    npy = np.lib.format
    read = npy.read_array_header_1_0 if npy.read_magic(header) == (1, 0) else npy.read_array_header_2_0
    with warnings.catch_warnings(action="ignore"):
        shape, fortran, dtype = read(header)
    if dtype.hasobject:
        raise InputError("it holds pickled objects, which are never read; save an array of numbers")
    if dtype.kind != "V" or dtype.names or dtype.subdtype or dtype.itemsize not in (1, 2):
        formats.of(dtype)
    return Tensor(path, dtype, shape, header.tell(), fortran).holding(size - header.tell())


def _member(file: BinaryIO, member: zipfile.ZipInfo) -> Any:
    """`ZipFile.open` would need the list of all members to be read again."""
    if member.flag_bits & 1:
        raise InputError("it is encrypted")
    file.seek(member.header_offset + 26)
    file.seek(sum(struct.unpack("<HH", file.read(4))), io.SEEK_CUR)  # past its name and its extra field
    return zipfile.ZipExtFile(file, "r", member)


def _npz(path: Path, file: BinaryIO) -> Archive:
    def header(name: str) -> Tensor:
        member, *others = members[name]
        if others:
            raise InputError("it is there twice")
        with _opened(path) as again:
            return replace(_npy(path, _member(again, member), member.file_size), member=member)

    def note() -> str | None:
        with _opened(path) as again:
            return _member(again, notes[0]).read(MAX_HEADER).decode() if notes else None

    with zipfile.ZipFile(file) as archive:
        members: dict[str, list[zipfile.ZipInfo]] = {}
        for member in archive.infolist():
            if member.filename.endswith(".npy"):
                members.setdefault(member.filename.removesuffix(".npy"), []).append(member)
        notes = [member for member in archive.infolist() if member.filename == NOTE]
        if archive.infolist() and not members:
            raise InputError(f"it is a zip archive of {', '.join(archive.namelist()[:3])}, with no .npy file")
    return Archive({name: partial(header, name) for name in members}, note)


def _once(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(found := dict(pairs)) < len(pairs):
        raise ValueError("a name is there twice")
    return found


def _safetensors(path: Path, file: BinaryIO, size: int) -> Archive:
    """The library refuses a whole file for one dtype that it does not know."""
    (length,) = struct.unpack("<Q", file.read(8))
    if length > min(size - 8, MAX_HEADER):
        raise ValueError(f"its header would have {length:,} bytes")
    entries = json.loads(file.read(length), object_pairs_hook=_once)
    note, end = (entries.pop("__metadata__", None) or {}).get(NOTE), 0
    for first, last in sorted(entry["data_offsets"] for entry in entries.values()):
        if not (type(first) is type(last) is int and end == first <= last):
            raise ValueError("its arrays do not follow one another")
        end = last
    if 8 + length + end != size:
        raise ValueError(f"it has {size:,} bytes, and its header says {8 + length + end:,}")

    def header(entry: dict[str, Any]) -> Tensor:
        name, shape, (first, last) = str(entry.get("dtype")), entry.get("shape"), entry["data_offsets"]
        fmt = next((fmt for fmt, own in SAFETENSORS_NAMES.items() if own == name), None)
        if fmt is None:
            raise InputError(f"arrays of dtype {name[:40]} are not supported")
        if 8 % fmt.width and fmt.padding:
            raise InputError(
                f"safetensors does not say how {fmt} is packed; save it as uint8, one value a byte"
            )
        if not (isinstance(shape, list) and all(type(n) is int for n in shape)):
            raise InputError("its shape is no list of whole numbers")
        start = 8 + length + first
        return Tensor(path, fmt.dtype, tuple(shape), start, packed=bool(fmt.padding)).holding(last - first)

    return Archive({name: partial(header, entries[name]) for name in sorted(entries)}, lambda: note)


def raw_size(path: Path, itemsize: int | None) -> int:
    """In bytes. With an `itemsize`, a file that plainly holds no such raw numbers is refused."""
    with _opened(path) as file:
        if itemsize and (kind := kinds.kind_of(file, itemsize)):
            raise InputError(kinds.mistaken(kind, "raw numbers", array=True))
        return file.seek(0, io.SEEK_END)


@contextmanager
def tensor_in(path: Path, fmt: Format | None, key: str | None, shape: Shape | None) -> Iterator[Tensor]:
    """Raw bytes have no dtype and no shape of their own, and are taken as `fmt` and `shape`, or as flat."""
    if not is_raw(path) or (shape is None and path.suffix.lower() not in RAW):
        with load(path).tensor(key) as tensor:
            yield tensor
        return
    size = raw_size(path, fmt.dtype.itemsize if fmt else 4)
    if fmt is None:
        raise InputError("raw bytes do not say what they hold; name the dtype")
    if not size and shape is None:
        raise InputError("it is empty; for an array with no elements, give its shape")
    if key is not None:
        raise InputError(f"raw bytes have no names, and so no array {key!r}")
    yield Tensor(path, fmt.dtype, (size // fmt.dtype.itemsize,) if shape is None else shape, 0).holding(size)


def read_file(path: Path, fmt: Format | None, key: str | None = None, shape: Shape | None = None) -> Array:
    """One array, in the file's own dtype."""
    with tensor_in(path, fmt, key, shape) as tensor:
        return tensor.read()
