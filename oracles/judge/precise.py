"""The precise tier: a compiled verdict on every element of an output.

An element first tries the short path (`precise_short`), which passes the plain ones. The others get
`rules.verdict`, on the measurements of `precise_full`. If those leave any doubt, the element is marked open
and goes to the exact tier.
"""

from functools import cache, reduce
from math import nan
from operator import or_

import numpy as np

from ...core.call import Array
from ...core.compile.kernel import Kernel, Record, Slot
from ...core.compile.lanes import usually, where
from ...core.targets.select import machine
from ..numbers.real import joined, parts
from ..numbers.tiers import as_double, ball_of, slot_of
from ..numbers.word_ball import SLOT, ZERO_EXPONENT, WordBall
from ..oracle import Expected
from . import marks
from .marks import Marks
from .precise_full import Element, Setting, too_wide
from .precise_short import plain_pass
from .rules import Flags, Rules, verdict

_NUMBERS = len(Setting._fields) - 1  # the uniforms are these, and then the flags
_NO_SCALE = np.zeros((), "V32")
_ZERO = np.zeros(())


def _full_mark(element: Element) -> Record:
    """The code, the error and the other error, whatever the element."""
    flags = element.s.flags
    code, measured, binned = verdict(element, flags)
    error, other = element.error, element.other

    # The error is reported, so it must be known closely, and lie below where `scaled` clamps it.
    unsure = (measured & reduce(or_, element.doubts)) | (binned & (too_wide(error) | (error[1] > 2.0**990)))
    # Of a ball with no finite radius, it is not even known whether it is finite.
    unknown = reduce(or_, [~part.value.span.filled()[2].isfinite() for part in element.components])
    unsure |= unknown & ~(flags.scaled & element.unit_nan)
    unsure |= flags.scaled & ~element.unit.span.filled()[2].isfinite()

    if other is not error:  # it decides nothing, so a lower bound will do
        other = other[0], where(too_wide(other), other[0], other[1])
    figures = (where(binned & ~unsure, (low + high) * 0.5, nan) for low, high in (error, other))
    return [where(unsure, marks.NO_BIN + marks.OPEN, code), *figures]


def _lowered(x: WordBall) -> WordBall:
    """The short path reads a number's binade from its exponent, which is arbitrary for a zero."""
    return WordBall(x.span, where(x.is_exactly_zero(), ZERO_EXPONENT, x.exponent))


def _body(
    got: Record, value: Record, scale: Record, slack: Record, floor: Record, extra: Record, uniforms: Record
) -> list[Record]:
    precision, emin, emax, largest, budget, cap, *flags = uniforms
    s = Setting(precision, emin, emax, largest, budget + extra[0], cap, Flags(*(flag > 0 for flag in flags)))
    operands = got, joined([_lowered(x) for x in parts(ball_of(value))]), _lowered(WordBall.unpack(scale))
    code, error, other = usually(
        *plain_pass(*operands, s), _full_mark(Element(*operands, slack[0], floor[0], s))
    )
    return [[code.to("i32").to("u16")], [error], [other]]


@cache
def _kernel(got: Slot, value: Slot) -> Kernel:
    plain, uniforms = Slot("f64"), Slot("f64", _NUMBERS + len(Flags._fields))
    return Kernel("the precise tier's verdict", [got, value, SLOT, plain, plain, plain], _body, uniforms)


def precise_marks(got: Array, expected: Expected, rules: Rules) -> Marks:
    """Flat marks, in C order."""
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
    machine("cpu").map(_kernel(slot_of(got), slot_of(expected.value)), inputs, found, uniforms)
    return Marks(*(x.reshape(-1) for x in found))
