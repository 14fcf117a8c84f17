"""The square root."""

from collections.abc import Sequence

import numpy as np

from ...core.call import Array, Budget, Params, Shape
from ...core.formats import Format
from ..elementwise import Elementwise
from ..inputs.draw import Draw
from ..inputs.hard import ROUNDED, any_exponents, end_exponents, nudged
from ..numbers.real import Real


class Sqrt(Elementwise):
    name = "sqrt"
    narrow_roundings = 2  # in 0.5 / y

    def value(self, x: Real) -> Real:
        return x.sqrt()

    def partials(self, x: Real) -> tuple[int, ...]:
        return (1,)

    def denominator(self, x: Real) -> Real:
        return 2 * x.sqrt()

    def budgets(self, fmt: Format, params: Params, allow: frozenset[str]) -> tuple[Budget, Budget]:
        return ROUNDED, Budget(3, "terms", "a root, a reciprocal and a product, each rounded once")

    def typical(self, draw: Draw, shapes: Sequence[Shape]) -> Sequence[Array]:
        return [np.asarray(abs(draw.typical(shapes[0])))]

    def hard(self, draw: Draw, count: int) -> list[Sequence[Array]]:
        exponents = any_exponents(draw, count)
        return [
            (nudged(draw, np.ldexp(1.0, exponents), 9),),  # the root of 1 + k u is beside a midpoint
            (nudged(draw, draw.scaled(exponents // 2, max(draw.fmt.precision // 2, 1)) ** 2, 1),),
            (abs(draw.scaled(end_exponents(draw, count))),),
        ]


ORACLE = Sqrt()
