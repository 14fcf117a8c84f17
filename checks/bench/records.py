"""What a benchmark found, as plain records, and the rules that sum it up."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from math import exp, fsum, log
from typing import Any, Literal

from ...core.call import Mode, Target

# Where the fastest peer already reaches this share of a copy's bandwidth, nobody can be twice as fast.
MEMORY_BOUND = 0.7
# Such a row is held to this share instead, and a matrix product to this share of BLAS's speed.
MEMORY_GOAL, BLAS_GOAL = 0.9, 0.8
REFERENCE = "reference"  # as a peer; no implementation has this name


@dataclass
class Timing:
    """One contender on one row. Without `seconds` it has no such row, or it failed."""

    seconds: float | None = None  # the best time for one call
    elements_per_second: float | None = None
    bytes_per_second: float | None = None
    copy_share: float | None = None
    ratio: float | None = None  # the fastest peer's time over this one's; None for a peer or a wrong kernel
    verified: bool | None = None
    failed: bool = False  # it raised, crashed or hung
    message: str | None = None
    spread: float | None = None  # by what share its middle turn was slower than its best
    blas_share: float | None = None

    @property
    def bad(self) -> bool:
        return self.failed or self.verified is False


@dataclass(kw_only=True)
class Subject:
    """What a row times."""

    op: str
    dtype: str
    mode: Mode
    params: dict[str, Any]
    layout: str
    output: str  # "new" or "out"
    elements: int
    shapes: list[list[int]] = field(default_factory=list)  # of the inputs


@dataclass(kw_only=True)
class Measured(Subject):
    family: str = ""
    reference: str | None = None  # a digest of the steps of a reference
    bytes: int  # that must be read or written
    copy_bytes_per_second: float | None  # None where nothing could be timed
    blas_dtype: str | None = None
    blas_seconds: float | None = None
    timings: dict[str, Timing]
    fastest_peer: str | None = None
    memory_bound: bool = False


@dataclass
class Family:
    """One implementation's rows that have a ratio, in one family of ops or in all. Each op counts alike."""

    name: str
    rows: int
    mean: float
    unbound_mean: float | None  # without the memory-bound rows
    behind: int
    short: int  # behind, and also below the goal for their yardstick
    worst: int  # its place among the rows


@dataclass
class Summary:
    """One implementation against the fastest peer of each row."""

    impl: str
    geometric_mean: float | None  # over the rows that have a peer and are not memory-bound
    rows: int  # in that mean
    memory_bound: int
    # Places among the rows.
    behind: list[int] = field(default_factory=list)  # slower than the fastest peer
    short_of_copy: list[int] = field(default_factory=list)  # memory-bound, and below the goal
    short_of_blas: list[int] = field(default_factory=list)
    families: list[Family] = field(default_factory=list)
    overall: Family | None = None


Ruling = Literal["held", "too slow", "not measured", "not comparable", "vanished", "too noisy", "appeared"]


@dataclass(kw_only=True)
class Held:
    """What the gate made of one implementation's row."""

    impl: str
    subject: Subject | None  # None for an op, dtype or mode that was named and has no row
    ruling: Ruling
    reason: str = ""
    ratios: list[float] = field(default_factory=list)  # one for each measurement
    ratio: float | None = None  # their median
    floor: float | None = None
    stored: float | None = None  # the baseline's ratio

    @property
    def fails(self) -> bool:
        return self.ruling not in ("held", "appeared")


@dataclass(kw_only=True)
class Gate:
    min_ratio: float | None = None
    baseline: str | None = None
    updating: bool = False  # the baseline is rewritten, unless the gate fails
    rows: list[Held] = field(default_factory=list)


@dataclass(kw_only=True)
class Speed:
    """The times of one benchmark."""

    target: Target
    peers: list[str]
    absent: dict[str, str] = field(default_factory=dict)  # peers that cannot run here, and why
    survey: bool = False
    summaries: list[Summary]
    gate: Gate | None = None
    rows: list[Measured]

    @property
    def subjects(self) -> list[str]:
        return [summary.impl for summary in self.summaries]

    @property
    def fails(self) -> bool:
        bad = any(row.timings[name].bad for row in self.rows for name in self.subjects)
        return bad or bool(self.gate and any(held.fails for held in self.gate.rows))


def compare(row: Measured, peers: Sequence[str]) -> None:
    """Work out the row's rates and ratios from its seconds."""
    seconds = {name: timing.seconds for name, timing in row.timings.items() if timing.seconds}
    row.fastest_peer = min((name for name in peers if name in seconds), key=seconds.__getitem__, default=None)
    for name, time in seconds.items():
        timing = row.timings[name]
        timing.elements_per_second, timing.bytes_per_second = row.elements / time, row.bytes / time
        timing.copy_share = row.copy_bytes_per_second and timing.bytes_per_second / row.copy_bytes_per_second
        timing.blas_share = row.blas_seconds and row.blas_seconds / time
        if row.fastest_peer and name not in peers:
            timing.ratio = None if timing.bad else seconds[row.fastest_peer] / time
        if name == row.fastest_peer:
            row.memory_bound = (timing.copy_share or 0) >= MEMORY_BOUND


def _mean(values: Sequence[float]) -> float:
    return exp(fsum(map(log, values)) / len(values))


def _meets_yardstick(timing: Timing) -> bool:
    return (timing.copy_share or 0) >= MEMORY_GOAL or (timing.blas_share or 0) >= BLAS_GOAL


def _family(name: str, rows: list[Measured], impl: str, ratios: dict[int, float]) -> Family:
    def by_op(places: Sequence[int]) -> float:
        """An op with many layouts or params would otherwise outweigh the others."""
        ops = defaultdict(list)
        for i in places:
            ops[rows[i].op].append(ratios[i])
        return _mean(list(map(_mean, ops.values())))

    unbound, behind = [i for i in ratios if not rows[i].memory_bound], [i for i in ratios if ratios[i] < 1]
    short = sum(not _meets_yardstick(rows[i].timings[impl]) for i in behind)
    worst = min(ratios, key=ratios.__getitem__)
    return Family(
        name, len(ratios), by_op(list(ratios)), by_op(unbound) if unbound else None, len(behind), short, worst
    )


def summarise(rows: list[Measured], impl: str) -> Summary:
    timings = [row.timings[impl] for row in rows]
    ratios = {i: timing.ratio for i, timing in enumerate(timings) if timing.ratio}
    bound = [i for i in ratios if rows[i].memory_bound]
    counted = [ratio for i, ratio in ratios.items() if not rows[i].memory_bound]
    return Summary(
        impl,
        _mean(counted) if counted else None,
        len(counted),
        len(bound),
        [i for i, ratio in ratios.items() if ratio < 1],
        [i for i in bound if (timings[i].copy_share or 0) < MEMORY_GOAL],
        [i for i, timing in enumerate(timings) if timing.blas_share and timing.blas_share < BLAS_GOAL],
        [
            _family(name, rows, impl, {i: ratio for i, ratio in ratios.items() if rows[i].family == name})
            for name in sorted({rows[i].family for i in ratios})
        ],
        _family("all", rows, impl, ratios) if ratios else None,
    )
