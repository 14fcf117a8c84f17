"""An implementation as the user names it. This module imports nothing heavy."""

import os
from dataclasses import dataclass
from pathlib import Path

from ...core.call import Target
from ...core.errors import InputError, unknown

LIBRARIES = ("numpy", "torch", "jax", "warp")
BUILT_IN = ("engine", *LIBRARIES)
ARRAYS = ("numpy", "torch", "jax")
TIMEOUT = 60.0
MAX_TIMEOUT = 1e6


@dataclass(frozen=True)
class Spec:
    """`arrays`, `jvp`, `vjp` and `timeout` concern the user's own code. A built-in ignores them."""

    name: str = "engine"  # one of BUILT_IN, FILE.py:NAME, MODULE:NAME or c:LIBRARY:SYMBOL
    target: Target = "cpu"
    arrays: str = "numpy"
    jvp: str | None = None  # FILE.py:NAME or MODULE:NAME
    vjp: str | None = None
    timeout: float = TIMEOUT  # seconds for one call
    folder: Path | None = None  # on another machine: where copies of `files()` lie, under their own names

    def __post_init__(self) -> None:
        if self.name.strip().lower() in BUILT_IN:
            object.__setattr__(self, "name", self.name.strip().lower())
        elif self.name.endswith(".py"):
            raise InputError(f"name the function in the file too, as in {self.name}:NAME")
        elif ":" not in self.name:
            forms = ("FILE.py:NAME", "MODULE:NAME", "c:LIBRARY:SYMBOL")
            raise unknown("implementation", self.name, (*BUILT_IN, *forms))
        if self.arrays not in ARRAYS:
            raise unknown("kind of arrays", self.arrays, ARRAYS)
        if not 0 < self.timeout <= MAX_TIMEOUT:
            raise InputError(f"the timeout must be above 0 and at most {MAX_TIMEOUT:,.0f} seconds")
        for text in self._named():
            self.locate(text)

    @property
    def built_in(self) -> bool:
        return self.name in BUILT_IN

    @property
    def is_c(self) -> bool:
        return _is_c(self.name)

    def locate(self, text: str) -> tuple[Path | str, str]:
        """The home of a function and its name there. A string is a module, or a library of the system."""
        home, _, name = (text[2:] if _is_c(text) else text).rpartition(":")
        if not home or not name:
            raise InputError(f"{text!r} is none of FILE.py:NAME, MODULE:NAME and c:LIBRARY:SYMBOL")
        path = Path(os.path.expanduser(home))  # pathlib's raises where there is no such home
        if self.folder:
            path = self.folder / path.name
        is_file = "/" in home or "\\" in home or (path.is_file() if _is_c(text) else home.endswith(".py"))
        return (path.absolute() if is_file else home), name

    def files(self) -> tuple[Path, ...]:
        """The user's files that this names: what another machine needs, beside installed packages."""
        homes = (self.locate(text)[0] for text in self._named())
        return tuple(dict.fromkeys(home for home in homes if isinstance(home, Path)))

    def _named(self) -> list[str]:
        return [] if self.built_in else [text for text in (self.name, self.jvp, self.vjp) if text]


def _is_c(text: str) -> bool:
    """On Windows a Python file's path may start with c: too."""
    return text.startswith("c:") and text.count(":") > 1 and not text.rpartition(":")[0].endswith(".py")
