"""Processes and temporary files that do not outlast this process, however it ends. `keeper.py` sees to it."""

import json
import os
import secrets
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from contextlib import suppress
from functools import cache

from . import keeper

_PATIENCE = 10.0  # seconds for a keeper to clean up


def scratch_path() -> str:
    """A name in the temporary folder that nobody can guess."""
    return os.path.join(tempfile.gettempdir(), f"lastbit-{secrets.token_hex(8)}")


class Kept:
    def __init__(self, command: Sequence[str] = (), litter: Sequence[str] = ()) -> None:
        """Starts the command, with pipes to it. At the end, the files and folders in `litter` are removed.

        Any process with `mark` in its environment ends then too.
        """
        self.mark = {keeper.MARK: secrets.token_hex(8)}
        note = scratch_path()
        self._note, self._litter = keeper.open_scratch(note, "x+"), [note, *litter]
        order = {"owner": os.getpid(), "command": command, "note": note, "litter": litter}
        try:
            self.process = subprocess.Popen(
                [sys.executable, "-P", keeper.__file__, json.dumps(order | {"path": import_path()})],
                bufsize=0,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE if command else subprocess.DEVNULL,
                env=os.environ | self.mark,
                start_new_session=True,  # a signal to our whole group must leave it to clean up
            )
        except BaseException:
            self._tidy()
            raise

    def status(self, timeout: float) -> int | None:
        """The command's exit status, or None if it does not end in this time."""
        try:
            own = self.process.wait(timeout)
        except subprocess.TimeoutExpired:
            return None
        self._note.seek(0)
        return int(self._note.readall().strip() or own)

    def end(self) -> None:
        """Returns when all is cleaned up."""
        if self.process.stdin:
            self.process.stdin.close()
        if self.process.poll() is None:
            self._note.truncate(1)  # which needs no room on the disk
            with suppress(subprocess.TimeoutExpired):
                self.process.wait(_PATIENCE)
        self._tidy()

    def _tidy(self) -> None:
        self._note.close()
        for path in self._litter:
            keeper.remove(path)


@cache
def keep_own_processes() -> Kept:
    """Programs that this process starts from now on end with it. Only for a process that is lastbit's own."""
    kept = Kept()
    os.environ.update(kept.mark)
    return kept


def import_path() -> list[str]:
    return [entry for entry in sys.path if isinstance(entry, str)]
