"""`lastbit validate`: case files."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING

import click

from ...checks.adapters.spec import Spec
from ...checks.results import Result
from ...checks.settings import Settings
from ...core.call import Mode
from ...core.errors import InputError
from ...core.formats import Format
from ...core.ops import SIGNATURES
from .. import options
from ..destinations import Output

if TYPE_CHECKING:
    from ...checks.reports.report import Named


@click.command("validate")
@click.argument("paths", nargs=-1, type=click.Path(readable=False, path_type=Path), metavar="[PATH]...")
@options.listed(
    "--op",
    "ops",
    lambda name: SIGNATURES[name].name,
    SIGNATURES.names,
    metavar="OP,...",
    help="Only these ops.",
)
@options.dtype
@options.mode
@options.impl
@click.option("--reference", metavar="FILE.py:NAME", help="An op of your own that the cases use.")
@options.max_ulp
@options.allow
@options.deterministic
@options.out_dtype
@options.threads
@options.destination("--save-cases", "save", "Write the failures as a case file.")
@options.reports_and_baseline
def command(
    paths: tuple[Path, ...],
    ops: tuple[str, ...],
    dtypes: tuple[str, ...],
    modes: tuple[Mode, ...],
    specs: list[Spec],
    reference: str | None,
    max_ulp: float | None,
    allow: frozenset[str],
    deterministic: bool,
    out_format: Format | None,
    save: str | None,
    out: Output,
) -> int:
    """Check the cases in YAML files or folders; with no PATH, the bundled cases.

    --op, --dtype and --mode keep only those parts of the cases. A problem in a file is
    listed with its line, the other cases still run, and the exit status is 2.

    \b
    Examples:
      lastbit validate
      lastbit validate cases/ --impl kernel.py:divide --op div --dtype float32
    """
    from ...checks.adapters.load import load as load_impl
    from ...checks.cases.load import BUNDLED, load
    from ...checks.cases.run import run_case
    from ..output import deliver
    from ..render.console import progress
    from ..render.replay import save_failures

    if reference:
        from ...checks.reference import register_reference

        register_reference(reference)
    suite = load(paths)
    if save and Path(save).resolve() in {path.resolve() for path in {case.path for case in suite.cases}}:
        raise InputError(f"--save-cases would replace {save}, whose cases are being checked")
    cases = [case for case in suite.cases if not ops or case.body.op in ops]
    settings = Settings(max_ulp=max_ulp, allow=allow, out_format=out_format, deterministic=deterministic)
    impls = [load_impl(spec) for spec in specs] if cases else []
    results, problems = list[Result](), suite.problems
    with progress(len(cases)) as advance:
        for done, case in enumerate(cases):
            advance(done, case.name)
            for impl in impls:
                for found in run_case(impl, case, settings, dtypes, modes):
                    if isinstance(found, Result):
                        results.append(found)
                    else:
                        problems.append(found)
    lines = [str(problem) for problem in sorted(dict.fromkeys(problems), key=lambda p: (p.path, p.line or 0))]
    if not results:
        raise InputError(
            "\n".join(lines) or "no case has that op, dtype and mode, so there is nothing to check"
        )
    save_failures(save, results, settings)
    # Our own cases cover more than most implementations have; the user's ask for each dtype and mode.
    own = any(folder.resolve() != BUNDLED.resolve() for folder in {case.path.parent for case in cases})
    named: dict[Named, object] = {"op": ops, "dtype": dtypes or own, "mode": modes or own}
    return deliver(
        results,
        out,
        specs=specs,
        impls=impls,
        settings=settings,
        named=[key for key, chosen in named.items() if chosen],
        reference=["--reference", reference] if reference else [],
        problems=lines,
    )
