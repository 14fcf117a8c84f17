"""A report on the terminal."""

import math
from collections.abc import Iterable, Sequence

from rich.console import Console
from rich.text import Text

from ...checks.results import Result
from . import tables
from .console import console, table
from .sheet import Sheet, grouped
from .text import printable
from .verdict import Finding, Summary

MAX_FINDINGS = 12
BAR = 40
STYLES = {
    "pass": "green",
    "fail": "bold red",
    "error": "bold magenta",
    "inconclusive": "yellow",
    "skipped": "dim",
}


def show_sheet(screen: Console, sheet: Sheet) -> None:
    grid = table(*sheet.left, right=tuple(sheet.right))
    if len(sheet.right) > 6:  # nine dtypes fit 80 columns only without padding
        grid.padding = (0, 0)
    for row in sheet.rows:
        grid.add_row(*(Text(cell.text, STYLES.get(cell.tone or "", "")) for cell in row))
    screen.print(sheet.title, style="bold")
    screen.print(grid)
    if sheet.note:
        screen.print(sheet.note, style="dim")
    screen.print()


def _show_findings(screen: Console, findings: Iterable[Finding], verbose: bool, gap: bool = True) -> None:
    count = 0
    for count, finding in enumerate(findings, 1):
        if verbose or count <= MAX_FINDINGS:
            head, newline, body = finding.text.partition("\n")
            # Not wrapped, so that a command can be copied whole.
            screen.print(
                Text.assemble((head, STYLES[finding.tone]), newline, body, "\n" * gap), soft_wrap=True
            )
    if count > MAX_FINDINGS and not verbose:
        screen.print(f"... and {count - MAX_FINDINGS:,} more; --verbose shows all\n")
    elif count and not gap:
        screen.print()


def histogram(results: Sequence[Result], title: str, block: str) -> Sheet:
    """The bars are logarithmic, so that one bad element among millions shows."""
    counts = tables.bins(results)
    used = max((place + 1 for place, count in enumerate(counts.values()) if count), default=0)
    sheet = Sheet(printable(title), ["ulps", "log scale"], ["elements"])
    top = math.log1p(max(counts.values(), default=0))
    for label, count in list(counts.items())[:used]:
        sheet.add(label, block * math.ceil(BAR * math.log1p(count) / top), f"{count:,}")
    return sheet


def show(summary: Summary, verbose: bool, histograms: bool, sheets: bool = True) -> None:
    screen, report = console(), summary.report
    found = tables.sheets(report, verbose) if sheets else []
    if histograms:
        block = "#" if screen.options.ascii_only else "█"
        for (op, impl), group in grouped(report.results, lambda r: (r.op, r.impl)).items():
            found.append(histogram(group, f"Errors of {op}, {impl}", block))
    if report.comparison:
        found.append(tables.rate_changes(report.comparison))
    for sheet in found:
        if sheet.rows:
            show_sheet(screen, sheet)
    _show_findings(screen, summary.known_failures(verbose), verbose, gap=verbose)
    _show_findings(screen, summary.differences(verbose), verbose)
    _show_findings(screen, summary.failures(), verbose)
    first, *rest = summary.closing()
    screen.print(first, style=STYLES["fail" if summary.status else "pass"], soft_wrap=True)
    for line in rest:
        screen.print(line, soft_wrap=True)
