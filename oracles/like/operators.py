"""One of PyTorch's operators as a function. Called on tracers, it is its own reference."""

import inspect
import keyword
from functools import cache, partial
from typing import Any

import torch

from ...core.errors import InputError

ANCHOR = "anchor"  # a keyword that is ignored, for a tensor to give an operator that takes none
_GRADIENTS = ("grad_input", "grad_weight", "grad_bias")  # what an operator with an `output_mask` returns


def _spelled(name: str) -> str:
    return "input" if name == "self" else name + "_" * keyword.iskeyword(name)


def _from_text(x: Any) -> Any:
    """What a case file can only spell: torch.float32 and its like, inf and nan."""
    if isinstance(x, str):
        found = vars(torch).get(x.removeprefix("torch."))
        return found if isinstance(found, torch.dtype | torch.layout | torch.memory_format) else float(x)
    return x


class Operator:
    """It takes the arguments of its schema, by position or by name, and names its outputs."""

    __slots__ = (
        "__name__",
        "__signature__",
        "_outputs",
        "_schema",
        "changes",
        "overload",
    )  # no state to search

    def __init__(self, func: Any) -> None:
        self.overload, schema = func, func._schema
        self.__name__ = str(func)
        self._schema = {_spelled(own.name): own for own in schema.arguments}
        kind = inspect.Parameter.POSITIONAL_OR_KEYWORD
        self.__signature__ = inspect.Signature(
            [inspect.Parameter(k, kind, default=None) for k in (*self._schema, ANCHOR)]
        )
        self.changes = [k for k, own in self._schema.items() if own.alias_info and own.alias_info.is_write]
        names = [own.name or f"out_{k}" for k, own in enumerate(schema.returns)]
        self._outputs = _GRADIENTS if "output_mask" in self._schema and len(names) == 3 else names

    def named(self, args: Any, kwargs: Any) -> dict[str, Any]:
        return dict(zip(self._schema, args, strict=False)) | {_spelled(k): x for k, x in kwargs.items()}

    def outputs(self, result: Any) -> Any:
        return dict(zip(self._outputs, result, strict=True)) if self._outputs[1:] else result

    def run(self, named: Any) -> Any:
        given = [(self._schema[name], x) for name, x in named.items() if name != ANCHOR]
        own = {about.name: x if "str" in str(about.type) else _from_text(x) for about, x in given}
        return self.overload(**own)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self.outputs(self.run(self.named(args, kwargs)))


operator_of = cache(Operator)


def is_composite(func: Any) -> bool:
    """Whether it only calls other operators."""
    has = partial(torch._C._dispatch_has_kernel_for_dispatch_key, func.name())
    return bool(has("CompositeImplicitAutograd")) and not any(
        map(has, ("CPU", "CUDA", "CompositeExplicitAutograd"))
    )


def find_operator(name: str) -> Operator:
    """By a name such as aten.addmm.default."""
    packet, _, overload = name.removeprefix("aten.").partition(".")
    func = getattr(getattr(torch.ops.aten, packet, None), overload or "default", None)
    if not isinstance(func, torch._ops.OpOverload):
        raise InputError(f"PyTorch {torch.__version__} has no operator {name}")
    # The tracer stops any other at the dispatcher. One such as aten.save would really run.
    if not torch._C._dispatch_has_kernel(func.name()) or is_composite(func):
        raise InputError(f"{name} has no kernel of its own to check")
    return operator_of(func)
