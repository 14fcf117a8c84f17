"""`lastbit compare`."""

from dataclasses import replace
from pathlib import Path

import click

from .. import options
from ..destinations import Output

STORED = click.Path(exists=True, dir_okay=False, path_type=Path)


@click.command()
@click.argument("old", type=STORED)
@click.argument("new", type=STORED)
@options.reports_of_comparison
def command(old: Path, new: Path, out: Output) -> int:
    """List what regressed, improved, appeared and vanished from report OLD to report NEW.

    It exits 1 on a larger maximum or mean error, even inside the budget; on more errors above any edge
    of the histogram; on more wrong special values; on a looser standard; on a check that judged nothing,
    that vanished, or that is new and fails; and on reports made from different inputs.
    --update-baseline rewrites OLD from NEW.

    \b
    Example:
      lastbit check div --impl old.py:divide --json old.json
      lastbit check div --impl new.py:divide --json new.json
      lastbit compare old.json new.json
    """
    from ...checks.reports.read import read_report
    from ..destinations import prepare
    from ..output import hold_to_baseline, publish

    report = read_report(new)
    out = prepare(replace(out, baseline=str(old)))
    report.named = []  # what the new run skipped matters here only if the old one checked it
    hold_to_baseline(report, out)
    return publish(report, out, sheets=out.verbose)
