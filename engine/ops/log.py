"""The natural logarithm. Its derivative is one division, and is NaN where the function is."""

from math import nan

from ...core.compile.lanes import Lanes, where
from ..functions.function import Function
from ..functions.logarithm import any_log


class Log(Function):
    name = "log"
    width = 32

    def at(self, x: Lanes, **params: object) -> Lanes:
        return any_log(x)

    def slope(self, x: Lanes, tangent: Lanes, **params: object) -> Lanes:
        return where(x < 0, nan, tangent / abs(x))


OP = Log()
