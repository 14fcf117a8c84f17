"""log(1 + e^x) = max(x, 0) + log1p(e^-|x|), with no threshold. Its derivative is the sigmoid."""

from ...core.call import Mode
from ...core.compile.lanes import Lanes, maximum, usually, where
from ..functions.exponential import exp, exp_near
from ..functions.function import Function
from ..functions.gates import Logistic
from ..functions.logarithm import log1p_of_fraction
from ..functions.pieces import Pieces
from ..words import Word


class Softplus(Function):
    name = "softplus"

    def at(self, x: Lanes, **params: object) -> Lanes:
        # The rounding of e^-|x| costs up to 1 ulp where the logarithm's own error is least: 1.9 ulp in all.
        near = maximum(x, 0) + log1p_of_fraction(exp_near(Word(-abs(x))).rounded())
        return usually(abs(x) < 700, [near], [where(x > 0, x, exp(x))])[0]

    def slope(self, x: Lanes, tangent: Lanes, **params: object) -> Lanes:
        return Logistic().times(x, tangent)

    def pieces(self, mode: Mode, **params: object) -> Pieces:
        return Pieces(-105 if mode == "forward" else -126, 24, 16)

    def from_curve(self, x: Lanes, pieces: Pieces, table: Lanes) -> Lanes:
        return where(x > pieces.high, x, pieces.times(table, x))


OP = Softplus()
