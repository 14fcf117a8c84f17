"""Keeps `torch.compile` from falling back to eager mode. Nothing here imports PyTorch.

Dynamo compiles a function for at most eight kinds of input, and then runs its Python source. A check brings
far more kinds than that, and is about the compiled code.
"""

import re
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from ..implementation import Raised

_SETTINGS: dict[str, dict[str, Any]] = {
    "torch._dynamo.config": {
        "recompile_limit": sys.maxsize,
        "accumulated_recompile_limit": sys.maxsize,
        # A limit of the function's own, or a fault in the compiler, then raises.
        "fail_on_recompile_limit_hit": True,
        "suppress_errors": False,
        # PyTorch 2.6's names for the first three.
        "cache_size_limit": sys.maxsize,
        "accumulated_cache_size_limit": sys.maxsize,
        "fail_on_cache_limit_hit": True,
    },
    # A vjp keeps its graph, which a backward pass that reuses the saved tensors refuses.
    "torch._functorch.config": {"donated_buffer": False},
}
_LIMIT = re.compile(r"(recompile|cache.size).limit")
_limits_met = 0  # how often Dynamo had given up, when its caches were last cleared


@contextmanager
def always_compiled() -> Iterator[None]:
    """For one call. A setting that this version of PyTorch lacks is left out."""
    global _limits_met
    # A function that has met the limit, as in a warm-up while its file loads, is never compiled again.
    if (before := _give_ups()) != _limits_met:
        sys.modules["torch"].compiler.reset()
        _limits_met = before
    with ExitStack() as stack:
        for name, settings in _SETTINGS.items():
            if config := sys.modules.get(name):
                stack.enter_context(config.patch({k: v for k, v in settings.items() if hasattr(config, k)}))
        yield
    if _give_ups() > before:  # the settings miss other threads, and a Dynamo that the call itself imports
        raise Raised("torch.compile met its recompile limit, so this call did not run compiled")


def _give_ups() -> int:
    return sum(count for reason, count in _counts("unimplemented").items() if _LIMIT.search(reason))


def _counts(topic: str) -> dict[str, int]:
    return dict(getattr(sys.modules.get("torch._dynamo.utils"), "counters", {}).get(topic, {}))


@contextmanager
def clean_slate() -> Iterator[None]:
    """For checks in the user's process: what they compile would count towards the limit in later calls."""
    before = _counts("stats")
    try:
        yield
    finally:
        if _counts("stats") != before:
            sys.modules["torch"].compiler.reset()
