"""Sums, scans and maxima of estimates. The terms' errors add up plane by plane, as their values do."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from ....core.call import Array
from ....core.compile.lanes import Lanes, maximum, where
from ....core.formats import F64
from .estimate import Errors, Estimate, joined
from .steps import Lane

Linear = Callable[[Array], Array]


def terms(x: Lane, more: Sequence[Lane], given: Sequence[Lanes]) -> Lane:
    """With the squares that a sum's own error follows."""
    square = maximum(x.value * x.value, F64.normal)  # a tiny term still counts
    return replace(x, squares=where(x.value.isfinite() & x.value.differs(0), square, 0))


def values(x: Lane, more: Sequence[Lane], given: Sequence[Lanes]) -> Lane:
    return Estimate(x.value)


def two_sum(a: Array, b: Array) -> tuple[Array, Array]:
    """The rounded sum, and its rounding error (Knuth)."""
    total = a + b
    share = total - b
    return total, np.where(np.isfinite(total), (a - share) + (b - (total - share)), 0)


def split(x: Estimate[Array], axes: tuple[int, ...], bits: int) -> tuple[Array, Array]:
    """As head + tail. Along the axes, the heads are multiples of one power of two, of so many bits."""
    finite = np.isfinite(x.value)
    top = np.frexp(np.where(finite, abs(x.value), 0).max(axes, keepdims=True, initial=0))[1]
    head = np.ldexp(np.rint(np.ldexp(x.value, bits - top)), top - bits)
    return head, np.where(finite, x.value - head, 0) + (0 if x.low is None else x.low)


def added(x: Estimate[Array], add: Linear, axes: tuple[int, ...], double: bool) -> Estimate[Array]:
    """`add` sums an array's elements along the axes, in any grouping. All of `x` has one shape."""
    if not double:
        return x.map(add)
    count = int(np.prod([x.value.shape[i] for i in axes]))
    value, low = two_sum(*map(add, split(x, axes, 52 - count.bit_length())))  # the heads add up exactly
    return replace(replace(x, low=None).map(add), value=value, low=low)


def plus(a: Estimate[Array], b: Estimate[Array]) -> Estimate[Array]:
    """Two parts of one sum."""
    found = joined([a, b], lambda pair: pair[0] + pair[1])
    if found.low is None:
        return found
    value, lost = two_sum(a.value, b.value)
    value, low = two_sum(value, found.low + lost)
    return replace(found, value=value, low=low)


def largest(x: Estimate[Array], axes: tuple[int, ...]) -> Estimate[Array]:
    """It has the errors of any element that a kernel could take for the maximum."""
    top = x.value.max(axes, keepdims=True)
    low = None if x.low is None else np.max(x.low, axes, keepdims=True, where=x.value == top, initial=-np.inf)
    if x.errors is None:
        return Estimate(top, None, low)
    rivals = x.value + 2 * x.errors.worst >= top - 2 * x.errors.worst.max(axes, keepdims=True)
    return Estimate(
        top, Errors(*(np.max(y, axes, keepdims=True, where=rivals, initial=0) for y in x.errors)), low
    )


def larger(a: Estimate[Array], b: Estimate[Array]) -> Estimate[Array]:
    """Two parts of one maximum."""
    return largest(joined([a, b], lambda pair: np.stack(np.broadcast_arrays(*pair))), (0,)).map(
        lambda x: x[0]
    )
