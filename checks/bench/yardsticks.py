"""The yardsticks: the best copy that this machine reaches at a size, and the product of its BLAS."""

from concurrent.futures import ThreadPoolExecutor
from functools import cache, partial
from typing import Any, cast

import numpy as np

from ...core.call import Array, Shape, Target
from ...core.compile.cache import sources
from ...core.compile.kernel import Kernel, Slot
from ...core.formats import C128, F32, F64, Format
from ...core.targets.cpu import Task, compile_task, run_task
from ...core.targets.machine import restride
from ...core.targets.select import machine
from ...core.threads import one_blas_thread, threads
from .contender import Timer, confine
from .engine import Resident


@cache
def _memcpy() -> int:
    def make() -> Task:
        from ...core.compile.memory import copy_bytes, data, shape

        def task(arrays: int, part: int, parts: int) -> int:
            lines = shape(arrays, 0)[0] // 8
            start, stop = lines * part // parts * 64, lines * (part + 1) // parts * 64
            copy_bytes(data(arrays, 1) + start, data(arrays, 0) + start, stop - start)
            return 0

        return task

    return compile_task("parallel copy", sources("core/*/*.py", "checks/bench/yardsticks.py"), make)


def blas_format(fmt: Format) -> Format:
    """The narrowest of BLAS's formats in which this one's products are exact, or else its widest."""
    return C128 if fmt.kind == "complex" else F32 if fmt.bits < 32 else F64


def _products(a: Array, b: Array, *outs: Array) -> list[Array]:
    return [np.matmul(a, b, out=out) for out in outs]


class Yardstick(Timer):
    """It lives in a process of its own, as a contender does."""

    arrays: Resident

    def __init__(self, target: Target) -> None:
        confine()
        super().__init__(Resident(target))
        self._on = machine(target)
        self._kernel = Kernel("copy", [Slot("u64")], lambda x: [x])
        self._buffers: list[Any] = []
        self._pool = ThreadPoolExecutor(threads())

    def copy(self, traffic: int) -> int:
        """Set up a copy that reads and writes about this many bytes in all, and give the exact number."""
        words = max(traffic // 128, 1) * 8
        if not self._buffers or self._buffers[0].size < words:
            self.runs, self._buffers = [], []
            # Filled, since pages that were never written all map to one page of zeros.
            self._buffers = [self._on.put(np.ones(words, np.uint64)) for _ in range(2)]
        source, target = cast(Any, [restride(x, (words,), (8,)) for x in self._buffers])
        means: list[Any] = [partial(self._on.map, self._kernel, [source], [target])]
        if self.arrays.on_gpu:
            from .device import copy

            means.append(partial(copy, target, source))
        elif self._on.target == "cpu":
            means.append(partial(run_task, _memcpy(), (source, target), threads()))
            if words < 2**19:  # waking threads may cost more than they save
                means.append(partial(np.copyto, target, source))
        self.start(means)
        return 16 * words

    def multiply(self, shapes: list[Shape], fmt: Format, products: int) -> None:
        """Set up so many matrix products by NumPy's BLAS, between arrays that already exist."""
        a, b = (np.ones(shape, fmt.dtype) for shape in shapes)
        outs, parts = [a @ b for _ in range(products)], min(threads(), len(a))
        # By rows, or by batches: BLAS itself never shares a batch of small products among threads.
        rights = np.array_split(b, parts) if b.ndim > 2 else [b] * parts
        shares = zip(np.array_split(a, parts), rights, *(np.array_split(y, parts) for y in outs), strict=True)
        first, *others = (partial(_products, *share) for share in shares)

        def shared() -> list[Array]:
            with one_blas_thread():
                started = [self._pool.submit(share) for share in others]
                return first() + [y for share in started for y in share.result()]

        self.start([*[shared] * (parts > 1), partial(_products, a, b, *outs)])
