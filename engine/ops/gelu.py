"""x Phi(x), or its tanh form.

(1 + tanh(u / 2)) / 2 is sigmoid(u), which does not cancel for negative x; nor does Phi, taken from its tail.
"""

from ...core.call import Mode
from ...core.compile.lanes import Lanes
from ..functions.coefficients import GELU_CUBIC, GELU_LINEAR
from ..functions.function import Activation
from ..functions.gates import gated_slope, logistic, magnitude, normal
from ..functions.numbers import Shifted, Wide, constant_like, multiply_add
from ..functions.pieces import Pieces


def _argument(x: Lanes) -> tuple[Wide, Wide]:
    """|u| and |x| du/dx, for u = sqrt(8 / pi) (x + 0.044715 x^3)."""
    a = magnitude(x, 15, 28)
    square, cubic, linear = a * a, constant_like(GELU_CUBIC, a), constant_like(GELU_LINEAR, a)
    return a * multiply_add(square, cubic, linear), a * multiply_add(square, cubic * 3, linear)


class Gelu(Activation):
    name = "gelu"

    def gate(self, x: Lanes, **params: object) -> Shifted:
        return normal(x) if params["approximate"] == "none" else logistic(x < 0, _argument(x)[0])

    def slope(self, x: Lanes, tangent: Lanes, **params: object) -> Lanes:
        erf = params["approximate"] == "none"
        return (normal(x, slope=True) if erf else gated_slope(x < 0, *_argument(x))).times(tangent)

    def pieces(self, mode: Mode, **params: object) -> Pieces:
        grid = (-16, 7, 256) if params["approximate"] == "none" else (-12, 6, 512)
        return Pieces(*grid, steep=True)


OP = Gelu()
