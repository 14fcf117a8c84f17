"""log(1 + x), without rounding 1 + x."""

from math import nan

from ...core.compile.lanes import Lanes, copysign, where
from ..functions.function import Function
from ..functions.logarithm import any_log1p


class Log1p(Function):
    name = "log1p"
    width = 32

    def at(self, x: Lanes, **params: object) -> Lanes:
        return copysign(any_log1p(x), x)

    def slope(self, x: Lanes, tangent: Lanes, **params: object) -> Lanes:
        # In float64, rounding 1 + x costs under 1 ulp of the quotient.
        return where(x < -1, nan, (tangent.to("f64") / (x.to("f64") + 1)).to(x.type))


OP = Log1p()
