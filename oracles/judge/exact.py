"""The exact tier: one element's measurements in rationals, for `rules.verdict`.

Where the bounds on a value are too wide for an answer, `Undecided` asks the caller for more precision.
A condition here is the integer -1 or 0, because ~ negates those, and does not negate Python's bools.
"""

import math
import sys
from collections.abc import Sequence
from fractions import Fraction
from functools import cache
from typing import NamedTuple

from ...core.formats import Format
from ..numbers.exact import ZERO, Exact, Undecided, power
from ..numbers.real import Complex, joined, magnitude, parts
from ..numbers.rounding import floor_log2
from .measurements import Landmark, Target
from .rules import Flags, Rules, bin_of, bound_limit, landmarks, ulp_exponent, verdict

Bounds = tuple[Fraction, Fraction]
_HALF, _LARGEST = Fraction(1, 2), Fraction(sys.float_info.max)


class Mark(NamedTuple):
    """One element of `Marks`."""

    code: int
    error: float = math.nan
    other: float = math.nan


@cache
def _landmarks(fmt: Format) -> dict[Landmark, Fraction]:
    return landmarks(fmt.precision, fmt.emin, fmt.emax, Fraction(fmt.largest), power)


@cache
def _rational(budget: float) -> Fraction | float:
    """A Fraction would otherwise convert the float again for each comparison."""
    return Fraction(budget) if math.isfinite(budget) else budget


def _ulp(x: Exact, fmt: Format) -> Fraction:
    return power(ulp_exponent(x.binade(fmt.emin), fmt.precision))


def _in_ulps(size: Exact, unit: Exact, fmt: Format) -> Bounds:
    """Bounds on size / ulp(unit)."""
    low, high = size.bounds()
    if not high:
        return high, high
    ulp = _ulp(unit, fmt)
    most = high / ulp
    return most if low is high else max(low, ZERO) / ulp, most


def _compare(bounds: Bounds, point: Fraction) -> tuple[int, int]:
    """Whether a number is below the point, and whether it is above."""
    low, high = bounds
    if high < point:
        return -1, 0
    if low > point:
        return 0, -1
    if low != high:
        raise Undecided
    return 0, 0


def _figure(bounds: Bounds) -> float:
    """The error to report, once its bounds agree to about 60 bits."""
    low, high = bounds
    if low is not high and high - low > max(high, _HALF) / 2**60:
        raise Undecided
    return float(min(high, _LARGEST))


class _Component:
    """See `measurements.Component`."""

    def __init__(self, got: float, value: Exact, fmt: Format) -> None:
        self.got, self.value, self.size, self.fmt = got, value, abs(value), fmt
        self.got_nan, self.got_inf = -math.isnan(got), -math.isinf(got)
        self.got_zero, self.got_largest = -(got == 0), -(abs(got) == fmt.largest)
        self.value_nan, self.value_inf = -bool(value.isnan()), -bool(value.isinf())
        self._error: Bounds | None = None

    def compare(self, landmark: Landmark, asked: int) -> tuple[int, int]:
        return _compare(self.size.bounds(), _landmarks(self.fmt)[landmark]) if asked else (0, 0)

    def signs_differ(self, asked: int) -> int:
        return asked and -(bool(self.value.signbit()) != (math.copysign(1, self.got) < 0))

    def measure(self, target: Target[int]) -> None:
        if target.result:
            self.distance = abs(self.value - self.got)
        elif target.threshold:
            along = self.size if self.got_nan else self.value if self.got > 0 else -self.value
            self.distance = _landmarks(self.fmt)["threshold"] - along
        elif target.normal:
            self.distance = self.size - _landmarks(self.fmt)["normal"]
        else:
            self.distance = self.value.constant(0)

    def error(self) -> Bounds:
        """In the component's own ulps."""
        if self._error is None:
            self._error = _in_ulps(self.distance, self.value, self.fmt)
        return self._error

    def is_halfway(self, asked: int) -> int:
        return asked and -(_compare(self.error(), _HALF) == (0, 0))

    def is_odd(self, asked: int) -> int:
        return asked and -(Fraction(self.got) / _ulp(self.value, self.fmt) % 2 != 0)

    def is_apart(self, asked: int) -> int:
        whole = asked and Fraction(self.got) % _ulp(self.value, self.fmt) == 0
        return asked and (~_compare(self.error(), Fraction(1))[0] if whole else -1)


class _Element:
    """See `measurements.Measurements`."""

    def __init__(
        self,
        got: complex,
        value: Exact | Complex,
        scale: Exact | None,
        bound: tuple[float, float] | None,
        rules: Rules,
    ) -> None:
        self.rules, self.fmt, self.bound = rules, rules.fmt, bound or (0.0, 0.0)
        self.components = [
            _Component(g, v, rules.fmt) for g, v in zip((got.real, got.imag), parts(value), strict=False)
        ]
        self.size = magnitude(value) if isinstance(value, Complex) else self.components[0].size
        self.unit = self.size if scale is None else scale
        self.unit_nan, self.unit_inf = -bool(self.unit.isnan()), -bool(self.unit.isinf())
        self.no_allowance = -(not any(self.bound))

    def select(self, condition: int, yes: int, no: int) -> int:
        return yes if condition else no

    def total(self, *codes: int) -> int:
        return sum(codes)

    def never(self, condition: int) -> bool:
        return not condition

    def measure(self, targets: Sequence[Target[int]], bounded: int) -> None:
        for part, target in zip(self.components, targets, strict=True):
            part.measure(target)
        first, is_flat = self.components[0], self.rules.measure == "flat"
        if len(self.components) == 2:
            lows, highs = zip(*(part.error() for part in self.components), strict=True)
            flat = max(lows), max(highs)
            norm = magnitude(joined([part.distance for part in self.components]))
            whole = _in_ulps(norm, self.unit, self.fmt)
        elif is_flat or self.unit is self.size:
            flat = whole = first.error()
        else:
            flat = whole = _in_ulps(first.distance, self.unit, self.fmt)
        self.error: Bounds = flat if is_flat else whole
        self.other: Bounds = whole if is_flat else flat
        self.limit = self._bound_limit() if bounded else _rational(self.rules.budget)
        if self.rules.stochastic:
            self.limit += _ulp(self.size, self.fmt) / _ulp(self.unit, self.fmt) / 2

    def _bound_limit(self) -> Fraction:
        fmt, cap, per = self.fmt, self.rules.cap, _ulp(self.unit, self.fmt)
        scale = ZERO if self.unit.special else Fraction(self.unit.estimate())
        return bound_limit(
            _ulp(self.size, fmt) / per,
            scale / per,
            power(ulp_exponent(fmt.emin, fmt.precision)) / per,
            Fraction(self.bound[0]),
            Fraction(self.bound[1]),
            lambda limit: Fraction(cap) if limit > cap else limit,
        )

    def exceeds_limit(self, asked: int) -> int:
        if not asked or self.error[1] <= self.limit:
            return 0
        if self.error[0] <= self.limit:
            raise Undecided
        return -1

    def ulps_differ(self, asked: int) -> int:
        return asked and -(bool(self.error[1]) and _ulp(self.size, self.fmt) != _ulp(self.unit, self.fmt))

    def bin(self, asked: int) -> int:
        if not asked:
            return 0
        low, high = self.error
        found = bin_of(high)
        if low is not high and bin_of(low) != found:
            raise Undecided
        return found

    def may_be_nonzero(self, asked: int) -> int:
        return asked and -(self.size.bounds()[1] > _landmarks(self.fmt)["half_tiny"])

    def zero_may_fail(self, asked: int) -> int:
        if not asked:
            return 0
        binade = max(floor_log2(self.unit.bounds()[1]), self.fmt.emin)
        return -(self.size.bounds()[1] / power(ulp_exponent(binade, self.fmt.precision)) > self.limit)


def exact_mark(
    got: complex, value: Exact | Complex, scale: Exact | None, bound: tuple[float, float] | None, rules: Rules
) -> Mark:
    """`bound` is the element's (slack, floor), as in `Expected`."""
    element = _Element(got, value, scale, bound, rules)
    found = verdict(element, Flags(*[-flag for flag in rules.flags(scale is not None, bound is not None)]))
    if not found.binned:
        return Mark(found.code)
    error = _figure(element.error)
    return Mark(found.code, error, error if element.other is element.error else _figure(element.other))
