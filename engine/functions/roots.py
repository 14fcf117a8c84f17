"""Powers of a square root in float32 and float64, from one root and one division in float32."""

from abc import abstractmethod

from ...core.call import Mode
from ...core.compile.kernel import Kernel, Record
from ...core.compile.lanes import Lanes, fma, usually
from ...core.formats import F32, F64, Format
from ..elementwise import Elementwise
from ..words import Word, two_product
from .numbers import product, spoilt_by


def inverse_root(x: Lanes) -> tuple[Lanes, Lanes]:
    """y of 24 bits, and e = 1 - x y^2, so that x^(-n/2) = y^n (1 - e)^(-n/2). |e| is below 2^-21."""
    y = (1 / x.to("f32").sqrt()).to(x.type)
    if x.type == "f64":
        return y, fma(-x, y * y, 1)  # the square is exact
    root, error = two_product(x, y)
    return y, fma(-error, y, fma(-root, y, 1))


def growth(e: Lanes, power: float) -> Lanes:
    """(1 - e)^-power - 1. The series stops at 2^-41 in float32, and at 2^-62 in float64."""
    return e * (power if e.type == "f32" else fma(e, power * (power + 1) / 2, power))


def is_moderate(x: Lanes) -> Lanes:
    """Whether `inverse_root` takes x, and the low half of y^3 is normal in float32."""
    exponent = 60 if x.type == "f32" else 126
    low, high = x.like(2.0**-exponent).bits, x.like(2.0**exponent).bits
    return x.bits - low < high - low  # unsigned, so that one comparison tests both ends


class Root(Elementwise):
    """An op whose partial is a multiple of y or y^3. Zeros, extremes and narrow formats use `partials`."""

    @abstractmethod
    def slope(self, y: Lanes, e: Lanes) -> Word:
        """The partial, from the results of `inverse_root`."""

    def _kernel(self, fmt: Format, mode: Mode, wanted: tuple[int, ...], *items: tuple[str, object]) -> Kernel:
        general = super()._kernel(fmt, mode, wanted, *items)
        if mode == "forward" or fmt not in (F32, F64):
            return general

        def body(x: Record, tangent: Record) -> list[Record]:
            near = product(self.slope(*inverse_root(x[0])), tangent[0])
            return [usually(is_moderate(spoilt_by(near, x[0])), [near], general.body(x, tangent)[0])]

        return Kernel(general.name, general.inputs, body)
