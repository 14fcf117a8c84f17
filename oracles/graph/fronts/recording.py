"""What the front ends share: where a step comes from, refusals, and values that Python asks for."""

import sys
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from contextvars import ContextVar
from types import FrameType
from typing import Any

import numpy as np

from ....core.call import Array
from ..arguments import Form
from ..nodes import Node, Origin, ordered
from ..plain import Plain
from .slots import Slot

_LIBRARIES = (
    *(f"{name}." for name in ("torch", "jax", "numpy", "scipy", "einops", "contextlib", "copy")),
    *(f"lastbit.{name}." for name in ("oracles", "checks", "core", "cli", "api")),
)


class Refused(Exception):
    """A step that has no graph. The front end fills in the name by which the user called it."""

    place = ""  # the user's file and line, if the traceback does not hold them

    def __init__(self, why: str = "", name: str = "") -> None:
        self.why, self.name = why, name

    def __str__(self) -> str:
        return f"{self.name or 'this step'} cannot be traced" + (f": {self.why}" if self.why else "")


def is_users(frame: FrameType) -> bool:
    module = f"{frame.f_globals.get('__name__')}."
    return module.startswith("lastbit.oracles.bundled.ops.") or not module.startswith(_LIBRARIES)


def users_frame() -> FrameType | None:
    """The innermost one within the reference."""
    frame: FrameType | None = sys._getframe(1)
    while frame and frame.f_code is not Front.run.__code__:
        if is_users(frame):
            return frame
        frame = frame.f_back
    return None


def origin(name: str) -> Origin:
    frame = users_frame()
    return Origin(frame.f_code.co_filename, frame.f_lineno, name) if frame else Origin(name=name)


class Front(ABC):
    """One trace, in one library."""

    def __init__(self, arrays: Sequence[Array]) -> None:
        self.arrays = arrays
        self.specialised = False

    @abstractmethod
    def tracer(self, slot: Slot, form: Form) -> Any:
        """What the reference gets for an argument."""

    @abstractmethod
    def slot(self, x: Any) -> Slot | None:
        """Of a tracer, an array or a number."""

    def call(self, reference: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        return reference(*args, **kwargs)

    def run(self, reference: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        token = FRONT.set(self)
        try:
            return self.call(reference, args, kwargs)
        finally:
            FRONT.reset(token)


FRONT: ContextVar[Front | None] = ContextVar("front", default=None)


def inputs_of(x: Node) -> list[Node]:
    return [node for node in ordered([x]) if node.op == "input"]


def peek(x: Node) -> Array:
    """The values on the present arguments, in float64."""
    front = FRONT.get()
    if front is None and inputs_of(x):
        raise Refused("the reference kept it from an earlier call", "an array")
    return Plain(front.arrays if front else ())(x)


def value(x: Node) -> Array:
    """The values, for Python to act on. If they depend on arguments, the graph then holds for those alone."""
    inputs = inputs_of(x)
    if x.fmt.floating and any(node.fmt.floating for node in inputs):
        raise Refused(
            "it takes a float out of the array library, where its error cannot be followed; "
            "keep it an array, as in x.max() for x.max().item(), or x ** 0.5 for math.sqrt(x)"
        )
    if inputs and (front := FRONT.get()):
        front.specialised = True
    with np.errstate(all="ignore"):
        return peek(x).astype(x.fmt.dtype)
