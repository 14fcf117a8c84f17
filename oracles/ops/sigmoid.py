"""1 / (1 + e^-x)."""

from collections.abc import Sequence

import numpy as np

from ...core.call import Array, Params
from ..elementary import Steps
from ..functions.gates import Logistic
from ..graph.nodes import Node, apply
from ..numbers.real import Real
from ..textbook import Textbook


class Sigmoid(Textbook):
    name = "sigmoid"
    signed_zeros = False
    landmarks = (-1.0986122886681098, -1.9459101490553132)  # it is 1/4 and 1/8 there

    def value(self, x: Real) -> Real:
        return Logistic(x, abs(x)).gate().value()

    def partials(self, x: Real) -> tuple[Real, ...]:
        return (Logistic(x, abs(x)).slope(),)

    def through_output(self, x: Array, y: Array, moved: Array) -> Array:
        return np.asarray((abs(1 - 2 * y) + moved) * moved)  # y (1 - y)

    def formula(self, x: Node) -> Node:
        return apply("sigmoid", x)  # 1 / (1 + e^-x), with the derivative y (1 - y)

    def bounds(self, steps: Steps, params: Params) -> Sequence[tuple[float, str]]:
        return (
            (steps.sigmoid, "OpenCL's exp, a sum and a quotient"),
            (2 * steps.sigmoid + 2, "sigmoid(x) sigmoid(-x) and a product, with OpenCL's exp"),
        )


ORACLE = Sigmoid()
