"""Whether other code has set this process to flush subnormals. The judge's own arithmetic needs them."""

import numpy as np

from ..implementation import Raised

_LEAST = np.ones(1, np.uint32).view(np.float32)
_WAY_OUT = "a kernel that needs that can be named as FILE.py:NAME, and then runs in a process of its own"


class Flushing(Raised):
    """Nothing that was judged in this state can be trusted."""


def refuse_flushing() -> None:
    """The setting is each thread's own, and the pool's threads take their caller's."""
    with np.errstate(all="ignore"):
        doubled = _LEAST + _LEAST
    if not doubled.view(np.uint32)[0]:
        raise Flushing(
            "this process reads subnormals as zero, as after torch.set_flush_denormal(True), "
            f"so nothing can be judged in it; {_WAY_OUT}"
        )
