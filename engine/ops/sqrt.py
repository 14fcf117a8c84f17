"""The square root: one machine instruction, correctly rounded."""

from ..arithmetic import Number
from ..elementwise import Elementwise


class Sqrt(Elementwise):
    name = "sqrt"

    def value(self, x: Number) -> Number:
        return x.sqrt()

    def partials(self, x: Number) -> tuple[Number, ...]:
        return (0.5 / x.sqrt(),)


OP = Sqrt()
