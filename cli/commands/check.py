"""`lastbit check`."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from ...checks.adapters.spec import Spec
from ...checks.reports.report import Named, Shard, read_range
from ...checks.settings import Settings
from ...core.call import Mode
from ...core.errors import InputError
from ...oracles.bundled import op_name
from .. import like as liked
from .. import options, sweep
from ..destinations import Output
from ..sweep import Spread

if TYPE_CHECKING:
    from ...checks.cases.drafts import Draft
    from ...checks.job import Job
    from ...checks.like.named import Reference
    from ...checks.results import Result
    from ...oracles.like.oracle import Like


@click.command()
@options.ops
@options.dtype
@options.mode
@options.param
@options.impl
@click.option("--reference", metavar="FILE.py:NAME", help="Check an op of your own, defined in mpmath.")
@liked.reference
@options.inputs
@options.samples
@options.seed
@options.shape
@click.option(
    "--range",
    callback=options.reading(read_range),
    metavar="LOW:HIGH",
    help="Keep the inputs in this interval.",
)
@click.option("--exhaustive", is_flag=True, help="Check every input.")
@click.option(
    "--search",
    type=float,
    callback=options.reading(options.positive),
    metavar="SECONDS",
    help="Search each check this long for its worst input.",
)
@click.option(
    "--ir", type=click.Path(path_type=Path), metavar="FILE", help="Check the scatter in this IR file."
)
@options.out_dtype
@options.max_ulp
@options.allow
@options.deterministic
@options.threads
@sweep.spread
@options.destination("--save-cases", "save", "Write the failures as a case file.")
@options.reports_and_baseline
def command(
    ops: tuple[str, ...],
    dtypes: tuple[str, ...],
    modes: tuple[Mode, ...],
    params: dict[str, str],
    specs: list[Spec],
    reference: str | None,
    like: Reference | None,
    ir: Path | None,
    spread: Spread,
    save: str | None,
    out: Output,
    **given: Any,
) -> int:
    """Check ops and their derivatives against exact values, on generated inputs.

    With no OP it checks the built-in ops, and with no dtype or mode all of them.
    Options that take a list repeat or take commas.

    \b
    Examples:
      lastbit check div add
      lastbit check div --impl kernel.py:divide --dtype float32 --mode forward
      lastbit check rms_norm --impl mine.py:fused --dtype bf16 --size cols=4096
      lastbit check --like ref.py:norm --impl mine.py:fused --args mine.py:example
      lastbit check exp --impl numpy,torch,jax --dtype bf16,f32
      lastbit check add --dtype bf16 --mode forward --exhaustive
      lastbit check --baseline accuracy.json
    """
    if ir and (given["shapes"] or reference):
        raise InputError("--ir gives the op and its shapes, so it takes neither --shape nor --reference")
    if not (ops or reference or ir or like) and not all(spec.built_in for spec in specs):
        raise InputError("name the op that your function computes, as in `lastbit check div --impl ...`")
    if like and not liked.is_given("impls"):
        raise InputError("name the kernel to check against the reference, as in --impl FILE.py:NAME")
    _refuse_conflicts(Settings(**given), spread, out, save)

    from ...checks.adapters.load import cache_jax
    from ...checks.like.planning import planned
    from ...checks.sweeps.sweep import Sweep
    from ..output import deliver
    from ..render.replay import save_failures

    own = []
    if reference:
        from ...checks.reference import register_reference

        own.append(register_reference(reference))
    ops = (*map(op_name, ops), *own)
    bundled = liked.bundled([op for op in ops if op not in own])
    settings = liked.with_inputs(Settings(**given), like or (ops and set(ops) == set(bundled)))
    if ir:
        from ...checks.cases.ir import check_of, read_ir

        check, shapes, index_format = check_of(read_ir(ir, ops, dtypes, params))
        ops, dtypes, params = (check.op,), (check.fmt.name,), dict(check.params)
        settings = replace(settings, shapes=shapes, index_format=index_format)
    if any("jax" in (spec.name, spec.arrays) for spec in specs):
        cache_jax()
    references, usual = [like] if like else list(bundled.values()), not liked.is_given("inputs")
    with ExitStack() as stack:
        with liked.aside(like):
            jobs, oracles = stack.enter_context(
                planned(ops, references, specs, dtypes, modes, params, settings, usual)
            )
            liked.note_stand_in(bundled, specs)
            work = Sweep(specs, jobs, settings, spread.shard or (1, 1), reference, _identity(like, oracles))
            checkpoint = sweep.open_checkpoint(work, spread)
            results = sweep.run_sweep(work, spread, checkpoint)
            save_failures(save, results, settings, _drafts(results, jobs, oracles))
        named: dict[Named, object] = {"op": ops or like, "dtype": dtypes, "mode": modes}
        status = deliver(
            results,
            out,
            specs=specs,
            impls=[(job.check.op, job.impl) for job in jobs],
            settings=settings,
            named=[key for key, chosen in named.items() if chosen],
            reference=liked.words(reference, like, params),
            shard=spread.shard and Shard(*spread.shard, work.identity, work.places),
        )
    checkpoint.close(remove=True)  # only now, so that a report that could not be written costs no work
    return status


def _identity(like: Reference | None, oracles: dict[str, Like]) -> str:
    if not oracles:
        return ""
    from ...checks.like.named import identity
    from ..render.console import note

    if like and like.varies(*oracles.values()):
        note(f"{like.args} gives other values on each call, so no run can be repeated; seed its generator.")
    return " ".join(map(identity, oracles.values()))


def _drafts(results: list[Result], jobs: list[Job], oracles: dict[str, Like]) -> Iterator[Draft]:
    from ...checks.cases.drafts import drafts_of, large_drafts

    for op, settings in {job.check.op: job.settings for job in jobs if job.check.op in oracles}.items():
        yield from drafts_of([result for result in results if result.op == op], oracles[op], settings)
    failed = [result for result in results if result.failures]
    for job in jobs:
        own = job.impl.name, job.check.op, job.check.fmt.name, job.check.mode, job.check.params
        yield from large_drafts(job, (x for x in failed if (x.impl, x.op, x.dtype, x.mode, x.params) == own))


def _refuse_conflicts(settings: Settings, spread: Spread, out: Output, save: str | None) -> None:
    split = {"--shard": spread.shard, "--scheduler": spread.scheduler, "--resume": spread.resume}
    for flag, value in {"--exhaustive": settings.exhaustive, **split}.items():
        if settings.search and value:
            raise InputError(f"--search and {flag} do not go together")
    if spread.shard and out.baseline:
        raise InputError("a shard cannot meet a baseline: merge the shards with `report`, then `compare`")
    if "-" in (save, spread.checkpoint):
        raise InputError("--save-cases and --checkpoint need a file")
