"""A benchmark as tables, findings and closing lines, which every format shows."""

from collections import Counter, defaultdict
from collections.abc import Iterator

from ...checks.bench.records import (
    BLAS_GOAL,
    MEMORY_BOUND,
    MEMORY_GOAL,
    Gate,
    Held,
    Measured,
    Speed,
    Subject,
    Summary,
    Timing,
)
from ...checks.reports.report import Report
from ...checks.results import Result, Verdict
from ...core import formats
from .layout.finding import Finding
from .like import share_cell
from .sheet import Cell, Sheet, largest
from .text import amount, counted, params_text, printable

LISTED = 12  # rows named in a list of shortfalls
UNEVEN = 0.5  # a spread that is worth a word
_VERDICTS: tuple[Verdict, ...] = ("error", "fail", "inconclusive", "pass", "skipped")  # the worst first
_COPY = "copy: share of the best copy's bandwidth at the row's size."
_BOUND = f"m: memory-bound; the fastest peer already reaches {MEMORY_BOUND:.0%} of the copy."


def _size(elements: int) -> str:
    power = elements > 1000 and elements.bit_count() == 1
    return f"2^{elements.bit_length() - 1}" if power else amount(elements)


def _dtype(name: str) -> str:
    return min([name, *formats.find(name).aliases[:1]], key=len)


def _mode(row: Subject) -> str:
    return "out=" if row.output == "out" else row.mode


def _heading(row: Subject) -> str:
    shapes = ", ".join(dict.fromkeys("x".join(map(str, shape)) or "()" for shape in row.shapes[:3]))
    layout = f"on {shapes}{', ...' * bool(row.shapes[3:])}" if row.layout == "example" else row.layout
    return " ".join(filter(None, [row.op, params_text(row.params), layout]))


def _label(row: Subject) -> str:
    size = f" {_size(row.elements)}" * (row.layout != "example")
    return f"{_heading(row)} {_dtype(row.dtype)} {_mode(row)}{size}"


def _percent(share: float | None) -> str:
    return f"{share:.0%}" if share else "-"


def _times(ratio: float | None) -> str:
    return "-" if not ratio else f"{ratio:.2f}" if ratio >= 0.095 else f"{ratio:.2g}"


def _duration(seconds: float) -> str:
    size, unit = next((x for x in ((1, "s"), (1e-3, "ms")) if seconds >= 0.9995 * x[0]), (1e-6, "us"))
    return f"{seconds / size:.3g} {unit}"


def _speed(timing: Timing, as_time: bool = False) -> Cell:
    if not (timing.seconds and timing.elements_per_second):
        return Cell("error", "error") if timing.failed else Cell("-")
    text = _duration(timing.seconds) if as_time else amount(timing.elements_per_second)
    return Cell(f"{text}!", "fail") if timing.bad else Cell(text)


def _ratio(row: Measured, timing: Timing) -> Cell:
    if timing.verified is False:
        return Cell("wrong ", "fail")
    return Cell(_times(timing.ratio) + ("m" if timing.ratio and row.memory_bound else " "))


def _accuracy(results: list[Result], row: Measured, impl: str) -> list[Cell | str]:
    own = [r for r in results if (r.impl, r.op, r.dtype, r.mode) == (impl, row.op, row.dtype, row.mode)]
    verdict = _VERDICTS[min((_VERDICTS.index(r.verdict) for r in own), default=-1)]
    return [Cell(verdict, verdict), share_cell(largest(r.max_share for r in own))]


def _rows_sheet(heading: str, rows: list[Measured], speed: Speed, results: list[Result]) -> Sheet:
    names, fused, blas = speed.subjects, rows[0].layout == "example", any(row.blas_seconds for row in rows)
    own = (
        ["check", "used", "time", "copy"] if fused else ["size", "elem/s", "BLAS" if blas else "B/s", "copy"]
    )
    sheet = Sheet(
        printable("Speed of " * fused + heading + f": {names[0]}" * (len(names) == 1)),
        [*["impl"] * (len(names) > 1), "dtype", "mode"],
        [*own, *map(printable, speed.peers), *["ratio "] * bool(speed.peers)],
    )
    for row in rows:
        for name in names:
            timing = row.timings[name]
            moved = amount(timing.bytes_per_second) if timing.bytes_per_second else "-"
            cells: list[Cell | str] = (
                [*_accuracy(results, row, name), _speed(timing, True)]
                if fused
                else [_size(row.elements), _speed(timing), _percent(timing.blas_share) if blas else moved]
            )
            cells += [_percent(timing.copy_share), *(_speed(row.timings[x], fused) for x in speed.peers)]
            cells += [_ratio(row, timing)] * bool(speed.peers)
            sheet.add(*[name] * (len(names) > 1), _dtype(row.dtype), _mode(row), *cells)
    if blas:
        used = ", ".join(dict.fromkeys(f"{row.blas_dtype} for {row.dtype}" for row in rows))
        sheet.note = f"BLAS: share of the speed of NumPy's product, in {used}."
    return sheet


def _row_sheets(speed: Speed, results: list[Result]) -> list[Sheet]:
    groups = defaultdict(list)
    for row in speed.rows:
        groups[_heading(row)].append(row)
    found = [_rows_sheet(heading, rows, speed, results) for heading, rows in groups.items()]
    units = "" if results else "Peers are in elements a second. "
    notes = [found[-1].note, _COPY, f"{units}The ratio is over the fastest peer." * bool(speed.peers)]
    found[-1].note = "\n".join(filter(None, [*notes, _BOUND * any(row.memory_bound for row in speed.rows)]))
    return found


def _shortfalls(title: str, rows: list[Measured], impl: str, places: list[int]) -> Sheet:
    blas = any(rows[i].blas_seconds for i in places)
    sheet = Sheet(printable(title), ["row", "peer"], ["ratio ", "copy", *["BLAS"] * blas])
    for row in (rows[i] for i in places):
        timing = row.timings[impl]
        shares = [timing.copy_share, *[timing.blas_share] * blas]
        sheet.add(_label(row), row.fastest_peer or "-", _ratio(row, timing), *map(_percent, shares))
    return sheet


def _summary_sheets(speed: Speed, summary: Summary, verbose: bool) -> Iterator[Sheet]:
    rows, impl = speed.rows, summary.impl
    places = sorted({*summary.behind, *summary.short_of_copy}, key=lambda i: rows[i].timings[impl].ratio or 0)
    title = f"Rows of {impl} that are behind a peer, or memory-bound and short of the copy"
    yield (sheet := _shortfalls(title, rows, impl, places if verbose else places[:LISTED]))
    if more := len(places) - len(sheet.rows):
        sheet.note = f"and {more} more; --verbose shows all"
    if not (summary.overall and (speed.survey or summary.families[1:])):
        return
    sheet = _shortfalls("The worst row of each family", rows, impl, [x.worst for x in summary.families])
    sheet.left.insert(0, "family")
    for cells, family in zip(sheet.rows, summary.families, strict=True):
        cells.insert(0, Cell(printable(family.name)))
    yield sheet
    sheet = Sheet(
        printable(f"Speed of {impl} over the fastest of {', '.join(speed.peers)}"),
        ["family"],
        ["rows", "mean", "without m", "behind", "short", "worst"],
        note="mean: geometric, and each op counts alike. without m: no memory-bound rows.\n"
        f"short: behind, and under {MEMORY_GOAL:.0%} of the copy and {BLAS_GOAL:.0%} of BLAS too.",
    )
    for x in (*summary.families, summary.overall):
        means, worst = map(_times, (x.mean, x.unbound_mean)), _times(rows[x.worst].timings[impl].ratio)
        sheet.add(x.name, str(x.rows), *means, str(x.behind), str(x.short), worst)
    yield sheet


def _gate_sheet(gate: Gate, several: bool, verbose: bool) -> Sheet:
    sheet = Sheet(
        "Speed gate",
        [*["impl"] * several, "row", "ruling"],
        [*["baseline"] * bool(gate.baseline), "floor", "ratio", "runs"],
        note="ratio: the median of so many runs, each in new processes.",
    )
    for held in gate.rows:
        if held.subject and (verbose or len(gate.rows) <= LISTED or held.ruling != "held"):
            figures = [*[held.stored] * bool(gate.baseline), held.floor, held.ratio]
            ruling = Cell(held.ruling, "fail" if held.fails else "pass")
            cells = [*[held.impl] * several, _label(held.subject)]
            sheet.add(*cells, ruling, *map(_times, figures), str(len(held.ratios)))
    return sheet


def sheets(report: Report, verbose: bool) -> list[Sheet]:
    if not (speed := report.speed):
        return []
    found = _row_sheets(speed, report.results) if speed.rows and (verbose or not speed.survey) else []
    for summary in () if report.results else speed.summaries:  # a fused kernel has few rows
        found += _summary_sheets(speed, summary, verbose)
    return found + ([_gate_sheet(speed.gate, len(speed.summaries) > 1, verbose)] if speed.gate else [])


def _why(held: Held) -> str:
    if held.ruling != "too slow":
        return held.reason
    runs = ", ".join(map(_times, held.ratios))
    stored = f"; the baseline has {_times(held.stored)}" * bool(held.stored)
    return f"its ratio to the fastest peer was {runs}, and the floor is {_times(held.floor)}{stored}"


def findings(speed: Speed | None) -> Iterator[Finding]:
    """A contender's faults and the gate's failures. Those with one reason are told once."""
    if not speed:
        return
    faults = defaultdict(list)
    for row in speed.rows:
        for name, timing in row.timings.items():
            if timing.bad:
                faults[name, timing.failed].append(row)
    for (name, failed), (row, *more) in faults.items():
        what = "failed" if failed else "is wrong (!)"
        head = printable(f"{name} {what} in {counted(1 + len(more), 'timed row')}, first in {_label(row)}:")
        message = (row.timings[name].message or "").splitlines()
        yield Finding(head, "inconclusive" if name in speed.peers else "fail", message=message)
    rulings = defaultdict(list)
    for held in speed.gate.rows if speed.gate else ():
        if held.fails:
            rulings[held.impl, held.ruling, _why(held)].append(held.subject)
    for (impl, ruling, why), (first, *others) in rulings.items():
        where = f"{_label(first)}, " if first else ""
        same = [f"The same in {counted(len(others), 'more row')}."] * bool(others)
        yield Finding(printable(f"{ruling.upper()} {where}{impl}"), "fail", message=[why, *same])


def cases(speed: Speed | None) -> Iterator[tuple[str, str, str, str | None]]:
    """As tests: the op, a name, the implementation, and why it fails if it does."""
    if not speed:
        return
    for row in speed.rows:
        for name in speed.subjects:
            if (timing := row.timings[name]).seconds or timing.bad:
                yield (
                    row.op,
                    f"timing {_label(row)}",
                    name,
                    timing.message or "failed" if timing.bad else None,
                )
    for held in speed.gate.rows if speed.gate else ():
        op, label = (held.subject.op, _label(held.subject)) if held.subject else ("speed", "all rows")
        yield op, f"speed gate {label}", held.impl, f"{held.ruling}: {_why(held)}" if held.fails else None


def _summary_lines(speed: Speed, summary: Summary) -> Iterator[str]:
    timings = [row.timings[summary.impl] for row in speed.rows]
    if summary.overall and (speed.survey or summary.families[1:]):
        mean, over = summary.overall.mean, f"{counted(summary.overall.rows, 'row')}, by op"
    else:
        mean, over = summary.geometric_mean or 0, counted(summary.rows, "row")
    if mean:
        yield f"{summary.impl}: {_times(mean)}x the fastest peer, in geometric mean over {over}."
    elif speed.peers:
        yield f"{summary.impl}: no row enters the geometric mean."
    if summary.memory_bound:
        reached = summary.memory_bound - len(summary.short_of_copy)
        bound = counted(summary.memory_bound, "memory-bound row")
        yield f"Of {bound}, {reached} at {MEMORY_GOAL:.0%} of the copy or more."
    if products := sum(bool(timing.blas_share) for timing in timings):
        reached = products - len(summary.short_of_blas)
        yield f"Of {counted(products, 'matrix product')}, {reached} at {BLAS_GOAL:.0%} of BLAS or more."
    alone = [row.op for row, x in zip(speed.rows, timings, strict=True) if x.seconds and not row.fastest_peer]
    if alone and speed.peers:
        yield f"No peer has {counted(len(alone), 'row')}, of {', '.join(dict.fromkeys(alone))}."


def closing(report: Report) -> list[str]:
    if not (speed := report.speed):
        return []
    lines = [] if report.results else [line for x in speed.summaries for line in _summary_lines(speed, x)]
    if gate := speed.gate:
        counts = ", ".join(f"{n} {ruling}" for ruling, n in Counter(x.ruling for x in gate.rows).items())
        lines.append(f"Speed gate{f' against {gate.baseline}' * bool(gate.baseline)}: {counts}")
        if gate.updating:
            what = "is not written" if speed.fails else "now holds these ratios"
            lines.append(f"The baseline {gate.baseline} {what}.")
        elif any(x.ruling in ("vanished", "not comparable", "appeared") for x in gate.rows):
            lines.append("Run the gate as the baseline was made, or renew it with --update-baseline.")
    if speed.survey:
        kinds = (dict.fromkeys(getattr(row, key) for row in speed.rows) for key in ("dtype", "mode"))
        lines.append(f"The survey covers {'; '.join(map(', '.join, kinds))}.")
    if noisy := sum(any((x.spread or 0) > UNEVEN for x in row.timings.values()) for row in speed.rows):
        lines.append(
            f"In {counted(noisy, 'row')} the turns differed by over {UNEVEN:.0%}, as on a busy machine."
        )
    if speed.absent:
        lines.append(f"Not installed or unable to run here: {', '.join(speed.absent)}.")
    about = report.environment
    return [*lines, f"Timed on {about.hardware}, with {counted(about.threads or 1, 'thread')}."]
