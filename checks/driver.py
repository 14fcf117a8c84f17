"""The one driver, for the commands and the Python API: it plans each job, runs it and explains it.

Tallies merge to the same result in any order, and a job's blocks are taken in order up to its first
problem. So one process, a resumed run and a cluster give the same report.
"""

from collections.abc import Callable, Generator, Iterable, Iterator, Mapping, Sequence
from contextlib import closing
from functools import partial
from typing import NamedTuple

from ..core.call import Check
from .explain import explain
from .job import Block, Job
from .plan import blocks
from .results import Outcome, Problem, Result
from .run import run_block
from .search import search


class Unit(NamedTuple):
    """One block of one job."""

    job: int  # its place among the jobs
    block: Block


Answers = Generator[tuple[Unit, Outcome], None, None]
# Gives each unit's outcome, in the order of the units. It may read ahead.
Runner = Callable[[Iterable[Unit]], Answers]
# Hears what share of all the work is done, and which check is running.
Progress = Callable[[float, Check], None]


def run_here(jobs: Sequence[Job], units: Iterable[Unit]) -> Answers:
    for unit in units:
        yield unit, run_block(jobs[unit.job], unit.block)


def drive(
    jobs: Sequence[Job],
    work: Mapping[int, Sequence[Block]] | None = None,
    runner: Runner | None = None,
    progress: Progress = lambda share, check: None,
) -> list[Result]:
    """The results of each job in turn.

    `work` picks some jobs, by their place, and some of their blocks; by default it is all of them.
    `runner` runs the blocks; by default, in this process.
    """
    work = dict(enumerate(map(blocks, jobs))) if work is None else work
    size, done = sum(max(len(mine), 1) for mine in work.values()), 0
    stopped: set[int] = set()
    units = (Unit(place, block) for place, mine in work.items() for block in mine if place not in stopped)

    def outcomes(place: int, answers: Answers) -> Iterator[tuple[str, Outcome]]:
        job, mine = jobs[place], work[place]
        progress(done / size, job.check)
        if why := job.skipped():
            yield "", Outcome(problem=Problem("skipped", why))
        for count, block in enumerate(mine, 1):
            # A runner that reads ahead also answers for the rest of a job that has stopped.
            yield block.inputs, next(outcome for unit, outcome in answers if unit == (place, block))
            progress((done + count * (not job.settings.search)) / size, job.check)
        for share, outcome in search(job) if job.settings.search else ():
            yield "search", outcome
            progress((done + share * len(mine)) / size, job.check)

    results = []
    with closing((runner or partial(run_here, jobs))(units)) as answers:
        for place, mine in work.items():
            results += explain(jobs[place], outcomes(place, answers))
            stopped.add(place)
            done += max(len(mine), 1)
    return results
