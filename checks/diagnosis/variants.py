"""Faults whose outputs are right for another question: other inputs, another sign, another convention."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial

import numpy as np

from ...core.call import Array
from ...core.formats import BF16, C64, F16, F32, Format
from ...oracles.bounds import TF32_BITS
from ...oracles.judge import marks
from ...oracles.judge.escalate import flush
from ...oracles.numbers.rounding import rounded, to_format
from ...oracles.numbers.tiers import as_double
from .evidence import Exhibit, Fit, Model

# Conventions of scatter that change which answer is right, and loosen no bound.
CHOICES = ("any-duplicate", "gradient-to-duplicates", "gradient-to-ties", "ignore-nan")
_TF32 = replace(F32, name="tf32", precision=TF32_BITS)


def _other_answer(x: Exhibit, agrees: Array) -> Fit:
    """For a fault that changes every result: it must show wherever nothing else can interfere."""
    return Fit(agrees, x.ordinary & (x.failed | ~agrees))


def _flushed_results(x: Exhibit) -> Fit:
    zero = x.got == 0
    # A result that rounds up to the smallest normal number may be kept.
    below = (abs(x.exact) < x.fmt.normal) & (abs(x.exact) >= x.fmt.tiny) & (abs(x.got) != x.fmt.normal)
    # A kernel that zeroes small normal results too has another fault.
    above = zero & x.open & (abs(x.exact) >= x.fmt.normal) & (abs(x.exact) < 2**8 * x.fmt.normal)
    return Fit(
        zero & (abs(x.exact) < x.fmt.normal) & (x.fault != marks.ZERO_SIGN),
        x.finite & (above | below & (x.failed | ~zero)),
    )


def _flushed_inputs(x: Exhibit) -> Fit | None:
    flushed = x.call.map(flush)
    if all(a.tobytes() == b.tobytes() for a, b in zip(flushed.arrays, x.call.arrays, strict=True)):
        return None
    other = x.tested.estimates(flushed)[x.output]
    if other is None:
        return None
    moved = (other.value != x.exact) & ~np.isnan(x.exact) & (x.fault != marks.ZERO_SIGN)
    agrees = x.passes(flushed, judge=x.tested.judge_allowing("flush-subnormals", "zero-sign"))
    if not x.flat:  # that convention also widens a sum's bound, which other faults then pass
        agrees &= (x.got == 0) | x.passes(flushed)
    # Where flushing only makes the result zero or infinite, an underflow on the way does the same.
    return Fit(
        moved & (agrees | np.isnan(other.scale)), moved & ~np.isnan(other.scale) & (x.failed | ~agrees)
    )


def _saturated(x: Exhibit) -> Fit:
    beyond = (abs(x.exact) > x.fmt.largest) & (x.got == np.copysign(x.fmt.largest, x.exact.real))
    return Fit(beyond, np.isfinite(x.exact) & (abs(x.exact) * (1 - 2.0**-x.fmt.precision) > x.fmt.largest))


def _conjugation(x: Exhibit) -> Fit | None:
    judge = x.tested.judge
    if x.call.mode != "vjp" or x.fmt.kind != "complex":
        return None
    return _other_answer(x, x.passes(judge=replace(judge, conjugates=not judge.conjugates)))


def _negated(x: Exhibit) -> Fit:
    return _other_answer(x, x.passes(got=np.asarray(-x.stored)))


def _without_tangent(k: int, x: Exhibit) -> Fit | None:
    tangents = x.call.tangents
    if sum(t is not None for t in tangents) < 2 or k >= len(tangents) or tangents[k] is None:
        return None
    zeroed = (*tangents[:k], np.zeros_like(tangents[k]), *tangents[k + 1 :])
    return _other_answer(x, x.passes(replace(x.call, tangents=zeroed)))


def _narrowed(fmt: Format, x: Exhibit) -> Fit | None:
    """The whole op in a narrower format."""
    if fmt.kind != x.fmt.kind or fmt.precision >= x.fmt.precision or x.fmt is not x.call.fmt:
        return None
    narrow = to_format(x.got, fmt)
    fits = (as_double(narrow) == x.got) | np.isnan(x.got)
    if fits[x.ordinary].sum() < x.ordinary.sum() / 2:
        return Fit(np.zeros_like(fits), x.ordinary)
    call = x.call.map(lambda y: to_format(y, fmt) if y.dtype == x.fmt.dtype else y)
    reach = [(y >= fmt.normal) & (y <= fmt.largest) for y in (abs(x.exact), *x.operands)]
    agrees = fits & x.passes(replace(call, fmt=fmt), narrow.reshape(x.stored.shape))
    return Fit(agrees, np.logical_and.reduce([_other_answer(x, agrees).tells, *reach]))


def _in_tf32(whole: Callable[[Array], Array], x: Exhibit) -> Fit | None:
    """The result is right for operands of 11 bits."""
    if x.call.op != "matmul" or x.call.fmt is not F32:
        return None
    cut = x.call.map(lambda y: rounded(as_double(y), _TF32, whole).astype(y.dtype))
    return Fit(x.passes(cut), x.failed & x.ordinary)


def _choice(name: str, x: Exhibit) -> Fit | None:
    if "update" not in x.call.params:
        return None
    # An overflow passes under several conventions, and shows none of them.
    agrees = x.passes(judge=x.tested.judge_allowing(name)) & ~(np.isinf(x.got) & x.finite)
    return Fit(agrees, x.failed & (x.ordinary | agrees))


def _quaternion_inverse(x: Exhibit) -> Fit | None:
    whole = x.whole
    if whole.params.get("overload") != "scalar/quaternion" or whole.mode != "forward":
        return None
    a, q = map(as_double, whole.inputs)
    predicted = (a[..., None] * q * [-1, -1, -1, 1] / (q * q).sum(-1, keepdims=True)).reshape(-1)[x.places]
    agrees = abs(x.got - predicted) <= 8 * 2.0**-x.fmt.precision * abs(predicted) + x.fmt.tiny
    modest = np.broadcast_to(
        (abs(np.log2(abs(q))) <= 4).all(-1, keepdims=True), np.broadcast_shapes((*a.shape, 1), q.shape)
    )
    return Fit(agrees, x.ordinary & modest.reshape(-1)[x.places])


def models(conjugates: bool) -> Iterator[tuple[str, Model]]:
    yield "missing-conjugate" if conjugates else "conjugate", _conjugation
    yield "wrong-sign", _negated
    yield from (("missing-term", partial(_without_tangent, k)) for k in range(3))
    yield from (("narrow-precision", partial(_narrowed, fmt)) for fmt in (BF16, F16, F32, C64))
    yield "quaternion-inverse", _quaternion_inverse
    yield from ((name, partial(_choice, name)) for name in CHOICES)


def tensor_cores() -> Iterator[Model]:
    """Hardware truncates its operands, and libraries round them first, with ties either way."""
    return (partial(_in_tf32, whole) for whole in (np.floor, np.rint, lambda ulps: np.floor(ulps + 0.5)))


def at_the_ends() -> Iterator[tuple[str, Model]]:
    yield "flushed-subnormals", _flushed_inputs  # first, since it also leaves zeros for normal results
    yield "flushed-subnormals", _flushed_results
    yield "saturation", _saturated
