"""a / b.

A real quotient is one machine division. A complex one is the textbook formula in numbers wide enough
that its products are exact and nothing overflows, so each component is within 1 ulp.
"""

from collections.abc import Sequence

from ...core.compile.kernel import Record
from ...core.formats import Format
from ..complexes import quotient_with_infinities
from ..elementwise import Elementwise
from ..number import Number, Partials


class Div(Elementwise):
    name = "div"

    def value(self, a: Number, b: Number) -> Number:
        return a / b

    def partials(self, a: Number, b: Number) -> Partials:
        return 1, -(a * (1 / b))

    def factor(self, a: Number, b: Number) -> Number:
        return 1 / b

    def compute(self, fmt: Format, inputs: Sequence[Record], **params: object) -> Record:
        quotient = super().compute(fmt, inputs)
        return quotient if fmt.kind == "real" else quotient_with_infinities(quotient, *inputs)


OP = Div()
