"""x Phi(x); or x (1 + tanh(sqrt(2 / pi) (x + 0.044715 x^3))) / 2, with that decimal taken exactly."""

from collections.abc import Sequence
from fractions import Fraction
from math import pi, sqrt
from typing import Any

import numpy as np

from ...core.call import Array, Params
from ...core.formats import Format
from ..elementary import Steps
from ..functions.gates import Gate, Logistic, distance, normal
from ..functions.primitives import density_at_zero
from ..graph.nodes import Node, apply
from ..numbers.real import Real
from ..textbook import Textbook

_CUBIC = Fraction(44715, 10**6)


def _gate(x: Real, approximate: str) -> tuple[Gate, Real]:
    """The gate, and |x| times its derivative."""
    if approximate == "none":
        return normal(x)
    a = distance(x, 128)
    linear, square = a * 4 * density_at_zero(x), a * a
    logistic = Logistic(x, linear * (1 + square * _CUBIC))
    return logistic.gate(), linear * (1 + square * (3 * _CUBIC)) * logistic.slope()


def _exponent(x: Array) -> Array:
    """About u, where the tanh form's gate is sigmoid(u)."""
    return np.asarray(x * (1.5958 + 0.07135 * x * x))


class Gelu(Textbook):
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

    def formula(self, x: Node, approximate: str) -> Node:
        # Halving last, as oneDNN does, overflows for the largest x. So this order allows for the others too.
        if approximate == "none":
            return x * (1 + apply("erf", x * sqrt(0.5))) * 0.5
        return x * (1 + apply("tanh", sqrt(2 / pi) * (x + float(_CUBIC) * (x * x * x)))) * 0.5

    def bounds(self, steps: Steps, params: Params) -> Sequence[tuple[float, str]]:
        if params["approximate"] == "none":
            what, own = "OpenCL's erfc", (steps.call("erfc") + 1, steps.call("erfc") + 2)
        else:
            what, own = "OpenCL's exp", (steps.sigmoid + 1, 2 * steps.sigmoid + 11)
        return [(ulps, f"{what} and the steps after it; more in the tail, by its condition") for ulps in own]

    def condition(self, x: Array, params: Params, work: Format, derivative: bool) -> Array:
        """In the negative tail the gate is about e^-u, which magnifies each rounding of u by u."""
        a = np.clip(-x, 0, 64)  # further out the result is zero in every format
        if params["approximate"] == "tanh":  # u takes seven roundings. For x > 0 they cost at most 2.
            return np.asarray(2 + 7 * _exponent(a))
        # The condition of Phi is below a^2 + a, and x / sqrt(2) takes two roundings. The density's
        # exponent, a^2 / 2, takes up to five.
        return np.asarray(2 + (2.5 if derivative else 2) * (a * a + a))

    def gains(self, *inputs: Array, **params: Any) -> Sequence[Array | float]:
        a = abs(inputs[0]).clip(1, 64)
        return [3 * _exponent(a) if params["approximate"] == "tanh" else a]

    def exponent_to_input(self, y: Array, params: Params) -> Array:
        if params["approximate"] == "none":
            return np.sqrt(2 * abs(y))
        x = np.full_like(y, 30)
        for _ in range(12):  # Newton's method, in operations that round alike on every machine
            x -= (_exponent(x) - y) / (1.5958 + 0.21405 * x * x)
        return x


ORACLE = Gelu()
