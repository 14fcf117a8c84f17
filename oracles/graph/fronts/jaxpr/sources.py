"""Which of the user's lines an equation comes from."""

from pathlib import Path
from typing import Any

import jax

from ...nodes import Origin

_JAX = f"{Path(jax.__file__).parent}/"
_PUBLIC = tuple(f"{_JAX}_src/{name}/" for name in ("numpy", "nn", "lax", "scipy", "ops"))
_NAMES = {"dot_general": "matmul", "reduce_sum": "sum", "convert_element_type": "cast", "logistic": "sigmoid"}


def users_line(eqn: Any) -> Origin | None:
    """None for an equation inside one of JAX's own jitted functions.

    JAX caches their jaxprs, so the frames beyond the start of a trace are those of an earlier caller.
    """
    name, traceback = eqn.params.get("name") or eqn.primitive.name, eqn.source_info.traceback
    for code, place in zip(*traceback.raw_frames(), strict=True) if traceback else ():
        if "trace_to_jaxpr" in code.co_name:
            break
        if not code.co_filename.startswith(_JAX):
            name = str(name).strip("_")
            return Origin(code.co_filename, traceback.code_addr2line(code, place), _NAMES.get(name, name))
        plain = code.co_qualname.isidentifier() and not code.co_name.startswith("_operator")
        if plain and code.co_filename.startswith(_PUBLIC):
            name = code.co_name  # the outermost is what the user called
    return None
