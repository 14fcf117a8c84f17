"""The numbers in which an op's formulas are written. One formula serves all three tiers.

A formula takes and gives `Real` or `Complex`. One for both says `Number`, and mypy checks it for each.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from fractions import Fraction
from typing import Any, Protocol, Self, TypeVar, cast, overload

Constant = int | float | Fraction


class Condition(Protocol):
    """`Lanes` in a compiled tier and `numpy.bool` in the exact one. Choose by it with `where`, not `if`."""

    def __and__(self, other: Self, /) -> Self: ...

    def __or__(self, other: Self, /) -> Self: ...

    def __invert__(self) -> Self: ...


class Real(ABC):
    """An enclosure of a real number, or a zero with its sign, an infinity or NaN, as in IEEE 754.

    Operations and conditions compose freely. A result that cannot be enclosed says so: a ball gets an
    infinite radius, and the exact tier raises `Undecided`. So does a choice by an undecided condition.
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

    def sqrt_of_squares(self) -> Self:
        """`sqrt` of a sum of squares, which is not negative even if its enclosure reaches below zero."""
        return self.sqrt()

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
class Complex:
    """A complex number, by the formulas that define it."""

    re: Real
    im: Real

    def __neg__(self) -> Complex:
        return Complex(-self.re, -self.im)

    def __add__(self, other: Complex) -> Complex:
        return Complex(self.re + other.re, self.im + other.im)

    def __sub__(self, other: Complex) -> Complex:
        return self + -other

    def __mul__(self, other: Complex | Real | Constant) -> Complex:
        if not isinstance(other, Complex):
            return Complex(self.re * other, self.im * other)
        return Complex(self.re * other.re - self.im * other.im, self.re * other.im + self.im * other.re)

    def __rmul__(self, other: Constant) -> Complex:
        return self * other

    def __truediv__(self, other: Complex) -> Complex:
        top, bottom = self * Complex(other.re, -other.im), other.square_norm()
        return Complex(top.re / bottom, top.im / bottom)

    def __rtruediv__(self, other: Constant) -> Complex:
        return self.like(other) / self

    def square_norm(self) -> Real:
        return self.re * self.re + self.im * self.im

    def __abs__(self) -> Real:
        return self.square_norm().sqrt_of_squares()

    def like(self, other: Complex | Constant) -> Complex:
        return other if isinstance(other, Complex) else Complex(self.re.like(other), self.re.like(0))

    def choose(self, condition: Condition, other: Complex) -> Complex:
        return Complex(self.re.choose(condition, other.re), self.im.choose(condition, other.im))

    def isinf(self) -> Condition:
        """As in C's Annex G, one infinite part is enough, even beside a NaN."""
        return self.re.isinf() | self.im.isinf()

    def isnan(self) -> Condition:
        return (self.re.isnan() | self.im.isnan()) & ~self.isinf()

    def isfinite(self) -> Condition:
        return self.re.isfinite() & self.im.isfinite()

    def iszero(self) -> Condition:
        return self.re.iszero() & self.im.iszero()


Number = TypeVar("Number", Real, Complex)
R = TypeVar("R", bound=Real)  # one tier's kind of real number
_Z = TypeVar("_Z", bound=Real | Complex)


@overload
def where(condition: Condition, yes: _Z, no: _Z | Constant) -> _Z: ...
@overload
def where(condition: Condition, yes: Constant, no: _Z) -> _Z: ...
def where(condition: Condition, yes: Any, no: Any) -> Any:
    """One of the two may be a constant. Both are always worked out."""
    model: Any = yes if isinstance(yes, Real | Complex) else no
    return model.like(yes).choose(condition, model.like(no))


def parts(z: R | Complex) -> tuple[R, ...]:
    """The components. A tier's complex numbers are made of its own real ones."""
    return cast("tuple[R, ...]", (z.re, z.im)) if isinstance(z, Complex) else (z,)


def joined(components: Sequence[R]) -> R | Complex:
    return Complex(*components) if len(components) == 2 else components[0]


def magnitude(z: R | Complex) -> R:
    """`abs`, typed as the tier's own real number."""
    return cast("R", abs(z))
