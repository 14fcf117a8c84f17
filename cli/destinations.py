"""Where a command's results go. What could not be written is refused before any work is done."""

import os
import re
from contextlib import suppress
from dataclasses import dataclass, replace
from importlib.util import find_spec
from pathlib import Path

from ..checks.reports.report import Report
from ..core.errors import InputError
from ..core.files import is_open_as


@dataclass(frozen=True)
class Output:
    """Where a command's results go, and what they are held against. A file of `-` is standard output."""

    json: str | None = None
    junit: str | None = None
    markdown: str | None = None
    html: str | None = None
    histogram: bool = False
    verbose: bool = False
    baseline: str | None = None
    update_baseline: bool = False
    max_slowdown: float | None = None
    slack: float | None = None  # in percent

    @property
    def files(self) -> dict[str, str]:
        """The destination of each format that was asked for."""
        kinds = ("json", "junit", "markdown", "html")
        return {kind: getattr(self, kind) for kind in kinds if getattr(self, kind) is not None}

    @property
    def terminal(self) -> bool:
        """Whether standard output is free for the terminal report."""
        return "-" not in self.files.values()


def _is_null(name: str) -> bool:
    return os.path.realpath(name) == os.path.realpath(os.devnull)


def or_standard_output(name: str) -> str:
    """`-` for any other name of standard output, such as /dev/stdout."""
    return "-" if not _is_null(name) and is_open_as(Path(name), 1) else name


def is_step_summary(name: str) -> bool:
    """Whether it is the summary of a step in GitHub Actions, which all of the step's commands add to."""
    named = os.environ.get("GITHUB_STEP_SUMMARY")
    if named and os.path.realpath(named) == os.path.realpath(name):
        return True
    # tox and containers hide the variable, so the runner's name for the file counts too.
    return bool(re.fullmatch(r"step_summary_[0-9a-f-]{36}", Path(name).name))


def prepare(out: Output) -> Output:
    """Refuse, before any work is done, the outputs that could not be written afterwards."""
    if out.baseline == "-":
        raise InputError("--baseline needs a file")
    if out.update_baseline and out.baseline is None:
        raise InputError("--update-baseline needs --baseline FILE")
    if out.slack is not None and out.baseline is None:
        raise InputError("--slack needs --baseline FILE")
    out = replace(out, **{kind: or_standard_output(name) for kind, name in out.files.items()})  # type: ignore[arg-type]
    taken: dict[object, str] = {}
    for kind, name in (out.files | ({"baseline": out.baseline} if out.baseline else {})).items():
        with suppress(FileNotFoundError):
            os.stat(name)  # raises on a circle of links
        if _is_null(name):
            continue
        if (other := taken.setdefault(name if name == "-" else Path(name).resolve(), kind)) != kind:
            place = "standard output" if name == "-" else name
            raise InputError(f"{place} cannot take both the {other} and the {kind}")
    if out.html and not (find_spec("jinja2") and find_spec("matplotlib")):
        raise InputError("--html needs jinja2 and matplotlib: install lastbit's `report` extra")
    if out.baseline:
        read_baseline(out)
    return out


def read_baseline(out: Output) -> Report | None:
    from ..checks.reports.read import read_report

    path = Path(out.baseline or "")
    if path.exists():
        return read_report(path)
    if not out.update_baseline:
        raise InputError(f"there is no baseline {path}; add --update-baseline to write it")
    return None
