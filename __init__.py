"""How wrong is a tensor kernel, in ulps, on which input, and why?"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from .api import assert_accurate, assert_close, assert_like, audit, check
    from .core.errors import InputError
    from .engine.api import apply, jvp, vjp

__all__ = [
    "InputError",
    "apply",
    "assert_accurate",
    "assert_close",
    "assert_like",
    "audit",
    "check",
    "jvp",
    "vjp",
]

# Loaded on first use, so that `lastbit --help` pays for neither NumPy nor Numba.
_HOMES = {
    "InputError": "core.errors",
    "apply": "engine.api",
    "assert_accurate": "api",
    "assert_close": "api",
    "assert_like": "api",
    "audit": "api",
    "check": "api",
    "jvp": "engine.api",
    "vjp": "engine.api",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    globals()[name] = found = getattr(import_module(f".{_HOMES[name]}", __name__), name)
    return found
