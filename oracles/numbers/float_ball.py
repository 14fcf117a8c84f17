"""The fast tier's number: a float64 midpoint with a radius. Its range suffices for inputs up to float32."""

from __future__ import annotations

from dataclasses import dataclass
from fractions import Fraction
from typing import cast

from ...core.compile.lanes import Lanes, constant, maximum, where
from .real import Condition, Constant, Real

# Twice the rounding error, which also covers the roundings in working out a radius.
_ROUNDING = 2.0**-52


@dataclass(frozen=True, eq=False)
class FloatBall(Real):
    mid: Lanes
    radius: Lanes | None = None  # None where the number is exact
    # Whether it is a single +, -, *, / or square root of inputs. Rounding `mid` again, to 25 bits or fewer,
    # then gives what rounding the exact value would (Figueroa's theorem on double rounding).
    once: bool = False

    def constant(self, value: Constant) -> FloatBall:
        exact = isinstance(value, float) or Fraction(float(value)) == value
        short = exact and (value != value or abs(value) in (0, 0.5, 1, 2, float("inf")))
        return FloatBall(
            constant(float(value), "f64"),
            None if short else constant(0 if exact else abs(float(value)) * _ROUNDING, "f64"),
        )

    @property
    def doubt(self) -> Lanes:
        return self.mid.like(0) if self.radius is None else self.radius

    @staticmethod
    def _rounded(mid: Lanes, *doubts: Lanes | None) -> FloatBall:
        known = [x for x in doubts if x is not None]
        return FloatBall(mid, sum(known, abs(mid) * _ROUNDING), not known)

    def _times_radius(self, size: Lanes) -> Lanes | None:
        return None if self.radius is None else self.radius * size

    def add(self, other: FloatBall) -> FloatBall:
        return self._rounded(self.mid + other.mid, self.radius, other.radius)

    def mul(self, other: FloatBall) -> FloatBall:
        most = abs(self.mid) if self.radius is None else abs(self.mid) + self.radius
        return self._rounded(
            self.mid * other.mid, self._times_radius(abs(other.mid)), other._times_radius(most)
        )

    def div(self, other: FloatBall) -> FloatBall:
        mid = self.mid / other.mid
        if other.radius is None:
            return self._rounded(mid, None if self.radius is None else self.radius / abs(other.mid))
        return self._rounded(
            mid, (self.doubt + other.radius * abs(mid)) / maximum(abs(other.mid) - other.radius, 0)
        )

    def sqrt(self) -> FloatBall:
        mid = self.mid.sqrt()
        return self._rounded(mid, None if self.radius is None else self.radius / maximum(mid, 2.0**-1000))

    def __neg__(self) -> FloatBall:
        return FloatBall(-self.mid, self.radius, self.once)

    def __abs__(self) -> FloatBall:
        return FloatBall(abs(self.mid), self.radius, self.once)

    def choose(self, condition: Condition, other: FloatBall) -> FloatBall:
        mask = cast("Lanes", condition)
        if self.radius is None and other.radius is None:
            return FloatBall(where(mask, self.mid, other.mid))
        return FloatBall(where(mask, self.mid, other.mid), where(mask, self.doubt, other.doubt))

    def isnan(self) -> Lanes:
        return self.mid.isnan()

    def isinf(self) -> Lanes:
        return self.mid.isinf()

    def isfinite(self) -> Lanes:
        return self.mid.isfinite()

    def iszero(self) -> Lanes:
        return self.mid.equals(0)

    def signbit(self) -> Lanes:
        return self.mid.signbit()

    def __lt__(self, other: FloatBall | Constant) -> Lanes:
        return self.mid < self.like(other).mid
