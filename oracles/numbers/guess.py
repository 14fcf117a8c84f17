"""Conditions on balls in the compiled tiers, where a ball may be too wide to decide them."""

from __future__ import annotations

from functools import reduce
from math import inf
from operator import or_

from ...core.compile.lanes import Lanes, Operand, where


class Guess(Lanes):
    """What the midpoints answer, as ordinary lanes. Where `unsure` holds, the true answer may differ."""

    __slots__ = ("unsure",)

    def __init__(self, answer: Lanes, unsure: Lanes) -> None:
        super().__init__(answer.op, answer.type, answer.args, answer.detail)
        self.unsure = unsure

    def __invert__(self) -> Lanes:
        return Guess(Lanes.__invert__(self), self.unsure)

    def __and__(self, other: Operand) -> Lanes:
        # One side that is surely false decides it.
        sides = self, self.like(other)
        possible = [Lanes("or", "bool", (x, x.unsure)) if isinstance(x, Guess) else x for x in sides]
        unsure = reduce(or_, [x.unsure for x in sides if isinstance(x, Guess)])
        return Guess(Lanes("and", "bool", sides), unsure & possible[0] & possible[1])

    def __or__(self, other: Operand) -> Lanes:
        return ~(~self & ~self.like(other))

    __rand__, __ror__ = __and__, __or__


def guess(answer: Lanes, unsure: Lanes | None) -> Lanes:
    """`unsure` is None for a question about exact numbers."""
    return answer if unsure is None else Guess(answer, unsure)


def either(*conditions: Lanes | None) -> Lanes | None:
    """Their `or`. None is a condition that is known to be false while tracing."""
    present = [x for x in conditions if x is not None]
    return reduce(or_, present) if present else None


def chosen_radius(condition: Lanes, radius: Lanes | None) -> Lanes | None:
    """The radius of a ball that was chosen by the condition: infinite where the choice may be wrong."""
    if not isinstance(condition, Guess):
        return radius
    return where(condition.unsure, inf, 0 if radius is None else radius)
