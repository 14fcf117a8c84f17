"""x sigmoid(x)."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ...core.call import Array, Params
from ...core.formats import Format
from ..elementary import Steps
from ..functions.gates import Logistic, distance
from ..functions.taylor import SATURATION
from ..graph.nodes import Node, apply
from ..numbers.real import Real
from ..textbook import Textbook


class Silu(Textbook):
    name = "silu"
    signed_zeros = False
    landmarks = (-1.2784645427610738, 1.2784645427610738)  # the derivative is 0 and 1 there

    def value(self, x: Real) -> Real:
        return Logistic(x, abs(x)).gate().product()

    def partials(self, x: Real) -> tuple[tuple[Real, Real]]:
        a = distance(x, SATURATION)
        logistic = Logistic(x, a)
        return (logistic.gate().product_slope(a * logistic.slope()),)

    def through_output(self, x: Array, y: Array, moved: Array) -> Array:
        return np.asarray(moved / (1 + np.exp(x)))  # y + sigmoid(x) (1 - y)

    def condition(self, x: Array, params: Params, work: Format, derivative: bool) -> Array:
        # A subnormal sigmoid is off by some of the smallest numbers, which x then multiplies.
        return np.where(x < np.log(work.normal), np.minimum(-x, 2000) * Steps(work).sigmoid, 0)

    def gains(self, *inputs: Array, **params: Any) -> Sequence[Array | float]:
        return [abs(inputs[0]).clip(1, 2000)]

    def formula(self, x: Node) -> Node:
        return x * apply("sigmoid", x)

    def bounds(self, steps: Steps, params: Params) -> Sequence[tuple[float, str]]:
        return (
            (steps.sigmoid + 1, "OpenCL's exp, a sum, a quotient and a product"),
            (2 * steps.sigmoid + 4, "two sigmoids with OpenCL's exp, three products and a sum"),
        )


ORACLE = Silu()
