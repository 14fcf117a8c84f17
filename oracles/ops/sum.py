"""The sum of x over axes."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from ...core.call import Array, Budget, Call, Check, Params, Target
from ...core.formats import BF16, F16, F32, Format
from ...core.shapes import resolve_axes
from ..inputs import rows
from ..inputs.draw import Draw, layouts
from ..inputs.rows import LONG, Plan, batches, row_at
from ..numbers.tiers import Tier
from ..oracle import Expected, Oracle, Standard
from ..reductions.dots import dots
from ..sums import as_rows

_PLANS: dict[str, Plan] = {
    "typical": [
        (rows.plain, 7, 0.2),
        (rows.plain, 67, 0.2),
        (rows.positive, 703, 0.1),
        (rows.probe, 300, 0.05),
        (rows.probe, LONG, 0.1),
        (rows.plain, 1, 0),
        (rows.plain, 0, 0),
    ],
    "wide": [(rows.plain, 3, 0.05), (rows.banded, 37, 0.2)],
    "edges": [(rows.plain, 2, 0.1), (rows.sprinkled, 37, 0.1)],
    "hard": [
        (rows.cancelling, 9, 0.05),
        (rows.swamped, 37, 0.05),
        (rows.huge, 4, 0.02),
        (rows.whole, 5, 0.05),
    ],
}


class Sum(Oracle):
    name = "sum"

    def variants(self, fmt: Format) -> Sequence[Params]:
        return [{"axes": axes} for axes in (([-1], [0], None) if fmt in (BF16, F16, F32) else ([-1],))]

    def budget(self, check: Check, output: str, allow: frozenset[str], target: Target) -> Budget:
        if check.mode == "vjp":
            return Budget(0.5, "flat", "a copy of the gradient")
        reason = "one rounding, plus what any order of summation may add"
        return Budget(0.5, "terms" if check.fmt.kind == "real" else "norm", reason)

    def expected(self, tier: Tier, call: Call, standard: Standard) -> Sequence[Expected | None]:
        axes = resolve_axes(call.op, call.params["axes"], call.inputs[0].shape)
        if call.mode == "vjp":
            return [Expected(tier.load(_gradient(call, call.grad)))]
        return [dots(tier, call, standard, as_rows(call.arrays[-1], axes)[..., None, :])]

    def focus(self, call: Call, output: int, index: int) -> tuple[Call, int]:
        x, axes = call.inputs[0], call.params["axes"]
        # The witness keeps the kind of axes, since a kernel may take no others.
        if call.mode == "vjp":
            one = (1,) * x.ndim
            grad = np.reshape(_gradient(call, call.grad).flat[index], (1,) * call.grad.ndim)
            return replace(call, inputs=(np.reshape(x.flat[index], one),), grads=(grad,)), 0
        along = resolve_axes(call.op, axes, x.shape)
        shape = [n if i in along else 1 for i, n in enumerate(x.shape)]
        return call.map(lambda y: row_at(y, along, index).reshape(shape)), 0

    def generate(self, draw: Draw) -> Iterator[Call]:
        plan = [(rows.plain, 7, 0.1), (rows.plain, 703, 0)] if draw.mode == "vjp" else _PLANS[draw.inputs]
        for number, batch in enumerate(batches(draw, draw.params["axes"], plan)):
            x = batch.fill()
            inputs = [draw.typical(x.shape) if draw.mode == "jvp" else x]
            yield (call := draw.call(inputs, tangents=[x]))
            if number == 1 and draw.inputs == "typical" and not draw.shapes:
                yield call.map(lambda y: list(layouts(y))[-1] if y.ndim else y)


def _gradient(call: Call, grad: Array) -> Array:
    shape = call.inputs[0].shape
    return np.broadcast_to(
        np.expand_dims(grad, tuple(resolve_axes(call.op, call.params["axes"], shape))), shape
    )


ORACLE = Sum()
