"""e^x. Its derivative keeps a separate exponent, so e^x may overflow while e^x t does not."""

from ...core.compile.lanes import Lanes
from ..functions.exponential import exp, exp_times
from ..functions.function import Function


class Exp(Function):
    name = "exp"

    def at(self, x: Lanes, **params: object) -> Lanes:
        return exp(x)

    def slope(self, x: Lanes, tangent: Lanes, **params: object) -> Lanes:
        return exp_times(x, tangent)


OP = Exp()
