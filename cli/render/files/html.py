"""A report as one HTML file that needs no network and runs no script."""

import base64
import io
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from fractions import Fraction
from importlib.resources import files
from itertools import chain, islice
from math import prod
from typing import Any

import jinja2
from matplotlib import rc_context
from matplotlib.colors import ListedColormap
from matplotlib.figure import Figure
from matplotlib.patheffects import withStroke
from matplotlib.ticker import MaxNLocator

from ....checks.models.ranking import bits_lost
from ....checks.results import MAP_EDGES, MAP_KEY, Result, Witness
from .. import audit, tables
from ..failure import headline
from ..like import recipe_text
from ..sheet import grouped, largest
from ..text import amount, printable
from ..verdict import Summary

MAX_FINDINGS = 300
MAX_WORST = 12
MAX_MAPS = 24
MAX_SERIES = 8
CEILING = 2.0**30  # larger errors are drawn here, so that small ones keep their room

# For each character of a map: grey, then blues within the allowance and reds beyond it.
MAP_COLOURS = (
    "#c8ccd0",
    "#f3f8fd",
    "#d6e6f4",
    "#abd0e6",
    "#6aaed6",
    "#fc9272",
    "#ef3b2c",
    "#b01217",
    "#55000b",
)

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
        groups = grouped(judged, lambda r: printable(getattr(r, key)))  # noqa: B023
        if len(groups) > 1:
            break
    ranked = sorted(groups.items(), key=lambda item: -(largest(r.max_ulp for r in item[1]) or 0))
    if len(ranked) <= MAX_SERIES:
        return dict(groups)
    rest = [result for _, group in ranked[MAX_SERIES - 1 :] for result in group]
    return dict(ranked[: MAX_SERIES - 1]) | {"the rest": rest}


def _image(axes: Any, handles: list[Any], labels: list[str]) -> str:
    axes.figure.legend(handles, [label[-40:] for label in labels], loc="outside upper center", ncols=4)
    return _embedded(axes.figure)


def _embedded(figure: Figure) -> str:
    data = io.BytesIO()
    figure.savefig(data, format="svg", metadata={"Date": None, "Creator": None})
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


def _depth(
    results: Sequence[Result], figure: Callable[[Result], float | None], label: str, shares: bool
) -> str | None:
    """One mark for each result of an audit, in the order in which they first ran."""
    ran = sorted(results, key=lambda r: audit.about(r).order)
    points = [(k, y, r) for k, r in enumerate(ran) if (y := figure(r)) is not None]
    if not points:
        return None
    axes, marks = _axes("", label), {}
    for name, colour in (("forward", "#1f77b4"), ("backward", "#9467bd"), ("failed", "#c62828")):
        own = [
            (k, min(y, CEILING))
            for k, y, r in points
            if name == ("failed" if r.failures else "forward" if r.mode == "forward" else "backward")
        ]
        if own:
            (marks[name],) = axes.plot(
                *zip(*own, strict=True), ".", color=colour, markersize=4, clip_on=False
            )
    if shares:
        axes.set_yscale("symlog", linthresh=1)
        axes.axhline(1, color="#8c959f", linewidth=0.8)
        axes.yaxis.set_major_formatter(lambda y, _: amount(y))
    axes.set(ylim=(0, None), xlim=(-1, len(ran)))
    ticks = range(0, len(ran), len(ran) // 12 + 1)
    axes.set_xticks(
        ticks, [printable(audit.block_of(ran[k]))[-20:] for k in ticks], rotation=50, ha="right", size=7
    )
    return _image(axes, list(marks.values()), list(marks))


def _charts(results: Sequence[Result]) -> dict[str, str | None]:
    if audit.is_audit(results):
        return {
            "Errors along the model": _depth(
                results, lambda r: r.max_share, "largest error / allowance", True
            ),
            "Losses along the model": _depth(
                results, lambda r: bits_lost(audit.about(r).losses) or None, "bits lost", False
            ),
        }
    series = _series(results)
    return {"Error histogram": _histogram(series), "Error against input magnitude": _profile(series)}


def _map(witness: Witness) -> str:
    """Rows are all of the output's axes but the last, in C order."""
    shape = witness.shape or [1]
    rows, columns = prod(shape[:-1]), shape[-1]
    figure = Figure((5.4, 3.0), layout="constrained")
    axes: Any = figure.subplots()
    picture = axes.imshow(
        [[MAP_KEY.index(cell) for cell in row] for row in witness.map],
        cmap=ListedColormap(MAP_COLOURS),
        vmin=0,
        vmax=len(MAP_KEY),
        extent=(-0.5, columns - 0.5, rows - 0.5, -0.5),
        aspect="auto",
        interpolation="none",
    )
    row = 0
    for place, size in zip(witness.index[:-1], shape, strict=False):
        row = row * size + place
    ring = {
        "color": "black",
        "fillstyle": "none",
        "path_effects": [withStroke(linewidth=3, foreground="white")],
    }
    axes.plot((witness.index or [0])[-1], row, "o", markersize=9, clip_on=False, **ring)
    leading = {1: "", 2: "index on axis 0"}.get(len(shape), f"axes 0 to {len(shape) - 2}, flattened")
    axes.set(xlabel=f"index on axis {len(shape) - 1}" if witness.shape else "a scalar", ylabel=leading)
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_locator(MaxNLocator(6, integer=True, min_n_ticks=1))
    if not leading:
        axes.set_yticks([])
    legend = figure.colorbar(picture, label="error / allowance", aspect=12)
    edges = [f"≤ {Fraction(edge)}" for edge in MAP_EDGES[1:]]
    legend.set_ticks(
        [k + 0.5 for k in range(len(MAP_KEY))], labels=["not judged", *edges, f"> {MAP_EDGES[-1]}"]
    )
    legend.ax.tick_params(length=0)
    return _embedded(figure)


def _caption(witness: Witness) -> str:
    shape = " x ".join(map(str, witness.shape or ())) or "a scalar"
    inputs = f"; inputs: {recipe_text(witness.recipe)}" if witness.recipe else ""
    return printable(
        f"{witness.output}, {shape}{inputs}" + (f"; wrong: {witness.where}" if witness.where else "")
    )


def _maps(results: Sequence[Result]) -> Iterator[dict[str, str]]:
    """Of each result's worst call. Those that failed come first."""
    for result in sorted(results, key=lambda result: result.verdict == "pass"):
        if (witness := result.worst) and witness.map:
            yield {
                "title": headline(result),
                "tone": result.verdict,
                "image": _map(witness),
                "note": _caption(witness),
            }


def to_html(summary: Summary, verbose: bool) -> str:
    report = summary.report
    with rc_context(STYLE):
        charts = _charts(report.results)
        maps = list(islice(_maps(report.results), None if verbose else MAX_MAPS))
    findings = list(
        chain(summary.differences(verbose), summary.failures(verbose), summary.known_failures(True))
    )
    passed = [result for result in report.results if result.verdict == "pass" and result.worst]
    passed.sort(key=lambda r: -((r.max_ulp or 0) / (r.budget or 1) if r.max_share is None else r.max_share))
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
        topic="Accuracy" if not report.speed else "Speed and accuracy" if report.results else "Speed",
        impls=list(
            map(
                printable,
                report.speed.subjects if report.speed else grouped(report.results, lambda r: r.impl),
            )
        ),
        closing=summary.closing(),
        problems=[printable(problem, lines=True) for problem in report.problems],
        charts={title: image for title, image in charts.items() if image},
        maps=maps,
        maps_left_out=sum(bool(r.worst and r.worst.map) for r in report.results) - len(maps),
        findings=findings if verbose else findings[:MAX_FINDINGS],
        left_out=0 if verbose else max(0, len(findings) - MAX_FINDINGS),
        worst=[summary.finding_of(r) for r in islice(passed, None if verbose else MAX_WORST)],
        sheets=[sheet for sheet in sheets if sheet.rows],
        about={key: printable(str(value)) for key, value in about.items() if value not in (None, "")},
    )
