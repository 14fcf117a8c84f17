"""`lastbit check`."""

from __future__ import annotations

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
from .. import like as liked
from .. import options, sweep
from ..destinations import Output
from ..sweep import Spread

if TYPE_CHECKING:
    from ...checks.like.named import Reference
    from ...checks.sweeps.sweep import Sweep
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

    With no OP, dtype or mode named, it checks them all. Options that take a list repeat or take commas.

    \b
    Examples:
      lastbit check div add
      lastbit check div --impl kernel.py:divide --dtype float32 --mode forward
      lastbit check --like ref.py:rms_norm --impl mine.py:fused --args mine.py:example
      lastbit check exp --impl numpy,torch,jax --dtype bf16,f32
      lastbit check add --dtype bf16 --mode forward --exhaustive
      lastbit check --baseline accuracy.json
    """
    settings = liked.with_inputs(Settings(**given), like)
    _refuse_conflicts(settings, spread, out, save)
    if ir and (settings.shapes or reference):
        raise InputError("--ir gives the op and its shapes, so it takes neither --shape nor --reference")
    if not (ops or reference or ir or like) and not all(spec.built_in for spec in specs):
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
    shard = spread.shard or (1, 1)
    with ExitStack() as stack:
        with liked.aside(like):
            if like:
                from ...checks.cases.drafts import drafts_of

                work, oracle = _against(like, stack, specs, dtypes, modes, params, settings, shard)
            else:
                checks = plan(ops, dtypes, modes, params)
                if any("jax" in (spec.name, spec.arrays) for spec in specs):
                    cache_jax()
                work = Sweep({spec: load(spec) for spec in specs}, checks, settings, shard, reference)
            checkpoint = sweep.open_checkpoint(work, spread)
            results = sweep.run_sweep(work, spread, checkpoint)
            save_failures(save, results, settings, drafts_of(results, oracle, settings) if like else ())
        named: dict[Named, object] = {"op": ops or like, "dtype": dtypes, "mode": modes}
        status = deliver(
            results,
            out,
            specs=specs,
            impls=list(work.impls.values()),
            settings=settings,
            named=[key for key, chosen in named.items() if chosen],
            reference=liked.words(reference, like, params),
            shard=spread.shard and Shard(*spread.shard, work.identity, work.places),
        )
    checkpoint.close(remove=True)  # only now, so that a report that could not be written costs no work
    return status


def _against(
    like: Reference,
    stack: ExitStack,
    specs: list[Spec],
    dtypes: tuple[str, ...],
    modes: tuple[Mode, ...],
    params: dict[str, str],
    settings: Settings,
    shard: tuple[int, int],
) -> tuple[Sweep, Like]:
    """The reference is an op until `stack` closes."""
    from ...checks.like.named import identity
    from ...checks.like.subject import checks_of, registered
    from ...checks.sweeps.sweep import Sweep
    from ..render.console import note

    if not liked.is_given("impls"):
        raise InputError("name the kernel to check against the reference, as in --impl FILE.py:NAME")
    jvp, vjp = specs[0].jvp, specs[0].vjp
    oracle, rest = like.oracle(params, settings, derived=bool(jvp or vjp or set(modes) - {"forward"}))
    stack.enter_context(registered(oracle))
    checks = checks_of(oracle, dtypes, modes, rest, bool(jvp))
    if like.varies(oracle):
        note(f"{like.args} gives other values on each call, so no run can be repeated; seed its generator.")
    impls = {spec: like.kernel(spec, oracle) for spec in specs}
    return Sweep(impls, checks, settings, shard, traced=identity(oracle)), oracle


def _refuse_conflicts(settings: Settings, spread: Spread, out: Output, save: str | None) -> None:
    split = {"--shard": spread.shard, "--scheduler": spread.scheduler, "--resume": spread.resume}
    for flag, value in {"--exhaustive": settings.exhaustive, **split}.items():
        if settings.search and value:
            raise InputError(f"--search and {flag} do not go together")
    if spread.shard and out.baseline:
        raise InputError("a shard cannot meet a baseline: merge the shards with `report`, then `compare`")
    if "-" in (save, spread.checkpoint):
        raise InputError("--save-cases and --checkpoint need a file")
