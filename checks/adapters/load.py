"""From a name or a Python callable to an implementation."""

from collections.abc import Callable
from typing import Any

from ...core.call import Target
from ...core.errors import InputError, unknown
from ..implementation import Implementation
from .arrays import library
from .spec import ARRAYS, Spec


def load(spec: Spec) -> Implementation:
    """Raises `InputError` where something named is not there. A user's code runs in a child process."""
    if spec.name == "engine":
        from .engine import Engine

        return Engine(spec.target)
    if spec.built_in:
        adapter: Implementation = library(spec.name).ADAPTER(spec.target)
        return adapter
    from .isolated import Isolated

    return Isolated(spec)


def wrap(
    function: Callable[..., Any],
    *,
    target: Target = "cpu",
    arrays: str = "numpy",
    jvp: Callable[..., Any] | None = None,
    vjp: Callable[..., Any] | None = None,
    name: str | None = None,
) -> Implementation:
    """A Python callable as an implementation. It runs in this process, so a debugger can stop in it."""
    from .user import UserFunction

    for what, given in (("impl", function), ("jvp", jvp), ("vjp", vjp)):
        if not callable(given) and (given is not None or what == "impl"):
            raise InputError(f"{what} must be a function, not a {type(given).__name__}")
    if arrays not in ARRAYS:
        raise unknown("kind of arrays", arrays, ARRAYS)
    if target != "cpu" and arrays == "numpy":
        raise InputError(f"NumPy arrays cannot lie on {target}: add arrays='torch' or arrays='jax'")
    name = name or getattr(function, "__name__", type(function).__name__)
    return UserFunction(str(name), library(arrays).ARRAYS(target), function, jvp, vjp)
