"""x itself: all that is judged is its rounding to the format `to`."""

from collections.abc import Sequence

import numpy as np

from ...core.call import Array, Budget, Params
from ...core.formats import REALS, Format
from ..elementwise import Elementwise
from ..inputs.draw import Draw
from ..inputs.hard import ROUNDED, nudged
from ..numbers.real import Real


class Cast(Elementwise):
    name = "cast"
    exact_terms = True

    def value(self, x: Real, to: str) -> Real:
        return x

    def partials(self, x: Real, to: str) -> tuple[int, ...]:
        return (1,)

    def variants(self, fmt: Format) -> Sequence[Params]:
        return [{"to": other.name} for other in REALS if other is not fmt]

    def budgets(self, fmt: Format, params: Params, allow: frozenset[str]) -> tuple[Budget, Budget]:
        return ROUNDED, ROUNDED

    def hard(self, draw: Draw, count: int) -> list[Sequence[Array]]:
        to = draw.out_format
        bits = min(to.precision, 52)
        odd = (draw.integers(2**bits, 2 ** (bits + 1) - 1, count) | 1) * draw.pick([1.0, -1.0], count)
        midpoints = [
            np.ldexp(odd, draw.integers(to.emin, to.emax, count) - bits),
            np.ldexp(odd, draw.integers(-4, 4, count) - bits),
            (draw.integers(0, 2**bits, count) >> draw.integers(0, bits, count) | 1) * to.tiny / 2,
            np.sign(odd) * (to.largest + 2.0 ** (to.emax - to.precision)),
        ]
        # One step off a midpoint is what a second rounding gets wrong.
        return [(nudged(draw, x, 1),) for x in midpoints]


ORACLE = Cast()
