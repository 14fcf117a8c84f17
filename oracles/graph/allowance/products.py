"""Contractions of estimates, in BLAS. The errors need few digits, so they are multiplied in float32."""

from collections.abc import Sequence
from functools import reduce
from typing import NamedTuple

import numpy as np

from ....core.call import Array
from ....core.compile.lanes import Lanes, maximum, where
from .estimate import UNBOUNDED, Errors, Estimate
from .steps import Lane
from .sums import split, two_sum

# Within this range a product of two squares is a normal float32. Errors are scaled up to the values' size.
_RANGE = 2.0**30
_SCALE = 2.0**24


class Factor(NamedTuple):
    """One operand. The planes after the first two are all float32, or all float64."""

    value: Array
    low: Array | None
    squares: Array
    sizes: Array
    variance: Array | None = None
    systematic: Array | None = None

    @staticmethod
    def of(planes: Sequence[Array], low: bool) -> "Factor":
        return Factor(planes[0], planes[1] if low else None, *planes[1 + low :])


def narrow_factor(x: Lane, more: Sequence[Lane], given: Sequence[Lanes]) -> list[Lanes]:
    """A value out of range makes its square NaN, which calls for `wide_factor`."""
    size = abs(x.value)
    size = where((size < _RANGE) & ((size > 1 / _RANGE) | size.equals(0)), size, np.nan)
    planes = [size * size, size]
    if x.errors:  # rounded up where they are tiny, since subnormals slow BLAS down
        planes.append(where(x.errors.variance > 0, maximum(x.errors.variance * _SCALE**2, _RANGE**-2), 0))
        planes.append(where(x.errors.systematic > 0, maximum(x.errors.systematic * _SCALE, _RANGE**-2), 0))
    return [x.value, *(y.to("f32") for y in planes)]


def wide_factor(x: Lane, more: Sequence[Lane], given: Sequence[Lanes]) -> list[Lanes]:
    size = where(
        x.value.isfinite() & x.value.differs(0), maximum(abs(x.value), 2.0**-250), 0
    )  # no square underflows
    return [x.value, x.value.like(0) if x.low is None else x.low, size * size, size, *(x.errors or ())[:2]]


def _double_product(a: Factor, b: Factor) -> tuple[Array, Array]:
    """The heads are so short that BLAS adds their products exactly, and the rest is 2^-20 of the whole."""
    bits = (52 - a.value.shape[-1].bit_length()) // 2
    a_head, a_tail = split(Estimate(a.value, None, a.low), (-1,), bits)
    b_head, b_tail = split(Estimate(b.value, None, b.low), (-2,), bits)
    heads = a_head @ b_head
    return two_sum(heads, np.where(np.isfinite(heads), a_head @ b_tail + a_tail @ b.value, 0))


def product(a: Factor, b: Factor, double: bool) -> Estimate[Array] | None:
    """None if the factors are narrow, and out of range."""
    narrow = a.squares.dtype != float

    def total(pairs: Sequence[tuple[Array | None, Array | None]], scale: float) -> Array:
        found = reduce(np.add, (x @ y for x, y in pairs if x is not None and y is not None))
        return np.asarray(np.multiply(found, 1 / scale, dtype=float) if narrow else np.fmin(found, UNBOUNDED))

    squares, errors = a.squares @ b.squares, None
    if narrow and not np.isfinite(squares.max(initial=0)):
        return None
    if a.variance is not None or b.variance is not None:
        variance = total([(a.variance, b.squares), (a.squares, b.variance)], _SCALE**2)
        systematic = total([(a.systematic, b.sizes), (a.sizes, b.systematic)], _SCALE)
        if narrow and not np.isfinite(variance.max(initial=0) + systematic.max(initial=0)):
            return None
        # No worst case is worked out: that of many terms is out of reach anyway.
        errors = Errors(variance, systematic, np.full((1,) * squares.ndim, UNBOUNDED))
    value, low = _double_product(a, b) if double else (a.value @ b.value, None)
    return Estimate(value, errors, low, squares)
