"""The fast tier's number: a float64 midpoint with a radius.

The midpoint is what float64 arithmetic gives, and never depends on a radius. An infinite or NaN midpoint is
the true result only if its radius is zero. An infinite radius means that nothing is known, as after an
overflow.
"""

from __future__ import annotations

from dataclasses import dataclass
from fractions import Fraction
from functools import reduce
from math import inf
from operator import add, and_
from typing import cast

from ...core.compile.lanes import Lanes, constant, fma, maximum, minimum, where
from .guess import chosen_radius, either, guess
from .real import Condition, Constant, Real

ROUNDING = 2.0**-52  # twice the rounding error
SAFETY = 1 + 2.0**-48  # covers the roundings in working out a radius
UNDERFLOW = 2.0**-1000  # covers whatever a midpoint or a radius loses by underflow


def _widened(rounding: Lanes, *spreads: Lanes | None) -> Lanes:
    present = [x for x in spreads if x is not None]
    return fma(reduce(add, present), SAFETY, rounding) if present else rounding


@dataclass(frozen=True, eq=False)
class FloatBall(Real):
    mid: Lanes
    radius: Lanes | None = None  # None where the number is exact. NaN counts as infinite: see `doubt`.
    # Whether it is a single +, -, *, / or square root of inputs. If they fit in float32, rounding `mid` again
    # to 25 bits or fewer gives what rounding the exact value would (Figueroa's theorem on double rounding).
    once: bool = False

    def constant(self, value: Constant) -> FloatBall:
        exact = isinstance(value, float) or Fraction(float(value)) == value
        short = exact and (value != value or abs(value) in (0, 0.5, 1, 2, inf))
        return FloatBall(
            constant(float(value), "f64"),
            None if short else constant(0 if exact else abs(float(value)) * ROUNDING + UNDERFLOW, "f64"),
        )

    @property
    def doubt(self) -> Lanes:
        """The radius, as a number from zero to infinity."""
        return self.mid.like(0) if self.radius is None else minimum(self.radius, inf)

    @property
    def _unknown(self) -> Lanes | None:
        return None if self.radius is None else ~(self.radius < inf)

    @property
    def _sign_unsure(self) -> Lanes | None:
        return None if self.radius is None else ~(self.radius < abs(self.mid)) & self.radius.differs(0)

    def _times_radius(self, size: Lanes) -> Lanes | None:
        return None if self.radius is None else self.radius * size

    def add(self, other: FloatBall) -> FloatBall:
        mid = self.mid + other.mid
        radius = _widened(abs(mid) * ROUNDING, self.radius, other.radius)
        finite = self.mid.isfinite() & other.mid.isfinite()
        unknown = either(self._unknown, other._unknown)
        rounded = finite if unknown is None else finite | unknown
        return FloatBall(mid, where(rounded, radius, 0), unknown is None)

    def _product(self, other: FloatBall, mid: Lanes, *spreads: Lanes | None) -> FloatBall:
        """A product or quotient. With a zero, an infinity or NaN it is exact, if both signs are known."""
        radius = _widened(fma(abs(mid), ROUNDING, UNDERFLOW), *spreads)
        ordinary = reduce(and_, [x.mid.isfinite() & x.mid.differs(0) for x in (self, other)])
        unsure = either(self._sign_unsure, other._sign_unsure)
        rounded = ordinary if unsure is None else ordinary | unsure
        return FloatBall(mid, where(rounded, radius, 0), unsure is None)

    def mul(self, other: FloatBall) -> FloatBall:
        most = abs(self.mid) if self.radius is None else abs(self.mid) + self.radius
        spreads = self._times_radius(abs(other.mid)), other._times_radius(most)
        return self._product(other, self.mid * other.mid, *spreads)

    def div(self, other: FloatBall) -> FloatBall:
        mid = self.mid / other.mid
        if other.radius is None:
            return self._product(other, mid, None if self.radius is None else self.radius / abs(other.mid))
        inverse = 1 / maximum(abs(other.mid) - other.radius, 0)
        return self._product(other, mid, self._times_radius(inverse), other.radius * inverse * abs(mid))

    def sqrt(self) -> FloatBall:
        mid, unsure = self.mid.sqrt(), self._sign_unsure
        radius = _widened(mid * ROUNDING, None if self.radius is None else self.radius / mid)
        radius = where((mid > 0) & (mid < inf), radius, 0)
        return FloatBall(mid, radius if unsure is None else where(unsure, inf, radius), unsure is None)

    def __neg__(self) -> FloatBall:
        return FloatBall(-self.mid, self.radius, self.once)

    def __abs__(self) -> FloatBall:
        return FloatBall(abs(self.mid), self.radius, self.once)

    def choose(self, condition: Condition, other: FloatBall) -> FloatBall:
        mask = cast("Lanes", condition)
        radii = [0 if x.radius is None else x.radius for x in (self, other)]
        radius = None if self.radius is None and other.radius is None else where(mask, *radii)
        return FloatBall(where(mask, self.mid, other.mid), chosen_radius(mask, radius))

    def isnan(self) -> Lanes:
        return guess(self.mid.isnan(), self._unknown)

    def isinf(self) -> Lanes:
        return guess(self.mid.isinf(), self._unknown)

    def isfinite(self) -> Lanes:
        return guess(self.mid.isfinite(), self._unknown)

    def iszero(self) -> Lanes:
        return guess(self.mid.equals(0), self._sign_unsure)

    def signbit(self) -> Lanes:
        return guess(self.mid.signbit(), self._sign_unsure)

    def __lt__(self, other: FloatBall | Constant) -> Lanes:
        other = self.like(other)
        if self.radius is None and other.radius is None:
            return self.mid < other.mid
        reach = (self.doubt + other.doubt) * SAFETY
        overlap = (reach >= abs(self.mid - other.mid)) & (reach > 0)
        return guess(self.mid < other.mid, overlap | reach.isinf())
