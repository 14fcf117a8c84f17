"""Times each row: the contenders take turns, and each keeps its best."""

import time
from collections.abc import Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass

from ...core.errors import InputError
from ..adapters.spec import Spec
from ..implementation import Raised
from ..isolation.child import Child
from .bandwidth import Copier
from .contender import Contender, Prepared
from .records import Measured, Timing, compare
from .rows import Row, recipe_of, traffic
from .verify import Referee

# Idle OpenMP threads spin for some milliseconds, on the cores that the next contender needs.
PAUSE = 0.004
SLICE = 0.012  # seconds of calls in one turn
# A peer this many times slower than the fastest cannot matter, and a contender that has run for this many
# seconds a round has run long enough. Either stops after two turns, and one that is both after one.
HOPELESS, ENOUGH = 2.0, 0.12
COPY = "copy"  # no implementation has this name


@dataclass
class _Clock:
    best: float = float("inf")
    spent: float = 0.0


class Bench(AbstractContextManager["Bench"]):
    def __init__(self, subjects: Sequence[Spec], peers: Sequence[Spec], rounds: int) -> None:
        self.subjects = [spec.name for spec in subjects]
        self.rounds, self.target = rounds, subjects[0].target
        self.specs = {
            spec.name: spec for spec in (*subjects, *(p for p in peers if p.name not in self.subjects))
        }
        self.absent: dict[str, str] = {}  # peers that cannot run here, and why
        self._referee = Referee()
        self._children: dict[str, Child] = {}
        for name in (COPY, *self.specs):  # they start side by side
            self._child(name)
        for name, child in self._children.items():
            try:
                child.ready()
            except InputError as error:
                if name == COPY or name in self.subjects or not self.specs[name].built_in:
                    self.close()
                    raise
                self.absent[name] = str(error)
                del self.specs[name]
            except Raised:  # each row reports it
                child.close()
        self.peers = [name for name in self.specs if name not in self.subjects]

    def close(self) -> None:
        for child in self._children.values():
            child.close()

    def __exit__(self, *_: object) -> None:
        self.close()

    def _child(self, name: str) -> Child:
        if name not in self._children or not self._children[name].close.alive:
            spec = self.specs.get(name)
            limit = 600.0 if spec is None or spec.built_in else spec.timeout
            args = (Contender, spec) if spec else (Copier, self.target)
            self._children[name] = Child(*args, timeout=limit)
        return self._children[name]

    def measure(self, row: Row) -> Measured | None:
        """None if none of the subjects has this row."""
        check, size = row.check, traffic(row)
        recipe, timings = recipe_of(check, row.work), {name: Timing() for name in self.specs}
        prepared: dict[str, Prepared] = {}
        for name in self.specs if size else ():
            if name in self.peers and not prepared:
                break
            self._prepare(name, row, timings[name], prepared)
        if not prepared and not any(timing.failed for timing in timings.values()):
            return None
        judge = self._referee.expect(recipe)
        for name, ready in prepared.items():
            wrong = judge(ready.samples)
            timings[name].verified, timings[name].message = not wrong, wrong or timings[name].message
        copied = self._child(COPY).ask("prepare", size)
        seconds = self._take_turns([*prepared, COPY], timings)
        for name in prepared:
            timings[name].seconds = seconds.get(name)
        measured = Measured(
            op=check.op,
            dtype=check.fmt.name,
            mode=check.mode,
            params=dict(check.params),
            layout=row.layout,
            output="out" if row.into else "new",
            elements=row.work.elements,
            bytes=size,
            copy_bytes_per_second=copied / seconds[COPY],
            timings=timings,
        )
        compare(measured, self.peers)
        return measured

    def _prepare(self, name: str, row: Row, timing: Timing, prepared: dict[str, Prepared]) -> None:
        check, child = row.check, self._child(name)
        try:
            transposed = any(x.transposed for x in row.work.operands)
            timing.message = child.ask("lacks", check, transposed)
            if timing.message:
                return
            ready: Prepared = child.ask("prepare", recipe_of(check, row.work), row.into)
        except Raised as error:
            timing.failed, timing.message = True, str(error)
            return
        if ready.allocates:
            timing.message = "it has no out=, so it allocates"
        if not ready.allocates or name in self.peers:
            prepared[name] = ready

    def _take_turns(self, names: list[str], timings: dict[str, Timing]) -> dict[str, float]:
        clocks = {name: _Clock() for name in names}
        for turn in range(self.rounds):
            first = turn % len(names)
            for name in names[first:] + names[:first]:
                if name not in clocks:
                    continue
                clock = clocks[name]
                rivals = [
                    other.best
                    for rival, other in clocks.items()
                    if name in self.peers and rival in self.peers
                ]
                hopeless = clock.best > HOPELESS * min(rivals, default=clock.best)
                long = clock.spent > ENOUGH * self.rounds
                if hopeless + long + (turn >= 2) >= 2:
                    continue
                time.sleep(PAUSE)
                start = time.perf_counter()
                try:
                    clock.best = self._children[name].ask("time", SLICE)
                except Raised as error:
                    if name == COPY:
                        raise InputError(f"the copy could not be timed: {error}") from None
                    timings[name].failed, timings[name].message = True, str(error)
                    del clocks[name]
                clock.spent += time.perf_counter() - start
        return {name: clock.best for name, clock in clocks.items()}
