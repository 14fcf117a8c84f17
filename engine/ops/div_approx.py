"""a / b by the GPU's approximate instructions; on the CPU, bit for bit `div`.

A vector, matrix or quaternion may stand on one side. Its components are the last axes, and the op applies
to each separately. The derivatives are those of `div` on both targets.
"""

from collections.abc import Sequence

from ...core.call import Budget, Mode, Params, Shape, Target
from ...core.compile.lanes import Lanes, approximate
from ...core.formats import Format
from ...core.shapes import trailing_axes
from ..elementwise import Elementwise
from ..number import Number, Partials
from .div import OP as DIV


class DivApprox(Elementwise):
    name = "div_approx"

    def value(self, a: Lanes, b: Lanes, overload: str) -> Lanes:
        if a.type == "f32":
            return approximate("div.approx.f32", a / b, a, b)
        return approximate("mul.rn.f64", a / b, a, approximate("rcp.approx.ftz.f64", 1 / b, b))

    def partials(self, a: Number, b: Number, overload: str) -> Partials:
        return DIV.partials(a, b)

    def factor(self, a: Number, b: Number, overload: str) -> Number:
        return DIV.factor(a, b)

    def promise(self, fmt: Format, mode: Mode, params: Params, target: Target) -> Budget | None:
        return None if target == "cuda" and mode == "forward" else super().promise(fmt, mode, params, target)

    def aligned(self, shapes: Sequence[Shape], params: Params) -> Sequence[Shape]:
        return [shape + (1,) * n for shape, n in zip(shapes, trailing_axes(params["overload"]), strict=True)]


OP = DivApprox()
