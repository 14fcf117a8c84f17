"""How many threads the CPU kernels use. No result depends on it."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from threading import Lock
from typing import Any

from .errors import InputError

MAX_THREADS = 1024
_cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
_count = _cores
_BLAS_LOCK = Lock()  # BLAS's thread count belongs to the whole process


def threads() -> int:
    return _count


def set_threads(count: int | None) -> None:
    """Split work this many ways; None means one way for each core."""
    global _count
    if count is not None and not 1 <= count <= MAX_THREADS:
        raise InputError(f"the thread count must be from 1 to {MAX_THREADS}, not {count}")
    _count = count or _cores


@cache
def _libraries() -> Any:
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController().select(user_api="blas")


@contextmanager
def one_blas_thread() -> Iterator[None]:
    """A threaded BLAS gives other bits at other thread counts."""
    with _BLAS_LOCK, _libraries().limit(limits=1):
        yield
