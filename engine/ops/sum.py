"""The sum over axes: in float64, or in a double word for that format, and rounded once."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cache

from ...core.call import Budget, Mode, Params, Target
from ...core.formats import Format
from ...core.shapes import resolve_axes
from ...core.targets.machine import Machine, Tensor, read_only
from ..axes import repeated
from ..op import Op
from ..sums import Summation


@cache
def _summation(fmt: Format) -> Summation:
    return Summation(f"sum {fmt}", fmt, [fmt], lambda x: x)


class Sum(Op):
    name = "sum"
    repeats = True

    def promise(self, fmt: Format, mode: Mode, params: Params, target: Target) -> Budget | None:
        if mode == "vjp":
            return None
        return Budget(1, "terms" if fmt.kind == "real" else "norm", "summed wide and rounded once")

    def forward(
        self, on: Machine, fmt: Format, params: Params, inputs: Sequence[Tensor], out: Tensor
    ) -> None:
        shape = inputs[0].shape
        _summation(fmt)(on, inputs, shape, resolve_axes(self.name, params["axes"], shape), out)

    def jvp(
        self,
        on: Machine,
        fmt: Format,
        params: Params,
        inputs: Sequence[Tensor],
        tangents: Sequence[Tensor | None],
    ) -> Tensor:
        assert tangents[0] is not None
        out = on.empty(self.out_shape([inputs[0].shape], params), fmt.dtype)
        self.forward(on, fmt, params, [tangents[0]], out)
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
        shape = inputs[0].shape
        axes = resolve_axes(self.name, params["axes"], shape)
        return [read_only(repeated(grad, shape, axes)) if needs[0] else None]


OP = Sum()
