"""a + b. One machine addition, which is correctly rounded in every format and in each complex component."""

from ...core.call import Budget, Mode, Params, Target
from ...core.formats import Format
from ..arithmetic import NATIVE, Arithmetic
from ..elementwise import Elementwise
from ..number import Number, Partials


class Add(Elementwise):
    name = "add"
    passes: tuple[int, ...] = (0, 1)

    def value(self, a: Number, b: Number) -> Number:
        return a + b

    def partials(self, a: Number, b: Number) -> Partials:
        return 1, 1

    def arithmetic(self, fmt: Format, mode: Mode) -> Arithmetic:
        return NATIVE

    def promise(self, fmt: Format, mode: Mode, params: Params, target: Target) -> Budget | None:
        if mode == "vjp":
            return super().promise(fmt, mode, params, target)
        return Budget(0.5, "flat", "correctly rounded")


OP = Add()
