"""Faults that no one formula stands for, known by where they strike and what they leave.

Lost results and zero signs are looked for last, where the ordinary results are right.
"""

from collections.abc import Iterator, Sequence
from functools import partial
from itertools import combinations_with_replacement

import numpy as np

from ...core.call import Array
from ...core.formats import F32, Format, of
from ...core.ops import SIGNATURES
from ...oracles.bounds import accumulator
from ...oracles.judge import marks
from ...oracles.numbers.tiers import as_double
from .evidence import SHARE, Exhibit, Fit, matches, spaced

# Their usual formulas hold an exponential, as a user's own op may.
EXPONENTIAL = frozenset({"tanh", "sigmoid", "softplus", "silu", "gelu"})
NO_DIFFERENCES = frozenset({"cast", "exp", "reciprocal"})
SUMS = frozenset({"sum", "matmul"})
FOCUSED = 32  # sums that are looked into, in one exhibit


def _products(sizes: list[Array], fmt: Format) -> tuple[Array, Array]:
    """Where a product, a quotient or a reciprocal of the operands overflows; and where one underflows."""
    logs = [np.log2(np.where(size == 0, np.nan, size)) for size in sizes]
    found = np.array(
        [
            *(x for a, b in combinations_with_replacement(logs, 2) for x in (a + b, a - b, b - a)),
            *(-a for a in logs),
        ]
    )
    # Twice a product overflows a binade sooner. A complex formula overflows on a huge number before
    # its reciprocal can underflow.
    return np.any(found >= fmt.emax, 0), np.any(found < fmt.emin - 2 * (fmt.kind == "complex"), 0)


def _ranges(x: Exhibit) -> tuple[Array, Array, Array, Array]:
    """The open failures with finite operands; and where an overflow, an underflow or a zero factor is."""
    fmt, update = x.call.fmt, x.call.params.get("update")
    if x.flat:
        return x.open & x.finite, *_products(x.operands, fmt), np.zeros_like(x.open)
    seen, over, under, zero = np.zeros((4, len(x.got)), bool)
    for index in spaced(np.flatnonzero(x.open & x.finite), FOCUSED):
        small, _ = x.tested.judge.oracle.focus(x.call, x.output, int(index))
        values = np.concatenate([as_double(y) for y in small.arrays if of(y.dtype).floating], None)
        sizes, seen[index] = abs(values), True
        if x.call.op == "softmax":  # only a kernel that subtracts no maximum leaves the range
            top = (logits := as_double(small.inputs[0])).max()
            seen[index] = np.isfinite(logits).all()  # a mask brings faults of its own
            over[index], under[index] = (
                top + np.log(len(values)) > np.log(fmt.largest),
                top < np.log(fmt.normal),
            )
        elif np.isfinite(sizes).all():
            ends = [np.array([size]) for size in (sizes.max(initial=0), sizes[sizes > 0].min(initial=1))]
            (over[index],), (under[index],) = _products(ends, fmt)
            zero[index] = update == "mul" and not sizes.all()
    return seen, over, under, zero


def _lost(x: Exhibit) -> Array:
    return np.asarray(~np.isfinite(x.got) | ((x.got == 0) & (abs(x.exact) >= x.fmt.tiny)))


def _exponential_overflows(exhibits: Sequence[Exhibit]) -> bool:
    """Whether results are lost from just where e^|x| or e^(2|x|) overflows. An underflow sets in later."""
    failing = [x.open & x.finite for x in exhibits]
    lost = np.concatenate([x.operands[0][bad & _lost(x)] for x, bad in zip(exhibits, failing, strict=True)])
    if not len(lost) or 2 * len(lost) < sum(bad.sum() for bad in failing):
        return False
    onsets = (np.log(fmt.largest) / k for fmt in (exhibits[0].call.fmt.part, F32) for k in (1, 2))
    return any(0.995 * onset <= lost.min() <= 1.05 * onset for onset in onsets)


def losses(exhibits: Sequence[Exhibit]) -> Iterator[str]:
    """How finite results came to be NaN, infinity or zero, where that is how most failures look."""
    call = exhibits[0].call
    if all(x.flat for x in exhibits) and (call.op in EXPONENTIAL or call.op not in SIGNATURES.names):
        if _exponential_overflows(exhibits):
            yield "intermediate-overflow"
            return
        if call.op in EXPONENTIAL:
            return
    if call.op in SUMS:  # a sound sum may overflow on the way, so that is never the fault
        return
    columns = []
    for x in exhibits:
        seen, over, under, zero = _ranges(x)
        lost, wild = _lost(x), ~np.isfinite(x.got)
        # Where both may have happened, an element fits, and speaks for neither.
        ways = lost & over & ~under, lost & under & ~over, wild & zero & ~over & ~under
        columns.append(np.array([lost, lost & (over | under | zero), *ways])[:, seen])
    lost, fits, *found = np.concatenate(columns, axis=1)
    if 2 * lost.sum() >= len(lost) and fits.sum() >= SHARE * lost.sum():
        names = ("intermediate-overflow", "intermediate-underflow", "division-by-zero")
        yield from (name for name, way in zip(names, found, strict=True) if way.any())


def zero_sign(x: Exhibit) -> Fit:
    return Fit(x.fault == marks.ZERO_SIGN, x.open)


def _unit(x: Exhibit) -> Array:
    """The size of the numbers that a formula would subtract."""
    unit = abs(as_double(x.call.arrays[-1])) if x.call.mode != "forward" else np.ones(len(x.got))
    return unit * np.maximum(x.operands[0], 1) if x.call.op in ("silu", "gelu") else unit


def _cancellation(step: float, x: Exhibit) -> Fit:
    """A small result with the absolute error of a result near one, as from 1 - tanh(x)^2 or log(1 + x)."""
    unit = _unit(x)
    allowed = 4 * step * unit + abs(x.exact) * 2.0**-x.fmt.precision
    return Fit((abs(x.got - x.exact) <= allowed) & (abs(x.exact) < unit / 2), x.open & x.ordinary)


def _is_rounding_noise(step: float, exhibits: Sequence[Exhibit]) -> bool:
    """Whether the errors are about a rounding of 1, either way. Those of a wrong formula keep to one side."""
    errors = np.concatenate(
        [
            ((abs(x.got) - abs(x.exact)) / (step * _unit(x)))[x.open & x.ordinary & (x.got != 0)]
            for x in exhibits
        ]
    )
    return len(errors) >= 12 and 0.2 <= (errors > 0).mean() <= 0.8 and bool(np.median(abs(errors)) >= 1 / 32)


def cancels(exhibits: Sequence[Exhibit]) -> bool:
    exhibits = [x for x in exhibits if x.flat and len(x.call.inputs) == 1 and x.call.op not in NO_DIFFERENCES]
    # A formula that is merely a few ulps off fits that model too, but never loses many of its bits.
    grave = (
        x.open & x.ordinary & (abs(x.got - x.exact) > 2.0 ** (6 - x.fmt.precision) * x.scale)
        for x in exhibits
    )
    if not any(lost.any() for lost in grave):
        return False
    steps = {2.0 ** (1 - fmt.precision) for fmt in (exhibits[0].fmt, accumulator(exhibits[0].fmt, ()))}
    return any(
        _is_rounding_noise(step, exhibits) and matches(partial(_cancellation, step), exhibits)
        for step in sorted(steps)
    )
