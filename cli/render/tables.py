"""The tables of a report."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from itertools import chain

from ...checks.reports.report import Comparison, Report
from ...checks.results import EDGES, Result, Tally, Verdict
from ...core import formats
from ...oracles.conventions import CONVENTIONS
from . import audit, bench_table, like
from .failure import bias_text, mode_text
from .sheet import SAME, Cell, Sheet, grouped, largest
from .text import amount, counted, params_text, printable, ulps

# Past this many, results are summed up by op and mode.
MAX_ROWS = 60
_LONG = 16  # characters in the name of an output, as of a module's parameter, that 80 columns have room for

# From worst to best, with the mark that shows a verdict where there is no colour.
MARKS: dict[Verdict, str] = {"error": "E", "fail": "!", "inconclusive": "?", "pass": "", "skipped": ""}
WORDS: dict[Verdict, str] = {
    "pass": "passed",
    "fail": "failed",
    "inconclusive": "inconclusive",
    "error": "raised",
    "skipped": "skipped",
}
MEASURES = {"flat": "", "terms": " terms", "norm": " norm", "allowance": ""}
_USED = "used: the largest error, as a share of its element's allowance"
LEGEND = {"!": "! failed", "?": "? inconclusive", "E": "E raised"}


def short(dtype: str) -> str:
    fmt = formats.find(dtype)
    return fmt.aliases[0] if fmt.floating else "int"


def rate(results: Sequence[Result]) -> str:
    seconds = sum(result.seconds for result in results)
    return amount(sum(result.count for result in results) / seconds) if seconds else "-"


def _label(result: Result) -> str:
    return result.name if result.name is not None else f"{result.op} {params_text(result.params)}".strip()


def _several(results: Sequence[Result]) -> bool:
    return len({result.impl for result in results}) > 1


def _worst(
    results: Sequence[Result], show: Callable[[float | None], str] = ulps, figure: str = "max_ulp"
) -> Cell:
    """The largest error among the results, with the mark of their worst verdict."""
    if not results:
        return Cell("")
    verdict = min((result.verdict for result in results), key=list(MARKS).index)
    if verdict == "skipped":
        return Cell("skip ", verdict)
    return Cell(
        show(largest(getattr(result, figure) for result in results)) + (MARKS[verdict] or " "), verdict
    )


def _four(error: float | None) -> str:
    """An error in four characters."""
    if error is None or error == 0 or 0.005 <= error < 9.995:
        return ulps(error)
    return "<.01" if error < 1 else f"{error:.0f}" if error < 9999.5 else ">1e4"


def _legend(sheet: Sheet, *more: str) -> Sheet:
    marks = {cell.text[-1] for row in sheet.rows for cell in row if cell.tone}
    sheet.note = "; ".join([*(text for mark, text in LEGEND.items() if mark in marks), *more])
    return sheet


def _against_reference(results: Sequence[Result], classes: bool) -> Sheet:
    """The outputs' names are long, so the rate is left out, and so are params that all results share."""
    first = "case" if any(result.name is not None for result in results) else "op"
    sheet = Sheet("Accuracy", [first, "dtype", "mode"], ["max ulp", "used", "elements", "verdict"])
    sheet.keys, sheet.spare = 3, ("elements",)
    alike = len({(r.op, params_text(r.params)) for r in results}) == len({r.op for r in results})

    def figures(tally: Tally) -> list[str]:
        return [ulps(tally.max_ulp), like.share_cell(tally.max_share), amount(tally.count)]

    labels = [r.op if alike and r.name is None else _label(r) for r in results]
    for result, label, above in zip(results, labels, ["", *labels], strict=False):
        cells = figures(result) if result.verdict != "skipped" else [""] * 3
        sheet.add(
            SAME if label == above else label,
            result.dtype,
            mode_text(result),
            *cells,
            Cell(result.verdict, result.verdict),
        )
        for name, tally in result.classes.items() if classes and len(result.classes) > 1 else ():
            failures = Cell(f"{amount(tally.failures)} fail" if tally.failures else "", "fail")
            sheet.add(SAME, SAME, f"  {name}", *figures(tally), failures)
    sheet.note = _USED
    if len({*labels}) == len({r.dtype for r in results}) == 1 and any(r.output[_LONG:] for r in results):
        sheet.title += f" of {printable(labels[0])}, {results[0].dtype}"
        sheet.left, sheet.rows = sheet.left[2:], [row[2:] for row in sheet.rows]
        sheet.keys = 1
    return sheet


def _by_result(results: Sequence[Result], classes: bool) -> Sheet:
    # A check in a dtype that its op lacks has no measure.
    if {result.measure for result in results if result.verdict != "skipped" or result.reason} == {
        "allowance"
    }:
        return _against_reference(results, classes)
    first = "case" if any(result.name is not None for result in results) else "op"
    sheet = Sheet("Accuracy", [first, "dtype", "mode"], ["max ulp", "budget", "elements", "per s", "verdict"])
    sheet.keys, sheet.spare = 2, ("per s", "elements")
    for result in chain.from_iterable(grouped(results, _label).values()):
        ran = result.verdict != "skipped"
        figures = [
            ulps(result.max_ulp),
            like.used(result)
            if result.measure == "allowance"
            else f"{result.budget:.3g}{MEASURES[result.measure]}",
            amount(result.count),
            rate([result]),
        ]
        verdict = Cell(result.verdict, result.verdict)
        sheet.add(_label(result), result.dtype, mode_text(result), *(figures if ran else [""] * 4), verdict)
        for name, tally in result.classes.items() if classes and len(result.classes) > 1 else ():
            failures = Cell(f"{amount(tally.failures)} fail" if tally.failures else "", "fail")
            sheet.add(SAME, SAME, f"  {name}", ulps(tally.max_ulp), "", amount(tally.count), "", failures)
    used = {result.measure for result in results if result.verdict != "skipped"}
    notes = {
        "terms": "terms: ulps of the terms' summed magnitudes",
        "norm": "norm: ulps of the complex norm",
        "allowance": _USED,
    }
    sheet.note = "; ".join(text for measure, text in notes.items() if measure in used)
    return sheet


def _by_dtype(results: Sequence[Result]) -> Sheet:
    present = {short(result.dtype) for result in results}
    columns = [name for name in dict.fromkeys(short(fmt.name) for fmt in formats.FORMATS) if name in present]
    sheet = Sheet("Largest error in ulps", ["op", "mode"], [f"{name} " for name in columns], keys=2)
    for op, of_op in grouped(results, lambda r: r.op).items():
        for place, (mode, group) in enumerate(grouped(of_op, lambda r: mode_text(r)).items()):
            cells = grouped(group, lambda r: short(r.dtype))
            sheet.add(SAME if place else op, mode, *(_worst(cells[name], _four) for name in columns))
    return _legend(sheet, "--verbose shows each result with its budget")


def _side_by_side(results: Sequence[Result], verbose: bool) -> Sheet:
    impls = list(dict.fromkeys(result.impl for result in results))
    whole = verbose or len(results) <= MAX_ROWS * len(impls)
    rows = grouped(results, lambda r: (_label(r), r.dtype, mode_text(r)) if whole else (r.op, mode_text(r)))
    left = ["op", "dtype", "mode"] if whole else ["op", "mode"]
    shares = all(result.measure == "allowance" for result in results)
    title = "Largest error as a share of the allowance" if shares else "Largest error in ulps"
    sheet = Sheet(title, left, [f"{printable(impl)} " for impl in impls], keys=len(left))
    for labels, group in rows.items():
        cells = grouped(group, lambda r: r.impl)
        sheet.add(
            *labels,
            *(
                _worst(cells[impl], like.share_cell, "max_share") if shares else _worst(cells[impl])
                for impl in impls
            ),
        )
    rates = [f"{rate(group)} " for group in grouped(results, lambda r: r.impl).values()]
    sheet.add("checked/s", *[""] * (len(left) - 1), *rates)
    return _legend(sheet, *([] if whole else ["the worst dtype of each; --verbose shows all"]))


def accuracy(results: Sequence[Result], verbose: bool) -> Sheet:
    if _several(results):
        return _side_by_side(results, verbose)
    if verbose or len(results) <= MAX_ROWS:
        return _by_result(results, verbose or len(results) <= 3)
    return _by_dtype(results)


def _who(results: Sequence[Result]) -> tuple[list[str], Callable[[Result], tuple[str, ...]]]:
    """The columns that name a row, and what a result has in them."""
    if _several(results):
        return ["op", "impl"], lambda r: (r.op, r.impl)
    return ["op"], lambda r: (r.op,)


def complex_errors(results: Sequence[Result]) -> Sheet:
    left, who = _who(results)
    known = [result for result in results if result.max_ulp_norm is not None]
    modes = list(grouped(known, lambda r: mode_text(r)))
    sheet = Sheet("Complex errors in ulps, by component / by norm", [*left, "dtype"], [*modes])
    sheet.keys = len(sheet.left)
    for labels, group in grouped(known, lambda r: (*who(r), r.dtype)).items():
        cells = grouped(group, lambda r: mode_text(r))
        pairs = [
            (largest(r.max_ulp_component for r in cells[m]), largest(r.max_ulp_norm for r in cells[m]))
            for m in modes
        ]
        sheet.add(*labels, *(f"{ulps(part)} / {ulps(norm)}" for part, norm in pairs))
    return sheet


def consistency(results: Sequence[Result], verbose: bool) -> Sheet:
    """The gaps that need no oracle. Each dtype has its own scale, so a short table shows the widest."""
    left, who = _who(results)
    known = [
        result
        for result in results
        if result.consistency and any(v is not None for v in vars(result.consistency).values())
    ]
    sheet = Sheet(
        "Consistency of the derivatives", [*left, "dtype"], ["finite differences", "<g, Jv> = <J'g, v>"]
    )
    sheet.keys = len(sheet.left)
    sheet.note = "relative gaps on typical inputs; they decide no verdict"
    for labels, group in grouped(known, who).items():
        dtypes = grouped(group, lambda r: r.dtype)
        widest = max(dtypes, key=lambda name: formats.find(name).precision)
        for dtype in dtypes if verbose else [widest]:
            gaps = [r.consistency for r in dtypes[dtype] if r.consistency]
            both = largest(g.finite_difference for g in gaps), largest(g.adjoint for g in gaps)
            sheet.add(*labels, dtype, *("-" if gap is None else f"{gap:.2g}" for gap in both))
    return sheet


def throughput(results: Sequence[Result]) -> Sheet:
    left, who = _who(results)
    sheet = Sheet("Checking throughput", left, ["elements", "seconds", "per second"])
    for labels, group in grouped((result for result in results if result.seconds), who).items():
        sheet.add(
            *labels, f"{sum(r.count for r in group):,}", f"{sum(r.seconds for r in group):.2f}", rate(group)
        )
    return sheet


def conventions(results: Sequence[Result]) -> Sheet:
    left, who = _who(results)
    sheet = Sheet(
        "Conventions in force", ["convention", *left[1:], "meaning"], [], keys=len(left), prose=("meaning",)
    )
    for labels, group in grouped(results, lambda r: who(r)[1:]).items():
        for name in sorted({name for r in group if r.verdict != "skipped" for name in r.conventions}):
            sheet.add(name, *labels, CONVENTIONS.get(name, ""))
    if excused := sum(result.excused for result in results):
        sheet.note = f"{counted(excused, 'element')} passed only under a convention"
    return sheet


def skips(results: Sequence[Result]) -> Sheet:
    sheet = Sheet("Skipped", ["why"], ["checks"], keys=0, prose=("why",))
    for message, count in Counter(r.message or "" for r in results if r.verdict == "skipped").items():
        sheet.add(message, str(count))
    return sheet


def variation(calls: int) -> str:
    where = f"the bits varied between two runs of {counted(calls, 'call')}"
    return f"{where}; both were judged, and --deterministic makes this a failure"


def notes(results: Sequence[Result]) -> Sheet:
    sheet = Sheet("Notes", ["op", "note"], [], prose=("note",))
    for op, message in dict.fromkeys((r.op, r.message) for r in results if r.verdict == "pass" and r.message):
        sheet.add(op, message)
    for result in results:
        if result.verdict == "pass" and result.bias and result.bias.needed:
            sheet.add(_label(result), f"{result.dtype} {mode_text(result)}: bias {bias_text(result.bias)}")
    above = None
    for op, note in like.notes(results):
        sheet.add(SAME if op == above else op, note)
        above = op
    for (op, impl), group in grouped((r for r in results if r.varied), lambda r: (r.op, r.impl)).items():
        sheet.add(op, f"{impl}: " * _several(results) + variation(sum(r.varied for r in group)))
    return sheet


def rate_changes(comparison: Comparison) -> Sheet:
    several = len({entry.impl for entry in comparison.rates}) > 1
    sheet = Sheet("Elements checked a second", ["op"], ["old", "new", "change"])
    for entry in comparison.rates:
        change = Cell(
            f"{entry.new / entry.old - 1:+.0%}{'!' if entry.fails else ' '}", "fail" if entry.fails else None
        )
        sheet.add(
            f"{entry.op} {entry.impl}" if several else entry.op, amount(entry.old), amount(entry.new), change
        )
    return _legend(sheet)


def sheets(report: Report, verbose: bool) -> list[Sheet]:
    """The tables that have something to show."""
    results = report.results
    if audit.is_audit(results):
        return [sheet for sheet in (*audit.sheets(results, verbose), conventions(results)) if sheet.rows]
    found = [accuracy(results, verbose), complex_errors(results), consistency(results, verbose)]
    found += [conventions(results), skips(results), notes(results)]
    found += bench_table.sheets(report, verbose)
    return [sheet for sheet in found if sheet.rows]


def bins(tallies: Iterable[Tally]) -> dict[str, int]:
    """The errors of all the tallies, by the label of their bin."""
    labels = [*(f"<= {edge:g}" for edge in EDGES), f"> {EDGES[-1]:g}"]
    return dict(zip(labels, map(sum, zip(*(t.histogram for t in tallies), strict=True)), strict=False))


def totals(results: Sequence[Result]) -> str:
    verdicts = Counter(result.verdict for result in results)
    counts = ", ".join(f"{verdicts[v]:,} {word}" for v, word in WORDS.items() if verdicts[v])
    elements = amount(sum(result.count for result in results))
    line = f"{counted(len(results), 'check')}: {counts or 'none'}; {elements} elements"
    return f"{line} at {rate(results)}/s" if any(result.seconds for result in results) else line
