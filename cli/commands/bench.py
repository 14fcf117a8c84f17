"""`lastbit bench`."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, fields, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, get_args

import click

from ...checks.adapters.spec import ARRAYS, LIBRARIES, Spec
from ...checks.bench.gate import SLACK, Terms, hold
from ...checks.bench.records import Measured, Speed, summarise
from ...checks.bench.workloads import LAYOUTS
from ...checks.reports.report import Named
from ...checks.settings import Settings
from ...core.errors import InputError
from ...core.threads import set_threads, threads
from ...oracles.bundled import op_name
from .. import like as liked
from .. import options
from ..destinations import Output

if TYPE_CHECKING:
    from ...checks.bench.contest import Contest
    from ...checks.bench.gate import Baseline
    from ...checks.bench.series import Entry
    from ...checks.like.named import Reference
    from ...core.call import Mode, Target

MAX_SIZE = 2**30
SIZES, OUTPUTS = (2**16, 2**24), ("new", "out")
# By the name under which the command gets each option.
_OF_A_CHECK = ("inputs", "seed", "allowed", "out_format", "deterministic")
_OF_OPS = ("layouts", "outputs", "survey")


def read_size(text: str) -> int:
    match = re.fullmatch(r"(2(?:\^|\*\*))?([0-9]{1,2})|([0-9][0-9_]{0,14})", text)
    if not match:
        raise InputError(f"{text!r} is no size; write it as 1000 or 2^24")
    size = 2 ** int(match[2]) if match[1] else int(text.replace("_", ""))
    if not 1 <= size <= MAX_SIZE:
        raise InputError(f"a size must be from 1 to 2^30, not {text}")
    return int(size)


def _sizes(values: tuple[str, ...]) -> dict[str, int]:
    """Gives those of an example, as `check` has them. The others reach the command as `elements`."""
    words = [word.strip() for value in values for word in value.split(",") if word.strip()]
    if values and not words:
        raise InputError("the list is empty")
    elements = (read_size(word) for word in words if "=" not in word)
    click.get_current_context().params["elements"] = tuple(dict.fromkeys(elements))
    return liked.read_sizes(tuple(word for word in words if "=" in word))


def _slack(percent: float) -> float:
    if not 0 <= percent < 100:
        raise InputError(f"{percent:g} is no percentage from 0 to below 100")
    return percent


@dataclass(frozen=True)
class Limits:
    """The options of the gate."""

    min_ratio: float | None
    ratios: str | None  # the baseline's file
    update_ratios: bool
    ratio_slack: float | None

    def __bool__(self) -> bool:
        return bool(self.min_ratio or self.ratios)

    def baseline(self, out: Output) -> Baseline | None:
        """Refuses, before any work is done, what could not be read or written."""
        if not self.ratios:
            if self.update_ratios or self.ratio_slack is not None:
                raise InputError("--update-baseline and --slack need --baseline FILE")
            return None
        from ...checks.reports.ratios import read_ratios

        if self.ratios == "-":
            raise InputError("--baseline needs a file")
        for kind, name in out.files.items():
            if Path(name).resolve() == Path(self.ratios).resolve():
                raise InputError(f"{name} cannot take both the {kind} and the baseline")
        if (path := Path(self.ratios)).exists():
            return read_ratios(path)
        if not self.update_ratios:
            raise InputError(f"there is no baseline {path}; add --update-baseline to write it")
        return None


_limits = options.gathered(
    "limits",
    Limits,
    [field.name for field in fields(Limits)],
    click.option(
        "--min-ratio",
        type=float,
        callback=options.reading(options.positive),
        metavar="X",
        help="Fail a row that is not X times as fast as its fastest peer.",
    ),
    options.destination("--baseline", "ratios", "Fail a row whose ratio fell below the one in this file."),
    click.option("--update-baseline", "update_ratios", is_flag=True, help="Rewrite the baseline."),
    click.option(
        "--slack",
        "ratio_slack",
        type=float,
        callback=options.reading(_slack),
        metavar="PERCENT",
        help=f"Let a ratio fall this far below the baseline's.  [default: {SLACK:g}]",
    ),
)


@click.command("bench")
@options.ops
@options.listed(
    "--against", "against", str, LIBRARIES, metavar="IMPL,...", help="Peers.  [default: none; torch on cuda]"
)
@click.option("--survey", is_flag=True, help="Time every op against NumPy, PyTorch and JAX, by family.")
@options.dtype
@options.mode
@options.param
@liked.reference_with(
    click.option(
        "--size",
        "sizes",
        multiple=True,
        callback=options.reading(_sizes),
        metavar="N,...",
        help="Elements; or NAME=N for a size of a reference's example.  [default: 2^16,2^24]",
    )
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
    metavar="new,out",
    help="Allocate the result, or write it into a given array.  [default: both]",
)
@click.option(
    "--rounds",
    type=click.IntRange(1, 1000),
    metavar="N",
    help="Turns that each contender gets on a row.  [default: 5; 3 in a survey, 9 under a gate]",
)
@options.impl
@options.inputs
@options.seed
@options.out_dtype
@options.allow
@options.deterministic
@options.threads
@_limits
@options.reports
def command(
    ops: tuple[str, ...],
    against: tuple[str, ...],
    survey: bool,
    dtypes: tuple[str, ...],
    modes: tuple[Mode, ...],
    params: dict[str, str],
    like: Reference | None,
    elements: tuple[int, ...],
    layouts: tuple[str, ...],
    outputs: tuple[str, ...],
    rounds: int | None,
    specs: list[Spec],
    limits: Limits,
    out: Output,
    **given: Any,
) -> int:
    """Measure speed, alone or against other libraries or a reference.

    Each contender runs in its own process, and its outputs are verified; against a reference, the kernel
    is checked too. The exit status is 1 where an --impl fails or is wrong. It depends on speed only with
    --min-ratio or --baseline, which time on one thread unless --threads is given.

    \b
    Examples:
      lastbit bench --survey
      lastbit bench div add --against numpy,torch,jax
      lastbit bench div --impl kernel.py:divide --against engine --dtype f32
      lastbit bench rms_norm --impl mine.py:fused --arrays torch --min-ratio 1.5
      lastbit bench --like problem.py:Model --impl mine.py:ModelNew
    """
    from ...checks.adapters.load import cache_jax
    from ...checks.bench.contest import Pace
    from ...core.ops import SIGNATURES
    from ..output import deliver

    ops = tuple(map(op_name, ops))
    references = [like] if like else list(liked.bundled(ops).values())
    _refuse_conflicts(ops, references, specs, elements)
    target = specs[0].target
    if not against and not references:
        against = ("torch",) if target == "cuda" else ARRAYS * survey
    peers = [replace(specs[0], name=name, jvp=None, vjp=None) for name in against]
    named = {
        "op": ops if references else tuple(SIGNATURES[op].name for op in ops),
        "dtype": dtypes,
        "mode": modes,
    }
    race = partial(_race, specs, limits, limits.baseline(out), named)
    pace = Pace(9, every_round=True) if limits else Pace(3, 0.003) if survey else Pace(5)
    pace = replace(pace, rounds=rounds or pace.rounds)
    cache_jax()
    if not references:
        from ...checks.bench.rows import rows_of, survey_rows
        from ...checks.bench.run import Bench
        from ...checks.bench.series import Entry

        if survey:
            rows = survey_rows(ops, dtypes, modes, params, elements, layouts, outputs)
        else:
            rows = rows_of(ops, dtypes, modes, params, elements or SIZES, layouts, outputs or OUTPUTS)
        start = partial(Bench, specs, peers, pace)
        speed = race([Entry(start, row.check, row) for row in rows], target)
        return deliver([], out, specs=specs, speed=replace(speed, survey=survey))

    from ...checks.bench.fused import entries_of
    from ...checks.driver import drive
    from ...checks.like.planning import planned
    from ..render.console import progress

    settings = liked.with_inputs(Settings(**given), references)
    with ExitStack() as stack:
        with liked.aside():
            jobs, oracles = stack.enter_context(
                planned(ops, references, specs, dtypes, modes, params, settings, False)
            )
            with progress(1) as advance:
                results = drive(jobs, progress=lambda share, c: advance(share, f"{c.op} {c.fmt} {c.mode}"))
            entries = entries_of(references, oracles, specs, peers, pace, jobs, results)
            speed = race(entries, jobs[0].impl.target)
        return deliver(
            results,
            out,
            specs=specs,
            settings=settings,
            named=[key for key in get_args(Named) if key == "op" or named.get(key)],
            reference=liked.words(None, like, params),
            speed=speed,
        )


def _refuse_conflicts(
    ops: Sequence[str], references: Sequence[Reference], specs: Sequence[Spec], elements: Sequence[int]
) -> None:
    for param in click.get_current_context().command.params:
        if param.name in (_OF_OPS if references else _OF_A_CHECK) and liked.is_given(param.name):
            what = "built-in ops" if references else "a reference: a bundled one as the op, or --like"
            raise InputError(f"in bench, {param.opts[0]} goes with {what}")
    if not references:
        return
    if elements:
        raise InputError("--size: a reference is timed on its example, whose sizes are set as in cols=4096")
    if len(set(ops)) > len(references):
        raise InputError("time built-in ops and fused ones in separate commands")
    if any(spec.name == "engine" for spec in specs):
        raise InputError("name the kernel to time against the reference, as in --impl FILE.py:NAME")


def _race(
    specs: Sequence[Spec],
    limits: Limits,
    baseline: Baseline | None,
    named: Mapping[str, Sequence[str]],
    entries: Sequence[Entry],
    target: Target,
) -> Speed:
    """Measure the rows, and hold them to the gate."""
    from ...checks.bench.series import Series
    from ..output import write
    from ..render.console import note, progress

    def admit(contest: Contest) -> None:
        for name, why in contest.absent.items():
            if limits:  # the others may be slower
                raise InputError(f"the gate needs its peer {name}: {why}")
            note(f"Leaving out {name}: {why}")
        if limits and not contest.peers:
            raise InputError("the gate holds a ratio to a peer; name one with --against")

    if limits and target == "cpu" and not liked.is_given("threads"):
        # Other work on the machine slows threads that wait for each other far more than it slows one.
        click.get_current_context().call_on_close(partial(set_threads, threads()))
        set_threads(1)
    series, subjects = Series(entries, admit), [spec.name for spec in specs]
    with progress(len(entries)) as advance:
        rows = series.first(lambda done, c: advance(done, f"timing {c.op} {c.fmt} {c.mode}"))
    if not rows:
        raise InputError("there is nothing to time: no --impl has such a row")

    def again(places: Sequence[int]) -> Sequence[Measured | None]:
        with progress(len(places)) as advance:
            return series.measure(places, lambda done, c: advance(done, f"again {c.op} {c.fmt} {c.mode}"))

    gate = None
    if limits:
        terms = Terms(
            subjects=subjects,
            peers=series.peers,
            target=target,
            threads=threads(),
            min_ratio=limits.min_ratio,
            path=limits.ratios,
            baseline=baseline,
            updating=limits.update_ratios,
            slack=SLACK if limits.ratio_slack is None else limits.ratio_slack,
            named=named,
        )
        gate, renewed = hold(rows, terms, again)
        if renewed and limits.ratios:
            from ...checks.reports.ratios import ratios_text

            write(limits.ratios, ratios_text(renewed))
    summaries = [summarise(rows, name) for name in subjects]
    return Speed(
        target=target,
        peers=series.peers,
        absent=series.absent,
        summaries=summaries,
        gate=gate,
        rows=rows,
    )
