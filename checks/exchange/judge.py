"""Stored outputs, as an implementation in the one pipeline."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import accumulate
from operator import itemgetter
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from pydantic import BaseModel, ValidationError

from ...core import formats
from ...core.call import Array, Call, Check, Outputs, Target, map_present
from ...core.errors import InputError
from ...core.ops import SIGNATURES
from ...core.signature import Due, Operand
from ...oracles.bundled import op_name
from ..cases.drafts import Draft, drafts_of, large_drafts
from ..cases.given import forward_call
from ..driver import drive
from ..implementation import Implementation, Raised
from ..io.arrays import naming
from ..io.tensors import Archive, Tensor, is_raw, load, raw_size, read_small
from ..job import Given, Job
from ..like.planning import bundled_among
from ..results import Result
from ..settings import Settings
from .manifest import FORMAT, Manifest, Slot, digest, sidecar, stackable

if TYPE_CHECKING:
    from ...oracles.like.oracle import Like
    from ..like.named import Reference


class Recorded(Implementation):
    """It answers the calls that were exported, and no others."""

    live = False

    def __init__(self, name: str, target: Target, pieces: Sequence[Given]) -> None:
        self.name, self.target = name, target
        self._answers = {self._key(call): outputs for call, _, outputs in pieces}

    @staticmethod
    def _key(call: Call) -> object:
        return call.fmt, call.mode, tuple(x.shape for x in call.arrays), digest(call.arrays)

    def __call__(self, call: Call) -> Outputs:
        if (outputs := self._answers.get(self._key(call))) is None:
            raise Raised("the kernel ran elsewhere, and not on these inputs")
        return outputs


class _Versioned(BaseModel):
    format: int


class Judged(NamedTuple):
    results: list[Result]
    manifest: Manifest
    drafts: Sequence[Draft] = ()  # of the failures that the results do not hold


def judge(
    inputs: Path,
    outputs: Path,
    settings: Settings,
    target: Target = "cpu",
    any_age: bool = False,
    like: Reference | None = None,
) -> Judged:
    """The verdict on the outputs. Outputs that are missing, of the wrong size or stale raise `InputError`."""
    with naming(inputs):
        archive = None if is_raw(inputs) else load(inputs)
        manifest = _manifest(inputs, archive)
        given = _read(inputs, archive, manifest.inputs, hashed=True)
        if digest(given) != manifest.digest:
            raise InputError("its arrays are not those that `lastbit export` wrote")
        oracle = _oracle(like, manifest, given, settings) if like or manifest.like else None
    if oracle is None:
        results, job, _ = _judged(inputs, outputs, manifest, given, settings, target, any_age)
        return Judged(results, manifest, list(large_drafts(job, results)))
    from ..like.subject import registered

    with registered(oracle):
        named = manifest.model_copy(update={"op": oracle.name})
        results, _, calls = _judged(inputs, outputs, named, given, settings, target, any_age)
        return Judged(results, manifest, list(drafts_of(results, oracle, settings, calls)))


def _oracle(like: Reference | None, manifest: Manifest, given: Sequence[Array], settings: Settings) -> Like:
    """The first call is the example."""
    if not (traced := manifest.like) or (like and traced.bundled):
        raise InputError(f"it holds inputs of lastbit's own {manifest.op}, which takes no --like")
    if traced.bundled:
        like = bundled_among([op_name(manifest.op)], {}, ()).get(manifest.op)
    if not like:
        raise InputError(
            f"it was made for the reference {manifest.op}. A file never runs code, "
            f"so name that again, as in --like FILE.py:{manifest.op}"
        )
    from ..like.named import steps_digest

    if like.wrt and set(like.wrt) != set(traced.wrt):
        raise InputError(
            f"it was made for the gradients of {', '.join(traced.wrt) or 'nothing'}; leave out --wrt"
        )
    own = replace(like, wrt=tuple(traced.wrt), arrays=None if like.args else traced.arrays)
    arrays, params = dict(zip(traced.inputs, given, strict=False)), manifest.calls[0].params
    call = Call(manifest.op, formats.find(manifest.dtype), "forward", tuple(arrays.values()), params)

    def made(settings: Settings) -> Like:
        return own.oracle(params, settings)[0] if own.args else own.oracle_on(arrays, params, settings)

    other = f"it was made for another reference, {manifest.op}"
    try:
        oracle = made(replace(settings, out_format=None))
        names = list(oracle.signature.input_names)
        same = names == list(arrays) and oracle.signature.params.keys() == params.keys()
        same = same and steps_digest(oracle, call) == traced.steps
    except InputError as error:
        raise InputError(f"{other}, or needs --args again: {error}") from None
    if not same and like.bundled:
        raise InputError(f"it was made for another version of {manifest.op}; export again")
    if not same:
        raise InputError(
            f"{other}: {like.like} takes other steps. If it or a library has changed, export again. "
            "If the example has arguments that are neither arrays nor numbers, give --args too"
        )
    return made(settings) if settings.out_format else oracle


def _judged(
    inputs: Path,
    outputs: Path,
    manifest: Manifest,
    given: Sequence[Array],
    settings: Settings,
    target: Target,
    any_age: bool,
) -> tuple[list[Result], Job, list[Call]]:
    with naming(inputs):
        check = Check(
            SIGNATURES[manifest.op].name, formats.find(manifest.dtype), manifest.mode, manifest.params
        )
        calls = list(_calls(check, manifest, iter(given)))
    if settings.out_format and manifest.mode == "vjp":
        raise InputError("--out-dtype does not go with a vjp, whose gradients have the inputs' dtype")
    dues = (due for call in calls for due in SIGNATURES[check.op].due(call, settings.out_format) if due)
    slots = [
        slot.model_copy(update={"dtype": due.fmt.name})
        for slot, due in zip(manifest.outputs, dues, strict=True)
    ]
    with naming(outputs):
        got = _read(outputs, None if is_raw(outputs) else load(outputs), slots)
        if outputs.samefile(inputs):
            raise InputError("these are the inputs")
        # The same export gives the same inputs, so only its age tells an earlier kernel's outputs apart.
        if not any_age and outputs.stat().st_mtime_ns < inputs.stat().st_mtime_ns:
            raise InputError(f"it is older than {inputs}; run the kernel again, or pass --any-age")
    pieces = list(_pieces(manifest, calls, iter(got)))
    job = Job(Recorded(outputs.name, target, pieces), check, settings, pieces)
    return drive([job]), job, calls


def _manifest(path: Path, archive: Archive | None) -> Manifest:
    note: str | bytes | None = archive.note() if archive else None
    if beside := sidecar(path):
        if not path.exists():
            raise InputError("there is no such file")
        if not beside.exists() and archive is None:
            raw_size(path, 8)  # it says what else the file is
        with naming(beside.name):
            note = read_small(beside) if beside.exists() else None
    if note is None:
        where = f"{beside} is missing" if beside else "it has no manifest"
        raise InputError(f"{where}; the first file must be one that `lastbit export` wrote")
    try:
        if (version := _Versioned.model_validate_json(note).format) != FORMAT:
            raise InputError(f"its format {version} needs a newer lastbit; this one reads format {FORMAT}")
        return Manifest.model_validate_json(note)
    except ValidationError as errors:
        error = errors.errors()[0]
        raise InputError(f"its manifest is damaged at {list(error['loc'])}: {error['msg']}") from None


def _read(path: Path, archive: Archive | None, slots: Sequence[Slot], hashed: bool = False) -> list[Array]:
    """The arrays of these slots: by name, in order, stacked in one array, or end to end in raw bytes.

    Raw bytes of the right size that are `hashed` afterwards may look like anything.
    """
    if archive is None:
        *starts, end = accumulate((slot.size * slot.fmt.bits // 8 for slot in slots), initial=0)
        known = hashed and raw_size(path, None) == end
        if (size := raw_size(path, None if known else slots[0].fmt.dtype.itemsize)) != end:
            raise InputError(f"it has {size:,} bytes, and must have {end:,}, for {_listed(slots)}")
        tensors = [Tensor(path, x.fmt.dtype, x.shape, start) for x, start in zip(slots, starts, strict=True)]
        return [tensor.holding(tensor.nbytes).read() for tensor in tensors]
    found = {name.replace(".", "_"): name for name in archive.headers}
    wanted = [slot.name.replace(".", "_") for slot in slots]
    for names in (wanted, [f"arr_{k}" for k in range(len(slots))]):
        if found.keys() >= set(names):
            return [slot.fit(archive.read(found[name])) for slot, name in zip(slots, names, strict=True)]
    if len(found) == 1 and len(slots) == 1:
        return [slots[0].fit(archive.read())]
    if found.keys() == {""} and stackable(slots):
        stack = Slot(name="the stack", dtype=slots[0].dtype, shape=(len(slots), *slots[0].shape))
        whole = stack.fit(archive.read())
        return [whole[k, ...] for k in range(len(slots))]
    missing = [slot for slot, name in zip(slots, wanted, strict=True) if name not in found]
    raise InputError(
        f"it lacks {_listed(missing)}; it holds {', '.join(list(found)[:8]) or 'no named array'}"
    )


def _listed(slots: Sequence[Slot]) -> str:
    first = ", ".join(f"{slot.name} ({slot.dtype} {list(slot.shape)})" for slot in slots[:3])
    return first + (f" and {len(slots) - 3:,} more" if slots[3:] else "")


def _placed(operands: Sequence[Operand], arrays: Iterator[Array]) -> Outputs:
    """A file holds no array for the derivative of an integer or a bool."""
    return tuple(next(arrays, None) if own.differentiable else None for own in operands)


def _calls(check: Check, manifest: Manifest, given: Iterator[Array]) -> Iterator[Call]:
    op, misfit = SIGNATURES[check.op], InputError("its manifest does not fit its arrays")
    for entry in manifest.calls:
        arrays = [next(given) for _ in entry.inputs]
        if len(arrays) < len(op.inputs):
            raise misfit
        call, rest = (
            forward_call(op.name, check.fmt, arrays[: len(op.inputs)], entry.params),
            arrays[len(op.inputs) :],
        )
        like: Sequence[Due | None] = []
        if check.mode == "jvp":
            like = op.due(replace(call, mode="vjp"))
            call = replace(call, mode="jvp", tangents=_placed(op.inputs, iter(rest)))
        elif check.mode == "vjp":
            like = op.due(replace(call, mode="jvp"))
            call = replace(call, mode="vjp", grads=_placed(op.outputs, iter(rest)))
        if (
            [(formats.of(x.dtype), x.shape) for x in rest] != list(filter(None, like))
            or [slot.shape for slot in entry.outputs] != [due.shape for due in op.due(call) if due]
            or (len(entry.classes) != 1 and {x.shape for x in arrays} != {(sum(entry.classes.values()),)})
        ):
            raise misfit
        yield replace(call, recipe=entry.recipe)


def _pieces(manifest: Manifest, calls: Sequence[Call], got: Iterator[Array]) -> Iterator[Given]:
    """Each call with its class and its outputs. A flat call is cut up again by class."""
    for entry, call in zip(manifest.calls, calls, strict=True):
        outputs = tuple(next(got) if due else None for due in SIGNATURES[call.op].due(call))
        ends = list(accumulate(entry.classes.values()))
        for label, start, end in zip(entry.classes, [0, *ends], ends, strict=False):
            cut = itemgetter(slice(start, end) if len(ends) > 1 else ...)
            yield Given(call.map(cut), label, map_present(cut, outputs))
