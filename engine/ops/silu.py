"""x sigmoid(x)."""

from ...core.call import Mode
from ...core.compile.lanes import Lanes
from ..functions.function import Activation
from ..functions.gates import Logistic
from ..functions.pieces import Pieces


class Silu(Activation):
    name = "silu"

    def gated(self, x: Lanes, factor: Lanes, **params: object) -> Lanes:
        return Logistic().times(x, factor)

    def slope(self, x: Lanes, tangent: Lanes, **params: object) -> Lanes:
        return Logistic().gated_slope(x, tangent)

    def pieces(self, mode: Mode, **params: object) -> Pieces:
        return Pieces(-112 if mode == "forward" else -131, 24, 16)


OP = Silu()
