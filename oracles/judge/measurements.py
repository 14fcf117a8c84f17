"""What a tier must measure for `rules.verdict`, which makes every decision from these answers.

A tier knows an exact value only within bounds, so it cannot answer every question. The exact tier then
raises `Undecided`, and the precise tier notes that the element is unsure. Each question therefore takes a
condition, `asked`, that says where the answer matters. Elsewhere the answer is false and raises no doubt.
"""

from collections.abc import Sequence
from typing import Generic, Literal, NamedTuple, Protocol, TypeVar

from ..numbers.real import Condition

C = TypeVar("C", bound=Condition)
Code = TypeVar("Code")  # a code of `marks`, as the tier holds it
Landmark = Literal["half_tiny", "normal", "largest", "threshold"]  # see `rules.landmarks`


class Target(NamedTuple, Generic[C]):
    """The point to which a component's error is measured from its exact value. With none, the error is 0.

    The landmarks are taken on the result's side of zero, or for a NaN or a zero on the value's side.
    """

    result: C
    threshold: C
    normal: C


class Component(Protocol[C]):
    """A real result, or one part of a complex one (`got`), beside its exact value."""

    got_nan: C
    got_inf: C
    got_zero: C
    got_largest: C  # the format's largest number, of either sign
    value_nan: C
    value_inf: C

    def compare(self, landmark: Landmark, asked: C) -> tuple[C, C]:
        """Whether |value| is below the landmark, and whether it is above."""

    def signs_differ(self, asked: C) -> C:
        """Whether the sign bits of the result and the value do."""

    def is_halfway(self, asked: C) -> C:
        """Whether the error is exactly half of the component's own ulp. Asked after `measure`."""

    def is_odd(self, asked: C) -> C:
        """Whether the result is anything but an even number of the value's ulps."""

    def is_apart(self, asked: C) -> C:
        """Whether the result is an ulp or more away, or is no whole number of the value's ulps."""


class Measurements(Protocol[C, Code]):
    """One element. Its *unit* is its scale if it has one, and otherwise the magnitude of its value."""

    unit_nan: C
    unit_inf: C
    no_allowance: C  # whether its slack and its floor are both zero

    @property
    def components(self) -> Sequence[Component[C]]: ...

    def select(self, condition: C, yes: Code | int, no: Code | int) -> Code: ...

    def total(self, *codes: Code) -> Code: ...

    def never(self, condition: C) -> bool:
        """True only if the tier knows that the condition is false, so that work may be skipped."""

    def measure(self, targets: Sequence[Target[C]], bounded: C) -> None:
        """Work out the error in ulps, and its limit: `rules.bound_limit` if `bounded`, else the budget.

        Under stochastic rounding the limit is half an ulp more.
        The questions below come after this.
        """

    def exceeds_limit(self, asked: C) -> C:
        """Whether the error does."""

    def ulps_differ(self, asked: C) -> C:
        """Whether there is an error, and the unit's ulp is not the value's."""

    def bin(self, asked: C) -> Code:
        """The error's bin in the histogram."""

    def may_be_nonzero(self, asked: C) -> C:
        """Whether the value's magnitude may exceed half the smallest subnormal. It raises no doubt."""

    def zero_may_fail(self, asked: C) -> C:
        """Whether the value's magnitude, in the unit's ulps, may exceed the limit. It raises no doubt."""
