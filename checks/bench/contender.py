"""One contender's side of a benchmark. All of this runs in its own process."""

import gc
import os
import sys
import time
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits

from ...core.call import Array, Check, Shape
from ...core.threads import threads
from ..adapters.adapter import Adapter, blamed
from ..adapters.arrays import Arrays, Run, library
from ..adapters.source import open_user
from ..adapters.spec import Spec
from .inputs import Recipe, sample_places

# Calls are timed in batches at least this long, in seconds: short enough that some escape all
# interruption, and on a GPU long enough that launches overlap the work.
BATCH = {"cpu": 3e-4, "cuda": 3e-3}


def confine() -> None:
    """Hold every library to the same cores. XLA has no thread count, but counts those that it may use."""
    if sys.platform == "linux":
        os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[: threads()])
    threadpool_limits(threads())


class Timer:
    def __init__(self, arrays: Arrays) -> None:
        self.arrays = arrays
        self.runs: list[Run] = []
        self.scope: Callable[[], AbstractContextManager[Any]] = nullcontext
        self._best: list[float] = []

    def start(self, runs: list[Run]) -> None:
        """Take these as the ways to do a row's work."""
        self.runs, self._best = runs, [float("inf")] * len(runs)

    def time(self, seconds: float) -> float:
        """The shortest time of one call so far, after calling for about this much longer."""
        batch = BATCH[self.arrays.target]
        gc.disable()
        with blamed(), self.scope():
            for i, run in enumerate(self.runs):
                end, best = time.perf_counter() + seconds / len(self.runs), self._best[i]
                while True:
                    repeats = int(batch / best) + 1
                    best = min(best, max(self.arrays.clock(run, repeats) / repeats, 1e-8))
                    if time.perf_counter() > end:
                        break
                self._best[i] = best
        gc.enable()
        return min(self._best)


@dataclass
class Sample:
    """Some of one output's elements."""

    shape: Shape
    values: Array


@dataclass
class Prepared:
    samples: list[Sample | None]
    allocates: bool  # it has no way to fill `out`


class Contender(Timer):
    def __init__(self, spec: Spec) -> None:
        confine()
        self._adapter = _adapter(spec)
        super().__init__(self._adapter.arrays)
        self.arrays.use_threads()
        self._held: dict[object, Any] = {}

    def lacks(self, check: Check, transposed: bool) -> str | None:
        if transposed and not self.arrays.strided:
            return "its arrays have no strides"
        return self._adapter.lacks(check)

    def prepare(self, recipe: Recipe, into: bool) -> Prepared:
        """Set up a row and run it once, which compiles it."""
        pattern, self.runs = recipe.pattern, []
        # Fed the conjugate, a vjp that conjugates gives the conjugate of the usual result.
        flips = "conjugate" in self._adapter.conventions(pattern.check)
        if flips:
            recipe = replace(recipe, pattern=pattern.conjugated())
        self.scope = partial(self.arrays.scope, pattern)
        with blamed(), self.scope():
            call, run = recipe.build(self._held, self.arrays.put), None
            if into:
                out = self.arrays.put(np.zeros(recipe.out_shape, recipe.out_format.dtype))
                run = self._adapter.stage_into(call, out)
            self.start([run or self._adapter.stage(call)])
            samples = _samples(self._adapter.fetch(self.runs[0]()), flips)
        return Prepared(samples, into and run is None)


def _samples(outputs: Sequence[Array | None], flips: bool) -> list[Sample | None]:
    found = [None if x is None else Sample(x.shape, x.flat[sample_places(x.size)]) for x in outputs]
    return [replace(sample, values=sample.values.conj()) if sample and flips else sample for sample in found]


def _adapter(spec: Spec) -> Adapter:
    if spec.name == "engine":
        from .engine import EngineAdapter

        return EngineAdapter(spec.target)
    return library(spec.name).ADAPTER(spec.target) if spec.built_in else open_user(spec)
