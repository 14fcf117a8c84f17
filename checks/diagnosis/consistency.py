"""Two checks of an implementation's derivatives against itself. They are shown, and decide nothing."""

from contextlib import suppress
from dataclasses import replace
from math import prod

import numpy as np

from ...core.call import Array, Call, Mode, Outputs, Shape, conjugate, map_present
from ...core.formats import C128, F64, Format
from ...core.ops import SIGNATURES
from ...oracles.numbers.tiers import as_double
from ...oracles.ops import ORACLES
from ..guard import run_guarded
from ..implementation import Misbehaved, Raised
from ..job import Block, Job
from ..plan import draw
from ..results import Consistency

_STEP = 2.0**-22
_MOST = 2**22  # elements in a shape of the user's: these checks hold several calls, in float64


def _gap(left: Array, right: Array) -> float | None:
    """How far two sums are apart, relative to their terms."""
    gap = abs(left.sum() - right.sum()) / max(abs(left).sum(), abs(right).sum())
    return float(gap) if np.isfinite(gap) else None


def _terms(left: Outputs, right: Outputs) -> Array:
    """Those of the inner product of two lists of arrays."""
    pairs = ((x, y) for x, y in zip(left, right, strict=True) if x is not None and y is not None)
    return np.concatenate([np.ravel(as_double(x) * as_double(y)) for x, y in pairs])


def _shapes(job: Job) -> list[Shape]:
    """The user's, and those of the outputs."""
    op, shapes = SIGNATURES[job.check.op], job.settings.shapes
    return [*shapes, *(op.out_shapes(shapes, job.check.params) if len(shapes) == len(op.inputs) else ())]


def consistency(job: Job) -> Consistency:
    check, op, found = job.check, SIGNATURES[job.check.op], Consistency()
    if any(prod(shape) > _MOST for shape in _shapes(job)):
        return found
    drawn = replace(draw(replace(check, mode="jvp"), job.settings, Block("typical", 1)), samples=67)
    call = next(ORACLES[check.op].generate(drawn))
    grads = tuple(due and drawn.typical(due.shape, due.fmt) for due in op.due(call, job.settings.out_format))
    wide = C128 if check.fmt.kind == "complex" else F64

    def run(fmt: Format, mode: Mode, asked: Call) -> Outputs:
        settings = job.settings if fmt is check.fmt else replace(job.settings, out_format=None)
        other, asked = (
            Job(job.impl, replace(check, fmt=fmt, mode=mode), settings),
            replace(asked, fmt=fmt, mode=mode),
        )
        if other.skipped():
            raise Raised
        if "conjugate" in other.allow and mode == "vjp":
            return map_present(conjugate, run_guarded(other, asked.conjugated()))
        return run_guarded(other, asked)

    def pairing(mode: Mode) -> Array:
        """The terms of <g, Jv>, by forward or by reverse mode."""
        if mode == "jvp":
            return _terms(grads, run(check.fmt, mode, call))
        return _terms(run(check.fmt, mode, replace(call, tangents=(), grads=grads)), call.tangents)

    def moved(step: float) -> Outputs:
        inputs = [
            x if t is None else np.asarray(as_double(x) + step * as_double(t))
            for x, t in zip(call.inputs, call.tangents, strict=True)
        ]
        return run(wide, "forward", replace(call, inputs=tuple(inputs), tangents=()))

    with np.errstate(all="ignore"), suppress(Raised, Misbehaved):
        own = pairing(check.mode)
        with suppress(Raised, Misbehaved):
            found.adjoint = _gap(own, pairing("vjp" if check.mode == "jvp" else "jvp"))
        # Finite differences need the whole op in float64.
        if all(x.format(wide, check.params) is wide for x in (*op.inputs, *op.outputs) if x.differentiable):
            slopes = (_terms(grads, moved(_STEP)) - _terms(grads, moved(-_STEP))) / (2 * _STEP)
            found.finite_difference = _gap(own, slopes)
    return found
