"""The cosine, with an exact reduction of any argument."""

from ...core.compile.lanes import Lanes
from ..functions.circular import sine
from ..functions.function import Function


class Cos(Function):
    name = "cos"

    def at(self, x: Lanes, **params: object) -> Lanes:
        return sine(x, 1).times()

    def slope(self, x: Lanes, tangent: Lanes, **params: object) -> Lanes:
        return sine(x, 2).times(tangent)


OP = Cos()
