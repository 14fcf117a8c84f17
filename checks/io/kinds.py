"""What a file plainly is, whatever its name says. Nothing in it is run, and at most its start is unpacked.

Raw numbers may begin with any bytes. So a short magic number counts only if the format's structure follows.
"""

import io
import json
import pickletools
import re
import zlib
from typing import BinaryIO

HEAD = 2**16  # the bytes that are looked at
_NUMBER = re.compile(r"([-+]?((\d++\.?\d*+|\.\d++)(e[-+]?\d++)?|0x[\da-f.p]++|inf|nan)j?){1,2}")

NPY, NPZ, SAFETENSORS = "a .npy file", "a .npz archive", "a safetensors file"
TEXT, JSON = "text", "JSON text"
LFS = "a Git LFS pointer"
ZIP, TORCH, PICKLE = "a zip archive", "a torch.save archive", "a pickle"
GZIP, BZIP2, XZ, ZSTD = (f"{name} data" for name in ("gzip", "bzip2", "xz", "Zstandard"))

_ZIP = rb"PK\x03\x04[\0-\x3f].{3}[\0\x08\x09\x0c\x0e\x5d]\0.{16}[^\0]\0..[^\0-\x1f]"
_STARTS = {
    NPY: rb"\x93NUMPY[\x01-\x03]\0",
    SAFETENSORS: rb'.{4}\0{4}\{\s*".*?"(data_offsets|dtype)"\s*:',
    TORCH: rb"\x80[\x02-\x05].{0,9}\x8a\x0al\xfc\x9cF\xf9 j\xa8P\x19|" + _ZIP + rb"[^\0]*data\.pkl",
    NPZ: _ZIP + rb"[^\0-\x1f]*\.npy",
    "an Office document": _ZIP + rb"(Content_Types\]\.xml|ocProps/|l/|rels/\.rels)",
    ZIP: _ZIP,
    PICKLE: rb"\x80[\x02-\x05].{1,80}?(numpy|torch|joblib)[._][a-z_]{4}",
    "an HDF5 file": rb"\x89HDF\r\n\x1a\n[\0-\x03].{7}",
    "a MATLAB file": rb"MATLAB [57]\.\d MAT-file",
    "a GGUF file": rb"GGUF[\x01-\x03]\0{3}.{3}\0{5}.{3}\0{5}",
    "an ONNX model": rb"\x08[\x03-\x1f]\x12.(pytorch|onnx|tf2onnx|skl2onnx)",
    "a Parquet file": rb"PAR1\x15[\0\x04\x06]\x15",
    "an Arrow file": rb"ARROW1\0\0.{8}",
    "an SQLite database": rb"SQLite format 3\0",
    "a tar archive": rb".{257}ustar(\x0000|  \0)",
    "a 7-Zip archive": rb"7z\xbc\xaf\x27\x1c\0[\x02-\x04].{24}",
    BZIP2: rb"BZh[1-9]1AY&SY",
    XZ: rb"\xfd7zXZ\0\0[\0\x01\x04\x0a].{24}",
    "a PNG image": rb"\x89PNG\r\n\x1a\n\0\0\0\rIHDR",
    "a JPEG image": rb"\xff\xd8\xff[\xe0\xe1]..(JFIF|Exif)\0",
    "a WAV recording": rb"RIFF.{4}WAVE",
    "a PDF document": rb"%PDF-[12]\.\d[\r\n]",
    "a program or a library": rb"\x7fELF[\x01\x02]{2}\x01..\0{7}|MZ.{76}This program",
    LFS: rb"(\xef\xbb\xbf)?version https://git-lfs\.github\.com/spec/",
    "a git-annex pointer": rb"[./]*(git/)?annex/objects/",
    "an HTML page": rb"(?i)(\xef\xbb\xbf)?\s*<(!doctype html|html[ >].*</)",
    "an XML document": rb"(\xef\xbb\xbf)?<\?xml version",
}
_REMEDIES = {
    NPY: "end its name in .npy",
    NPZ: "end its name in .npz",
    SAFETENSORS: "end its name in .safetensors",
    **dict.fromkeys([TORCH, PICKLE], "pickles are never read, so save the arrays as .safetensors or .npz"),
    **dict.fromkeys([TEXT, JSON], "save its numbers as .npy, or write them as a list such as [1, 2]"),
}
_ALWAYS = {
    LFS: "`git lfs pull` fetches the file",
    **dict.fromkeys([GZIP, BZIP2, XZ, ZSTD], "unpack it first"),
}


def mistaken(kind: str, wanted: str, array: bool = False) -> str:
    """The message for a file of this kind, where something else is `wanted`."""
    remedy = _ALWAYS.get(kind) or (array and _REMEDIES.get(kind))
    return f"it is {kind}, and not {wanted}" + (f"; {remedy}" if remedy else "")


def marked_kind(file: BinaryIO) -> str | None:
    """The kind of a file whose format marks it as such. Plain text has no mark."""
    size = file.seek(0, io.SEEK_END)
    head = _at(file, 0, HEAD)
    for kind, pattern in _STARTS.items():
        if re.match(pattern, head, re.DOTALL):
            return kind
    if head.startswith(b"\x1f\x8b\x08") and _inflates(head):
        return GZIP
    if head.startswith(b"\x28\xb5\x2f\xfd") and _is_zstd_frame(file, size):
        return ZSTD
    if re.match(rb"\x80[\x02-\x05]", head) and _parses_as_pickle(head):
        return PICKLE if size == HEAD or _at(file, size - 1, 1) == b"." else None  # of a pipe, only the head
    return None


def kind_of(file: BinaryIO, itemsize: int = 8) -> str | None:
    """None for what may be raw numbers of this many bytes each."""
    return marked_kind(file) or _text_kind(_at(file, 0, HEAD), itemsize)


def _at(file: BinaryIO, start: int, count: int) -> bytes:
    file.seek(start)
    return file.read(count)


def _inflates(head: bytes) -> bool:
    unpacker = zlib.decompressobj(wbits=31)
    try:
        unpacked = unpacker.decompress(head, 16 * HEAD)
    except zlib.error:
        return False
    return unpacker.eof or (len(head) == HEAD and len(unpacked) > HEAD // 2)


def _is_zstd_frame(file: BinaryIO, size: int) -> bool:
    """Whether its chain of blocks ends where the file does (RFC 8878, section 3.1.1)."""
    flags = int.from_bytes(_at(file, 4, 1))
    single = flags >> 5 & 1
    at = 6 - single + (0, 1, 2, 4)[flags & 3] + (single, 2, 4, 8)[flags >> 6]
    while at < size and (header := int.from_bytes(_at(file, at, 3), "little")) >> 3:
        at += 3 + (1 if header & 6 == 2 else header >> 3)
        if header & 1:
            return at + (flags & 4) == size
    return False


def _parses_as_pickle(head: bytes) -> bool:
    """`pickletools` only lists the instructions. They must last to the end of the head."""
    stream = io.BytesIO(head)
    try:
        return sum(1 for _ in pickletools.genops(stream)) > 2 and stream.tell() == len(head) > 4
    except ValueError:
        return stream.tell() == HEAD


def _text_kind(head: bytes, itemsize: int) -> str | None:
    """Printable bytes are not enough: those of 0.5 to 1.125 in float8 are the digits."""
    wide = head.startswith((b"\xff\xfe", b"\xfe\xff"))
    text = head.decode("utf-16" if wide else "utf-8-sig", "replace")
    foreign = len(re.findall(r"[^\0-\x7f]", text))
    if len(head) < 8 or foreign > len(text) / 10 or re.search(r"[\0-\x08\x0b\x0c\x0e-\x1f\x7f]", text):
        return None
    if itemsize <= 2 and len(set(text)) <= 3:  # an array of one or two values
        return None
    words = re.findall(r'[^\s,;()\[\]"]+', text.lower())
    numbers = [word for word in words if _NUMBER.fullmatch(word)]
    lines, decimals = "\n" in text, sum("." in word for word in numbers)
    if _is_json(text):
        return JSON
    if sum(map(len, numbers)) > 0.8 * sum(map(len, words)) and (
        (lines or len(numbers) > 1) if itemsize > 1 else len(numbers) > 1 and (lines or decimals > 3)
    ):
        return TEXT
    if itemsize == 1:  # a line of words may be honest uint8 data
        return TEXT if text.count("\n") > 2 and len(set(text)) > 8 else None
    prose = re.findall(r"\b[A-Z]?[a-z]{1,15}\b[,.:]?(?:\s|$)", text)
    if len(prose) > 2 and sum(map(len, prose)) > 0.6 * len(text):
        return TEXT
    return TEXT if lines and len(text) >= 12 and len(set(text)) > itemsize else None


def _is_json(text: str) -> bool:
    try:
        return isinstance(json.loads(text), dict | list)
    except (ValueError, RecursionError):
        return bool(re.match(r'[\[\s]*\{\s*"[\w $-]+"\s*:', text))  # only its start may be here
