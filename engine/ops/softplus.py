"""log(1 + e^x) = max(x, 0) + log1p(e^-|x|), with no threshold. Its derivative is the sigmoid."""

from ...core.call import Mode
from ...core.compile.lanes import Lanes, maximum, where
from ..functions.exponential import exp_shifted
from ..functions.function import Function
from ..functions.gates import logistic, magnitude
from ..functions.logarithm import log1p
from ..functions.pieces import Pieces
from ..words import Word


class Softplus(Function):
    name = "softplus"

    def at(self, x: Lanes, **params: object) -> Lanes:
        e = exp_shifted(magnitude(x), -1)
        assert isinstance(e.number, Word)  # float32 uses the pieces
        value = e.with_number(log1p(e.number) + maximum(x, 0), x < 0).times()
        return where(x > 100, x, value)

    def slope(self, x: Lanes, tangent: Lanes, **params: object) -> Lanes:
        return logistic(x < 0, magnitude(x)).times(tangent)

    def pieces(self, mode: Mode, **params: object) -> Pieces:
        return Pieces(-105 if mode == "forward" else -126, 24, 16)

    def from_curve(self, x: Lanes, pieces: Pieces, table: Lanes) -> Lanes:
        return where(x > pieces.high, x, pieces.times(table, x))


OP = Softplus()
