"""Faults that no one formula stands for, known by where they strike and what they leave.

Lost results and zero signs are looked for last, where the ordinary results are right.
"""

from collections.abc import Iterator, Sequence
from itertools import combinations_with_replacement

import numpy as np

from ...core.call import Array
from ...core.formats import Format
from ...core.ops import SIGNATURES
from ...oracles.judge import marks
from ...oracles.numbers.tiers import as_double
from .evidence import SHARE, Exhibit, Fit, matches, spaced

# Their usual formulas hold an exponential, as a user's own op may.
EXPONENTIAL = frozenset({"tanh", "sigmoid", "softplus", "silu", "gelu", "softmax"})
FOCUSED = 32  # sums that are looked into, in one exhibit


def _extremes(sizes: list[Array], fmt: Format, exponential: bool) -> tuple[Array, Array]:
    """Where a product or quotient of two operands, or an exponential, overflows; and where one underflows."""
    logs = [np.log2(np.where(size == 0, np.nan, size)) for size in sizes]
    found = [x for a, b in combinations_with_replacement(logs, 2) for x in (a + b, a - b, b - a)]
    if exponential:
        found += [side * 2 * np.log2(np.e) * sizes[0] for side in (1, -1)]
    # Twice a product overflows a binade sooner.
    return np.any(np.array(found) >= fmt.emax, 0), np.any(np.array(found) < fmt.emin, 0)


def _ranges(x: Exhibit) -> tuple[Array, Array, Array, Array]:
    """The open failures with finite operands; and where an overflow, an underflow or a zero factor is."""
    exponential = x.call.op in EXPONENTIAL or x.call.op not in SIGNATURES.names
    if x.flat:
        over, under = _extremes(x.operands, x.call.fmt, exponential)
        return x.open & x.finite, over, under, np.zeros_like(over)
    seen, over, under, zero = np.zeros((4, len(x.got)), bool)
    for index in spaced(np.flatnonzero(x.open & x.finite), FOCUSED):
        small, _ = x.tested.judge.oracle.focus(x.call, x.output, int(index))
        sizes = abs(
            np.concatenate([as_double(y).reshape(-1) for y in small.arrays if y.dtype.kind not in "iu"])
        )
        ends = [np.array([size]) for size in (sizes.max(initial=0), sizes[sizes > 0].min(initial=1))]
        seen[index], zero[index] = (
            np.isfinite(sizes).all(),
            x.call.params.get("update") == "mul" and not sizes.all(),
        )
        (over[index],), (under[index],) = _extremes(ends, x.call.fmt, exponential)
    return seen, over, under, zero


def losses(exhibits: Sequence[Exhibit]) -> Iterator[str]:
    """How finite results came to be NaN, infinity or zero, where that is how most failures look."""
    columns = []
    for x in exhibits:
        seen, over, under, zero = _ranges(x)
        wild = ~np.isfinite(x.got)
        vanished = (x.got == 0) & (abs(x.exact) >= x.fmt.tiny)
        ways = (wild | vanished) & over, (wild | vanished) & under & ~over, wild & zero & ~over & ~under
        columns.append(np.array([wild | vanished, *ways])[:, seen])
    lost, *found = np.concatenate(columns, axis=1)
    if 2 * lost.sum() >= len(lost) and np.sum(found) >= SHARE * lost.sum():
        names = ("intermediate-overflow", "intermediate-underflow", "division-by-zero")
        yield from (name for name, way in zip(names, found, strict=True) if way.any())


def zero_sign(x: Exhibit) -> Fit:
    return Fit(x.fault == marks.ZERO_SIGN, x.open)


def _cancellation(x: Exhibit) -> Fit | None:
    """A small result with the absolute error of a result near one, as from 1 - tanh(x)^2 or log(1 + x)."""
    if not x.flat or len(x.call.inputs) > 1 or x.call.op in ("cast", "exp", "reciprocal"):
        return None
    unit = abs(as_double(x.call.arrays[-1])) if x.call.mode != "forward" else np.ones(len(x.got))
    unit = unit * np.maximum(x.operands[0], 1) if x.call.op in ("silu", "gelu") else unit
    error, step = abs(x.got - x.exact), 2.0 ** (1 - x.fmt.precision)
    agrees = (error <= 4 * step * unit) & (abs(x.exact) < unit / 2)
    return Fit(agrees, x.open & x.ordinary)


def cancels(exhibits: Sequence[Exhibit]) -> bool:
    # A formula that is merely a few ulps off fits that model too, but never loses many of its bits.
    grave = (
        x.open & x.ordinary & (abs(x.got - x.exact) > 2.0 ** (6 - x.fmt.precision) * x.scale)
        for x in exhibits
    )
    return any(lost.any() for lost in grave) and matches(_cancellation, exhibits)
