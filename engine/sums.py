"""Sums over axes, in a wide accumulator. The order of the terms depends on shape and layout alone."""

from collections.abc import Callable, Collection, Sequence
from functools import cache
from math import nan, prod

import numpy as np

from ..core.call import Shape
from ..core.compile.cache import sources
from ..core.compile.kernel import Kernel, Record, Slot, slot
from ..core.compile.lanes import Lanes, constant, maximum, where
from ..core.formats import F64, Format
from ..core.targets.cpu import Cpu, Task, compile_task
from ..core.targets.fold_plans import MIN_ELEMENTS, fold_in_registers
from ..core.targets.machine import Machine, Tensor, dense_strides, merge_axes, restride, strides_in
from .arithmetic import DOUBLE, SCALED, WORDS, Arithmetic, parts, widened
from .number import Number, Real
from .rounding import encode
from .words import Scaled, Word, accumulate, fields, rounded

# For each target: how many running totals keep it busy, and how many to interleave along a contiguous axis.
_TOTALS = {"cpu": (2**13, 256), "cuda": (2**18, 32)}
_ONE_ROUND = 64  # up to this many terms go into one total, since merging several would cost more


def fold_axes(
    on: Machine, step: Kernel, merge: Kernel, inputs: Sequence[Tensor], shape: Shape, axes: Collection[int]
) -> Tensor:
    """Fold the inputs, broadcast to `shape`, over `axes`. The result has the other axes, in order.

    `step(total, *inputs)` takes in one element and `merge(total, total)` joins two totals. A total
    starts as zero bits.
    """
    kept = [i for i in range(len(shape)) if i not in axes]
    dtype, kept_shape = step.inputs[0].dtype, tuple(shape[i] for i in kept)
    if not prod(shape):
        return on.zeros(kept_shape, dtype)
    strides = [strides_in(x, shape) for x in inputs]
    folded, steps = merge_axes(tuple(shape[i] for i in axes), [tuple(s[i] for i in axes) for s in strides])
    if not folded:
        folded, steps = (1,), [(0,) for _ in inputs]
    if isinstance(on, Cpu) and prod(shape) >= MIN_ELEMENTS and prod(folded) > 1:
        outer, kept_steps = merge_axes(kept_shape, [tuple(s[i] for i in kept) for s in strides])
        both = [(*s, *t) for s, t in zip(kept_steps, steps, strict=True)]
        few = fold_in_registers(on, step, merge, inputs, (*outer, *folded), both, len(outer))
        if few is not None:
            return _merged(on, merge, few, range(1, 1 + len(outer)), kept_shape)
    # The longest axis is folded now, into `lanes` interleaved totals. The rest are folded after it.
    now = folded.index(length := max(folded))
    rest = [i for i in range(len(folded)) if i != now]
    other_shape = (*kept_shape, *(folded[i] for i in rest))
    others = [(*(s[i] for i in kept), *(t[i] for i in rest)) for s, t in zip(strides, steps, strict=True)]
    busy, run = _TOTALS[on.target]
    contiguous = any(abs(t[now]) == x.itemsize for x, t in zip(inputs, steps, strict=True))
    lanes = min(max(busy // prod(other_shape), run if contiguous else 1), length // 16)
    lanes = 2 ** (lanes.bit_length() - 1) if lanes > 1 and length > _ONE_ROUND else 1
    # The totals follow the inputs' order in memory.
    at = len(other_shape) if contiguous else 0

    def with_lanes(values: Shape, value: int) -> Shape:
        return (*values[:at], value, *values[at:])

    total = on.zeros(with_lanes(other_shape, lanes), dtype)
    depth, left = divmod(length, lanes)
    for first, steps_taken, width in ((0, depth, lanes), (depth * lanes, 1, left)):
        if not width:
            continue
        box = with_lanes(other_shape, width)
        views = [
            restride(x, (steps_taken, *box), (lanes * t[now], *with_lanes(s, t[now])), first * t[now])
            for x, s, t in zip(inputs, others, steps, strict=True)
        ]
        on.fold(step, restride(total, box, total.strides), views)
    start = 0 if contiguous else 1
    return _merged(on, merge, total, range(start, start + len(kept)), kept_shape)


def _merged(on: Machine, merge: Kernel, total: Tensor, kept: range, shape: Shape) -> Tensor:
    """The totals joined over all but the `kept` axes, as a contiguous array of this shape."""
    _, (strides,) = merge_axes(total.shape, [total.strides])
    if total.size != prod(shape) or strides not in ((), (total.itemsize,)):
        remaining = [i for i in range(total.ndim) if i not in kept]
        total = fold_axes(on, merge, merge, [total], total.shape, remaining)
    return restride(total, shape, dense_strides(shape, total.itemsize))


class Accumulator:
    """`count` running sums side by side, each in a float, a double word or a scaled double word."""

    def __init__(self, arithmetic: Arithmetic, count: int) -> None:
        self.arithmetic = arithmetic
        zero = fields(arithmetic.lift(constant(0, "f64")))
        self.width, self.slot = len(zero), Slot(zero[0].type, len(zero) * count)
        self.merge = Kernel("merge sums", [self.slot] * 2, lambda a, b: [self.add(a, self.parts(b))])
        self.finish = cache(self._finish)

    def _finish(self, fmt: Format) -> Kernel:
        return Kernel(
            f"round {fmt} sums",
            [self.slot],
            lambda total: [[encode(rounded(x), fmt) for x in self.parts(total)]],
        )

    def record(self, numbers: Sequence[Real]) -> Record:
        return [field for x in numbers for field in fields(x)]

    def parts(self, total: Record) -> list[Real]:
        """The total's one or two components."""
        groups = [total[i : i + self.width] for i in range(0, len(total), self.width)]
        if self.width == 3:
            return [Scaled.normal(Word(hi, lo), exponent) for hi, lo, exponent in groups]
        return [Word(*group) if self.width == 2 else group[0] for group in groups]

    def add(self, total: Record, term: Sequence[Real]) -> Record:
        return self.record([x + y for x, y in zip(self.parts(total), term, strict=True)])

    def step(self, total: Record, term: Sequence[Real]) -> Record:
        """`add`, for one term after another. A double word's halves are merged only at the end.

        So each step waits for just one addition of the step before. After n steps that costs (n u)^2.
        """
        if self.arithmetic is not WORDS:
            return self.add(total, term)
        found: list[Lanes] = []
        for hi, lo, y in zip(total[::2], total[1::2], term, strict=True):
            assert isinstance(y, Word)
            found += accumulate(hi, lo, y.hi, y.lo)
        return found


accumulator = cache(Accumulator)


@cache
def accumulators(fmt: Format) -> tuple[Accumulator, ...]:
    """The accumulators to try, fastest first. The next is needed only if a total is not finite."""
    return tuple(
        accumulator(a, slot(fmt).fields) for a in ((WORDS, SCALED) if fmt.part is F64 else (DOUBLE,))
    )


class Summation:
    """The sum of `term(*operands)` over axes, rounded once to `fmt`."""

    def __init__(self, name: str, fmt: Format, fmts: Sequence[Format], term: Callable[..., Number]) -> None:
        self.fmt = fmt

        def step(sums: Accumulator) -> Kernel:
            def body(total: Record, *records: Record) -> list[Record]:
                arithmetic, operands = sums.arithmetic, widened(records, fmts)
                numbers = [arithmetic.number(x) for x in operands]
                value = term(*numbers)
                total = sums.step(total, parts(value))
                if arithmetic.fallback and not any(value is x for x in numbers):
                    # A product may underflow unseen. NaN sends the sum on to the next accumulator.
                    total = [where(arithmetic.in_range(operands), total[0], nan), *total[1:]]
                return [total]

            return Kernel(name, [sums.slot, *map(slot, fmts)], body)

        self.step = cache(step)

    def __call__(
        self, on: Machine, operands: Sequence[Tensor], shape: Shape, axes: Collection[int], out: Tensor
    ) -> None:
        """`out` has the shape that is left without `axes`."""
        *narrower, last = accumulators(self.fmt)
        for sums in (*narrower, last):
            total = fold_axes(on, self.step(sums), sums.merge, operands, shape, axes)
            if sums is last or all_finite(on, total):
                break
        on.map(sums.finish(self.fmt), [total], [out])


_ANY_NOT_FINITE = Kernel(
    "find non-finite totals",
    [Slot("f64")] * 2,
    lambda seen, x: [[maximum(where(x[0].isfinite(), 0, 1), seen[0])]],
)
_EITHER = Kernel("join flags", [Slot("f64")] * 2, lambda a, b: [[maximum(a[0], b[0])]])


@cache
def _finding_non_finite() -> int:
    def make() -> Task:
        from ..core.compile.memory import data, shape, words

        def task(arrays: int, part: int, parts: int) -> int:
            bits, found = words(data(arrays, 0)), 0
            for i in range(shape(arrays, 0)[0]):
                found |= bits[i] >> 52 & 0x7FF == 0x7FF
            return found

        return task

    return compile_task(_ANY_NOT_FINITE.name, sources("engine/sums.py"), make)


def all_finite(on: Machine, totals: Tensor) -> bool:
    """Whether every float64 in these contiguous totals is finite."""
    count = totals.size * totals.itemsize // 8
    flat = restride(totals, (totals.size,), (totals.itemsize,)).view(np.dtype(np.float64))
    if isinstance(on, Cpu):  # by a task's status, so that the call can be recorded
        return not on.run(_finding_non_finite(), (), (flat,), 1)
    return not on.get(fold_axes(on, _ANY_NOT_FINITE, _EITHER, [flat], (count,), [0]))
