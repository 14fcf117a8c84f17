"""The verdict on one element, in the exact tier. `gauge` is its compiled twin."""

import math
import sys
from bisect import bisect_left
from fractions import Fraction
from typing import NamedTuple

from ...core.call import EDGES
from ..numbers.exact import ZERO, Exact, Undecided, power
from ..numbers.real import Number, Pair, parts
from ..numbers.rounding import floor_log2
from . import marks
from .marks import Rules

_EDGES = [Fraction(edge) for edge in EDGES]
_HALF, _LARGEST = Fraction(1, 2), Fraction(sys.float_info.max)


class Mark(NamedTuple):
    code: int
    error: float = math.nan
    other: float = math.nan


class _Gap(NamedTuple):
    """How far one component is from its exact value."""

    size: Exact
    counts: bool  # whether this is an error between finite numbers
    fault: int  # the kind of failure, should it be one
    hopeless: bool = False  # whether it fails under any budget


def _gap(got: float, value: Exact, rules: Rules) -> _Gap:
    fmt, zero = rules.fmt, value.constant(0)
    wrong = marks.NAN if math.isnan(got) or value.isnan() else marks.INFINITY
    saturated = rules.saturate and abs(got) == fmt.largest
    overflowed = math.isinf(got) or (math.isnan(got) and not fmt.infinities)
    if value.isnan():
        return _Gap(zero, False, wrong, not math.isnan(got))
    # The value as seen from the side on which `got` lies. NaN lies on both.
    along = abs(value) if math.isnan(got) else value if got > 0 else -value
    if value.isinf():
        return _Gap(zero, False, wrong, not ((overflowed or saturated) and along.rational > 0))
    if overflowed or (saturated and along > fmt.largest):
        short = (fmt.largest if saturated else rules.threshold) - along
        # Without infinities the largest number is even, and so the tie stays finite.
        tie_lost = not fmt.infinities and not saturated and rules.budget == 0.5 and not short.sign()
        return _Gap(short if short.sign() > 0 else zero, False, wrong, tie_lost)
    if math.isnan(got):
        return _Gap(zero, False, wrong, True)
    if got == 0 and rules.flush and 2 * abs(value) > fmt.tiny:
        over = abs(value) - fmt.normal
        return _Gap(over if over.sign() > 0 else zero, False, 0)
    near_top = max(map(abs, value.bounds())) >= power(fmt.emax)
    if near_top and (abs(value) - rules.threshold).sign() >= (0 if fmt.infinities else 1):
        return _Gap(abs(value - got), True, marks.INFINITY if fmt.infinities else marks.NAN)
    return _Gap(abs(value - got), True, marks.FLUSHED if got == 0 and abs(value) < fmt.normal else 0)


def _ulp(x: Exact, rules: Rules) -> Fraction:
    fmt = rules.fmt
    return power((x.binade(fmt.emin) if x.isfinite() else fmt.emin) - fmt.precision + 1)


def _in_ulps(size: Exact, unit: Exact, rules: Rules) -> tuple[Fraction, Fraction]:
    """Bounds on size / ulp(unit)."""
    low, high = size.bounds()
    if not high:
        return high, high
    ulp = _ulp(unit, rules)
    most = high / ulp
    return most if low is high else max(low, ZERO) / ulp, most


def _above(bounds: tuple[Fraction, Fraction], limit: Fraction | float) -> bool:
    above = bounds[1] > limit
    if above and bounds[0] <= limit:
        raise Undecided
    return above


def _figure(bounds: tuple[Fraction, Fraction]) -> float:
    low, high = bounds
    if low is not high and high - low > max(high, _HALF) / 2**60:
        raise Undecided
    return float(min(high, _LARGEST))


def exact_mark(
    got: complex, value: Number, scale: Exact | None, slack: tuple[float, float] | None, rules: Rules
) -> Mark:
    """`slack` is a sum's (slack, floor), as in `Expected`."""
    fmt, values = rules.fmt, parts(value)
    gots = (got.real, got.imag)[: len(values)]
    if scale is not None and scale.isnan():
        return Mark(marks.NO_BIN | marks.UNSPECIFIED)
    if rules.annex_g and not value.isfinite():
        test, fault = (math.isinf, marks.INFINITY) if value.isinf() else (math.isnan, marks.NAN)
        return Mark(marks.NO_BIN | (0 if any(map(test, gots)) else marks.FAILED | fault))

    gaps = [_gap(g, v, rules) for g, v in zip(gots, values, strict=True)]
    size = abs(value)
    unit = size if scale is None else scale
    flat = whole = _in_ulps(gaps[0].size, size if rules.measure == "flat" else unit, rules)
    if len(gaps) == 2:
        by_part = [_in_ulps(gap.size, v, rules) for gap, v in zip(gaps, values, strict=True)]
        flat = max(x[0] for x in by_part), max(x[1] for x in by_part)
        whole = _in_ulps(abs(Pair(gaps[0].size, gaps[1].size)), unit, rules)
    error, other = (flat, whole) if rules.measure == "flat" else (whole, flat)

    limit: Fraction | float = rules.budget
    same_ulp = (
        rules.measure == "flat" or scale is None or not error[1] or _ulp(size, rules) == _ulp(unit, rules)
    )
    if slack is not None and value.isfinite():
        terms = Fraction(unit.estimate()) if unit.isfinite() else 0
        allowed = _ulp(size, rules) / 2 + Fraction(slack[0]) * terms + Fraction(slack[1]) * Fraction(fmt.tiny)
        limit = allowed / _ulp(unit, rules)
        limit = rules.sum_cap if limit > rules.sum_cap else limit
    nearest = same_ulp and (rules.budget == 0.5 if slack is None else not any(slack))

    failed, tie = any(gap.hopeless for gap in gaps) or _above(error, limit), False
    if nearest and not failed:
        for gap, g, v in zip(gaps, gots, values, strict=True):
            if not gap.counts:
                failed |= gap.fault != 0 and gap.size.sign() > 0
            elif len(gaps) == 1 or rules.measure == "flat":
                low, high = _in_ulps(gap.size, v, rules)
                if low < _HALF <= high:
                    raise Undecided
                tie |= low == _HALF and (Fraction(g) / _ulp(v, rules)) % 2 != 0
    fault = 0
    if failed or tie:
        hopeless = [gap.fault for gap in gaps if gap.hopeless]
        fault = min(filter(None, hopeless or [gap.fault for gap in gaps]), default=marks.TIE if tie else 0)
        if tie and not failed and fault == marks.FLUSHED:
            fault = marks.TIE
    elif rules.signed_zeros and any(
        g == 0 and gap.counts and v.signbit() != (math.copysign(1, g) < 0)
        for gap, g, v in zip(gaps, gots, values, strict=True)
    ):
        fault = marks.ZERO_SIGN
    code = (marks.FAILED if failed or fault else 0) | fault

    if value.isfinite() and unit.isfinite() and size.bounds()[1] > power(fmt.emin - fmt.precision):
        at_zero = size.bounds()[1] / power(max(floor_log2(unit.bounds()[1]), fmt.emin) - fmt.precision + 1)
        code |= marks.NONZERO | (marks.DECISIVE if at_zero > limit else 0)
    if not all(gap.counts for gap in gaps) or fault in (marks.NAN, marks.INFINITY):
        return Mark(code | marks.NO_BIN)
    low_bin, high_bin = (bisect_left(_EDGES, x) for x in error)
    if low_bin != high_bin:
        raise Undecided
    return Mark(code | low_bin, _figure(error), _figure(other))
