"""The sum of x over axes."""

from collections.abc import Iterator, Sequence
from types import MappingProxyType

from ...core.call import Array, Budget, Call, Check, Params, Shape, Target
from ...core.formats import BF16, F16, F32, Format
from ...core.shapes import resolve_axes
from ..dots import dots
from ..graph.nodes import Node, reshape, total
from ..graph.tiered import Tiered, is_number
from ..graphed import Graphed
from ..inputs import families
from ..inputs.draw import Draw
from ..inputs.rows import Axes, RowGenerator
from ..inputs.sizes import LONG
from ..numbers.tiers import Tier
from ..oracle import Expected, Standard


class _Terms(RowGenerator):
    plans = MappingProxyType(
        {
            "typical": [
                (families.plain, 7, 0.2),
                (families.plain, 67, 0.2),
                (families.positive, 703, 0.1),
                (families.probe, 300, 0.05),
            ],
            "wide": [(families.plain, 3, 0.05), (families.banded, 37, 0.2)],
            "edges": [(families.plain, 2, 0.1), (families.sprinkled, 37, 0.1)],
            "hard": [
                (families.cancelling, 9, 0.05),
                (families.swamped, 37, 0.05),
                (families.huge, 4, 0.02),
                (families.whole, 5, 0.05),
            ],
        }
    )
    patterns = (
        families.probe,
        families.sparse,
        families.plain,
        families.rising,
        families.falling,
        families.outlying,
    )
    most_axes = 2

    def axes_of(self, params: Params) -> Axes:
        return params["axes"]  # type: ignore[no-any-return]

    def params_for(self, axes: Sequence[int]) -> Params:
        return {"axes": list(axes)}

    def operands(self, family: families.Family, shape: Shape) -> tuple[Array, Array | None]:
        rows = families.in_blocks(family, self.draw, shape)
        return (self.draw.typical(rows.shape), rows) if self.draw.mode == "jvp" else (rows, None)

    def call(self, family: families.Family, shape: Shape, params: Params | None = None) -> Call:
        # A gradient does not depend on the terms.
        return super().call(families.plain if self.draw.mode == "vjp" else family, shape, params)

    def special(self) -> Iterator[Call]:
        yield from super().special()
        if self.draw.inputs == "typical" and self.draw.mode != "vjp":
            yield from (self.call(families.sparse, self.shape_for(2, length)) for length in LONG)


class Sum(Graphed):
    name, axis_param = "sum", "axes"

    def variants(self, fmt: Format) -> Sequence[Params]:
        return [{"axes": axes} for axes in (([-1], [0], None) if fmt in (BF16, F16, F32) else ([-1],))]

    def budget(self, check: Check, output: str, allow: frozenset[str], target: Target) -> Budget:
        if check.mode == "vjp":
            return Budget(0.5, "flat", "a copy of the gradient")
        reason = "one rounding, plus what any order of summation may add"
        return Budget(0.5, "terms" if check.fmt.kind == "real" else "norm", reason)

    @staticmethod
    def forward(x: Node, axes: Axes) -> Node:
        along = resolve_axes("sum", axes, x.shape)
        return reshape(total(x, along), [n for i, n in enumerate(x.shape) if i not in along])

    def held(self, tier: Tier, call: Call, standard: Standard, output: int, index: int | None) -> Expected:
        if call.mode == "vjp":
            return Expected(Tiered(tier, call.arrays).numbers(self.graph(call).outputs[0]))
        (shape,) = self.signature.out_shapes([call.inputs[0].shape], call.params)
        graph = self.graph(call) if is_number(call.inputs[0]) else self.graph(call, 2)
        return dots(tier, call, standard, graph.outputs[0], shape)

    def may_vary(self, call: Call, output: int, allow: frozenset[str]) -> bool:
        return call.mode != "vjp"

    def generate(self, draw: Draw) -> Iterator[Call]:
        return _Terms(draw).calls()


ORACLE = Sum()
