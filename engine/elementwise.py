"""Element-wise ops. Each states its value and partial derivatives, and the three modes follow from them."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cache

from ..core.call import Budget, Mode, Params, Shape, Target
from ..core.compile.kernel import Kernel, Record, slot
from ..core.formats import Format
from ..core.targets.machine import Machine, Tensor, dense_strides, read_only, restride
from .arithmetic import NATIVE, Arithmetic, wide, widened
from .number import Number, Partials
from .op import Op
from .rounding import encode
from .sums import Summation


def _times(partial: Number | int, x: Number) -> Number:
    if isinstance(partial, int) and abs(partial) == 1:
        return x if partial == 1 else -x
    return partial * x


class Elementwise(Op):
    in_place = repeats = True
    # Both take one number for each input, then the params as keywords.
    value: Callable[..., Number]
    partials: Callable[..., Partials]
    # A factor that all the partials share. They are stated without it, so that it is applied only once.
    factor: Callable[..., Number | int] = staticmethod(lambda *_, **__: 1)
    passes: tuple[int, ...] = ()  # inputs whose gradient is the incoming one, unchanged

    def __init__(self) -> None:
        self.kernel = cache(self._kernel)
        self.summation = cache(self._summation)

    def arithmetic(self, fmt: Format, mode: Mode) -> Arithmetic:
        return NATIVE if mode == "forward" and fmt.kind == "real" else wide(fmt)

    def compute(self, fmt: Format, inputs: Sequence[Record], **params: object) -> Record:
        """The forward value before its last rounding, from exact float32 or float64 inputs."""
        return self.arithmetic(fmt, "forward").evaluate(lambda *x: [self.value(*x, **params)], inputs)[0]

    def promise(self, fmt: Format, mode: Mode, params: Params, target: Target) -> Budget | None:
        if mode == "forward":
            if fmt.kind == "real":
                return Budget(0.5, "flat", "correctly rounded")
            return Budget(1, "flat", "each component is worked out wide and rounded")
        reason = "worked out wide and rounded once"
        return Budget(1, "terms", reason) if fmt.kind == "real" else Budget(2, "norm", reason)

    def aligned(self, shapes: Sequence[Shape], params: Params) -> Sequence[Shape]:
        """The inputs' shapes for broadcasting. An op may override this to append axes of length one."""
        return shapes

    def _views(self, arrays: Sequence[Tensor], params: Params) -> Sequence[Tensor]:
        if type(self).aligned is Elementwise.aligned:
            return arrays
        shapes = self.aligned([x.shape for x in arrays], params)
        return [
            restride(x, s, (*x.strides, *[0] * (len(s) - x.ndim)))
            for x, s in zip(arrays, shapes, strict=True)
        ]

    def _gradient(self, k: int, params: Params) -> Callable[..., Number]:
        return lambda *x: _times(
            self.partials(*x[:-1], **params)[k], _times(self.factor(*x[:-1], **params), x[-1])
        )

    def _kernel(self, fmt: Format, mode: Mode, wanted: tuple[int, ...], *items: tuple[str, object]) -> Kernel:
        params, n = dict(items), len(self.signature.inputs)
        result = self.out_format(fmt, params)
        fmts = [fmt] * n + {"forward": [], "jvp": [fmt] * n, "vjp": [result]}[mode]

        def tangent(*x: Number) -> list[Number]:
            first, *rest = map(_times, self.partials(*x[:n], **params), x[n:])
            return [_times(self.factor(*x[:n], **params), sum(rest, first))]

        def gradients(*x: Number) -> list[Number]:
            partials, grad = self.partials(*x[:n], **params), _times(self.factor(*x[:n], **params), x[n])
            return [_times(partials[k], grad) for k in wanted]

        def body(*records: Record) -> list[Record]:
            operands = widened(records, fmts)
            if mode == "forward":
                values = [self.compute(fmt, operands, **params)]
            else:
                values = self.arithmetic(fmt, mode).evaluate(
                    tangent if mode == "jvp" else gradients, operands
                )
            return [[encode(x, fmt if mode == "vjp" else result) for x in value] for value in values]

        return Kernel(f"{self.name} {mode} {fmt}", [slot(x) for x in fmts], body)

    def _summation(self, fmt: Format, k: int, *items: tuple[str, object]) -> Summation:
        fmts = [*[fmt] * len(self.signature.inputs), self.out_format(fmt, dict(items))]
        return Summation(f"{self.name} summed vjp {fmt}", fmt, fmts, self._gradient(k, dict(items)))

    def forward(
        self, on: Machine, fmt: Format, params: Params, inputs: Sequence[Tensor], out: Tensor
    ) -> None:
        on.map(self.kernel(fmt, "forward", (), *params.items()), self._views(inputs, params), (out,))

    def jvp(
        self,
        on: Machine,
        fmt: Format,
        params: Params,
        inputs: Sequence[Tensor],
        tangents: Sequence[Tensor | None],
    ) -> Tensor:
        out = on.empty(self.out_shape([x.shape for x in inputs], params), self.out_format(fmt, params).dtype)
        operands = (
            *self._views(inputs, params),
            *self._views([t for t in tangents if t is not None], params),
        )
        on.map(self.kernel(fmt, "jvp", (), *params.items()), operands, (out,))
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
        shape, operands = grad.shape, (*self._views(inputs, params), grad)
        gradients: list[Tensor | None] = [None] * len(inputs)
        whole = {}  # the gradients that need no sum over broadcast axes; one kernel writes them all
        for k, x in enumerate(inputs):
            if not needs[k]:
                continue
            if x.shape == shape and k in self.passes:
                gradients[k] = read_only(grad)
                continue
            gradients[k] = out = on.empty(x.shape, fmt.dtype)
            if x.size == grad.size:
                whole[k] = (
                    out if x.shape == shape else restride(out, shape, dense_strides(shape, out.itemsize))
                )
            elif x.size:
                own = (1,) * (len(shape) - operands[k].ndim) + operands[k].shape
                axes = [i for i, n in enumerate(shape) if own[i] != n]
                kept = tuple(n for i, n in enumerate(shape) if i not in axes)
                total = restride(out, kept, dense_strides(kept, out.itemsize))
                self.summation(fmt, k, *params.items())(on, operands, shape, axes, total)
        if whole:
            on.map(self.kernel(fmt, "vjp", tuple(whole), *params.items()), operands, tuple(whole.values()))
        return gradients
