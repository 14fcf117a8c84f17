"""The CPU as a machine: compiled tasks on a pool of threads."""

import platform
from collections.abc import Callable, Sequence
from functools import cache
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np

from ..call import Array, Shape
from ..compile.assembly import assembled
from ..compile.cache import sources
from ..compile.compiler import native, vector_bytes
from ..compile.kernel import Kernel
from ..compile.lanes import DTYPES, fingerprint, ordered
from ..launch.thread_pool import run_task as run_task
from ..threads import threads
from . import layouts, pool
from .machine import Machine

# `task(arrays, part, parts)` does one thread's share of a job. `arrays` is the `id` of a tuple of arrays,
# which `compile.memory` reads. It leaves its results in the arrays, and returns a status: 0, unless it met
# values that call for another task or for an error. Its inputs are then as they were.
Task = Callable[[int, int, int], int]
# A task, the arrays that come before the operands, its work, and the bytes of heap that each thread needs.
Launch = tuple[int, tuple[Array, ...], int, int]

_LOOPS = ("core/targets/cpu.py", "core/targets/walk.py", "core/targets/layouts.py")
BYTE = np.dtype(np.uint8)
_NOTHING = np.empty(0)
_WORK_PER_THREAD = 200_000  # in lane operations: about what it costs to wake a thread


def compile_task(name: str, key: object, make: Callable[[], Task]) -> int:
    """A task's address. `key` must cover all that its code depends on outside core/compile."""
    return native(name, key, make, 3)


def parts_for(work: int) -> int:
    """How many threads to use for this many lane operations."""
    return 1 if work < 2 * _WORK_PER_THREAD else min(threads(), work // _WORK_PER_THREAD)


@cache
def _walk() -> int:
    return compile_task("array loop", sources(*_LOOPS), lambda: import_module(".walk", __package__).walk)


def loop_of(kernel: Kernel, width: int) -> int:
    """The address of `vector.inner_loop`."""
    return assembled(
        kernel.name,
        (fingerprint(kernel.roots), kernel.inputs, kernel.outputs, width),
        lambda symbol: import_module("..compile.vector", __package__).inner_loop(kernel, width, symbol),
    )


def _prepare(kernel: Kernel, folds: bool) -> tuple[Array, int, int]:
    """The kernel's description for `walk`, its work per element, and each thread's bytes of heap."""
    slots = (*kernel.inputs, *kernel.outputs)
    nodes = [x for x in ordered(kernel.roots) if x.type in DTYPES and x.op != "constant"]
    widest = max([4, *(DTYPES[x.type].itemsize for x in nodes)])
    # Several vectors at a time hide latency, until they run out of registers.
    width = vector_bytes() // widest * (4 if len(nodes) < 24 else 2 if len(nodes) < 300 else 1)
    width = max(width, kernel.width)
    address = loop_of(kernel, width)
    sizes = [slot.size for slot in slots]
    buffer = layouts.buffer_bytes(len(slots), width * max(sizes))
    workspace = layouts.workspace_bytes(len(slots), buffer)
    heap = workspace if workspace > layouts.STACK_BYTES else 0
    description = np.array(
        [address, width, len(kernel.inputs), len(slots), folds, buffer, heap, *sizes], np.int64
    )
    kernel.compiled[folds] = prepared = description, len(nodes) * widest // 4 + sum(sizes), heap
    return prepared


def launch_of(kernel: Kernel, size: int, uniforms: Array | None) -> Launch:
    description, work, heap = kernel.compiled.get(False) or _prepare(kernel, False)
    return _walk(), (description, _NOTHING if uniforms is None else uniforms), size * work, heap


class Cpu(Machine):
    target = "cpu"

    def describe(self) -> str:
        info = Path("/proc/cpuinfo")
        lines = info.read_text().splitlines() if info.exists() else []
        names = [line.partition(":")[2].strip() for line in lines if line.startswith("model name")]
        return names[0] if names else platform.processor() or platform.machine()

    def empty(self, shape: Shape, dtype: np.dtype[Any]) -> Array:
        return pool.empty(shape, dtype)

    def zeros(self, shape: Shape, dtype: np.dtype[Any]) -> Array:
        return np.zeros(shape, dtype)

    def put(self, array: Array) -> Array:
        return array

    def get(self, x: Any) -> Array:
        return np.asarray(x)

    def overlap(self, x: Any, y: Any) -> bool:
        return np.may_share_memory(x, y)

    def run(self, task: int, constants: tuple[Array, ...], operands: tuple[Any, ...], parts: int) -> int:
        """The task on both sets of arrays, and its status. No constant depends on an operand's values."""
        return run_task(task, constants + operands, parts)

    def launch(self, launch: Launch, operands: tuple[Any, ...], alone: bool = False) -> None:
        """`alone` keeps the work on this thread, for a caller with threads of its own."""
        task, head, work, heap = launch
        parts = 1 if alone else parts_for(work)
        if heap:  # a new one for each call, since two threads may run one kernel at once
            operands += (self.empty((parts * heap + layouts.CACHE_LINE,), BYTE),)
        self.run(task, head, operands, parts)

    def map(
        self, kernel: Kernel, inputs: Sequence[Any], outputs: Sequence[Any], uniforms: Array | None = None
    ) -> None:
        if size := outputs[0].size:
            self.launch(launch_of(kernel, size, uniforms), (*inputs, *outputs))

    def fold(self, kernel: Kernel, total: Any, inputs: Sequence[Any]) -> None:
        if size := inputs[0].size:
            description, work, heap = kernel.compiled.get(True) or _prepare(kernel, True)
            self.launch((_walk(), (description, _NOTHING), size * work, heap), (total, *inputs, total))
