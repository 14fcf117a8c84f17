"""Marks for every element of a call: each tier hands on to the next what it leaves open."""

from collections.abc import Callable, Sequence
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from math import prod
from typing import Any

import numpy as np

from ...core.call import Array, Call, Outputs, conjugate, map_present
from ...core.formats import of
from ..inputs.draw import from_double
from ..numbers.tiers import PRECISE, Tier, as_double
from ..oracle import Expected, Oracle, Standard, expected_at, expected_of
from ..reductions.filters import Filter
from . import marks
from .element import Element, ExactMark, adapt, compare_whole, judge_exactly, rules_for
from .exact import Mark
from .marks import Marks
from .precise import precise_marks

_REMEMBERED = 256
_SLICE_COST = 2**16  # of judging one element alone, as so many terms of a long call
# If set, it gives the exact tier's marks for many elements, which it may share among processes.
SHARING: "ContextVar[Callable[[Judge, Sequence[Element]], list[Mark]] | None]" = ContextVar(
    "sharing", default=None
)


def flush(x: Array) -> Array:
    """`x` with each subnormal replaced by a zero of its sign."""
    fmt = of(x.dtype)
    if not fmt.floating:
        return x
    parts = as_double(x).reshape(-1).copy().view(float)
    with np.errstate(invalid="ignore"):
        parts[abs(parts) < fmt.normal] *= 0
    return from_double(parts.view(complex if fmt.kind == "complex" else float).reshape(x.shape), fmt)


@dataclass(frozen=True)
class Criterion:
    """One way to be right: a standard, on the inputs as given or with their subnormals flushed."""

    standard: Standard
    flushed: bool = False

    def of(self, call: Call) -> Call:
        return call.map(flush) if self.flushed else call


@dataclass(frozen=True)
class Judge:
    """An element that fails the first criterion is excused if it passes a later one."""

    oracle: Oracle
    criteria: Sequence[Criterion]
    conjugates: bool = False
    _recent: dict[object, ExactMark] = field(default_factory=dict, repr=False, compare=False)

    def element(self, call: Call, output: int, index: int, got: Array) -> Element:
        small, place = self.oracle.focus(call, output, index)
        return Element(small, output, place, np.array(got.flat[index], got.dtype))

    def _by_criterion(self, element: Element, criterion: Criterion) -> ExactMark:
        call, got = criterion.of(element.call), element.got
        if self.conjugates:
            call, got = call.conjugated(), conjugate(got)
        found = judge_exactly(self.oracle, call, element.output, element.index, got, criterion.standard)
        return (
            replace(found, exact=(found.exact[0], -found.exact[1]))
            if self.conjugates and found.exact[1:]
            else found
        )

    def exactly(self, element: Element) -> ExactMark:
        """The exact tier alone. Answers are kept, since a report asks again for those that it shows."""
        if (found := self._recent.get(element.key)) is None:
            found = self._by_any_criterion(element)
            if len(self._recent) < _REMEMBERED:
                self._recent[element.key] = found
        return found

    def _by_any_criterion(self, element: Element) -> ExactMark:
        first = self._by_criterion(element, self.criteria[0])
        for criterion in self.criteria[1:] if first.mark.code & marks.FAILED else ():
            mark = self._by_criterion(element, criterion).mark
            if not mark.code & marks.FAILED:
                return replace(
                    first, mark=Mark(int(_excused(mark.code, first.mark.code)), mark.error, mark.other)
                )
        return first

    def _precise_marks(self, call: Call, outputs: Outputs, criterion: Criterion) -> list[Marks | None]:
        """A long call may go through a filter first."""
        call, standard = criterion.of(call.conjugated() if self.conjugates else call), criterion.standard
        outputs = map_present(conjugate, outputs) if self.conjugates else outputs
        if tier := self.oracle.filter_under(standard, call):
            found = self._all_marks(tier, call, outputs, standard)
            each = enumerate(zip(outputs, found, strict=True))
            if all(self._settle(call, k, got, x, standard) for k, (got, x) in each if got is not None and x):
                return found
        return self._all_marks(PRECISE, call, outputs, standard)

    def _all_marks(self, tier: Tier, call: Call, outputs: Outputs, standard: Standard) -> list[Marks | None]:
        return [
            None if got is None or expected is None else self._marks(tier, call, got, expected, standard)
            for got, expected in zip(outputs, expected_of(self.oracle, tier, call, standard), strict=True)
        ]

    def _marks(self, tier: Tier, call: Call, got: Array, expected: Expected, standard: Standard) -> Marks:
        expected, rules = adapt(expected, got, standard, rules_for(self.oracle, call, got, standard))
        if not rules.fmt.floating:
            return compare_whole(got, expected.value)
        return precise_marks(got, expected, rules, isinstance(tier, Filter))

    def _settle(self, call: Call, output: int, got: Array, marked: Marks, standard: Standard) -> bool:
        """Mark again in the precise tier, one by one, what a filter left open. False if that is too many."""
        for place in (places := np.flatnonzero(marked.code & marks.OPEN)).tolist():
            one = self.element(call, output, place, got)
            due, size = self.oracle.signature.due(one.call)[output], max(x.size for x in one.call.arrays)
            # The whole call costs as much as the slices that it consists of.
            if not due or len(places) * (size / 16 + _SLICE_COST) > got.size / prod(due.shape) * size:
                return False
            expected, at = expected_at(self.oracle, PRECISE, one.call, standard, output, one.index)
            again = self._marks(
                PRECISE, one.call, np.broadcast_to(one.got, expected.value.shape), expected, standard
            )
            marked.code[place], marked.error[place], marked.other[place] = (x[at] for x in again)
        return True

    def mark(self, call: Call, outputs: Outputs, exactly: bool = False) -> list[Marks | None]:
        """Marks for each output that is not None."""
        if exactly:
            found = [
                None if got is None else Marks.blank(got.size, marks.NO_BIN | marks.OPEN) for got in outputs
            ]
        else:
            found = self._precise_marks(call, outputs, self.criteria[0])
            for criterion in self.criteria[1:]:
                if not any(x is not None and (x.code & marks.FAILED).any() for x in found):
                    break
                for old, new in zip(found, self._precise_marks(call, outputs, criterion), strict=True):
                    if old is not None and new is not None:
                        better = (old.code & marks.FAILED > 0) & (new.code & marks.FAILED == 0)
                        old.code[better] = _excused(new.code[better], old.code[better])
                        old.error[better], old.other[better] = new.error[better], new.other[better]
        for output, (got, marked) in enumerate(zip(outputs, found, strict=True)):
            if got is not None and marked is not None:
                places = np.flatnonzero(marked.code & marks.OPEN).tolist()
                for place, mark in zip(places, self._exact_marks(call, output, got, places), strict=True):
                    marked.code[place], marked.error[place], marked.other[place] = mark
        return found

    def _exact_marks(self, call: Call, output: int, got: Array, places: Sequence[int]) -> list[Mark]:
        elements = [self.element(call, output, place, got) for place in places]
        distinct = {element.key: element for element in elements}  # narrow formats have few values
        each, sharing = list(distinct.values()), SHARING.get()
        marked = sharing(self, each) if sharing else [self.exactly(element).mark for element in each]
        found = dict(zip(distinct, marked, strict=True))
        return [found[element.key] for element in elements]


def _excused(code: Any, first: Any) -> Any:
    """The code of an element that a later criterion passes. Unspecified there counts as a pass."""
    return (code | marks.UNSPECIFIED) ^ marks.UNSPECIFIED | marks.EXCUSED | first & marks.NONZERO
