"""Running an implementation, and catching the faults that are no wrong number."""

from collections.abc import Iterable

import numpy as np

from ..core.call import Array, Call, Outputs, map_present
from ..core.formats import Format
from ..core.ops import SIGNATURES
from .implementation import Implementation, Misbehaved
from .io.stored import lay_out, layout_of
from .job import Job

# Longer calls are not run a second time: the short ones show whether a kernel repeats itself.
SHORT = 2**18


def _copy(x: Array) -> Array:
    return x.copy() if x.flags.c_contiguous or not x.size else lay_out(x, layout_of(x))


def _same_bits(x: Array, y: Array) -> bool:
    if x.shape != y.shape or x.dtype != y.dtype:
        return False
    if x.size < 4096 or not (x.flags.c_contiguous and y.flags.c_contiguous) or x.nbytes % 8:
        return x.tobytes() == y.tobytes()
    return np.array_equal(x.reshape(-1).view(np.uint64), y.reshape(-1).view(np.uint64))


def _repeats(x: Array, y: Array) -> bool:
    """NaN payloads may differ."""
    with np.errstate(invalid="ignore"):
        return _same_bits(x, y) or _same_bits(
            *(np.where(z != z, z.dtype.type(np.nan), z) if (z != z).any() else z for z in (x, y))
        )


def refuse_changes(call: Call, pairs: Iterable[tuple[Array, Array]]) -> None:
    """There is one pair, of before and after, for each of the call's arrays that is not empty."""
    names = [f"input {name}" for name in SIGNATURES[call.op].input_names]
    names += ["a tangent" if call.mode == "jvp" else "the gradient"] * (len(call.arrays) - len(names))
    filled = [name for name, x in zip(names, call.arrays, strict=True) if x.size]
    for name, pair in zip(filled, (pair for pair in pairs if pair[0].size), strict=True):
        if not _same_bits(*pair):
            raise Misbehaved("changed-input", f"it changed {name}")


def _fitting(call: Call, outputs: Outputs, widened: Format | None) -> Outputs:
    """The outputs that are due, if each has its shape and dtype."""
    op = SIGNATURES[call.op]
    names, dues = op.returned(call.mode), op.due(call, widened)
    if len(outputs) != len(names):
        wanted = f"a tuple of {', '.join(names)}" if names[1:] else "one array"
        got = f"a tuple of {len(outputs)}" if len(outputs) != 1 else "one array"
        raise Misbehaved("wrong-shape", f"it gave {got}, and must give {wanted}")
    for name, output, due in zip(names, outputs, dues, strict=True):
        if due is None:
            continue
        if output is None:
            raise Misbehaved("wrong-shape", f"{name} is missing")
        if output.shape != due.shape:
            shapes = ", ".join(str(x.shape) for x in call.inputs)
            found = f"{name} has shape {output.shape}"
            raise Misbehaved("wrong-shape", f"{found}, and must have {due.shape} for inputs of {shapes}")
        if output.dtype != due.fmt.dtype:
            hint = "; --out-dtype allows a wider result" if call.mode != "vjp" and not names[1:] else ""
            raise Misbehaved("wrong-dtype", f"{name} is {output.dtype}, and must be {due.fmt}{hint}")
    return tuple(output if due else None for output, due in zip(outputs, dues, strict=True))


def _once(impl: Implementation, call: Call, widened: Format | None, copies: bool) -> Outputs:
    copies &= not impl.isolated
    handed = call.map(_copy) if copies else call
    outputs = impl(handed)
    if copies:
        refuse_changes(call, zip(call.arrays, handed.arrays, strict=True))
    return _fitting(call, outputs, widened)


def run_guarded(job: Job, call: Call) -> Outputs:
    impl, widened = job.impl.following(job.settings.allow), job.settings.out_format
    short = max(x.size for x in call.inputs) <= SHORT
    outputs = _once(impl, call, widened, short or not impl.direct)
    if short:
        outputs = map_present(lambda x: x.copy(), outputs)  # it may hand out the same buffer again
        again = _once(impl, call, widened, not impl.direct)
        for name, x, y in zip(SIGNATURES[call.op].returned(call.mode), outputs, again, strict=True):
            if x is not None and y is not None and not _repeats(x, y):
                raise Misbehaved("nondeterministic", f"{name} differs between two calls on the same inputs")
    return outputs
