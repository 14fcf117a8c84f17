"""x sigmoid(x)."""

from ...core.call import Mode
from ...core.compile.lanes import Lanes
from ..functions.function import Activation
from ..functions.gates import distance, gated_slope, logistic
from ..functions.numbers import Tail
from ..functions.pieces import Pieces


class Silu(Activation):
    name = "silu"

    def gate(self, x: Lanes, **params: object) -> Tail:
        return logistic(x < 0, distance(x))

    def slope(self, x: Lanes, tangent: Lanes, **params: object) -> Lanes:
        a = distance(x)
        return gated_slope(x < 0, a, a).times(tangent)

    def pieces(self, mode: Mode, **params: object) -> Pieces:
        return Pieces(-112 if mode == "forward" else -131, 24, 16)


OP = Silu()
