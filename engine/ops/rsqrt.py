"""1 / sqrt(x), correctly rounded.

Narrow formats are computed in float32, and float32 in float64. Checking every input shows that the extra
roundings never change a result. float64 decides between two neighbouring floats by the exact sign of
1 - x m^2, where m is the midpoint between them.
"""

from collections.abc import Sequence

from ...core.compile.kernel import Record
from ...core.compile.lanes import Lanes, usually, where
from ...core.formats import F32, F64, Format
from ..elementwise import Elementwise
from ..number import Partials, Real
from ..words import two_product, two_sum


def _sum(terms: list[Lanes]) -> Lanes:
    """The sum as if in triple precision: two passes that lose nothing, then a plain one."""
    for _ in range(2):
        for i in range(1, len(terms)):
            terms[i], terms[i - 1] = two_sum(terms[i - 1], terms[i])
    return sum(terms[1:], terms[0])


def _double(given: Lanes) -> Lanes:
    # Scaled by an even power of two, no product below underflows.
    scale = where(given < 2.0**-500, 2.0**300, where(given > 2.0**500, 2.0**-300, 1))
    x = given * scale * scale
    y = 1 / x.sqrt()
    square, square_error = two_product(y, y)
    a, b = two_product(x, square)
    c, d = two_product(x, square_error)
    step = 0.5 * y * (((1 - a) - b) - c)  # Newton's step, accurate to 2^-100 of y
    near, far = y + step * (1 - 2.0**-30), y + step * (1 + 2.0**-30)
    h = ((near - y) + (far - y)) * 0.5  # where they differ, m = y + h
    f, g = two_product(x, y)
    hh, hh_error = two_product(x, h * h)
    fh, fh_error = two_product(f, 2 * h)
    gh, gh_error = two_product(g, 2 * h)
    residual = _sum([-gh_error, -hh_error, -d, -gh, -hh, -fh_error, -c, -b, -fh, 1 - a])
    (root,) = usually(near.equals(far), [near], [where((residual > 0).equals(step > 0), far, near)])
    return where((x > 0) & x.isfinite(), root * scale, y)


class Rsqrt(Elementwise):
    name = "rsqrt"

    def value(self, x: Lanes) -> Lanes:
        return 1 / x.sqrt()

    def partials(self, x: Real) -> Partials:
        return (-0.5 / (x * x.sqrt()),)

    def compute(self, fmt: Format, inputs: Sequence[Record], **params: object) -> Record:
        ((x,),) = inputs
        return [_double(x) if fmt is F64 else self.value(x.to("f64") if fmt is F32 else x)]


OP = Rsqrt()
