"""How many threads the CPU kernels use. No result depends on it."""

import os
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import cache
from threading import Lock
from typing import Any

from .errors import InputError

MAX_THREADS = 1024


def _cores() -> int:
    found = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    limit = os.environ.get("NUMBA_NUM_THREADS", "")
    return max(min(found, int(limit) if limit.isdecimal() else found, MAX_THREADS), 1)


CORES = _cores()
_count = CORES
# Called when the count changes.
on_change: list[Callable[[], None]] = []
# A system without `fork` has nothing to prepare for.
around_fork: Callable[..., None] = getattr(os, "register_at_fork", lambda **_: None)


def threads() -> int:
    return _count


def set_threads(count: int | None) -> None:
    """Split work this many ways; None means one way for each core."""
    global _count
    if count is not None and not 1 <= count <= MAX_THREADS:
        raise InputError(f"the thread count must be from 1 to {MAX_THREADS}, not {count}")
    _count = count or CORES
    for listener in on_change:
        listener()


@cache
def _libraries() -> Any:
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController().select(user_api="blas")


class _BlasLimit:
    """BLAS's thread count is the whole process's, so the first user sets it and the last sets it back."""

    def __init__(self) -> None:
        self._lock, self._users, self._undo = Lock(), 0, ExitStack()
        around_fork(
            before=self._lock.acquire, after_in_parent=self._lock.release, after_in_child=self._forked
        )

    def _forked(self) -> None:
        self._users = 0  # they were other threads
        self._undo.close()
        self._lock.release()

    @contextmanager
    def __call__(self) -> Iterator[None]:
        with self._lock:
            if not self._users:
                self._undo.enter_context(_libraries().limit(limits=1))
            self._users += 1
        try:
            yield
        finally:
            with self._lock:
                self._users -= 1
                if not self._users:
                    self._undo.close()


# A threaded BLAS gives other bits at other thread counts.
one_blas_thread = _BlasLimit()
