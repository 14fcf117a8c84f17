"""The square root: one machine instruction, correctly rounded."""

from ...core.compile.lanes import Lanes
from ..functions.roots import Root, growth
from ..number import Number, Partials, Real
from ..words import Word


class Sqrt(Root):
    name = "sqrt"

    def value(self, x: Real) -> Number:
        return x.sqrt()

    def partials(self, x: Real) -> Partials:
        return (0.5 / x.sqrt(),)

    def slope(self, y: Lanes, e: Lanes) -> Word:
        half = y * 0.5
        return Word(half, half * growth(e, 0.5))


OP = Sqrt()
