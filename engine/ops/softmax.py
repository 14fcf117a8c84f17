"""e^x over its sum along an axis, in three passes: the maximum, the sum and the quotient.

x - max is exact in the wide arithmetic, so a small result is as accurate as a large one. The Jacobian is
symmetric: both derivatives are y (t - sum(y t)), from a y that has not been rounded.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import cache, cached_property
from importlib import import_module
from math import inf, prod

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
from ..arithmetic import DOUBLE, SCALED, WORDS
from ..axes import repeated
from ..functions.exponential import exp, exp_shifted
from ..functions.numbers import Shifted
from ..number import Real
from ..op import Op
from ..rounding import encode
from ..sums import Accumulator, accumulator, fold_axes
from ..words import Scaled, Word, fields, rounded, two_sum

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
    """For the value, or with `slope` for the derivative, whose totals hold a second sum: of e^x t."""

    def __init__(self, fmt: Format, slope: bool) -> None:
        self.fmt, self.slope = fmt, slope
        self.sums = accumulator((SCALED if slope else WORDS) if fmt is F64 else DOUBLE, 1 + slope)
        top, operands = Slot("f64" if fmt is F64 else "f32"), [slot(fmt)] * (1 + slope)
        self.largest, self.merge_largest = _largest(fmt), _merge_largest(top)
        name = f"softmax{' derivative' * slope} {fmt}"
        self.add = Kernel(f"{name}, sums", [self.sums.slot, top, *operands], self._add)
        self.finish = Kernel(name, [self.sums.slot, top, *operands], self._finish)

    @cached_property
    def row_task(self) -> int:
        """For float32 and narrower, whose weight is one float."""
        name, sums, stored = self.finish.name, self.sums, slot(self.fmt)
        weigh = Kernel(name, self.largest.inputs, lambda top, x: [fields(self._weight(top, x))])
        inputs = [sums.slot, *weigh.outputs, *[stored] * self.slope]
        add = Kernel(name, inputs, lambda total, weight, *t: self._added(total, weight[0], *t))
        scale = Kernel(name, inputs, lambda total, weight, *t: self._scaled(total, weight[0], *t))
        kernels = self.largest, self.merge_largest, weigh, add, sums.merge, _invert(sums), scale
        return assembled(
            f"{name}, by rows",
            (sources(*_ROW_CODE), stored, [fingerprint(kernel.roots) for kernel in kernels]),
            lambda symbol: import_module("..softmax_rows", __package__).task(kernels, symbol),
            nested=True,
        )

    def _weight(self, top: Record, x: Record) -> Real:
        value, largest = widen(x[0], self.fmt), _flipped(top[0])
        if self.fmt.bits < 32 and not self.slope:  # the difference and its power are then good to 2^-17
            gone = value - largest < -104  # below float32's range. Such entries would take the slow path.
            return where(gone, 0, exp(where(gone, 0, value - largest)))
        if self.fmt is F64 and self.slope:  # e^x may underflow a double word while e^x t does not
            return exp(Scaled.of(value) - Scaled.of(largest))
        return _power(value, largest).number

    def _direction(self, t: Record) -> Real:
        return self.sums.arithmetic.lift(widen(t[0], self.fmt))

    def _add(self, total: Record, top: Record, x: Record, *t: Record) -> list[Record]:
        return self._added(total, self._weight(top, x), *t)

    def _added(self, total: Record, weight: Real, *t: Record) -> list[Record]:
        weight = weight.to("f64") if isinstance(weight, Lanes) else weight
        return [self.sums.add(total, [weight, *(weight * self._direction(one) for one in t)])]

    def _finish(self, total: Record, top: Record, x: Record, *t: Record) -> list[Record]:
        if t or self.fmt is not F64:
            return self._scaled(total, self._weight(top, x), *t)
        power = _power(x[0], _flipped(top[0]))
        return [[power.with_number(power.number * Word(*total)).times()]]

    def _scaled(self, total: Record, weight: Real, *t: Record) -> list[Record]:
        inverse, *mean = self.sums.parts(total)
        share = weight * (total[0].to(weight.type) if isinstance(weight, Lanes) else inverse)
        return [[encode(rounded(share * (self._direction(*t) - mean[0]) if t else share), self.fmt)]]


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
        whole, *weighted = sums.parts(total)
        return [sums.record([1 / whole, *(x / whole for x in weighted)])]

    return Kernel("invert softmax's sums", [sums.slot], body)


def _by_rows(on: Cpu, kernels: _Kernels, arrays: Sequence[Tensor], axis: int) -> bool:
    """Whether the arrays, the output first, were rows that suit `softmax_rows`, and so are done."""
    shape, length = arrays[0].shape, arrays[0].shape[axis]
    others = [i for i in range(len(shape)) if i != axis]
    rows, steps = merge_axes(
        tuple(shape[i] for i in others), [tuple(x.strides[i] for i in others) for x in arrays]
    )
    contiguous = all(x.strides[axis] == x.itemsize for x in arrays)
    if not (contiguous and len(rows) < 2 and FOLD_WIDTH <= length <= _LONGEST_ROW):
        return False
    parts = min(parts_for(_WORK * arrays[0].size), prod(rows))
    views = [
        restride(x, (prod(rows), length), (sum(s), x.itemsize)) for x, s in zip(arrays, steps, strict=True)
    ]
    on.run(kernels.row_task, (), (on.empty((parts, 8 * length + 2 * CACHE_LINE), BYTE), *views), parts)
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
        kernels, shape = _kernels(fmt, len(inputs) == 2), out.shape
        axes = resolve_axes(self.name, [params["axis"]], shape)
        if isinstance(on, Cpu) and fmt is not F64 and _by_rows(on, kernels, (out, *inputs), *axes):
            return
        top = fold_axes(on, kernels.largest, kernels.merge_largest, inputs[:1], shape, axes)
        operands = (repeated(top, shape, axes), *inputs)
        total = fold_axes(on, kernels.add, kernels.sums.merge, operands, shape, axes)
        on.map(_invert(kernels.sums), [total], [total])
        on.map(kernels.finish, (repeated(total, shape, axes), *operands), [out])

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
