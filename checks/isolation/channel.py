"""Messages between two processes. Arrays go through shared memory, and keep layout and alignment."""

import io
import mmap
import os
import pickle
from concurrent.futures import ThreadPoolExecutor
from multiprocessing.connection import Connection
from typing import Any

import numpy as np

from ...core import formats
from ...core.call import Array
from ...core.threads import threads
from .layout import span

ALIGN = 64
SHARE = 2**21  # the fewest bytes that are worth a thread


def copy_bytes(to: Array, source: Array) -> None:
    """On all threads: copies are all that a large call costs beside the kernel's own time."""
    parts = min(threads(), 8, source.size // SHARE)
    if parts < 2:
        to[:] = source
        return
    with ThreadPoolExecutor(parts) as pool:
        list(pool.map(np.copyto, np.array_split(to, parts), np.array_split(source, parts)))


class Arena:
    """A file in memory that both processes map. It only grows."""

    def __init__(self, descriptor: int) -> None:
        self.file = open(descriptor, "r+b", buffering=0)  # noqa: SIM115
        self._bytes: Array = np.empty(0, np.uint8)

    def view(self, start: int, size: int) -> Array:
        if start + size > self._bytes.size:
            if start + size > os.fstat(self.file.fileno()).st_size:
                self.file.truncate(2 * (start + size))
            self._bytes = np.frombuffer(mmap.mmap(self.file.fileno(), 0), np.uint8)
        return self._bytes[start : start + size]


class Channel:
    """A received array is a view of the sender's arena, and holds until the sender's next message."""

    def __init__(self, pipe: Connection, outbox: Arena, inbox: Arena) -> None:
        self.pipe, self._outbox, self._inbox = pipe, outbox, inbox

    def send(self, message: object) -> list[tuple[Array, Array]]:
        """Gives the bytes of each array in the message, with their shared copy."""
        copies: list[tuple[Array, Array]] = []
        outbox, end = self._outbox, 0

        class Pickler(pickle.Pickler):
            def persistent_id(self, x: Any) -> Any:
                nonlocal end
                if type(x) is not np.ndarray or x.size == 0:
                    return None
                own, first = span(x)
                # A gap after each array keeps a kernel that overruns one from changing the next.
                start = (end // ALIGN + 2) * ALIGN + own.ctypes.data % ALIGN
                end = start + own.size
                shared = outbox.view(start, own.size)
                copy_bytes(shared, own)
                copies.append((own, shared))
                return start, own.size, first, x.shape, x.strides, formats.of(x.dtype).name

        text = io.BytesIO()
        Pickler(text, pickle.HIGHEST_PROTOCOL).dump(message)
        self.pipe.send_bytes(text.getvalue())
        return copies

    def receive(self) -> Any:
        inbox = self._inbox

        class Unpickler(pickle.Unpickler):  # it reads only what our own other process wrote
            def persistent_load(self, place: Any) -> Array:
                start, size, first, shape, strides, dtype = place
                return np.ndarray(shape, formats.find(dtype).dtype, inbox.view(start, size), first, strides)

        return Unpickler(io.BytesIO(self.pipe.recv_bytes())).load()

    def close(self) -> None:
        for end in (self.pipe, self._outbox.file, self._inbox.file):
            end.close()
