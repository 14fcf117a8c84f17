"""The numbers over which an op is defined. One definition serves the exact tier and both filters."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from fractions import Fraction
from typing import Any, Self

# `Lanes` in a filter and `numpy.bool` in the exact tier. Both take &, | and ~.
Condition = Any
# A `Real` or a `Pair`.
Number = Any
Constant = int | float | Fraction


class Real(ABC):
    """An enclosure of a real number, or a zero with its sign, an infinity or NaN, as in IEEE 754.

    The conditions are meant for inputs, which are exact. On anything else a filter reads its midpoint.
    """

    @abstractmethod
    def constant(self, value: Constant) -> Self: ...

    @abstractmethod
    def add(self, other: Self) -> Self: ...

    @abstractmethod
    def mul(self, other: Self) -> Self: ...

    @abstractmethod
    def div(self, other: Self) -> Self: ...

    @abstractmethod
    def sqrt(self) -> Self: ...

    @abstractmethod
    def __neg__(self) -> Self: ...

    @abstractmethod
    def __abs__(self) -> Self: ...

    @abstractmethod
    def choose(self, condition: Condition, other: Self) -> Self:
        """This number where the condition holds, and `other` elsewhere."""

    @abstractmethod
    def isnan(self) -> Condition: ...

    @abstractmethod
    def isinf(self) -> Condition: ...

    @abstractmethod
    def iszero(self) -> Condition: ...

    @abstractmethod
    def signbit(self) -> Condition: ...

    def isfinite(self) -> Condition:
        return ~(self.isnan() | self.isinf())

    def __lt__(self, other: Self | Constant) -> Condition:
        gap = self - other
        return gap.signbit() & ~(gap.iszero() | gap.isnan())

    def __gt__(self, other: Self | Constant) -> Condition:
        return -self < -other

    def like(self, other: Self | Constant) -> Self:
        return other if isinstance(other, Real) else self.constant(other)

    def __add__(self, other: Self | Constant) -> Self:
        return self.add(self.like(other))

    def __sub__(self, other: Self | Constant) -> Self:
        return self.add(-self.like(other))

    def __rsub__(self, other: Constant) -> Self:
        return self.constant(other).add(-self)

    def __mul__(self, other: Self | Constant) -> Self:
        if isinstance(other, int) and abs(other) == 1:
            return self if other == 1 else -self
        return self.mul(self.like(other))

    def __truediv__(self, other: Self | Constant) -> Self:
        return self.div(self.like(other))

    def __rtruediv__(self, other: Constant) -> Self:
        return self.constant(other).div(self)

    def __radd__(self, other: Constant) -> Self:
        return self + other

    def __rmul__(self, other: Constant) -> Self:
        return self * other


@dataclass(frozen=True, eq=False)
class Pair:
    """A complex number, by the formulas that define it."""

    re: Any
    im: Any

    def __neg__(self) -> Pair:
        return Pair(-self.re, -self.im)

    def __add__(self, other: Pair) -> Pair:
        return Pair(self.re + other.re, self.im + other.im)

    def __sub__(self, other: Pair) -> Pair:
        return self + -other

    def __mul__(self, other: Any) -> Pair:
        if not isinstance(other, Pair):
            return Pair(self.re * other, self.im * other)
        return Pair(self.re * other.re - self.im * other.im, self.re * other.im + self.im * other.re)

    __rmul__ = __mul__

    def __truediv__(self, other: Pair) -> Pair:
        top, bottom = self * Pair(other.re, -other.im), other.square_norm()
        return Pair(top.re / bottom, top.im / bottom)

    def __rtruediv__(self, other: Constant) -> Pair:
        return self.like(other) / self

    def square_norm(self) -> Any:
        return self.re * self.re + self.im * self.im

    def __abs__(self) -> Any:
        return self.square_norm().sqrt()

    def like(self, other: Pair | Constant) -> Pair:
        return other if isinstance(other, Pair) else Pair(self.re.like(other), self.re.like(0))

    def choose(self, condition: Condition, other: Pair) -> Pair:
        return Pair(self.re.choose(condition, other.re), self.im.choose(condition, other.im))

    def isinf(self) -> Condition:
        """As in C's Annex G, one infinite part is enough, even beside a NaN."""
        return self.re.isinf() | self.im.isinf()

    def isnan(self) -> Condition:
        return (self.re.isnan() | self.im.isnan()) & ~self.isinf()

    def isfinite(self) -> Condition:
        return self.re.isfinite() & self.im.isfinite()

    def iszero(self) -> Condition:
        return self.re.iszero() & self.im.iszero()


def where(condition: Condition, yes: Number, no: Number) -> Number:
    """One of the two may be a constant. Both are always worked out."""
    model: Number = yes if isinstance(yes, Real | Pair) else no
    return model.like(yes).choose(condition, model.like(no))


def parts(z: Number) -> tuple[Any, ...]:
    return (z.re, z.im) if isinstance(z, Pair) else (z,)


def joined(components: Sequence[Any]) -> Number:
    return Pair(*components) if len(components) == 2 else components[0]
