"""Contractions of estimates, in BLAS. The errors need few digits, so they are multiplied in float32."""

from collections.abc import Sequence
from functools import reduce
from typing import NamedTuple

import numpy as np

from ....core.call import Array
from ....core.compile.lanes import Lanes, maximum, minimum, where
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
    signed: Array  # the value again
    variance: Array | None = None
    systematic: Array | None = None
    pull: Array | None = None  # the systematic error times the value's size

    @staticmethod
    def of(planes: Sequence[Array], low: bool) -> "Factor":
        return Factor(planes[0], planes[1] if low else None, *planes[1 + low :])


def _variance(errors: Errors[Lanes]) -> Lanes:
    """Beside the other operand's signs a systematic error is mostly random, and is counted so too."""
    return minimum(errors.variance + errors.systematic * errors.systematic * 0.25, UNBOUNDED)


def narrow_factor(x: Lane, more: Sequence[Lane], given: Sequence[Lanes]) -> list[Lanes]:
    """A value out of range makes its square NaN, which calls for `wide_factor`."""
    size = abs(x.value)
    size = where((size < _RANGE) & ((size > 1 / _RANGE) | size.equals(0)), size, np.nan)
    planes = [size * size, x.value]
    if x.errors:  # rounded up where they are tiny, since subnormals slow BLAS down
        for error, scale in ((_variance(x.errors), _SCALE**2), (x.errors.systematic, _SCALE)):
            planes.append(where(error > 0, maximum(error * scale, _RANGE**-2), 0))
        planes.append(planes[-1] * size)
    return [x.value, *(y.to("f32") for y in planes)]


def wide_factor(x: Lane, more: Sequence[Lane], given: Sequence[Lanes]) -> list[Lanes]:
    signed = where(x.value.isfinite(), x.value, 0)
    size = where(
        signed.equals(0), 0, maximum(abs(signed), 2.0**-250)
    )  # so that no product of squares underflows
    errors = [_variance(x.errors), x.errors.systematic, x.errors.systematic * size] if x.errors else []
    return [x.value, x.value.like(0) if x.low is None else x.low, size * size, signed, *errors]


def _double_product(a: Factor, b: Factor) -> tuple[Array, Array]:
    """The heads are so short that BLAS adds their products exactly, and the rest is 2^-20 of the whole."""
    bits = (52 - a.value.shape[-1].bit_length()) // 2
    a_head, a_tail = split(Estimate(a.value, None, a.low), (-1,), bits)
    b_head, b_tail = split(Estimate(b.value, None, b.low), (-2,), bits)
    heads = a_head @ b_head
    return two_sum(heads, np.where(np.isfinite(heads), a_head @ b_tail + a_tail @ b.value, 0))


def product(a: Factor, b: Factor, double: bool) -> Estimate[Array] | None:
    """None if the factors are narrow, and out of range.

    An operand's systematic error has two parts that add up in step: an offset, and a factor on its values.
    Taking it through the other operand's magnitudes would cover both, but grows by root n in each layer.
    """
    narrow, squares = a.squares.dtype != float, a.squares @ b.squares
    if narrow and not np.isfinite(squares.max(initial=0)):
        return None
    value, low = _double_product(a, b) if double else (a.value @ b.value, None)
    variances, pulls = [], []
    for x, axis in ((a, -1), (b, -2)):
        if x.variance is not None and x.systematic is not None and x.pull is not None:
            variances.append(x.variance @ b.squares if axis == -1 else a.squares @ x.variance)
            offset = x.systematic @ b.signed if axis == -1 else a.signed @ x.systematic
            weight = np.maximum(x.squares.sum(axis, keepdims=True), np.finfo(squares.dtype).tiny)
            pulls.append(abs(offset) + x.pull.sum(axis, keepdims=True) / weight * abs(value))
    if not variances:
        return Estimate(value, None, low, squares)
    variance, systematic = reduce(np.add, variances), reduce(np.add, pulls)
    if narrow and not np.isfinite(variance.max(initial=0) + systematic.max(initial=0)):
        return None
    if narrow:
        variance, systematic = np.multiply(variance, _SCALE**-2, dtype=float), systematic * (1 / _SCALE)
    # No worst case is worked out: that of many terms is out of reach anyway.
    worst = np.full((1,) * squares.ndim, UNBOUNDED)
    return Estimate(value, Errors(np.fmin(variance, worst), np.fmin(systematic, worst), worst), low, squares)
