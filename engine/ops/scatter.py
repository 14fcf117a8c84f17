"""A copy of `tensor`, with each value[p] combined into p with indices[p] as its `dim` coordinate.

Sums and products are kept wide and rounded once, so they are within 1 ulp of their terms' magnitudes.
"""

from __future__ import annotations

from collections.abc import Sequence

from ...core.call import Budget, Mode, Params, Shape, Target
from ...core.formats import Format
from ...core.targets.machine import Machine, Tensor, read_only
from ..copies import set_aside
from ..indexing import derivatives
from ..indexing.calls import gather, indexer_for, scatter
from ..indexing.indexer import widest
from ..indexing.regions import region_of
from ..op import Op


class Scatter(Op):
    name = "scatter"
    in_place = repeats = True

    def promise(self, fmt: Format, mode: Mode, params: Params, target: Target) -> Budget | None:
        update = params["update"]
        rounds = update == "mul" or (update == "add" and mode != "vjp")
        if not (fmt.floating and rounds):
            return None
        return Budget(1, "terms" if fmt.kind == "real" else "norm", "accumulated wide and rounded once")

    def forward(
        self, on: Machine, fmt: Format, params: Params, inputs: Sequence[Tensor], out: Tensor
    ) -> None:
        rest = (set_aside(on, x) if on.overlap(x, out) else x for x in inputs[1:])
        scatter(on, fmt, params["update"], params["dim"], (inputs[0], *rest), out)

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
        region = region_of(indexer_for(on, tensor.shape, indices, params["dim"]))
        indexer = region.indexer
        reduction = (
            derivatives.dual_product(widest(fmt)) if update == "mul" else derivatives.mean_of_ties(update)
        )
        operands, tables = map(indexer.operand, (value, of_value)), map(region.table, (tensor, of_tensor))
        indexer.reduce_wide(
            reduction, list(operands), list(tables), part := on.empty(indexer.cells, fmt.dtype)
        )
        return region.merged(part, of_tensor)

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
        region = region_of(indexer_for(on, tensor.shape, indices, params["dim"]))
        indexer = region.indexer
        if update == "assign":
            part, of_value = derivatives.assign_vjp(indexer, fmt, region.table(grad), wanted)
        else:
            arrays = region.table(tensor), indexer.operand(value), region.table(grad)
            if update == "mul":
                part, of_value = derivatives.product_vjp(indexer, fmt, arrays, wanted)
            else:
                part, of_value = derivatives.extreme_vjp(indexer, fmt, update, arrays, wanted)
        return None if part is None else region.merged(part, grad), None, of_value


OP = Scatter()
