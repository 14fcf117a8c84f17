"""a * b + c, with no rounding between."""

from collections.abc import Sequence

import numpy as np

from ...core.call import Array, Budget, Params
from ...core.formats import Format
from ..elementwise import Elementwise
from ..inputs.draw import Draw
from ..inputs.hard import ROUNDED, nudged
from ..numbers.real import Real
from .mul import hard_products


class Fma(Elementwise):
    name = "fma"
    narrow_roundings = 2  # a product, and the first of two sums

    def value(self, a: Real, b: Real, c: Real) -> Real:
        return a * b + c

    def partials(self, a: Real, b: Real, c: Real) -> tuple[Real, Real, int]:
        return b, a, 1

    def budgets(self, fmt: Format, params: Params, allow: frozenset[str]) -> tuple[Budget, Budget]:
        return ROUNDED, Budget(3, "terms", "no term passes through more than three roundings")

    def hard(self, draw: Draw, count: int) -> list[Sequence[Array]]:
        fmt, families = draw.fmt, []
        for a, b in hard_products(draw, count // 2):
            # A tiny c breaks a tie in the product, unless it is first rounded away in a wider format.
            below = draw.integers(fmt.precision, 60, len(a))
            trace = np.maximum(abs(np.ldexp(a * b, -below)), fmt.tiny) * draw.pick([1, -1], len(a))
            families += [(a, b, trace), (a, b, nudged(draw, np.clip(-a * b, -fmt.largest, fmt.largest), 1))]
        return list(families)


ORACLE = Fma()
