"""A report: a run's results with all that is needed to read them later, and its JSON form."""

from __future__ import annotations

import json
import platform
import re
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, Literal

from ...core import formats
from ...core.call import Mode, Shape, Target
from ...core.errors import InputError
from ..bench.records import Speed
from ..results import Result, Witness
from ..settings import Settings

FORMAT = 1
PACKAGES = ("numpy", "numba", "llvmlite", "mpmath", "ml_dtypes", "numba-cuda", "torch", "jax", "warp-lang")

Named = Literal["name", "op", "dtype", "mode"]
Kind = Literal["regressed", "not comparable", "vanished", "appeared", "improved"]
Topic = Literal["not covered", "loosened", "tightened"]


@dataclass(kw_only=True)
class Environment:
    """What a run ran on. A baseline keeps only the generator and the seed, which decide its inputs."""

    generator: int
    seed: int | None = None
    versions: dict[str, str] = field(default_factory=dict)
    platform: str | None = None
    hardware: str | None = None
    threads: int | None = None


@dataclass(kw_only=True)
class Options:
    """The settings of a run, as plain JSON values."""

    inputs: tuple[str, ...] = Settings.inputs
    samples: int = Settings.samples
    seed: int = Settings.seed
    exhaustive: bool = False
    search: float | None = None
    range: str | None = None  # as text, since an end may be infinite
    shapes: tuple[Shape, ...] = ()
    out_dtype: str | None = None
    index_dtype: str | None = None
    max_ulp: float | None = None
    allow: tuple[str, ...] = ()
    deterministic: bool = False

    @staticmethod
    def of(settings: Settings) -> Options:
        return Options(
            **{key: getattr(settings, key) for key in _SAME},
            range=settings.range and f"{settings.range[0]!r}:{settings.range[1]!r}",
            out_dtype=settings.out_format.name if settings.out_format else None,
            index_dtype=settings.index_format.name if settings.index_format else None,
            allow=tuple(sorted(settings.allow)),
        )

    def settings(self) -> Settings:
        return Settings(
            **{key: getattr(self, key) for key in _SAME},
            range=read_range(self.range) if self.range else None,
            out_format=formats.find(self.out_dtype) if self.out_dtype else None,
            index_format=formats.find(self.index_dtype) if self.index_dtype else None,
            allow=frozenset(self.allow),
        )


_SAME = ("inputs", "samples", "seed", "exhaustive", "search", "shapes", "max_ulp", "deterministic")


def read_range(text: str) -> tuple[float, float]:
    """A closed interval from `LOW:HIGH` or `LOW,HIGH`. The ends are decimal or hex floats, or infinite."""
    try:
        ends = re.split(r":|,|\.\.", text.lower().strip("[] "))
        low, high = (float.fromhex(end) if "x" in end else float(end) for end in ends)
    except (ValueError, OverflowError):
        raise InputError(f"{text!r} is no interval; write it as LOW:HIGH, as in -1:0x1p4 or 0:inf") from None
    if not low <= high:
        raise InputError(f"the interval {text} holds no number")
    return low, high


@dataclass
class Shard:
    """Part `number` of `total` of one sweep."""

    number: int
    total: int
    sweep: str  # the same in all shards of one sweep
    places: list[int]  # where each of this shard's results stands in the whole report


@dataclass(kw_only=True)
class Change:
    """One difference from an older report."""

    kind: Kind
    topic: Topic | None = None  # a closer name than `kind`, for a change that is not in the kernel's figures
    fails: bool
    place: int | None  # among the new results; None where the whole check vanished
    op: str
    dtype: str
    mode: Mode
    output: str = ""
    params: dict[str, Any]
    name: str | None
    inputs: str | None  # the input class, or None for the whole check
    reasons: list[str]
    witness: Witness | None = None  # an input that shows it

    @property
    def label(self) -> str:
        return self.topic or self.kind


@dataclass
class Rate:
    """Elements checked a second, over all of one op's results."""

    op: str
    impl: str
    old: float
    new: float
    fails: bool


@dataclass
class Comparison:
    old: str  # the older report's file
    changes: list[Change] = field(default_factory=list)
    unchanged: int = 0
    rates: list[Rate] = field(default_factory=list)
    replayed: int = 0  # worst inputs of the older report that were run apart from the rest
    slack: float = 0  # the percentage by which errors and their counts could grow
    varied: int = 0  # checks that were allowed the noise of a kernel whose bits vary
    renew: str | None = None  # the command that renews the older report
    accepted: bool = False  # the older report was rewritten from this one, so no change fails

    @property
    def fails(self) -> bool:
        return not self.accepted and any([c.fails for c in self.changes] + [r.fails for r in self.rates])


@dataclass(kw_only=True)
class Report:
    """A lastbit report."""

    __pydantic_config__: ClassVar[Any] = {"allow_inf_nan": False}

    format: int
    environment: Environment
    options: Options = field(default_factory=Options)
    # Which fields of a result the user chose by name. To skip what was named is to fail.
    named: list[Named] = field(default_factory=list)
    # For each implementation, the options that select it on a command line.
    implementations: dict[str, list[str]] = field(default_factory=dict)
    shard: Shard | None = None
    # Faults in the input that did not stop the run, such as a broken case among good ones.
    problems: list[str] = field(default_factory=list)
    comparison: Comparison | None = None
    speed: Speed | None = None  # from `bench`
    results: list[Result]


def describe(targets: Sequence[Target], seed: int | None, whole: bool = True) -> Environment:
    """The environment of this process. Only a report that is stored needs the `whole`, which takes time."""
    from ...oracles.inputs.draw import VERSION

    if not whole:
        return Environment(generator=VERSION, seed=seed)
    from importlib import metadata

    from ...core.targets.select import machine
    from ...core.threads import threads

    versions = {"python": platform.python_version()}
    for name in ("lastbit", *PACKAGES):
        with suppress(metadata.PackageNotFoundError):
            versions[name] = metadata.version(name)
    return Environment(
        generator=VERSION,
        seed=seed,
        versions=versions,
        platform=platform.platform(),
        hardware="; ".join(machine(target).describe() for target in dict.fromkeys(["cpu", *targets])),
        threads=threads(),
    )


Key = tuple[str, str, str, str, str, str, int]


def keys_of(results: Sequence[Result]) -> list[Key]:
    """What each result is about, whatever the implementation. The last item parts cases of one name."""
    seen: Counter[object] = Counter()
    keys: list[Key] = []
    for result in results:
        subject = (
            result.name or "",
            result.op,
            result.dtype,
            result.mode,
            _line(result.params, True),
            result.output,
        )
        keys.append((*subject, seen[subject, result.impl]))
        seen[subject, result.impl] += 1
    return keys


def with_excerpts(report: Report) -> Report:
    """As it is stored: a large call that was held for saving is cut to excerpts."""
    from ..io.stored import abridged

    results = [
        replace(
            x, worst=x.worst and abridged(x.worst), examples={k: abridged(w) for k, w in x.examples.items()}
        )
        for x in report.results
    ]
    if comparison := report.comparison:
        changes = [replace(x, witness=x.witness and abridged(x.witness)) for x in comparison.changes]
        comparison = replace(comparison, changes=changes)
    return replace(report, results=results, comparison=comparison)


def last_line(message: str | None) -> str:
    """Of a traceback, the part that does not depend on where the files lie."""
    return (message or "").strip().rpartition("\n")[2]


def _line(value: object, sort: bool = False) -> str:
    return json.dumps(value, allow_nan=False, default=vars, sort_keys=sort)


def lay_out(head: dict[str, Any], results: Sequence[dict[str, Any]]) -> str:
    """Strict JSON in which a result, each of its input classes and each witness has a line to itself."""

    def result_lines(result: dict[str, Any]) -> str:
        apart = [key for key in ("classes", "examples", "worst") if result.get(key)]
        parts = [_line({key: value for key, value in result.items() if key not in apart})[:-1]]
        for key in apart:
            if key == "worst":
                parts.append(f'"worst": {_line(result[key])}')
            else:
                rows = (f"\n    {_line(name)}: {_line(row)}" for name, row in result[key].items())
                parts.append(f'"{key}": {{{",".join(rows)}}}')
        return "\n  " + ",\n   ".join(parts) + "}"

    top = "".join(f" {_line(key)}: {_line(value)},\n" for key, value in head.items())
    return f'{{\n{top} "results": [{",".join(map(result_lines, results))}\n ]\n}}\n'


def to_json(report: Report, extra: dict[str, Any] | None = None) -> str:
    if report.speed and not report.results:  # a benchmark of built-in ops is no report of accuracy
        document = {"format": report.format, "environment": report.environment, **vars(report.speed)}
        return json.dumps(document, indent=1, allow_nan=False, default=vars) + "\n"
    head = {key: value for key, value in vars(report).items() if key != "results"}
    return lay_out(head | (extra or {}), [vars(result) for result in report.results])
