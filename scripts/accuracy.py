"""Writes docs/accuracy.md: the measured accuracy of NumPy, PyTorch and JAX, beside the engine's.

python scripts/accuracy.py
"""

from importlib.metadata import version
from itertools import groupby
from pathlib import Path

import lastbit
from confirm import confirm
from lastbit.checks.results import Result
from lastbit.core.files import replacing
from lastbit.core.ops import SIGNATURES
from lastbit.core.targets.select import machine

IMPLS = {"engine": "engine", "numpy": "NumPy", "torch": "PyTorch", "jax": "JAX"}
DTYPES = ("bfloat16", "float16", "float32", "float64", "complex64", "complex128")
PARAMS = {"scatter": {"update": "add", "dim": 0}, "gather": {"dim": 0}, "cast": {"to": "bfloat16"}}
HEAD = """\
# Measured accuracy

`python scripts/accuracy.py` writes this page, from `lastbit check --inputs typical`: 20,000 values with
magnitudes in [2^-4, 2^4], in many layouts. These are {versions}, on an {cpu}.

A cell holds the largest error in ulps for the value / the jvp / the vjp, in
[the measure of each](judge.md#the-error), under the conventions that the library declares. **Bold** fails
its budget, and a dash means that the library has no such function. Each failure is confirmed by a plain
mpmath formula that shares nothing with the oracles.
Where an op has params, the worst of them is shown, but scatter is `update=add` and cast is `to=bfloat16`.
Wider inputs find more: try `lastbit check OP --impl torch`.
"""


def figure(results: list[Result]) -> str:
    ran = [r for r in results if r.verdict != "skipped"]
    if not ran:
        return "-"
    if any(r.verdict == "error" for r in ran):
        return "**raises**"
    worst = max(r.max_ulp or 0 for r in ran)
    text = (
        f"{worst:.2f}"
        if worst < 100
        else f"{worst:.0f}"
        if worst < 1e5
        else f"{worst:.0e}".replace("e+0", "e").replace("+", "")
    )
    return text if all(r.verdict == "pass" for r in ran) else f"**{text}**"


def cell(op: str, dtype: str, impl: str) -> str:
    results = lastbit.check(op, impl, dtype=dtype, inputs="typical", **PARAMS.get(op, {}))
    for result in results:
        if result.verdict == "fail":
            confirm(result)
    results.sort(key=lambda r: r.mode)
    figures = [figure(list(group)) for _, group in groupby(results, lambda r: r.mode)]
    return figures[0] if figures[1:] == ["-", "-"] else " / ".join(figures)


def main() -> None:
    versions = ", ".join(f"{name} {version(key)}" for key, name in IMPLS.items() if key != "engine")
    lines = [HEAD.format(versions=versions, cpu=machine("cpu").describe())]
    for dtype in DTYPES:
        lines += [f"## {dtype}\n", f"| op | {' | '.join(IMPLS.values())} |", "|---" * (1 + len(IMPLS)) + "|"]
        for op in SIGNATURES.names:
            if op != "div_approx" and dtype in map(str, SIGNATURES[op].formats):
                lines.append(f"| `{op}` | {' | '.join(cell(op, dtype, impl) for impl in IMPLS)} |")
        lines.append("")
    with replacing(Path(__file__).parent.parent / "docs" / "accuracy.md") as file:
        file.write("\n".join(lines).encode())


if __name__ == "__main__":
    main()
