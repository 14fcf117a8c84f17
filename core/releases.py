"""The oldest releases of the optional libraries. No extra installs them, so pip cannot hold them to these."""

import re
from functools import cache
from importlib import import_module

from .errors import InputError

PACKAGES = {"numpy": "numpy", "torch": "torch", "jax": "jax", "warp": "warp-lang"}
OLDEST = {"torch": (2, 6), "jax": (0, 8), "warp": (1, 14)}
JAX_TO_TRACE = (0, 10)


@cache
def require(name: str, oldest: tuple[int, int] | None = None, user: str = "lastbit") -> None:
    """Refuse an installed library that is too old, before it fails in some way that blames the kernel."""
    if oldest := oldest or OLDEST.get(name):
        found = str(getattr(import_module(name), "__version__", ""))
        # A build from source may call itself 2.7.0a0+git1234, or nothing at all.
        if (numbers := re.match(r"(\d+)\.(\d+)", found)) and tuple(map(int, numbers.groups())) < oldest:
            package, needed = PACKAGES[name], ".".join(map(str, oldest))
            raise InputError(
                f"{user} needs {package} {needed} or later, and this is {found}; "
                f'`pip install "{package}>={needed}"` upgrades it'
            )
