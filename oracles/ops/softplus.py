"""log(1 + e^x), with no threshold."""

from collections.abc import Sequence

import numpy as np

from ...core.call import Array, Params
from ..elementary import Steps
from ..functions.gates import Logistic
from ..functions.primitives import log1p, saturating_exp
from ..graph.nodes import Node, apply
from ..numbers.real import Real, where
from ..textbook import Textbook


class Softplus(Textbook):
    name = "softplus"
    signed_zeros = False
    landmarks = (0.541324854612918, 20.0)  # it is 1 at the first; PyTorch gives x itself past the second

    def value(self, x: Real) -> Real:
        return where(x.signbit(), 0, x) + log1p(saturating_exp(-abs(x)))

    def partials(self, x: Real) -> tuple[Real, ...]:
        return (Logistic(x, abs(x)).gate().value(),)

    def through_output(self, x: Array, y: Array, moved: Array) -> Array:
        return np.asarray(np.exp(-y) * np.expm1(moved))  # 1 - e^-y

    def formula(self, x: Node) -> Node:
        return apply("log", 1 + apply("exp", x))

    def bounds(self, steps: Steps, params: Params) -> Sequence[tuple[float, str]]:
        return (
            (steps.call("exp") + steps.call("log1p") + 1, "OpenCL's exp and log1p, and a sum"),
            (steps.sigmoid + 1, "OpenCL's exp, a sum, a quotient and a product"),
        )


ORACLE = Softplus()
