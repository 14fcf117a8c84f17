"""Complex numbers over any of the engine's reals, and the infinities and zeros of C's Annex G."""

from __future__ import annotations

from dataclasses import dataclass
from math import inf, nan
from typing import TypeVar

from ..core.compile.kernel import Record
from ..core.compile.lanes import Lanes, copysign, usually, where
from .number import Real
from .words import Field

R = TypeVar("R", bound=Real)


@dataclass(frozen=True, eq=False)
class Complex(Field[R]):
    """The textbook formulas. They are accurate because the components are wider than the format."""

    re: R
    im: R

    def __neg__(self) -> Complex[R]:
        return Complex(-self.re, -self.im)

    def __add__(self, other: Complex[R] | R | float) -> Complex[R]:
        if not isinstance(other, Complex):
            return Complex(self.re + other, self.im)
        return Complex(self.re + other.re, self.im + other.im)

    def __mul__(self, other: Complex[R] | R | float) -> Complex[R]:
        if not isinstance(other, Complex):
            return Complex(self.re * other, self.im * other)
        return Complex(self.re * other.re - self.im * other.im, self.re * other.im + self.im * other.re)

    def _inverse_square(self) -> R:
        return 1 / (self.re * self.re + self.im * self.im)

    def reciprocal(self) -> Complex[R]:
        return Complex(self.re, -self.im) * self._inverse_square()

    def __truediv__(self, other: Complex[R] | R | float) -> Complex[R]:
        if not isinstance(other, Complex):
            return Complex(self.re / other, self.im / other)
        # Scaling comes last, so that each component is first a sum of exact products.
        return self * Complex(other.re, -other.im) * other._inverse_square()


def _infinite(z: Record) -> Lanes:
    return z[0].isinf() | z[1].isinf()


def _finite(z: Record) -> Lanes:
    return z[0].isfinite() & z[1].isfinite()


def _direction(z: Record) -> Complex[Lanes]:
    """In an infinite z, infinite parts become ±1 and the others ±0. A finite z is unchanged."""
    return Complex(*(where(_infinite(z), copysign(where(x.isinf(), x.like(1), 0), x), x) for x in z))


def _unless_nan(result: Record, special: Record) -> Record:
    return usually(~(result[0].isnan() | result[1].isnan()), result, [x.to(result[0].type) for x in special])


def product_with_infinities(result: Record, a: Record, b: Record) -> Record:
    """Correct a NaN `result`: an infinity times anything but zero or NaN is an infinity."""
    way = _direction(a) * _direction(b)
    return _unless_nan(result, [where(_infinite(a) | _infinite(b), x * inf, nan) for x in (way.re, way.im)])


def quotient_with_infinities(result: Record, a: Record, b: Record) -> Record:
    """Correct a NaN `result`: infinity / finite and non-zero / zero are infinite; finite / infinity is 0."""
    way = _direction(a) * _direction((b[0], -b[1]))
    by_zero = b[0].equals(0) & b[1].equals(0)
    special = [
        where(
            by_zero,
            copysign(inf, b[0]) * part,
            where(_infinite(a) & _finite(b), x * inf, where(_finite(a) & _infinite(b), copysign(0, x), nan)),
        )
        for part, x in zip(a, (way.re, way.im), strict=True)
    ]
    return _unless_nan(result, [x.to(result[0].type) for x in special])
