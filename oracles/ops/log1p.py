"""log(1 + x)."""

from collections.abc import Sequence
from math import e, nan, sqrt

import numpy as np

from ...core.call import Array, Params, Shape
from ..elementary import Function, Steps
from ..functions.primitives import log1p
from ..inputs.draw import Draw
from ..numbers.real import Real, where
from ..numbers.tiers import as_double


class Log1p(Function):
    name = "log1p"
    narrow_roundings = 2  # in 1 / (1 + x)
    landmarks = (sqrt(0.5) - 1, sqrt(2) - 1, -0.5, -0.25, 0.5, sqrt(e) - 1, e - 1)

    def value(self, x: Real) -> Real:
        return log1p(x)

    def partials(self, x: Real) -> tuple[Real, ...]:
        return (where(x < -1, nan, x.like(1)),)

    def denominator(self, x: Real) -> Real:
        return 1 + x

    def bounds(self, steps: Steps, params: Params) -> Sequence[tuple[float, str]]:
        return (steps.ulps("log1p"), "OpenCL's bound for log1p"), (3, "a sum, a reciprocal and a product")

    def typical(self, draw: Draw, shapes: Sequence[Shape]) -> Sequence[Array]:
        x = draw.typical(shapes[0])
        return [np.where(as_double(x) > -1, x, abs(x))]


ORACLE = Log1p()
