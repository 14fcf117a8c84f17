"""A library's arrays and its autodiff. The base class is NumPy, which has no autodiff."""

import time
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from importlib import import_module
from importlib.util import find_spec
from types import ModuleType
from typing import Any, TypeAlias

import numpy as np

from ...core import formats
from ...core.call import Array, Call, Check, Mode, Target
from ...core.errors import InputError
from ...core.foreign import dtype_name
from ...core.releases import PACKAGES, require
from ..implementation import Severed, Unsupplied

Function: TypeAlias = Callable[..., Any]
# One run on arrays that are already in place. It gives the library's own arrays, one per output.
Run: TypeAlias = Callable[[], Sequence[Any]]


def unsupplied(mode: Mode, why: str) -> Unsupplied:
    return Unsupplied(f"no {mode} was supplied: {why}")


def severed(mode: Mode, autodiff: str, wrapper: str) -> Severed:
    return Severed(
        f"its output is cut off from {autodiff}, so a model would get no gradient through it.\n"
        "That happens where a kernel detaches its input, or goes through NumPy, Triton or C.\n"
        f"Wrap it in {wrapper}, or name a rule with --impl-{mode}; --mode forward leaves the derivatives out."
    )


def as_tuple(result: Any) -> tuple[Any, ...]:
    """A function of one output gives it bare, and one of several gives a tuple."""
    return result if isinstance(result, tuple) else (result,)


def as_returned(arrays: Sequence[Any]) -> Any:
    """The inverse of `as_tuple`."""
    return tuple(arrays) if len(arrays) > 1 else arrays[0]


def is_floating(native: Any) -> bool:
    """Of any library's array."""
    return formats.find(dtype_name(native)).floating


class Arrays:
    differentiates = False
    strided = True

    def __init__(self, target: Target) -> None:
        self.target = target

    def use_threads(self) -> None:
        """Apply lastbit's thread count to the library. Only for a process that is lastbit's own."""

    def conventions(self, check: Check) -> frozenset[str]:
        """What the library documents of every function on these arrays, a user's too."""
        return frozenset()

    def scope(self, call: Call) -> AbstractContextManager[Any]:
        """The settings under which the call runs."""
        return np.errstate(all="ignore")  # the inputs overflow on purpose

    def make_room(self) -> None:
        """Before a call that is judged: drop the code compiled for earlier ones, if it has piled up."""

    def put(self, array: Array) -> Any:
        """The library's array, on the target, with the same strides where the library has strides."""
        return array

    def get(self, native: Any) -> Array:
        return np.asarray(native)

    def write_back(self, native: Any, array: Array) -> None:
        """Carry any change in `native` over to the array from which it was put."""

    def wait(self, outputs: Sequence[Any]) -> None:
        """Return once the outputs are computed."""

    def clock(self, run: Run, repeats: int) -> float:
        """The seconds that this many runs take."""
        start = time.perf_counter()
        for _ in range(repeats - 1):
            run()
        self.wait(run())
        return time.perf_counter() - start

    def forward(self, function: Function, inputs: Sequence[Any]) -> Run:
        return lambda: as_tuple(function(*inputs))

    def jvp(self, function: Function, inputs: Sequence[Any], tangents: Sequence[Any]) -> Run:
        """The tangent of an integer or a bool is None."""
        raise unsupplied("jvp", "NumPy arrays have no autodiff")

    def vjp(self, function: Function, inputs: Sequence[Any], grads: Sequence[Any]) -> Run:
        """The run gives one gradient per input, and None for an integer or a bool."""
        raise unsupplied("vjp", "NumPy arrays have no autodiff")


def installed(name: str) -> bool:
    return find_spec(name) is not None


def library(name: str) -> ModuleType:
    """The adapter's module. Each defines `ARRAYS` and `ADAPTER`, both made from a target."""
    if not installed(name):
        raise InputError(f"{name} is not installed; `pip install {PACKAGES[name]}` adds it")
    require(name)
    return import_module(f".{name}", __package__)
