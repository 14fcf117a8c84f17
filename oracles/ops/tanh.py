"""tanh x = 2 sigmoid(2 x) - 1."""

from collections.abc import Sequence

import numpy as np

from ...core.call import Array, Params
from ..elementary import Steps
from ..functions.gates import Logistic, signed
from ..functions.primitives import refined, small_tanh
from ..functions.taylor import SMALL
from ..graph.nodes import Node, apply
from ..numbers.real import Real
from ..textbook import Textbook


class Tanh(Textbook):
    name = "tanh"
    landmarks = (0.2554128118829953, 0.5493061443340549, 0.625)  # it is 1/4 and 1/2 at the first two
    formula_modes = ("jvp", "vjp")  # the value is one call, which its budget covers

    def value(self, x: Real) -> Real:
        a, logistic = abs(x), Logistic(x, abs(x) * 2)
        size = refined(a > 1, lambda: 1 - logistic.tail * 2, logistic.half_tanh())
        return signed(refined(a < SMALL, lambda: small_tanh(a), abs(size)), x)

    def partials(self, x: Real) -> tuple[Real, ...]:
        return (Logistic(x, abs(x) * 2).slope(4),)

    def through_output(self, x: Array, y: Array, moved: Array) -> Array:
        return np.asarray((2 * abs(y) + moved) * moved)  # 1 - y^2

    def formula(self, x: Node) -> Node:
        return apply("tanh", x)  # with the derivative 1 - y^2

    def bounds(self, steps: Steps, params: Params) -> Sequence[tuple[float, str]]:
        return (
            (steps.ulps("tanh"), "OpenCL's bound for tanh"),
            (2 * steps.sigmoid + 2, "4 sigmoid(2x) sigmoid(-2x) and a product, with OpenCL's exp"),
        )

    def exponent_to_input(self, y: Array, params: Params) -> Array:
        return y / 2


ORACLE = Tanh()
