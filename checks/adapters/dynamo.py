"""Keeps `torch.compile` from falling back to eager mode. Nothing here imports PyTorch.

Dynamo compiles a function for at most eight kinds of input, and then runs its Python source. A check brings
far more kinds than that, and is about the compiled code.
"""

import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

_SETTINGS: dict[str, dict[str, Any]] = {
    "torch._dynamo.config": {
        "recompile_limit": sys.maxsize,
        "accumulated_recompile_limit": sys.maxsize,
        # A limit of the function's own, or a fault in the compiler, then raises.
        "fail_on_recompile_limit_hit": True,
        "suppress_errors": False,
    },
    # A vjp keeps its graph, which a backward pass that reuses the saved tensors refuses.
    "torch._functorch.config": {"donated_buffer": False},
}


@contextmanager
def always_compiled() -> Iterator[None]:
    """For one call. A setting that this version of PyTorch lacks is left out."""
    with ExitStack() as stack:
        for name, settings in _SETTINGS.items():
            if config := sys.modules.get(name):
                stack.enter_context(config.patch({k: v for k, v in settings.items() if hasattr(config, k)}))
        yield


def _counts(topic: str) -> dict[str, int]:
    return dict(getattr(sys.modules.get("torch._dynamo.utils"), "counters", {}).get(topic, {}))


@contextmanager
def clean_slate() -> Iterator[None]:
    """For checks in the user's process. Dynamo's caches are cleared, but only where they would do harm.

    A function that has met the limit is never compiled again. And what a check compiles would count towards
    the limit in the user's later calls.
    """
    if any("limit" in reason for reason in _counts("unimplemented")):
        sys.modules["torch"].compiler.reset()
    before = _counts("stats")
    try:
        yield
    finally:
        if _counts("stats") != before:
            sys.modules["torch"].compiler.reset()
