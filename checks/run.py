"""Running: one block's calls go through the implementation and the judge, into tallies."""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from math import prod
from time import perf_counter
from typing import Protocol

import numpy as np

from ..core.call import Array, Call, Outputs
from ..core.errors import InputError
from ..core.formats import Format
from ..core.ops import SIGNATURES
from ..core.targets.select import machine
from ..oracles.ops import ORACLES
from .guard import SHORT, differing, fitting, guarded_runs, keeping
from .implementation import Died, Misbehaved, Raised, Severed, Unsupplied, Untaken
from .isolation.flushing import Flushing, refuse_flushing
from .isolation.garbage import keep_freed_memory
from .job import Block, Given, Job
from .plan import calls
from .results import Outcome, Problem, Tally, sizes_text
from .standards import judge_for, nearest_judge
from .tally import Tallier
from .witness import sourced

_EXACT_UP_TO = 64  # elements in a given call; mpmath is then quicker than compiling the other tiers


class Counting(Protocol):
    """Judges the returned arrays at `places`, call by call."""

    places: Collection[int]
    tally: Tally
    exactly: bool

    def add(self, call: Call, outputs: Outputs, errors: Array | None = None) -> None: ...
    def badness(self, call: Call, outputs: Outputs) -> tuple[bool, bool, float]: ...
    def is_fast(self, fmts: Iterable[Format]) -> bool: ...
    def finish(self) -> Tally: ...


class Talliers:
    """One for each of a job's outputs."""

    def __init__(self, job: Job, number: int, exactly: bool = False) -> None:
        self.each: Mapping[str, Counting]
        if ORACLES[job.check.op].traced:
            from .like.tally import talliers  # late, since the checks of built-in ops never need it

            self.each = talliers(job, number)
            return
        self.each = {
            output: Tallier(judge_for(job, output), places, number, exactly, nearest_judge(job, output))
            for output, places in job.outputs.items()
        }

    def worse(self, call: Call, runs: Sequence[Outputs]) -> Outputs:
        """Where a call's two runs differ, both are judged, and each result counts its worse one.

        So a call counts once whether or not it varied. A run is taken whole, since what is right for one
        element may depend on the others.
        """
        if len(runs) == 1:
            return runs[0]
        chosen, places = list(runs[0]), set(differing(*runs))
        for tallier in self.each.values():
            if places.intersection(tallier.places):
                tallier.tally.varied += 1
                run = max(runs, key=partial(tallier.badness, call))
                for k in tallier.places:
                    chosen[k] = run[k]
        return tuple(chosen)

    def add(self, call: Call, outputs: Outputs, errors: Array | None = None) -> None:
        for tallier in self.each.values():
            tallier.add(call, outputs, errors)

    def finish(self) -> dict[str, Tally]:
        return {output: tallier.finish() for output, tallier in self.each.items()}


def _problem(error: Raised | Misbehaved) -> Problem:
    if isinstance(error, Misbehaved):
        return Problem("fail", str(error), error.cause)
    if isinstance(error, Severed):
        return Problem("inconclusive", str(error))
    return Problem("skipped" if isinstance(error, Unsupplied) else "error", str(error))


def attempt(talliers: Talliers, work: Callable[[], None]) -> Outcome:
    """The tallies that `work` adds to, or what the implementation did instead of giving numbers."""
    outcome, start = Outcome(), perf_counter()
    try:
        with _trusted():
            try:
                work()
            except (Died, Flushing):  # a diagnosis would wait for the same hang again
                raise
            except (Raised, Misbehaved) as error:
                outcome.problem = _problem(error)
            tallies = talliers.finish()
        # A missed refusal comes last in its block, and the figures before it are whole.
        whole = not outcome.problem or (outcome.problem.verdict == "fail" and not outcome.problem.cause)
        if whole or any(tally.failures for tally in tallies.values()):
            outcome.tallies = tallies
    except Raised as error:
        outcome.problem = _problem(error)
    outcome.seconds = perf_counter() - start
    return outcome


@contextmanager
def _trusted() -> Iterator[None]:
    """Flushing can also make the tiers disagree, and is then the error to report."""
    refuse_flushing()
    try:
        yield
    finally:
        refuse_flushing()


def run_block(job: Job, block: Block) -> Outcome:
    keep_freed_memory()
    if not job.given:
        talliers = Talliers(job, block.number)
        return sourced(attempt(talliers, partial(_generated, job, block, talliers)), job, block)
    given = job.given[block.number]
    dues = filter(None, SIGNATURES[given.call.op].due(given.call))
    size = sum(x.size for x in given.call.arrays) + sum(prod(due.shape) for due in dues)
    talliers = Talliers(job, block.number, exactly=size <= _EXACT_UP_TO)
    return attempt(talliers, partial(_given, job, given, talliers))


def _given(job: Job, given: Given, talliers: Talliers) -> None:
    if given.outputs is None:
        outputs = talliers.worse(given.call, guarded_runs(job, given.call))
    else:
        outputs = fitting(
            given.call, given.outputs, SIGNATURES[given.call.op].due(given.call, job.settings.out_format)
        )
    if job.watch:
        job.watch(given.call, outputs)
    talliers.add(given.call, outputs)


def _generated(job: Job, block: Block, talliers: Talliers) -> None:
    impl, check = job.impl, job.check
    # Long calls stay on the GPU if the implementation takes them there and the fast tier can judge them.
    fmts = check.fmt, *SIGNATURES[check.op].out_formats(check.fmt, check.params)
    resident = impl.direct and impl.target == "cuda" and all(x.is_fast(fmts) for x in talliers.each.values())
    with keeping(job, block) as keep:
        for call in calls(job, block, "cuda" if resident else "cpu"):
            if resident and all(x.size > SHORT and x.shape == call.inputs[0].shape for x in call.arrays):
                call = call.map(machine("cuda").put)  # type: ignore[arg-type]
            elif block.inputs == "exhaustive" and not impl.direct:
                call = call.map(np.ravel)  # a broadcast operand may take another path
            if runs := _unless_refused(job, call):
                talliers.add(call, talliers.worse(call, runs))
                del runs
                keep(call)
            elif call.recipe:
                for tallier in talliers.each.values():
                    tallier.tally.merge(Tally(refused=[sizes_text(call.recipe.sizes) or call.recipe.values]))
            del call  # before the next one is drawn


def _unless_refused(job: Job, call: Call) -> Sequence[Outputs]:
    """An invalid call may always be refused, and must be unless a convention gives it a meaning."""
    oracle = ORACLES[call.op]
    if not oracle.invalid(call, frozenset()):
        try:
            return guarded_runs(job, call)
        except Untaken:
            return ()
        except Raised as error:
            if type(error) is Raised and oracle.may_refuse(call):
                return ()
            raise
    try:
        runs = guarded_runs(job, call)
    except (Died, Flushing):
        raise
    except (Raised, InputError):
        return ()
    if why := oracle.invalid(call, job.allow):
        raise Misbehaved(None, why)
    return runs
