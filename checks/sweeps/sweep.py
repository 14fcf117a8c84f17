"""A run of many jobs that can be split into shards, and known again by a resumed run or a cluster."""

import hashlib
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from itertools import accumulate
from pathlib import Path

from ...core.compile.cache import sources
from ..adapters.spec import Spec
from ..job import Block, Job
from ..plan import blocks
from ..reports.report import Options
from ..settings import Settings


def code_version() -> str:
    """A hash of all the source that decides an outcome."""
    return sources(*(f"{folder}/**/*.py" for folder in ("checks", "core", "engine", "oracles")))[:16]


class Sweep:
    """Every check on every implementation, or shard `number` of `total` of that."""

    def __init__(
        self,
        impls: Sequence[Spec],
        jobs: Sequence[Job],
        settings: Settings,
        shard: tuple[int, int] = (1, 1),
        reference: str | None = None,
        traced: str = "",
    ) -> None:
        """The jobs take the `impls` by turns. `traced` identifies any references and their examples."""
        self.traced = traced
        self.impls, self.settings, self.shard, self.reference = impls, settings, shard, reference
        self.specs = list(impls) * (len(jobs) // len(impls))  # of each job
        self.jobs = jobs
        # The blocks that fall to this shard, dealt out like cards. A skipped job counts as one.
        self.work: dict[int, list[Block]] = {}
        (number, total), dealt = shard, 0
        for place, whole in enumerate(map(blocks, self.jobs)):
            first = (number - 1 - dealt) % total
            if first < max(len(whole), 1):
                self.work[place] = whole[first::total]
            dealt += max(len(whole), 1)

    @property
    def places(self) -> list[int]:
        """Where each of this shard's results stands among those of the whole sweep."""
        starts = [0, *accumulate(len(job.outputs) for job in self.jobs)]
        return [place for k in self.work for place in range(starts[k], starts[k + 1])]

    @cached_property
    def identity(self) -> str:
        """The same for two sweeps only if they run the same code on the same inputs."""
        specs = [replace(spec, timeout=1) for spec in self.impls]
        settings = replace(self.settings, allow=frozenset())  # a set's repr has no fixed order
        about = (
            code_version(),
            specs,
            [(job.check, job.settings.inputs) for job in self.jobs],
            settings,
            Options.of(self.settings),
            self.traced,
        )
        return hashlib.sha256(b"\0".join([repr(about).encode(), *self.files.values()])).hexdigest()[:32]

    @cached_property
    def files(self) -> dict[Path, bytes]:
        """The user's files that the implementations and the reference name."""
        specs = [*self.impls, *([Spec(self.reference)] if self.reference else [])]
        return {path: path.read_bytes() for spec in specs for path in spec.files()}
