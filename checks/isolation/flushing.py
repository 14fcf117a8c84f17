"""Whether other code has set this process to flush subnormals. The judge's own arithmetic needs them."""

from functools import cache

import numpy as np

from ...core.compile.cache import sources
from ...core.targets.cpu import Task, compile_task, run_task
from ...core.threads import threads
from ..implementation import Raised

_LEAST = np.ones(1, np.uint32).view(np.float32)
_WAY_OUT = "a kernel that needs that can be named as FILE.py:NAME, and then runs in a process of its own"


class Flushing(Raised):
    """Nothing that was judged in this state can be trusted."""


def refuse_flushing_here() -> None:
    """The setting is each thread's own."""
    with np.errstate(all="ignore"):
        doubled = _LEAST + _LEAST
    if not doubled.view(np.uint32)[0]:
        raise Flushing(
            "this process reads subnormals as zero, as after torch.set_flush_denormal(True), "
            f"so nothing can be judged in it; {_WAY_OUT}"
        )


def refuse_flushing_in_pool() -> None:
    """A thread keeps the setting of the one that started it, even once that one is set back."""
    refuse_flushing_here()
    numbers = _LEAST.repeat(threads())
    run_task(_doubling(), (numbers,), len(numbers))
    if not numbers.view(np.uint32).all():
        raise Flushing(
            "this process has worker threads that read subnormals as zero, as those do that start under "
            f"torch.set_flush_denormal(True), so nothing can be judged in it; {_WAY_OUT}"
        )


@cache
def _doubling() -> int:
    def make() -> Task:
        from numba import types

        from ...core.compile.memory import data, pointer

        single = types.float32

        def task(arrays: int, part: int, parts: int) -> int:
            numbers = pointer(data(arrays, 0), single)
            numbers[part] += numbers[part]
            return 0

        return task

    return compile_task("test for flushing", sources("checks/isolation/flushing.py"), make)
