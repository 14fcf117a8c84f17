"""`lastbit check`."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import click

from ...checks.adapters.spec import Spec
from ...checks.reports.report import Named, Shard, read_range
from ...checks.settings import Settings
from ...core.call import Mode
from ...core.errors import InputError
from .. import options, sweep
from ..destinations import Output
from ..sweep import Spread


@click.command()
@options.ops
@options.dtype
@options.mode
@options.param
@options.impl
@click.option("--reference", metavar="FILE.py:NAME", help="Check an op of your own, defined in mpmath.")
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
    ir: Path | None,
    spread: Spread,
    save: str | None,
    out: Output,
    **given: Any,
) -> int:
    """Check ops and their derivatives against exact values, on generated inputs.

    With no OP, dtype or mode named, it checks them all. Options that take a list repeat or take commas.

    \b
    Examples:
      lastbit check div add
      lastbit check div --impl kernel.py:divide --dtype float32 --mode forward
      lastbit check exp --impl numpy,torch,jax --dtype bf16,f32
      lastbit check add --dtype bf16 --mode forward --exhaustive
      lastbit check --baseline accuracy.json
    """
    settings = Settings(**given)
    _refuse_conflicts(settings, spread, out, save)
    if ir and (settings.shapes or reference):
        raise InputError("--ir gives the op and its shapes, so it takes neither --shape nor --reference")
    if not (ops or reference or ir) and not all(spec.built_in for spec in specs):
        raise InputError("name the op that your function computes, as in `lastbit check div --impl ...`")

    from ...checks.adapters.load import cache_jax, load
    from ...checks.plan import plan
    from ...checks.sweeps.sweep import Sweep
    from ..output import deliver
    from ..render.replay import save_failures

    if reference:
        from ...checks.reference import register_reference

        ops = (*ops, register_reference(reference))
    if ir:
        from ...checks.cases.ir import check_of, read_ir

        check, shapes, index_format = check_of(read_ir(ir, ops, dtypes, params))
        ops, dtypes, params = (check.op,), (check.fmt.name,), dict(check.params)
        settings = replace(settings, shapes=shapes, index_format=index_format)
    checks = plan(ops, dtypes, modes, params)
    if any("jax" in (spec.name, spec.arrays) for spec in specs):
        cache_jax()
    impls = {spec: load(spec) for spec in specs}
    work = Sweep(impls, checks, settings, spread.shard or (1, 1), reference)
    checkpoint = sweep.open_checkpoint(work, spread)
    results = sweep.run_sweep(work, spread, checkpoint)
    save_failures(save, results, settings)
    named: dict[Named, object] = {"op": ops, "dtype": dtypes, "mode": modes}
    status = deliver(
        results,
        out,
        specs=specs,
        impls=list(impls.values()),
        settings=settings,
        named=[key for key, chosen in named.items() if chosen],
        reference=reference,
        shard=spread.shard and Shard(*spread.shard, work.identity, work.places),
    )
    checkpoint.close(remove=True)  # only now, so that a report that could not be written costs no work
    return status


def _refuse_conflicts(settings: Settings, spread: Spread, out: Output, save: str | None) -> None:
    split = {"--shard": spread.shard, "--scheduler": spread.scheduler, "--resume": spread.resume}
    for flag, value in {"--exhaustive": settings.exhaustive, **split}.items():
        if settings.search and value:
            raise InputError(f"--search and {flag} do not go together")
    if spread.shard and out.baseline:
        raise InputError("a shard cannot meet a baseline: merge the shards with `report`, then `compare`")
    if "-" in (save, spread.checkpoint):
        raise InputError("--save-cases and --checkpoint need a file")
