"""Outputs that the user already has, as jobs that run no kernel."""

from dataclasses import replace
from typing import Any

from ...core.call import Call, Outputs, Target
from ...core.errors import InputError
from ...oracles.graph.arguments import is_tensor, mapped, on_host
from ...oracles.like.oracle import Like
from ..implementation import Implementation
from ..job import Given, Job
from ..settings import Settings
from .subject import calling_of, example_call


class Held(Implementation):
    name, live = "got", False

    def __init__(self, target: Target) -> None:
        self.target = target

    def __call__(self, call: Call) -> Outputs:
        raise InputError("outputs that are given answer only their own call")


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
        tensors: dict[int, Any] = {}
        mapped(
            (oracle.example.args, oracle.example.kwargs),
            lambda _, x: hasattr(x, "shape") and tensors.setdefault(id(x), x),
        )
        found = [
            getattr(x, "grad", None) if k in oracle.wrt else None for k, x in enumerate(tensors.values())
        ]
        if len(found) != len(call.inputs) or any(found[k] is None for k in oracle.wrt):
            raise InputError("with grad, the tensors in args must hold their gradients: run backward first")
        backward = replace(oracle.with_gradients(call), recipe=None)
        given.append(Given(backward, outputs=tuple(None if x is None else on_host(x) for x in found)))
    return [Job(Held(calling.target), one.call.check, settings, [one]) for one in given]
