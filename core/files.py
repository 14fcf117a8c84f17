"""Atomic writes."""

import os
import secrets
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO


def is_open_as(path: Path, descriptor: int) -> bool:
    try:
        return os.path.samestat(path.stat(), os.fstat(descriptor))
    except OSError:
        return False


def _stream(path: Path) -> BinaryIO | None:
    """A pipe, a device, or a file that the shell opened, as with /dev/stderr and `2>> log`."""
    named = [int(path.name)] if path.parent.name == "fd" and path.name.isdecimal() else []
    if path.is_file():
        # Opened again by name, it would be written from its start.
        return next((open(os.dup(n), "wb") for n in (*named, 1, 2) if is_open_as(path, n)), None)
    return path.open("wb") if path.exists() else None


@contextmanager
def replacing(path: Path, durable: bool = True) -> Iterator[BinaryIO]:
    """A file that takes the place of `path` once it is whole. After any failure the old one stands."""
    real = path.resolve()
    draft = real.with_name(f".{secrets.token_hex(8)}.part")
    try:
        if stream := _stream(path):  # it is written to, never replaced
            with stream:
                yield stream
            return
        with draft.open("xb") as file:
            yield file
            file.flush()
            if durable:
                os.fsync(file.fileno())
        if real.exists():
            draft.chmod(real.stat().st_mode)
        _rename(draft, real)
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from None
    finally:
        with suppress(OSError):
            draft.unlink()


def _rename(draft: Path, real: Path) -> None:
    """Windows refuses while either file is open, and a virus scanner opens each new one for a moment."""
    for pause in (0.01, 0.05, 0.25):
        with suppress(PermissionError):
            draft.replace(real)
            return
        time.sleep(pause)
    draft.replace(real)
