"""The verdict on each element, compiled: the twin of `meter`, over balls.

It works out bounds on the error. Where they fall on both sides of the budget or of a histogram edge,
the element is marked open and goes to the exact tier.
"""

from functools import cache, reduce
from math import inf, nan
from operator import and_, or_
from typing import NamedTuple

import numpy as np

from ...core.call import EDGES, Array
from ...core.compile.kernel import Kernel, Record, Slot
from ...core.compile.lanes import Lanes, exponent_field, maximum, minimum, power_of_two, usually, where
from ...core.targets.select import machine
from ..numbers.real import Number, Pair, parts
from ..numbers.tiers import as_double, ball_of, slot_of
from ..numbers.word_ball import Span, WordBall
from ..oracle import Expected
from . import marks
from .marks import Marks, Rules

Bounds = tuple[Lanes, Lanes]


class _Setting(NamedTuple):
    """The rules, as uniforms: one kernel serves every format. A flag is 0 or 1."""

    precision: Lanes
    emin: Lanes
    emax: Lanes
    largest: Lanes
    infinities: Lanes
    budget: Lanes
    sum_cap: Lanes
    flat: Lanes
    scaled: Lanes
    summed: Lanes
    signed_zeros: Lanes
    annex_g: Lanes
    flush: Lanes
    saturate: Lanes

    @property
    def tiny_exponent(self) -> Lanes:
        return self.emin - self.precision + 1


class _Gap(NamedTuple):
    size: WordBall
    counts: Lanes
    fault: Lanes
    hopeless: Lanes
    unsure: Lanes


def _power(exponent: Lanes) -> WordBall:
    return WordBall(Span(exponent.like(1)), exponent)


def _scale(x: Lanes, exponent: Lanes) -> Lanes:
    """x * 2^exponent, kept clear of zero and infinity."""
    return x * power_of_two(minimum(maximum(exponent, -600), 1000))


def _magnitude(x: WordBall, exponent: Lanes) -> Bounds:
    """Bounds on |x| / 2^exponent."""
    low, high = x.size_bounds()
    return _scale(low, x.exponent - exponent), _scale(high, x.exponent - exponent)


def _straddles(bounds: Bounds, limit: Lanes | float) -> Lanes:
    return (bounds[0] <= limit) & (bounds[1] >= limit) & bounds[0].differs(bounds[1])


def _gap(got: Lanes, value: WordBall, s: _Setting) -> _Gap:
    infinities, finite, zero = s.infinities > 0, value.isfinite(), value.constant(0)
    saturated = (s.saturate > 0) & abs(got).equals(s.largest)
    overflowed = got.isinf() | (got.isnan() & ~infinities)
    same_side = got.isnan() | ~(got.signbit() ^ value.signbit())
    # In units of the top binade's ulp, the largest number and the threshold are short floats.
    top = s.emax - s.precision + 1
    size = _magnitude(value, top)
    largest = s.largest * power_of_two(-top)
    over = abs(value) - (WordBall.of(s.largest) + _power(top - 1))
    beyond = ~over.signbit() & (infinities | ~over.iszero())
    clipped = saturated & same_side & (size[0] > largest)
    small = _magnitude(value, s.emin)
    half_tiny = power_of_two(-s.precision)
    flushed = got.equals(0) & (s.flush > 0) & (small[0] > half_tiny)

    # All three distances are from the value to one point: the result, the threshold or the least normal.
    sign = where(got.isnan() | flushed, where(value.signbit(), -1, 1), where(got.signbit(), -1, 1))
    point = WordBall.of(where(overflowed, s.largest * sign, where(flushed, power_of_two(s.emin) * sign, got)))
    point = point + WordBall(Span(where(overflowed, sign, 0)), where(overflowed, top - 1, zero.exponent))
    excused = clipped | (overflowed & same_side & ~over.signbit()) | (flushed & (small[1] <= 1))
    lost = got.isnan() & infinities
    distance = zero.choose(excused | lost | ~finite, abs(value - point))

    counts = finite & got.isfinite() & ~clipped & ~flushed
    wrong = where(got.isnan() | value.isnan(), marks.NAN, marks.INFINITY)
    missed = where(infinities, marks.INFINITY, marks.NAN)
    fault = where(beyond, missed, where(got.equals(0) & (small[1] < 1), marks.FLUSHED, 0))
    tie_lost = overflowed & ~infinities & s.budget.equals(0.5) & over.iszero()
    hopeless = _either(
        value.isnan(),
        ~got.isnan(),
        _either(value.isinf(), ~((overflowed | saturated) & same_side), lost | tie_lost),
    )
    near_zero = got.equals(0) & (_straddles(small, 1) | ((s.flush > 0) & _straddles(small, half_tiny)))
    unsure = finite & (
        over.size_bounds()[0].equals(0) & ~over.iszero() | near_zero | saturated & _straddles(size, largest)
    )
    return _Gap(distance, counts, where(counts, fault, where(flushed & finite, 0, wrong)), hopeless, unsure)


def _either(condition: Lanes, yes: Lanes, no: Lanes) -> Lanes:
    return (condition & yes) | (~condition & no)


def _ulp_exponents(x: WordBall, s: _Setting) -> Bounds:
    low, high = (where(x.isfinite(), e, s.emin) - s.precision + 1 for e in x.binades(s.emin))
    return low, high


def _in_ulps(size: WordBall, ulp: Bounds) -> Bounds:
    low, high = size.size_bounds()
    return _scale(low, size.exponent - ulp[1]), _scale(high, size.exponent - ulp[0])


def _pick(condition: Lanes, yes: Bounds, no: Bounds) -> Bounds:
    return where(condition, yes[0], no[0]), where(condition, yes[1], no[1])


def _bin(error: Lanes) -> Lanes:
    # One less in its bits, a power of two falls in the binade below, as the bins are closed above.
    below = (maximum(error, EDGES[0]).bits - 1).view("f64")
    return minimum(exponent_field(below) + 2, len(EDGES))


def _vague(error: Bounds) -> Lanes:
    return ~(error[1] - error[0] <= maximum(error[1], 1) * 2.0**-14)


def _judge(got: Record, value: Number, scale: WordBall, slack: Record, floor: Record, s: _Setting) -> Record:
    """The code, the error and the other error, whatever the element."""
    values, is_flat, summed = parts(value), s.flat > 0, s.summed > 0
    gaps = [_gap(g, v, s) for g, v in zip(got, values, strict=True)]
    size = abs(value)
    unit = scale.choose(s.scaled > 0, size)
    own_ulp, unit_ulp = _ulp_exponents(size, s), _ulp_exponents(unit, s)
    part_ulps = [own_ulp] if len(values) == 1 else [_ulp_exponents(v, s) for v in values]
    by_part = [_in_ulps(gap.size, ulp) for gap, ulp in zip(gaps, part_ulps, strict=True)]
    flat = reduce(maximum, [x[0] for x in by_part]), reduce(maximum, [x[1] for x in by_part])
    whole = _in_ulps(gaps[0].size if len(gaps) == 1 else abs(Pair(gaps[0].size, gaps[1].size)), unit_ulp)
    error = _pick(is_flat, flat, whole)
    other = error if len(gaps) == 1 else _pick(is_flat, whole, flat)

    terms = _in_ulps(unit, unit_ulp)
    low_limit, high_limit = (
        where(
            summed,
            minimum(
                _scale(s.budget.like(0.5), own_ulp[i] - unit_ulp[1 - i])
                + (slack[0] * terms[i] + _scale(floor[0], s.tiny_exponent - unit_ulp[1 - i])) * margin,
                s.sum_cap,
            ),
            s.budget,
        )
        for i, margin in enumerate((1 - 2.0**-40, 1 + 2.0**-40))
    )
    hopeless = reduce(or_, [gap.hopeless for gap in gaps])
    exact_hit = error[1].equals(0)
    failed = hopeless | (error[0] > high_limit)
    unsure = reduce(or_, [gap.unsure for gap in gaps]) | (~failed & ~exact_hit & ~(error[1] <= low_limit))

    rounds = _either(summed, slack[0].equals(0) & floor[0].equals(0), s.budget.equals(0.5)) & ~failed
    same_ulp = (
        is_flat | (own_ulp[0].equals(unit_ulp[1]) & own_ulp[1].equals(unit_ulp[0])) | s.scaled.equals(0)
    )
    maybe_same = own_ulp[1] >= unit_ulp[0]
    ties, strays = [], []
    for gap, g, (low, high), ulp in zip(gaps, got, by_part, part_ulps, strict=True):
        halves = abs(WordBall.of(g).span.hi) * power_of_two(
            minimum(maximum(WordBall.of(g).exponent - ulp[1] - 1, -60), 60)
        )
        tied = gap.counts & (is_flat if len(gaps) == 2 else gap.counts)
        ties.append(tied & low.equals(0.5) & halves.rint().differs(halves))
        strays.append(~gap.counts & (gap.fault > 0) & (high > 0))
        unsure |= rounds & tied & maybe_same & _straddles((low, high), 0.5)
    tie, stray = (rounds & reduce(or_, x) for x in (ties, strays))
    unsure |= (tie | stray) & ~same_ulp & maybe_same
    failed, tie = failed | (stray & same_ulp), tie & same_ulp

    faults = [where((gap.fault > 0) & (gap.hopeless | ~hopeless), gap.fault, inf) for gap in gaps]
    fault = reduce(minimum, faults)
    fault = where(
        tie & ~failed & (fault >= marks.FLUSHED),
        marks.TIE,
        where(fault < inf, fault, where(tie, marks.TIE, 0)),
    )
    failed |= tie
    zeros = [(s.signed_zeros > 0) & g.equals(0) & gap.counts for g, gap in zip(got, gaps, strict=True)]
    wrong_sign = reduce(
        or_, [z & (g.signbit() ^ v.signbit()) for z, g, v in zip(zeros, got, values, strict=True)]
    )
    unsure |= reduce(
        or_, [z & v.size_bounds()[0].equals(0) & ~v.iszero() for z, v in zip(zeros, values, strict=True)]
    )
    fault = where(failed, fault, where(wrong_sign, marks.ZERO_SIGN, 0))
    failed |= wrong_sign

    counts = (
        reduce(and_, [gap.counts for gap in gaps]) & fault.differs(marks.NAN) & fault.differs(marks.INFINITY)
    )
    unsure |= counts & (_bin(error[0]).differs(_bin(error[1])) | _vague(error) | (error[1] > 2.0**990))
    nonzero = value.isfinite() & (_magnitude(size, s.tiny_exponent)[1] > 0.5)
    decisive = _in_ulps(size, unit_ulp)[1] > high_limit
    code = where(counts, _bin(error[1]), marks.NO_BIN) + fault + where(failed, marks.FAILED, 0)
    code += _weight(nonzero, decisive)

    annex = (s.annex_g > 0) & ~value.isfinite()
    if len(values) == 2:
        infinite = where(got[0].isinf() | got[1].isinf(), 0, marks.FAILED + marks.INFINITY)
        lost = where(got[0].isnan() | got[1].isnan(), 0, marks.FAILED + marks.NAN)
        code = where(annex, marks.NO_BIN + where(value.isinf(), infinite, lost), code)
        other = (
            other[0],
            where(_vague(other), other[0], other[1]),
        )  # it decides nothing; a lower bound will do
    unsure = (unsure & ~annex) | reduce(or_, [~v.fields[2].isfinite() for v in values])
    unspecified = (s.scaled > 0) & scale.isnan()
    code = where(
        unspecified, marks.NO_BIN + marks.UNSPECIFIED, where(unsure, marks.NO_BIN + marks.OPEN, code)
    )
    shown = counts & ~unsure & ~unspecified
    return [code, *(where(shown, (low + high) * 0.5, nan) for low, high in (error, other))]


def _clear_binade(x: WordBall, s: _Setting) -> tuple[Lanes, Lanes]:
    """The exponent of ulp(x), and whether all of the ball is surely finite and shares it."""
    hi, lo, radius = x.span.filled()
    inside = (abs(hi) > 1) | (lo * hi >= radius) | (x.exponent <= s.emin)
    return maximum(x.exponent, s.emin) - s.precision + 1, inside & (radius < 2.0**-55) & hi.isfinite()


def _plain_pass(got: Record, value: Number, scale: WordBall, s: _Setting) -> tuple[Lanes, Record]:
    """`_judge` at a tenth of the cost, and where it holds: for most elements that pass."""
    values, is_flat = parts(value), s.flat > 0
    top = reduce(maximum, [v.exponent for v in values])
    size = abs(value)
    if len(values) == 2:  # only its binade is needed, so float64 will do unless it is near a power of two
        re, im = (_scale(v.span.hi, v.exponent - top) for v in values)
        root = (re * re + im * im).sqrt()
        near = WordBall.normal(Span(root), top)
        edge = (near.span.hi < 1 + 2.0**-48) | (near.span.hi > 2 - 2.0**-48)
        size = WordBall(Span(near.span.hi, None, where(edge & (top > s.emin - 2), 1, 0)), near.exponent)
    unit_ulp, sure = _clear_binade(scale.choose(s.scaled > 0, size), s)
    sure &= s.summed.equals(0) & s.saturate.equals(0)
    flats, wholes, counted = [], [], []
    for g, v in zip(got, values, strict=True):
        hi, lo, radius = v.span.filled()
        ulp, clear = _clear_binade(v, s)
        half = (maximum(v.exponent, -1200) * 0.5).rint()
        lined_up = _scale(_scale(g, -half), half - v.exponent)
        gap = abs((lined_up - hi) - lo)
        exact = radius.equals(0) & (lined_up.equals(hi) | (lo.equals(0) & ((gap < 0.5) | g.equals(0))))
        doubt = where(exact, 0, radius + gap * 2.0**-50)
        overflows = (v.exponent > s.emax + 1) & g.equals(hi * inf)
        zero_ok = g.differs(0) | (s.flush.equals(0) & ~((s.signed_zeros > 0) & (g.signbit() ^ hi.signbit())))
        in_range = (v.exponent < s.emax) & ((v.exponent > -990) | g.equals(0)) & (hi.differs(0) | g.equals(0))
        sure &= clear & (overflows | (in_range & zero_ok & g.isfinite() & (gap <= 2)))
        gap, doubt = (where(overflows, 0, x) for x in (gap, doubt))
        flats.append([_scale(gap + side * doubt, v.exponent - ulp) for side in (-1, 1)])
        wholes.append([_scale(x, v.exponent - unit_ulp) for x in (gap, doubt)])
        # A tie is right if the result is even, which is to say a whole number of double ulps.
        halves = _scale(lined_up, v.exponent - ulp - 1)
        sure &= flats[-1][1].differs(0.5) | halves.rint().equals(halves)
        counted.append(~overflows)
    flat = reduce(maximum, [x[0] for x in flats]), reduce(maximum, [x[1] for x in flats])
    norm, doubt = wholes[0]
    if len(values) == 2:
        norm = (norm * norm + wholes[1][0] * wholes[1][0]).sqrt()
        doubt = doubt + wholes[1][1] + norm * 2.0**-48
    whole = norm - doubt, norm + doubt
    error = _pick(is_flat, flat, whole)
    other = error if len(values) == 1 else _pick(is_flat, whole, flat)
    sure &= (error[1] <= s.budget) & _bin(error[0]).equals(_bin(error[1])) & ~_vague(error) & ~_vague(other)
    counts = reduce(and_, counted)
    nonzero = _scale(size.span.hi, size.exponent - s.tiny_exponent) > 0.5
    decisive = _scale(size.span.hi, size.exponent - unit_ulp) > s.budget
    code = where(counts, _bin(error[1]), marks.NO_BIN) + _weight(nonzero, decisive)
    return sure, [code, *(where(counts, (low + high) * 0.5, nan) for low, high in (error, other))]


def _weight(nonzero: Lanes, decisive: Lanes) -> Lanes:
    return where(nonzero, where(decisive, marks.NONZERO + marks.DECISIVE, marks.NONZERO), 0)


def _body(
    got: Record, value: Record, scale: Record, slack: Record, floor: Record, uniforms: Record
) -> list[Record]:
    operands, s = (got, ball_of(value), WordBall.unpack(scale)), _Setting(*uniforms)
    code, error, other = usually(*_plain_pass(*operands, s), _judge(*operands, slack, floor, s))
    return [[code.to("i32").to("u16")], [error], [other]]


@cache
def _kernel(got: Slot, value: Slot) -> Kernel:
    plain = Slot("f64")
    return Kernel(
        "the gauge", [got, value, Slot("f64", 4), plain, plain], _body, Slot("f64", len(_Setting._fields))
    )


_UNUSED = np.zeros((), "V32")
_ZERO = np.zeros(())


def precise_marks(got: Array, reference: Expected, rules: Rules) -> Marks:
    """Flat marks, in C order."""
    fmt = rules.fmt
    setting = {
        "scaled": reference.scale is not None,
        "summed": reference.slack is not None,
        "flat": rules.measure == "flat",
    }
    uniforms = [
        setting[name] if name in setting else getattr(rules if hasattr(rules, name) else fmt, name)
        for name in _Setting._fields
    ]
    got = as_double(got)
    inputs = [
        got,
        reference.value,
        _UNUSED if reference.scale is None else reference.scale,
        *(_ZERO if x is None else np.asarray(x, float) for x in (reference.slack, reference.floor)),
    ]
    found = Marks(*(np.empty(got.shape, dtype) for dtype in (np.uint16, float, float)))
    machine("cpu").map(
        _kernel(slot_of(got), slot_of(reference.value)), inputs, found, np.array(uniforms, float)
    )
    return Marks(*(x.reshape(-1) for x in found))
