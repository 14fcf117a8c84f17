"""Runs a sweep's blocks on the workers of a dask.distributed scheduler."""

import gc
import threading
import weakref
from collections import deque
from collections.abc import Iterable, Iterator
from concurrent.futures import CancelledError
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, replace
from importlib.metadata import version
from pathlib import Path
from typing import Any

from ...core.call import Check
from ...core.errors import InputError
from ...oracles.ops import ORACLES
from ..adapters.load import load
from ..adapters.spec import Spec
from ..driver import Answers, Runner, Unit
from ..implementation import Implementation
from ..isolation.kept import Kept, scratch_path
from ..job import Block, Job
from ..results import Outcome, Problem
from ..run import run_block
from ..settings import Settings
from .sweep import Sweep, code_version

CONNECT_SECONDS = 30
AHEAD = 4  # blocks in flight for each worker thread


@dataclass(frozen=True, eq=False)
class Parcel:
    """What a worker needs for every block."""

    release: str
    settings: Settings
    files: dict[str, bytes]
    reference: str | None


def release() -> str:
    return f"{version('lastbit')} (source {code_version()})"


def _pack(sweep: Sweep) -> Parcel:
    files: dict[str, bytes] = {}
    for path, data in sweep.files.items():
        if files.setdefault(path.name, data) != data:
            raise InputError(f"two files are called {path.name}, and a worker keeps them in one folder")
    return Parcel(release(), sweep.settings, files, sweep.reference)


@contextmanager
def cluster(address: str, sweep: Sweep) -> Iterator[Runner]:
    """A runner on the scheduler at `address`."""
    try:
        from distributed import Client, KilledWorker
    except ImportError:
        raise InputError("--scheduler needs dask.distributed: install lastbit's `cluster` extra") from None
    parcel = _pack(sweep)
    try:
        client = Client(address, timeout=CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        raise InputError(f"no scheduler answers at {address}: {error}") from None

    def finish(unit: Unit, future: Any) -> tuple[Unit, Outcome]:
        try:
            return unit, future.result()
        except KilledWorker:
            return unit, Outcome(problem=Problem("error", "every worker that took this block died"))
        except CancelledError as error:
            raise OSError(f"the scheduler at {address} dropped the work: {error}") from None

    def run(units: Iterable[Unit]) -> Answers:
        flying: deque[tuple[Unit, Any]] = deque()
        # A task and not scattered data, which would be lost with the worker that holds it.
        sent = client.submit(replace, parcel, pure=False)
        room = 0
        for count, unit in enumerate(units):
            if count % 32 == 0:  # workers come and go
                room = AHEAD * max(1, sum(client.nthreads().values()))
            task = sweep.specs[unit.job], sweep.jobs[unit.job].check, *unit.block
            flying.append((unit, client.submit(_work, sent, *task, pure=False)))
            while len(flying) >= room:
                yield finish(*flying.popleft())
        while flying:
            yield finish(*flying.popleft())

    with client:
        try:
            client.wait_for_workers(1, timeout=CONNECT_SECONDS)
        except TimeoutError:
            raise InputError(f"the scheduler at {address} has no workers") from None
        # Only built-ins travel, so that a worker without this lastbit can still answer.
        asking = f"__import__('importlib').import_module({__name__!r}).release()"
        for worker, found in client.run(eval, asking, {}, on_error="return").items():
            _refuse_other(found, parcel, f"the worker at {worker}")
        yield run


def _refuse_other(found: object, parcel: Parcel, worker: str) -> None:
    if found != parcel.release:
        has = f"lastbit {found}" if isinstance(found, str) else f"no lastbit that works ({found!r})"
        raise InputError(f"{worker} has {has}, and this is {parcel.release}; install the same on both")


class _Bench:
    """What a worker keeps between the blocks of one sweep: the user's files, and their processes."""

    def __init__(self, parcel: Parcel) -> None:
        self.folder, self._held = Path(scratch_path()), ExitStack()
        self._impls: dict[Spec, Implementation] = {}
        # The scheduler frees the parcel when the command ends, however it ends.
        self.close = weakref.finalize(parcel, self._held.close)
        self._held.callback(Kept(litter=[str(self.folder)]).end)
        self.folder.mkdir(mode=0o700)
        for name, data in parcel.files.items():
            (self.folder / name).write_bytes(data)
        if parcel.reference:
            from ..reference import register_reference

            home, name = Spec(parcel.reference, folder=self.folder).locate(parcel.reference)
            op = register_reference(f"{home}:{name}")
            self._held.callback(gc.collect)  # the reference's processes end with its oracle
            self._held.callback(ORACLES.forget, op)

    def impl(self, spec: Spec) -> Implementation:
        if spec not in self._impls:
            self._impls[spec] = self._held.enter_context(closing(load(replace(spec, folder=self.folder))))
        return self._impls[spec]


_benches: weakref.WeakKeyDictionary[Parcel, _Bench] = weakref.WeakKeyDictionary()
_turn = threading.Lock()  # one block already uses all of a worker's cores


def _work(parcel: Parcel, spec: Spec, check: Check, inputs: str, number: int) -> Outcome:
    _refuse_other(release(), parcel, "a worker that joined later")
    with _turn:
        if parcel not in _benches:
            while _benches:  # another sweep's reference may have the same name
                _benches.popitem()[1].close()
            _benches[parcel] = _Bench(parcel)
        return run_block(Job(_benches[parcel].impl(spec), check, parcel.settings), Block(inputs, number))
