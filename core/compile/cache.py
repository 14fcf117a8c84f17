"""Compiled code on disk, in the user's cache folder. An entry's name is a hash of all its inputs."""

import hashlib
import os
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path

from platformdirs import user_cache_path

from ..errors import InternalError
from ..files import replacing

PACKAGE = Path(__file__).parents[2]


def cache_folder() -> Path | None:
    """None without a home folder. A shared temporary one will not do: lastbit runs what the cache holds."""
    if named := os.environ.get("LASTBIT_CACHE"):
        return Path(named)
    try:
        folder = user_cache_path("lastbit")
    except (RuntimeError, KeyError, ValueError, OSError):
        return None
    return folder if folder.is_absolute() else None  # some versions of platformdirs leave the ~ in it


@cache
def sources(*patterns: str) -> str:
    """A hash of the package's files that match. Numba's own cache misses an edit to a callee."""
    found = [sorted(PACKAGE.glob(pattern)) for pattern in patterns]
    if not all(found):  # a file that has moved would drop out of the key, and stale code would run
        raise InternalError(f"no source file matches one of {patterns}")
    paths = [path for group in found for path in group]
    return hashlib.sha256(b"".join(path.read_bytes() for path in paths)).hexdigest()


def cached(key: object, build: Callable[[], bytes]) -> bytes:
    """The stored bytes for `key`. A missing or damaged entry is built again."""
    if (folder := cache_folder()) is None:
        return build()
    name = hashlib.sha256(repr((key, sys.implementation.cache_tag)).encode()).hexdigest()[:40]
    with suppress(OSError):
        entry = (folder / name).read_bytes()
        if hashlib.sha256(name.encode() + entry[32:]).digest() == entry[:32]:
            return entry[32:]
    data = build()
    with suppress(OSError):  # a full or read-only cache costs time and nothing else
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        with replacing(folder / name, durable=False) as file:
            file.write(hashlib.sha256(name.encode() + data).digest() + data)
    return data
