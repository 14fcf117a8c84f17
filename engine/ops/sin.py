"""The sine, with an exact reduction of any argument."""

from ...core.compile.lanes import Lanes, where
from ..functions.circular import sine
from ..functions.function import Function


class Sin(Function):
    name = "sin"

    def at(self, x: Lanes, **params: object) -> Lanes:
        value = sine(x, 0).times()
        return value if x.type == "f32" else where(x.equals(0), x, value)

    def slope(self, x: Lanes, tangent: Lanes, **params: object) -> Lanes:
        return sine(x, 1).times(tangent)


OP = Sin()
