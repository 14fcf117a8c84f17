"""`lastbit validate`: case files."""

from __future__ import annotations

from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING

import click

from ...checks.adapters.spec import Spec
from ...checks.results import Result
from ...checks.settings import Settings
from ...core.call import Mode
from ...core.errors import InputError
from ...core.formats import Format
from ...oracles.bundled import OP_NAMES, op_name
from .. import like as liked
from .. import options
from ..destinations import Output

if TYPE_CHECKING:
    from ...checks.cases.drafts import Draft
    from ...checks.like.named import Reference
    from ...checks.reports.report import Named


@click.command("validate")
@click.argument("paths", nargs=-1, type=click.Path(readable=False, path_type=Path), metavar="[PATH]...")
@options.listed(
    "--op",
    "ops",
    op_name,
    OP_NAMES,
    metavar="OP,...",
    help="Only these ops.",
)
@options.dtype
@options.mode
@options.impl
@click.option("--reference", metavar="FILE.py:NAME", help="An op of your own that the cases use.")
@liked.reference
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
    like: Reference | None,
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
      lastbit validate failure.yaml --like ref.py:rms_norm --impl mine.py:fused
    """
    from ...checks.adapters.load import load as load_impl
    from ...checks.cases.load import BUNDLED, FileProblem, load
    from ...checks.cases.run import run_case
    from ..output import deliver
    from ..render.console import note, progress
    from ..render.replay import save_failures

    defined = None
    if reference:
        from ...checks.reference import register_reference

        defined = register_reference(reference)
    if like and not paths:
        raise InputError("name the files that hold the reference's cases")
    with liked.aside(like):
        suite = load(paths, like.name if like else None, defined)
    if save and Path(save).resolve() in {path.resolve() for path in {case.path for case in suite.cases}}:
        raise InputError(f"--save-cases would replace {save}, whose cases are being checked")
    cases = [case for case in suite.cases if not ops or case.body.op in ops]
    settings = Settings(max_ulp=max_ulp, allow=allow, out_format=out_format, deterministic=deterministic)
    own_specs = liked.kernels(specs, like) if like else []
    traced = [bool(like and case.body.op == like.name) for case in cases]
    if like and any(traced) and own_specs != specs:
        note(f"There is no --impl, so the kernel under check is {like.like} itself.")
    bundled = liked.bundled([case.body.op for case in cases if case.bundled], strict=False)
    liked.note_stand_in(bundled, specs)
    built_in = [
        case.body.op
        for case, own in zip(cases, traced, strict=True)
        if not (own or case.bundled or case.body.is_operator)
    ]
    impls = [load_impl(spec) for spec in specs] if built_in else []
    results, problems, drafts = list[Result](), suite.problems, list["Draft"]()
    with liked.aside(like), progress(len(cases)) as advance:
        for done, case in enumerate(cases):
            advance(done, case.name)
            answers: Iterable[Result | FileProblem | Draft]
            against = like if traced[done] else bundled.get(case.body.op)
            if case.body.is_operator and not against:
                from ...checks.like.operator import OperatorReference

                against = OperatorReference(case.body.op, target=specs[0].target)
            if against:
                from ...checks.cases.like import run_like_case

                answers = run_like_case(
                    against, own_specs if against is like else specs, case, settings, dtypes, modes
                )
            else:
                answers = (found for impl in impls for found in run_case(impl, case, settings, dtypes, modes))
            for found in answers:
                if isinstance(found, Result):
                    results.append(found)
                elif isinstance(found, FileProblem):
                    problems.append(found)
                elif save:
                    drafts.append(found)
    # Our own cases cover more than most implementations have; the user's ask for each dtype and mode.
    own = any(folder.resolve() != BUNDLED.resolve() for folder in {case.path.parent for case in cases})
    if not (own or ops):  # nobody asked for the gradients of a reference that stands in for the engine
        results = [result for result in results if (result.impl, result.verdict) != ("reference", "skipped")]
    lines = [str(problem) for problem in sorted(dict.fromkeys(problems), key=lambda p: (p.path, p.line or 0))]
    if not results:
        raise InputError(
            "\n".join(lines) or "no case has that op, dtype and mode, so there is nothing to check"
        )
    save_failures(save, results, settings, drafts)
    named: dict[Named, object] = {"op": ops, "dtype": dtypes or own, "mode": modes or own}
    return deliver(
        results,
        out,
        specs=own_specs or specs,
        impls=[(op, impl) for op in built_in for impl in impls],
        settings=settings,
        named=[key for key, chosen in named.items() if chosen],
        reference=liked.words(reference, like),
        problems=lines,
    )
