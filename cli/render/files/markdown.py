"""A report as Markdown, short enough for a job summary or a pull request comment."""

import re
from itertools import chain

from ....checks.reports.coverage import BAD
from .. import tables
from ..sheet import Sheet
from ..text import printable
from ..verdict import Summary

# GitHub refuses a comment of more than 65,536 characters.
MAX_CHARACTERS = 60_000
MAX_FINDING = 4_000


def escape(text: str) -> str:
    return re.sub(r"[\\`*_\[\]<>|&~!$@]", r"\\\g<0>", text.strip())


def _fenced(text: str) -> str:
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall(r"`+", text))])
    return f"{fence}text\n{text}\n{fence}"


def _table(sheet: Sheet) -> str:
    def cell(text: str, bad: bool) -> str:
        text = "<br>".join(map(escape, text.split("\n")))
        return f"**{text}**" if bad and text else text

    rule = [":--"] * len(sheet.left) + ["--:"] * len(sheet.right)
    rows = [list(map(escape, sheet.left + sheet.right)), rule]
    rows += [[cell(c.text, c.tone in BAD) for c in row] for row in sheet.rows]
    grid = "\n".join(f"| {' | '.join(row)} |" for row in rows)
    return f"### {escape(sheet.title)}\n\n{grid}\n\n{escape(sheet.note)}".rstrip()


def to_markdown(summary: Summary, verbose: bool) -> str:
    """What failed comes first. Only `verbose` lets it grow past the size of a comment."""
    report = summary.report
    parts = [f"## lastbit: {'failed' if summary.status else 'passed'}"]
    parts.append("\n".join(f"- {escape(line)}" for line in summary.closing()))
    found = tables.sheets(report, verbose) + (
        [tables.rate_changes(report.comparison)] if report.comparison else []
    )
    findings = chain(summary.differences(verbose), summary.failures(verbose), summary.known_failures(verbose))
    texts = chain(
        (printable(problem, lines=True) for problem in report.problems), (f.text() for f in findings)
    )
    left_out = 0
    # Findings may fill two thirds, so that the tables have room.
    for more, limit in (
        (
            (_fenced(t if verbose or len(t) <= MAX_FINDING else t[:MAX_FINDING] + " ...") for t in texts),
            2 / 3,
        ),
        ((_table(sheet) for sheet in found if sheet.rows), 1),
    ):
        size = sum(map(len, parts))
        for part in more:
            if verbose or size + len(part) <= limit * MAX_CHARACTERS:
                parts.append(part)
                size += len(part)
            else:
                left_out += 1
    if left_out:
        parts.append(f"{left_out:,} more findings or tables did not fit; `--verbose` writes all.")
    return "\n\n".join(parts) + "\n"
