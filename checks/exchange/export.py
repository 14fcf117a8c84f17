"""The inputs of a check, as one file."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from ...core import formats
from ...core.call import Array, Call, Check
from ...core.errors import InputError
from ...core.files import replacing
from ...core.ops import SIGNATURES
from ...oracles.ops import ORACLES
from ...oracles.oracle import end_to_end
from ..io.arrays import MAX_ELEMENTS, SUFFIXES, save
from ..plan import generated_blocks, generated_calls
from ..settings import Settings
from .manifest import FORMAT, Entry, Manifest, Slot, Traced, digest, sidecar, stackable

MAX_EXPORT = MAX_ELEMENTS  # bytes, so that even a stack of one-byte inputs is an array that `judge` reads


def export(path: Path, check: Check, settings: Settings) -> Manifest:
    """Unless shapes are fixed, the inputs of an element-wise op are joined into one call on flat arrays."""
    suffix = path.suffix.lower()
    if suffix not in SUFFIXES:
        raise InputError(f"{path}: the name must end in one of {', '.join(SUFFIXES)}")
    made = list(_generated(replace(check, every_axis=False), settings))  # a file has one set of params
    if not made:
        raise InputError("these options give no inputs")
    op, flat = SIGNATURES[check.op], ORACLES[check.op].flat
    if not settings.shapes and (first := flat(made[0][0])) and first.params == check.params:
        made = [_joined([(one.map(np.ravel), classes) for call, classes in made if (one := flat(call))])]
    arrays: dict[str, Array] = {}
    entries = []
    for number, (call, classes) in enumerate(made):
        tag = f"_{number}" if len(made) > 1 else ""
        named = {name + tag: x for name, x in zip(_names(call), call.arrays, strict=True)}
        arrays |= named
        inputs = [Slot(name=k, dtype=formats.of(x.dtype).name, shape=x.shape) for k, x in named.items()]
        outputs = [
            Slot(name=name.replace(".", "_") + tag, dtype=due.fmt.name, shape=due.shape)
            for name, due in zip(op.returned(call.mode), op.due(call), strict=True)
            if due
        ]
        entries.append(
            Entry(
                params=dict(call.params), inputs=inputs, outputs=outputs, classes=classes, recipe=call.recipe
            )
        )
    manifest = Manifest(
        format=FORMAT,
        op=check.op,
        dtype=check.fmt.name,
        mode=check.mode,
        params=dict(check.params),
        seed=settings.seed,
        digest=digest(arrays.values()),
        calls=entries,
        like=_traced(made[0][0]) if ORACLES[check.op].traced else None,
    )
    _write(path, arrays, manifest)
    return manifest


def _traced(call: Call) -> Traced:
    from ...oracles.like.oracle import Like
    from ..like.named import steps_digest

    oracle, op = ORACLES[call.op], SIGNATURES[call.op]
    assert isinstance(oracle, Like)
    return Traced(
        steps=steps_digest(oracle, call),
        arrays=oracle.template.library,
        inputs=list(op.input_names),
        wrt=list(op.tangent_names),
        bundled=oracle.bundled,
    )


def _generated(check: Check, settings: Settings) -> Iterator[tuple[Call, dict[str, int]]]:
    size = 0
    for block in generated_blocks(check, settings):
        for call in generated_calls(check, settings, block):
            if ORACLES[check.op].invalid(call, frozenset()):  # a file has no way to say that it was refused
                continue
            if (size := size + sum(x.nbytes for x in call.arrays)) > MAX_EXPORT:
                raise InputError(f"the inputs would take more than the limit of {MAX_EXPORT:,} bytes")
            yield call, {block.inputs: call.inputs[0].size}


def _joined(flat: Sequence[tuple[Call, dict[str, int]]]) -> tuple[Call, dict[str, int]]:
    groups: dict[str, list[Call]] = {}
    for call, (name,) in flat:
        groups.setdefault(name, []).append(call)
    ordered = [call for group in groups.values() for call in group]
    return end_to_end(ordered), {
        name: sum(call.inputs[0].size for call in group) for name, group in groups.items()
    }


def _names(call: Call) -> list[str]:
    op = SIGNATURES[call.op]
    directions = {
        "forward": [],
        "jvp": [f"tangent_{name}" for name in op.tangent_names],
        "vjp": [f"grad_{name}" for name in op.grad_names] if op.outputs[1:] else ["grad"],
    }
    # An optimiser's step has an input of its own that is called `grad`.
    return [*op.input_names, *(name + "_out" * (name in op.input_names) for name in directions[call.mode])]


def _write(path: Path, arrays: dict[str, Array], manifest: Manifest) -> None:
    suffix, note = path.suffix.lower(), manifest.model_dump_json(exclude_none=True)
    if suffix in (".npy", ".npz"):  # every reader of these knows unsigned integers, and few know void bytes
        arrays = {k: x if x.dtype.isbuiltin == 1 else x.view(f"u{x.itemsize}") for k, x in arrays.items()}
    if suffix == ".npy" and len(arrays) > 1:
        if not stackable(manifest.inputs):
            raise InputError(f"{path}: these inputs do not stack into one array; name a .npz file")
        arrays = {"": np.stack(list(arrays.values()))}
    save(path, arrays, note)
    if beside := sidecar(path):
        with replacing(beside) as file:
            file.write(note.encode())
