"""Arrays as people write them, in a case file or on the command line."""

import math
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np

from ...core import formats
from ...core.call import Array, Shape
from ...core.errors import InputError, unknown
from ...core.formats import Format
from ..results import Layout
from . import arrays
from .document import documents, flaw, quoted
from .numbers import is_complex, is_number, read_bits, read_number, read_real
from .stored import lay_out
from .tensors import Tensor, tensor_in

# A string, list or dict from `document`.
Literal: TypeAlias = Any
Operand: TypeAlias = "Array | dict[str, Array]"

COMPOUNDS = ("vector", "matrix", "quaternion")
SOURCES = ("values", "bits", "file")
KEYS = (*SOURCES, "key", "dtype", "shape", "layout")


def parse_argument(text: str) -> Literal:
    """A command-line argument: a literal, FILE, or FILE:NAME for one array of several."""
    if not text.lstrip().startswith(("[", "{")):
        path, _, key = text.rpartition(":")
        if path.lower().endswith(arrays.NAMED):
            return {"file": path, "key": key}
        named = re.search(r"\.(?!inf|nan)[a-z]\w+$", text, re.I) and not is_number(text)
        return {"file": text} if named else text
    spaced = re.sub(r"(?<=[a-z]{2}):(?=\S)", ": ", text) if "file" not in text else text
    nodes: list[Literal] = list(documents(spaced.encode(errors="replace")))
    if len(nodes) != 1:
        raise InputError(f"{quoted(text)} is not one literal")
    for problem in getattr(nodes[0], "flaws", ()):
        raise problem
    return nodes[0]


def read_operand(literal: Literal, fmt: Format | None, folder: Path, keep_file: bool = False) -> Operand:
    """An array, or a compound such as `{"vector": array}`. With `keep_file`, a file keeps its dtype."""
    if isinstance(literal, dict) and len(literal) == 1 and (kind := next(iter(literal))) in COMPOUNDS:
        return {str(kind): _array(literal[kind], fmt, folder, keep_file)}
    return _array(literal, fmt, folder, keep_file)


def _array(literal: Literal, fmt: Format | None, folder: Path, keep_file: bool) -> Array:
    if keep_file and isinstance(literal, dict) and "file" in literal:
        fmt = claimed_format(literal, folder, fmt)
    return read_array(literal, fmt, folder)


def plain(operand: Operand) -> Array:
    return next(iter(operand.values())) if isinstance(operand, dict) else operand


def read_array(literal: Literal, fmt: Format | None, folder: Path) -> Array:
    """An array in `fmt`, unless it names a dtype of its own. With no `fmt` it is an array of indices."""
    if not isinstance(literal, dict) or literal.keys() & {"re", "im"}:
        return _inline(literal, fmt or formats.INT64, False)
    _known(literal, KEYS, COMPOUNDS if len(literal) == 1 else ())
    try:
        return _described(literal, fmt, folder)
    except InputError as error:
        raise flaw(literal, error) from None


def _described(literal: dict[str, Literal], fmt: Format | None, folder: Path) -> Array:
    if len(literal.keys() & SOURCES) != 1:
        raise InputError("give exactly one of values, bits and file")
    if "dtype" in literal:
        fmt = formats.find(read_text(literal["dtype"]))
    shape = read_shape(literal["shape"]) if "shape" in literal else None
    if "file" in literal:
        with _file(literal, fmt or formats.INT64, folder) as tensor:
            array = tensor.read(fmt or arrays.own_format(tensor.dtype))
    elif "key" in literal:
        raise InputError("key names an array in a file, and there is no file")
    else:
        array = _inline(literal.get("values", literal.get("bits")), fmt or formats.INT64, "bits" in literal)
    if shape is not None:
        if array.ndim and array.size != math.prod(shape):
            raise InputError(f"{array.size:,} values do not fill the shape {list(shape)}")
        array = array.reshape(shape) if array.ndim else np.broadcast_to(array, shape).copy()
    return lay_out(array, _layout(literal["layout"])) if "layout" in literal else array


@contextmanager
def _file(literal: dict[str, Literal], fmt: Format | None, folder: Path) -> Iterator[Tensor]:
    name, key = read_text(literal["file"]), read_text(literal["key"]) if "key" in literal else None
    shape = read_shape(literal["shape"]) if "shape" in literal else None
    with arrays.naming(name), tensor_in(folder / name, fmt, key, shape) as tensor:
        yield tensor


def _layout(literal: Literal) -> Layout:
    if isinstance(literal, dict):
        _known(literal, ("strides", "offset"))
    if not isinstance(literal, dict) or "strides" not in literal:
        raise flaw(literal, "write a layout as {strides: [...], offset: N}, counted in elements")
    return Layout(list(_integers(literal["strides"])), read_integer(literal.get("offset", "0")))


def _known(literal: dict[str, Literal], keys: tuple[str, ...], near: tuple[str, ...] = ()) -> None:
    for key in literal:
        if key in COMPOUNDS:
            raise flaw(key, f"write {{{key}: ...}} on its own, around the whole array")
        if key not in keys:
            raise flaw(key, unknown("key", str(key), (*keys, *near)))


def read_text(literal: Literal) -> str:
    if not isinstance(literal, str):
        raise flaw(literal, f"found a {'list' if isinstance(literal, list) else 'mapping'} for one value")
    return literal


def read_integer(literal: Literal) -> int:
    value = read_real(read_text(literal))
    if not -(2**63) < value < 2**63 or value != int(value):
        raise flaw(literal, f"{quoted(literal)} is not a whole number of a usable size")
    return int(value)


def _integers(literal: Literal) -> tuple[int, ...]:
    return tuple(map(read_integer, literal if isinstance(literal, list) else [literal]))


def read_shape(literal: Literal) -> Shape:
    arrays.check_shape(shape := _integers(literal))
    return shape


def _inline(literal: Literal, fmt: Format, bits: bool) -> Array:
    shape, level = [], [literal]
    while level and isinstance(level[0], list):
        shape.append(len(level[0]))
        for row in level:
            if not isinstance(row, list) or len(row) != shape[-1]:
                found = f"{len(row)}" if isinstance(row, list) else "a single value"
                raise flaw(row, f"the list is ragged: one row has {shape[-1]} items and another {found}")
        level = [item for row in level for item in row]
    words: list[int] = []
    item = literal
    try:
        arrays.check_shape(tuple(shape))
        for item in level:
            words += _element(item, fmt, bits)
    except InputError as error:
        raise flaw(item, error) from None
    return np.array(words, fmt.raw).view(fmt.dtype).reshape(shape)


def _element(item: Literal, fmt: Format, bits: bool) -> Iterable[int]:
    if isinstance(item, list):
        raise InputError("the list is ragged: it holds both single values and lists")
    if isinstance(item, dict):
        if item.keys() == {"bits"}:
            return _element(read_text(item["bits"]), fmt, True)
        _known(item, ("re", "im"))
        if fmt.kind != "complex" or not item:
            raise InputError(f"{{re: , im: }} needs its parts and a complex dtype; this is {fmt}")
        return [
            w for key in ("re", "im") for w in (_element(item[key], fmt.part, bits) if key in item else [0])
        ]
    if not bits:
        return read_number(item, fmt)
    if fmt.kind == "complex":
        raise InputError("give the bits of a complex number by part: {re: {bits: ...}, im: {bits: ...}}")
    return [read_bits(item, fmt)]


def claimed_format(literal: Literal, folder: Path, likely: Format | None = None) -> Format | None:
    """The format that a literal calls for by itself: that of its file, or complex64 for complex numbers.

    It is `likely` for raw bytes, and for a dump of that format's bits.
    """
    if isinstance(literal, str):
        return formats.C64 if is_complex(literal) else None
    if isinstance(literal, dict):
        if "dtype" in literal:
            return formats.find(read_text(literal["dtype"]))
        if "file" in literal:
            with _file(literal, likely, folder) as tensor:
                dumped = likely and arrays.holds_bits(tensor.dtype, likely)
                return likely if dumped else arrays.own_format(tensor.dtype)
        if literal.keys() & {"re", "im"}:
            return formats.C64
        literal = literal.values()
    return next(filter(None, (claimed_format(item, folder, likely) for item in literal)), None)
