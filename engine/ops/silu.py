"""x sigmoid(x)."""

from ...core.call import Mode
from ...core.compile.lanes import Lanes
from ..functions.function import Activation
from ..functions.gates import gated_slope, logistic, magnitude
from ..functions.numbers import Shifted
from ..functions.pieces import Pieces


class Silu(Activation):
    name = "silu"

    def gate(self, x: Lanes, **params: object) -> Shifted:
        return logistic(x < 0, magnitude(x))

    def slope(self, x: Lanes, tangent: Lanes, **params: object) -> Lanes:
        a = magnitude(x)
        return gated_slope(x < 0, a, a).times(tangent)

    def pieces(self, mode: Mode, **params: object) -> Pieces:
        return Pieces(-112 if mode == "forward" else -131, 24, 16)


OP = Silu()
