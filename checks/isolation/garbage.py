"""Python's garbage collector, in a process that is lastbit's own."""

import gc


def collect_seldom() -> None:
    """Imports make many objects that stay. Searching them for garbage takes a fifth of a short run."""
    gc.set_threshold(10_000)  # new objects between two searches; Python's own is 700 or 2,000
