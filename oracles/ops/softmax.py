"""y = e^x / sum(e^x) along an axis. Its Jacobian is symmetric: both derivatives are y (t - sum(y t))."""

from collections.abc import Iterator, Sequence
from math import nan

import numpy as np

from ...core.call import Array, Budget, Call, Check, Target
from ...core.formats import Format
from ...core.shapes import resolve_axes
from ..bounds import Reach, accumulator, excusing_overflow, is_probe, roundings, sum_bound, unspecified
from ..functions.primitives import exp
from ..inputs.draw import Draw
from ..inputs.logits import Logits
from ..numbers.axes import as_rows, from_rows
from ..numbers.real import Real
from ..numbers.tiers import Tier, as_double
from ..oracle import Expected, Oracle, Standard

# This far below the row's maximum, e^x times any float is under 2^-800 of the smallest subnormal: it is zero.
_DEAD = 2048
# In roundings: two exponentials of 3 ulps and a quotient of 2.5, as OpenCL bounds them.
_STEPS = 17


def _weight(x: Real, top: Real, live: Real) -> Real:
    return exp(x - top) * live


def _share(weight: Real, total: Real) -> Real:
    return weight / total


def _moments(weight: Real, t: Real, pivot: Real) -> tuple[Real, Real]:
    return weight * (t - pivot), weight * abs(t)


def _means(total: Real, moment: Real, size: Real) -> tuple[Real, ...]:
    """The mean of t is taken about the largest element's, so that a constant t gives an exact zero."""
    inverse = 1 / total
    return inverse, moment * inverse, size * inverse


def _slope(weight: Real, t: Real, pivot: Real, *means: Real) -> tuple[Real, Real]:
    inverse, mean, size = means
    y = weight * inverse
    # 1 + 2^-40 moves the scale off a power of two, where an interval could never tell which ulp it has.
    return y * (t - pivot - mean), y * (abs(t) * (1 + 2.0**-40) + size)


class _Rows:
    """Rows of x, and in plain float64 what the bounds need to know of them."""

    def __init__(self, x: Array) -> None:
        # Finite differences give exact numbers.
        self.near = np.vectorize(lambda z: float(z.estimate()))(x) if x.dtype == object else x
        self.x, top = x, self.near.max(-1, keepdims=True)
        self.regular, self.lost = np.isfinite(top), np.isnan(top)
        self.top = np.where(self.regular, top, 0.0)
        self.live = (self.top - self.near < _DEAD) & self.regular
        self.depth = np.where(self.live, self.top - self.near, 0)
        self.count = self.live.sum(-1, keepdims=True)

    def weights(self, tier: Tier) -> Array:
        x = self.x if self.x.dtype == object and self.live.all() else np.where(self.live, self.x, self.top)
        weights: Array = tier.map(_weight, x, self.top, np.where(self.regular, self.live, nan))
        return weights

    def roundings(self) -> Array:
        """How many roundings y may be off by, besides those of the sum.

        x - max, log2(e) and their product are each rounded, which the exponential magnifies by the depth.
        The depth is max - x, and its mean, weighted by y, is below log(n).
        """
        return np.asarray(_STEPS + 3 * (self.depth + np.log(np.maximum(self.count, 1))))


def _step_format(fmt: Format, standard: Standard) -> Format:
    return fmt if "narrow-steps" in standard.allow else accumulator(fmt, ())


def _forward(tier: Tier, fmt: Format, standard: Standard, found: _Rows) -> Expected:
    weights = found.weights(tier)
    value = scale = tier.map(_share, weights, tier.total(weights)[..., None])
    if not found.regular.all():  # a row with a NaN must give NaN; other such rows are unspecified
        scale = np.where(found.regular, value, tier.load(np.where(found.lost, 0, nan)))
    # Where every element is at the maximum or _DEAD below it, each term of the sum is 1 or 0.
    probe = is_probe(fmt, standard.allow, ~found.depth.any(-1, keepdims=True), found.count)
    steps = _step_format(fmt, standard)
    bound = roundings(found.roundings(), steps).then(
        sum_bound(fmt, standard.allow, np.where(probe, 1, found.count))
    )
    return Expected(value, scale, np.asarray(bound.slack), np.array(4.0 * (steps.emin == fmt.emin)))


def _derivative(tier: Tier, fmt: Format, standard: Standard, found: _Rows, given: Array) -> Expected:
    weights = found.weights(tier)
    specified = found.regular & np.isfinite(given).all(-1, keepdims=True)
    t = np.where(specified, given, 0)
    pivot = np.take_along_axis(t, found.near.argmax(-1, keepdims=True), -1)
    sums = tier.total(np.stack([weights, *tier.map(_moments, weights, t, pivot)]))
    value, scale = tier.map(_slope, weights, t, pivot, *tier.map(_means, *sums[..., None]))
    scale = unspecified(tier, scale, ~specified)

    y = np.exp(-found.depth) * found.live
    y /= np.maximum(y.sum(-1, keepdims=True), 1)
    unit = np.maximum(abs(t).max(-1, keepdims=True), 1)
    size = abs(t) / unit  # so that no sum below overflows
    mean = (y * size).sum(-1, keepdims=True)
    in_mean = (y * size * found.roundings()).sum(-1, keepdims=True) / np.maximum(mean, 1e-290)
    steps = _step_format(fmt, standard)
    # There are three sums: that of the weights counts in y and in the mean, and the mean is one itself.
    sums_bound = sum_bound(fmt, standard.allow, 3 * found.count + 1)
    # A backward pass starts from y in the dtype. Each y, y t, their sum and the difference are rounded to it.
    slack = roundings(found.roundings() + in_mean, steps).then(sums_bound).then(roundings(5, fmt)).slack
    # A subnormal y is off by a few of the smallest numbers, which t magnifies.
    off = 2.0**fmt.precision if "flush-subnormals" in standard.allow else 4 if steps.emin == fmt.emin else 0.5
    total = (size * found.live).sum(-1, keepdims=True)
    floor = np.minimum(off * ((size + mean + y * total) * unit + 2 + y * found.count), 2.0**1000)
    reach = (size + total) * unit  # of t less its mean, which may have either sign
    expected = Expected(value, scale, np.asarray(slack), floor)
    expected = excusing_overflow(tier, expected, standard, fmt, lambda: Reach(reach, reach))
    # One direction that is not finite enters the mean, and so every element that is not masked.
    reached = (found.live & ~np.isfinite(given)).any(-1, keepdims=True) & (found.count > 1)
    return expected.never_finite(tier, reached & found.live)


class Softmax(Oracle):
    name, axis_param = "softmax", "axis"

    def budget(self, check: Check, output: str, allow: frozenset[str], target: Target) -> Budget:
        reason = "one rounding, plus what x - max, the exponentials and any order of summation may add"
        if check.mode == "forward":
            return Budget(0.5, "flat", reason)
        return Budget(0.5, "terms", f"{reason}; y and each later step may be rounded to the dtype")

    def expected(self, tier: Tier, call: Call, standard: Standard) -> Sequence[Expected | None]:
        shape = call.inputs[0].shape
        if not call.inputs[0].size:
            return [Expected(tier.load(np.zeros(shape)))]
        axes = resolve_axes(call.op, [call.params["axis"]], shape)
        x, *t = (as_rows(as_double(y), axes) for y in call.arrays)
        with np.errstate(all="ignore"):
            found = (_derivative if t else _forward)(tier, call.fmt, standard, _Rows(x), *t)
        return [found.rearranged(lambda y: from_rows(y, shape, axes), lambda y: as_rows(y, axes))]

    def focus(self, call: Call, output: int, index: int) -> tuple[Call, int]:
        shape = call.inputs[0].shape
        (axis,), place = resolve_axes(call.op, [call.params["axis"]], shape), np.unravel_index(index, shape)
        key = tuple(slice(None) if i == axis else slice(at, at + 1) for i, at in enumerate(place))
        return call.map(lambda x: x[key].copy()), int(place[axis])

    def generate(self, draw: Draw) -> Iterator[Call]:
        return Logits(draw).calls()


ORACLE = Softmax()
