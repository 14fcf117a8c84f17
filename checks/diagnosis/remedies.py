"""The conventions under which a failing kernel would pass."""

from collections.abc import Sequence
from dataclasses import replace

from ...oracles.conventions import CONVENTIONS, LIKE_ONLY, STOCHASTIC
from ..job import Job
from ..plan import blocks
from ..results import Result, Tally
from ..run import run_block
from ..settings import Settings
from .evidence import Trial, UnderTest

_MOST_BLOCKS = 8  # a longer check is not run again, and its failing calls must do


def conventions(tested: UnderTest, sample: Sequence[Trial], failing: Sequence[Trial]) -> list[str]:
    """The fewest that were found to pass it, or none. `sample` are some of the `failing` calls."""

    def left(names: Sequence[str], trials: Sequence[Trial]) -> int:
        judge = tested.judge_allowing(*names)
        return sum(tested.mark(x.call, x.outputs, judge).failure_count for x in trials)

    def passes(names: Sequence[str]) -> bool:
        return not any(left(names, [trial]) for trial in failing)

    unused = [name for name in CONVENTIONS if name not in tested.job.allow | LIKE_ONLY | {STOCHASTIC}]
    # Most failures are beyond every convention, and one call shows that. `conjugate` is no leniency.
    lenient = [name for name in unused if name != "conjugate"]
    if all(left(names, sample) for names in (lenient, unused)):
        return []
    found = next(([name] for name in unused if not left([name], sample) and passes([name])), None)
    if found is None:
        found = next((names for names in (lenient, unused) if passes(names)), [])
        for name in found[::-1]:
            fewer = [other for other in found if other != name]
            found = fewer if not left(fewer, sample) and passes(fewer) else found
    return found if found and _passes_again(tested, found) else []


def _passes_again(tested: UnderTest, names: Sequence[str]) -> bool:
    """A convention brings inputs of its own, so only a new run can tell."""
    job = tested.job_allowing(*names)
    if job.settings.exhaustive or len(planned := blocks(job)) > _MOST_BLOCKS:
        return True
    outcomes = (run_block(replace(job, watch=None), block) for block in planned)
    return not any(one.problem or one.tallies[tested.output].failures for one in outcomes)


def rounds_stochastically(job: Job, result: Result) -> bool:
    """Whether it passes under that convention. A long check is tried at the default length."""
    nearest, neighbour, *rest = result.histogram
    likely = neighbour > max(nearest / 100, 4 * sum(rest)) or "nondeterministic" in result.causes
    if STOCHASTIC in job.allow or not likely:
        return False
    samples, total = min(job.settings.samples, Settings().samples), Tally()
    settings = replace(
        job.settings, allow=job.settings.allow | {STOCHASTIC}, exhaustive=False, samples=samples
    )
    job = replace(job, settings=settings, watch=None)
    for block in blocks(job):
        if (outcome := run_block(job, block)).problem:
            return False
        total.merge(outcome.tallies[result.output])
        if total.failures or (total.bias and total.bias.fails):
            return False
    return bool(total.bias and total.bias.needed and not total.bias.untested)
