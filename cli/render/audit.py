"""The tables and lines of a model's audit."""

import math
import re
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from pathlib import PurePath

from ...checks.models.ranking import bits_lost, rank
from ...checks.reports.coverage import BAD
from ...checks.results import Audited, Result
from .layout.finding import Rows
from .like import share_cell
from .sheet import Cell, Sheet, grouped, largest
from .text import amount, counted, printable, ulps

MOST_ROWS = 8  # of failures, and of losses
_BAR = 8


def about(result: Result) -> Audited:
    assert result.audit
    return result.audit


def is_audit(results: Sequence[Result]) -> bool:
    return bool(results) and all(result.audit for result in results)


def _op(result: Result) -> str:
    """PyTorch's longest names would leave no room for the module's."""
    name = re.sub(r"^_?native_|^_scaled_dot_product_|_for_cpu", "", result.op)
    return name + " (backward)" * (result.mode == "vjp" and "backward" not in name)


def _source(result: Result) -> str:
    return PurePath(about(result).source).name


def _shapes(shapes: Sequence[Sequence[int]]) -> str:
    return ", ".join("x".join(map(str, shape)) or "scalar" for shape in shapes[:6]) + ", ..." * bool(
        shapes[6:]
    )


def loss_texts(lost: Mapping[str, float]) -> list[str]:
    """The gravest first."""
    texts: dict[str, Callable[[float], str]] = {
        "nan": lambda count: f"makes {counted(int(count), 'NaN')}",
        "overflow": lambda count: f"overflows in {counted(int(count), 'element')}",
        "underflow": lambda share: f"{share:.0%} underflow",
        "cancellation": lambda bits: f"{bits:.0f} bits to cancellation",
        "rounding": lambda bits: f"{bits:.0f} bits to rounding",
    }
    kinds = sorted(
        lost.keys() & texts.keys(), key=lambda kind: (rank({kind: lost[kind]}), kind), reverse=True
    )
    return [texts[kind](lost[kind]) for kind in kinds]


def rows(result: Result) -> Rows:
    """What a finding says of its calls."""
    own = about(result)
    calls = f"{counted(own.calls, 'call')}" + (f" in {own.module}" if own.module else "")
    given = (
        f"{calls}, on {' and '.join(own.dtypes)}; the worst on {_shapes(own.shapes[0] if own.shapes else [])}"
    )
    return [("calls", given)] + [("source", own.source)] * bool(own.source)


def _cut(sheet: Sheet, verbose: bool) -> Sheet:
    if not verbose and (more := len(sheet.rows) - MOST_ROWS) > 0:
        del sheet.rows[MOST_ROWS:]
        sheet.note = "; ".join(filter(None, [sheet.note, f"{more:,} more with --verbose"]))
    return sheet


def _failures(results: Sequence[Result], verbose: bool) -> Sheet:
    sheet = Sheet("Failures", ["module", "op"], ["max ulp", "used", "verdict"], keys=2)
    for r in (r for r in results if r.verdict in BAD):
        sheet.add(r.name or "", _op(r), ulps(r.max_ulp), share_cell(r.max_share), Cell(r.verdict, r.verdict))
    return _cut(sheet, verbose)


def _losses(results: Sequence[Result], verbose: bool) -> Sheet:
    """An op that loses alike in every layer is told once, where it loses most."""
    sheet = Sheet(
        "Largest losses, though within the allowance",
        ["module and line", "op and loss"],
        ["alike"],
        prose=("op and loss",),
    )
    losing = [r for r in results if r.verdict == "pass" and about(r).losses]
    first = min((r for r in losing if "nan" in about(r).losses), key=lambda r: about(r).order, default=None)
    losing.sort(key=lambda r: (r is first, rank(about(r).losses)), reverse=True)
    for r, *alike in grouped(
        losing, lambda r: id(r) if verbose else (r.op, r.mode, about(r).source)
    ).values():
        texts = ["the first NaN"] * (r is first) + loss_texts(about(r).losses)
        lines = [(r.name or "", _source(r)), (_op(r), ", ".join(texts))]
        sheet.add(*(Cell("\n  ".join(map(printable, pair))) for pair in lines), f"{len(alike) or ''}")
    return _cut(sheet, verbose)


def block_of(result: Result) -> str:
    """A layer of the model: its path up to the first number."""
    return re.sub(r"(\b\d+)\..*", r"\1", result.name or "")


def _used(results: Sequence[Result]) -> Cell:
    if (share := largest(r.max_share for r in results)) is None:
        return Cell("")
    failed = any(r.verdict in BAD for r in results)
    bar = "#" * math.ceil(_BAR * min(share, 1))
    return Cell(f"{bar:<{_BAR}} {share_cell(share):>5}{'!' if failed else ' '}", "fail" if failed else None)


def _depth(results: Sequence[Result]) -> Sheet:
    modes = {
        mode: way
        for mode, way in (("forward", "forward"), ("vjp", "backward"))
        if any(r.mode == mode for r in results)
    }
    sheet = Sheet("Along the model", ["layer"], ["calls", *(f"{way} " for way in modes.values()), "loses"])
    for block, own in grouped(results, block_of).items():
        most = max((about(r).losses for r in own if r.verdict == "pass"), key=rank, default={})
        bits = bits_lost(most)
        lost = "NaN" if "nan" in most else "inf" if "overflow" in most else f"{bits:.0f} bits" if bits else ""
        used = (_used([r for r in own if r.mode == mode]) for mode in modes)
        sheet.add(block, amount(sum(about(r).calls for r in own)), *used, lost)
    sheet.note = "the largest error as a share of its allowance; ! failed"
    return sheet


def _each(results: Sequence[Result]) -> Sheet:
    sheet = Sheet("Each operator", ["module and line", "op and inputs"], ["calls", "max ulp", "used"])
    sheet.prose = ("op and inputs",)
    for r in results:
        own = about(r)
        lines = [
            (r.name or "", _source(r)),
            (_op(r), f"{r.dtype} {_shapes(own.shapes[0] if own.shapes else [])}"),
        ]
        cells = [Cell("\n  ".join(map(printable, pair))) for pair in lines]
        sheet.add(*cells, amount(own.calls), ulps(r.max_ulp), Cell(share_cell(r.max_share), r.verdict))
    return sheet


def _unjudged(results: Sequence[Result], verbose: bool) -> Sheet:
    sheet, total = (
        Sheet("Not judged", ["op", "why"], ["calls", "share"], prose=("why",)),
        sum(about(r).calls for r in results),
    )
    left = [r for r in results if about(r).judged < about(r).calls]
    for (op, why), own in grouped(left, lambda r: (r.op, about(r).why)).items():
        count, names = (
            sum(about(r).calls - about(r).judged for r in own),
            list(dict.fromkeys(r.name or "" for r in own)),
        )
        shown = names if verbose else names[:3]
        where = ", ".join(shown) + f" and {len(names) - len(shown)} more" * (shown != names)
        sheet.add(op, f"{why}; in {where}", amount(count), f"{100 * count / total:.2g}%")
    return sheet


def sheets(results: Sequence[Result], verbose: bool) -> list[Sheet]:
    ran = sorted(results, key=lambda r: about(r).order)
    found = [_failures(ran, verbose), _losses(ran, verbose), _depth(ran), _unjudged(ran, verbose)]
    return found + [_each(ran)] * verbose


def closing(results: Sequence[Result]) -> list[str]:
    counts = Counter[str]()
    for own in map(about, results):
        counts.update(calls=own.calls, judged=own.judged, sampled=own.sampled)
    share = math.floor(1000 * counts["judged"] / max(counts["calls"], 1)) / 10
    lines = [
        f"Judged {counts['judged']:,} of {counted(counts['calls'], 'floating-point call')} ({share:g}%)."
    ]
    sampled = f"Of {counted(counts['sampled'], 'very large call')}, only a sample of the rows was judged."
    return lines + [sampled] * bool(counts["sampled"])
