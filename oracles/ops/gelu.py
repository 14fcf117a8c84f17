"""x Phi(x); or x (1 + tanh(sqrt(2 / pi) (x + 0.044715 x^3))) / 2, with that decimal taken exactly."""

from collections.abc import Sequence
from fractions import Fraction

import numpy as np

from ...core.call import Array, Params
from ...core.formats import Format
from ..functions.function import Function, Steps
from ..functions.gates import Gate, Logistic, distance, normal
from ..functions.primitives import density_at_zero
from ..numbers.real import Real

_CUBIC = Fraction(44715, 10**6)


def _gate(x: Real, approximate: str) -> tuple[Gate, Real]:
    """The gate, and |x| times its derivative."""
    if approximate == "none":
        return normal(x)
    a = distance(x, 128)
    linear, square = a * 4 * density_at_zero(x), a * a
    logistic = Logistic(x, linear * (1 + square * _CUBIC))
    return logistic.gate(), linear * (1 + square * (3 * _CUBIC)) * logistic.slope()


class Gelu(Function):
    name = "gelu"
    signed_zeros = False
    landmarks = (-0.7517915246935645, -0.7524614220710163, 0.7517915246935645)  # each form's minimum

    def variants(self, fmt: Format) -> Sequence[Params]:
        return [{"approximate": "none"}, {"approximate": "tanh"}]

    def value(self, x: Real, approximate: str) -> Real:
        return _gate(x, approximate)[0].product()

    def partials(self, x: Real, approximate: str) -> tuple[tuple[Real, Real]]:
        gate, stretch = _gate(x, approximate)
        return (gate.product_slope(stretch),)

    def bounds(self, steps: Steps, params: Params) -> Sequence[tuple[float, str]]:
        # x / sqrt(2) takes two roundings, which count twice in its square; the cubic takes seven.
        if params["approximate"] == "none":
            what, roundings, own = "OpenCL's erfc", 4, (steps.call("erfc") + 1, steps.call("erfc") + 2)
        else:
            what, roundings, own = "OpenCL's exp", 7, (steps.sigmoid + 1, 2 * steps.sigmoid + 11)
        tail = ", and its argument's roundings as the tail amplifies them" if steps.fmt.bits >= 32 else ""
        return [
            (own[k] + steps.amplified(roundings, bool(k)), f"{what} and the steps after it{tail}")
            for k in (0, 1)
        ]

    def exponent_to_input(self, y: Array, params: Params) -> Array:
        if params["approximate"] == "none":
            return np.sqrt(2 * abs(y))
        x = np.full_like(y, 30)
        for _ in range(12):  # Newton's method, in operations that round alike on every machine
            x -= (x * (1.5958 + 0.07135 * x * x) - y) / (1.5958 + 0.21405 * x * x)
        return x


ORACLE = Gelu()
