"""e^x. Its derivative keeps a separate exponent, so a small tangent brings back what would overflow."""

from ...core.compile.lanes import Lanes
from ..functions.exponential import exp, exp_tail
from ..functions.function import Function
from ..functions.numbers import clamp, lift


class Exp(Function):
    name = "exp"

    def at(self, x: Lanes, **params: object) -> Lanes:
        return exp(x)

    def slope(self, x: Lanes, tangent: Lanes, **params: object) -> Lanes:
        return exp_tail(lift(clamp(x, 200 if x.type == "f32" else 1500))).times(tangent)


OP = Exp()
