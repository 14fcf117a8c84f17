"""`lastbit bench`."""

from __future__ import annotations

import re
from dataclasses import replace
from typing import TYPE_CHECKING

import click

from ...checks.adapters.spec import LIBRARIES, Spec
from ...checks.bench.workloads import LAYOUTS
from ...core.errors import InputError
from .. import options

if TYPE_CHECKING:
    from ...core.call import Mode

MAX_SIZE = 2**30
OUTPUTS = ("new", "out")


def read_size(text: str) -> int:
    match = re.fullmatch(r"(2(?:\^|\*\*))?([0-9]{1,2})|([0-9][0-9_]{0,14})", text)
    if not match:
        raise InputError(f"{text!r} is no size; write it as 1000 or 2^24")
    size = 2 ** int(match[2]) if match[1] else int(text.replace("_", ""))
    if not 1 <= size <= MAX_SIZE:
        raise InputError(f"a size must be from 1 to 2^30, not {text}")
    return int(size)


@click.command("bench")
@options.ops
@options.listed(
    "--against", "against", str, LIBRARIES, metavar="IMPL,...", help="Peers.  [default: none; torch on cuda]"
)
@options.dtype
@options.mode
@options.param
@options.listed(
    "--size",
    "sizes",
    read_size,
    (),
    default=["2^16,2^24"],
    metavar="N,...",
    help="Elements.  [default: 2^16,2^24]",
)
@options.listed(
    "--layout",
    "layouts",
    options.one_of("layout", ("all", *LAYOUTS)),
    ("all", *LAYOUTS),
    metavar="LAYOUT,...",
    help=f"{', '.join(LAYOUTS)}, or all.",
)
@options.listed(
    "--output",
    "outputs",
    options.one_of("output", OUTPUTS),
    OUTPUTS,
    default=OUTPUTS,
    metavar="new,out",
    help="Allocate the result, or write it into a given array.  [default: both]",
)
@click.option(
    "--rounds",
    type=click.IntRange(1, 1000),
    default=5,
    show_default=True,
    metavar="N",
    help="Turns that each contender gets on a row.",
)
@options.impl
@options.threads
@options.json
def command(
    ops: tuple[str, ...],
    against: tuple[str, ...],
    dtypes: tuple[str, ...],
    modes: tuple[Mode, ...],
    params: dict[str, str],
    sizes: tuple[int, ...],
    layouts: tuple[str, ...],
    outputs: tuple[str, ...],
    rounds: int,
    specs: list[Spec],
    json_file: str | None,
) -> int:
    """Measure throughput, alone or against other libraries.

    Each contender runs in its own process, and its outputs are verified. The exit status is 1 where an
    --impl fails or gives wrong outputs, and never depends on speed.

    \b
    Examples:
      lastbit bench div add --against numpy,torch,jax
      lastbit bench div --impl kernel.py:divide --against engine --dtype f32
      lastbit bench scatter --layout 1d-few,1d-many --size 2^22 --against torch
    """
    from ...checks.bench.records import summarise
    from ...checks.bench.rows import rows_of
    from ...checks.bench.run import Bench
    from ...checks.reports.report import FORMAT, describe
    from ..output import write_json
    from ..render.bench_table import show
    from ..render.console import note, progress

    target = specs[0].target
    peers = [
        replace(specs[0], name=name, jvp=None, vjp=None) for name in against or ["torch"] * (target == "cuda")
    ]
    rows = rows_of(ops, dtypes, modes, params, sizes, layouts, outputs)
    measured = []
    with Bench(specs, peers, rounds) as bench, progress(len(rows)) as advance:
        for name, why in bench.absent.items():
            note(f"Leaving out {name}: {why}")
        for done, row in enumerate(rows):
            advance(done, f"{row.check.op} {row.check.fmt} {row.check.mode} {row.layout}")
            if found := bench.measure(row):
                measured.append(found)
    if not measured:
        raise InputError("there is nothing to time: no --impl has such a row")
    summaries = [summarise(measured, name) for name in bench.subjects]
    environment = describe([target], None)
    if json_file:
        document = {"format": FORMAT, "environment": environment, "target": target, "peers": bench.peers}
        write_json(json_file, document | {"absent": bench.absent, "summaries": summaries, "rows": measured})
    if json_file != "-":
        show(measured, summaries, bench.peers, environment)
    timings = [row.timings[name] for row in measured for name in bench.subjects]
    return int(any(timing.failed or timing.verified is False for timing in timings))
