"""An op's keywords, and how their values are read."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from math import isfinite
from typing import Any

from .errors import InputError, unknown
from .formats import REALS, STORAGE, Format, find


@dataclass(frozen=True)
class Param:
    """A keyword of an op. `read` takes a value or its text, and gives a plain JSON value."""

    default: Any
    read: Callable[[Any], Any]
    help: str


def read_params(op: str, known: Mapping[str, Param], given: Mapping[str, Any]) -> dict[str, Any]:
    params = {name: param.default for name, param in known.items()}
    for name, value in given.items():
        if name not in params:
            raise unknown(f"param of {op}", name, params)
        try:
            params[name] = known[name].read(value)
        except InputError as error:
            raise InputError(f"param {name} of {op}: {error}") from None
    return params


def choice(what: str, *options: str) -> Callable[[Any], str]:
    def read(value: Any) -> str:
        if (text := str(value).strip().lower()) not in options:
            raise unknown(what, value, options)
        return text

    return read


def integer(value: Any) -> int:
    try:
        return int(str(value))
    except ValueError:
        raise InputError(f"{value!r} is not a whole number") from None


def _real(value: Any) -> float:
    try:
        if isfinite(number := float(value)):
            return number
    except (TypeError, ValueError):
        pass
    raise InputError(f"{value!r} is not a finite number")


def _truth(value: Any) -> bool:
    return choice("truth value", "true", "false")(value) == "true"


def param_like(default: Any) -> Param:
    """A keyword of a user's function, which takes values of its default's type."""
    readers: dict[type, Callable[[Any], Any]] = {bool: _truth, int: integer, str: str}
    return Param(default, readers.get(type(default), _real), "")


def read_axes(value: Any) -> list[int] | None:
    """From a sequence, one number or text such as "0,2". None, "none" and "all" mean every axis."""
    if value is None or (isinstance(value, str) and value.strip().lower() in ("all", "none", "null")):
        return None
    if isinstance(value, str):
        value = value.strip().strip("[]()").replace(",", " ").split()
    listed = isinstance(value, Sequence) or bool(getattr(value, "shape", ()))
    return [integer(axis) for axis in (value if listed else [value])]


def real_dtype(value: Any) -> str:
    """From a name, a format or anything that NumPy takes for a dtype."""
    import numpy as np

    name = value if isinstance(value, str | Format) else np.dtype(value)
    return choice("real dtype", *map(str, (*REALS, *STORAGE)))(find(str(name)))
