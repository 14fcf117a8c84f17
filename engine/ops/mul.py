"""a * b. A complex component is a sum of two exact products, so it is within 1 ulp even where they cancel."""

from collections.abc import Sequence

from ...core.call import Mode
from ...core.compile.kernel import Record
from ...core.formats import Format
from ..arithmetic import NATIVE, Arithmetic, wide
from ..complexes import product_with_infinities
from ..elementwise import Elementwise
from ..number import Number, Partials


class Mul(Elementwise):
    name = "mul"

    def value(self, a: Number, b: Number) -> Number:
        return a * b

    def partials(self, a: Number, b: Number) -> Partials:
        return b, a

    def arithmetic(self, fmt: Format, mode: Mode) -> Arithmetic:
        return NATIVE if fmt.kind == "real" and mode != "jvp" else wide(fmt)

    def compute(self, fmt: Format, inputs: Sequence[Record], **params: object) -> Record:
        product = super().compute(fmt, inputs)
        return product if fmt.kind == "real" else product_with_infinities(product, *inputs)


OP = Mul()
