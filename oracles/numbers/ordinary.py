"""The fast tier's first try: a float64 that is assumed to be finite and far from the ends of its range.

Its midpoint is a `FloatBall`'s. But it has no rules for special values, and most of its error is bounded
while tracing, so a product is one instruction. It lists what it has assumed, and means nothing elsewhere.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import reduce
from math import frexp, inf, isfinite
from operator import add, and_
from typing import ClassVar, Self, cast

from ...core.compile.lanes import Lanes, constant, fma, where
from ...core.formats import Format
from .float_ball import ROUNDING, SAFETY, FloatBall
from .real import Condition, Constant, Real

Assumptions = tuple[Lanes, ...]

_NARROW = 2.0**-24  # a share of the midpoint. Products of errors below it are within _MARGIN of the errors.
_MARGIN = 1 + 2.0**-20
_FARTHEST, _CONFINED = 480, 240  # reaches: a product of two of the farthest is still a normal number


def _all_of(*each: Assumptions) -> Assumptions:
    return tuple(dict.fromkeys(x for assumptions in each for x in assumptions))


def _hold(assumptions: Assumptions) -> Lanes:
    return reduce(and_, assumptions, constant(1, "bool"))


def _sum(*terms: Lanes | None) -> Lanes | None:
    present = [x for x in terms if x is not None]
    return reduce(add, present) if present else None


def _most_inverse(x: Lanes) -> Lanes:
    """A power of two from 1 / |x| to twice that: taking an exponent field from twice the bias negates it."""
    return ((2046 << 52) - (x.bits & (0x7FF << 52))).view("f64")


@dataclass(frozen=True, eq=False)
class Claim:
    """A condition that is right where its assumptions hold. A bool is one that is known while tracing."""

    answer: Lanes | bool
    assumed: Assumptions

    def __invert__(self) -> Claim:
        return Claim(not self.answer if isinstance(self.answer, bool) else ~self.answer, self.assumed)

    def __and__(self, other: Claim) -> Claim:
        assumed = _all_of(self.assumed, other.assumed)
        for one, rest in ((self, other), (other, self)):
            if isinstance(one.answer, bool):
                return Claim(rest.answer, assumed) if one.answer else one
        return Claim(cast("Lanes", self.answer) & other.answer, assumed)

    def __or__(self, other: Claim) -> Claim:
        return ~(~self & ~other)


@dataclass(frozen=True, eq=False)
class Ordinary(Real):
    """The true value is within `relative` |mid| + `radius` of `mid`."""

    mid: Lanes
    assumed: Assumptions
    reach: int  # the midpoint is zero, or between 2^-reach and 2^reach in size
    relative: float = 0
    radius: Lanes | None = None  # what a sum or a function adds, since its error does not follow its size

    rounding: ClassVar[float] = ROUNDING  # of one step, with some to spare

    @classmethod
    def of(cls, x: Lanes, fmt: Format) -> Self:
        """An input, as `widen` gives it."""
        return cls(x.to("f64"), (x.isfinite(),), max(fmt.emax + 1, fmt.precision - fmt.emin))._near

    @property
    def error(self) -> Lanes | None:
        if not self.relative:
            return self.radius
        # The radius is raised too, to cover the roundings in working it out.
        error = abs(self.mid) * (self.relative * SAFETY)
        return error if self.radius is None else fma(self.radius, SAFETY, error)

    @property
    def ball(self) -> FloatBall:
        return FloatBall(self.mid, self.error)

    def derived(self, ball: FloatBall) -> Self:
        """A function of this number, from its enclosure."""
        found = type(self)(ball.mid, self.assumed, 0, self.rounding, ball.radius)._confined()
        return found if ball.radius is None else found._assuming(ball.radius < inf)

    def _assuming(self, *conditions: Lanes) -> Self:
        return replace(self, assumed=(*self.assumed, *conditions))

    def _confined(self) -> Self:
        size = abs(self.mid)
        zero = (size if self.radius is None else size + self.radius).equals(0)
        confined = self._assuming((size > 2.0**-_CONFINED) | zero, size < 2.0**_CONFINED)
        return replace(confined, reach=_CONFINED)

    @property
    def _near(self) -> Self:
        """As an operand, which no step can take out of range."""
        return self._confined() if self.reach > _FARTHEST else self

    @property
    def _narrow(self) -> Self:
        """Then it has the sign of its midpoint."""
        return self if self.radius is None else self._assuming(self.radius <= abs(self.mid) * _NARROW)

    @property
    def _signed(self) -> Self:
        """Then a zero has the sign of its midpoint too."""
        return self._narrow

    def constant(self, value: Constant) -> Self:
        mid = constant(near := float(value), "f64")
        if not isfinite(near) or (value and not 2.0**-_CONFINED < abs(near) < 2.0**_CONFINED):
            return type(self)(mid, (constant(0, "bool"),), 0)
        return type(self)(mid, (), abs(frexp(near)[1]) + 1, 0 if near == value else self.rounding)

    def add(self, other: Self) -> Self:
        a, b = self._near, other._near
        reach = max(a.reach, b.reach) + 53  # cancellation may leave only a last bit
        radius = _sum(a.error, b.error)
        return type(self)(a.mid + b.mid, _all_of(a.assumed, b.assumed), reach, self.rounding, radius)

    def mul(self, other: Self) -> Self:
        a, b = self._near, other._near
        most = abs(a.mid) if a.radius is None else abs(a.mid) + a.radius
        return a._product(b, a.mid * b.mid, a._spread(abs(b.mid)), b._spread(most))

    def div(self, other: Self) -> Self:
        a, b = self._near, other._near._narrow
        mid, inverse = a.mid / b.mid, _most_inverse(b.mid)
        moved = None if b.radius is None else b.radius * inverse * abs(mid)
        return a._product(b._assuming(b.mid.differs(0)), mid, a._spread(inverse), moved)

    def _spread(self, factor: Lanes) -> Lanes | None:
        return None if self.radius is None else self.radius * factor

    def _product(self, other: Self, mid: Lanes, *spreads: Lanes | None) -> Self:
        """A product or quotient, in which relative errors add up."""
        relative, radius = (self.relative + other.relative) * _MARGIN + self.rounding, _sum(*spreads)
        assert relative < _NARROW
        assumed, reach = _all_of(self.assumed, other.assumed), self.reach + other.reach
        return type(self)(mid, assumed, reach, relative, None if radius is None else radius * _MARGIN)

    def sqrt(self) -> Self:
        x = self._near._narrow
        mid = x.mid.sqrt()
        radius = x._spread(_most_inverse(mid))  # twice what is needed, since a root halves a small error
        return type(self)(mid, (*x.assumed, x.mid >= 0), x.reach, x.relative + self.rounding, radius)

    def __neg__(self) -> Self:
        return replace(self, mid=-self.mid)

    def __abs__(self) -> Self:
        return replace(self, mid=abs(self.mid))

    def choose(self, condition: Condition, other: Self) -> Self:
        claim = cast("Claim", condition)
        if isinstance(mask := claim.answer, bool):
            chosen = self if mask else other
            return replace(chosen, assumed=_all_of(claim.assumed, chosen.assumed))
        both = _all_of(claim.assumed, tuple(x for x in self.assumed if x in other.assumed))
        yes, no = (_hold(tuple(x for x in side.assumed if x not in both)) for side in (self, other))
        return replace(self._mixed(mask, other), assumed=(*both, (mask & yes) | (~mask & no)))

    def _mixed(self, mask: Lanes, other: Self) -> Self:
        radii = [0 if x.radius is None else x.radius for x in (self, other)]
        return replace(
            self,
            mid=where(mask, self.mid, other.mid),
            reach=max(self.reach, other.reach),
            relative=max(self.relative, other.relative),
            radius=None if self.radius is None and other.radius is None else where(mask, *radii),
        )

    def isnan(self) -> Claim:
        return Claim(False, self.assumed)

    isinf = isnan

    def iszero(self) -> Claim:
        return Claim(self.mid.equals(0), self._narrow.assumed)

    def signbit(self) -> Claim:
        return Claim(self.mid.signbit(), self._signed.assumed)

    def __lt__(self, other: Self | Constant) -> Claim:
        gap = (self - other)._narrow
        return Claim(gap.mid < 0, gap.assumed)


def holding(*numbers: Ordinary) -> Lanes:
    """Where all that these numbers assume is true."""
    return _hold(_all_of(*(x.assumed for x in numbers)))
