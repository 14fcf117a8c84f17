"""Runs `check`'s sweep: its progress, its checkpoint, and the cluster that it may run on."""

from __future__ import annotations

import re
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass, fields
from pathlib import Path
from typing import TYPE_CHECKING

import click

from ..checks.results import Result
from ..core.compile.cache import cache_folder
from ..core.errors import InputError
from . import options
from .render.text import counted

if TYPE_CHECKING:
    from ..checks.sweeps.checkpoint import Checkpoint
    from ..checks.sweeps.sweep import Sweep


@dataclass(frozen=True)
class Spread:
    """How a sweep is spread over time and machines."""

    shard: tuple[int, int] | None
    scheduler: str | None
    checkpoint: str | None
    resume: bool


def _shard(text: str) -> tuple[int, int]:
    found = re.fullmatch(r"([0-9]{1,6})/([0-9]{1,6})", text.strip())
    if not found or not 1 <= int(found[1]) <= int(found[2]):
        raise InputError(f"{text!r} is not K/N with K from 1 to N, as in 2/4")
    return int(found[1]), int(found[2])


# spread: Spread
spread = options.gathered(
    "spread",
    Spread,
    [field.name for field in fields(Spread)],
    click.option("--shard", callback=options.reading(_shard), metavar="K/N", help="Run part K of N."),
    click.option("--scheduler", metavar="ADDRESS", help="Run the blocks on this dask.distributed cluster."),
    click.option("--resume", is_flag=True, help="Go on from where the same command stopped."),
    options.destination("--checkpoint", "checkpoint", "Keep the finished blocks here, not in the cache."),
)


def open_checkpoint(sweep: Sweep, spread: Spread) -> Checkpoint:
    from ..checks.sweeps.checkpoint import Checkpoint
    from .render.console import note

    def on_error(error: OSError) -> None:
        if spread.checkpoint:
            raise error
        note(f"{error.filename}: {error.strerror}; this run goes on, but cannot be resumed.")

    identity = "{}-{}-of-{}".format(sweep.identity, *sweep.shard)
    path = Path(spread.checkpoint) if spread.checkpoint else None
    if path is None and (folder := cache_folder()):
        path = folder / f"{identity}.checkpoint"
        with suppress(OSError):  # opening the file tells why
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    checkpoint = Checkpoint(path, identity, spread.resume, on_error, named=bool(spread.checkpoint))
    if len(checkpoint):
        note(f"Resuming after {counted(len(checkpoint), 'finished block')}.")
    elif spread.resume:
        note("There is no checkpoint for these options and this code, so the run starts afresh.")
    return checkpoint


def run_sweep(sweep: Sweep, spread: Spread, checkpoint: Checkpoint) -> list[Result]:
    from ..checks.driver import drive
    from ..checks.sweeps.workers import workers
    from .render.console import progress

    with ExitStack() as stack:
        stack.enter_context(closing(checkpoint))
        if spread.scheduler:
            from ..checks.sweeps.cluster import cluster

            runner = stack.enter_context(cluster(spread.scheduler, sweep))
        else:
            runner = stack.enter_context(workers(sweep.impls, sweep.jobs, sweep.work))
        advance = stack.enter_context(progress(1))
        try:
            return drive(
                sweep.jobs,
                sweep.work,
                checkpoint.around(runner),
                lambda share, c: advance(share, f"{c.op} {c.fmt} {c.mode}"),
            )
        except KeyboardInterrupt as stop:
            if checkpoint.resumable:
                stop.add_note("The same command with --resume goes on from here.")
            raise
