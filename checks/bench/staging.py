"""A fused kernel, or its reference, as a contender. All of this runs in its own process.

Each timed call gets new copies of the arrays, made off the clock. So a kernel may work in place, donate its
inputs or overwrite what its forward pass saved, and none can gain by remembering its last arguments.
"""

import sys
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

from threadpoolctl import threadpool_limits

from ...core.call import Array, Call, Outputs
from ...core.foreign import is_jax
from ...core.threads import set_threads, threads
from ...oracles.like.modules import Functional
from ..adapters.adapter import blamed
from ..adapters.arrays import Run
from ..adapters.spec import Spec
from ..implementation import Unsupplied
from ..isolation.layout import duplicate
from ..like.kernel import LikeKernel
from .contender import Timer, confine

STARVED = 0.75  # a contender that gets less of its cores' time is also tried on one thread


class _Staged(LikeKernel):
    """Runs as the check ran it."""

    def __init__(self, kernel: LikeKernel, call: Call) -> None:
        super().__init__(kernel.name, kernel.calling, kernel._forward, *kernel._rules.values())
        self.call = call

    def fresh(self) -> Run:
        return self._staged(self._inputs(self.call), self.call)


class _Module(_Staged):
    """Keeps the state in the module. To swap it in for each call takes longer than many a layer does."""

    def __init__(self, kernel: LikeKernel, call: Call, module: Functional) -> None:
        super().__init__(kernel, call)
        template = self.calling.template
        self._own = {template.kwargs[k].place: x for k, x in module.state.items() if k in template.kwargs}
        others = {name: x for name, x in template.kwargs.items() if name not in module.state}
        self.calling = replace(self.calling, template=replace(template, kwargs=others))
        self._module, self._state = module.module, module.module.state_dict(keep_vars=True)
        self._forward = self._module

    @staticmethod
    def suits(kernel: LikeKernel, module: Functional) -> bool:
        """Whether it ties the same weights together as the reference does."""
        kwargs = kernel.calling.template.kwargs
        pairs = {(kwargs[name].place, id(x)) for name, x in module.state.items() if name in kwargs}
        return len(pairs) == len(dict(pairs)) == len({own for _, own in pairs})

    def _inputs(self, call: Call, copy: Callable[[Array], Array] = duplicate) -> list[Any]:
        inputs = super()._inputs(call, copy)
        for place, own in self._own.items():
            own.data, own.requires_grad = inputs[place].detach(), inputs[place].requires_grad
            inputs[place] = own
        self._module.load_state_dict(self._state, assign=True)  # a call may have replaced a buffer
        return inputs


class _Jitted(_Staged):
    """A JAX function and its autodiff, compiled as one."""

    def __init__(self, kernel: LikeKernel, call: Call) -> None:
        super().__init__(kernel, call)
        self._compiled = sys.modules["jax"].jit(self._whole)

    def _whole(self, traced: Sequence[Any], directions: Sequence[Any]) -> Sequence[Any]:
        call = self.call
        inputs = [own if x is None else x for x, own in zip(traced, call.inputs, strict=True)]
        if call.mode == "forward":
            return self._outputs(inputs, call)
        if call.mode == "jvp":
            return self.arrays.jvp(*self._of_wrt(inputs, call), [directions[k] for k in self.calling.wrt])()
        return self._by_input(self.arrays.vjp(*self._of_wrt(inputs, call), directions)(), call)

    def fresh(self) -> Run:
        traced = [x if is_jax(x) else None for x in self._inputs(self.call)]
        directions = [x if x is None else self.arrays.put(x) for x in self.call.tangents or self.call.grads]
        return partial(self._compiled, traced, directions)


class FusedContender(Timer):
    def __init__(self, make: Callable[[Spec], LikeKernel], is_reference: bool, spec: Spec) -> None:
        confine()
        self._kernel, self._is_reference = make(spec), is_reference
        super().__init__(self._kernel.arrays)
        self.arrays.use_threads()

    def _ways(self, call: Call) -> list[_Staged]:
        """The best one first."""
        kernel = self._kernel
        if kernel.calling.template.library == "jax" and not kernel._rules.get(call.mode):
            # A reference that ran step by step would flatter the kernel.
            return [_Jitted(kernel, call), *[_Staged(kernel, call)] * (not self._is_reference)]
        module = kernel._forward
        if isinstance(module, Functional) and call.mode != "jvp" and _Module.suits(kernel, module):
            return [_Module(kernel, call, module)]
        return [_Staged(kernel, call)]

    def prepare(self, call: Call) -> str | None:
        """Run it once, which compiles and tunes it. Gives the reason if it has no such call."""
        if why := self._kernel.lacks(call.check):
            return why
        call = call.map(duplicate)  # the next request overwrites these arrays
        self.scope = partial(self._kernel.scope, call)
        *better, last = self._ways(call)
        self._staged = next((way for way in better if self._works(way)), last)
        try:
            self.outputs()
        except Unsupplied as error:
            return str(error)
        self.start([self.outputs])
        return None

    def _works(self, way: _Staged) -> bool:
        with suppress(Exception), self.scope():
            way.fresh()()
            return True
        return False

    def outputs(self) -> Outputs:
        with blamed(), self.scope():
            return self._kernel.fetch(self._staged.fresh()())

    def calls(self, seconds: float) -> float:
        """Threads that wait for each other can be a thousand times slower on a busy machine than one is."""
        start, used = time.perf_counter(), time.process_time()
        shortest = super().calls(seconds)
        cores, count = (time.process_time() - used) / (time.perf_counter() - start), threads()
        if count == 1 or cores > STARVED * count or not self.threaded or self.arrays.target != "cpu":
            return shortest
        try:
            with threadpool_limits(1):
                set_threads(1)
                self.arrays.use_threads()
                return min(shortest, super().calls(seconds))
        finally:
            set_threads(count)
            self.arrays.use_threads()

    def batch(self, run: Run, repeats: int) -> float:
        """By the clock and not by device events, which would miss work on another stream."""
        fresh = self._staged.fresh()
        is_lazy = self._kernel.calling.template.library == "jax"
        self.arrays.wait(sys.modules["jax"].live_arrays() if is_lazy else ())
        start = time.perf_counter()
        outputs = fresh()
        self.arrays.wait(outputs)
        return time.perf_counter() - start
