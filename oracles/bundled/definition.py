"""What a bundled reference declares beside its lines."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from importlib import import_module
from math import prod
from typing import Any

import numpy as np

from ...core.call import Array, Params
from ...core.errors import InputError
from ...core.formats import BF16, F16, F32, F64, Format
from ...core.params import Param, choice, param_like, read_params
from ..inputs.blocks import BLOCK
from ..like.example import sizes_of
from . import HOMES

_MOST_ELEMENTS = 2**28
Function = Callable[..., Any]
# What a param means; and for a string, the values that it may take.
Meaning = str | tuple[str, ...]


@dataclass(frozen=True)
class Definition:
    function: Function  # arrays by position, then params by keyword. Its docstring is the summary.
    example: Function  # its integer defaults are the sizes. Before a `/` it may take params.
    wrt: tuple[str, ...]  # the arrays that have a gradient
    formats: tuple[Format, ...]
    meanings: dict[str, Meaning]

    def __call__(self, *arrays: Array, **params: Any) -> Any:
        return self.function(*arrays, **params)

    @property
    def summary(self) -> str:
        return str(self.function.__doc__).splitlines()[0].removesuffix(".")

    @cached_property
    def params(self) -> dict[str, Param]:
        defaults, found = inspect.signature(self.function).parameters, {}
        for name, meaning in self.meanings.items():
            param = param_like(defaults[name].default)
            if isinstance(meaning, str):
                found[name] = replace(param, help=meaning)
            else:
                found[name] = replace(param, help=meaning[0], read=choice(name, *meaning[1:]))
        return found

    @property
    def sizes(self) -> dict[str, int]:
        return sizes_of(self.example)

    def read_params(self, given: Params) -> dict[str, Any]:
        """Those that it has, with defaults for the rest."""
        own = {name: value for name, value in given.items() if name in self.params}
        return read_params(self.function.__name__, self.params, own)

    def example_for(self, params: Params) -> Function:
        taken = inspect.signature(self.example).parameters.values()
        return partial(self.example, *(params[x.name] for x in taken if x.kind is x.POSITIONAL_ONLY))


def bundled(
    example: Function, wrt: str = "", formats: tuple[Format, ...] = (BF16, F16, F32, F64), **meanings: Meaning
) -> Callable[[Function], Definition]:
    return lambda function: Definition(function, example, tuple(wrt.split()), formats, meanings)


def definition_of(name: str) -> Definition:
    found: Definition = getattr(import_module(f"{__package__}.ops.{HOMES[name]}"), name)
    return found


def limited(*shape: int) -> tuple[int, ...]:
    """The shape of an example's array, unless it is too large."""
    if prod(shape) > _MOST_ELEMENTS:
        raise InputError(f"these sizes give an array of shape {shape}, and the limit is 2^28 elements")
    return shape


def normal(*shape: int, spread: float = 1, centre: float = 0) -> Array:
    """For an example. The global generator is seeded while one is made."""
    found = np.empty(prod(limited(*shape)), np.float32)
    for block in np.array_split(found, found.size // BLOCK + 1):
        block[:] = np.random.normal(centre, spread, block.size)
    return found.reshape(shape)
