"""What `lastbit run` shows: the inputs as they were rounded, and each element beside its exact value."""

import re
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from ...checks.cases.shown import Run
from ...checks.io.stored import hex_words
from ...checks.io.text import show_array
from ...checks.reports.growth import FAULTS
from ...checks.results import Stored, Value, Witness
from ...core import formats
from ...core.call import Array, Call
from ...core.ops import SIGNATURES
from . import like
from .console import console, say
from .failure import MEASURES, headline
from .sheet import Cell, Sheet
from .tables import variation
from .terminal import STYLES, show_table
from .text import counted, printable, ulps


def to_records(runs: Sequence[Run]) -> list[dict[str, Any]]:
    """One record for each output. `result` is the place of its result in the report."""
    return [
        {
            "result": place,
            "name": name,
            "dtype": formats.of(array.dtype).name,
            "shape": list(array.shape),
            "elements": [
                {"index": index, "got": vars(w.got), "exact": vars(w.exact), "ulp": w.ulp, "failed": w.failed}
                | ({"share": w.share, "allowance": w.allowance} if run.result.measure == "allowance" else {})
                for index, w in run.elements()
                if w.output == name
            ],
        }
        for place, run in enumerate(runs)
        for name, array in run.arrays.items()
    ]


def _hex(words: str) -> str:
    return " ".join(f"0x{word}" for word in words.split())


def _operands(call: Call, bits: bool, limit: int) -> Iterator[str]:
    """What this call adds to those before it."""
    op = SIGNATURES[call.op]
    named: dict[str, Array | None] = dict(zip(op.input_names, call.inputs, strict=True))
    if call.mode == "jvp":
        named = {f"d{name}": t for name, t in zip(op.input_names, call.tangents, strict=True)}
    elif call.mode == "vjp":
        labels = [f"grad {y.name}" for y in op.outputs] if op.outputs[1:] else ["grad"]
        named = dict(zip(labels, call.grads, strict=True))
    for name, x in named.items():
        if x is not None:
            head = Stored(formats.of(x.dtype).name, list(x.shape), hex_words(x.flat[:limit]))
            yield f"{name} = {show_array(head, limit)}" + (
                f"  ({_hex(head.bits)})" if bits and head.bits else ""
            )


def _cell(value: Value, bits: bool) -> str:
    """A long complex number takes a line for each part, so that no digits wrap."""
    text = re.sub(r"(?<=[^e])(?=[+-])", "\n", value.text) if len(value.text) > 28 else value.text
    return "\n".join([text, *(_hex(value.bits).split() if bits else ())])


def _error(witness: Witness) -> str:
    if witness.ulp is None:
        return witness.fault or "-"
    return ulps(witness.ulp) + (f" {witness.fault}" if witness.fault else "")


def _closing(run: Run) -> Iterator[str]:
    result = run.result
    if result.max_ulp is not None:
        share = result.max_share
        limit = f"; budget {result.budget:g}" if share is None else f", and {like.share_text(share)}"
        yield f"error up to {ulps(result.max_ulp)} {MEASURES[result.measure]}{limit}"
        worst = result.worst
        if share is not None and worst and worst.ulp is not None and ulps(worst.ulp) != ulps(result.max_ulp):
            yield (
                f"the worst element uses the most of its allowance, and is {ulps(worst.ulp)} ulp off; "
                f"the one that is {ulps(result.max_ulp)} ulp off has a wider allowance"
            )
    if result.failures:
        yield f"{result.failures:,} of {counted(result.count, 'element')} wrong"
    if result.unspecified:
        yield f"{counted(result.unspecified, 'element')} unspecified, and not judged"
    if result.excused:
        yield f"{counted(result.excused, 'element')} excused by {', '.join(result.conventions)}"
    if result.varied:
        yield variation(result.varied)
    yield from (f"fault: {FAULTS[fault]}" for fault in ("noise", "scale") if fault in result.faults)
    rows = like.explanation_rows(result) or [("cause", cause) for cause in result.causes]
    yield from (f"{label}: {text}" for label, text in rows)
    if result.measure == "allowance" and result.passes_with:
        yield f"it passes with --allow {','.join(result.passes_with)}"
    yield from (result.message or "").rstrip().expandtabs().splitlines()


def _standouts(run: Run) -> Iterator[tuple[str, Witness]]:
    """The result's own `worst` will not do: a failure is shrunk, and is then of other inputs."""
    tally = run.result.classes.get("given")
    if not tally or not (worst := tally.worst):
        return
    largest = tally.examples.get("ulp", worst)
    for label, w in [("worst", worst)] + [("most ulps", largest)] * (largest.ulp != worst.ulp):
        traced, shape = w.allowance is not None, run.arrays[w.output].shape
        index = w.index if traced else [int(i) for i in np.unravel_index(w.origin[-1], shape)]
        yield f"{label}: {w.output}{index or ''}", w


def _sheet(rows: Sequence[tuple[str, Witness]], bits: bool, traced: bool) -> Sheet:
    sheet = Sheet("", ["", "result", "exact"], ["ulp", *["of allowance"] * traced])
    for label, w in rows:
        texts = [printable(label), _cell(w.got, bits), _cell(w.exact, bits), _error(w)]
        texts += [like.share_cell(w.share)] * traced
        sheet.add(*(Cell(text, "fail" if w.failed else None) for text in texts))
    return sheet


def show(runs: Sequence[Run], bits: bool, limit: int) -> None:
    screen = console()
    for number, run in enumerate(runs):
        if number:
            screen.print()
        say(screen, headline(run.result), STYLES[run.result.verdict])
        again = (
            number and runs[number - 1].call is run.call and runs[number - 1].result.impl == run.result.impl
        )
        for line in () if again else _operands(run.call, bits, max(limit, 1)):
            say(screen, line)
        rows = [(f"{w.output}{index or ''}", w) for index, w in run.elements()]
        hidden = sum(x.size for x in run.arrays.values()) - len(rows)
        rows += _standouts(run) if hidden else ()
        if rows:
            show_table(screen, _sheet(rows, bits, run.result.measure == "allowance"))
        if hidden:
            say(screen, f"{counted(hidden, 'more element')} judged; --limit shows more, and --out saves all")
        for line in _closing(run):
            say(screen, line)
