"""A report as one HTML file that needs no network and runs no script."""

import base64
import io
from collections import defaultdict
from collections.abc import Sequence
from importlib.resources import files
from itertools import chain, islice
from typing import Any

import jinja2
from matplotlib import rc_context
from matplotlib.figure import Figure

from ...checks.results import Result
from . import tables
from .text import amount, printable
from .verdict import Finding, Summary

MAX_FINDINGS = 300
MAX_WORST = 12
MAX_SERIES = 8
CEILING = 2.0**30  # larger errors are drawn here, so that small ones keep their room

STYLE: Any = {
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
    "text.parse_math": False,  # a user's `$` is text
    "svg.hashsalt": "lastbit",
}


def _series(results: Sequence[Result]) -> dict[str, list[Result]]:
    """The results, split by the first thing in which they differ. Of many groups, the worst are kept."""
    judged = [result for result in results if result.count]
    for key in ("impl", "op", "dtype", "mode"):
        groups = tables.grouped(judged, lambda r: printable(getattr(r, key)))  # noqa: B023
        if len(groups) > 1:
            break
    ranked = sorted(groups.items(), key=lambda item: -(tables.largest(r.max_ulp for r in item[1]) or 0))
    if len(ranked) <= MAX_SERIES:
        return dict(groups)
    rest = [result for _, group in ranked[MAX_SERIES - 1 :] for result in group]
    return dict(ranked[: MAX_SERIES - 1]) | {"the rest": rest}


def _image(axes: Any, handles: list[Any], labels: list[str]) -> str:
    axes.figure.legend(handles, [label[-40:] for label in labels], loc="outside upper center", ncols=4)
    data = io.BytesIO()
    axes.figure.savefig(data, format="svg", metadata={"Date": None, "Creator": None})
    return "data:image/svg+xml;base64," + base64.b64encode(data.getvalue()).decode()


def _axes(x: str, y: str) -> Any:
    axes = Figure((5.4, 3.0), layout="constrained").subplots()
    axes.set(xlabel=x, ylabel=y)
    axes.set_axisbelow(True)
    axes.grid(axis="y", color="#e6e8eb")
    return axes


def _histogram(series: dict[str, list[Result]]) -> str | None:
    counts = [tables.bins(group) for group in series.values()]
    if not any(any(bins.values()) for bins in counts):
        return None
    used = max(place for bins in counts for place, count in enumerate(bins.values()) if count)
    counts = [dict(islice(bins.items(), max(used + 2, 5))) for bins in counts]
    axes, width = _axes("error in ulps", "elements"), 0.84 / len(series)
    bars = [
        axes.bar([x - 0.42 + width * (i + 0.5) for x in range(len(bins))], list(bins.values()), width)
        for i, bins in enumerate(counts)
    ]
    axes.set_yscale("log")
    axes.set_ylim(bottom=0.5)
    axes.yaxis.set_major_formatter(lambda y, _: amount(y))
    axes.yaxis.set_minor_formatter("")
    labels = [label.replace("<= ", "≤").replace(" ", "") for label in counts[0]]
    axes.set_xticks(range(len(labels)), labels, rotation=40 if used > 7 else 0)
    return _image(axes, bars, list(series))


def _profile(series: dict[str, list[Result]]) -> str | None:
    if not any(result.profile for group in series.values() for result in group):
        return None
    axes, lines, top = _axes("log2 of the first input's magnitude", "largest error in ulps"), [], 1.0
    for group in series.values():
        errors: dict[int, float] = defaultdict(float)
        for band, error in chain.from_iterable(result.profile.items() for result in group):
            errors[band] = max(errors[band], min(error, CEILING))
        bands = sorted(errors)
        lines += axes.plot(
            bands, [errors[band] for band in bands], ".", markersize=4, alpha=0.8, clip_on=False
        )
        top = max([top, *errors.values()])
    axes.set_yscale("symlog", linthresh=1, base=2)
    ticks = [0, 0.5, 1, 2, 4, 8, 16, 32] if top <= 32 else [0, 1, 10, 100, 1e3, 1e6, 1e9]
    axes.set_yticks(ticks, list(map(amount, ticks)))
    axes.set_ylim(0, top * 1.3)
    return _image(axes, lines, list(series))


def to_html(summary: Summary, verbose: bool) -> str:
    report = summary.report
    with rc_context(STYLE):
        series = _series(report.results)
        charts = {"Error histogram": _histogram(series), "Error against input magnitude": _profile(series)}
    findings = list(chain(summary.differences(True), summary.failures(), summary.known_failures(True)))
    passed = [result for result in report.results if result.verdict == "pass" and result.worst]
    passed.sort(key=lambda result: -(result.max_ulp or 0) / (result.budget or 1))
    sheets = [*tables.sheets(report, verbose), tables.throughput(report.results)]
    sheets += [tables.rate_changes(report.comparison)] if report.comparison else []
    about = {key: value for key, value in vars(report.environment).items() if key != "versions"}
    about["versions"] = ", ".join(f"{name} {number}" for name, number in report.environment.versions.items())
    page = files(__package__).joinpath("report.html").read_text("utf-8")
    template: jinja2.Template = jinja2.Template(
        page, autoescape=True, trim_blocks=True, undefined=jinja2.StrictUndefined
    )
    return template.render(
        failed=bool(summary.status),
        impls=[printable(impl) for impl in tables.grouped(report.results, lambda r: r.impl)],
        closing=summary.closing(),
        problems=[printable(problem, lines=True) for problem in report.problems],
        charts={title: image for title, image in charts.items() if image},
        findings=findings if verbose else findings[:MAX_FINDINGS],
        left_out=0 if verbose else max(0, len(findings) - MAX_FINDINGS),
        worst=[Finding(summary.text_of(r), "pass") for r in islice(passed, None if verbose else MAX_WORST)],
        sheets=[sheet for sheet in sheets if sheet.rows],
        about={key: printable(str(value)) for key, value in about.items() if value not in (None, "")},
    )
