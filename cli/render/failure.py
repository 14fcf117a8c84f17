"""A failure or a change as a finding, as every report and `assert_accurate` show it."""

from collections.abc import Sequence

from ...checks.reports.compare import FAULTS
from ...checks.reports.report import Change
from ...checks.results import Result, Stored, Value, Witness, only_output
from ...checks.settings import Settings
from ...core.bias import ENOUGH, Bias
from . import audit, like
from .layout.finding import Finding, Rows
from .layout.page import Command
from .text import counted, params_text, printable, ulps

MAX_SHOWN = 8  # elements of one array
MEASURES = {"flat": "ulp", "terms": "ulp of the terms", "norm": "ulp by norm", "allowance": "ulp"}


def mode_text(about: Result | Change) -> str:
    """The mode, with the output where a check has several results: `forward.y`, `jvp.y`, `vjp.x`."""
    if about.output in ("", only_output(about.mode)):
        return about.mode
    return f"forward.{about.output}" if about.mode == "forward" else about.output


def coverage(results: Sequence[Result]) -> str:
    """The ranks and the lengths of axes that the inputs had."""
    ranks, lengths = (sorted({n for r in results for n in getattr(r, key)}) for key in ("ranks", "lengths"))
    unbroken = len(ranks) > 2 and len(ranks) == ranks[-1] - ranks[0] + 1
    listed = f"{ranks[0]} to {ranks[-1]}" if unbroken else ", ".join(map(str, ranks))
    text = f"rank{'s' * (len(ranks) > 1)} {listed}"
    if len(lengths) > 3:
        return f"{text}; {len(lengths)} lengths from {lengths[0]:,} to {lengths[-1]:,}"
    return f"{text}; length{'s' * (len(lengths) > 1)} {', '.join(map(str, lengths))}" if lengths else text


def bias_text(bias: Bias) -> str:
    if not bias.needed:
        return "every result is within the limit for rounding to nearest, so no bias was looked for"
    if bias.untested:
        return f"at most {bias.count:,} elements of one call could be tested, and it takes {ENOUGH:,}"
    way, among = "away from" if bias.mean > 0 else "toward", f" on {bias.among}" if bias.among else ""
    tested = counted(bias.count, "element")
    return f"{abs(bias.mean):.2g} ulp {way} zero{among}, in a call of {tested}; the limit is {bias.limit:.2g}"


def subject(about: Result | Change) -> str:
    """What a result is about, on one line."""
    text = " ".join(filter(None, [about.op, params_text(about.params), about.dtype, mode_text(about)]))
    return printable(text if about.name is None else f"{about.name} ({text})")


def headline(result: Result) -> str:
    return f"{result.verdict.upper()} {subject(result)}, {printable(result.impl)}" + (
        "" if result.target == "cpu" else f" on {result.target}"
    )


def finding_of(result: Result, impl_args: Sequence[str] | None, settings: Settings) -> Finding:
    """A result's verdict, counts, causes and worst input, and the command that replays that input.

    `impl_args` select the implementation on a command line. None, for one that has no name there,
    leaves the command out.
    """
    message = result.message.rstrip().expandtabs().split("\n") if result.message else []
    rows = audit.rows(result) if result.audit else []
    rows += _counts(result) if result.count else [("cause", cause) for cause in result.causes]
    witness = result.worst if result.failures or result.verdict == "pass" else None
    if witness:
        rows += _witness_rows(result, witness, impl_args, settings)
    return Finding(headline(result), result.verdict, rows, message)


def change_finding(
    change: Change, result: Result | None, impl_args: Sequence[str] | None, settings: Settings
) -> Finding:
    """A change, with the input that shows it. `result` is the new one, where there is one."""
    head = f"{change.label.upper()} {subject(change)}" + (f", {printable(result.impl)}" if result else "")
    label = "replayed" if change.inputs == "replay" else change.inputs or ""
    rows = [(label, change.reasons[0] if change.reasons else "")]
    rows += [("", reason) for reason in change.reasons[1:]]
    if result and change.witness:
        rows += [("cause", cause) for cause in result.causes]
        rows += _witness_rows(result, change.witness, impl_args, settings)
    return Finding(head, "fail" if change.fails else "pass", [row for row in rows if any(row)])


def _counts(result: Result) -> Rows:
    rows = []
    if result.failures:
        classes = ", ".join(f"{name} {t.failures:,}" for name, t in result.classes.items() if t.failures)
        where = f": {classes}" if len(result.classes) > 1 else ""
        rows.append(("wrong", f"{result.failures:,} of {counted(result.count, 'element')}{where}"))
    if result.max_ulp is not None:
        bound = "at least" if "search" in result.classes else "up to"
        share = "" if result.max_share is None else f", and {like.share_text(result.max_share)}"
        rows.append(("error", f"{bound} {ulps(result.max_ulp)} {MEASURES[result.measure]}{share}"))
    if result.max_abs:
        usual = result.classes["typical"].max_abs if "typical" in result.classes else None
        typical = f"; {usual:.3g} on typical inputs" if usual is not None and usual < result.max_abs else ""
        rows.append(("absolute", f"up to {result.max_abs:.3g}{typical}"))
    rows += [("where", result.where)] if result.where else []
    if result.measure == "allowance":
        rows += like.standard_rows(result)
    else:
        rows.append(("budget", f"{result.budget:g}" + (f": {result.reason}" if result.reason else "")))
    if result.faults:
        rows.append(
            ("faults", ", ".join(f"{FAULTS.get(k, k)} {n:,}" for k, n in sorted(result.faults.items())))
        )
    rows += [("bias", bias_text(result.bias))] if result.bias else []
    rows += like.explanation_rows(result) or [("cause", cause) for cause in result.causes]
    if result.passes_with:
        rows.append(("passes", f"with --allow {','.join(result.passes_with)}"))
    return rows + ([("covered", coverage([result]))] if result.verdict == "pass" and result.ranks else [])


def _array(stored: Stored) -> str:
    from ...checks.io.text import show_array

    text = show_array(stored, MAX_SHOWN)
    return f"{text} with strides {stored.layout.strides}" if stored.layout else text


def _value(value: Value) -> str:
    return " ".join(f"0x{word}" for word in value.bits.split())


def _witness_rows(
    result: Result, witness: Witness, impl_args: Sequence[str] | None, settings: Settings
) -> Rows:
    from .replay import replay_command

    rows = [("input", like.recipe_text(witness.recipe))] if witness.recipe else []
    rows += [(name, _array(array)) for name, array in witness.inputs.items()]
    rows += [(f"d{name}", _array(array)) for name, array in witness.tangents.items()]
    rows += [("grad", _array(witness.grad))] if witness.grad else []
    rows += [(f"grad {name}", _array(array)) for name, array in witness.grads.items()]
    rows += [("params", params_text(witness.params))] if witness.params != result.params else []
    place = f"{witness.output}{witness.index if any(witness.index) else ''}"
    off = "" if witness.ulp is None else f", {ulps(witness.ulp)} ulp off"
    rows.append(("got", f"{witness.got.text} ({_value(witness.got)}) in {place}{off}"))
    rows.append(("exact", f"{witness.exact.text} (rounds to {_value(witness.exact)})"))
    if witness.allowance is not None:
        rows += like.witness_rows(result, witness, impl_args, settings)
    if impl_args is not None and (witness.allowance is None or result.name is not None):
        rows.append(("replay", Command(replay_command(result, witness, impl_args, settings))))
    return rows
