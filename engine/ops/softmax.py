"""e^x over its sum along an axis, in three passes: the maximum, the sum and the quotient.

x - max is exact in the wide arithmetic, so a small result is as accurate as a large one. The Jacobian is
symmetric: both derivatives are y (t - sum(y t)), from a y that has not been rounded.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cache, cached_property
from importlib import import_module
from math import inf, nan, prod

from ...core.call import Budget, Mode, Params, Target
from ...core.compile.assembly import assembled
from ...core.compile.cache import sources
from ...core.compile.kernel import Kernel, Record, Slot, slot, widen
from ...core.compile.lanes import Lanes, fingerprint, maximum, where
from ...core.formats import F64, Format
from ...core.shapes import resolve_axes
from ...core.targets.cpu import BYTE, Cpu, parts_for
from ...core.targets.layouts import CACHE_LINE, FOLD_WIDTH
from ...core.targets.machine import Machine, Tensor, merge_axes, restride
from ..arithmetic import DOUBLE, SCALED, WORDS, Arithmetic
from ..axes import repeated
from ..functions.exponential import exp, exp_shifted
from ..functions.numbers import Shifted
from ..number import Real
from ..op import Op
from ..rounding import encode
from ..sums import Accumulator, accumulator, all_finite, fold_axes
from ..words import Scaled, Word, fields, normalised, rounded, two_sum

_ROW_CODE = ("engine/softmax_rows.py", "core/targets/folding.py", "core/targets/layouts.py")
_LONGEST_ROW = 2**18  # the weights of a longer one leave the cache, and it is better shared among threads
_WORK = 60  # lane operations for each element


def _flipped(x: Lanes) -> Lanes:
    """A fold's total starts as zero bits. XOR with the bits of -inf makes that start mean -inf."""
    return (x.bits ^ x.like(-inf).bits).view(x.type)


def _power(x: Lanes, top: Lanes) -> Shifted:
    """e^(x - top). The exponent is capped where the result is zero in every format."""
    if x.type == "f32":
        return exp_shifted(maximum(-400, x.to("f64") - top.to("f64")))
    hi, lo = two_sum(x, -top)
    return exp_shifted(Word(maximum(-800, hi), where(hi < -800, 0, lo)))


class _Kernels:
    """For the value, or with `slope` for the derivative, whose totals hold a second sum: of e^x t.

    In float64, e^x may underflow a double word while e^x t does not. The derivative's totals are then NaN,
    and it takes the kernels that work in `SCALED`.
    """

    def __init__(self, fmt: Format, slope: bool, arithmetic: Arithmetic) -> None:
        self.fmt, self.slope, self.checked = fmt, slope, slope and arithmetic is WORDS
        self.sums = accumulator(arithmetic, 1 + slope)
        top, stored = Slot("f64" if fmt is F64 else "f32"), slot(fmt)
        self.largest, self.merge_largest = _largest(fmt), _merge_largest(top)
        self.name, inputs = (
            f"softmax{' derivative' * slope} {fmt}",
            [self.sums.slot, top, *[stored] * (1 + slope)],
        )

        def on_x(step: Callable[..., list[Record]]) -> Kernel:
            return Kernel(self.name, inputs, lambda total, top, x, *t: step(total, self._weight(top, x), *t))

        self.add, self.finish = on_x(self._added), on_x(self._scaled)

    @cached_property
    def row_task(self) -> int:
        weigh = Kernel(self.name, self.largest.inputs, lambda top, x: [self._weight(top, x)])
        inputs = [self.sums.slot, *weigh.outputs, *[slot(self.fmt)] * self.slope]
        add, scale = (Kernel(self.name, inputs, step) for step in (self._added, self._scaled))
        kernels = self.largest, self.merge_largest, weigh, add, self.sums.merge, _invert(self.sums), scale
        return assembled(
            f"{self.name}, by rows",
            (sources(*_ROW_CODE), inputs, self.checked, [fingerprint(kernel.roots) for kernel in kernels]),
            lambda symbol: import_module("..softmax_rows", __package__).task(kernels, self.checked, symbol),
            nested=True,
        )

    def _weight(self, top: Record, x: Record) -> Record:
        """e^(x - top), as the fields of a number. A float64 value's also has a shift."""
        value, largest = widen(x[0], self.fmt), _flipped(top[0])
        gap = value - largest
        if self.fmt.bits < 32 and not self.slope:  # the gap and its power are then good to 2^-17
            gone = gap < -104  # below float32's range. Such entries would take the slow path.
            return [where(gone, 0, exp(where(gone, 0, gap)))]
        if self.sums.arithmetic is SCALED:
            return exp(Scaled.of(value) - Scaled.of(largest)).fields
        power = _power(value, largest)
        if self.checked:  # from -900 down, no product with a t that is in range reaches the subnormals
            return [where(gap > -270, x, where(gap < -900, 0, nan)) for x in fields(power.number)]
        return [*fields(power.number), *([] if power.shift is None else [power.shift])]

    def _number(self, weight: Record) -> Real:
        if self.sums.arithmetic is DOUBLE:
            return weight[0]
        return self.sums.parts(weight[: self.sums.width])[0]

    def _direction(self, t: Record) -> Real:
        value = widen(t[0], self.fmt)
        return self.sums.arithmetic.lift(WORDS.marked(value) if self.checked else value)

    def _added(self, total: Record, weight: Record, *t: Record) -> list[Record]:
        power = self._number([x.to("f64") for x in weight])
        return [self.sums.step(total, [power, *(power * self._direction(one) for one in t)])]

    def _scaled(self, total: Record, weight: Record, *t: Record) -> list[Record]:
        inverse, *mean = self.sums.parts([x.to(weight[0].type) for x in total])
        share = self._number(weight) * inverse
        if t:
            return [[encode(rounded(share * (self._direction(*t) - mean[0])), self.fmt)]]
        assert isinstance(share, Lanes | Word)
        return [[encode(Shifted(share, *weight[2:]).times(), self.fmt)]]


_kernels = cache(_Kernels)


@cache
def _largest(fmt: Format) -> Kernel:
    return Kernel(
        f"maximum {fmt}",
        [Slot("f64" if fmt is F64 else "f32"), slot(fmt)],
        lambda top, x: [[_flipped(maximum(widen(x[0], fmt), _flipped(top[0])))]],
    )


@cache
def _merge_largest(top: Slot) -> Kernel:
    return Kernel("merge maxima", [top] * 2, lambda a, b: [[_flipped(maximum(*map(_flipped, (*a, *b))))]])


@cache
def _invert(sums: Accumulator) -> Kernel:
    """The sums become 1 / sum(e^x), and the mean of t under softmax."""

    def body(total: Record) -> list[Record]:
        whole, *weighted = map(normalised, sums.parts(total))
        return [sums.record([1 / whole, *(x / whole for x in weighted)])]

    return Kernel("invert softmax's sums", [sums.slot], body)


def _as_rows(arrays: Sequence[Tensor], axis: int) -> list[Tensor] | None:
    """The arrays as matrices, if they suit `softmax_rows`."""
    shape, length = arrays[0].shape, arrays[0].shape[axis]
    others = [i for i in range(len(shape)) if i != axis]
    rows, steps = merge_axes(
        tuple(shape[i] for i in others), [tuple(x.strides[i] for i in others) for x in arrays]
    )
    contiguous = all(x.strides[axis] == x.itemsize for x in arrays)
    if not (contiguous and len(rows) < 2 and FOLD_WIDTH <= length <= _LONGEST_ROW):
        return None
    return [
        restride(x, (prod(rows), length), (sum(s), x.itemsize)) for x, s in zip(arrays, steps, strict=True)
    ]


def _attempt(on: Machine, kernels: _Kernels, inputs: Sequence[Tensor], axis: int, out: Tensor) -> bool:
    """False if the kernels are checked, and cannot vouch for some row."""
    if (
        isinstance(on, Cpu)
        and kernels.sums.arithmetic is not SCALED
        and (views := _as_rows((out, *inputs), axis))
    ):
        rows, length = views[0].shape
        parts, size = min(parts_for(_WORK * out.size), rows), 8 * (3 if kernels.fmt is F64 else 1)
        buffers = on.empty((parts, size * length + 2 * CACHE_LINE), BYTE)
        return not on.run(kernels.row_task, (), (buffers, *views), parts)
    shape, axes = out.shape, [axis]
    top = fold_axes(on, kernels.largest, kernels.merge_largest, inputs[:1], shape, axes)
    operands = (repeated(top, shape, axes), *inputs)
    total = fold_axes(on, kernels.add, kernels.sums.merge, operands, shape, axes)
    if kernels.checked and not all_finite(on, total):
        return False
    on.map(_invert(kernels.sums), [total], [total])
    on.map(kernels.finish, (repeated(total, shape, axes), *operands), [out])
    return True


class Softmax(Op):
    name = "softmax"
    in_place = repeats = True

    def promise(self, fmt: Format, mode: Mode, params: Params, target: Target) -> Budget | None:
        # Each exponential costs up to 1/8 ulp in float32 and 1/2 in float64. A value has 2, a derivative 4.
        reason = "worked out wide and rounded once"
        if mode == "forward":
            return Budget(2 if fmt is F64 else 1, "flat", reason)
        return Budget(3 if fmt is F64 else 1.5, "terms", reason)

    def forward(
        self, on: Machine, fmt: Format, params: Params, inputs: Sequence[Tensor], out: Tensor
    ) -> None:
        """With a direction as a second input, the derivative."""
        if not out.size:
            return
        (axis,) = resolve_axes(self.name, [params["axis"]], out.shape)
        for arithmetic in (WORDS, SCALED) if fmt is F64 else (DOUBLE,):
            if _attempt(on, _kernels(fmt, len(inputs) == 2, arithmetic), inputs, axis, out):
                return

    def jvp(
        self,
        on: Machine,
        fmt: Format,
        params: Params,
        inputs: Sequence[Tensor],
        tangents: Sequence[Tensor | None],
    ) -> Tensor:
        assert tangents[0] is not None
        self.forward(on, fmt, params, (inputs[0], tangents[0]), out := on.empty(inputs[0].shape, fmt.dtype))
        return out

    def vjp(
        self,
        on: Machine,
        fmt: Format,
        params: Params,
        inputs: Sequence[Tensor],
        grad: Tensor,
        needs: Sequence[bool],
    ) -> Sequence[Tensor | None]:
        return [self.jvp(on, fmt, params, inputs, [grad]) if needs[0] else None]


OP = Softmax()
