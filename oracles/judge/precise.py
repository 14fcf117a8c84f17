"""The precise tier: a compiled verdict on every element of an output.

An element first tries the short path (`precise_short`), which passes the plain ones. The others get
`rules.verdict`, on the measurements of `precise_full`. If those leave any doubt, the element is marked open
and goes to the exact tier. A filter's numbers get the same verdict, after a short path for sums.
"""

from functools import cache, partial, reduce
from math import nan
from operator import or_

import numpy as np

from ...core.call import Array
from ...core.compile.kernel import Kernel, Record, Slot
from ...core.compile.lanes import Lanes, constant, minimum, usually, where
from ...core.targets.select import machine
from ..numbers.real import Complex, joined, parts
from ..numbers.tiers import as_double, ball_of, slot_of
from ..numbers.unscaled import Unscaled
from ..numbers.word_ball import ZERO_EXPONENT, WordBall
from ..oracle import Expected
from . import marks
from .marks import Marks
from .measurements import Target
from .precise_full import Element, Setting, too_wide
from .precise_short import plain_pass
from .rules import Flags, Rules, verdict, weight

_NUMBERS = len(Setting._fields) - 1  # the uniforms are these, and then the flags
_NO_SCALE = np.zeros((), "V32")
_ZERO = np.zeros(())


def _figures(element: Element, measured: Lanes, binned: Lanes) -> tuple[Lanes, list[Lanes]]:
    """Whether the element is left open; and its error and its other error."""
    flags, error, other = element.s.flags, element.error, element.other

    # The error is reported, so it must be known closely, and lie below where `scaled` clamps it.
    unsure = (measured & reduce(or_, element.doubts)) | (binned & (too_wide(error) | (error[1] > 2.0**990)))
    # Of a ball with no finite radius, it is not even known whether it is finite.
    unknown = reduce(or_, [~part.value.span.filled()[2].isfinite() for part in element.components])
    unsure |= unknown & ~(flags.scaled & element.unit_nan)
    unsure |= flags.scaled & ~element.unit.span.filled()[2].isfinite()

    if other is not error:  # it decides nothing, so a lower bound will do
        other = minimum(other[0], 2.0**1000), minimum(other[1], 2.0**1000)  # JSON has no infinity
        other = other[0], where(too_wide(other), other[0], other[1])
    return unsure, [where(binned & ~unsure, (low + high) * 0.5, nan) for low, high in (error, other)]


def _full_mark(element: Element) -> Record:
    """The code, the error and the other error, whatever the element."""
    code, measured, binned = verdict(element, element.s.flags)
    unsure, figures = _figures(element, measured, binned)
    return [where(unsure, marks.NO_BIN + marks.OPEN, code), *figures]


def _ordinary_pass(element: Element) -> tuple[Lanes, Record]:
    """Whether a sum is surely within its bound, where no special rule applies; and if so its mark."""
    flags, always = element.s.flags, constant(1, "bool")
    plain = flags.bounded & ~(flags.flush | flags.saturate | flags.signed_zeros | element.no_allowance)
    for part in element.components:
        plain &= part.got.isfinite() & part.value.isfinite() & part.compare("largest", always)[0]
    element.measure([Target(always, ~always, ~always)] * len(element.components), always)
    plain &= element.unit.isfinite() & (element.error[1] < element.limit[0])
    nonzero = element.may_be_nonzero(always)
    code = element.bin(always) + weight(where, nonzero, element.zero_may_fail(nonzero))
    unsure, figures = _figures(element, always, always)
    return plain & ~unsure, [code, *figures]


def _lowered(x: WordBall) -> WordBall:
    """The short path reads a number's binade from its exponent, which is arbitrary for a zero."""
    return WordBall(x.span, where(x.is_exactly_zero(), ZERO_EXPONENT, x.exponent))


def _body(
    filtered: bool,
    got: Record,
    value: Record,
    scale: Record,
    slack: Record,
    floor: Record,
    extra: Record,
    uniforms: Record,
) -> list[Record]:
    precision, emin, emax, largest, budget, cap, *flags = uniforms
    s = Setting(precision, emin, emax, largest, budget + extra[0], cap, Flags(*(flag > 0 for flag in flags)))
    if len(scale) == 2:  # the narrow filter's balls
        number = joined([Unscaled.unpack(value[i : i + 2]) for i in range(0, len(value), 2)])
        operands: tuple[Record, WordBall | Complex, WordBall] = got, number, Unscaled.unpack(scale)
    else:
        operands = got, joined([_lowered(x) for x in parts(ball_of(value))]), _lowered(WordBall.unpack(scale))
    element = partial(Element, *operands, slack[0], floor[0], s, filtered)
    short = _ordinary_pass(element()) if filtered else plain_pass(*operands, s)
    code, error, other = usually(*short, _full_mark(element()))
    return [[code.to("i32").to("u16")], [error], [other]]


@cache
def _kernel(filtered: bool, got: Slot, value: Slot, scale: Slot) -> Kernel:
    plain, uniforms = Slot("f64"), Slot("f64", _NUMBERS + len(Flags._fields))
    slots = [got, value, scale, plain, plain, plain]
    return Kernel("the precise tier's verdict", slots, partial(_body, filtered), uniforms)


def precise_marks(got: Array, expected: Expected, rules: Rules, filtered: bool = False) -> Marks:
    """Flat marks, in C order. If `filtered`, the numbers are a filter's, and there must be a scale."""
    fmt, got = rules.fmt, as_double(got)
    flags = rules.flags(expected.scale is not None, expected.slack is not None)
    uniforms = np.array(
        [fmt.precision, fmt.emin, fmt.emax, fmt.largest, rules.budget, rules.cap, *flags], float
    )
    inputs = [
        got,
        expected.value,
        _NO_SCALE if expected.scale is None else expected.scale,
        *(
            _ZERO if x is None else np.asarray(x, float)
            for x in (expected.slack, expected.floor, expected.extra)
        ),
    ]
    found = Marks(*(np.empty(got.shape, dtype) for dtype in (np.uint16, float, float)))
    machine("cpu").map(_kernel(filtered, *map(slot_of, inputs[:3])), inputs, found, uniforms)
    return Marks(*(x.reshape(-1) for x in found))
