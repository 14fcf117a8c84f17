"""1 / x, as accurate as division."""

from collections.abc import Sequence

from ...core.compile.kernel import Record
from ...core.formats import Format
from ..complexes import quotient_with_infinities
from ..elementwise import Elementwise
from ..number import Number, Partials


class Reciprocal(Elementwise):
    name = "reciprocal"

    def value(self, x: Number) -> Number:
        return 1 / x

    def partials(self, x: Number) -> Partials:
        inverse = 1 / x
        return (-(inverse * inverse),)

    def compute(self, fmt: Format, inputs: Sequence[Record], **params: object) -> Record:
        inverse, (x,) = super().compute(fmt, inputs), inputs
        return (
            inverse
            if fmt.kind == "real"
            else quotient_with_infinities(inverse, (x[0].like(1), x[0].like(0)), x)
        )


OP = Reciprocal()
