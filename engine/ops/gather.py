"""out[p] = tensor[p, with indices[p] as its `dim` coordinate]. Its gradient is a scatter that adds."""

from __future__ import annotations

from collections.abc import Sequence

from ...core.call import Budget, Mode, Params, Shape, Target
from ...core.formats import Format
from ...core.targets.machine import Machine, Tensor
from ..indexing.calls import gather, scatter, zeros_like
from ..op import Op


class Gather(Op):
    name = "gather"
    repeats = True

    def promise(self, fmt: Format, mode: Mode, params: Params, target: Target) -> Budget | None:
        if mode != "vjp":
            return None
        return Budget(1, "terms" if fmt.kind == "real" else "norm", "summed wide and rounded once")

    def forward(
        self, on: Machine, fmt: Format, params: Params, inputs: Sequence[Tensor], out: Tensor
    ) -> None:
        gather(on, fmt, params["dim"], inputs[0], inputs[1], out)

    def result(
        self, on: Machine, fmt: Format, params: Params, inputs: Sequence[Tensor], shape: Shape
    ) -> Tensor:
        return gather(on, fmt, params["dim"], inputs[0], inputs[1])

    def jvp(
        self,
        on: Machine,
        fmt: Format,
        params: Params,
        inputs: Sequence[Tensor],
        tangents: Sequence[Tensor | None],
    ) -> Tensor:
        assert tangents[0] is not None
        return gather(on, fmt, params["dim"], tangents[0], inputs[1])

    def vjp(
        self,
        on: Machine,
        fmt: Format,
        params: Params,
        inputs: Sequence[Tensor],
        grad: Tensor,
        needs: Sequence[bool],
    ) -> Sequence[Tensor | None]:
        if not needs[0]:
            return None, None
        return scatter(on, fmt, "add", params["dim"], (zeros_like(on, inputs[0]), inputs[1], grad)), None


OP = Gather()
