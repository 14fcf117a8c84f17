"""Two ways to see a failure again: a case file, and a shell command."""

from __future__ import annotations

import shlex
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from ...checks.cases.save import literals_of, one_line, save_cases, sweep_params
from ...checks.results import Result, Witness
from ...checks.settings import Settings
from .console import note
from .text import counted

if TYPE_CHECKING:
    from ...checks.cases.drafts import Draft

# The most hex digits, over all of a witness's arrays, that go on a command line.
MAX_DIGITS = 700
SAVED = "failure.yaml"


def save_failures(
    path: str | None, results: Sequence[Result], settings: Settings, drafts: Iterable[Draft] = ()
) -> None:
    """What --save-cases does."""
    if path is not None:
        count = save_cases(path, results, settings, drafts)
        note(
            f"Saved {counted(count, 'case')} in {path}."
            if count
            else f"There is no case to save, so {path} is not written."
        )


def replay_command(
    result: Result, witness: Witness, impl_args: Sequence[str] = (), settings: Settings | None = None
) -> str:
    """`lastbit run` on a small witness. A large one is made again, saved and validated.

    `impl_args` name the implementation, as in `["--impl", "torch"]`. `settings` are those of the run.
    """
    settings = settings or Settings()
    terms = ["--dtype", result.dtype, *_terms(settings), *impl_args]
    if witness.allowance is None and witness.whole and sum(len(x.bits) for x in witness.arrays) <= MAX_DIGITS:
        literals = literals_of(result, witness)
        words = ["lastbit", "run", result.op, *map(one_line, literals["inputs"].values())]
        for tangent in literals.get("tangents", {}).values():
            words += ["--jvp", one_line(tangent)]
        for grad in [literals["grad"]] if witness.grad else literals.get("grad", {}).values():
            words += ["--vjp", one_line(grad)]
        return shlex.join([*words, *_params(witness.params), *terms])
    validate = shlex.join(["lastbit", "validate", SAVED, *impl_args])
    if result.name is not None:
        return f"{validate}  # after this run with --save-cases {SAVED}"
    words = ["lastbit", "check", result.op, "--mode", result.mode, *_params(sweep_params(result))]
    check = shlex.join([*words, *_sweep(settings), *terms])
    return f"{check} --save-cases {SAVED}; {validate}" if witness.failed else f"{check} --verbose"


def _params(params: Mapping[str, Any]) -> list[str]:
    return [word for k, value in params.items() if value is not None for word in ("--param", f"{k}={value}")]


def _terms(settings: Settings) -> list[str]:
    words = ["--allow", ",".join(sorted(settings.allow))] if settings.allow else []
    if settings.max_ulp is not None:
        words += ["--max-ulp", repr(settings.max_ulp)]
    if settings.out_format:
        words += ["--out-dtype", settings.out_format.name]
    return words + ["--deterministic"] * settings.deterministic


def _sweep(settings: Settings) -> list[str]:
    words = ["--inputs", ",".join(settings.inputs)] if settings.inputs != Settings.inputs else []
    for name in ("samples", "seed"):
        if getattr(settings, name) != getattr(Settings, name):
            words += [f"--{name}", str(getattr(settings, name))]
    words += ["--exhaustive"] * settings.exhaustive
    words += ["--range={!r}:{!r}".format(*settings.range)] if settings.range else []
    for shape in settings.shapes:
        words += ["--shape", "x".join(map(str, shape)) or "()"]
    return words
