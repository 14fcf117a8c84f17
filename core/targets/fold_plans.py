"""Plans for `folding`: the first round of a large fold on the CPU, if the layout suits vector registers."""

from collections.abc import Sequence
from functools import cache
from importlib import import_module
from math import prod

import numpy as np

from ..call import Array, Shape
from ..compile.cache import sources
from ..compile.kernel import Kernel
from ..compile.lanes import fingerprint, ordered
from .cpu import BYTE, Cpu, compile_task, parts_for
from .layouts import CACHE_LINE, FOLD_WIDTH
from .machine import Tensor

MIN_ELEMENTS = 2**15  # a smaller fold is not worth the time to compile it
_UNIT = 2**14  # about the elements that a thread takes at a time
_ROWS = 8  # rows read side by side; the hardware prefetches only a few streams
_TILE = 1024


@cache
def _task(step: Kernel, merge: Kernel, moving: tuple[bool, ...], along: bool) -> tuple[int, int]:
    """The compiled task's address, and its work for each element."""
    code = sources("core/targets/folding.py", "core/targets/layouts.py")
    address = compile_task(
        f"{step.name}, in registers",
        (code, step.inputs, fingerprint(step.roots), fingerprint(merge.roots), moving, along),
        lambda: import_module(".folding", __package__).task(step, merge, moving, along),
    )
    return address, len(ordered(step.roots)) + sum(slot.size for slot in step.inputs[1:])


def _moving(inputs: Sequence[Tensor], length: int, strides: Shape) -> tuple[bool, ...] | None:
    """Which inputs are contiguous along an axis. None unless all the others are broadcast along it."""
    moving = tuple(stride == x.itemsize for x, stride in zip(inputs, strides, strict=True))
    fits = all(moves or not stride for moves, stride in zip(moving, strides, strict=True))
    return moving if fits and any(moving) and length >= FOLD_WIDTH else None


def fold_in_registers(
    on: Cpu,
    step: Kernel,
    merge: Kernel,
    inputs: Sequence[Tensor],
    shape: Shape,
    strides: Sequence[Shape],
    kept: int,
) -> Array | None:
    """Fold one of the axes after the first `kept`, down to a few totals; or None where no layout suits.

    The totals have one axis for that one's chunks, and then the other axes in order.
    """
    columns = list(zip(*strides, strict=True))
    options = [(i, _moving(inputs, n, columns[i])) for i, n in enumerate(shape)]
    lane, moving = max(options, key=lambda option: (sum(option[1] or ()), shape[option[0]]))
    if moving is None:
        return None
    along = lane >= kept
    folded = lane if along else max(range(kept, len(shape)), key=shape.__getitem__)
    others = [i for i in range(len(shape)) if i != folded]
    across = max(others, key=shape.__getitem__, default=None) if along else lane
    outer, length = [i for i in others if i != across], shape[folded]
    count = 1 if across is None else shape[across]
    tile = max(_UNIT // length, 1) if along else _TILE
    chunk = _UNIT if along else max(_UNIT // min(count, _TILE), 128)
    order = [folded, *outer, *([] if across is None else [across])]
    own = [-(-length // chunk), *(shape[i] for i in order[1:])]
    total = (on.empty if along else on.zeros)(tuple(own), step.inputs[0].dtype)

    def steps(axis: int | None) -> Shape:
        return (
            (0,) * (1 + len(inputs)) if axis is None else (total.strides[order.index(axis)], *columns[axis])
        )

    plan = [len(outer), count, tile, length, chunk, chunk if along else _ROWS]
    plan += [*steps(across), *steps(folded)]
    plan += [word for i in outer for word in (shape[i], *steps(i))]
    address, work = _task(step, merge, moving, along)
    parts = parts_for(prod(shape) * work)
    places = on.empty((parts, 8 * (1 + len(inputs)) + CACHE_LINE), BYTE)  # no two rows share a cache line
    on.run(address, (np.array(plan, np.int64),), (places, total, *inputs), parts)
    return total.transpose([0, *map(order.index, others)])
