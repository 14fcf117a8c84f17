"""Many short checks of the engine, shared among processes: most of their time is Python's, on one core."""

import gc
import threading
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from itertools import groupby, islice

from ...core.threads import set_threads, threads
from ..adapters.spec import MAX_TIMEOUT
from ..driver import Answers, Runner, Unit
from ..implementation import Died
from ..isolation.child import Child
from ..job import Job
from ..results import Outcome
from ..run import run_block
from .sweep import Sweep

_FEWEST_JOBS = 16  # with fewer, the work is done before a new process is ready
_MOST_SAMPLES = 2**17  # beyond this, compiled code takes most of the time, and that runs on every core
_MOST_PROCESSES = 8
_AHEAD = 64  # jobs
# New objects between two searches for garbage. At Python's 700, those take a twentieth of the time.
_GARBAGE = 100_000


def worth_sharing(sweep: Sweep) -> bool:
    settings = sweep.settings
    short = settings.samples <= _MOST_SAMPLES and not (
        settings.exhaustive or settings.search or settings.shapes
    )
    ours = all((spec.name, spec.target) == ("engine", "cpu") for spec in sweep.impls)
    return short and ours and not sweep.traced and threads() > 1 and len(sweep.work) >= _FEWEST_JOBS


class _Worker:
    def __init__(self) -> None:
        gc.set_threshold(_GARBAGE)

    def run(self, job: Job, units: Sequence[Unit]) -> list[Outcome]:
        return [run_block(job, unit.block) for unit in units]


@contextmanager
def workers(jobs: Sequence[Job]) -> Iterator[Runner]:
    """A runner on this process and a few more, with one thread each."""
    count, own, thresholds = threads(), threading.local(), gc.get_threshold()
    set_threads(1)
    children = [Child(_Worker, timeout=MAX_TIMEOUT) for _ in range(min(count, _MOST_PROCESSES) - 1)]
    idle = list(children)

    def hire() -> None:
        own.child = idle.pop()
        with suppress(Died, OSError):  # its first job reports that, if any is left
            own.child.ready()  # until then this thread takes no job, and so holds none up

    def there(units: Sequence[Unit]) -> list[Outcome]:
        try:
            return own.child.ask("run", jobs[units[0].job], units)  # type: ignore[no-any-return]
        except (Died, OSError) as error:
            raise OSError(f"a worker process is gone, and --threads 1 does without them: {error}") from None

    def run(units: Iterable[Unit]) -> Answers:
        parcels = (list(group) for _, group in groupby(units, lambda unit: unit.job))
        flying: deque[tuple[list[Unit], Future[list[Outcome]]]] = deque()
        done_here: dict[int, list[Outcome]] = {}
        while True:
            flying.extend((one, pool.submit(there, one)) for one in islice(parcels, _AHEAD - len(flying)))
            if not flying:
                return
            # While the first is not ready, this process takes those that no other has begun.
            for parcel, future in flying:
                if flying[0][1].done():
                    break
                if not future.done() and future.cancel():
                    done_here[parcel[0].job] = _Worker().run(jobs[parcel[0].job], parcel)
            parcel, future = flying.popleft()
            outcomes = done_here.pop(parcel[0].job) if future.cancelled() else future.result()
            yield from zip(parcel, outcomes, strict=True)

    pool = ThreadPoolExecutor(len(children), initializer=hire)
    try:
        yield run
    finally:
        pool.shutdown(wait=False, cancel_futures=True)
        for child in children:
            child.close()
        set_threads(count)
        gc.set_threshold(*thresholds)
