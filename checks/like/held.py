"""Outputs that the user already has, as jobs that run no kernel."""

from typing import Any

import numpy as np

from ...core.call import Call, Check, Outputs, Target
from ...core.errors import InputError
from ...core.foreign import is_array, is_jax, is_tensor, on_host
from ...oracles.graph.arguments import mapped
from ...oracles.like.oracle import Like
from ..adapters.arrays import Arrays, library
from ..implementation import Implementation
from ..job import Given, Job
from ..settings import Settings
from .subject import calling_of, example_call


class Held(Implementation):
    name, live = "got", False

    def __init__(self, target: Target, arrays: Arrays) -> None:
        self.target, self.arrays = target, arrays

    def conventions(self, check: Check) -> frozenset[str]:
        return self.arrays.conventions(check)

    def __call__(self, call: Call) -> Outputs:
        raise InputError("outputs that are given answer only their own call")


def _gradients(oracle: Like, call: Call) -> Outputs:
    """Those that a backward pass has left in the args. Beside others, one that is None is missing."""
    arrays: dict[int, Any] = {}
    given = oracle.example.args, oracle.example.kwargs
    mapped(given, lambda _, x: is_array(x) and arrays.setdefault(id(x), x) is x)
    tensors = {k: x for k, x in enumerate(arrays.values()) if k in oracle.wrt}
    for k, x in tensors.items():
        if is_jax(x):
            raise InputError("JAX arrays hold no .grad; assert_like takes grad, and checks the gradients")
        if not (is_tensor(x) and x.requires_grad and (x.is_leaf or x.retains_grad)):
            name = oracle.template.forms[k].name
            raise InputError(f"with grad, {name} must keep its .grad, as a leaf or by retain_grad()")
    if all(x.grad is None for x in tensors.values()):
        raise InputError("with grad, the tensors in args must hold their gradients: run backward first")
    found = {
        k: np.zeros_like(call.inputs[k]) if x.grad is None else on_host(x.grad) for k, x in tensors.items()
    }
    return tuple(map(found.get, range(len(call.inputs))))


def held_jobs(oracle: Like, got: Any, settings: Settings) -> list[Job]:
    """The values; and with an output's gradient, the gradients that a backward pass has left in the args."""
    calling, call = calling_of(oracle), example_call(oracle)
    outputs = calling.in_order(got)
    if any(not is_tensor(y) and on_host(y).dtype.kind in "OSU" for y in outputs):
        raise InputError(f"got must be an array, or several, and not a {type(got).__name__}")
    if calling.written and len(outputs) != len(calling.names) + len(calling.written):
        names = ", ".join(y.name for y in oracle.signature.outputs)
        raise InputError(
            f"the reference works in place, so got must hold {names}, and args their earlier values"
        )
    given = [Given(call, outputs=tuple(map(on_host, outputs)))]
    if oracle.grads:
        given.append(Given(oracle.with_gradients(call), outputs=_gradients(oracle, call)))
    # What JAX's adapter declares holds for its outputs here too: on a CPU, XLA flushes subnormals.
    arrays = library("jax").ARRAYS(calling.target) if any(map(is_jax, outputs)) else Arrays(calling.target)
    return [Job(Held(calling.target, arrays), one.call.check, settings, [one]) for one in given]
