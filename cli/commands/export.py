"""`lastbit export`: inputs for a kernel that runs elsewhere."""

from __future__ import annotations

import shlex
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from ...checks.settings import Settings
from ...core.call import Mode, Params
from ...core.errors import InputError
from ...core.ops import SIGNATURES
from ...oracles.bundled import OP_NAMES, op_name
from .. import like as liked
from .. import options
from ..render.text import counted, params_text

if TYPE_CHECKING:
    from ...checks.exchange.manifest import Manifest
    from ...checks.like.named import Reference

SHOWN_CALLS = 3


@click.command("export")
@click.argument("op", required=False, shell_complete=options.completing(OP_NAMES))
@liked.reference
@click.option(
    "--arrays", type=click.Choice(["numpy", "torch", "jax"]), help="The library for an --args file."
)
@options.destination("--out", "file", "The file to write: .npz, .safetensors, .npy, or .bin for raw bytes.")
@options.dtype
@options.mode
@options.param
@options.inputs
@options.samples
@options.seed
@options.shape
@click.option("--exhaustive", is_flag=True, help="Write every input.")
@options.json
def command(
    op: str | None,
    like: Reference | None,
    arrays: str | None,
    file: str | None,
    dtypes: tuple[str, ...],
    modes: tuple[Mode, ...],
    params: dict[str, str],
    json_file: str | None,
    **given: Any,
) -> None:
    """Write generated inputs for a kernel that runs elsewhere; `lastbit judge` checks its outputs.

    One file is for one dtype (float32 unless named), one mode (forward) and one set of params.
    For a bundled reference, or --like in place of OP, the calls are those of `check`, in the example's dtype.

    \b
    Example:
      lastbit export div --dtype bf16 --out inputs.bin
      ./kernel inputs.bin outputs.bin
      lastbit judge inputs.bin outputs.bin
    """
    if file is None:
        raise InputError("name the file to write with --out")
    if len(dtypes) > 1 or len(modes) > 1:
        raise InputError("a file is for one dtype and one mode; export each by itself")
    if not like and (op is None or arrays):
        raise InputError("--arrays goes with --like" if op else "name an op, or a reference with --like")
    from ...checks.exchange.export import export
    from ...core.call import Check
    from ...core.formats import find
    from ..output import write_json

    op = op and op_name(op)
    against = liked.bundled([op] if op else []).get(str(op), like)
    settings, mode = liked.with_inputs(Settings(**given), against), modes[0] if modes else "forward"
    with liked.aside(like), ExitStack() as stack:
        own: Params = params
        if against:
            from ...checks.like.subject import registered

            oracle, own = against.oracle(params, settings, derived=mode != "forward")
            stack.enter_context(registered(oracle))
            op, dtypes = oracle.name, dtypes or (oracle.example.fmt.name,)
        fmt, found = find(dtypes[0] if dtypes else "float32"), SIGNATURES[str(op)]
        if fmt not in found.formats or mode not in found.modes(fmt):
            hint = "" if like else "; `lastbit ops` lists what it has"
            raise InputError(f"{found.name} has no {mode} in {fmt}{hint}")
        manifest = export(Path(file), Check(found.name, fmt, mode, found.read_params(own)), settings)
    if json_file:
        write_json(json_file, manifest.model_dump(exclude_none=True))
    if json_file != "-":
        _show(manifest, file, ["--like", like.like, *like.size_words] if like else [])


def _show(manifest: Manifest, file: str, more: list[str]) -> None:
    from ..render.console import console, say
    from ..render.layout.page import Command
    from ..render.sheet import Sheet
    from ..render.terminal import show_table

    screen, sheet = console(), Sheet("", ["array", "the kernel", "dtype", "shape"], [])
    for entry in manifest.calls[:SHOWN_CALLS]:
        for verb, slots in (("reads", entry.inputs), ("writes", entry.outputs)):
            for slot in slots:
                sheet.add(slot.name, verb, slot.dtype, str(list(slot.shape)))
    subject = " ".join(
        filter(None, [manifest.op, params_text(manifest.params), manifest.dtype, manifest.mode])
    )
    say(screen, f"Wrote {file}: {counted(len(manifest.calls), 'call')} of {subject}")
    show_table(screen, sheet)
    if rest := len(manifest.calls[SHOWN_CALLS:]):
        say(screen, f"... and {counted(rest, 'more call')}; --json lists them all")
    say(screen, Command("Then: " + shlex.join(["lastbit", "judge", file, "OUTPUTS", *more])))
