"""1 / x, as accurate as division."""

from collections.abc import Sequence
from typing import Any

from ...core.compile.kernel import Record
from ...core.formats import Format
from ..arithmetic import Number
from ..complexes import mend_quotient
from ..elementwise import Elementwise


class Reciprocal(Elementwise):
    name = "reciprocal"

    def value(self, x: Number) -> Number:
        return 1 / x

    def partials(self, x: Number) -> tuple[Number, ...]:
        inverse = 1 / x
        return (-(inverse * inverse),)

    def compute(self, fmt: Format, inputs: Sequence[Record], **params: Any) -> Record:
        inverse, (x,) = super().compute(fmt, inputs), inputs
        return inverse if fmt.kind == "real" else mend_quotient(inverse, (x[0].like(1), x[0].like(0)), x)


OP = Reciprocal()
