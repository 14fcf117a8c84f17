"""A report on the terminal."""

import math
from collections.abc import Iterable, Sequence

from rich.console import Console
from rich.text import Text

from ...checks.results import Result
from . import tables
from .console import console, page_of, say
from .layout.finding import Finding
from .layout.grid import laid_out
from .sheet import Sheet, grouped
from .text import printable
from .verdict import Summary

MAX_FINDINGS, MAX_HEADINGS = 12, 60  # told in full; told at all
BAR = 40
STYLES = {
    "pass": "green",
    "fail": "bold red",
    "error": "bold magenta",
    "inconclusive": "yellow",
    "skipped": "dim",
}


def show_table(screen: Console, sheet: Sheet) -> None:
    """A sheet's rows and its note."""
    rule = "-" if screen.options.ascii_only else "─"
    lines, dropped = laid_out(sheet, page_of(screen), rule)
    texts = [
        Text.assemble(*((cell.text, STYLES.get(cell.tone or "", "")) for cell in line)) for line in lines
    ]
    for text in texts:
        text.rstrip()
    screen.print(Text("\n").join(texts), soft_wrap=True)
    wider = [f"a wider terminal also shows: {', '.join(dropped)}"] * bool(dropped)
    for note in sheet.note.splitlines() + wider:
        say(screen, note, "dim")


def show_sheet(screen: Console, sheet: Sheet) -> None:
    say(screen, sheet.title, "bold")
    show_table(screen, sheet)
    screen.print()


def _show_findings(screen: Console, findings: Iterable[Finding], verbose: bool, gap: bool = True) -> None:
    count, page = 0, page_of(screen)
    for count, finding in enumerate(findings, 1):
        if verbose or count <= (MAX_HEADINGS if gap else MAX_FINDINGS):
            screen.print(finding.heading(page), style=STYLES[finding.tone], soft_wrap=True)
        if (verbose or count <= MAX_FINDINGS) and (body := finding.body(page) + [""] * gap):
            screen.print("\n".join(body), soft_wrap=True)
    if count > MAX_FINDINGS and not verbose:
        say(screen, f"... {count - MAX_FINDINGS:,} more are not told in full; --verbose shows all")
        screen.print()
    elif count and not gap:
        screen.print()


def histogram(results: Sequence[Result], title: str, block: str, width: int) -> Sheet:
    """The bars are logarithmic, so that one bad element among millions shows."""
    counts = tables.bins(results)
    used = max((place + 1 for place, count in enumerate(counts.values()) if count), default=0)
    sheet = Sheet(printable(title), ["ulps", "log scale"], ["elements"], keys=0)
    longest = min(BAR, max(width - 26, 1))
    top = math.log1p(max(counts.values(), default=0))
    for label, count in list(counts.items())[:used]:
        sheet.add(label, block * math.ceil(longest * math.log1p(count) / top), f"{count:,}")
    return sheet


def show(summary: Summary, verbose: bool, histograms: bool, sheets: bool = True) -> None:
    screen, report = console(), summary.report
    found = tables.sheets(report, verbose) if sheets else []
    if histograms:
        block = "#" if screen.options.ascii_only else "█"
        for (op, impl), group in grouped(report.results, lambda r: (r.op, r.impl)).items():
            found.append(histogram(group, f"Errors of {op}, {impl}", block, screen.width))
    if report.comparison:
        found.append(tables.rate_changes(report.comparison))
    for sheet in found:
        if sheet.rows:
            show_sheet(screen, sheet)
    _show_findings(screen, summary.known_failures(verbose), verbose, gap=verbose)
    _show_findings(screen, summary.differences(verbose), verbose)
    _show_findings(screen, summary.failures(verbose), verbose)
    first, *rest = summary.closing()
    say(screen, first, STYLES["fail" if summary.status else "pass"])
    for line in rest:
        say(screen, line)
