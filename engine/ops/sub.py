"""a - b, as exact as addition."""

from ..number import Number, Partials
from .add import Add


class Sub(Add):
    name = "sub"
    passes = (0,)

    def value(self, a: Number, b: Number) -> Number:
        return a - b

    def partials(self, a: Number, b: Number) -> Partials:
        return 1, -1


OP = Sub()
