"""tanh |x| = -m / (2 + m), with m = e^(-2|x|) - 1.

The derivative is 4 e / (1 + e)^2 with e = e^(-2|x|), since 1 - tanh(x)^2 cancels to nothing.
"""

import numpy as np

from ...core.call import Array, Mode
from ...core.compile.lanes import Lanes, copysign, minimum
from ..functions.exponential import expm1
from ..functions.function import Function
from ..functions.gates import logistic_slope, magnitude
from ..functions.numbers import plus, scale
from ..functions.pieces import Pieces


class Tanh(Function):
    name = "tanh"

    def at(self, x: Lanes, **params: object) -> Lanes:
        m = expm1(minimum(20, abs(x)) * -2)
        return copysign((m / plus(2, m)).rounded(), x)

    def slope(self, x: Lanes, tangent: Lanes, **params: object) -> Lanes:
        quarter = logistic_slope(magnitude(x), 2)
        return quarter.with_number(scale(quarter.number, 4)).times(tangent)

    def pieces(self, mode: Mode, **params: object) -> Pieces:
        return Pieces(0, 10, 32, scale=1) if mode == "forward" else Pieces(0, 64, 32)

    def curve(self, x: Array, values: Array) -> Array:
        return np.asarray(values / x)

    def from_curve(self, x: Lanes, pieces: Pieces, table: Lanes) -> Lanes:
        return (pieces.times(table, x, pieces.clamped(x)).bits | (x.bits & 2**31)).view("f32")


OP = Tanh()
