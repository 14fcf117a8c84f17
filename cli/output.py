"""How a command hands over its results: the baseline, the files, the terminal and the exit status."""

import dataclasses
import json
import shlex
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, get_args

import click

from ..checks.adapters.spec import Spec
from ..checks.bench.records import Speed
from ..checks.implementation import Implementation
from ..checks.reports.baseline import baseline_text, replayer
from ..checks.reports.compare import Replay, compare
from ..checks.reports.coverage import why_not_covered
from ..checks.reports.report import (
    FORMAT,
    Comparison,
    Named,
    Options,
    Report,
    Shard,
    describe,
    to_json,
    with_excerpts,
)
from ..checks.results import Result
from ..checks.settings import Settings
from ..core.files import replacing
from .destinations import Output, is_step_summary, read_baseline
from .like import aside
from .options import impl_args
from .render import terminal
from .render.console import note
from .render.failure import subject
from .render.text import counted
from .render.verdict import MEND, Summary


def write(destination: str, text: str) -> None:
    """Write a whole file, or standard output for `-`. A CI step's summary keeps what it holds."""
    if destination == "-":
        sys.stdout.flush()
        sys.stdout.buffer.write(text.encode())
    elif is_step_summary(destination):
        with open(destination, "ab") as summary:
            summary.write(b"\n\n" * bool(summary.tell()) + text.encode())
    else:
        with replacing(Path(destination)) as file:
            file.write(text.encode())


def write_json(destination: str, document: Any) -> None:
    """Write strict JSON. The document may hold dataclasses."""
    write(destination, json.dumps(document, indent=1, allow_nan=False, default=dataclasses.asdict) + "\n")


def deliver(
    results: Sequence[Result],
    out: Output,
    *,
    specs: Sequence[Spec] = (),
    impls: Sequence[tuple[str, Implementation]] = (),
    settings: Settings | None = None,
    named: bool | Sequence[Named] = False,
    problems: Sequence[str] = (),
    show: Callable[[], None] | None = None,
    extra: dict[str, Any] | None = None,
    reference: Sequence[str] = (),
    shard: Shard | None = None,
    speed: Speed | None = None,
) -> int:
    """Apply the baseline, print the report, write the files, and give the exit status.

    `specs` and `reference`, the options that define a user's op, go into the replay commands.
    `impls`, each with an op that it serves, replay a baseline's worst inputs.
    `named` lists what the user chose by name, True for all: where all of that is skipped, the run fails.
    `problems` are faults in the input that did not stop the run: they are reported, and exit 2.
    `show` prints the command's own view in place of the terminal report.
    `extra` holds more keys for the top level of the JSON report.
    """
    settings = settings or Settings()
    report = Report(
        format=FORMAT,
        environment=describe([spec.target for spec in specs], settings.seed, bool(out.files or speed)),
        options=Options.of(settings),
        named=list(get_args(Named) if named is True else named or ()),
        implementations={spec.name: [*impl_args(spec), *reference] for spec in specs},
        shard=shard,
        speed=speed,
        problems=list(problems),
        results=list(results),
    )
    if out.baseline:
        with aside("--like" in reference):
            hold_to_baseline(report, out, replayer(impls, settings))
    return publish(with_excerpts(report), out, show=show, extra=extra)


def hold_to_baseline(report: Report, out: Output, replay: Replay | None = None) -> None:
    """Give the report its comparison with the baseline, and rewrite that if it is asked for."""
    assert out.baseline
    old = read_baseline(out)
    gaps = [result for result in report.results if why_not_covered(result)]
    updating = out.update_baseline and not (report.problems or gaps) and not Summary(report).empty
    if old:
        replay = None if updating else replay
        report.comparison = compare(old, report, out.baseline, replay, out.max_slowdown, out.slack or 0)
    if updating:
        write(out.baseline, baseline_text(report))
        report.comparison = dataclasses.replace(report.comparison or Comparison(out.baseline), accepted=True)
    elif out.update_baseline and gaps:
        names = "; ".join(map(subject, gaps[:3])) + "; ..." * bool(gaps[3:])
        checks = counted(len(gaps), "check")
        note(f"The baseline {out.baseline} is not written, since it would not cover {checks}: {names}")
        note(MEND)
    elif out.update_baseline:
        note(f"The baseline {out.baseline} is left as it was, since this run is not whole.")
    elif report.comparison and not gaps and (ctx := click.get_current_context(silent=True)):
        args = ctx.find_root().obj
        end = args.index("--") if "--" in args else len(args)
        report.comparison.renew = shlex.join(["lastbit", *args[:end], "--update-baseline", *args[end:]])


def publish(
    report: Report,
    out: Output,
    *,
    show: Callable[[], None] | None = None,
    extra: dict[str, Any] | None = None,
    sheets: bool = True,
) -> int:
    """Write the report in each format that is asked for, and give its exit status."""
    summary = Summary(report)
    # Files come first, so that a closed pipe costs none of them; a full disk still shows the verdict.
    try:
        for kind, name in sorted(out.files.items(), key=lambda item: item[1] == "-"):
            write(name, to_json(report, extra) if kind == "json" else _render(kind, summary, out.verbose))
    finally:
        if out.terminal and show:
            show()
        elif out.terminal:
            terminal.show(summary, out.verbose, out.histogram, sheets)
    for problem in report.problems:
        note(problem)
    if summary.empty and not out.terminal:
        note("Nothing was checked.")
    return summary.status


def _render(kind: str, summary: Summary, verbose: bool) -> str:
    if kind == "junit":
        from .render.files.junit import to_junit

        return to_junit(summary)
    if kind == "markdown":
        from .render.files.markdown import to_markdown

        return to_markdown(summary, verbose)
    from .render.files.html import to_html

    return to_html(summary, verbose)
