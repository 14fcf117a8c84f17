"""The rules of a verdict. Start at `verdict`, which the precise and the exact tier both run.

It decides from a tier's `Measurements`. Compiled code cannot branch on one element, so the rules join
conditions with &, | and ~, and never use `if` on them.

For speed, `fast` and `precise_short` decide plain elements without it. They take their quantities from here,
and may only decide what `verdict` decides alike.
"""

from bisect import bisect_left
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from fractions import Fraction
from functools import reduce
from math import inf
from operator import and_, or_
from typing import Generic, NamedTuple, TypeVar

from ...core.call import EDGES
from ...core.compile.lanes import Lanes, exponent_field, maximum, minimum
from ...core.formats import Format
from ..numbers.word_ball import WordBall
from . import marks
from .measurements import C, Code, Component, Landmark, Measurements, Target

Whole = TypeVar("Whole", int, Lanes)
Amount = TypeVar("Amount", Fraction, Lanes)
Point = TypeVar("Point", Fraction, WordBall)
Flag = TypeVar("Flag")

_EDGES = [Fraction(edge) for edge in EDGES]


class Flags(NamedTuple, Generic[Flag]):
    """Which rules apply. Each tier turns these into its own kind of condition."""

    infinities: Flag  # the format has them
    even_largest: Flag  # its largest number is even, so that the tie above it does not overflow
    even_ties: Flag  # it has a fraction bit, without which a tie has no even side
    half_ulp: Flag  # the budget is 0.5, which asks for correct rounding
    flat: Flag  # each component is measured in its own ulps
    scaled: Flag  # the oracle gave a scale
    bounded: Flag  # it gave a slack and a floor
    signed_zeros: Flag
    annex_g: Flag
    flush: Flag
    saturate: Flag
    stochastic: Flag  # the last rounding may take a whole ulp: half an ulp is added to the limit


@dataclass(frozen=True)
class Rules:
    """What one output is held to."""

    fmt: Format
    budget: float
    measure: str
    budget_binds_sums: bool
    signed_zeros: bool
    annex_g: bool
    flush: bool
    saturate: bool
    stochastic: bool = False

    @property
    def cap(self) -> float:
        """The most that `bound_limit` may allow."""
        return self.budget if self.budget_binds_sums else inf

    def flags(self, scaled: bool, bounded: bool) -> Flags[bool]:
        return Flags(
            self.fmt.infinities,
            self.fmt.complete and not self.fmt.infinities,
            self.fmt.precision > 1,
            self.budget == 0.5,
            self.measure == "flat",
            scaled,
            bounded,
            self.signed_zeros,
            self.annex_g,
            self.flush,
            self.saturate,
            self.stochastic,
        )


def ulp_exponent(binade: Whole, precision: Whole) -> Whole:
    """log2 of a value's ulp. `binade` is floor(log2 |value|), or emin if that is more or it is not finite."""
    return binade - precision + 1


def landmarks(
    precision: Whole, emin: Whole, emax: Whole, largest: Point, power: Callable[[Whole], Point]
) -> dict[Landmark, Point]:
    """The magnitudes at which a rule changes. `power(n)` is 2^n."""
    return {
        "half_tiny": power(ulp_exponent(emin, precision) - 1),  # up to here a value rounds to zero
        "normal": power(emin),
        "largest": largest,
        "threshold": largest + power(ulp_exponent(emax, precision) - 1),  # from here on it overflows
    }


def bound_limit(
    ulp: Amount,
    scale: Amount,
    tiny: Amount,
    slack: Amount,
    floor: Amount,
    capped: Callable[[Amount], Amount],
) -> Amount:
    """The error allowed to an element with a bound of its own, as a sum has: its last rounding, and that.

    The value's ulp, the scale, the smallest subnormal and the result are all counted in the unit's ulps.
    """
    return capped(ulp / 2 + (slack * scale + floor * tiny))


def bin_of(error: Fraction) -> int:
    """Bin i of the histogram holds the errors in (EDGES[i - 1], EDGES[i]]."""
    return bisect_left(_EDGES, error)


def bins_of(error: Lanes) -> Lanes:
    """`bin_of`, compiled. The edges are the powers of two from 1/2 up, so the exponent gives the bin."""
    # An edge belongs to the bin below it. Taking 1 from the bits moves only a power of two down a binade.
    below = (maximum(error, EDGES[0]).bits - 1).view("f64")
    return minimum(exponent_field(below) + 2, len(EDGES))


def weight(select: Callable[[C, Code | int, Code | int], Code], nonzero: C, decisive: C) -> Code:
    """How much a pass shows: whether the value rounds to something nonzero, and whether a zero would fail."""
    return select(nonzero, select(decisive, marks.NONZERO + marks.DECISIVE, marks.NONZERO), 0)


class _Case(NamedTuple, Generic[C]):
    """What one component's result counts as."""

    target: Target[C]
    hopeless: C  # it fails under any budget
    # The faults that it could be blamed for, should the element fail.
    nan: C
    infinity: C
    flushed: C


class Verdict(NamedTuple, Generic[C, Code]):
    code: Code
    measured: C  # whether the error decided it, and not Annex G or an unspecified value
    binned: C  # whether it has an error between finite numbers to report


def verdict(m: Measurements[C, Code], flags: Flags[C]) -> Verdict[C, Code]:
    """The verdict on one element, step by step."""
    # 1. Some elements are not judged by their error at all.
    finite = ~_any(part.value_nan | part.value_inf for part in m.components)
    unspecified, by_annex_g = flags.scaled & m.unit_nan, flags.annex_g & ~finite
    measured = ~(unspecified | by_annex_g)
    otherwise = m.select(unspecified, marks.NO_BIN + marks.UNSPECIFIED, _annex_g(m, by_annex_g))
    if m.never(measured):
        return Verdict(otherwise, measured, measured)

    # 2. Find what each component's result counts as, and measure the error accordingly.
    cases = [_classify(part, flags) for part in m.components]
    m.measure([case.target for case in cases], flags.bounded & finite)

    # 3. Hold the error to its limit.
    hopeless = _any(case.hopeless for case in cases)
    failed = hopeless | m.exceeds_limit(~hopeless)

    # 4. Correct rounding asks for more than an error of at most half an ulp.
    nearest = _must_be_nearest(m, flags, ~failed)
    either, nearest = nearest & flags.stochastic, nearest & ~flags.stochastic
    tie = _wrong_tie(m, cases, flags, nearest & flags.even_ties)
    failed = failed | tie | (nearest & _any(case.target.threshold for case in cases))  # an early overflow
    failed = failed | _no_neighbour(m.components[0], cases[0], either)

    # 5. A zero that has passed so far must have the right sign.
    wrong_sign = _wrong_zero_sign(m, cases, flags.signed_zeros & ~failed)

    # 6. Name the fault, and put the error in the histogram.
    nan, infinity, flushed = _blame(cases, hopeless)
    fault = _first(
        m, (nan, marks.NAN), (infinity, marks.INFINITY), (tie, marks.TIE), (flushed, marks.FLUSHED)
    )
    binned = measured & _all(case.target.result for case in cases) & ~(failed & (nan | infinity))
    nonzero = m.may_be_nonzero(finite & ~m.unit_inf)
    code = m.total(
        m.select(failed | wrong_sign, marks.FAILED, 0),
        m.select(failed, fault, m.select(wrong_sign, marks.ZERO_SIGN, 0)),
        m.select(binned, m.bin(binned), marks.NO_BIN),
        weight(m.select, nonzero, m.zero_may_fail(nonzero)),
    )
    return Verdict(m.select(measured, code, otherwise), measured, binned)


def _annex_g(m: Measurements[C, Code], applies: C) -> Code | int:
    """In C's Annex G a complex number is infinite if either part is, and otherwise NaN if either part is."""
    if len(m.components) == 1 or m.never(applies):
        return marks.NO_BIN
    re, im = m.components
    failure = marks.NO_BIN + marks.FAILED
    return m.select(
        re.value_inf | im.value_inf,
        m.select(re.got_inf | im.got_inf, marks.NO_BIN, failure + marks.INFINITY),
        m.select(re.got_nan | im.got_nan, marks.NO_BIN, failure + marks.NAN),
    )


def _classify(part: Component[C], flags: Flags[C]) -> _Case[C]:
    """What a saturated, flushed, infinite or NaN result counts as. Any other is an ordinary number."""
    finite = ~(part.value_nan | part.value_inf)

    # With `saturate`, the largest number is right for every value beyond it.
    saturated = flags.saturate & part.got_largest
    _, past_largest = part.compare("largest", finite & saturated)
    clipped = past_largest & ~part.signs_differ(past_largest)

    # With `flush`, zero is right for every subnormal value. A larger value is off by its excess.
    _, flushed = part.compare("half_tiny", finite & part.got_zero & flags.flush)
    subnormal, past_normal = part.compare("normal", finite & part.got_zero)

    ordinary = finite & ~(part.got_nan | part.got_inf | clipped | flushed)

    # An overflow is right from the threshold on. Before it, it is off by the way still to go.
    # A format without infinities overflows to NaN, which serves for either sign.
    overflowed = part.got_inf | (part.got_nan & ~flags.infinities)
    short, past = part.compare("threshold", ordinary | (finite & overflowed))
    wrong_side = part.signs_differ(~part.got_nan & (part.value_inf | (finite & overflowed & ~short)))
    early = finite & overflowed & (short | wrong_side)
    # The threshold is a tie. It overflows, unless the largest number is even.
    should_overflow = past | (~flags.even_largest & ~short)
    lost_tie = overflowed & ~short & ~should_overflow & flags.half_ulp & ~flags.stochastic

    hopeless = (
        (part.value_nan & ~part.got_nan)
        | (part.value_inf & (wrong_side | ~(overflowed | saturated)))
        | (finite & (lost_tie | (part.got_nan & flags.infinities)))
    )
    special, any_nan = ~(ordinary | flushed), part.got_nan | part.value_nan
    missed_overflow = ordinary & should_overflow
    return _Case(
        Target(ordinary, early, flushed & past_normal),
        hopeless,
        (special & any_nan) | (missed_overflow & ~flags.infinities),
        (special & ~any_nan) | (missed_overflow & flags.infinities),
        ordinary & subnormal,
    )


def _must_be_nearest(m: Measurements[C, Code], flags: Flags[C], asked: C) -> C:
    """Whether the limit is just half an ulp of the value itself, so that only correct rounding will do."""
    asked = asked & ((flags.bounded & m.no_allowance) | (~flags.bounded & flags.half_ulp))
    return asked & ~m.ulps_differ(asked & flags.scaled & ~flags.flat)


def _wrong_tie(m: Measurements[C, Code], cases: Sequence[_Case[C]], flags: Flags[C], asked: C) -> C:
    """A value halfway between two numbers must go to the even one. An error by norm has no ties."""
    if len(cases) == 2:
        asked = asked & flags.flat
    return _any(
        part.is_odd(part.is_halfway(asked & case.target.result))
        for part, case in zip(m.components, cases, strict=True)
    )


def _no_neighbour(part: Component[C], case: _Case[C], asked: C) -> C:
    """Stochastic rounding gives a number next to the value. Past the largest, an overflow is one."""
    _, past_largest = part.compare("largest", asked & case.target.threshold)
    return part.is_apart(asked & case.target.result) | (asked & case.target.threshold & ~past_largest)


def _wrong_zero_sign(m: Measurements[C, Code], cases: Sequence[_Case[C]], asked: C) -> C:
    """A zero takes the sign of the value. A flushed result may have either."""
    return _any(
        part.signs_differ(asked & part.got_zero & case.target.result)
        for part, case in zip(m.components, cases, strict=True)
    )


def _blame(cases: Sequence[_Case[C]], hopeless: C) -> tuple[C, C, C]:
    """Whether a failure is down to a NaN, an infinity or a flush. A hopeless component takes the blame."""
    nan = infinity = flushed = hopeless & ~hopeless
    for case in cases:
        blamed = case.hopeless | ~hopeless
        nan |= blamed & case.nan
        infinity |= blamed & case.infinity
        flushed |= blamed & case.flushed
    return nan, infinity, flushed


def _first(m: Measurements[C, Code], *choices: tuple[C, int]) -> Code | int:
    """The code of the first choice that holds, or 0."""
    found: Code | int = 0
    for condition, code in reversed(choices):
        found = m.select(condition, code, found)
    return found


def _any(conditions: Iterable[C]) -> C:
    return reduce(or_, conditions)


def _all(conditions: Iterable[C]) -> C:
    return reduce(and_, conditions)
