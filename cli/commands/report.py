"""`lastbit report`."""

from pathlib import Path

import click

from .. import options
from ..destinations import Output
from .compare import STORED


@click.command()
@click.argument("files", nargs=-1, required=True, type=STORED, metavar="RESULT.json...")
@options.reports
def command(files: tuple[Path, ...], out: Output) -> int:
    """Render stored JSON reports as one. Shards of a sweep merge into its unsplit result.

    The exit status is the one that the run itself would have had.

    \b
    Examples:
      lastbit report result.json --html result.html
      lastbit report shard-*.json --json whole.json
    """
    from ...checks.reports.merge import merge
    from ...checks.reports.read import read_report
    from ..output import publish

    return publish(merge({str(path): read_report(path) for path in files}), out)
