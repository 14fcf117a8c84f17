"""a @ b, as in NumPy. A jvp is one sum over both products, and a gradient's takes in the broadcast axes."""

from __future__ import annotations

from collections.abc import Sequence

from ...core.call import Budget, Mode, Params, Target
from ...core.formats import Format
from ...core.targets.machine import Machine, Tensor
from ..axes import permuted, repeated
from ..op import Op
from ..products.contraction import contract


def _matrices(a: Tensor, b: Tensor, out: Tensor) -> list[Tensor]:
    """Views of one rank: a vector is a row on the left, and a column on the right."""
    rank = max(a.ndim, b.ndim, 2)
    row, column = [rank - 2] * (a.ndim == 1), [rank - 1] * (b.ndim == 1)
    views = []
    for x, added in ((a, row), (b, column), (out, row + column)):
        axes, lengths = [*range(rank - x.ndim - len(added)), *added], iter(x.shape)
        views.append(repeated(x, tuple(1 if i in axes else next(lengths) for i in range(rank)), axes))
    return views


class Matmul(Op):
    name = "matmul"
    repeats = True

    def promise(self, fmt: Format, mode: Mode, params: Params, target: Target) -> Budget | None:
        reason = "products are summed wide and rounded once"
        return Budget(1, "terms", reason) if fmt.kind == "real" else Budget(2, "norm", reason)

    def forward(
        self, on: Machine, fmt: Format, params: Params, inputs: Sequence[Tensor], out: Tensor
    ) -> None:
        a, b, result = _matrices(inputs[0], inputs[1], out)
        contract(on, fmt, [(a, b)], result)

    def jvp(
        self,
        on: Machine,
        fmt: Format,
        params: Params,
        inputs: Sequence[Tensor],
        tangents: Sequence[Tensor | None],
    ) -> Tensor:
        assert tangents[0] is not None and tangents[1] is not None
        out = on.empty(self.out_shape([x.shape for x in inputs], params), fmt.dtype)
        of_a, b, result = _matrices(tangents[0], inputs[1], out)
        a, of_b, _ = _matrices(inputs[0], tangents[1], out)
        contract(on, fmt, [(of_a, b), (a, of_b)], result)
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
        gradients = [
            on.empty(x.shape, fmt.dtype) if need else None for x, need in zip(inputs, needs, strict=True)
        ]
        a, b, g = _matrices(inputs[0], inputs[1], grad)
        *batch, row, column = range(g.ndim)
        for k, gradient in enumerate(gradients):
            if gradient is None:
                continue
            out = _matrices(*((gradient, inputs[1]) if k == 0 else (inputs[0], gradient)), grad)[k]
            summed = [i for i in batch if out.shape[i] != g.shape[i]]
            kept = [i for i in batch if i not in summed]
            if k == 0:
                pair = permuted(g, [*kept, row, *summed, column]), permuted(b, [*kept, *summed, column, row])
            else:
                pair = permuted(a, [*kept, column, *summed, row]), permuted(g, [*kept, *summed, row, column])
            contract(on, fmt, [pair], permuted(out, [*kept, row, column]))
        return gradients


OP = Matmul()
