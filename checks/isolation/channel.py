"""Messages between two processes. Arrays go through shared memory, and keep layout and alignment."""

import io
import mmap
import os
import pickle
import tempfile
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np

from ...core import formats
from ...core.call import Array
from ...core.errors import InputError
from ...core.threads import threads
from .layout import span

ALIGN = 64
SHARE = 2**21  # the fewest bytes that are worth a thread
_STEP = 2**21  # an arena grows by multiples of this
_HEADER = 8  # bytes that give the length of a message


def copy_bytes(to: Array, source: Array) -> None:
    """On all threads: copies are all that a large call costs beside the kernel's own time."""
    parts = min(threads(), 8, source.size // SHARE)
    if parts < 2:
        to[:] = source
        return
    with ThreadPoolExecutor(parts) as pool:
        list(pool.map(np.copyto, np.array_split(to, parts), np.array_split(source, parts)))


class Arena:
    """A temporary file that both processes map. It only grows.

    Not `multiprocessing.shared_memory`: on Linux that lies in /dev/shm, which a container limits to 64 MB.
    """

    def __init__(self, file: io.FileIO) -> None:
        self.file = file
        self._bytes: Array = np.empty(0, np.uint8)

    def reserve(self, end: int) -> None:
        """Writes zeros. With a hole in the file, a full disk would be a SIGBUS and not an error."""
        if end + _STEP // 2 <= self._bytes.size:  # a kernel that overruns its last array finds room
            return
        size, zeros = self.file.seek(0, os.SEEK_END), bytes(_STEP)
        try:
            while size < end + _STEP // 2:
                size += self.file.write(zeros)
        except OSError as error:
            raise InputError(
                f"{tempfile.gettempdir()} has no room for a call's {end / 1e6:,.0f} MB of arrays "
                f"({error.strerror}); TMPDIR names another folder"
            ) from None
        self._map()

    def _map(self) -> None:
        self._bytes = np.frombuffer(mmap.mmap(self.file.fileno(), 0), np.uint8)

    def view(self, start: int, size: int) -> Array:
        if start + size > self._bytes.size:
            self._map()
        return self._bytes[start : start + size]

    def close(self) -> None:
        self._bytes = np.empty(0, np.uint8)  # the mapping goes with its last view
        self.file.close()


class _Pickler(pickle.Pickler):
    def __init__(self, text: io.BytesIO, outbox: Arena) -> None:
        super().__init__(text, pickle.HIGHEST_PROTOCOL)
        self._outbox, self._end = outbox, 0
        self.copies: list[tuple[Array, Array]] = []

    def persistent_id(self, x: Any) -> Any:
        if type(x) is not np.ndarray or x.size == 0:
            return None
        own, first = span(x)
        # A gap after each array keeps a kernel that overruns one from changing the next.
        start = (self._end // ALIGN + 2) * ALIGN + own.ctypes.data % ALIGN
        self._end = start + own.size
        self._outbox.reserve(self._end)
        shared = self._outbox.view(start, own.size)
        copy_bytes(shared, own)
        self.copies.append((own, shared))
        return start, own.size, first, x.shape, x.strides, formats.of(x.dtype).name


class _Unpickler(pickle.Unpickler):  # it reads only what our own other process wrote
    def __init__(self, text: bytes, inbox: Arena) -> None:
        super().__init__(io.BytesIO(text))
        self._inbox = inbox

    def persistent_load(self, place: Any) -> Array:
        start, size, first, shape, strides, dtype = place
        return np.ndarray(shape, formats.find(dtype).dtype, self._inbox.view(start, size), first, strides)


def read_message(pipe: io.FileIO) -> bytes:
    """Waits for what the other side's `send` wrote. Raises `EOFError` once that side has gone."""

    def read(count: int) -> bytes:
        parts = []
        while count:
            if not (part := pipe.read(min(count, 2**16))):
                raise EOFError
            parts.append(part)
            count -= len(part)
        return b"".join(parts)

    return read(int.from_bytes(read(_HEADER)))


class Channel:
    """A received array is a view of the sender's arena, and holds until the sender's next message."""

    def __init__(self, pipe: io.FileIO, outbox: io.FileIO, inbox: io.FileIO) -> None:
        self.pipe, self._outbox, self._inbox = pipe, Arena(outbox), Arena(inbox)

    def send(self, message: object) -> list[tuple[Array, Array]]:
        """Gives the bytes of each array in the message, with their shared copy."""
        text = io.BytesIO()
        pickler = _Pickler(text, self._outbox)
        pickler.dump(message)
        rest = memoryview(text.tell().to_bytes(_HEADER) + text.getvalue())
        try:
            while rest:
                rest = rest[self.pipe.write(rest) :]
        except OSError:  # each system has its own error for a closed pipe
            raise EOFError from None
        return pickler.copies

    def unpack(self, text: bytes) -> Any:
        return _Unpickler(text, self._inbox).load()

    def close(self) -> None:
        for end in (self.pipe, self._outbox, self._inbox):
            end.close()
