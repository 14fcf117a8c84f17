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

    def _joined(self, op: str, other: Lanes) -> Lanes:
        """It is unsure where one side is, unless the other side surely decides it."""
        unsure = self.unsure & _leaves_open(op, other)
        if isinstance(other, Guess):
            unsure |= other.unsure & (self.unsure | _leaves_open(op, self))
        return Guess(Lanes(op, "bool", (self, other)), unsure)

    def __and__(self, other: Operand) -> Lanes:
        return self._joined("and", self.like(other))

    def __or__(self, other: Operand) -> Lanes:
        return self._joined("or", self.like(other))

    __rand__, __ror__ = __and__, __or__


def _leaves_open(op: str, side: Lanes) -> Lanes:
    """Where one side's answer does not decide an `and` or an `or`, as plain lanes."""
    return Lanes(side.op, "bool", side.args, side.detail) if op == "and" else Lanes("not", "bool", (side,))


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
