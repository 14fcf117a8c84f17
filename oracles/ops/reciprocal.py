"""1 / x."""

from collections.abc import Sequence

import numpy as np

from ...core.call import Array, Budget, Params
from ...core.formats import Format
from ..elementwise import Elementwise
from ..inputs.draw import Draw
from ..inputs.hard import ROUNDED, any_exponents, end_exponents, nudged
from ..numbers.real import Number
from .div import COMPLEX, COMPLEX_DERIVATIVE, DERIVATIVE, quotient


class Reciprocal(Elementwise):
    name = "reciprocal"
    annex_g = True
    narrow_roundings = 3  # in -y y

    def value(self, x: Number) -> Number:
        return quotient(x.like(1), x)

    def partials(self, x: Number) -> tuple[int, ...]:
        return (-1,)

    def denominator(self, x: Number) -> Number:
        return x * x

    def budgets(self, fmt: Format, params: Params, allow: frozenset[str]) -> tuple[Budget, Budget]:
        return (ROUNDED, DERIVATIVE) if fmt.kind == "real" else (COMPLEX, COMPLEX_DERIVATIVE)

    def hard(self, draw: Draw, count: int) -> list[Sequence[Array]]:
        fmt = draw.fmt
        return [
            (nudged(draw, np.ldexp(1.0, any_exponents(draw, count)), 7),),  # 1 / (1 - u) is beside a midpoint
            (draw.scaled(end_exponents(draw, count)),),
            (draw.scaled(fmt.emax - draw.integers(0, 2, count)),),  # subnormal results
            (nudged(draw, np.full(count, 1 / fmt.largest), 3),),
        ]


ORACLE = Reciprocal()
