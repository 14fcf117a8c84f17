"""The engine as a contender: its public functions, on arrays that are already on the target."""

from collections.abc import Sequence
from functools import partial
from typing import Any

from ...core.call import Array, Call, Target
from ...core.targets.cuda import Simulator
from ...core.targets.select import machine
from ...engine import api
from ..adapters.adapter import Adapter
from ..adapters.arrays import Arrays, Function, Run


class Resident(Arrays):
    def __init__(self, target: Target) -> None:
        super().__init__(target)
        self._on = machine(target)
        self.on_gpu = target == "cuda" and not isinstance(self._on, Simulator)

    def put(self, array: Array) -> Any:
        return self._on.put(array)

    def get(self, native: Any) -> Array:
        return self._on.get(native)

    def clock(self, run: Run, repeats: int) -> float:
        if not self.on_gpu:
            return super().clock(run, repeats)
        from .device import clock

        return clock(run, repeats)


class EngineAdapter(Adapter):
    def __init__(self, target: Target) -> None:
        super().__init__("engine", Resident(target))
        # A keyword costs a small call a fifth of its time, and users leave out the default.
        self._target: dict[str, Any] = {} if target == "cpu" else {"target": target}

    def function(self, call: Call) -> Function:
        return partial(api.apply, call.op, **self._target, **call.params)

    def stage(self, call: Call) -> Run:
        if call.mode == "vjp":
            return partial(api.vjp, call.op, call.inputs, call.grad, **self._target, **call.params)
        if call.mode == "forward":
            return super().stage(call)
        jvp = partial(api.jvp, call.op, call.inputs, call.tangents, **self._target, **call.params)

        def run() -> Sequence[Any]:
            return (jvp(),)

        return run

    def stage_into(self, call: Call, out: Any) -> Run:
        return self.arrays.forward(partial(self.function(call), out=out), call.inputs)
