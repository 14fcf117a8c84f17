"""1 / sqrt(x), correctly rounded.

float32 and float64 correct a first guess, and take the result if it rounds the same way at both ends of its
error. Otherwise float32 is computed in float64, as narrow formats are in float32. Checking every input
shows that the extra roundings never change a result. float64 decides between two neighbouring floats by the
exact sign of 1 - x m^2, where m is the midpoint between them.
"""

from collections.abc import Sequence

from ...core.compile.kernel import Record
from ...core.compile.lanes import Lanes, fma, usually, where
from ...core.formats import F32, F64, Format
from ..functions.roots import Root, growth, inverse_root, is_moderate
from ..number import Partials, Real
from ..words import Word, two_product, two_sum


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


class Rsqrt(Root):
    name = "rsqrt"

    def value(self, x: Lanes) -> Lanes:
        return 1 / x.sqrt()

    def partials(self, x: Real) -> Partials:
        return (-0.5 / (x * x.sqrt()),)

    def slope(self, y: Lanes, e: Lanes) -> Word:
        square = Word(y * y) if y.type == "f64" else Word(y) * y
        hi, lo = (square * (y * -0.5)).fields
        return Word(hi, fma(hi, growth(e, 1.5), lo))

    def compute(self, fmt: Format, inputs: Sequence[Record], **params: object) -> Record:
        ((x,),) = inputs
        if fmt not in (F32, F64):
            return [self.value(x)]
        y, e = inverse_root(x)
        step, error = growth(e, 0.5), 2.0 ** (-41 if fmt is F32 else -64)  # the series' rest, and roundings
        low, high = fma(y, step - error, y), fma(y, step + error, y)
        rare = _double(x) if fmt is F64 else self.value(x.to("f64")).to("f32")
        return usually(is_moderate(x) & low.equals(high), [low], [rare])


OP = Rsqrt()
