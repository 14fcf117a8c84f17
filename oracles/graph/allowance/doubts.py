"""What the first, quick analysis leaves out. All of it can only excuse, so it is tried only on a failure.

A decision within the error of its threshold has two right answers, and so has a step that overflows as the
reference is written. And in some sums the roundings are not random, but pull one way.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from ....core.call import Array
from ....core.compile.kernel import Kernel, Record, Slot
from ....core.compile.lanes import fma
from ....core.formats import F32, Format
from ....core.targets.select import machine
from ...conventions import STOCHASTIC
from ...numbers.axes import as_rows
from ...numbers.rounding import rounded
from ..nodes import BITWISE, TESTS, WHOLE, Node, rounds
from ..plain import STEPS, quantised
from .estimate import MARGIN, Estimate, joined, limit_of, widened

Values = Estimate[Array]


def _gap(x: Values) -> Array:
    """How far the other answer is."""
    assert x.other
    same = (x.value == x.other.value) | np.isnan(x.value)
    return np.where(same, 0, abs(x.other.value - x.value) + limit_of(x.other))


def either(x: Values) -> Values:
    """One estimate that covers both answers and all between, for a step that mixes many elements."""
    return widened(x, _gap(x)).or_else(None) if x.other else x


def _instead(x: Values, mask: Array, value: Array) -> Values:
    """With this other answer where the mask holds."""
    if not mask.any():
        return x
    return x.or_else(
        joined([Estimate(value), (x.other or x).or_else(None)], lambda pair: np.where(mask, *pair))
    )


def _decided(node: Node, args: Sequence[Values], y: Values) -> Values:
    a, reach = args[0].value, sum(map(limit_of, args))
    if node.op in WHOLE:
        low, high = STEPS[node.op](a - reach), STEPS[node.op](a + reach)
        if (several := high - low > (low if node.op == "binade" else 1)).any():
            y = widened(y, np.where(several, np.maximum(high - y.value, y.value - low), 0))
        return _instead(y, high > low, np.where(low == y.value, high, low))
    near = (abs(a - args[-1].value) <= reach) & (reach > 0)
    return _instead(y, near & (y.value == 0) if node.op == "reaches" else near, 1 - y.value)


def _quantised(fmt: Format, x: Values, y: Values) -> Values:
    """Either neighbour, where the error reaches the tie; and NaN, where some libraries give that."""
    # ml_dtypes converts a float64 by way of float32.
    reach = np.maximum(limit_of(x), np.nan_to_num(abs(rounded(x.value, F32) - x.value), posinf=0))
    if fmt.precision == 1:  # a tie has no even side; and in the first binade, libraries round all up
        first = (x.value > fmt.tiny) & (x.value < 1.5 * fmt.tiny)
        reach = np.maximum(
            reach, np.where(first, fmt.tiny / 2, np.minimum(abs(x.value), fmt.largest) * 2.0**-50)
        )
    least = x.value - reach if fmt.signed else np.maximum(x.value - reach, 0)
    low, high = quantised(least, fmt), quantised(x.value + reach, fmt)
    lost = np.isnan(rounded(x.value - reach, fmt)) | np.isnan(rounded(x.value + reach, fmt))
    return _instead(_from_to(y, low, quantised((low + high) / 2, fmt), high), lost, np.full_like(low, np.nan))


def _stochastic(node: Node, x: Values, y: Values) -> Values:
    """A `round` or a `quantise` that may go to either neighbour."""
    least, most, fmt = x.value - limit_of(x), x.value + limit_of(x), node.fmt
    if node.op == "round":
        return _from_to(y, np.floor(least), np.floor(least) + 1, np.ceil(most))
    least = least if fmt.signed else np.maximum(least, 0)
    low = np.where(least < 0, quantised(least, fmt, np.ceil), quantised(least, fmt, np.floor))
    high = np.where(most < 0, quantised(most, fmt, np.floor), quantised(most, fmt, np.ceil))
    lost = np.isnan(rounded(least, fmt, np.ceil)) | np.isnan(rounded(most, fmt, np.ceil))
    found = _from_to(y, low, quantised((low + high) / 2, fmt), high)
    return _instead(found, lost, np.full_like(low, np.nan))


def _from_to(y: Values, low: Array, between: Array, high: Array) -> Values:
    """With two neighbours as its answers; or if a number lies `between` them, the whole range."""
    if (several := (low < between) & (between < high)).any():
        y = widened(y, np.where(several, np.maximum(high - y.value, y.value - low), 0))
    return _instead(y, high > low, np.where(low == y.value, high, low))


def _overflowing(fmt: Format, y: Values) -> Values:
    beyond = np.isfinite(y.value) & (abs(y.value) + limit_of(y) > fmt.largest)
    return _instead(y, beyond, np.copysign(fmt.overflow, y.value))


def step(node: Node, args: Sequence[Values], run: Callable[[Sequence[Values]], Values]) -> Values:
    """An element-wise step, with the other answer that it inherits or brings."""
    y = run(args)
    if doubtful := [k for k, x in enumerate(args) if x.other]:
        y = y.or_else(run([x.other or x for x in args]))
    # Two doubts in one element have four answers. The mixed ones are covered by a wider limit.
    if doubtful[1:] and (several := sum(1 * (_gap(args[k]) != 0) for k in doubtful) > 1).any():  # type: ignore[union-attr]
        for k in doubtful:
            mixed = run([x.other or x if i == k else x for i, x in enumerate(args)])
            y = widened(y, np.where(several, _gap(y.or_else(mixed)), 0))
    if node.op in BITWISE and any(x.errors for x in args):  # bits have no neighbours
        return widened(y, np.where(sum(map(limit_of, args)) >= 1, np.inf, 0))
    if node.op in WHOLE and node.detail == STOCHASTIC:
        return _stochastic(node, args[0], y)
    if node.op == "quantise":
        return _quantised(node.fmt, args[0], y)
    if (node.op in WHOLE or node.op in TESTS - {"same", "isnan"}) and any(x.errors for x in args):
        return _decided(node, args, y)
    return _overflowing(node.fmt, y) if rounds(node) else y


def alike(terms: Array, axes: tuple[int, ...]) -> Array:
    """The chance that two terms of a sum along these axes are equal, of those that are not zero."""
    rows = np.sort(as_rows(terms, list(axes)), -1)
    again = np.zeros(rows.shape, bool)
    again[..., 1:] = (rows[..., 1:] == rows[..., :-1]) & (rows[..., 1:] != 0)
    places = np.arange(rows.shape[-1])
    pairs = 2 * (places - np.maximum.accumulate(np.where(again, 0, places), -1)).sum(-1)
    return _kept(pairs / np.maximum((rows != 0).sum(-1), 1) ** 2.0, terms, axes)


def _kept(sums: Array, terms: Array, axes: tuple[int, ...]) -> Array:
    return np.asarray(sums, float).reshape([1 if i in axes else n for i, n in enumerate(terms.shape)])


def repeated(x: Values, axes: tuple[int, ...]) -> Array:
    """The relative error of a sum along these axes that comes from equal terms, which are off alike."""
    if x.errors is None:
        return np.zeros((1,) * x.value.ndim)
    noise = x.errors.variance.sum(axes, keepdims=True) / np.square(x.value).sum(axes, keepdims=True)
    return np.asarray(MARGIN * np.sqrt(alike(x.value, axes) * np.nan_to_num(noise, nan=0, posinf=0)))


def drift(terms: Array, axes: tuple[int, ...], held: Format, scan: bool = False) -> Array:
    """The error of adding the terms one by one, in either direction. No other order suffers more.

    They are really added so, which shows small terms that are lost beside a large total. That is one
    throw of the dice, so two bounds are added: for the large partial sums of sorted terms, and for equal
    terms, which round alike.
    """
    rows = np.moveaxis(terms, axes[0], -1) if scan else as_rows(terms, list(axes))
    rows = np.where(np.isfinite(rows), rows, 0).astype(held.dtype)
    exact, found = rows.astype(np.longdouble if held.bits == 64 else float).cumsum(-1), np.zeros(())
    if scan:
        worst = np.maximum.accumulate(abs(rows.cumsum(-1, held.dtype).astype(float) - exact), -1)
        return np.asarray(MARGIN * np.moveaxis(worst, -1, axes[0]), float)
    for way in (rows, rows[..., ::-1]):
        found = np.maximum(found, abs(way.cumsum(-1, held.dtype)[..., -1].astype(float) - exact[..., -1]))
    unit, size = 2.0**-held.precision, _kept(abs(exact).sum(-1), terms, axes)
    likely = MARGIN * found + 4 * unit * np.sqrt(np.square(exact).sum(-1))
    return np.asarray(_kept(likely, terms, axes) + alike(terms, axes) * size * unit / 2)


def _add_product(total: Record, a: Record, b: Record) -> list[Record]:
    return [[fma(a[0], b[0], total[0])]]


_DOT = Kernel("a float32 dot product, term by term", [Slot("f32")] * 3, _add_product)


def drift_of_product(a: Array, b: Array, held: Format, left: int) -> Array:
    """`drift`, for a @ b; and that of tensor cores. `left` counts the sum's terms from these on.

    Tensor cores truncate each partial sum, which pulls by the sum of them all. Sorted terms make that large.
    """
    if held is not F32:
        return np.zeros((1,) * a.ndim)
    a, b = (np.where(np.isfinite(x), x, 0).astype(np.float32) for x in (a, b))
    exact = a.astype(float) @ b.astype(float)
    total = np.zeros(exact.shape, np.float32)
    factors = np.moveaxis(a, -1, 0)[..., None], np.moveaxis(b, -2, 0)[..., None, :]
    machine("cpu").fold(_DOT, total, [np.broadcast_to(x, (len(x), *total.shape)) for x in factors])
    partial_sums = (a * (left - np.arange(a.shape[-1], dtype=float))) @ b.astype(float)
    return np.asarray(MARGIN * abs(total - exact) + abs(partial_sums) * (2.0**-F32.precision / 4))


def pulled(total: Values, relative: Array, absolute: Array) -> Values:
    """A sum with the errors that `repeated` and `drift` have found."""
    finite = np.isfinite(total.value)
    return widened(replace(total, other=None), np.where(finite, relative * abs(total.value) + absolute, 0))
