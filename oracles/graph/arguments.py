"""The arguments of a user's function, as host arrays and a template that puts them back."""

import inspect
import sys
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext, suppress
from dataclasses import dataclass, field
from typing import Any, Literal, TypeAlias

import numpy as np

from ...core import formats
from ...core.call import Array, Params
from ...core.errors import InputError
from ...core.foreign import is_array, is_jax, is_tensor, on_host
from ...core.shapes import check_rank

MOST_NESTING = 8
Library: TypeAlias = Literal["numpy", "torch", "jax"]


@dataclass(frozen=True)
class Form:
    """Stands for an array among the arguments. The array itself has the shape and the dtype."""

    name: str
    place: int  # among the arrays
    library: Library = "numpy"
    device: str = "cpu"
    requires_grad: bool = False
    weak: bool = field(default=False, repr=False)  # JAX promotes such an array as it does a Python number

    @staticmethod
    def of(x: Any, name: str = "", place: int = 0) -> "Form":
        if is_tensor(x):
            return Form(name, place, "torch", str(x.device), x.requires_grad)
        if is_jax(x):
            on_gpu = any(device.platform == "gpu" for device in x.devices())
            return Form(name, place, "jax", "cuda" if on_gpu else "cpu", weak=x.weak_type)
        return Form(name, place)


@dataclass(frozen=True)
class Value:
    """Stands for a number, a bool or a string, which is a param of the call."""

    name: str


def mapped(tree: Any, change: Callable[[str, Any], Any], name: str = "", depth: int = 0) -> Any:
    """With `change(name, leaf)` for each leaf of nested tuples, lists and dicts."""
    if depth > MOST_NESTING:
        raise InputError(f"{name} is nested more than {MOST_NESTING} deep")

    def inner(key: object, item: Any) -> Any:
        return mapped(item, change, f"{name}_{key}" if name else str(key), depth + 1)

    if isinstance(tree, Mapping):
        return {key: inner(key, item) for key, item in tree.items()}
    if fields := getattr(tree, "_fields", None):
        return type(tree)(*map(inner, fields, tree))
    if isinstance(tree, tuple | list):
        items = [inner(*pair) for pair in enumerate(tree)]
        return items if isinstance(tree, list) else tuple(items)
    return change(name, tree)


def returned(result: Any) -> dict[str, Any]:
    """What a function gave back, by name: `out`, or `out_0` and so on, or a dict's or named tuple's."""
    found: dict[str, Any] = {}
    mapped(
        result, found.__setitem__, "" if isinstance(result, Mapping) or hasattr(result, "_fields") else "out"
    )
    return {name: x for name, x in found.items() if x is not None}


def is_module(x: Any) -> bool:
    return "torch" in sys.modules and isinstance(x, sys.modules["torch"].nn.Module)


def _names(function: Any, count: int) -> list[str]:
    names: list[str] = []
    with suppress(TypeError, ValueError):  # a compiled function may have no signature
        taken = inspect.signature(getattr(function, "forward", function)).parameters.values()
        names = [x.name for x in taken if x.kind in (x.POSITIONAL_ONLY, x.POSITIONAL_OR_KEYWORD)]
    return [*names, *(f"arg{k}" for k in range(len(names), count))][:count]


@dataclass(frozen=True)
class Template:
    """The arguments, with a `Form` for each array and a `Value` for each param. Others stand as they are."""

    args: tuple[Any, ...]
    kwargs: Mapping[str, Any]
    forms: tuple[Form, ...]

    @property
    def library(self) -> Library:
        """NumPy's arrays may stand beside those of another."""
        return next((form.library for form in self.forms if form.library != "numpy"), "numpy")

    def precision(self, arrays: Sequence[Array]) -> AbstractContextManager[Any]:
        """JAX's 64-bit mode if one of its arrays is float64, and only then: it changes the default dtypes."""
        pairs = zip(self.forms, arrays, strict=True)
        wide = any(form.library == "jax" and x.dtype == np.float64 for form, x in pairs)
        return sys.modules["jax"].enable_x64(True) if wide else nullcontext()

    def fill(self, arrays: Sequence[Any], params: Params) -> tuple[tuple[Any, ...], dict[str, Any]]:
        """`arrays` are whatever is to stand for each: the library's own, or tracers."""

        def leaf(name: str, x: Any) -> Any:
            return arrays[x.place] if isinstance(x, Form) else params[x.name] if isinstance(x, Value) else x

        return mapped(self.args, leaf), mapped(self.kwargs, leaf)


@dataclass(frozen=True)
class Arguments:
    template: Template
    arrays: tuple[Array, ...]
    params: Params

    @staticmethod
    def of(function: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> "Arguments":
        """They take their names from the function's parameters."""
        forms: list[Form] = []
        arrays: list[Array] = []
        params: dict[str, Any] = {}
        seen: dict[int, Form] = {}

        def leaf(name: str, x: Any) -> Any:
            if is_array(x):
                if id(x) not in seen:  # as in attention(x, x, x), whose one gradient is the sum of three
                    arrays.append(_judgeable(name, x))
                    seen[id(x)] = Form.of(x, name, len(forms))
                    forms.append(seen[id(x)])
                return seen[id(x)]
            if type(x) in (bool, int, str) or (type(x) is float and np.isfinite(x)):
                params[name] = x
                return Value(name)
            return x

        own = tuple(mapped(x, leaf, name) for name, x in zip(_names(function, len(args)), args, strict=True))
        named = mapped(kwargs, leaf)
        if {"torch", "jax"} <= {form.library for form in forms}:
            raise InputError("args holds both PyTorch tensors and JAX arrays")
        return Arguments(Template(own, named, tuple(forms)), tuple(arrays), params)


def _judgeable(name: str, x: Any) -> Array:
    if is_jax(x) and (isinstance(x, sys.modules["jax"].core.Tracer) or x.is_deleted()):
        raise InputError(f"argument {name} has no values: it was donated, or the check runs under jax.jit")
    if is_tensor(x) and (x.layout != sys.modules["torch"].strided or x.is_nested):
        raise InputError(f"argument {name} is sparse or nested; pass a dense tensor")
    check_rank(np.shape(x), f"argument {name}")
    try:
        array = on_host(x)
        fmt = formats.of(array.dtype)
    except (InputError, TypeError):  # JAX's random keys are no NumPy arrays
        raise InputError(f"argument {name} has dtype {x.dtype}, which cannot be judged") from None
    if fmt.kind == "complex":
        raise InputError(f"argument {name} is complex; pass its parts, or define the op with --reference")
    if (
        fmt.kind == "integer"
        and fmt.bits == 64
        and array.size
        and max(array.max(), -int(array.min())) > 2**53
    ):
        raise InputError(f"argument {name} holds an integer beyond the limit of 2^53")
    return array.astype(fmt.dtype, copy=False)
