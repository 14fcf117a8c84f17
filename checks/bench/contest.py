"""The contenders' processes, and how they take turns on a row."""

import time
from abc import abstractmethod
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from math import inf
from statistics import median_low
from typing import Any, NamedTuple, Self

from ...core.call import Target
from ...core.errors import InputError
from ..adapters.spec import Spec
from ..implementation import Raised
from ..isolation.child import Child
from .records import Measured, Timing, compare
from .yardsticks import Yardstick

# A peer this many times slower than the fastest cannot matter, and a contender that has run for this many
# turns' time a round has run long enough. Either stops after two turns, and one that is both after one.
HOPELESS, ENOUGH = 2.0, 10
YARDSTICK = "yardstick"  # no implementation has this name
FRESH = 10.0  # seconds for which the time of a copy serves other rows of its size
OUR_TIMEOUT = 600.0


@dataclass(frozen=True)
class Pace:
    rounds: int
    turn: float = 0.012  # seconds of calls
    every_round: bool = False  # even where calls are long, so that their spread shows


class Entrant(NamedTuple):
    """Its process builds `make(spec)`, which is a `Timer`."""

    spec: Spec
    make: Callable[[Spec], object]


def take_turns(
    names: Sequence[str], peers: Sequence[str], pace: Pace, turn: Callable[[str], float | None]
) -> dict[str, list[float]]:
    """Each contender's time for a call, in each of its turns. One whose `turn` gives None is out."""
    times: dict[str, list[float]] = {name: [] for name in names}
    for number in range(pace.rounds):
        first = number % len(names)
        for name in [name for name in (*names[first:], *names[:first]) if name in times]:
            own = times[name]
            rivals = [seconds for peer in peers for seconds in times.get(peer, ())]
            hopeless = bool(own) and name in peers and min(own) > HOPELESS * min(rivals)
            long = sum(own) > ENOUGH * pace.turn * pace.rounds and not pace.every_round
            if hopeless + long + (number >= 2) >= 2:
                continue
            if (seconds := turn(name)) is None:
                del times[name]
            else:
                own.append(seconds)
    return times


class Contest(AbstractContextManager["Contest"]):
    def __init__(
        self, subjects: Mapping[str, Entrant], peers: Mapping[str, Entrant], target: Target, pace: Pace
    ) -> None:
        self.subjects, self.target, self.pace = list(subjects), target, pace
        self.entrants = {**subjects, **{name: x for name, x in peers.items() if name not in subjects}}
        self.absent: dict[str, str] = {}  # peers that cannot run here, and why
        self._children: dict[str, Child] = {}
        self._copies: dict[int, tuple[float, float]] = {}  # by bytes: when it was timed, and its bandwidth
        for name in (YARDSTICK, *self.entrants):  # they start side by side
            self.child(name)
        for name, child in self._children.items():
            try:
                child.ready()
            except InputError as error:
                if name == YARDSTICK or name in self.subjects or not self.entrants[name].spec.built_in:
                    self.close()
                    raise
                self.absent[name] = str(error)
                del self.entrants[name]
            except Raised:  # each row reports it
                child.close()
        self.peers = [name for name in self.entrants if name not in self.subjects]

    @abstractmethod
    def measure(self, row: Any) -> Measured | None:
        """None if none of the subjects has this row."""

    def close(self) -> None:
        for child in self._children.values():
            child.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def child(self, name: str) -> Child:
        if name not in self._children or not self._children[name].close.alive:
            if name == YARDSTICK:
                self._children[name] = Child(Yardstick, self.target, timeout=OUR_TIMEOUT)
            else:
                spec, make = self.entrants[name]
                self._children[name] = Child(
                    make, spec, timeout=OUR_TIMEOUT if spec.built_in else spec.timeout
                )
        return self._children[name]

    def ask(self, name: str, timing: Timing, method: str, *args: object) -> Any:
        """None where the contender fails, which its `timing` then says."""
        try:
            return self._children[name].ask(method, *args)
        except Raised as error:
            if name == YARDSTICK:
                raise InputError(f"the copy or the BLAS product could not be timed: {error}") from None
            timing.failed, timing.message = True, str(error)
            return None

    def yardstick(self, method: str, *args: object) -> Any:
        return self.ask(YARDSTICK, Timing(), method, *args)

    def _turns(self, names: Sequence[str], timings: Mapping[str, Timing]) -> dict[str, list[float]]:
        def turn(name: str) -> float | None:
            seconds: float | None = self.ask(name, timings.get(name, Timing()), "time", self.pace.turn)
            return seconds

        return take_turns(names, self.peers, self.pace, turn)

    def time(self, row: Measured, names: Sequence[str], blas: Sequence[object] = ()) -> None:
        """Give the row the times of these prepared contenders. `blas` is for `Yardstick.multiply`."""
        if not names:
            return
        when, row.copy_bytes_per_second = self._copies.get(row.bytes, (-inf, None))
        copied = self.yardstick("copy", row.bytes) if time.monotonic() > when + FRESH else None
        if blas:  # it takes the copy's place in the turns
            alone = self._turns([YARDSTICK], {}) if copied else {}
            self.yardstick("multiply", *blas)
            times = self._turns([*names, YARDSTICK], row.timings)
            row.blas_seconds = min(times.pop(YARDSTICK))
            times |= alone
        else:
            times = self._turns([*names, *[YARDSTICK] * bool(copied)], row.timings)
        if copied:
            row.copy_bytes_per_second = copied / min(times.pop(YARDSTICK))
            self._copies[row.bytes] = time.monotonic(), row.copy_bytes_per_second
        for name, own in times.items():
            row.timings[name].seconds, row.timings[name].spread = min(own), median_low(own) / min(own) - 1
        compare(row, self.peers)
