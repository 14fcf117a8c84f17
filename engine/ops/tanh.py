"""tanh |x| = m / (m + 2), with m = e^(2|x|) - 1.

The derivative is 4 / (e^2x + 2 + e^-2x), since 1 - tanh(x)^2 cancels to nothing.
"""

import numpy as np

from ...core.call import Array, Mode
from ...core.compile.lanes import Lanes, copysign, fma, minimum
from ..functions.exponential import exp_near
from ..functions.function import Function
from ..functions.gates import logistic_slope
from ..functions.pieces import Pieces
from ..words import Word


class Tanh(Function):
    name = "tanh"

    def at(self, x: Lanes, **params: object) -> Lanes:
        step, excess = exp_near(Word(minimum(20, abs(x)) * 2))
        # m has one rounding, and that of the excess, which matters only around m = 0.03: 1.2 ulp at most.
        m = fma(step, excess, step - 1)
        inverse = 1 / (m + 2)
        quotient = m * inverse
        # A step of Newton's method. Its inner sum is exact up to m = 2, and beyond that m's error fades.
        return copysign(fma(fma(-quotient, m, fma(quotient, -2, m)), inverse, quotient), x)

    def slope(self, x: Lanes, tangent: Lanes, **params: object) -> Lanes:
        return logistic_slope(x, tangent, 2)

    def pieces(self, mode: Mode, **params: object) -> Pieces:
        return Pieces(0, 10, 32, scale=1) if mode == "forward" else Pieces(0, 64, 32)

    def curve(self, x: Array, values: Array) -> Array:
        return np.asarray(values / x)

    def from_curve(self, x: Lanes, pieces: Pieces, table: Lanes) -> Lanes:
        return (pieces.times(table, x, pieces.clamped(x)).bits | (x.bits & 2**31)).view("f32")


OP = Tanh()
