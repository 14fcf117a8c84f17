"""From a reference and an example to an op that the pipeline can check."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from ...core.call import Call, Params
from ...core.errors import InputError
from ...core.foreign import on_host
from ...core.formats import Format, of
from ...core.ops import SIGNATURES
from ...oracles.graph.arguments import is_module, returned
from ...oracles.like.example import Example
from ...oracles.like.modules import Functional
from ...oracles.like.oracle import Like
from ...oracles.ops import ORACLES
from ..adapters.load import Direct
from ..settings import Settings
from .kernel import Calling, LikeKernel


def oracle_of(
    reference: Any,
    args: Any,
    kwargs: Mapping[str, Any] | None,
    settings: Settings,
    *,
    sizes: Mapping[str, int] | None = None,
    wrt: Collection[str] = (),
    grad: Any = None,
    derived: bool = False,
    kind: type[Like] = Like,
) -> Like:
    """`derived` says that derivatives were asked for, by a mode or a rule."""
    if not callable(reference):
        raise InputError(f"the reference must be a function or a module, not a {type(reference).__name__}")
    if args is None:
        raise InputError("a reference needs args: an example of its arguments, or a function that makes one")
    others = {
        "max_ulp": settings.max_ulp is not None,
        "exhaustive": settings.exhaustive,
        "search": settings.search,
    }
    for name, given in (others | {"range": settings.range, "shape": settings.shapes}).items():
        if given:
            raise InputError(f"{name} does not go with a reference, which sets the inputs and the allowance")
    for name, size in (sizes or {}).items():
        if not isinstance(size, int | np.integer) or size < 0:
            raise InputError(f"the size {name} must be a whole number, not {size!r}")
    example = Example(
        reference, args, kwargs, {name: int(n) for name, n in (sizes or {}).items()}, settings.seed
    )
    forms = example.given.template.forms
    floats = [form.name for form, x in zip(forms, example.given.arrays, strict=True) if of(x.dtype).floating]
    wrt = (
        wrt
        or [form.name for form in forms if form.requires_grad]
        or (floats if derived or grad is not None else [])
    )
    if isinstance(grad, list) and all(isinstance(x, int | float | list) for x in grad):
        grad = whole if (whole := np.asarray(grad)).dtype.kind in "iu" else np.asarray(grad, float)
    oracle = kind(example, wrt, list(map(on_host, returned(grad).values())), settings.out_format)
    oracle.raises_on = partial(_raises_on, oracle)
    return oracle


def _raises_on(oracle: Like, call: Call) -> bool:
    itself = LikeKernel(oracle.name, calling_of(oracle), oracle.example.reference, None, None)
    try:
        itself.on_copies(replace(call, mode="forward", tangents=(), grads=()))
    except Exception:
        return True
    return False


@contextmanager
def registered(oracle: Like) -> Iterator[None]:
    with SIGNATURES.lending(oracle.name, oracle.signature), ORACLES.lending(oracle.name, oracle):
        yield


def example_call(oracle: Like, fmt: Format | None = None) -> Call:
    arguments = oracle.example.arguments(fmt := fmt or oracle.example.fmt)
    return Call(oracle.name, fmt, "forward", arguments.arrays, arguments.params)


def calling_of(oracle: Like) -> Calling:
    graph = oracle.graph(example_call(oracle))
    names = tuple(name for name in graph.outputs if name not in graph.written)
    return Calling(oracle.template, names, tuple(graph.written.values()), tuple(oracle.wrt))


@dataclass(frozen=True)
class Passed:
    """A reference and its example, as `lastbit.check` is given them."""

    function: Any
    args: Any
    kwargs: Mapping[str, Any]
    sizes: Mapping[str, int] | None
    wrt: Sequence[str]
    grad: Any

    def beside(self, spec: Direct) -> tuple["Passed", Direct]:
        """Two modules become functions of the same parameters."""
        if not (is_module(spec.function) and is_module(self.function)):
            return self, spec
        kernel, own = Functional(spec.function), Functional(self.function)
        kernel.refuse_other(own.layout)
        return replace(self, function=own, kwargs={**self.kwargs, **own.state}), replace(
            spec, function=kernel
        )

    def oracle(self, params: Params, settings: Settings, derived: bool) -> tuple[Like, Params]:
        more = {"sizes": self.sizes, "wrt": self.wrt, "grad": self.grad, "derived": derived}
        return oracle_of(self.function, self.args, self.kwargs, settings, **more), params

    def kernel(self, spec: Direct, oracle: Like) -> LikeKernel:
        return LikeKernel(spec.name, calling_of(oracle), spec.function, spec.jvp, spec.vjp)
