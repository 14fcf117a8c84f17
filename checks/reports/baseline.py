"""A baseline: a report cut down to what a comparison needs, and the replay of its worst inputs."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

from ...core import formats
from ...core.call import Check
from ...core.errors import InputError
from ...core.ops import SIGNATURES
from ..implementation import Implementation
from ..job import Given, Job
from ..results import Result, Tally, Witness
from ..settings import Settings
from .compare import Replay
from .coverage import BAD
from .report import Report, keys_of, last_line, lay_out

# A worst input with more elements than this is kept only if a search found it; the seed gives the others.
MAX_KEPT = 64

_RESULT = (
    "name",
    "op",
    "dtype",
    "mode",
    "output",
    "params",
    "impl",
    "target",
    "conventions",
    "verdict",
    "measure",
    "budget",
)
_TALLY = (
    "count",
    "failures",
    "unspecified",
    "unsettled",
    "excused",
    "varied",
    "max_ulp",
    "max_share",
    "mean_ulp",
    "excess_sum",
    "refused",
)


def baseline_text(report: Report) -> str:
    """Stably ordered, and with nothing that depends on the machine, the versions or the clock."""
    head = {
        "format": report.format,
        "environment": {"generator": report.environment.generator, "seed": report.environment.seed},
        "options": report.options,
        "implementations": report.implementations,
    }
    ranked = sorted(
        zip(keys_of(report.results), report.results, strict=True), key=lambda p: (p[0], p[1].impl)
    )
    return lay_out(head, [_result(result) for _, result in ranked])


def _result(result: Result) -> dict[str, Any]:
    kept = {key: getattr(result, key) for key in _RESULT if getattr(result, key) is not None}
    kept |= _tally(result)
    if result.classes:
        del kept["digest"]
    more = {
        "causes": result.causes,
        "message": result.verdict in (*BAD, "skipped") and last_line(result.message),
        "classes": {name: _tally(result.classes[name]) for name in sorted(result.classes)},
        "worst": result.worst and _witness(result.worst, "search" in result.classes),
    }
    return kept | {key: value for key, value in more.items() if value}


def _tally(tally: Tally) -> dict[str, Any]:
    used = max((place + 1 for place, count in enumerate(tally.histogram) if count), default=0)
    kept = {key: getattr(tally, key) for key in _TALLY}
    kept |= {"histogram": tally.histogram[:used], "faults": dict(sorted(tally.faults.items()))}
    kept["mean_ulp"] = tally.mean_ulp and float(f"{tally.mean_ulp:.6g}")
    kept["max_share"] = tally.max_share and float(f"{tally.max_share:.6g}")
    wanted = {
        key: value
        for key, value in kept.items()
        if value or (key.endswith(("_ulp", "_share")) and value == 0)
    }
    return wanted | {"digest": tally.digest}


def _witness(witness: Witness, searched: bool) -> dict[str, Any] | None:
    if not witness.inputs:
        return None
    from ..io.stored import abridged, size_of

    if not searched and size_of(witness) > MAX_KEPT:
        return None
    witness, optional = abridged(witness), ("fault", "params", "tangents", "grad", "grads")
    kept = {key: value for key, value in vars(witness).items() if value or key not in optional}
    for key in ("shape", "where", "map", *["origin", "source"] * witness.whole):
        del kept[key]
    kept = {key: value for key, value in kept.items() if value is not None or key == "ulp"}
    for key in ("inputs", "tangents", "grads"):
        if key in kept:
            kept[key] = {
                name: {k: v for k, v in vars(array).items() if v is not None}
                for name, array in kept[key].items()
            }
    return kept


def _replay_example(impl: Implementation, old: Result, new: Result, settings: Settings) -> Result | None:
    """Against a reference. A case is its own example, and a run on the same inputs has met the worst one."""
    from ..driver import drive
    from ..io.stored import call_of

    worst = old.worst
    if not (worst and worst.inputs) or old.measure != new.measure or new.name is not None:
        return None
    if all(new.classes.get(k, Tally()).digest == x.digest for k, x in old.classes.items()):
        return None
    op = SIGNATURES[new.op]
    if tuple(worst.inputs) != op.input_names or worst.params.keys() != op.params.keys():
        return None
    call = replace(call_of(worst, new.op, new.dtype, new.mode), recipe=worst.recipe)
    if new.mode == "jvp" and tuple(worst.tangents) != op.tangent_names:
        return None
    try:
        results = drive([Job(impl, call.check, settings, [Given(call, "replay")])])
    except InputError:  # the reference has changed, and takes this call no longer
        return None
    again = next(result for result in results if result.output == new.output)
    return None if again.verdict == "error" else again  # a kernel may refuse these sizes


def replayer(impls: Iterable[tuple[str, Implementation]], settings: Settings) -> Replay:
    """Runs a baseline's worst input, unless a run on the same inputs has just met it as its own worst.

    Each of `impls` comes with an op that it serves.
    """
    by_name = {(op, impl.name): impl for op, impl in impls}

    def replay(old: Result, new: Result) -> Result | None:
        from ...oracles.ops import ORACLES
        from ..driver import drive
        from ..witness import recalled

        if old.worst is None or new.verdict in ("skipped", "error") or (new.op, new.impl) not in by_name:
            return None
        if new.measure == "allowance" or old.measure == "allowance":
            return _replay_example(by_name[new.op, new.impl], old, new, settings)
        # The input may lie along another axis than its result names.
        params = SIGNATURES[new.op].read_params(new.params | old.worst.params)
        met = new.worst and new.worst.arrays == old.worst.arrays and new.worst.params == params
        if met and all(new.classes.get(k, Tally()).digest == x.digest for k, x in old.classes.items()):
            return None
        same = replace(settings, allow=frozenset(new.conventions))
        if new.name is not None:  # a case may set its own budget
            same = replace(same, max_ulp=new.budget)
        if not old.worst.whole and "search" not in old.classes:  # the run itself has that call
            return None
        check = Check(new.op, formats.find(new.dtype), new.mode, new.params, new.every_axis)
        call = recalled(Job(by_name[new.op, new.impl], check, same), replace(old.worst, params=params))
        # Only a convention that is gone gave an invalid call a meaning.
        if not call or ORACLES[new.op].invalid(call, same.allow):
            return None
        results = drive([Job(by_name[new.op, new.impl], call.check, same, [Given(call, "replay")])])
        again = next(result for result in results if result.output == new.output)
        # A kernel that takes only some shapes may rightly refuse so small a call.
        return None if settings.shapes and again.verdict == "error" else again

    return replay
