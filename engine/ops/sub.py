"""a - b, as exact as addition."""

from ..arithmetic import Number
from .add import Add


class Sub(Add):
    name = "sub"
    passes = (0,)

    def value(self, a: Number, b: Number) -> Number:
        return a - b

    def partials(self, a: Number, b: Number) -> tuple[Number, ...]:
        return 1, -1


OP = Sub()
