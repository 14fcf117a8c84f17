"""`lastbit export`: inputs for a kernel that runs elsewhere."""

from __future__ import annotations

import shlex
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from ...checks.settings import Settings
from ...core.call import Mode
from ...core.errors import InputError
from ...core.ops import SIGNATURES
from .. import options
from ..like import with_inputs
from ..render.text import counted, params_text, printable

if TYPE_CHECKING:
    from ...checks.exchange.manifest import Manifest

SHOWN_CALLS = 3


@click.command("export")
@options.op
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
    op: str,
    file: str | None,
    dtypes: tuple[str, ...],
    modes: tuple[Mode, ...],
    params: dict[str, str],
    json_file: str | None,
    **given: Any,
) -> None:
    """Write generated inputs for a kernel that runs elsewhere; `lastbit judge` checks its outputs.

    One file is for one dtype (float32 unless named), one mode (forward) and one set of params.

    \b
    Example:
      lastbit export div --dtype bf16 --out inputs.bin
      ./kernel inputs.bin outputs.bin
      lastbit judge inputs.bin outputs.bin
    """
    if file is None:
        raise InputError("name the file to write with --out")
    from ...checks.exchange.export import export
    from ...core.call import Check
    from ...core.formats import find
    from ..output import write_json

    if len(dtypes) > 1 or len(modes) > 1:
        raise InputError("a file is for one dtype and one mode; export each by itself")
    fmt, mode = find(dtypes[0] if dtypes else "float32"), modes[0] if modes else "forward"
    found = SIGNATURES[op]
    if fmt not in found.formats or mode not in found.modes(fmt):
        raise InputError(f"{found.name} has no {mode} in {fmt}; `lastbit ops` lists what it has")
    manifest = export(
        Path(file),
        Check(found.name, fmt, mode, found.read_params(params)),
        with_inputs(Settings(**given), None),
    )
    if json_file:
        write_json(json_file, manifest.model_dump())
    if json_file != "-":
        _show(manifest, file)


def _show(manifest: Manifest, file: str) -> None:
    from ..render.console import console, table

    screen, grid = console(), table("array", "the kernel", "dtype", "shape")
    for entry in manifest.calls[:SHOWN_CALLS]:
        for verb, slots in (("reads", entry.inputs), ("writes", entry.outputs)):
            for slot in slots:
                grid.add_row(slot.name, verb, slot.dtype, str(list(slot.shape)))
    subject = " ".join(
        filter(None, [manifest.op, params_text(manifest.params), manifest.dtype, manifest.mode])
    )
    screen.print(
        printable(f"Wrote {file}: {counted(len(manifest.calls), 'call')} of {subject}"), soft_wrap=True
    )
    screen.print(grid)
    if rest := len(manifest.calls[SHOWN_CALLS:]):
        screen.print(f"... and {counted(rest, 'more call')}; --json lists them all")
    screen.print(printable(f"Then: lastbit judge {shlex.quote(file)} OUTPUTS"), soft_wrap=True)
