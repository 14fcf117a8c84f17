"""Python's garbage collector and the allocator, in a process that is lastbit's own."""

import gc
from functools import cache


def collect_seldom() -> None:
    """Imports make many objects that stay. Searching them for garbage takes a fifth of a short run."""
    gc.set_threshold(10_000)  # new objects between two searches; Python's own is 700 or 2,000


@cache
def keep_freed_memory() -> None:
    """Otherwise each block's arrays go back to the system, and the next block pays for fresh pages.

    glibc keeps twice as much as the largest allocation, of under 32 MiB, that it has seen freed.
    """
    import numpy as np  # late, since `--help` imports this module

    np.empty(2**25 - 2**16, np.uint8)
