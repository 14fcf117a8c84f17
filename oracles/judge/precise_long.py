"""The precise tier's first try at a long element-wise call in float64: one fused loop, on ordinary numbers.

It passes the plain elements with the marks that `rules.verdict` gives them, and leaves the others open.
"""

from collections.abc import Sequence
from functools import cache, reduce
from math import inf
from operator import and_, or_
from typing import Any

import numpy as np

from ...core.call import Array, Call, Outputs, map_present
from ...core.compile.kernel import Kernel, Record, Slot, slot
from ...core.compile.lanes import Lanes, maximum, where
from ...core.formats import F64, Format, of
from ...core.targets.select import machine
from ..elementwise import Elementwise
from ..numbers.ordinary import Ordinary, holding
from ..numbers.ordinary_words import OrdinaryWords
from ..numbers.real import joined, magnitude, parts
from . import marks
from .element import rules_for
from .escalate import Judge
from .fast import binned
from .marks import Marks
from .rules import Rules, bins_of

_MOST_OPEN = 1 / 4  # beyond this share, the first try costs more than it saves


def _least(x: Ordinary) -> Lanes:
    return abs(x.mid) - x.ball.doubt


def _error(
    got: Record, values: Sequence[OrdinaryWords], unit: Ordinary, budget: Lanes
) -> tuple[Lanes, Lanes]:
    """Whether the error by norm is surely in one bin and within the budget, and that error."""
    # Taking the high word away is exact, unless the error is so large that its last bit does not matter.
    rests = [x - value.mid for x, value in zip(got, values, strict=True)]
    sure, error = binned(rests, [x.rest for x in values], unit.ball, F64, False, [budget, budget])
    return sure & (_least(unit) > 2.0**-960), error  # or else 1 / ulp may overflow


def _mark(
    got: Record, values: Sequence[OrdinaryWords], scale: Any, flat: bool, budget: Lanes
) -> list[Record]:
    size = magnitude(joined([x.single for x in values]))
    unit, unlimited = size if scale is None else scale.single, budget.like(inf)
    each = [
        _error([x], [v], v.single, budget if flat else unlimited) for x, v in zip(got, values, strict=True)
    ]
    by_component = reduce(and_, [sure for sure, _ in each]), reduce(maximum, [error for _, error in each])
    by_norm = _error(got, values, unit, unlimited if flat else budget)
    judged, unjudged = (by_component, by_norm) if flat else (by_norm, by_component)
    unjudged = unjudged if len(values) == 2 else judged
    # A zero needs its sign looked at. And it must be beyond doubt that a zero would have failed.
    sure = reduce(and_, [x.differs(0) for x in got], holding(size, unit) & judged[0] & unjudged[0])
    sure &= _least(size) > unit.mid * budget * 2.0**-50
    code = where(sure, bins_of(judged[1]) + (marks.NONZERO + marks.DECISIVE), marks.NO_BIN + marks.OPEN)
    return [[code.to("i32").to("u16")], [judged[1]], [unjudged[1]]]


@cache
def _kernel(
    oracle: Elementwise, mode: str, output: int, fmts: tuple[Format, ...], flat: bool, *items: tuple[str, Any]
) -> Kernel:
    def body(*records: Record) -> list[Record]:
        *operands, got, (budget,) = records
        numbers = [joined([OrdinaryWords.of(x, F64) for x in operand]) for operand in operands]
        value, scale = oracle.result(numbers, mode, output, dict(items))
        return _mark(got, parts(value), scale, flat, budget)

    return Kernel("the precise tier's first try", [slot(f) for f in fmts], body, Slot("f64"), 16)


def _first_marks(oracle: Elementwise, call: Call, output: int, got: Array, rules: Rules) -> Marks:
    operands = (*call.arrays, got)
    fmts = tuple(of(x.dtype) for x in operands)
    kernel = _kernel(oracle, call.mode, output, fmts, rules.measure == "flat", *call.params.items())
    found = Marks(*(np.empty(got.shape, dtype) for dtype in (np.uint16, float, float)))
    machine("cpu").map(kernel, operands, found, np.array([rules.budget], float))
    return found


def tried_first(judge: Judge, call: Call, outputs: Outputs) -> list[Marks | None] | None:
    """`judge.mark` of arrays with one axis; or None, if the first try leaves too many elements to it."""
    oracle, standard = judge.oracle, judge.criteria[0].standard
    assert isinstance(oracle, Elementwise)
    found = [
        None if got is None else _first_marks(oracle, call, k, got, rules_for(oracle, call, got, standard))
        for k, got in enumerate(outputs)
    ]
    places = np.flatnonzero(reduce(or_, [x.code == marks.NO_BIN + marks.OPEN for x in found if x]))
    if len(places) > _MOST_OPEN * call.inputs[0].size:
        return None
    if len(places):
        rest = judge.mark(call.map(lambda x: x[places]), map_present(lambda x: x[places], outputs))
        for whole, part in zip(found, rest, strict=True):
            for column, values in zip(whole or (), part or (), strict=True):
                column[places] = values
    return found
