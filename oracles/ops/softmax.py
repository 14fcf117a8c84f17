"""y = e^x / sum(e^x) along an axis. Its Jacobian is symmetric: both derivatives are y (t - sum(y t))."""

from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from math import inf, nan, prod

import numpy as np

from ...core.call import Array, Budget, Call, Check, Shape, Target
from ...core.formats import Format
from ...core.shapes import resolve_axes
from ..bounds import Reach, accumulator, excusing_overflow, is_probe, roundings, sum_bound, unspecified
from ..graph.boxes import Box, cut, element, tiles, whole, within
from ..graph.nodes import Node, apply, argmax, detach, gather, largest, total
from ..graph.parts import PART
from ..graph.tiered import Tiered, is_number
from ..graphed import Derived, Graphed
from ..inputs.draw import Draw
from ..inputs.logits import Logits
from ..numbers.tiers import Tier, as_double
from ..oracle import Expected, Standard
from ..reductions.filters import filter_of

# This far below the row's maximum, e^x times any float is under 2^-800 of the smallest subnormal: it is zero.
_DEAD = 2048
# In roundings: two exponentials of 3 ulps and a quotient of 2.5, as OpenCL bounds them.
_STEPS = 17
_FILTER_FROM = 2**18  # elements


@lru_cache(maxsize=1024)
def _scale(y: Node, t: Node, axis: int) -> Node:
    """The magnitudes of a derivative's terms, y (|t| + sum(y |t|)). `y` is the weights times an inverse."""
    weights, inverse = y.args
    # 1 + 2^-40 moves the scale off a power of two, where an interval could never tell which ulp it has.
    return y * (abs(t) * (1 + 2.0**-40) + total(abs(t) * weights, [axis]) * inverse)


class _Rows:
    """In plain float64, what the bounds need to know of the rows of x, and of one element or all."""

    def __init__(self, tier: Tier, x: Array, axis: int, box: Box | None) -> None:
        # Finite differences give exact numbers.
        near = np.vectorize(lambda z: float(z.estimate()))(x) if is_number(x) else x
        self.axis, self.box, top = axis, box, near.max(axis, keepdims=True)
        self.regular, self.lost, self.depth = np.isfinite(top), np.isnan(top), top - near
        self.x, self.live, self.count = x, self.depth < _DEAD, np.full(top.shape, x.shape[axis])
        if not self.live.all():
            others = np.where(self.regular, -inf, nan)
            self.x = np.where(self.live, x, tier.load(others) if is_number(x) else others)
            self.depth, self.count = np.where(self.live, self.depth, 0), self.sum(self.live)
        self.by_row = _STEPS + 3 * np.log(np.maximum(self.count, 1))

    def sum(self, x: Array) -> Array:
        return np.asarray(x.sum(self.axis, keepdims=True))

    def dot(self, *factors: Array) -> Array:
        """The sums of their products, with no array made on the way."""
        rows = (x.swapaxes(self.axis, -1) for x in factors)
        sums = np.einsum(",".join(["...i"] * len(factors)) + "->...", *rows)
        return np.asarray(sums[..., None].swapaxes(self.axis, -1))

    def own(self, x: Array) -> Array:
        """The part of an array, by element or by row, that belongs to the box."""
        return x if self.box is None else cut(x, within(self.box, x.shape))

    def roundings(self, more: Array | float = 0) -> Array:
        """How many roundings each y in the box may be off by, besides those of the sum; and `more`.

        x - max, log2(e) and their product are each rounded, which the exponential magnifies by the depth.
        The depth is max - x, and its mean, weighted by y, is below log(n).
        """
        count: Array = 3 * self.own(self.depth)
        count += self.own(self.by_row + more)
        return count


def _step_format(fmt: Format, standard: Standard) -> Format:
    return fmt if "narrow-steps" in standard.allow else accumulator(fmt, ())


def _forward(tier: Tier, fmt: Format, standard: Standard, graph: Derived, rows: _Rows) -> Expected:
    own = rows.own
    value = scale = Tiered(tier, [rows.x]).numbers(graph.value, rows.box)
    if not rows.regular.all():  # a row with a NaN must give NaN; other such rows are unspecified
        scale = np.where(own(rows.regular), value, tier.load(np.where(own(rows.lost), 0, nan)))
    # Where every element is at the maximum or _DEAD below it, each term of the sum is 1 or 0.
    probe = is_probe(fmt, standard.allow, rows.depth.max(rows.axis, keepdims=True) == 0, rows.count)
    steps = _step_format(fmt, standard)
    bound = roundings(rows.roundings(), steps).then(
        sum_bound(fmt, standard.allow, own(np.where(probe, 1, rows.count)))
    )
    return Expected(value, scale, np.asarray(bound.slack), np.array(4.0 * (steps.emin == fmt.emin)))


def _derivative(
    tier: Tier, fmt: Format, standard: Standard, graph: Derived, rows: _Rows, given: Array
) -> Expected:
    own, finite = rows.own, np.isfinite(given)
    specified = rows.regular & finite.all(rows.axis, keepdims=True)
    t = given if specified.all() else np.where(specified, given, 0)
    values = Tiered(tier, [rows.x, t])
    value = values.numbers(graph.outputs[0], rows.box)
    scale = values.numbers(_scale(graph.value, graph.leaves[1], rows.axis), rows.box)
    scale = unspecified(tier, scale, own(~specified))

    # In place where it can be, since these passes over a long array take as long as its exact values do.
    y, size, n = np.negative(rows.depth), abs(t), own(rows.count)
    np.exp(y, out=y)
    if masked := not rows.live.all():
        y *= rows.live
    y /= np.maximum(rows.sum(y), 1)
    size /= (unit := np.maximum(size.max(rows.axis, keepdims=True), 1))  # so that no sum below overflows
    mean, every = rows.dot(y, size), rows.dot(size, rows.live) if masked else rows.sum(size)
    # The mean is off by the roundings of its terms, each by its share.
    in_mean = (3 * rows.dot(y, size, rows.depth) + rows.by_row * mean) / np.maximum(mean, 1e-290)
    y, size, unit, mean, every = map(own, (y, size, unit, mean, every))
    steps = _step_format(fmt, standard)
    # There are three sums: that of the weights counts in y and in the mean, and the mean is one itself.
    # A backward pass starts from y in the dtype. Each y, y t, their sum and the difference are rounded to it.
    later = sum_bound(fmt, standard.allow, 3 * n + 1).then(roundings(5, fmt))
    slack = roundings(rows.roundings(in_mean), steps).then(later).slack
    # A subnormal y is off by a few of the smallest numbers, which t magnifies.
    off = 2.0**fmt.precision if "flush-subnormals" in standard.allow else 4 if steps.emin == fmt.emin else 0.5
    floor = y * (every + n / unit)
    floor += size
    floor += mean + 2 / unit
    floor *= unit
    floor *= off
    np.minimum(floor, 2.0**1000, out=floor)

    def reach() -> Reach:  # of t less its mean, which may have either sign
        return Reach(far := (size + every) * unit, far)

    expected = excusing_overflow(tier, Expected(value, scale, np.asarray(slack), floor), standard, fmt, reach)
    if specified.all():
        return expected
    # One direction that is not finite enters the mean, and so every element that is not masked.
    reached = (rows.live & ~finite).any(rows.axis, keepdims=True) & (rows.count > 1)
    return expected.never_finite(tier, own(reached) & own(rows.live))


class Softmax(Graphed):
    name, axis_param = "softmax", "axis"

    def budget(self, check: Check, output: str, allow: frozenset[str], target: Target) -> Budget:
        reason = "one rounding, plus what x - max, the exponentials and any order of summation may add"
        if check.mode == "forward":
            return Budget(0.5, "flat", reason)
        return Budget(0.5, "terms", f"{reason}; y and each later step may be rounded to the dtype")

    @staticmethod
    def forward(x: Node, axis: int) -> Node:
        axes = resolve_axes("softmax", [axis], x.shape)
        weights = apply("exp", x - detach(largest(x, axes)))
        return weights * (1 / total(weights, axes))

    @staticmethod
    def direction(t: Node, x: Node, axis: int) -> Node:
        """Less the largest element's, which changes nothing, but gives a constant t an exact zero."""
        return t - gather(t, argmax(x, axis % x.ndim), axis % x.ndim)

    def held(self, tier: Tier, call: Call, standard: Standard, output: int, index: int | None) -> Expected:
        x, *t = map(as_double, call.arrays)
        rows = _Rows(
            tier, x, call.params["axis"] % x.ndim, None if index is None else element(x.shape, index)
        )
        return (_derivative if t else _forward)(tier, call.fmt, standard, self.graph(call, 2), rows, *t)

    def boxes(self, call: Call, shape: Shape) -> Iterable[Box]:
        return tiles(whole(shape), PART, [call.params["axis"] % len(shape)])

    def longest_row(self, check: Check, shapes: Sequence[Shape]) -> int:
        return prod(shapes[0][i] for i in resolve_axes("softmax", [check.params["axis"]], shapes[0]))

    def filter_for(self, call: Call) -> Tier | None:
        return filter_of(call) if call.inputs[0].size >= _FILTER_FROM else None

    def generate(self, draw: Draw) -> Iterator[Call]:
        return Logits(draw).calls()


ORACLE = Softmax()
