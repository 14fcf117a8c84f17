"""The natural logarithm."""

from collections.abc import Sequence
from math import e, nan, sqrt

import numpy as np

from ...core.call import Array, Params, Shape
from ..elementary import Function, Steps
from ..functions.primitives import log
from ..inputs.draw import Draw
from ..inputs.hard import any_exponents, nudged
from ..numbers.real import Real, where


class Log(Function):
    name = "log"
    landmarks = (sqrt(0.5), sqrt(2), 2 / 3, 0.75, 1.5, sqrt(e), e)

    def value(self, x: Real) -> Real:
        return log(x)

    def partials(self, x: Real) -> tuple[Real, ...]:
        return (where(x < 0, nan, x.like(1)),)

    def denominator(self, x: Real) -> Real:
        return x

    def bounds(self, steps: Steps, params: Params) -> Sequence[tuple[float, str]]:
        return (steps.ulps("log"), "OpenCL's bound for log"), (2, "a reciprocal and a product")

    def typical(self, draw: Draw, shapes: Sequence[Shape]) -> Sequence[Array]:
        return [np.asarray(abs(draw.typical(shapes[0])))]

    def hard(self, draw: Draw, count: int) -> list[Sequence[Array]]:
        powers = nudged(draw, np.ldexp(draw.pick([1, sqrt(2)], count), any_exponents(draw, count)), 2)
        return [(abs(x),) for (x,) in (*super().hard(draw, count), (powers,))]


ORACLE = Log()
