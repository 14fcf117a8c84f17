"""A copy of `tensor`, with each value[p] combined into p with indices[p] as its `dim` coordinate.

Sums and products are kept wide and rounded once, so they are within 1 ulp of their terms' magnitudes.
"""

from __future__ import annotations

from collections.abc import Sequence

from ...core.call import Budget, Mode, Params, Shape, Target
from ...core.formats import Format
from ...core.targets.machine import Machine, Tensor, read_only
from ..indexing import derivatives
from ..indexing.calls import gather, indexer_for, scatter, with_corner
from ..indexing.indexer import widest
from ..op import Op


class Scatter(Op):
    name = "scatter"

    def promise(self, fmt: Format, mode: Mode, params: Params, target: Target) -> Budget | None:
        update = params["update"]
        rounds = update == "mul" or (update == "add" and mode != "vjp")
        if not (fmt.floating and rounds):
            return None
        return Budget(1, "terms" if fmt.kind == "real" else "norm", "accumulated wide and rounded once")

    def forward(
        self, on: Machine, fmt: Format, params: Params, inputs: Sequence[Tensor], out: Tensor
    ) -> None:
        scatter(on, fmt, params["update"], params["dim"], tuple(inputs), out)

    def result(
        self, on: Machine, fmt: Format, params: Params, inputs: Sequence[Tensor], shape: Shape
    ) -> Tensor:
        return scatter(on, fmt, params["update"], params["dim"], tuple(inputs))

    def jvp(
        self,
        on: Machine,
        fmt: Format,
        params: Params,
        inputs: Sequence[Tensor],
        tangents: Sequence[Tensor | None],
    ) -> Tensor:
        update, (tensor, indices, value), (of_tensor, _, of_value) = params["update"], inputs, tangents
        assert of_tensor is not None and of_value is not None
        if update in ("assign", "add") or not indices.size:
            return scatter(on, fmt, update, params["dim"], (of_tensor, indices, of_value))
        indexer = indexer_for(on, tensor.shape, indices, params["dim"])
        reduction = (
            derivatives.dual_product(widest(fmt)) if update == "mul" else derivatives.mean_of_ties(update)
        )
        operands, tables = map(indexer.operand, (value, of_value)), map(indexer.table, (tensor, of_tensor))
        indexer.reduce_wide(
            reduction, list(operands), list(tables), corner := on.empty(indexer.cells, fmt.dtype)
        )
        return with_corner(indexer, corner, of_tensor)

    def vjp(
        self,
        on: Machine,
        fmt: Format,
        params: Params,
        inputs: Sequence[Tensor],
        grad: Tensor,
        needs: Sequence[bool],
    ) -> Sequence[Tensor | None]:
        update, (tensor, indices, value), wanted = params["update"], inputs, (needs[0], needs[2])
        if update == "add" or not indices.size or not any(wanted):
            of_value = gather(on, fmt, params["dim"], grad, indices) if needs[2] else None
            return read_only(grad) if needs[0] else None, None, of_value
        indexer = indexer_for(on, tensor.shape, indices, params["dim"])
        if update == "assign":
            corner, of_value = derivatives.assign_vjp(indexer, fmt, indexer.table(grad), wanted)
        else:
            arrays = indexer.table(tensor), indexer.operand(value), indexer.table(grad)
            if update == "mul":
                corner, of_value = derivatives.product_vjp(indexer, fmt, arrays, wanted)
            else:
                corner, of_value = derivatives.extreme_vjp(indexer, fmt, update, arrays, wanted)
        return None if corner is None else with_corner(indexer, corner, grad), None, of_value


OP = Scatter()
