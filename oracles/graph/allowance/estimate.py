"""A value with the errors that a sound kernel may have in it."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Generic, NamedTuple, TypeVar

import numpy as np

from ....core.call import Array

T = TypeVar("T")  # arrays, or the lanes of a compiled formula
U = TypeVar("U")

# Errors stop here, short of infinity, so that a zero factor still cancels them.
UNBOUNDED = sys.float_info.max
MARGIN = 2  # over the worst case, since a sound kernel may round at other steps than its reference
SIGMAS = 8
SQUARED = 2.0**480  # errors beyond this, or below its inverse, have no variance that float64 holds


class Errors(NamedTuple, Generic[T]):
    variance: T  # of the part that is independent from element to element
    systematic: T  # a bound on the part that may pull many elements one way
    worst: T  # a bound on the whole


@dataclass(frozen=True)
class Estimate(Generic[T]):
    value: T
    errors: Errors[T] | None = None  # None where every kernel has the exact value
    low: T | None = None  # the second word of the value, where an output is float64
    squares: T | None = None  # the sum of the squared terms, until a sum's own error is added
    # A second right answer: past a threshold that is within the error, or after an overflow.
    other: Estimate[T] | None = None

    def planes(self) -> list[T]:
        """All its arrays, but those of `other`."""
        return [self.value, *(self.errors or ()), *(x for x in (self.low, self.squares) if x is not None)]

    @property
    def form(self) -> tuple[bool, bool, bool]:
        return self.errors is not None, self.low is not None, self.squares is not None

    def map(self, change: Callable[[T], U]) -> Estimate[U]:
        found = of_planes(self.form, map(change, self.planes()))
        return found if self.other is None else found.or_else(self.other.map(change))

    def or_else(self, other: Estimate[T] | None) -> Estimate[T]:
        return Estimate(self.value, self.errors, self.low, self.squares, other)


def of_planes(form: tuple[bool, bool, bool], planes: Iterator[T]) -> Estimate[T]:
    value = next(planes)
    errors = Errors(next(planes), next(planes), next(planes)) if form[0] else None
    return Estimate(value, errors, next(planes) if form[1] else None, next(planes) if form[2] else None)


def joined(parts: Sequence[Estimate[Array]], join: Callable[[list[Array]], Array]) -> Estimate[Array]:
    """`join` of the parts, plane by plane. A part that lacks a plane has zeros there."""
    errors, low, squares = (any(column) for column in zip(*(x.form for x in parts), strict=True))

    def planes(x: Estimate[Array]) -> list[Array]:
        zero = np.zeros((1,) * x.value.ndim)
        more = [zero if y is None else y for y, wanted in ((x.low, low), (x.squares, squares)) if wanted]
        value = (
            x.value
            if x.value.dtype == parts[0].value.dtype == parts[-1].value.dtype
            else x.value.astype(float)
        )
        return [value, *(x.errors or [zero] * 3 * errors), *more]

    found = of_planes((errors, low, squares), (join(list(x)) for x in zip(*map(planes, parts), strict=True)))
    if any(x.other for x in parts):
        return found.or_else(joined([(x.other or x).or_else(None) for x in parts], join))
    return found


def limit_of(x: Estimate[Array]) -> Array:
    """The largest error that passes. `verdict` has the compiled form."""
    if x.errors is None:
        return np.zeros((1,) * x.value.ndim)
    variance, systematic, worst = x.errors
    likely = np.where(
        (worst > 1 / SQUARED) & (worst < SQUARED), SIGMAS * np.sqrt(variance) + systematic, np.inf
    )
    return np.asarray(np.minimum(MARGIN * worst, likely))


def widened(x: Estimate[Array], by: Array) -> Estimate[Array]:
    """With more systematic error. NaN counts as unbounded."""
    variance, systematic, worst = x.errors or [np.zeros((1,) * x.value.ndim)] * 3
    errors = Errors(variance, np.fmin(systematic + by, UNBOUNDED), np.fmin(worst + by, UNBOUNDED))
    return Estimate(x.value, errors, x.low, x.squares, x.other)
