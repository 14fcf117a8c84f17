"""The square root: one machine instruction, correctly rounded."""

from ..elementwise import Elementwise
from ..number import Number, Partials, Real


class Sqrt(Elementwise):
    name = "sqrt"

    def value(self, x: Real) -> Number:
        return x.sqrt()

    def partials(self, x: Real) -> Partials:
        return (0.5 / x.sqrt(),)


OP = Sqrt()
