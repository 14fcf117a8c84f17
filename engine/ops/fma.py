"""a * b + c, rounded once.

Below float32 the product is exact in a wider type, and the sum is rounded to odd, so that the final
rounding is still correct (see `to_odd`).
"""

from collections.abc import Sequence

from ...core.compile.kernel import Record
from ...core.compile.lanes import Lanes, fma, usually
from ...core.formats import BF16, Format
from ..arithmetic import GUARDED
from ..elementwise import Elementwise
from ..number import Number, Partials
from ..rounding import odd_single, to_odd
from ..words import two_sum


def _odd(a: Lanes, b: Lanes, c: Lanes) -> Lanes:
    return to_odd(*two_sum(a * b, c))


class Fma(Elementwise):
    name = "fma"
    passes = (2,)

    def value(self, a: Lanes, b: Lanes, c: Lanes) -> Lanes:
        return fma(a, b, c)

    def partials(self, a: Number, b: Number, c: Number) -> Partials:
        return b, a, 1

    def compute(self, fmt: Format, inputs: Sequence[Record], **params: object) -> Record:
        x = [record[0] for record in inputs]
        if fmt is BF16:  # its products can leave float32's range
            return usually(
                GUARDED.in_range(inputs), [_odd(*x)], [odd_single(_odd(*(y.to("f64") for y in x)))]
            )
        return [self.value(*x) if fmt.bits >= 32 else _odd(*x)]


OP = Fma()
