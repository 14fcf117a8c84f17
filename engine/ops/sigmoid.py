"""1 / (1 + e^-x). The derivative is 1 / (e^x + 2 + e^-x), since s (1 - s) cancels to nothing."""

from ...core.call import Mode
from ...core.compile.lanes import Lanes
from ..functions.function import Function
from ..functions.gates import Logistic, logistic_slope
from ..functions.pieces import Pieces


class Sigmoid(Function):
    name = "sigmoid"

    def at(self, x: Lanes, **params: object) -> Lanes:
        return Logistic().times(x, x.like(1))

    def slope(self, x: Lanes, tangent: Lanes, **params: object) -> Lanes:
        return logistic_slope(x, tangent)

    def pieces(self, mode: Mode, **params: object) -> Pieces:
        return Pieces(-105, 18, 16) if mode == "forward" else Pieces(0, 126, 16)


OP = Sigmoid()
