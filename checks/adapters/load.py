"""From a name or a Python callable to an implementation."""

import os
import sys
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from ...core.call import Target
from ...core.compile.cache import cache_folder
from ...core.errors import InputError, unknown
from ..implementation import Implementation
from .arrays import library
from .spec import ARRAYS, Spec


@dataclass(frozen=True)
class Direct:
    """What `Spec` names, given as Python's own objects."""

    function: Callable[..., Any]
    target: Target = "cpu"
    arrays: str = "numpy"
    jvp: Callable[..., Any] | None = None
    vjp: Callable[..., Any] | None = None

    def __post_init__(self) -> None:
        for what, given in (("impl", self.function), ("jvp", self.jvp), ("vjp", self.vjp)):
            if not callable(given) and (given is not None or what == "impl"):
                raise InputError(f"{what} must be a function, not a {type(given).__name__}")
        if self.arrays not in ARRAYS:
            raise unknown("kind of arrays", self.arrays, ARRAYS)

    @property
    def name(self) -> str:
        return str(getattr(self.function, "__name__", type(self.function).__name__))


def load(spec: Spec | Direct) -> Implementation:
    """Raises `InputError` where something named is not there. A user's code runs in a child process."""
    if isinstance(spec, Direct):
        return wrap(**vars(spec))
    if spec.name == "engine":
        from .engine import Engine

        return Engine(spec.target)
    if spec.built_in:
        adapter: Implementation = library(spec.name).ADAPTER(spec.target)
        return adapter
    from .isolated import Isolated

    return Isolated(spec)


def cache_jax() -> None:
    """JAX compiles for every shape, so let it keep its code. Only for a process that is lastbit's own.

    It reads these variables on import, in a child process too.
    """
    if "jax" in sys.modules or "JAX_COMPILATION_CACHE_DIR" in os.environ or not (folder := cache_folder()):
        return
    with suppress(OSError):  # without a cache folder it only takes longer
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        if os.access(folder, os.W_OK):
            os.environ["JAX_COMPILATION_CACHE_DIR"] = str(folder / "jax")
            os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0")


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

    spec = Direct(function, target, arrays, jvp, vjp)
    if target != "cpu" and arrays == "numpy":
        raise InputError(f"NumPy arrays cannot lie on {target}: add arrays='torch' or arrays='jax'")
    return UserFunction(name or spec.name, library(arrays).ARRAYS(target), function, jvp, vjp)
