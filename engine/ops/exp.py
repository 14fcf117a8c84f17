"""e^x. Its derivative keeps a separate exponent, so e^x may overflow while e^x t does not."""

from ...core.compile.lanes import Lanes
from ..functions.exponential import exp, exp_shifted
from ..functions.function import Function
from ..functions.numbers import clamp, lift


class Exp(Function):
    name = "exp"

    def at(self, x: Lanes, **params: object) -> Lanes:
        return exp(x)

    def slope(self, x: Lanes, tangent: Lanes, **params: object) -> Lanes:
        return exp_shifted(lift(clamp(x, 200 if x.type == "f32" else 1500))).times(tangent)


OP = Exp()
