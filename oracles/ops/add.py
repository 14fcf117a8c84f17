"""a + b. Each complex component is a real addition, with IEEE 754's zeros, infinities and NaN."""

from collections.abc import Sequence

import numpy as np

from ...core.call import Array, Budget, Check, Target
from ..elementwise import Elementwise
from ..inputs.draw import Draw
from ..inputs.hard import ROUNDED, any_exponents, nudged
from ..numbers.real import Number


class Add(Elementwise):
    name = "add"
    exact_terms = True
    sign = 1

    def value(self, a: Number, b: Number) -> Number:
        return a + self.sign * b

    def partials(self, a: Number, b: Number) -> tuple[int, ...]:
        return 1, self.sign

    def budget(self, check: Check, output: str, allow: frozenset[str], target: Target) -> Budget:
        if check.mode != "vjp":
            return ROUNDED
        return Budget(
            0.5, "terms" if check.fmt.kind == "real" else "norm", "a copy, or a sum over broadcast axes"
        )

    def hard(self, draw: Draw, count: int) -> list[Sequence[Array]]:
        fmt = draw.fmt
        exponents = any_exponents(draw, count)
        a = draw.scaled(exponents)
        halves = np.ldexp(draw.pick([1.0, -1.0, 3.0, -3.0], count), exponents - fmt.precision)
        powers = np.ldexp(np.sign(a), exponents)
        top, low = (np.full(count, e) for e in (fmt.emax, fmt.emin))
        families = [
            (a, halves),  # ties
            (a, nudged(draw, halves, 1)),
            (powers, nudged(draw, halves / 2, 1)),  # the spacing changes at a power of two
            (a, nudged(draw, -a, 3)),  # cancellation
            (a, draw.scaled(exponents - draw.integers(0, 2 * fmt.precision + 3, count))),
            (
                np.full(count, fmt.largest),
                nudged(draw, np.ldexp(1.0, top - fmt.precision), 1),
            ),  # the threshold
            (draw.scaled(top), draw.scaled(top)),
            (
                draw.scaled(low),
                draw.scaled(low - draw.integers(0, fmt.precision - 1, count)),
            ),  # subnormal sums
        ]
        return [(x, self.sign * y) for x, y in families]


ORACLE = Add()
