"""Reductions and scans. Each keeps its axes, at length one, and takes them counted from the start."""

import math
from collections.abc import Callable, Sequence

import numpy as np

from ....core.formats import BOOL, INT64, Format
from .. import nodes
from ..nodes import Node, cast, largest, named, reshape, scalar, total, where, with_rule, working
from .arithmetic import equal, exp, isinf, log, negation, power, sqrt, taken, truth, widened
from .shapes import pad, part

Combine = Callable[[Node, Node], Node]


def count(x: Node, axes: Sequence[int]) -> int:
    return math.prod(x.shape[i] for i in axes)


def summed(x: Node, axes: Sequence[int], fmt: Format) -> Node:
    return total(taken(x, fmt), axes, fmt) if fmt.floating else cast(total(cast(x, fmt), axes), fmt)


def running_sum(x: Node, axis: int, fmt: Format) -> Node:
    if not x.ndim:
        return cast(x, fmt)
    return (
        nodes.cumsum(taken(x, fmt), axis, fmt)
        if fmt.floating
        else cast(nodes.cumsum(cast(x, fmt), axis), fmt)
    )


def mean(x: Node, axes: Sequence[int]) -> Node:
    """In the format of `x`, with the count in float32 or wider."""
    return nodes.apply("div", total(x, axes), scalar(count(x, axes), working(x.fmt)), fmt=x.fmt)


def moments(x: Node, axes: Sequence[int], correction: float = 0) -> tuple[Node, Node, Node]:
    """The mean, the distances from it, and the variance, in two passes."""
    with named("mean"):
        centre = mean(x, axes)
    centred = x - centre
    with named("variance"):
        freedom = scalar(max(count(x, axes) - correction, 0), working(x.fmt))
        return centre, centred, nodes.apply("div", total(centred * centred, axes), freedom, fmt=x.fmt)


def extreme(x: Node, axes: Sequence[int], least: bool = False, first: bool = False) -> Node:
    if not count(x, axes):
        raise ValueError("an empty array has no largest or smallest element")
    if not axes:
        return x
    return -largest(-x, axes, first) if least else largest(x, axes, first)


def place_of_extreme(x: Node, axis: int | None, least: bool = False) -> Node:
    """With no axis, the place in the flattened array."""
    if axis is None or not x.ndim:
        return reshape(place_of_extreme(reshape(x, [x.size]), 0, least), [1] * x.ndim)
    return nodes.argmax(-x if least else x, axis)


def any_of(x: Node, axes: Sequence[int]) -> Node:
    return total(truth(x), axes) > 0


def all_of(x: Node, axes: Sequence[int]) -> Node:
    return negation(any_of(negation(x), axes))


def folded(x: Node, axes: Sequence[int], combine: Combine, neutral: float) -> Node:
    """In pairs, so the graph grows with the logarithm of the length."""
    for axis in axes:
        while (n := x.shape[axis]) != 1:
            x = pad(x, axis, 0, n % 2 if n else 2, fill=(neutral, neutral))
            x = combine(part(x, axis, 0, x.shape[axis] // 2), part(x, axis, x.shape[axis] // 2))
    return x


def scanned(x: Node, axis: int, combine: Combine) -> Node:
    """Sklansky's scan: in blocks that double, the upper half takes in the last of the lower.

    By `gather`, since with slices the boxes that a result depends on would multiply at each level.
    """
    if not x.ndim or (n := x.shape[axis]) < 2:
        return x
    places = np.arange(n).reshape([n if i == axis else 1 for i in range(x.ndim)])
    for half in (1 << level for level in range((n - 1).bit_length())):
        last = nodes.gather(x, nodes.constant(np.maximum(places // half * half - 1, 0)), axis)
        x = where(nodes.constant(places & half != 0), combine(last, x), x)
    return x


def _factors(x: Node, fmt: Format) -> Node:
    return cast(cast(x, fmt), fmt if fmt.floating else INT64)


def product(x: Node, axes: Sequence[int], fmt: Format) -> Node:
    """Each partial product may be rounded to `fmt`, as it is in both libraries."""
    return cast(folded(_factors(x, fmt), axes, Node.__mul__, 1), fmt)


def running_product(x: Node, axis: int, fmt: Format) -> Node:
    return cast(scanned(_factors(x, fmt), axis, Node.__mul__), fmt)


def norm(x: Node, axes: Sequence[int], order: float = 2) -> Node:
    """In the format of `x`."""
    if math.isinf(order):
        return extreme(abs(x), axes, least=order < 0)
    if order in (0, 1):
        return total(abs(x), axes) if order else cast(total(cast(x, BOOL), axes), x.fmt)
    sums = total(x * x if order == 2 else power(abs(x), scalar(order, x.fmt)), axes)
    # A norm of zero has the derivative zero, where the root's own is infinite.
    safe = where(zero := equal(sums, 0), 1, sums)
    return where(zero, 0, sqrt(safe) if order == 2 else power(safe, scalar(1 / order, x.fmt)))


def softmax(x: Node, axes: Sequence[int]) -> Node:
    wide = widened(x)
    weights = exp(wide - largest(wide, axes))
    return with_rule("softmax", cast(weights / total(weights, axes), x.fmt), x, axes)


def log_softmax(x: Node, axes: Sequence[int]) -> Node:
    wide = widened(x)
    shifted = wide - largest(wide, axes)
    # Along the last axis, PyTorch's CPU kernel keeps the sum and its logarithm in the dtype.
    sums = total(exp(shifted), axes, x.fmt if list(axes) == [x.ndim - 1] else wide.fmt)
    return with_rule("log_softmax", cast(shifted - log(sums), x.fmt), x, axes)


def logsumexp(x: Node, axes: Sequence[int], terms: Format | None = None) -> Node:
    """PyTorch has no kernel for it, so each of its steps rounds to the format of `x`, or of `terms`."""
    top = largest(x, axes)
    sums = total(cast(exp(x - top), terms or x.fmt), axes, x.fmt)
    return with_rule("logsumexp", where(isinf(top), top, log(sums) + top), x, axes)
