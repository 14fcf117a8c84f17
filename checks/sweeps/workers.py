"""Keeps every core busy. Compiled loops have threads, but the rest of a check is Python's, on one core.

Many blocks are shared among processes whole, kernel and all. But a user's kernel may keep state, or own a
file or a device, so it stays in one process and gets its calls in order. Then, and where the blocks are few,
only the exact tier's elements are shared.
"""

import gc
from collections import deque
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from functools import cache, partial
from itertools import groupby, islice
from time import thread_time

from ...core.call import Check
from ...core.ops import SIGNATURES
from ...core.threads import set_threads, threads
from ...oracles.judge.element import Element
from ...oracles.judge.escalate import SHARING, Criterion, Judge
from ...oracles.judge.exact import Mark
from ...oracles.ops import ORACLES
from ..adapters.load import Direct, load
from ..adapters.spec import Spec
from ..driver import Answers, Runner, Unit, run_here
from ..isolation.flushing import Flushing, refuse_flushing
from ..job import Block, Job
from ..results import Outcome
from ..run import run_block
from ..settings import Settings
from .crew import Crew, Task, crew

_STATELESS = ("engine", "numpy", "torch", "jax")
_MOST_PROCESSES = 8
_FEWEST_BLOCKS = 64  # with fewer, the work is done before a new process is ready
_EXACT_SECONDS = 0.5  # the same for the exact tier
_BLOCKS, _ELEMENTS = 4, 16  # in one task
# New objects between two searches for garbage. At Python's 700, those take a twentieth of the time.
_GARBAGE = 100_000


@contextmanager
def workers(
    specs: Sequence[Spec | Direct],
    jobs: Sequence[Job],
    work: Mapping[int, Sequence[Block]],
    own_process: bool = True,
) -> Iterator[Runner]:
    """A runner for jobs that take the `specs` by turns.

    In a user's process a library may have been set up in ways that another process would not know of.
    """
    processes, names = min(threads(), _MOST_PROCESSES), _STATELESS if own_process else ("engine",)
    shareable = all(isinstance(x, Spec) and x.name in names and x.target == "cpu" for x in specs)
    with ExitStack() as stack:
        if processes > 1 and shareable and sum(map(len, work.values())) >= _FEWEST_BLOCKS and _portable(jobs):
            stack.callback(set_threads, threads())
            stack.callback(gc.set_threshold, *gc.get_threshold())
            set_threads(threads() // processes)
            yield partial(_run_shared, stack.enter_context(crew(processes)), specs, jobs)
            return
        if processes > 1:
            stack.callback(SHARING.reset, SHARING.set(_ExactTier(stack, processes).marks))
        yield partial(run_here, jobs)


def _portable(jobs: Sequence[Job]) -> bool:
    """Arrays of a user's shapes may be too large to hold in several processes."""
    if any(job.settings.search or job.settings.shapes or not _is_built_in(job.check.op) for job in jobs):
        return False
    try:
        refuse_flushing()
    except Flushing:  # every block must say so
        return False
    return True


def _is_built_in(op: str) -> bool:
    return op in SIGNATURES.names and not ORACLES[op].traced


def _run_shared(
    hired: Crew, specs: Sequence[Spec | Direct], jobs: Sequence[Job], units: Iterable[Unit]
) -> Answers:
    asked: deque[Unit] = deque()

    def tasks() -> Iterator[Task[list[Outcome]]]:
        for place, own in groupby(units, lambda unit: unit.job):
            spec, job = specs[place % len(specs)], jobs[place]
            while few := list(islice(own, _BLOCKS)):
                asked.extend(few)
                yield partial(_outcomes, spec, job.check, job.settings, [x.block for x in few])

    for outcomes in hired.answers(tasks()):
        for outcome in outcomes:
            yield asked.popleft(), outcome


_loaded = cache(load)


def _outcomes(
    spec: Spec | Direct, check: Check, settings: Settings, blocks: Sequence[Block]
) -> list[Outcome]:
    gc.set_threshold(_GARBAGE)
    job = Job(_loaded(spec), check, settings)
    return [run_block(job, block) for block in blocks]


class _ExactTier:
    """It starts the processes once it has had enough to do."""

    def __init__(self, stack: ExitStack, processes: int) -> None:
        self._hired, self._seconds = cache(lambda: stack.enter_context(crew(processes))), 0.0

    def marks(self, judge: Judge, elements: Sequence[Element]) -> list[Mark]:
        found: list[Mark] = []
        shareable = len(elements) > _ELEMENTS and _is_built_in(elements[0].call.op)
        for element in elements:
            if shareable and self._seconds >= _EXACT_SECONDS:
                break
            start = thread_time()
            found.append(judge.exactly(element).mark)
            self._seconds += thread_time() - start
        if starts := range(len(found), len(elements), _ELEMENTS):
            tasks = (
                partial(_marks, judge.criteria, judge.conjugates, elements[k : k + _ELEMENTS]) for k in starts
            )
            found += [mark for marks in self._hired().answers(tasks) for mark in marks]
        return found


def _marks(criteria: Sequence[Criterion], conjugates: bool, elements: Sequence[Element]) -> list[Mark]:
    judge = Judge(ORACLES[elements[0].call.op], criteria, conjugates)
    return [judge.exactly(element).mark for element in elements]
