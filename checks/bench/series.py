"""The rows of one benchmark, any of which can be measured again in new processes."""

from collections.abc import Callable, Sequence
from itertools import groupby
from typing import Any, NamedTuple

from ...core.call import Check
from .contest import Contest
from .records import Measured


class Entry(NamedTuple):
    start: Callable[[], Contest]  # neighbours that share it share the processes
    check: Check
    row: Any  # for that contest's `measure`


class Series:
    def __init__(self, entries: Sequence[Entry], admit: Callable[[Contest], None]) -> None:
        """`admit` sees each contest before it measures, and may refuse it."""
        self.entries, self._admit = list(entries), admit
        self.peers: list[str] = []
        self.absent: dict[str, str] = {}

    def measure(self, places: Sequence[int], progress: Callable[[int, Check], None]) -> list[Measured | None]:
        found: list[Measured | None] = []
        for start, entries in groupby((self.entries[k] for k in places), lambda entry: entry.start):
            with start() as contest:
                self._admit(contest)
                self.peers, self.absent = contest.peers, contest.absent
                for entry in entries:
                    progress(len(found), entry.check)
                    found.append(contest.measure(entry.row))
        return found

    def first(self, progress: Callable[[int, Check], None]) -> list[Measured]:
        """All rows. Those that no subject has are dropped, so that the places of the others hold."""
        found = self.measure(range(len(self.entries)), progress)
        self.entries = [entry for entry, row in zip(self.entries, found, strict=True) if row]
        return list(filter(None, found))
