"""The finished blocks of a sweep, one JSON line each, so that a kill loses only those in flight."""

import json
import zlib
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing, suppress
from functools import cache
from pathlib import Path
from typing import BinaryIO

from ...core.errors import InputError
from ..driver import Answers, Runner, Unit
from ..results import Outcome

MARK = b"lastbit checkpoint "


class Checkpoint:
    """The first line names the sweep. Each other holds a checksum, a block's key and its outcome."""

    def __init__(
        self, path: Path | None, identity: str, resume: bool, on_error: Callable[[OSError], None], named: bool
    ) -> None:
        """`on_error` hears that the file cannot be written. If it returns, the sweep goes on without one.

        A file that the user `named` is refused if it holds something else. Any other is started afresh.
        Without a `path`, nothing is kept.
        """
        self.path, self._on_error = path, on_error
        self._head = MARK + identity.encode() + b"\n"
        self._kept: dict[str, bytes] = {}
        self._file: BinaryIO | None = None
        self._empty = False
        if path is None:
            return
        try:
            self._file = path.open("a+b")
            self._read(self._file, resume, named)
        except OSError as error:
            self._give_up(error)
        except InputError:
            self.close()
            raise

    def _read(self, file: BinaryIO, resume: bool, named: bool) -> None:
        file.seek(0)
        head = file.readline(len(self._head) + 100)
        if named and head and not head.startswith(MARK):
            raise InputError(f"{self.path} is no checkpoint, so it is left as it is")
        if named and head and resume and head != self._head:
            raise InputError(f"{self.path} is the checkpoint of other options, code or versions")
        if resume and head == self._head:
            for line in file:
                checksum, _, entry = line.partition(b"\t")
                if checksum == _checksum(entry):  # a line that is cut short or damaged runs again
                    key, _, outcome = entry.partition(b"\t")
                    self._kept[key.decode()] = outcome
            file.write(b"\n")
        else:
            file.truncate(0)
            file.write(self._head)
        file.flush()
        self._empty = not self._kept

    def __len__(self) -> int:
        return len(self._kept)

    def around(self, runner: Runner) -> Runner:
        """A runner that gives what an earlier run left, and records what `runner` gives for the rest."""

        def run(units: Iterable[Unit]) -> Answers:
            waiting: deque[Unit] = deque()

            def fresh() -> Iterator[Unit]:
                for unit in units:
                    waiting.append(unit)
                    if _key(unit) not in self._kept:
                        yield unit

            def kept() -> Answers:
                while waiting and (key := _key(waiting[0])) in self._kept:
                    yield waiting.popleft(), _reader()(self._kept[key])

            with closing(runner(fresh())) as answers:
                for unit, outcome in answers:
                    self._add(_key(unit), outcome)
                    yield from kept()
                    yield waiting.popleft(), outcome
            yield from kept()

        return run

    def _add(self, key: str, outcome: Outcome) -> None:
        if self._file:
            self._empty = False
            entry = f"{key}\t{json.dumps(outcome, default=vars)}\n".encode()
            try:
                self._file.write(_checksum(entry) + b"\t" + entry)
                self._file.flush()
            except OSError as error:
                self._give_up(error)

    @property
    def resumable(self) -> bool:
        return self._file is not None and not self._empty

    def close(self, remove: bool = False) -> None:
        if self._file:
            with suppress(OSError):  # what a full disk left in the buffer
                self._file.close()
        self._file = None
        with suppress(OSError):
            if (remove or self._empty) and self.path and self.path.is_file():
                self.path.unlink()

    def _give_up(self, error: OSError) -> None:
        self.close()
        self._on_error(OSError(error.errno, error.strerror or str(error), str(self.path)))


def _key(unit: Unit) -> str:
    return f"{unit.job} {unit.block.inputs} {unit.block.number}"


def _checksum(entry: bytes) -> bytes:
    return b"%08x" % zlib.crc32(entry)


@cache
def _reader() -> Callable[[bytes], Outcome]:
    from pydantic import TypeAdapter

    return TypeAdapter(Outcome).validate_json
