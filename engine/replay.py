"""A fast path for repeated calls on the CPU.

An element-wise call is one launch, which depends on the operands' dtypes and shapes and not on their
values. The first such call goes through every check and is recorded; a repeat only launches again.
"""

from collections.abc import Callable, Sequence
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy import may_share_memory, ndarray

from ..core.call import Array, Shape
from ..core.compile.kernel import Kernel
from ..core.targets import pool
from ..core.targets.cpu import Cpu, Launch, launch_of, relaunch
from ..core.targets.machine import Machine

_MOST_REPLAYS = 1024


@dataclass(frozen=True, slots=True)
class _Replay:
    launch: Launch
    numbers: tuple[tuple[int, Array], ...]  # each scalar operand's position, and its value as an array
    shape: Shape
    dtype: np.dtype[Any]
    outputs: int
    empty: Callable[[Shape, Any], Array]


_replays: dict[object, _Replay] = {}


_maps: ContextVar[list[tuple[Kernel, Sequence[Array], Sequence[Array], Array | None]]] = ContextVar("maps")


class _Recording(Cpu):
    def map(
        self, kernel: Kernel, inputs: Sequence[Any], outputs: Sequence[Any], uniforms: Array | None = None
    ) -> None:
        _maps.get([]).append((kernel, inputs, outputs, uniforms))
        super().map(kernel, inputs, outputs, uniforms)


_RECORDING = _Recording()


def call_key(subject: tuple[Any, ...], operands: Sequence[Any]) -> tuple[Any, ...] | None:
    """All that a launch depends on, or None if the call cannot be replayed. Scalars count by their bits."""
    for x in operands:
        if type(x) is ndarray:
            subject += (x.dtype, x.shape)
        elif isinstance(x, float | int | complex | np.generic):
            subject += (type(x), x.tobytes() if isinstance(x, np.generic) else repr(x))
        else:
            return None
    return subject


def replayed(key: object, operands: Sequence[Any], out: Any = None) -> Sequence[Array] | None:
    """The results, if such a call was recorded and `out` is contiguous and overlaps no other operand."""
    replay = _replays.get(key)
    if replay is None:
        return None
    if replay.numbers:
        operands = list(operands)
        for place, number in replay.numbers:
            operands[place] = number
    if out is None:
        results: tuple[Array, ...] = (replay.empty(replay.shape, replay.dtype),)
        while len(results) < replay.outputs:
            results += (replay.empty(replay.shape, replay.dtype),)
    elif (
        type(out) is ndarray and out.shape == replay.shape and out.dtype is replay.dtype and out.flags.carray
    ):
        for x in operands:
            if x is not out and may_share_memory(x, out):
                return None
        results = (out,)
    else:
        return None
    relaunch(replay.launch, (*operands, *results))
    return results


def recorded(key: object, operands: Sequence[Any], run: Callable[[Machine], Sequence[Any]]) -> Sequence[Any]:
    """`run(machine)`. It is recorded if it was a single launch, straight from the operands to the results."""
    token = _maps.set([])
    try:
        results, maps = run(_RECORDING), _maps.get()
    finally:
        _maps.reset(token)
    if len(maps) == 1:
        ((kernel, inputs, outputs, uniforms),) = maps
        direct = len(inputs) == len(operands) and all(
            x is given if type(given) is ndarray else not x.ndim
            for x, given in zip(inputs, operands, strict=True)
        )
        if direct and list(map(id, outputs)) == list(map(id, results)) and outputs[0].size:
            if len(_replays) >= _MOST_REPLAYS:
                _replays.clear()
            numbers = tuple((k, x) for k, x in enumerate(inputs) if x is not operands[k])
            launch = launch_of(kernel, outputs[0].size, uniforms)
            _replays[key] = _Replay(
                launch,
                numbers,
                outputs[0].shape,
                outputs[0].dtype,
                len(outputs),
                pool.empty if outputs[0].nbytes >= pool.LARGE else np.empty,
            )
    return results
