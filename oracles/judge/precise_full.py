"""The precise tier's measurements, for `rules.verdict`.

An exact value is known here as a ball: a midpoint with a radius. So each measurement is a pair of bounds.
A question is answered if both bounds give the same answer. If not, the element is noted as unsure, and
goes on to the exact tier.
"""

from collections.abc import Sequence
from functools import cached_property, partial, reduce
from operator import add, or_
from typing import NamedTuple

from ...core.compile.kernel import Record
from ...core.compile.lanes import Lanes, maximum, minimum, power_of_two, where
from ..numbers.real import Complex, joined, magnitude, parts
from ..numbers.unscaled import Unscaled
from ..numbers.word_ball import Span, WordBall
from .measurements import Landmark, Target
from .rules import Flags, bins_of, bound_limit, landmarks, ulp_exponent

Bounds = tuple[Lanes, Lanes]
_MARGINS = 1 - 2.0**-40, 1 + 2.0**-40  # they cover the roundings in working out a limit


class Setting(NamedTuple):
    """The format and the rules. They are read at run time, so that one kernel serves every format."""

    precision: Lanes
    emin: Lanes
    emax: Lanes
    largest: Lanes
    budget: Lanes
    cap: Lanes
    flags: Flags[Lanes]

    @property
    def tiny_exponent(self) -> Lanes:
        return ulp_exponent(self.emin, self.precision)


def scaled(x: Lanes, exponent: Lanes) -> Lanes:
    """x * 2^exponent. The exponent is clamped, so that nothing underflows to zero or overflows."""
    return x * power_of_two(minimum(maximum(exponent, -600), 1000))


def pick(condition: Lanes, yes: Bounds, no: Bounds) -> Bounds:
    return where(condition, yes[0], no[0]), where(condition, yes[1], no[1])


def too_wide(error: Bounds) -> Lanes:
    """Whether the bounds are too far apart for their middle to be reported as the error."""
    return ~(error[1] - error[0] <= maximum(error[1], 1) * 2.0**-14)


def _power(kind: type[WordBall], exponent: Lanes) -> WordBall:
    if kind is Unscaled:
        return Unscaled.of(power_of_two(exponent))
    return WordBall(Span(exponent.like(1)), exponent)


def _ulp_exponents(x: WordBall, s: Setting) -> Bounds:
    """Bounds on log2 ulp(x). They differ if the ball holds a power of two."""
    low, high = (ulp_exponent(where(x.isfinite(), e, s.emin), s.precision) for e in x.binades(s.emin))
    return low, high


def _in_units(x: WordBall, exponents: Bounds) -> Bounds:
    """Bounds on |x| / 2^e, from bounds on e."""
    low, high = x.size_bounds()
    return scaled(low, x.exponent - exponents[1]), scaled(high, x.exponent - exponents[0])


def _surely_at_most(high: Lanes, point: Lanes) -> Lanes:
    """Whether a number with this upper bound is at most the point, which is not negative.

    A bound is rounded to odd: if its last bit is set, the true bound may lie on either side of it. So being
    equal to a point whose last bit is set, such as the largest float64 or a budget of 0.3, proves nothing.
    """
    return high <= (point.bits >> 1 << 1).view("f64")


def _compare(bounds: Bounds, point: Lanes) -> tuple[Lanes, Lanes, Lanes]:
    """Whether a number is below the point, whether it is above, and whether that is unsure."""
    below, above = bounds[1] < point, bounds[0] > point
    equal = bounds[0].equals(point) & _surely_at_most(bounds[1], point)
    return below, above, ~(below | above | equal)


def _sign_unsure(x: WordBall) -> Lanes:
    """Whether the ball holds zero, and is not just zero."""
    return x.size_bounds()[0].equals(0) & ~x.is_exactly_zero()


def _norm(z: Sequence[WordBall], wide: bool) -> WordBall:
    """The norm of a filter's `wide` balls is that of their midpoints, give or take both radii."""
    if len(z) == 1 or not wide:
        return magnitude(joined(z))
    if isinstance(z[0], Unscaled):
        return z[0].norm(z[1])
    mids = [WordBall(Span(x.span.hi, x.span.lo), x.exponent) for x in z]
    radii = [WordBall(Span(x.exponent.like(0), None, x.span.radius), x.exponent) for x in z]
    return magnitude(joined(mids)) + radii[0] + radii[1]


class _Component:
    """See `measurements.Component`. It adds to `doubts` the conditions under which an answer is unsure."""

    def __init__(self, got: Lanes, value: WordBall, s: Setting, doubts: list[Lanes]) -> None:
        self.got, self.value, self.doubts = got, value, doubts
        self.landmarks = landmarks(
            s.precision, s.emin, s.emax, value.of(s.largest), partial(_power, type(value))
        )
        self.got_nan, self.got_inf = got.isnan(), got.isinf()
        self.got_zero, self.got_largest = got.equals(0), abs(got).equals(s.largest)
        self.value_nan, self.value_inf = value.isnan(), value.isinf()
        self.ulp = _ulp_exponents(value, s)

    def compare(self, landmark: Landmark, asked: Lanes) -> tuple[Lanes, Lanes]:
        point = self.landmarks[landmark]
        if point.span.lo is None:
            size = _in_units(self.value, (point.exponent, point.exponent))
            below, above, unsure = _compare(size, point.span.hi)
        else:  # float64's threshold has 54 bits, so take the sign of a difference of balls
            excess = abs(self.value) - point
            below, unsure = excess.signbit(), _sign_unsure(excess)
            above = ~below & ~excess.is_exactly_zero()
        self.doubts.append(asked & unsure)
        return asked & below, asked & above

    def signs_differ(self, asked: Lanes) -> Lanes:
        self.doubts.append(asked & _sign_unsure(self.value))
        return asked & (self.got.signbit() ^ self.value.signbit())

    def measure(self, target: Target[Lanes]) -> None:
        """The point is chosen first, so that one subtraction of balls serves all three targets."""
        sideless = self.got_nan | self.got_zero
        negative = (sideless & self.value.signbit()) | (~sideless & self.got.signbit())
        landmark = self.landmarks["threshold"].pick(target.threshold, self.landmarks["normal"])
        point = self.value.of(self.got).pick(target.result, (-landmark).pick(negative, landmark))
        self.distance = abs(self.value - point).pick(reduce(or_, target), self.value.constant(0))
        self.error = _in_units(self.distance, self.ulp)

    def is_halfway(self, asked: Lanes) -> Lanes:
        below, above, unsure = _compare(self.error, self.got.like(0.5))
        self.doubts.append(asked & unsure)
        return asked & ~below & ~above

    @cached_property
    def _ulps(self) -> Lanes:
        """The result, counted in the value's ulps."""
        got = WordBall.of(self.got)
        return abs(got.span.hi) * power_of_two(minimum(maximum(got.exponent - self.ulp[1], -60), 60))

    def is_odd(self, asked: Lanes) -> Lanes:
        doubles = self._ulps * 0.5  # an even number of ulps is a whole number of double ulps
        return asked & doubles.rint().differs(doubles)

    def is_apart(self, asked: Lanes) -> Lanes:
        below, _, unsure = _compare(self.error, self.got.like(1))
        self.doubts.append(asked & (unsure | self.ulp[0].differs(self.ulp[1])))
        return asked & (~below | self._ulps.rint().differs(self._ulps))


class Element:
    """See `measurements.Measurements`. The verdict stands only where none of `doubts` holds."""

    def __init__(
        self,
        got: Record,
        value: WordBall | Complex,
        scale: WordBall,
        slack: Lanes,
        floor: Lanes,
        s: Setting,
        wide: bool = False,
    ) -> None:
        self.s, self.slack, self.floor, self.wide = s, slack, floor, wide
        self.doubts: list[Lanes] = []
        self.components = [_Component(g, v, s, self.doubts) for g, v in zip(got, parts(value), strict=True)]
        self.size = _norm(parts(value), wide)
        self.unit = scale.pick(s.flags.scaled, self.size)
        self.own_ulp = self.components[0].ulp if len(got) == 1 else _ulp_exponents(self.size, s)
        self.unit_ulp = _ulp_exponents(self.unit, s)
        self.unit_nan, self.unit_inf = self.unit.isnan(), self.unit.isinf()
        self.no_allowance = slack.equals(0) & floor.equals(0)

    def select(self, condition: Lanes, yes: Lanes | int, no: Lanes | int) -> Lanes:
        return where(condition, yes, no)

    def total(self, *codes: Lanes) -> Lanes:
        return reduce(add, codes)

    def never(self, condition: Lanes) -> bool:
        return False

    def measure(self, targets: Sequence[Target[Lanes]], bounded: Lanes) -> None:
        for part, target in zip(self.components, targets, strict=True):
            part.measure(target)
        # The error is either the worst component's, in its own ulps, or the norm, in the unit's ulps.
        lows, highs = zip(*(part.error for part in self.components), strict=True)
        flat = reduce(maximum, lows), reduce(maximum, highs)
        distances = [part.distance for part in self.components]
        norm = distances[0] if len(distances) == 1 else _norm(distances, self.wide)
        whole = _in_units(norm, self.unit_ulp)
        self.error = pick(self.s.flags.flat, flat, whole)
        self.other = self.error if len(distances) == 1 else pick(self.s.flags.flat, whole, flat)
        low, high = pick(bounded, (self._bound_limit(0), self._bound_limit(1)), (self.s.budget,) * 2)
        half, own, unit = where(self.s.flags.stochastic, 0.5, 0), self.own_ulp, self.unit_ulp
        self.limit = low + scaled(half, own[0] - unit[1]), high + scaled(half, own[1] - unit[0])

    def _bound_limit(self, end: int) -> Lanes:
        """The lower (0) or the upper (1) bound on the limit."""
        one, per = self.slack.like(1), self.unit_ulp[1 - end]
        # `scaled` stops at 2^-600, which a floor of 2^1000 would outweigh. So the floor takes the rest.
        floor = scaled(self.floor, minimum(self.s.tiny_exponent - per + 600, 0))
        return bound_limit(
            scaled(one, self.own_ulp[end] - per),
            where(self.unit_inf, 0, _in_units(self.unit, self.unit_ulp)[end]),
            scaled(one, self.s.tiny_exponent - per),
            self.slack * _MARGINS[end],
            floor * _MARGINS[end],
            lambda limit: minimum(limit, self.s.cap),
        )

    def exceeds_limit(self, asked: Lanes) -> Lanes:
        exceeds = self.error[0] > self.limit[1]
        self.doubts.append(asked & ~exceeds & ~_surely_at_most(self.error[1], self.limit[0]))
        return asked & exceeds

    def ulps_differ(self, asked: Lanes) -> Lanes:
        own, unit, asked = self.own_ulp, self.unit_ulp, asked & self.error[1].differs(0)
        differ = (own[1] < unit[0]) | (own[0] > unit[1])
        self.doubts.append(asked & ~differ & (own[0].differs(own[1]) | unit[0].differs(unit[1])))
        return asked & differ

    def bin(self, asked: Lanes) -> Lanes:
        low, high = map(bins_of, self.error)
        self.doubts.append(asked & low.differs(high))
        return high

    def may_be_nonzero(self, asked: Lanes) -> Lanes:
        half_tiny = self.s.tiny_exponent - 1
        return asked & (_in_units(self.size, (half_tiny, half_tiny))[1] > 1)

    def zero_may_fail(self, asked: Lanes) -> Lanes:
        return asked & (_in_units(self.size, self.unit_ulp)[1] > self.limit[1])
