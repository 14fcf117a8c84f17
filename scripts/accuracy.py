"""Confirms each failure in the reports with plain mpmath, and writes docs/accuracy.md from them.

The page begins with the commands.
"""

import sys
from collections import Counter, defaultdict
from importlib.metadata import version
from pathlib import Path

from confirm import unconfirmed
from lastbit.checks.reports.read import read_report
from lastbit.checks.results import Result
from lastbit.cli.render.failure import headline
from lastbit.core.call import MODES
from lastbit.core.files import replacing
from lastbit.core.ops import SIGNATURES
from lastbit.core.targets.select import machine

IMPLS = {"engine": "engine", "numpy": "NumPy", "torch": "PyTorch", "jax": "JAX"}
DTYPES = ("bfloat16", "float16", "float32", "float64", "complex64", "complex128")
PARAMS = {"scatter": {"update": "add", "dim": 0}, "gather": {"dim": 0}, "cast": {"to": "bfloat16"}}
HEAD = """\
# Measured accuracy

```sh
lastbit check --impl engine,numpy,torch,jax --dtype bf16,f16,f32,f64,c64,c128 \\
    --json report.json  # not run in CI: takes minutes
python scripts/accuracy.py report.json  # not run in CI
```

These commands write this page, at default settings. The libraries are
{versions}, on an {cpu}.

In the dtypes below, {failed}.
A plain mpmath formula that shares nothing with the oracles confirms each: it gives the same exact value
for the worst element of every kind of fault, and finds the result beyond the budget.

A cell holds the largest error in ulps on [typical inputs](judge.md#inputs) for the value / the jvp / the vjp,
in [the measure of each](judge.md#the-error), under the conventions that the library declares. **Bold** fails
on those inputs, and *italic* only on wide, edge or hard ones. A dash means that there is no such function.
Where an op has params, the worst of them is shown, but scatter is `update=add` and cast is `to=bfloat16`.
`lastbit check OP --impl torch` shows a failure's input and cause.
"""


def figure(results: list[Result]) -> str:
    if not results:
        return "-"
    typical = [r.classes["typical"] for r in results]
    worst = max(tally.max_ulp or 0 for tally in typical)
    text = f"{worst:.2f}" if worst < 100 else f"{worst:.0f}"
    if worst >= 1e5:
        text = f"{worst:.0e}".replace("e+0", "e").replace("+", "")
    stars = "**" if any(x.failures for x in typical) else "*" * any(r.failures for r in results)
    return stars + text + stars


def tables(results: list[Result]) -> list[str]:
    shown = defaultdict(list)
    for r in results:
        if PARAMS.get(r.op, {}).items() <= r.params.items():
            shown[r.dtype, r.op, r.impl, r.mode].append(r)

    def cell(*key: str) -> str:
        figures = [figure(shown[*key, mode]) for mode in MODES]
        return figures[0] if figures[1:] == ["-", "-"] else " / ".join(figures)

    lines = []
    for dtype in DTYPES:
        lines += [f"## {dtype}\n", f"| op | {' | '.join(IMPLS.values())} |", "|---" * (1 + len(IMPLS)) + "|"]
        for op in SIGNATURES.names:
            if shown[dtype, op, "engine", "forward"]:
                lines.append(f"| `{op}` | {' | '.join(cell(dtype, op, impl) for impl in IMPLS)} |")
        lines.append("")
    return lines


def main(paths: list[str]) -> None:
    every = (r for path in paths for r in read_report(Path(path)).results)
    results = [r for r in every if r.verdict != "skipped" and r.dtype in DTYPES and r.op != "div_approx"]
    bad = [r for r in results if r.verdict != "pass"]
    if doubtful := [r for r in bad if r.message or any(unconfirmed(r))]:
        sys.exit("\n".join(["mpmath does not confirm:", *map(headline, doubtful)]))
    ran, failed = Counter(r.impl for r in results), Counter(r.impl for r in bad)
    head = HEAD.format(
        versions=", ".join(f"{name} {version(key)}" for key, name in IMPLS.items() if key != "engine"),
        cpu=machine("cpu").describe(),
        failed="these checks fail: "
        + ", ".join(f"{name} {failed[k]} of {ran[k]}" for k, name in IMPLS.items()),
    )
    with replacing(Path(__file__).parent.parent / "docs" / "accuracy.md") as file:
        file.write("\n".join([head, *tables(results)]).encode())


if __name__ == "__main__":
    main(sys.argv[1:])
