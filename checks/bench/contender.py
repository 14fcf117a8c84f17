"""One contender's side of a benchmark. All of this runs in its own process."""

import gc
import time
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, replace
from functools import partial
from itertools import count
from math import inf
from typing import Any

import numpy as np
import psutil
from threadpoolctl import threadpool_limits

from ...core.call import Array, Check, Shape
from ...core.threads import threads
from ..adapters.adapter import Adapter, blamed
from ..adapters.arrays import Arrays, Run, library
from ..adapters.dynamo import always_compiled
from ..adapters.source import open_user
from ..adapters.spec import Spec
from ..isolation.garbage import keep_freed_memory
from .inputs import Kept, Recipe, sample_places

# Calls are timed in batches at least this long, in seconds: short enough that some escape all
# interruption, and on a GPU long enough that launches overlap the work.
BATCH = {"cpu": 3e-4, "cuda": 3e-3}
# Idle threads spin on the cores that the next contender needs: OpenMP's for some milliseconds, and
# OpenBLAS's for a tenth of a second. A turn ends when they rest, which is looked at this often.
PAUSE, MOST_PAUSES = 0.004, 40


def confine() -> None:
    """Hold every library to the same cores. XLA has no thread count, but counts those that it may use."""
    if hasattr(process := psutil.Process(), "cpu_affinity"):  # macOS has none
        process.cpu_affinity(sorted(process.cpu_affinity())[: threads()])
    threadpool_limits(threads())
    keep_freed_memory()  # or the cost of an allocation would depend on which rows came before


class Timer:
    def __init__(self, arrays: Arrays) -> None:
        self.arrays = arrays
        self.runs: list[Run] = []
        self.scope: Callable[[], AbstractContextManager[Any]] = nullcontext
        self._best: list[float] = []
        self._others = 0.0

    def start(self, runs: list[Run]) -> None:
        """Take these as the ways to do a row's work."""
        self.runs, self._best, self._others = runs, [inf] * len(runs), _other_threads()

    def batch(self, run: Run, repeats: int) -> float:
        """The seconds of one call, from so many."""
        return self.arrays.clock(run, repeats) / repeats

    def time(self, seconds: float) -> float:
        """One turn: the shortest time of one call, after calling for about this long."""
        shortest = self.calls(seconds)
        self._let_threads_rest()
        return shortest

    def calls(self, seconds: float) -> float:
        batch, shortest = BATCH[self.arrays.target], inf
        gc.disable()
        try:
            with blamed(), always_compiled(), self.scope():
                for i, run in enumerate(self.runs):
                    end = time.perf_counter() + seconds / len(self.runs)
                    for done in count(1):
                        found = max(self.batch(run, int(batch / self._best[i]) + 1), 1e-8)
                        self._best[i], shortest = min(self._best[i], found), min(shortest, found)
                        # The first batch finds the cache cold and the threads asleep.
                        if time.perf_counter() > end and (done > 1 or found > 2 * seconds):
                            break
        finally:
            gc.enable()
        return shortest

    @property
    def threaded(self) -> bool:
        """Whether other threads have worked on this row."""
        return _other_threads() - self._others > 1e-4

    def _let_threads_rest(self) -> None:
        before = _other_threads()
        for _ in range(MOST_PAUSES * self.threaded):
            time.sleep(PAUSE)
            if (now := _other_threads()) - before < PAUSE * 0.75:
                break
            before = now


def _other_threads() -> float:
    """The processor time of this process outside this thread."""
    return time.process_time() - time.thread_time()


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
        self._held: Kept = {}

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
        with blamed(), always_compiled(), self.scope():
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
