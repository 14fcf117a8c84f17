"""The lines that a check against a reference adds to a report."""

import shlex
from collections.abc import Iterator, Sequence
from itertools import accumulate

from ...checks.results import Result, Tally, Witness, sizes_text
from ...checks.settings import Settings
from ...core.call import Recipe
from .layout.finding import Rows
from .layout.page import Command
from .text import counted

_MOST_NAMED = 4


def _times(share: float) -> str:
    return f"{share:,.0f}" if 100 <= share < 1e6 else f"{share:.3g}"


def share_text(share: float) -> str:
    if share >= 2.0**100:
        return "beyond any allowance"
    return f"{share:.0%} of the allowance" if share <= 1 else f"{_times(share)} times the allowance"


def share_cell(share: float | None) -> str:
    if share is None or share >= 9999.5:
        return "-" if share is None else ">1e4x"
    return f"{share:.0%}" if share <= 1 else f"{share:.3g}x" if share < 100 else f"{share:.0f}x"


def used(result: Result) -> str:
    """For a table's cell."""
    share = result.max_share
    return "-" if share is None else f"{share:.0%} used" if share < 100 else ">100x"


def _bits_held(tally: Tally) -> int | None:
    counts, bits = tally.sharpness, sorted(tally.sharpness)
    below = zip(bits, accumulate(map(counts.__getitem__, bits)), strict=True)
    return next((n for n, count in below if 2 * count > sum(counts.values())), None)


def sharpness(tally: Tally) -> str | None:
    """How small an error the check would have seen in a typical element."""
    if (median := _bits_held(tally)) is None:
        return None
    if median in (0, 64):
        return "a typical element must be exact" if median else "a typical allowance is as large as its value"
    return f"a typical element is held to {counted(median, 'bit')}, or {2.0**-median:.2g} of its value"


def recipe_text(recipe: Recipe) -> str:
    return ", ".join(filter(None, [recipe.values, sizes_text(recipe.sizes)]))


def _some(texts: Sequence[str]) -> str:
    rest = len(texts) - _MOST_NAMED
    return "; ".join(texts[:_MOST_NAMED]) + (f"; and {rest} more" if rest > 0 else "")


def standard_rows(result: Result) -> Rows:
    rows = [
        ("fails on", _some(list(dict.fromkeys(x.values for x in result.failed_on)))),
        ("standard", result.reason),
        ("", sharpness(result) or ""),
        ("refused", _some(result.refused)),
    ]
    return [(label, text) for label, text in rows if text]


def explanation_rows(result: Result) -> Rows:
    if not result.failures:
        return [("note", text) for text in result.explanations]
    named = zip(reversed(result.causes), result.explanations, strict=False)
    return [("cause", f"{text} ({cause})") for cause, text in named]


def _replay(result: Result, recipe: Recipe, impl_args: Sequence[str] | None, settings: Settings) -> str:
    if impl_args is None:
        keywords = {
            "sizes": recipe.sizes,
            "inputs": recipe.inputs,
            "mode": result.mode,
            "seed": settings.seed,
        }
        return "add " + ", ".join(f"{name}={value!r}" for name, value in keywords.items() if value)
    words = ["lastbit", "check", *impl_args, "--dtype", result.dtype, "--mode", result.mode]
    if "--like" not in impl_args:  # a bundled reference
        words[2:2] = [result.op]
        words += [word for name, value in result.params.items() for word in ("--param", f"{name}={value}")]
    words += [word for name, size in recipe.sizes.items() for word in ("--size", f"{name}={size}")]
    words += ["--inputs", recipe.inputs, *["--seed", str(settings.seed)] * bool(settings.seed)]
    words += ["--allow", ",".join(sorted(settings.allow))] * bool(settings.allow)
    words += ["--deterministic"] * settings.deterministic
    return shlex.join(words + (["--out-dtype", settings.out_format.name] if settings.out_format else []))


def witness_rows(
    result: Result, witness: Witness, impl_args: Sequence[str] | None, settings: Settings
) -> Rows:
    rows = [("allowed", f"{witness.allowance:.3g} either way")] * (witness.ulp is not None)
    small = result.examples.get("smallest", witness)
    if small is not witness and small.recipe and small.recipe.sizes:
        rows.append(("smallest", recipe_text(small.recipe)))
    # Outputs that were stored have no kernel to run again, and a case is replayed by `validate`.
    if small.recipe and (impl_args is None or (impl_args and result.name is None)):
        rows.append(("replay", Command(_replay(result, small.recipe, impl_args, settings))))
    return rows


def _which(some: Sequence[Result], every: Sequence[Result]) -> str:
    """By what sets them apart from the others."""
    keys = [key for key in ("name", "impl", "dtype", "output") if len({getattr(r, key) for r in every}) > 1]
    return _some([" ".join(str(getattr(r, key)) for key in keys) for r in some])


def _telling(passes: Sequence[Result]) -> list[Result]:
    """Of many outputs, as a module has: the first of each check, and the one that was held least sharply."""
    checks: dict[object, list[Result]] = {}
    for r in passes:
        checks.setdefault((r.name, r.impl, r.dtype, r.mode), []).append(r)
    found = []
    for own in checks.values():
        blunt = min(own, key=lambda r: 64 if (bits := _bits_held(r)) is None else bits)
        found += [r for r in own if len(own) < _MOST_NAMED or r is own[0] or r is blunt]
    return found


def notes(results: Sequence[Result]) -> Iterator[tuple[str, str]]:
    """What the passes say, each thing once; and what did not run."""
    traced = [r for r in results if r.measure == "allowance" and r.classes]
    for op in dict.fromkeys(r.op for r in traced):
        own = [r for r in traced if r.op == op]
        said: dict[str, list[Result]] = {}
        for r in _telling([r for r in own if r.verdict == "pass"]):
            for text in filter(None, [*r.explanations, sharpness(r) if r.name is None else None]):
                said.setdefault(text, []).append(r)
        for text, about in said.items():
            yield op, text if len(about) == len(own) else f"{_which(about, own)}: {text}"
        if refused := sorted({sizes for r in own for sizes in r.refused}):
            yield op, f"the kernel raised at these sizes, which is no failure: {_some(refused)}"
        left = [name for name in ("wide", "edges") if not any(name in r.classes for r in own)]
        if left and any("typical" in r.classes for r in own):
            yield op, f"the inputs {' and '.join(left)} did not run; --inputs asks for them"
