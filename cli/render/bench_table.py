"""A benchmark in the terminal."""

from itertools import groupby

from rich.console import Console

from ...checks.bench.records import MEMORY_BOUND, MEMORY_GOAL, Measured, Summary, Timing
from ...checks.reports.report import Environment
from ...core import formats
from .console import console, table
from .text import amount, counted, params_text, printable

LISTED = 12  # rows named in a list of shortfalls


def _size(elements: int) -> str:
    return (
        f"2^{elements.bit_length() - 1}"
        if elements > 1000 and elements.bit_count() == 1
        else amount(elements)
    )


def _mode(row: Measured) -> str:
    return "out=" if row.output == "out" else row.mode


def _heading(row: Measured) -> str:
    return " ".join(filter(None, [row.op, params_text(row.params), row.layout]))


def _label(row: Measured) -> str:
    return f"{_heading(row)} {row.dtype} {_mode(row)} {_size(row.elements)}"


def _rate(timing: Timing) -> str:
    if timing.elements_per_second is None:
        return "error" if timing.failed else "-"
    return amount(timing.elements_per_second) + "!" * (timing.verified is False)


def _cells(row: Measured, name: str, peers: list[str]) -> list[str]:
    timing, fmt = row.timings[name], formats.find(row.dtype)
    cells = [
        min(fmt.name, *fmt.aliases[:1], key=len) if fmt.aliases else fmt.name,
        _mode(row),
        _size(row.elements),
    ]
    cells += [_rate(timing), amount(timing.bytes_per_second) if timing.bytes_per_second else "-"]
    cells.append(f"{timing.copy_share:.0%}" if timing.copy_share else "-")
    if peers:
        cells += [_rate(row.timings[peer]) for peer in peers]
        cells.append(f"{timing.ratio:.2f}{'m' if row.memory_bound else ' '}" if timing.ratio else "- ")
    return cells


def show(rows: list[Measured], summaries: list[Summary], peers: list[str], environment: Environment) -> None:
    out = console()
    out.print(f"{environment.hardware}, {counted(environment.threads or 1, 'thread')}")
    names = [summary.impl for summary in summaries]
    headings = list(dict.fromkeys(map(_heading, rows)))
    for heading, group in groupby(sorted(rows, key=lambda row: headings.index(_heading(row))), _heading):
        numbers = ("size", "elem/s", "B/s", "copy", *map(printable, peers), *["ratio "] * bool(peers))
        grid = table(*["impl"] * (len(names) > 1), "dtype", "mode", right=numbers)
        for row in group:
            for name in names:
                grid.add_row(*[printable(name)] * (len(names) > 1), *_cells(row, name, peers))
        out.print(f"\n{heading}" + f": {printable(names[0])}" * (len(names) == 1), style="bold")
        out.print(grid)
    out.print("\ncopy: share of the best copy's bandwidth at the row's size.")
    if peers:
        out.print("Peers are in elements a second; the ratio is over the fastest of them.")
    if any(row.memory_bound for row in rows):
        out.print(f"m: memory-bound; that peer already reaches {MEMORY_BOUND:.0%} of the copy.")
    _show_faults(out, rows)
    for summary in summaries if peers else ():
        _show_summary(out, rows, summary)


def _show_faults(out: Console, rows: list[Measured]) -> None:
    faults: dict[tuple[str, str], list[tuple[Measured, Timing]]] = {}
    for row in rows:
        for name, timing in row.timings.items():
            if timing.failed or timing.verified is False:
                what = "failed" if timing.failed else "gave wrong outputs (!)"
                faults.setdefault((name, what), []).append((row, timing))
    for (name, what), found in faults.items():
        row, timing = found[0]
        out.print(
            f"\n{printable(name)} {what} in {counted(len(found), 'row')}, first in {_label(row)}:",
            style="red",
        )
        out.print(printable(timing.message or "", lines=True), soft_wrap=True)


def _show_summary(out: Console, rows: list[Measured], summary: Summary) -> None:
    name = summary.impl
    if summary.geometric_mean:
        over = counted(summary.rows, "row")
        mean = f"{summary.geometric_mean:.2f}x the fastest peer, in geometric mean over {over}"
    else:
        mean = "no row enters the geometric mean"
    out.print(f"\n{printable(name)}: {mean}.", style="bold")
    if summary.memory_bound:
        reached = summary.memory_bound - len(summary.short_of_copy)
        bound = counted(summary.memory_bound, "memory-bound row")
        out.print(f"Of {bound} outside the mean, {reached} at {MEMORY_GOAL:.0%} of the copy or more.")
    short = [(rows[i].timings[name].copy_share or 0, "of the copy", i) for i in summary.short_of_copy]
    behind = [(rows[i].timings[name].ratio or 0, f"of {rows[i].fastest_peer}", i) for i in summary.behind]
    for shortfalls in (short, behind):
        for share, of, i in sorted(shortfalls)[:LISTED]:
            out.print(f"  {share:4.0%} {printable(of)}: {_label(rows[i])}")
        if len(shortfalls) > LISTED:
            out.print(f"  and {len(shortfalls) - LISTED} more")
