"""x in another format, rounded once. float8_e4m3fn has no infinity, and overflows to NaN."""

from ...core.call import Budget, Mode, Params, Target
from ...core.formats import Format
from ..arithmetic import NATIVE, Arithmetic
from ..elementwise import Elementwise
from ..number import Number, Partials


class Cast(Elementwise):
    name = "cast"

    def value(self, x: Number, to: str) -> Number:
        return x

    def partials(self, x: Number, to: str) -> Partials:
        return (1,)

    def arithmetic(self, fmt: Format, mode: Mode) -> Arithmetic:
        return NATIVE

    def promise(self, fmt: Format, mode: Mode, params: Params, target: Target) -> Budget:
        return Budget(0.5, "flat", "correctly rounded")


OP = Cast()
