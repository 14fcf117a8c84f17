"""Tiles on several threads. Each tile is worked out alone, so no result depends on their number."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor, wait
from functools import cache
from threading import local
from typing import TypeVar

import numpy as np

from ..core.threads import threads

T = TypeVar("T")
U = TypeVar("U")
_MOST = 4  # each holds a tile's arrays, and all share Python's lock between their kernels
_here = local()


@cache
def _pool(count: int, process: int) -> ThreadPoolExecutor:
    """A forked process has none of its parent's threads."""
    return ThreadPoolExecutor(count, "lastbit")


def each(work: Callable[[T], U], items: Iterable[T], most: int = _MOST) -> Iterator[U]:
    """`map`. Only the outermost loop of several items is shared out, and it never runs far ahead."""
    items = list(items)
    count = min(threads(), most, len(items))
    if count < 2 or getattr(_here, "busy", False):
        yield from map(work, items)
        return

    def marked(item: T) -> U:
        _here.busy = True
        with np.errstate(all="ignore"):
            return work(item)

    pool, waiting = _pool(min(threads(), most), os.getpid()), deque[Future[U]]()
    try:
        for item in items:
            waiting.append(pool.submit(marked, item))
            if len(waiting) > 2 * count:
                yield waiting.popleft().result()
        while waiting:
            yield waiting.popleft().result()
    finally:
        wait([own for own in waiting if not own.cancel()])
