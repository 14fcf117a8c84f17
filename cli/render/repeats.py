"""Which failures show the same fault, so that a report tells it once. In doubt they are told apart."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from math import isfinite

from ...checks.results import Result
from ...core import formats
from .failure import MEASURES, mode_text
from .layout.finding import Finding, Rows
from .like import share_text
from .sheet import grouped
from .text import counted, params_text, ulps

MOST_LISTED = 8
# These causes say that the same values pass in another place, so nothing else is wrong.
_PLACES = {"vector-tail", "long-arrays", "layout"}
_NAMING: tuple[Callable[[Result], str | None], ...] = (
    lambda r: r.name,
    lambda r: r.op,
    lambda r: params_text(r.params),
)
_BRIEF = {
    "wrong",
    "error",
    "where",
    "fails on",
    "faults",
    "bias",
    "passes",
    "input",
    "got",
    "exact",
    "replay",
}


def told_once(
    results: Iterable[Result], tell: Callable[[Result], Finding], verbose: bool
) -> Iterator[Finding]:
    """A finding for each fault. A fused kernel's are long, so its later ones with no cause are brief."""
    kernels = set()
    for first, *rest in faults(results, verbose):
        finding, kernel = tell(first), (first.op, first.impl, first.name)
        if kernel in kernels and first.failed_on and not (first.causes or first.audit or verbose):
            finding.rows = [row for row in finding.rows if row[0] in _BRIEF]
        kernels.add(kernel)
        finding.rows += also_rows(first, rest)
        yield finding


def faults(results: Iterable[Result], verbose: bool = False) -> Iterator[list[Result]]:
    """The results of each fault, with the one that tells it first. `verbose` tells each wrong number."""
    for alike in grouped(results, lambda r: _kind(r, verbose)).values():
        groups: list[list[Result]] = []
        for result in sorted(alike, key=_unfamiliar):
            if (own := next((g for g in groups if _same(g[0], result)), None)) is None:
                groups.append([result])
            else:
                own.append(result)
        places = {id(result): place for place, result in enumerate(alike)}
        yield from ([first, *sorted(rest, key=lambda r: places[id(r)])] for first, *rest in groups)


def _unfamiliar(result: Result) -> tuple[bool, bool, bool]:
    """Most readers know float32 best, and a float8 number has too few digits to show a fault well."""
    return result.mode != "forward", result.dtype != "float32", formats.find(result.dtype).bits < 16


def _kind(result: Result, verbose: bool) -> object:
    """What the results of one fault have in common."""
    if not result.failures and result.message and not (result.audit and result.worst):
        return result.verdict, result.impl, result.message
    if verbose:
        return id(result)
    found = result.verdict, result.message, tuple(sorted(result.causes)), tuple(result.passes_with)
    if result.audit and result.worst:  # the same operator fails alike in every layer
        return result.op, result.dtype, result.mode, result.audit.module, result.worst.output, found
    return (result.op, result.impl, result.target, result.name, found) if result.failures else id(result)


def _same(a: Result, b: Result) -> bool:
    """For two of one kind. A cause may explain only some failures, so the rest must look alike too."""
    if a.audit or not a.failures:
        return True
    if not a.causes:
        return _same_factor(a, b)
    if a.explanations != b.explanations and _in_any_dtype(a) != _in_any_dtype(b):
        return False
    if a.passes_with or _PLACES & set(a.causes):
        return True
    infinite = all(formats.find(r.dtype).infinities for r in (a, b))
    return _symptoms(a, infinite) == _symptoms(b, infinite)


def _in_any_dtype(result: Result) -> list[str]:
    return [text.replace(result.dtype, "its dtype") for text in result.explanations]


def _symptoms(result: Result, infinite: bool) -> object:
    special = "nan" in result.faults, infinite and "infinity" in result.faults
    if result.measure != "allowance":
        return special, (result.max_ulp or 0) <= result.budget + 1  # a wrong rounding adds an ulp at most
    # A cause with no line, such as "the wrong elements are NaN", fits many faults: their inputs differ.
    located = any(text.startswith("line ") for text in result.explanations)
    return special, located or {recipe.values for recipe in result.failed_on}


def _factor(result: Result) -> float | None:
    """By which the worst typical element is off, if most of them are wrong."""
    usual = result.classes.get("typical")
    if not usual or not usual.worst or 2 * usual.failures <= usual.count:
        return None
    try:
        factor = float(usual.worst.got.text) / float(usual.worst.exact.text)
    except (ValueError, ZeroDivisionError):  # a complex number, or a zero
        return None
    return factor if factor and isfinite(factor) else None


def _same_factor(a: Result, b: Result) -> bool:
    x, y = _factor(a), _factor(b)
    fmts = [formats.find(r.dtype) for r in (a, b)]
    if x is None or y is None or not all(fmt.floating for fmt in fmts):
        return False
    noise = 3 * 2.0 ** -min(fmt.precision for fmt in fmts)  # two roundings, and that of the printed digits
    return abs(x / y - 1) <= noise < min(abs(x - 1), abs(y - 1))


def also_rows(first: Result, rest: Sequence[Result]) -> Rows:
    """Where else the fault shows: a few results with their own figures, or many by their names alone."""
    if not rest:
        return []
    differ = [part for part in _NAMING if any(part(r) != part(first) for r in rest)]

    def subject(result: Result) -> str:
        return " ".join(filter(None, (part(result) for part in differ)))

    if first.audit:
        names = ", ".join(r.name or mode_text(r) for r in rest[:MOST_LISTED])
        lines = [names + ", and others, which --verbose shows" * bool(rest[MOST_LISTED:])]
    elif first.failures and len(rest) <= MOST_LISTED:
        lines = [f"{subject(r)} {r.dtype} {mode_text(r)}: {_figures(r)}".lstrip() for r in rest]
    else:
        subjects: dict[str, list[str]] = {}  # those that fail in the same dtypes and modes share a line
        for name, own in grouped(rest, subject).items():
            subjects.setdefault(_places(own), []).append(name)
        lines = [f"{', '.join(own)}: {places}".removeprefix(": ") for places, own in subjects.items()]
    if lines[MOST_LISTED:]:
        lines[MOST_LISTED:] = ["and others, which --json lists"]
    return [("also", f"in {counted(len(rest), 'more check')}:"), *(("", line) for line in lines)]


def _places(results: Sequence[Result]) -> str:
    """As in "jvp, vjp in float16, float32"."""
    dtypes: dict[str, list[str]] = {}
    for dtype, own in grouped(results, lambda r: r.dtype).items():
        dtypes.setdefault(", ".join(dict.fromkeys(map(mode_text, own))), []).append(dtype)
    return "; ".join(f"{modes} in {', '.join(names)}" for modes, names in dtypes.items())


def _figures(result: Result) -> str:
    if result.max_share is not None:
        return f"{result.failures:,} wrong, {share_text(result.max_share)}"
    error = "" if result.max_ulp is None else f", up to {ulps(result.max_ulp)} {MEASURES[result.measure]}"
    return f"{result.failures:,} wrong{error}"
