"""The engine, as one more implementation under test."""

from collections.abc import Sequence
from typing import Any

from ...core.call import Budget, Call, Check, Outputs, Params, Target, conjugate, map_present
from ...core.errors import InputError
from ...core.targets.select import machine
from ...engine import api
from ...engine.ops import OPS
from ..implementation import Implementation


class Engine(Implementation):
    name, direct, widens, deterministic = "engine", True, False, True

    def __init__(self, target: Target = "cpu", conjugates: bool = False) -> None:
        machine(target)  # a missing GPU is said at once
        self.target, self._conjugates = target, conjugates

    def lacks(self, check: Check) -> str | None:
        if check.op not in OPS.names:  # --impl was forgotten, which is bad usage and no skip
            raise InputError(
                f"the engine has no {check.op}: a reference only judges, so name your kernel with --impl"
            )
        return None

    def promise(self, check: Check) -> Budget | None:
        return OPS[check.op].promise(check.fmt, check.mode, check.params, self.target)

    def following(self, allow: frozenset[str]) -> Implementation:
        conjugates = "conjugate" in allow
        return self if conjugates == self._conjugates else Engine(self.target, conjugates)

    def __call__(self, call: Call) -> Outputs:
        options = {"target": self.target, **call.params}
        if call.mode == "forward":
            return (api.apply(call.op, *call.inputs, **options),)
        if call.mode == "jvp":
            return (api.jvp(call.op, call.inputs, call.tangents, **options),)
        found = api.vjp(
            call.op, call.inputs, (call.conjugated() if self._conjugates else call).grad, **options
        )
        pairs = zip(OPS[call.op].signature.inputs, found, strict=True)
        gradients = tuple(gradient if x.differentiable else None for x, gradient in pairs)
        return map_present(conjugate, gradients) if self._conjugates else gradients

    def try_invalid(self, check: Check, inputs: Sequence[Any], params: Params) -> None:
        api.apply(check.op, *inputs, target=self.target, **params)
