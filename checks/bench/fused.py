"""Times a kernel beside its reference, on the example. The check's own pipeline judges what was timed."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from math import prod

from ...core.call import Call, Check
from ...oracles.like.oracle import Like
from ..adapters.spec import Spec
from ..job import Block, Given, Job
from ..like.named import Reference, steps_digest
from ..plan import generated_calls
from ..results import Result
from ..run import run_block
from .contest import Contest, Entrant, Pace
from .records import REFERENCE, Measured, Timing, compare
from .series import Entry
from .staging import FusedContender

EXAMPLE = Block("given", 0)


def _entrants(
    reference: Reference, oracle: Like, specs: Sequence[Spec], against: Sequence[Spec]
) -> tuple[dict[str, Entrant], dict[str, Entrant]]:
    """The subjects and the peers."""
    first = specs[0]
    peers = {spec.name: spec for spec in against}
    if not reference.bundled:
        peers = {REFERENCE: replace(first, name=reference.like, jvp=None, vjp=None), **peers}
    else:
        if not peers and first.arrays != "numpy":  # NumPy alone would flatter a kernel in another library
            peers[first.arrays] = Spec(first.arrays, first.target)
        peers = {REFERENCE: Spec("engine"), **peers} if first.target == "cpu" else peers

    def entrant(spec: Spec, name: str) -> Entrant:
        return Entrant(spec, partial(FusedContender, reference.opener(spec, oracle), name == REFERENCE))

    subjects = {spec.name: entrant(spec, spec.name) for spec in specs}
    return subjects, {name: entrant(spec, name) for name, spec in peers.items()}


class FusedBench(Contest):
    def __init__(
        self,
        reference: Reference,
        oracle: Like,
        specs: Sequence[Spec],
        against: Sequence[Spec],
        pace: Pace,
        jobs: Sequence[Job],
        results: Sequence[Result],
    ) -> None:
        """`results` are those of the `jobs`, which have been checked."""
        self._oracle, self._jobs, self._results = oracle, jobs, results
        super().__init__(*_entrants(reference, oracle, specs, against), jobs[0].impl.target, pace)

    def measure(self, check: Check) -> Measured | None:
        jobs = {job.impl.name: job for job in self._jobs if job.check == check}
        call = next(generated_calls(check, next(iter(jobs.values())).settings, EXAMPLE))
        timings = {name: Timing() for name in self.entrants}
        ready = [name for name in self.subjects if self._enter(name, call, timings[name])]
        if not ready and not any(timing.failed for timing in timings.values()):
            return None
        peers = [name for name in self.peers if ready and self._enter(name, call, timings[name])]
        outputs = [due for due in self._oracle.signature.due(call) if due]
        row = Measured(
            op=check.op,
            dtype=check.fmt.name,
            mode=check.mode,
            params=dict(check.params),
            layout="example",
            output="new",
            elements=max(x.size for x in call.inputs),
            shapes=[list(x.shape) for x in call.inputs],
            family="fused",
            reference=steps_digest(self._oracle, call),
            bytes=sum(x.nbytes for x in call.arrays)
            + sum(prod(due.shape) * due.fmt.dtype.itemsize for due in outputs),
            copy_bytes_per_second=None,
            timings=timings,
        )
        self.time(row, ready + peers)
        for name in ready:
            self._verify(jobs[name], call, timings[name])
        compare(row, self.peers)
        return row

    def _own(self, name: str) -> list[Result]:
        return [result for result in self._results if (result.impl, result.op) == (name, self._oracle.name)]

    def _enter(self, name: str, call: Call, timing: Timing) -> bool:
        """Prepare a contender, and say whether it is ready."""
        for result in self._own(name):
            if (result.dtype, result.mode) == (call.fmt.name, call.mode) and result.verdict == "skipped":
                timing.message = result.message
                return False
            if result.verdict == "error":  # it might hang again
                timing.failed, timing.message = True, "It raised in its check, so it is not timed."
                return False
        self.child(name)
        if why := self.ask(name, timing, "prepare", call):
            timing.message = why
        return not timing.message

    def _verify(self, job: Job, call: Call, timing: Timing) -> None:
        """A kernel must pass in every dtype and mode, and still be right after the timed calls."""
        if timing.failed:
            return
        if any(result.verdict not in ("pass", "skipped") for result in self._own(job.impl.name)):
            timing.verified, timing.message = False, "It does not pass its check, so it gets no ratio."
        elif outputs := self.ask(job.impl.name, timing, "outputs"):
            found = run_block(replace(job, given=[Given(call, outputs=outputs)]), EXAMPLE)
            timing.verified = not found.problem and not any(x.failures for x in found.tallies.values())
            if not timing.verified:
                timing.message = "It passed its check, but its outputs were wrong when it was timed."


def entries_of(
    references: Sequence[Reference],
    oracles: Mapping[str, Like],
    specs: Sequence[Spec],
    against: Sequence[Spec],
    pace: Pace,
    jobs: Sequence[Job],
    results: Sequence[Result],
) -> list[Entry]:
    """A row for each check. Each reference has its own processes."""
    starts = {
        op: partial(FusedBench, reference, oracle, specs, against, pace, jobs, results)
        for reference, (op, oracle) in zip(references, oracles.items(), strict=True)
    }
    return [Entry(starts[job.check.op], job.check, job.check) for job in jobs[:: len(specs)]]
