"""Running an implementation, and catching the faults that are no wrong number."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager

import numpy as np

from ..core.call import Array, Call, Outputs, map_present
from ..core.errors import InputError
from ..core.ops import SIGNATURES
from ..core.signature import Due
from ..oracles.conventions import STOCHASTIC, is_narrow
from ..oracles.ops import ORACLES
from .implementation import Implementation, Misbehaved
from .io.arrays import from_codes, unpadded
from .io.stored import lay_out, layout_of
from .isolation.layout import same_bits
from .job import Block, Job

# Longer calls are not run a second time: the short ones show whether a kernel repeats itself.
SHORT = 2**18
# The engine's bits could vary only by a race between threads, so its tiny calls are not repeated either.
_UNSHARED = 2**10
# Calls that follow a block's first kept result. They find up to so many buffers that are used by turns.
_TURNS = 8


def _copy(x: Array) -> Array:
    return x.copy() if x.flags.c_contiguous or not x.size else lay_out(x, layout_of(x))


def _repeats(x: Array | None, y: Array | None) -> bool:
    """NaN payloads may differ."""
    if x is None or y is None or same_bits(x, y):
        return True
    with np.errstate(invalid="ignore"):
        return same_bits(
            *(np.where(z != z, z.dtype.type(np.nan), z) if (z != z).any() else z for z in (x, y))
        )


def differing(first: Outputs, second: Outputs) -> list[int]:
    """The places of the outputs that two runs of a call disagree on."""
    return [k for k, pair in enumerate(zip(first, second, strict=True)) if not _repeats(*pair)]


def refuse_changes(call: Call, pairs: Iterable[tuple[Array, Array]]) -> None:
    """There is one pair, of before and after, for each of the call's arrays that is not empty."""
    for k, pair in enumerate(pair for pair in pairs if pair[0].size):
        if not same_bits(*pair):
            names = [f"input {name}" for name in SIGNATURES[call.op].input_names]
            names += ["a tangent" if call.mode == "jvp" else "the gradient"] * (len(call.arrays) - len(names))
            filled = [name for name, x in zip(names, call.arrays, strict=True) if x.size]
            raise Misbehaved("changed-input", f"it changed {filled[k]}")


def fitting(call: Call, outputs: Outputs, dues: Sequence[Due | None]) -> Outputs:
    """The outputs that are due, if each has its shape and dtype."""
    names = SIGNATURES[call.op].returned(call.mode)
    if len(outputs) != len(names):
        wanted = f"a tuple of {', '.join(names)}" if names[1:] else "one array"
        got = f"a tuple of {len(outputs)}" if len(outputs) != 1 else "one array"
        raise Misbehaved("wrong-shape", f"it gave {got}, and must give {wanted}")
    outputs = tuple(
        from_codes(y, *due) if due and y is not None else y for y, due in zip(outputs, dues, strict=True)
    )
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
        try:
            unpadded(np.asarray(output) if due.fmt.padding else output)
        except InputError as error:
            raise Misbehaved("wrong-dtype", f"{name}: {error}") from None
    return tuple(output if due else None for output, due in zip(outputs, dues, strict=True))


def _once(impl: Implementation, call: Call, dues: Sequence[Due | None], copies: bool) -> Outputs:
    copies &= not impl.isolated
    handed = call.map(_copy) if copies else call
    outputs = impl(handed)
    if copies:
        refuse_changes(call, zip(call.arrays, handed.arrays, strict=True))
    outputs = fitting(call, outputs, dues)
    return map_present(np.ndarray.copy, outputs) if impl.may_overwrite and not impl.isolated else outputs


def guarded_runs(job: Job, call: Call) -> tuple[Outputs, ...]:
    """The call's outputs; and those of a second run, if they differ and may."""
    impl, op, strict = job.impl.following(job.settings.allow), SIGNATURES[call.op], job.settings.deterministic
    size, dues = max(x.size for x in call.inputs), op.due(call, job.settings.out_format)
    first = _once(impl, call, dues, size <= SHORT or not impl.direct)
    if size > SHORT and (impl.direct or not strict):
        return (first,)
    engine = impl.deterministic and impl.target == "cpu"
    if engine and all(x is None or x.size < _UNSHARED for x in (*call.inputs, *first)):
        return (first,)
    second = _once(impl, call, dues, not impl.direct)
    places = differing(first, second)
    for k in places:
        random = STOCHASTIC in job.allow and (due := dues[k]) and is_narrow(due.fmt)
        if strict or impl.deterministic or not (random or ORACLES[call.op].may_vary(call, k, job.allow)):
            name = op.returned(call.mode)[k]
            raise Misbehaved("nondeterministic", f"{name} differs between two calls on the same inputs")
    return (first, second) if places else (first,)


def run_guarded(job: Job, call: Call) -> Outputs:
    return guarded_runs(job, call)[0]


@contextmanager
def keeping(job: Job, block: Block) -> Iterator[Callable[[Call], None]]:
    """Gives a function to show a block's calls to. A few of their results must be unchanged at the end.

    A second run writes the same bits, and few calls share a shape. So each kept result is followed at once
    by calls of its own shape on other values.
    """
    impl, bands = job.impl, set[int]()

    def keep(call: Call) -> None:
        if block.number or not impl.may_overwrite:
            return
        # One call for each factor of four in size, since a kernel may have buffers only for some.
        size = max(x.size for x in call.arrays)
        if (band := (size.bit_length() + 1) // 2) in bands or not all(x.size for x in call.arrays):
            return
        turns = 2 if bands or size > SHORT else _TURNS
        bands.add(band)
        impl.keep(call, turns)

    try:
        yield keep
    finally:
        overwritten = bool(bands) and impl.release()
    if overwritten:
        raise Misbehaved("overwritten-result", "a later call changed a result that the caller still held")
