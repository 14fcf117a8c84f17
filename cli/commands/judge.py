"""`lastbit judge`: the outputs of a kernel that ran elsewhere."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from ...checks.settings import Settings
from ...core.call import Target
from .. import like as liked
from .. import options
from ..destinations import Output

if TYPE_CHECKING:
    from ...checks.like.named import Reference

_FILE = click.Path(readable=False, path_type=Path)


@click.command("judge")
@click.argument("inputs", type=_FILE)
@click.argument("outputs", type=_FILE)
@liked.reference
@options.out_dtype
@options.max_ulp
@options.allow
@options.target
@options.threads
@click.option("--any-age", is_flag=True, help="Accept outputs that are older than the inputs.")
@options.destination("--save-cases", "save", "Write the failures as a case file.")
@options.reports_and_baseline
def command(
    inputs: Path,
    outputs: Path,
    like: Reference | None,
    target: Target,
    any_age: bool,
    save: str | None,
    out: Output,
    **given: Any,
) -> int:
    """Judge the OUTPUTS that a kernel made from the INPUTS of `lastbit export`.

    OUTPUTS is .npy, .npz or .safetensors; any other file is read as raw little-endian bytes.
    Inputs that were exported with --like need that reference again.

    \b
    Example:
      lastbit judge inputs.bin outputs.bin
    """
    from ...checks.exchange.judge import judge
    from ..output import deliver
    from ..render.replay import save_failures

    liked.bundled([])  # the file has the sizes and the gradients
    settings = Settings(**given)
    with liked.aside(like):
        results, manifest, drafts = judge(inputs, outputs, settings, target, any_age, like)
    settings = replace(settings, seed=manifest.seed)
    save_failures(save, results, settings, drafts)
    return deliver(results, out, settings=settings, named=True)
