"""x Phi(x), or its tanh form.

(1 + tanh(u / 2)) / 2 is sigmoid(u), which does not cancel for negative x; nor does Phi, taken from its tail.
"""

from functools import partial

from ...core.call import Mode
from ...core.compile.lanes import Lanes, fma
from ..functions.coefficients import GELU_CUBIC, GELU_LINEAR
from ..functions.function import Activation
from ..functions.gates import Logistic, Reach, normal
from ..functions.pieces import Pieces
from ..words import Word, two_product


def _cubic(multiple: int, x: Lanes) -> Word:
    """sqrt(8 / pi) (x + 0.044715 multiple x^3), for |x| <= 28. Its error is one in an exponent."""
    cubic = Word(*map(x.like, GELU_CUBIC))
    top, rest = (cubic if multiple == 1 else cubic * multiple).fields
    square, square_low = two_product(x, x)
    hi = fma(top, square, GELU_LINEAR[0])
    lost = fma(top, square, GELU_LINEAR[0] - hi)  # the difference is exact, since the constant is short
    return Word(hi, lost + fma(top, square_low, fma(rest, square, GELU_LINEAR[1]))) * x


_TANH_FORM = Logistic(Reach(20, 28), partial(_cubic, 1), partial(_cubic, 3))


class Gelu(Activation):
    name = "gelu"

    def gated(self, x: Lanes, factor: Lanes, **params: object) -> Lanes:
        return normal(x, factor) if params["approximate"] == "none" else _TANH_FORM.times(x, factor)

    def slope(self, x: Lanes, tangent: Lanes, **params: object) -> Lanes:
        erf = params["approximate"] == "none"
        return normal(x, tangent, slope=True) if erf else _TANH_FORM.gated_slope(x, tangent)

    def pieces(self, mode: Mode, **params: object) -> Pieces:
        grid = (-16, 7, 256) if params["approximate"] == "none" else (-12, 6, 512)
        return Pieces(*grid, steep=True)


OP = Gelu()
